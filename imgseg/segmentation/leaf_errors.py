"""How many leaves a quad-tree has and how far they lie from their means, without making labels.

A sweep over thresholds needs only this, and it takes a fraction of the time and no memory.
"""

from collections.abc import Sized

import numpy as np

from imgseg.core.image import Image
from imgseg.metrics.fidelity import Fidelity, peak_signal_to_noise
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, unrolled
from imgseg.runtime.threads import parallel_map, row_bands
from imgseg.segmentation.quadtree import Pyramid, Threshold


def score_leaves(
    pyramid: Pyramid, threshold: Threshold, min_block: int = 1, max_block: int | None = None
) -> tuple[int, Fidelity]:
    levels = pyramid.leaf_levels(threshold, min_block, max_block)
    return measure_leaves(pyramid.image, levels, pyramid.peak)


def measure_leaves(image: Image, levels: Array, peak: float) -> tuple[int, Fidelity]:
    """The count of the leaves that `levels` describes, and the fidelity of their mean picture."""
    samples, valid = image.samples, image.valid
    channels, whole = unrolled(image.channels), samples.dtype.kind != "f"

    def measure(rows: slice) -> Array:
        totals = np.zeros((3, image.channels))
        count = _measure(samples, valid, channels, whole, levels, rows.start, rows.stop, totals)
        return np.array([count, totals[1, : image.bands].sum(), totals[2].max()])

    counts, squares, largest = np.transpose(parallel_map(measure, row_bands(levels.shape)))
    pixels = image.height * image.width if valid is None else np.count_nonzero(valid)
    psnr = peak_signal_to_noise(peak, squares.sum(), int(pixels) * image.bands)
    return int(counts.sum()), Fidelity(psnr, float(largest.max()))


@kernel
def _measure(
    samples: Array,
    valid: Array | None,
    channels: Sized,
    whole: bool,
    levels: Array,
    top: int,
    bottom: int,
    totals: Array,
) -> int:
    """Count the leaves that start in these rows of cells, and add their errors to `totals`."""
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
                mean = np.float64(samples.dtype.type(np.rint(mean) if whole else mean))
                total, worst = 0.0, largest[channel]
                for row in rows:
                    for column in columns:
                        if valid is None or valid[row, column]:
                            error = abs(samples[row, column, channel] - mean)
                            total, worst = total + error * error, max(worst, error)
                squares[channel] += total
                largest[channel] = worst
    return count
