"""The features from which the learned linkage decides whether two regions should merge.

Each region and each boundary is described by sums over its pixels, so merging two of them only adds
their rows. The sums are taken from a copy of the image at about the size that the model was trained
on. Regions keep their full resolution, and lengths, areas and positions are relative to the image's
size.

The perceptron's input vector is computed from those sums, in the second half of this module. It is
a sequence of records: a `PROFILE` for the smaller region and one for the larger, a `PAIR` that
compares them, and a `SIMILARITY` for each semantic embedding.

Baked into the weights: the order of the inputs, and every formula and number in this module.
Changing one means training `merge`, `semantic` and `cutout` again.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgseg.core.image import Image
from imgseg.features.colour_spaces import to_opponent
from imgseg.features.value_range import ValueRange
from imgseg.labels.segments import segment_means
from imgseg.nn.unet import run_unet
from imgseg.nn.weights import Layer
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, lesser, signed
from imgseg.runtime.threads import BAND_PIXELS, parallel_map, row_bands, spans
from imgseg.segmentation.merging.region_graph import adjacent_pairs

WORKING_PIXELS = 481 * 321  # Baked into the weights: the size of the training images.
BINS = 16  # Baked into the weights: the number of bins in each histogram.
# Baked into the weights: the U-Net outputs the logit of any boundary, the logit of a major boundary
# between large regions, and then this many planes of an embedding in which pixels of different
# objects lie far apart.
APPEARANCE_PLANES = 6

# The columns of a region's sums. From X on, each holds a mean over the region times its area.
AREA = 0
PERIMETER, FRAME = 1, 2  # The outline's length inside the picture, and along its frame.
X, Y = 3, 4
COLOUR = 5  # Three opponent channels.
EDGE_DENSITY = 8  # The U-Net's probability of a boundary.
GRADIENT = 9  # The magnitude of the lightness gradient.
COLOUR_SQUARE, Y_SQUARE = 10, 11
APPEARANCE = 12
COLOUR_HISTOGRAMS = APPEARANCE + APPEARANCE_PLANES  # One for each channel.
TEXTURE_HISTOGRAM = COLOUR_HISTOGRAMS + 3 * BINS  # Gradients by strength and direction.
REGION_COLUMNS = TEXTURE_HISTOGRAM + BINS

# The columns of a boundary's sums. After LENGTH, each holds a mean along it times its length.
LENGTH = 0
EDGE_LOGIT, MAJOR_EDGE_LOGIT = 1, 2
EDGE_PROBABILITY, EDGE_PROBABILITY_SQUARE, MAJOR_EDGE_PROBABILITY = 3, 4, 5
COLOUR_STEP = 6  # The distance between the colours on either side.
BOUNDARY_Y = 7
HORIZONTAL = 8  # 1 where the boundary is horizontal, and 0 where it is vertical.
BOUNDARY_COLUMNS = 9


class RegionGraph(NamedTuple):
    """A region adjacency graph, with float32 feature sums for each region and each boundary."""

    regions: Array  # n×REGION_COLUMNS
    edges: Array  # E×2 int32, counting regions from 0.
    boundaries: Array  # E×BOUNDARY_COLUMNS, plus one column for each semantic embedding.
    features: Array  # n×F: the mean semantic embeddings times the area. F is 0 without them.
    space_ends: Array  # For each embedding, the column of `features` after its last.


class Cues(NamedTuple):
    """The per-pixel inputs of the region features: a downsampled image and the U-Net's outputs."""

    colours: Array  # 3×h×w
    planes: Array  # The U-Net's outputs, at half the size of `colours`.
    cell: int  # The downsampling factor from the image to `colours`.


class _FeatureSums(NamedTuple):
    """The feature sums of regions and boundaries, while they are being accumulated."""

    regions: Array  # Indexed by label, so row 0 collects the invalid pixels.
    boundaries: Array
    edge_numbers: Array  # The row of `boundaries` for each pair of adjacent labels.


def find_cues(image: Image, limits: ValueRange, network: Sequence[Layer]) -> Cues:
    """Downsample the image to about the size that the U-Net was trained on, and run the U-Net."""
    cell = max(1, round(math.sqrt(image.height * image.width / WORKING_PIXELS)))
    colours = _downsampled_colours(image, limits, cell)
    return Cues(colours, np.ascontiguousarray(run_unet(network, colours)), cell)


def describe_regions(
    image: Image, limits: ValueRange, cues: Cues, labels: Array, count: int
) -> RegionGraph:
    """Build the adjacency graph of the regions labelled 1 to `count`, and sum their features.

    `cues` holds the downsampled image and the U-Net's outputs, from which most features come.
    """
    height, width = labels.shape
    edges = adjacent_pairs(labels, count)
    edge_numbers = np.empty((count + 1, count + 1), np.int32)
    edge_numbers[*(edges.T + 1)] = edge_numbers[*(edges.T[::-1] + 1)] = np.arange(len(edges))
    regions = np.zeros((count + 1, REGION_COLUMNS))
    boundaries = np.zeros((len(edges), BOUNDARY_COLUMNS))
    labels, totals = frozen(labels), _FeatureSums(regions, boundaries, edge_numbers)
    for rows in row_bands((height, width)):
        _accumulate_rows(labels, rows.start, rows.stop, cues, totals)

    regions, side = regions[1:], math.sqrt(labels.size)
    means, areas = segment_means(image.samples, labels, count)
    regions[:, X:] /= regions[:, AREA, np.newaxis]  # So far, this column counted the samples.
    regions[:, COLOUR : COLOUR + 3] = to_opponent(means, image, limits).T
    regions[:, AREA] = areas / labels.size
    regions[:, X:] *= regions[:, AREA, np.newaxis]
    regions[:, PERIMETER : FRAME + 1] /= side
    regions, boundaries = regions.astype(np.float32), (boundaries / side).astype(np.float32)
    no_features = np.empty((count, 0), np.float32)
    return RegionGraph(regions, edges, boundaries, no_features, np.empty(0, np.int64))


def _downsampled_colours(image: Image, limits: ValueRange, cell: int) -> Array:
    """Average the valid pixels of each `cell`×`cell` block, and return 3×h×w opponent colours."""
    if cell == 1 and image.valid is None:
        values = image.samples.reshape(-1, image.channels)
        return to_opponent(values, image, limits).reshape(3, image.height, image.width)
    height, width = (-(-side // cell) for side in image.samples.shape[:2])
    columns, valid = np.arange(image.width, dtype=np.int32) // cell + 1, image.valid

    def in_band(rows: slice) -> tuple[Array, Array]:
        cells = np.arange(rows.stop - rows.start, dtype=np.int32)[:, np.newaxis] // cell * width
        cells = cells + columns if valid is None else (cells + columns) * valid[rows]
        return segment_means(image.samples[rows], cells, -(-len(cells) // cell) * width)

    bands = spans(image.height, cell * max(BAND_PIXELS // (cell * image.width), 1))
    values, areas = map(np.concatenate, zip(*parallel_map(in_band, bands), strict=True))
    values[areas == 0] = values[areas > 0].mean(axis=0)
    return to_opponent(values, image, limits).reshape(3, height, width)


@kernel(fastmath=True)
def _accumulate_rows(
    labels: Array, top: int, bottom: int, cues: Cues, totals: _FeatureSums
) -> None:
    """Add the pixel rows from `top` to `bottom` to the feature sums of regions and boundaries.

    Every boundary pixel is counted, whereas the interiors of regions are sampled on a grid.
    """
    (height, width), regions = labels.shape, totals.regions
    spacing = 2 * cues.cell  # This gives one sample for each output pixel of the U-Net.
    for y in range(top, bottom):
        row, above = labels[y], labels[greater(y - 1, 0)]
        sampled_row, next_sample = y % spacing == cues.cell // 2, cues.cell // 2
        for x in range(width):
            here = row[x]
            for vertical in range(2):
                other = above[x] if vertical else row[greater(x - 1, 0)]
                if here != other:
                    _add_boundary_pixel(cues, y, x, vertical, here, other, totals)
            due = sampled_row and x == next_sample
            next_sample += spacing * due
            if due or regions[here, AREA] == 0:  # Even the thinnest region gets one sample.
                _add_sample(cues, y // cues.cell, x // cues.cell, regions[here])
            if y == 0 or y == height - 1:
                regions[here, FRAME] += 1
        regions[row[0], FRAME] += 1
        regions[row[width - 1], FRAME] += 1


@kernel(inline=True, fastmath=True)
def _add_boundary_pixel(
    cues: Cues, y: int, x: int, vertical: int, here: int, other: int, totals: _FeatureSums
) -> None:
    """Add one pixel's length of boundary to the feature sums.

    The boundary lies above the pixel (y, x) if `vertical` is 1, and to its left otherwise.
    """
    regions, boundaries, edge_numbers = totals
    regions[here, PERIMETER] += 1
    regions[other, PERIMETER] += 1
    if here == 0 or other == 0:
        return
    sums = boundaries[edge_numbers[here, other]]
    _, height, width = cues.colours.shape
    # Find the downsampled pixels that lie half a cell to either side of the boundary.
    ahead, behind = cues.cell // 2, (cues.cell + 1) // 2
    y1 = lesser((y + vertical * ahead) // cues.cell, height - 1)
    x1 = lesser((x + (1 - vertical) * ahead) // cues.cell, width - 1)
    y0 = greater(y - vertical * behind, 0) // cues.cell
    x0 = greater(x - (1 - vertical) * behind, 0) // cues.cell
    logit = (cues.planes[0, y0 >> 1, x0 >> 1] + cues.planes[0, y1 >> 1, x1 >> 1]) / 2
    major_logit = (cues.planes[1, y0 >> 1, x0 >> 1] + cues.planes[1, y1 >> 1, x1 >> 1]) / 2
    step = 0.0
    for channel in range(3):
        step += (cues.colours[channel, y1, x1] - cues.colours[channel, y0, x0]) ** 2
    probability = _sigmoid(logit)
    sums[LENGTH] += 1
    sums[EDGE_LOGIT] += logit
    sums[MAJOR_EDGE_LOGIT] += major_logit
    sums[EDGE_PROBABILITY] += probability
    sums[EDGE_PROBABILITY_SQUARE] += probability * probability
    sums[MAJOR_EDGE_PROBABILITY] += _sigmoid(major_logit)
    sums[COLOUR_STEP] += np.sqrt(step)
    sums[BOUNDARY_Y] += y1 / height
    sums[HORIZONTAL] += vertical


@kernel(inline=True, fastmath=True)
def _add_sample(cues: Cues, y: int, x: int, sums: Array) -> None:
    """Add the colour, gradient and U-Net outputs at one downsampled pixel to a region's sums."""
    colours = cues.colours
    _, height, width = colours.shape
    across = colours[0, y, lesser(x + 1, width - 1)] - colours[0, y, greater(x - 1, 0)]
    down = colours[0, lesser(y + 1, height - 1), x] - colours[0, greater(y - 1, 0), x]
    gradient = np.sqrt(across * across + down * down)
    sums[AREA] += 1
    sums[X] += x / width
    sums[Y] += y / height
    sums[Y_SQUARE] += (y / height) ** 2
    sums[EDGE_DENSITY] += _sigmoid(cues.planes[0, y >> 1, x >> 1])
    sums[GRADIENT] += gradient
    for plane in range(APPEARANCE_PLANES):
        sums[APPEARANCE + plane] += cues.planes[2 + plane, y >> 1, x >> 1]
    for channel in range(3):
        value = colours[channel, y, x]
        sums[COLOUR_SQUARE] += value * value
        # Chroma values cluster around zero, so their bins are finer there.
        position = value if channel == 0 else value / (abs(value) + 0.5) * 1.3
        position = lesser(greater((position + 1) / 2, 0.0), 0.9999) * (BINS - 1)
        column = COLOUR_HISTOGRAMS + channel * BINS + int(position)
        sums[column] += 1 - (position - int(position))
        sums[column + 1] += position - int(position)
    strength = (gradient > 0.03) + (gradient > 0.1) + (gradient > 0.3)
    minor, major = lesser(abs(across), abs(down)), greater(abs(across), abs(down))
    diagonal = 2.414 * minor > major  # tan 67.5°.
    direction = 2 + (across * down > 0) if diagonal else int(abs(across) > abs(down))
    sums[TEXTURE_HISTOGRAM + 4 * strength + direction * (strength > 0)] += 1


@kernel(inline=True, fastmath=True)
def _sigmoid(logit: float) -> float:
    """Convert a logit to a probability."""
    return float(1 / (1 + np.exp(-logit)))


def _float_record(*names: str) -> np.dtype:
    """Return a record type with one float32 field for each name."""
    return np.dtype([(name, np.float32) for name in names])


# The perceptron's inputs that describe one region.
PROFILE = _float_record(
    "log_area",
    "root_area",
    "log_raggedness",  # Raggedness is the perimeter divided by the square root of the area.
    "frame_share",  # The share of the perimeter that lies on the image's border.
    "log_edge_density",  # The mean boundary probability inside the region.
    "log_gradient",
    "log_colour_deviation",
    "y",
    "off_centre",  # The horizontal distance from the image's centre.
    "y_deviation",
    "lightness",
    "red_green",
    "yellow_blue",
    *(f"appearance_{plane}" for plane in range(APPEARANCE_PLANES)),
)
# Those that describe the boundary between two regions, and how the regions differ.
PAIR = _float_record(
    "log_length",  # The length of the boundary between the two regions.
    "share_of_smaller",  # That length over the region's perimeter.
    "share_of_larger",
    "edge_logit",  # This and the fields down to `horizontal_share` are means along the boundary.
    "major_edge_logit",
    "edge_probability",
    "edge_probability_deviation",
    "major_edge_probability",
    "log_colour_step",
    "boundary_y",
    "horizontal_share",
    "log_lightness_gap",  # A gap is the distance between the two regions' means.
    "log_chroma_gap",
    "log_colour_gap",
    "appearance_gap",
    "log_appearance_gap",
    "edge_density_gap",
    "gradient_gap",
    "y_gap",
    "lightness_chi",  # The root of χ² between the two regions' histograms.
    "red_green_chi",
    "yellow_blue_chi",
    "texture_chi",
)
# Those that compare two regions in one semantic embedding.
SIMILARITY = _float_record(
    "cosine",  # The cosine similarity of the two regions' mean embeddings.
    "log_cosine_distance",
    "log_gap",
    "smaller_length",  # The norm of the mean embedding, which is small if the region is mixed.
    "larger_length",
    "boundary_distance",  # The mean cosine distance of the superpixels that face each other.
    "log_boundary_distance",
)
_PROFILE_SIZE, _PAIR_SIZE = PROFILE.itemsize // 4, PAIR.itemsize // 4


def input_names(spaces: int = 0) -> list[str]:
    """Return the names of the perceptron's inputs, given the number of semantic embeddings."""
    parts = [("smaller_", PROFILE), ("larger_", PROFILE), ("", PAIR)]
    parts += [(f"space_{space}_", SIMILARITY) for space in range(spaces)]
    return [prefix + name for prefix, part in parts for name in part.names or ()]


class PairInputs(NamedTuple):
    """The perceptron's input vector for one pair of regions, with named views of its parts."""

    vector: Array
    sides: Array  # Two of PROFILE.
    pair: Array  # One of PAIR.
    similarities: Array
    profiles: Array  # One PROFILE for each region, kept up to date by `update_profile`.

    @classmethod
    def of(cls, graph: RegionGraph) -> "PairInputs":
        vector = np.empty(len(input_names(len(graph.space_ends))), np.float32)
        sides, pair, similarities = np.split(vector, np.cumsum([2 * _PROFILE_SIZE, _PAIR_SIZE]))
        profiles = np.empty(len(graph.regions), PROFILE)
        return cls(
            vector, sides.view(PROFILE), pair.view(PAIR), similarities.view(SIMILARITY), profiles
        )


@kernel(inline=True, fastmath=True)
def update_profile(graph: RegionGraph, region: int, inputs: PairInputs) -> None:
    """Recompute from a region's sums the perceptron inputs that depend on that region alone."""
    sums, out = graph.regions[region], inputs.profiles[region]
    area, outline = sums[AREA], sums[PERIMETER] + sums[FRAME]
    colour = sums[COLOUR : COLOUR + 3]
    squares = (colour[0] ** 2 + colour[1] ** 2 + colour[2] ** 2) / area
    out["log_area"] = np.log(area)
    out["root_area"] = np.sqrt(area)
    out["log_raggedness"] = _soft_log(outline / np.sqrt(area))
    out["frame_share"] = sums[FRAME] / outline
    out["log_edge_density"] = _soft_log(sums[EDGE_DENSITY] / area)
    out["log_gradient"] = _soft_log(sums[GRADIENT] / area)
    variance = greater(sums[COLOUR_SQUARE] - squares, 0) / area
    out["log_colour_deviation"] = _soft_log(np.sqrt(variance))
    out["y"] = sums[Y] / area
    out["off_centre"] = abs(sums[X] / area - 0.5)
    out["y_deviation"] = np.sqrt(greater(sums[Y_SQUARE] / area - out["y"] ** 2, 0))
    out["lightness"] = colour[0] / area
    out["red_green"] = colour[1] / area
    out["yellow_blue"] = colour[2] / area
    appearance = sums[APPEARANCE:]
    out["appearance_0"], out["appearance_1"] = appearance[0] / area, appearance[1] / area
    out["appearance_2"], out["appearance_3"] = appearance[2] / area, appearance[3] / area
    out["appearance_4"], out["appearance_5"] = appearance[4] / area, appearance[5] / area


@kernel(inline=True, fastmath=True)
def fill_inputs(graph: RegionGraph, edge: int, inputs: PairInputs) -> None:
    """Fill in the perceptron's whole input vector for the two regions that `edge` joins."""
    smaller, larger = graph.edges[edge, 0], graph.edges[edge, 1]
    if graph.regions[smaller, AREA] > graph.regions[larger, AREA]:
        smaller, larger = larger, smaller
    inputs.sides[0], inputs.sides[1] = inputs.profiles[smaller], inputs.profiles[larger]
    small, large, boundary = graph.regions[smaller], graph.regions[larger], graph.boundaries[edge]
    _fill_boundary(small, large, boundary, inputs)
    _fill_differences(small, large, inputs)
    start = 0
    for space in range(len(graph.space_ends)):
        stop, out = graph.space_ends[space], inputs.similarities[space]
        first, second = graph.features[smaller][start:stop], graph.features[larger][start:stop]
        _fill_similarity(first, small[AREA], second, large[AREA], out)
        out["boundary_distance"] = boundary[BOUNDARY_COLUMNS + space] / boundary[LENGTH]
        out["log_boundary_distance"] = _soft_log(out["boundary_distance"])
        start = stop


@kernel(inline=True, fastmath=True)
def _fill_boundary(small: Array, large: Array, boundary: Array, inputs: PairInputs) -> None:
    """Fill in the perceptron inputs that describe the boundary between two regions."""
    out, length = inputs.pair[0], boundary[LENGTH]
    probability = boundary[EDGE_PROBABILITY] / length
    variance = boundary[EDGE_PROBABILITY_SQUARE] / length - probability**2
    out["log_length"] = np.log(length)
    out["share_of_smaller"] = length / greater(small[PERIMETER], length)
    out["share_of_larger"] = length / greater(large[PERIMETER], length)
    out["edge_logit"] = boundary[EDGE_LOGIT] / length
    out["major_edge_logit"] = boundary[MAJOR_EDGE_LOGIT] / length
    out["edge_probability"] = probability
    out["edge_probability_deviation"] = np.sqrt(greater(variance, 0))
    out["major_edge_probability"] = boundary[MAJOR_EDGE_PROBABILITY] / length
    out["log_colour_step"] = _soft_log(boundary[COLOUR_STEP] / length)
    out["boundary_y"] = boundary[BOUNDARY_Y] / length
    out["horizontal_share"] = boundary[HORIZONTAL] / length


@kernel(inline=True, fastmath=True)
def _fill_differences(small: Array, large: Array, inputs: PairInputs) -> None:
    """Fill in the perceptron inputs that compare two regions' colour, appearance and texture."""
    out, first, second = inputs.pair[0], inputs.sides[0], inputs.sides[1]
    # Without `signed`, numba would compile `_mean_distance` again for each constant count.
    out["log_lightness_gap"] = _soft_log(_mean_distance(small, large, COLOUR, signed(1)))
    out["log_chroma_gap"] = _soft_log(_mean_distance(small, large, COLOUR + 1, signed(2)))
    out["log_colour_gap"] = _soft_log(_mean_distance(small, large, COLOUR, signed(3)))
    out["appearance_gap"] = _mean_distance(small, large, APPEARANCE, APPEARANCE_PLANES)
    out["log_appearance_gap"] = _soft_log(out["appearance_gap"])
    out["edge_density_gap"] = abs(first["log_edge_density"] - second["log_edge_density"])
    out["gradient_gap"] = abs(first["log_gradient"] - second["log_gradient"])
    out["y_gap"] = abs(first["y"] - second["y"])
    out["lightness_chi"] = _chi_distance(small, large, COLOUR_HISTOGRAMS)
    out["red_green_chi"] = _chi_distance(small, large, COLOUR_HISTOGRAMS + BINS)
    out["yellow_blue_chi"] = _chi_distance(small, large, COLOUR_HISTOGRAMS + 2 * BINS)
    out["texture_chi"] = _chi_distance(small, large, TEXTURE_HISTOGRAM)


@kernel(inline=True, fastmath=True)
def _fill_similarity(
    small: Array, small_area: float, large: Array, large_area: float, out: np.void
) -> None:
    """Fill in the perceptron inputs that compare two regions' mean semantic embeddings.

    `small` and `large` are the embeddings multiplied by the regions' areas.
    """
    product = small_square = large_square = np.float32(0)
    for index in range(len(small)):
        product += small[index] * large[index]
        small_square += small[index] * small[index]
        large_square += large[index] * large[index]
    first, second = np.sqrt(small_square) / small_area, np.sqrt(large_square) / large_area
    mean_product = product / (small_area * large_area)
    out["cosine"] = mean_product / greater(first * second, 1e-12)
    out["log_cosine_distance"] = _soft_log(1 - out["cosine"])
    out["log_gap"] = _soft_log(np.sqrt(greater(first**2 + second**2 - 2 * mean_product, 0)))
    out["smaller_length"], out["larger_length"] = first, second


@kernel(inline=True, fastmath=True)
def _mean_distance(first: Array, second: Array, start: int, count: int) -> float:
    """Return the Euclidean distance between two regions' means of `count` features from `start`.

    `first` and `second` are the regions' rows of area-weighted feature sums.
    """
    total = 0.0
    for column in range(start, start + count):
        total += (first[column] / first[AREA] - second[column] / second[AREA]) ** 2
    return float(np.sqrt(total))


@kernel(inline=True, fastmath=True)
def _chi_distance(first: Array, second: Array, start: int) -> float:
    """Return the square root of the χ² distance between two regions' 16-bin histograms.

    The histograms begin at column `start` of the regions' rows of feature sums.
    """
    total = np.float32(0)
    for column in range(start, start + BINS):
        p, q = first[column] / first[AREA], second[column] / second[AREA]
        total += (p - q) * (p - q) / (p + q + np.float32(1e-6))
    return float(np.sqrt(total))


@kernel(inline=True)
def _soft_log(value: float) -> float:
    """Return the logarithm of a value plus about one grey level, which keeps it finite at zero."""
    return float(np.log(np.float32(greater(value, 0) + 0.005)))
