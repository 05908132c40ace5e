"""The number of leaves in a quad-tree, and the error of replacing each leaf by its mean colour.

A sweep over thresholds needs only these figures. Computing them straight from the pyramid saves the
time and memory of making a label map for each threshold.
"""

from collections.abc import Sequence, Sized
from functools import partial
from typing import NamedTuple

import numpy as np

from imgseg.core.image import Image
from imgseg.metrics.fidelity import Fidelity, peak_signal_to_noise
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed, unrolled
from imgseg.runtime.threads import BAND_PIXELS, parallel_map, row_bands, spans
from imgseg.segmentation.quadtree import Pyramid, Threshold

# `score_thresholds` takes only these types, because it uses a block's range of values as an index
# into a table, and needs exact sums.
SAMPLE_TYPES = (np.uint8, np.uint16)


def score_leaves(
    pyramid: Pyramid, threshold: Threshold, min_block: int = 1, max_block: int | None = None
) -> tuple[int, Fidelity]:
    """Return a quad-tree's number of leaves, and the error of filling each with its mean."""
    levels = pyramid.leaf_levels(threshold, min_block, max_block)
    return measure_leaves(pyramid.image, levels, pyramid.peak)


def measure_leaves(image: Image, levels: Array, peak: float) -> tuple[int, Fidelity]:
    """Count a quad-tree's leaves, and measure the error of filling each with its mean colour.

    `levels` is the map of leaf sizes from `Pyramid.leaf_levels`, and `peak` is PSNR's peak value.
    """
    samples, valid = image.samples, image.valid
    channels, is_integer = unrolled(image.channels), samples.dtype.kind != "f"

    def measure(rows: slice) -> Array:
        totals = np.zeros((3, image.channels))
        count = _measure_rows(
            samples, valid, channels, is_integer, levels, rows.start, rows.stop, totals
        )
        return np.array([count, totals[1, : image.bands].sum(), totals[2].max()])

    counts, squares, largest = np.transpose(parallel_map(measure, row_bands(levels.shape)))
    pixels = image.height * image.width if valid is None else np.count_nonzero(valid)
    psnr = peak_signal_to_noise(peak, squares.sum(), int(pixels) * image.bands)
    return int(counts.sum()), Fidelity(psnr, float(largest.max()))


@kernel
def _measure_rows(
    samples: Array,
    valid: Array | None,
    channels: Sized,
    is_integer: bool,
    levels: Array,
    top: int,
    bottom: int,
    totals: Array,
) -> int:
    """Count the leaves that start in these rows of `levels`, and accumulate their errors.

    For each channel, row 1 of `totals` gets the squared error and row 2 the largest error. Row 0 is
    working memory.
    """
    height, width, _ = samples.shape
    means, squares, largest = totals[0], totals[1], totals[2]
    count = 0
    for y in range(2 * top, 2 * bottom, 2):
        x = 0
        while x < width:
            level = levels[y >> 1, x >> 1]
            side = max(1 << level, 2)
            rows = range(np.uint64(y), np.uint64(min(y + side, height) * (y & side - 1 == 0)))
            columns = range(np.uint64(x), np.uint64(min(x + side, width)))
            x += side
            area = 0
            for channel in range(len(channels)):
                means[channel] = 0
            for row in rows:
                for column in columns:
                    if valid is None or valid[row, column]:
                        area += 1
                        for channel in range(len(channels) if level else 0):
                            means[channel] += samples[row, column, channel]
            count += min(area, 1) if level else area  # At level 0, each pixel is a leaf.
            for channel in range(len(channels) if level and area else 0):
                mean = means[channel] / area
                mean = np.float64(samples.dtype.type(np.rint(mean) if is_integer else mean))
                total, worst = 0.0, largest[channel]
                for row in rows:
                    for column in columns:
                        if valid is None or valid[row, column]:
                            error = abs(samples[row, column, channel] - mean)
                            total, worst = total + error * error, max(worst, error)
                squares[channel] += total
                largest[channel] = worst
    return count


class _SweepLevel(NamedTuple):
    """The blocks of one pyramid level, with the thresholds at which they stop being split."""

    side: int
    spread: Array
    # For each range, the index of the lowest threshold that leaves such a block whole.
    first: Array


def score_thresholds(
    pyramid: Pyramid,
    thresholds: Sequence[Threshold],
    min_block: int = 1,
    max_block: int | None = None,
) -> list[tuple[int, Fidelity]]:
    """Return the number of leaves and their error at each threshold, in one pass over the pyramid.

    A block is a leaf for all thresholds from its own range of values up to its parent's, so it is
    measured once and counted for that whole interval. The samples must be uint8 or uint16.
    """
    image = pyramid.image
    limits, places = np.unique([pyramid.limit(each) for each in thresholds], return_inverse=True)
    first = np.searchsorted(limits, np.arange(np.iinfo(image.samples.dtype).max + 1))
    always, never = np.zeros_like(first), np.full_like(first, len(limits))

    def measure(blocks: _SweepLevel, parents: _SweepLevel, rows: slice) -> Array:
        totals, shape = np.zeros((3, len(limits) + 1)), (unrolled(image.channels), image.bands)
        _add_blocks(
            image.samples, image.valid, *shape, blocks, parents, rows.start, rows.stop, totals
        )
        return totals

    parts, parents = [], _SweepLevel(0, pyramid.spreads[-1], never)
    for level, spread in reversed(list(enumerate(pyramid.spreads, 1))):
        side = 1 << level
        table = always if side <= min_block else never if side > (max_block or side) else first
        blocks, step = _SweepLevel(side, spread, table), max(BAND_PIXELS // (side * image.width), 1)
        parts += parallel_map(partial(measure, blocks, parents), spans(len(spread), step))
        parents = blocks
    (counts, squares, _), largest = np.sum(parts, axis=0).cumsum(axis=1), np.max(parts, axis=0)[2]
    pixels = image.height * image.width if image.valid is None else np.count_nonzero(image.valid)
    psnr = [peak_signal_to_noise(pyramid.peak, each, int(pixels) * image.bands) for each in squares]
    return [(int(counts[at]), Fidelity(psnr[at], float(largest[at]))) for at in places]


@kernel
def _add_blocks(
    samples: Array,
    valid: Array | None,
    channels: Sized,
    bands: int,
    blocks: _SweepLevel,
    parents: _SweepLevel,
    top: int,
    bottom: int,
    totals: Array,
) -> None:
    """Add these rows of one level's blocks to `totals`, which has a column for each threshold.

    Rows 0 and 1 hold the change, from the previous threshold, in the number of leaves and in their
    squared error. Row 2 holds the largest error.
    """
    (height, width, _), side = samples.shape, blocks.side
    counts, squares, largest = totals[0], totals[1], totals[2]
    for y in range(top, bottom):
        rows = range(np.uint64(y * side), np.uint64(min(y * side + side, height)))
        for x in range(blocks.spread.shape[1]):
            start = blocks.first[blocks.spread[y, x]]
            stop = parents.first[parents.spread[y >> 1, x >> 1]]
            if start == stop and side > 2:
                continue
            columns = range(np.uint64(x * side), np.uint64(min(x * side + side, width)))
            area, squared, worst = 0, 0.0, 0.0
            for row in rows:
                for column in columns:
                    area += valid is None or valid[row, column]
            for channel in range(len(channels) if area and start < stop else 0):
                total, powers, low, high = 0, 0, 65535, 0
                for row in rows:
                    for column in columns:
                        if valid is None or valid[row, column]:
                            value = signed(samples[row, column, channel])
                            total, powers = total + value, powers + value * value
                            low, high = min(low, value), max(high, value)
                mean = int(np.rint(total / area))
                squared += (powers + mean * (area * mean - 2 * total)) * (channel < bands)
                worst = max(worst, high - mean, mean - low)
            if side == 2:  # While a 2×2 block is split, each of its pixels is a leaf.
                counts[0] += area
                counts[start] -= area
            counts[start] += min(area, 1)
            counts[stop] -= min(area, 1)
            squares[start] += squared
            squares[stop] -= squared
            for at in range(start, stop):
                largest[at] = max(largest[at], worst)
