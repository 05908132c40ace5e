"""What `leaf_errors` gives, for any number of thresholds in the time of a few.

A block is a leaf from the threshold that reaches its range up to the one that reaches its
parent's. So each block is measured once, and counts for that run of thresholds.
"""

from collections.abc import Sequence, Sized
from functools import partial
from typing import NamedTuple

import numpy as np

from imgseg.metrics.fidelity import Fidelity, peak_signal_to_noise
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed, unrolled
from imgseg.runtime.threads import BAND_PIXELS, parallel_map, spans
from imgseg.segmentation.quadtree import Pyramid, Threshold

SAMPLE_TYPES = (np.uint8, np.uint16)  # Their ranges index a table, and their sums are exact.


class _Blocks(NamedTuple):
    side: int
    spread: Array
    first: Array  # By spread, the first of the sorted thresholds that leaves a block whole.


def score_thresholds(
    pyramid: Pyramid,
    thresholds: Sequence[Threshold],
    min_block: int = 1,
    max_block: int | None = None,
) -> list[tuple[int, Fidelity]]:
    image = pyramid.image
    limits, places = np.unique([pyramid.limit(each) for each in thresholds], return_inverse=True)
    first = np.searchsorted(limits, np.arange(np.iinfo(image.samples.dtype).max + 1))
    always, never = np.zeros_like(first), np.full_like(first, len(limits))

    def measure(blocks: _Blocks, parents: _Blocks, rows: slice) -> Array:
        totals, shape = np.zeros((3, len(limits) + 1)), (unrolled(image.channels), image.bands)
        _add_blocks(
            image.samples, image.valid, *shape, blocks, parents, rows.start, rows.stop, totals
        )
        return totals

    parts, parents = [], _Blocks(0, pyramid.spreads[-1], never)
    for level, spread in reversed(list(enumerate(pyramid.spreads, 1))):
        side = 1 << level
        table = always if side <= min_block else never if side > (max_block or side) else first
        blocks, step = _Blocks(side, spread, table), max(BAND_PIXELS // (side * image.width), 1)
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
    blocks: _Blocks,
    parents: _Blocks,
    top: int,
    bottom: int,
    totals: Array,
) -> None:
    """Add these rows of blocks to `totals`, which has a column for each threshold.

    Its rows are the change in the count of leaves, that in their squared error, and their largest.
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
            if side == 2:  # Until it is whole, each of its pixels is a leaf.
                counts[0] += area
                counts[start] -= area
            counts[start] += min(area, 1)
            counts[stop] -= min(area, 1)
            squares[start] += squared
            squares[stop] -= squared
            for at in range(start, stop):
                largest[at] = max(largest[at], worst)
