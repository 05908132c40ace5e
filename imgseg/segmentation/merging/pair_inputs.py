"""The perceptron's inputs for a pair of neighbours, by name, and how they follow from the sums.

In order: the smaller region's `PROFILE`, the larger's, the `PAIR`, and a `LIKENESS` for each space
of semantic features. Areas, lengths and positions are relative to the picture's.
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel, signed
from imgseg.segmentation.merging import cues
from imgseg.segmentation.merging.cues import RegionGraph


def _floats(*names: str) -> np.dtype:
    return np.dtype([(name, np.float32) for name in names])


PROFILE = _floats(
    "log_area",
    "root_area",
    "log_raggedness",  # The outline's length over the root of the area.
    "frame_share",  # Of the outline, the part on the picture's frame.
    "log_edginess",  # The network's mean chance of a boundary, inside the region.
    "log_gradient",
    "log_colour_deviation",
    "y",
    "off_centre",  # Sideways.
    "y_deviation",
    "lightness",
    "red_green",
    "yellow_blue",
    *(f"appearance_{plane}" for plane in range(cues.APPEARANCE_PLANES)),
)
PAIR = _floats(
    "log_length",  # Of the boundary between the two.
    "share_of_smaller",  # That length over the region's perimeter.
    "share_of_larger",
    "edge_odds",  # From here to `level_share`: means along the boundary.
    "major_edge_odds",
    "edge_chance",
    "edge_chance_deviation",
    "major_edge_chance",
    "log_colour_step",
    "boundary_y",
    "level_share",
    "log_lightness_gap",  # A gap is the distance between the two regions' means.
    "log_chroma_gap",
    "log_colour_gap",
    "appearance_gap",
    "log_appearance_gap",
    "edginess_gap",
    "gradient_gap",
    "y_gap",
    "lightness_chi",  # The root of χ² between the two regions' histograms.
    "red_green_chi",
    "yellow_blue_chi",
    "texture_chi",
)
LIKENESS = _floats(
    "cosine",  # Between the two regions' mean features.
    "log_cosine_distance",
    "log_gap",
    "smaller_length",  # Of a region's mean feature. It is short if the region is mixed.
    "larger_length",
    "boundary_distance",  # The mean cosine distance of the superpixels that face each other.
    "log_boundary_distance",
)
_PROFILE_SIZE, _PAIR_SIZE = PROFILE.itemsize // 4, PAIR.itemsize // 4


def input_names(spaces: int = 0) -> list[str]:
    """The name of each input, with this many spaces of semantic features."""
    parts = [("smaller_", PROFILE), ("larger_", PROFILE), ("", PAIR)]
    parts += [(f"space_{space}_", LIKENESS) for space in range(spaces)]
    return [prefix + name for prefix, part in parts for name in part.names or ()]


class Inputs(NamedTuple):
    """One pair's inputs, as a vector and as records that share its memory."""

    vector: Array
    sides: Array  # Two of PROFILE.
    pair: Array  # One of PAIR.
    likenesses: Array
    profiles: Array  # One PROFILE for each region, kept up to date by `update_profile`.

    @classmethod
    def of(cls, graph: RegionGraph) -> "Inputs":
        vector = np.empty(len(input_names(len(graph.space_ends))), np.float32)
        sides, pair, likenesses = np.split(vector, np.cumsum([2 * _PROFILE_SIZE, _PAIR_SIZE]))
        profiles = np.empty(len(graph.regions), PROFILE)
        return cls(
            vector, sides.view(PROFILE), pair.view(PAIR), likenesses.view(LIKENESS), profiles
        )


@kernel(inline=True, fastmath=True)
def update_profile(graph: RegionGraph, region: int, inputs: Inputs) -> None:
    """Work out the inputs that depend on this region alone."""
    sums, out = graph.regions[region], inputs.profiles[region]
    area, outline = sums[cues.AREA], sums[cues.PERIMETER] + sums[cues.FRAME]
    colour = sums[cues.COLOUR : cues.COLOUR + 3]
    squares = (colour[0] ** 2 + colour[1] ** 2 + colour[2] ** 2) / area
    out["log_area"] = np.log(area)
    out["root_area"] = np.sqrt(area)
    out["log_raggedness"] = _log(outline / np.sqrt(area))
    out["frame_share"] = sums[cues.FRAME] / outline
    out["log_edginess"] = _log(sums[cues.EDGINESS] / area)
    out["log_gradient"] = _log(sums[cues.GRADIENT] / area)
    variance = greater(sums[cues.COLOUR_SQUARE] - squares, 0) / area
    out["log_colour_deviation"] = _log(np.sqrt(variance))
    out["y"] = sums[cues.Y] / area
    out["off_centre"] = abs(sums[cues.X] / area - 0.5)
    out["y_deviation"] = np.sqrt(greater(sums[cues.Y_SQUARE] / area - out["y"] ** 2, 0))
    out["lightness"] = colour[0] / area
    out["red_green"] = colour[1] / area
    out["yellow_blue"] = colour[2] / area
    appearance = sums[cues.APPEARANCE :]
    out["appearance_0"], out["appearance_1"] = appearance[0] / area, appearance[1] / area
    out["appearance_2"], out["appearance_3"] = appearance[2] / area, appearance[3] / area
    out["appearance_4"], out["appearance_5"] = appearance[4] / area, appearance[5] / area


@kernel(inline=True, fastmath=True)
def fill_inputs(graph: RegionGraph, edge: int, inputs: Inputs) -> None:
    """Work out all the inputs for the two regions at this edge."""
    smaller, larger = graph.edges[edge, 0], graph.edges[edge, 1]
    if graph.regions[smaller, cues.AREA] > graph.regions[larger, cues.AREA]:
        smaller, larger = larger, smaller
    inputs.sides[0], inputs.sides[1] = inputs.profiles[smaller], inputs.profiles[larger]
    small, large, boundary = graph.regions[smaller], graph.regions[larger], graph.boundaries[edge]
    _fill_boundary(small, large, boundary, inputs)
    _fill_gaps(small, large, inputs)
    start = 0
    for space in range(len(graph.space_ends)):
        stop, out = graph.space_ends[space], inputs.likenesses[space]
        first, second = graph.features[smaller][start:stop], graph.features[larger][start:stop]
        _fill_likeness(first, small[cues.AREA], second, large[cues.AREA], out)
        out["boundary_distance"] = boundary[cues.BOUNDARY_COLUMNS + space] / boundary[cues.LENGTH]
        out["log_boundary_distance"] = _log(out["boundary_distance"])
        start = stop


@kernel(inline=True, fastmath=True)
def _fill_boundary(small: Array, large: Array, boundary: Array, inputs: Inputs) -> None:
    """The inputs that describe the boundary."""
    out, length = inputs.pair[0], boundary[cues.LENGTH]
    chance = boundary[cues.EDGE_CHANCE] / length
    variance = boundary[cues.EDGE_CHANCE_SQUARE] / length - chance**2
    out["log_length"] = np.log(length)
    out["share_of_smaller"] = length / greater(small[cues.PERIMETER], length)
    out["share_of_larger"] = length / greater(large[cues.PERIMETER], length)
    out["edge_odds"] = boundary[cues.EDGE_ODDS] / length
    out["major_edge_odds"] = boundary[cues.MAJOR_EDGE_ODDS] / length
    out["edge_chance"] = chance
    out["edge_chance_deviation"] = np.sqrt(greater(variance, 0))
    out["major_edge_chance"] = boundary[cues.MAJOR_EDGE_CHANCE] / length
    out["log_colour_step"] = _log(boundary[cues.COLOUR_STEP] / length)
    out["boundary_y"] = boundary[cues.BOUNDARY_Y] / length
    out["level_share"] = boundary[cues.LEVEL] / length


@kernel(inline=True, fastmath=True)
def _fill_gaps(small: Array, large: Array, inputs: Inputs) -> None:
    """The inputs that say how the two regions differ."""
    out, first, second = inputs.pair[0], inputs.sides[0], inputs.sides[1]
    # With a literal count, numba would compile `_gap` again for each.
    out["log_lightness_gap"] = _log(_gap(small, large, cues.COLOUR, signed(1)))
    out["log_chroma_gap"] = _log(_gap(small, large, cues.COLOUR + 1, signed(2)))
    out["log_colour_gap"] = _log(_gap(small, large, cues.COLOUR, signed(3)))
    out["appearance_gap"] = _gap(small, large, cues.APPEARANCE, cues.APPEARANCE_PLANES)
    out["log_appearance_gap"] = _log(out["appearance_gap"])
    out["edginess_gap"] = abs(first["log_edginess"] - second["log_edginess"])
    out["gradient_gap"] = abs(first["log_gradient"] - second["log_gradient"])
    out["y_gap"] = abs(first["y"] - second["y"])
    out["lightness_chi"] = _chi(small, large, cues.COLOUR_HISTOGRAMS)
    out["red_green_chi"] = _chi(small, large, cues.COLOUR_HISTOGRAMS + cues.BINS)
    out["yellow_blue_chi"] = _chi(small, large, cues.COLOUR_HISTOGRAMS + 2 * cues.BINS)
    out["texture_chi"] = _chi(small, large, cues.TEXTURE_HISTOGRAM)


@kernel(inline=True, fastmath=True)
def _fill_likeness(
    small: Array, small_area: float, large: Array, large_area: float, out: np.void
) -> None:
    """The inputs that compare two regions' mean features, from their sums."""
    product = small_square = large_square = np.float32(0)
    for index in range(len(small)):
        product += small[index] * large[index]
        small_square += small[index] * small[index]
        large_square += large[index] * large[index]
    first, second = np.sqrt(small_square) / small_area, np.sqrt(large_square) / large_area
    mean_product = product / (small_area * large_area)
    out["cosine"] = mean_product / greater(first * second, 1e-12)
    out["log_cosine_distance"] = _log(1 - out["cosine"])
    out["log_gap"] = _log(np.sqrt(greater(first**2 + second**2 - 2 * mean_product, 0)))
    out["smaller_length"], out["larger_length"] = first, second


@kernel(inline=True, fastmath=True)
def _gap(first: Array, second: Array, start: int, count: int) -> float:
    """The distance between two regions' means in `count` columns from `start`."""
    total = 0.0
    for column in range(start, start + count):
        total += (first[column] / first[cues.AREA] - second[column] / second[cues.AREA]) ** 2
    return float(np.sqrt(total))


@kernel(inline=True, fastmath=True)
def _chi(first: Array, second: Array, start: int) -> float:
    """The root of the χ² distance between two regions' histograms at column `start`."""
    total = np.float32(0)
    for column in range(start, start + cues.BINS):
        p, q = first[column] / first[cues.AREA], second[column] / second[cues.AREA]
        total += (p - q) * (p - q) / (p + q + np.float32(1e-6))
    return float(np.sqrt(total))


@kernel(inline=True)
def _log(value: float) -> float:
    """A logarithm that levels off at about one grey level."""
    return float(np.log(np.float32(greater(value, 0) + 0.005)))
