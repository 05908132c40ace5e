"""What the learned linkage knows of regions and their boundaries: sums that add on merging.

Cues come from a copy of the picture at about the size that the model was fitted on. Regions keep
the full resolution, and lengths and areas are relative to the picture's.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgseg.core.image import Image
from imgseg.features.value_range import ValueRange
from imgseg.labels.segments import segment_means
from imgseg.nn.unet import Layer, run_network
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, lesser
from imgseg.runtime.threads import BAND_PIXELS, parallel_map, row_bands, spans
from imgseg.segmentation.merging.graph import adjacent_pairs
from imgseg.segmentation.merging.opponent import to_opponent

WORKING_PIXELS = 481 * 321
BINS = 16  # In each histogram.
# The network's planes: the log odds of any boundary, and of a major one between large regions, and
# then appearance values that lie far apart for pixels of different objects.
APPEARANCE_PLANES = 6

# Columns of a region's sums. From X on, each is a mean over the region, times its area.
AREA = 0
PERIMETER, FRAME = 1, 2  # The outline's length inside the picture, and along its frame.
X, Y = 3, 4
COLOUR = 5  # Three opponent channels.
EDGINESS = 8  # The chance of a boundary.
GRADIENT = 9  # Of lightness.
COLOUR_SQUARE, Y_SQUARE = 10, 11
APPEARANCE = 12
COLOUR_HISTOGRAMS = APPEARANCE + APPEARANCE_PLANES  # One for each channel.
TEXTURE_HISTOGRAM = COLOUR_HISTOGRAMS + 3 * BINS  # Gradients by strength and direction.
REGION_COLUMNS = TEXTURE_HISTOGRAM + BINS

# Columns of a boundary's sums. After LENGTH, each is a mean along the boundary, times its length.
LENGTH = 0
EDGE_ODDS, MAJOR_EDGE_ODDS = 1, 2
EDGE_CHANCE, EDGE_CHANCE_SQUARE, MAJOR_EDGE_CHANCE = 3, 4, 5
COLOUR_STEP = 6  # The distance between the colours on either side.
BOUNDARY_Y = 7
LEVEL = 8  # 1 where the boundary runs level, and 0 where it runs upright.
BOUNDARY_COLUMNS = 9


class RegionGraph(NamedTuple):
    """Regions, which of them touch, and the float32 sums that describe both."""

    regions: Array  # n×REGION_COLUMNS
    edges: Array  # E×2 int32, counting regions from 0.
    boundaries: Array  # E×BOUNDARY_COLUMNS, and a column for each space of semantic features.
    features: Array  # n×F: the mean semantic features times the area. Without them, F is 0.
    space_ends: Array  # For each space of those features, the column after its last.


class Cues(NamedTuple):
    """What is known of each place in the picture, at the working size."""

    colours: Array  # 3×h×w
    planes: Array  # The network's, at half that size.
    cell: int  # Pixels of the picture along the side of one of `colours`.


def find_cues(image: Image, limits: ValueRange, network: Sequence[Layer]) -> Cues:
    cell = max(1, round(math.sqrt(image.height * image.width / WORKING_PIXELS)))
    colours = _working_copy(image, limits, cell)
    return Cues(colours, np.ascontiguousarray(run_network(network, colours)), cell)


def describe_regions(
    image: Image, limits: ValueRange, cues: Cues, labels: Array, count: int
) -> RegionGraph:
    """The sums for regions 1…count of `labels`."""
    height, width = labels.shape
    edges = adjacent_pairs(labels, count)
    edge_numbers = np.empty((count + 1, count + 1), np.int32)
    edge_numbers[*(edges.T + 1)] = edge_numbers[*(edges.T[::-1] + 1)] = np.arange(len(edges))
    regions = np.zeros((count + 1, REGION_COLUMNS))
    boundaries = np.zeros((len(edges), BOUNDARY_COLUMNS))
    labels = frozen(labels)
    for rows in row_bands((height, width)):
        _add_rows(labels, rows.start, rows.stop, cues, edge_numbers, regions, boundaries)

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


def _working_copy(image: Image, limits: ValueRange, cell: int) -> Array:
    """3×h×w: the mean of each cell's valid pixels, in opponent colours."""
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
def _add_rows(
    labels: Array,
    top: int,
    bottom: int,
    cues: Cues,
    edge_numbers: Array,
    regions: Array,
    boundaries: Array,
) -> None:
    """Add these rows' boundaries, and a grid of samples from them, to the sums."""
    height, width = labels.shape
    spacing = 2 * cues.cell  # One sample for each value of the network.
    for y in range(top, bottom):
        row, above = labels[y], labels[greater(y - 1, 0)]
        sampled_row, next_sample = y % spacing == cues.cell // 2, cues.cell // 2
        for x in range(width):
            here = row[x]
            for vertical in range(2):
                other = above[x] if vertical else row[greater(x - 1, 0)]
                if here != other:
                    _add_contact(
                        cues, y, x, vertical, here, other, edge_numbers, regions, boundaries
                    )
            due = sampled_row and x == next_sample
            next_sample += spacing * due
            if due or regions[here, AREA] == 0:  # Even the thinnest region gets one sample.
                _add_sample(cues, y // cues.cell, x // cues.cell, regions[here])
            if y == 0 or y == height - 1:
                regions[here, FRAME] += 1
        regions[row[0], FRAME] += 1
        regions[row[width - 1], FRAME] += 1


@kernel(inline=True, fastmath=True)
def _add_contact(
    cues: Cues,
    y: int,
    x: int,
    vertical: int,
    here: int,
    other: int,
    edge_numbers: Array,
    regions: Array,
    boundaries: Array,
) -> None:
    """Add one pixel's length of boundary, to the left of (y, x) or above it, to the sums."""
    regions[here, PERIMETER] += 1
    regions[other, PERIMETER] += 1
    if here == 0 or other == 0:
        return
    sums = boundaries[edge_numbers[here, other]]
    _, height, width = cues.colours.shape
    # The cells that lie half a cell to either side.
    ahead, behind = cues.cell // 2, (cues.cell + 1) // 2
    y1 = lesser((y + vertical * ahead) // cues.cell, height - 1)
    x1 = lesser((x + (1 - vertical) * ahead) // cues.cell, width - 1)
    y0 = greater(y - vertical * behind, 0) // cues.cell
    x0 = greater(x - (1 - vertical) * behind, 0) // cues.cell
    odds = (cues.planes[0, y0 >> 1, x0 >> 1] + cues.planes[0, y1 >> 1, x1 >> 1]) / 2
    major_odds = (cues.planes[1, y0 >> 1, x0 >> 1] + cues.planes[1, y1 >> 1, x1 >> 1]) / 2
    step = 0.0
    for channel in range(3):
        step += (cues.colours[channel, y1, x1] - cues.colours[channel, y0, x0]) ** 2
    chance = _chance(odds)
    sums[LENGTH] += 1
    sums[EDGE_ODDS] += odds
    sums[MAJOR_EDGE_ODDS] += major_odds
    sums[EDGE_CHANCE] += chance
    sums[EDGE_CHANCE_SQUARE] += chance * chance
    sums[MAJOR_EDGE_CHANCE] += _chance(major_odds)
    sums[COLOUR_STEP] += np.sqrt(step)
    sums[BOUNDARY_Y] += y1 / height
    sums[LEVEL] += vertical


@kernel(inline=True, fastmath=True)
def _add_sample(cues: Cues, y: int, x: int, sums: Array) -> None:
    """Add the cues at one place of the working copy to a region's sums."""
    colours = cues.colours
    _, height, width = colours.shape
    across = colours[0, y, lesser(x + 1, width - 1)] - colours[0, y, greater(x - 1, 0)]
    down = colours[0, lesser(y + 1, height - 1), x] - colours[0, greater(y - 1, 0), x]
    gradient = np.sqrt(across * across + down * down)
    sums[AREA] += 1
    sums[X] += x / width
    sums[Y] += y / height
    sums[Y_SQUARE] += (y / height) ** 2
    sums[EDGINESS] += _chance(cues.planes[0, y >> 1, x >> 1])
    sums[GRADIENT] += gradient
    for plane in range(APPEARANCE_PLANES):
        sums[APPEARANCE + plane] += cues.planes[2 + plane, y >> 1, x >> 1]
    for channel in range(3):
        value = colours[channel, y, x]
        sums[COLOUR_SQUARE] += value * value
        # Chroma crowds around zero, so its bins are finer there.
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
def _chance(odds: float) -> float:
    """The probability with these log odds."""
    return float(1 / (1 + np.exp(-odds)))
