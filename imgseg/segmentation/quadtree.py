"""Quad-tree decomposition: square blocks are split until their values are within a threshold.

A block is split if any channel's range in it exceeds the threshold, which bounds the Chebyshev
distance between its pixels. Choose it for a bound on the error inside every segment, or for a map
of local detail. One min/max pyramid, built in linear time, serves every threshold.
"""

import math
import sys
from collections.abc import Callable, Sized
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from imgseg.core.image import Image, ImageLike
from imgseg.features.value_range import ValueRange, display_range, value_range
from imgseg.io.read import as_image
from imgseg.labels.overlays import OverlayStyle
from imgseg.labels.segments import relabel_sequential
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import OptionError, check_number
from imgseg.runtime.jit import greater, kernel, lesser, unrolled
from imgseg.runtime.threads import cached, parallel_map, row_bands
from imgseg.segmentation.result import Segmentation, unchanging

Threshold = float | str
# The default threshold for the leaves that `merge` starts from. It is finer than that of
# `quadtree`, since merging can join leaves but never split one. Baked into the weights of `cutout`.
LEAF_THRESHOLD = "5%"
# For float images a percentage threshold is raised by this share, to cover float32 rounding.
_FLOAT_TOLERANCE = 2e-5


def quadtree(
    image: ImageLike,
    threshold: Threshold = "10%",
    *,
    min_block: int = 1,
    max_block: int | None = None,
) -> Segmentation:
    """Split the image into square blocks, in each of which pixels differ by at most `threshold`.

    Parameters
    ----------
    image : path, array, Pillow image or Image
        H×W or H×W×C, of any sample type.
    threshold : float or str
        In sample units or, as in "5%", a share of the value range. Higher gives fewer blocks.
    min_block : int
        The smallest side of a block, as a power of two. A block of this size is never split.
    max_block : int, optional
        The largest side of a block, as a power of two. A larger block is always split.

    Returns
    -------
    Segmentation
        Blocks are numbered from 1, in the reading order of their top left corners.

    Examples
    --------
    >>> quadtree(np.array([[0, 0, 9, 0], [0, 0, 0, 0]]), threshold=8).labels
    array([[1, 1, 2, 3],
           [1, 1, 4, 5]], dtype=int32)
    """
    return Pyramid(as_image(image)).segment(threshold, min_block, max_block)


def parse_threshold(threshold: Threshold) -> tuple[float, bool]:
    """Parse a threshold such as 16 or "5%" into its number and whether that is a percentage."""
    with suppress(ValueError, TypeError):
        is_text = isinstance(threshold, str)
        number = float(str(threshold).strip().removesuffix("%") if is_text else threshold)
        if 0 <= number < math.inf:
            return number, "%" in str(threshold)
    raise OptionError(f"a threshold is 0 or more, like 16 or 5%, not {threshold!r}")


def in_sample_units(threshold: Threshold, image: Image) -> float:
    """Convert a threshold, which may be a percentage of the value range, to sample units."""
    return _in_sample_units(threshold, lambda: value_range(image))


def _in_sample_units(threshold: Threshold, limits: Callable[[], ValueRange]) -> float:
    number, is_percentage = parse_threshold(threshold)
    return min(number * limits().span / 100, sys.float_info.max) if is_percentage else number


def check_blocks(min_block: int, max_block: int | None) -> None:
    """Raise an error unless the limits on a block's side are powers of two, in the right order."""
    for name, side in (("the smallest block", min_block), ("the largest block", max_block)):
        if side is not None:
            check_number(name, side, 1, whole=True)
            if side & (side - 1):
                raise OptionError(f"{name} must be a power of two, such as 8, not {side}")
    if max_block is not None and max_block < min_block:
        raise OptionError(f"the largest block, {max_block}, is below the smallest, {min_block}")


class Pyramid:
    """A min/max pyramid of an image, from which the quad-tree at any threshold can be read.

    `spreads[i]` holds, for each block of side 2^(i+1), the largest range of any of its channels.
    """

    def __init__(self, image: Image) -> None:
        self.image = image = unchanging(image)
        self.spreads: list[Array] = []
        level = _MinMaxLevel(*(side.reshape(image.height, -1) for side in _pixel_bounds(image)))
        while not self.spreads or self.spreads[-1].size > 1:
            level, spread = _halve(level, image.channels)
            self.spreads.append(spread)

    def in_sample_units(self, threshold: Threshold) -> float:
        return _in_sample_units(threshold, lambda: self.value_range)

    @cached
    def value_range(self) -> ValueRange:
        return value_range(self.image)

    @cached
    def peak(self) -> float:
        """The difference between white and black in sample units, which is PSNR's peak value."""
        return float(np.ptp(display_range(self.image)))

    def limit(self, threshold: Threshold) -> float:
        """Return the widest range of values, in sample units, that a block may hold unsplit."""
        limit = self.in_sample_units(threshold)
        if self.image.samples.dtype.kind == "f" and parse_threshold(threshold)[1]:
            # An 8-bit image then splits in the same way whether or not it is divided by 255.
            limit *= 1 + _FLOAT_TOLERANCE
        return limit

    def leaf_levels(
        self, threshold: Threshold, min_block: int = 1, max_block: int | None = None
    ) -> Array:
        """Return the quad-tree as a half-size map that holds log₂ of the leaf's side at each place.

        An entry covers 2×2 pixels, and 0 means that each of the four is a leaf of its own.
        """
        check_blocks(min_block, max_block)
        limit = self.limit(threshold)
        levels: Array = np.zeros((1, 1), np.uint8)
        for level, spread in reversed(list(enumerate(self.spreads, 1))):
            parents, levels = levels, np.empty(spread.shape, np.uint8)
            allowed = math.inf if 1 << level <= min_block else limit
            too_large = max_block is not None and 1 << level > max_block
            _propagate_leaves(parents, spread, -math.inf if too_large else allowed, level, levels)
        return levels

    def number_leaves(self, levels: Array) -> tuple[Array, int]:
        """Label and count the leaves in a map from `leaf_levels`, including wholly invalid ones."""
        labels, count = np.empty((self.image.height, self.image.width), np.int32), 0
        for rows in row_bands(labels.shape):
            count = _number_leaves(levels, rows.start, rows.stop, count, labels)
        return labels, count

    def segment(
        self, threshold: Threshold, min_block: int = 1, max_block: int | None = None
    ) -> Segmentation:
        """Return the quad-tree's leaves at this threshold as a segmentation."""
        image = self.image
        labels, count = self.number_leaves(self.leaf_levels(threshold, min_block, max_block))
        if image.valid is not None:
            labels *= image.valid
            labels, originals = relabel_sequential(labels)
            count = len(originals)
        return Segmentation(image, labels, count, overlay_style=OverlayStyle.MOSAIC)


def _pixel_bounds(image: Image) -> tuple[Array, Array]:
    """Return the minimum and maximum arrays that form the base of the pyramid.

    Invalid pixels get the type's largest value as their minimum and its smallest as their maximum,
    so they never affect a block's range.
    """
    samples = image.samples
    if image.valid is None:
        return samples, samples
    limits = np.finfo(samples.dtype) if samples.dtype.kind == "f" else np.iinfo(samples.dtype)
    valid = image.valid[..., np.newaxis]
    return np.where(valid, samples, limits.max), np.where(valid, samples, limits.min)


class _MinMaxLevel(NamedTuple):
    """The minimum and maximum of each channel in each block of one pyramid level."""

    low: Array  # Rows are flat: width × channels.
    high: Array


def _halve(level: _MinMaxLevel, channels: int) -> tuple[_MinMaxLevel, Array]:
    """Return the next coarser level of the pyramid, and the range of each of its blocks."""
    low, high = map(frozen, level)
    height, width = (len(low) + 1) // 2, (low.shape[1] // channels + 1) // 2
    halved = _MinMaxLevel(*np.empty((2, height, width * channels), low.dtype))
    spread = np.empty((height, width), low.dtype if low.dtype.kind == "u" else np.float64)

    def halve_band(rows: slice) -> None:
        source = slice(2 * rows.start, 2 * rows.stop)
        target = _MinMaxLevel(halved.low[rows], halved.high[rows])
        band = _MinMaxLevel(low[source], high[source])
        row = np.empty((2, low.shape[1] + channels), low.dtype)
        _reduce_cells(band, unrolled(channels), _MinMaxLevel(*row), target, spread[rows])

    parallel_map(halve_band, row_bands((height, width)))
    return halved, spread


@kernel
def _reduce_cells(
    source: _MinMaxLevel,
    channel_range: Sized,
    row: _MinMaxLevel,
    target: _MinMaxLevel,
    spread: Array,
) -> None:
    """Reduce each 2×2 group of blocks to its minimum, maximum and largest channel range.

    An odd last row or column is paired with itself.
    """
    channels, length, (lows, highs) = len(channel_range), source.low.shape[1], row
    for y in range(len(spread)):
        below = lesser(2 * y + 1, len(source.low) - 1)
        for i in range(length):
            lows[i] = lesser(source.low[2 * y, i], source.low[below, i])
            highs[i] = greater(source.high[2 * y, i], source.high[below, i])
        for i in range(length, length + channels):
            lows[i], highs[i] = lows[i - channels], highs[i - channels]
        for x in range(spread.shape[1]):
            widest = spread.dtype.type(0)
            for channel in range(channels):
                left = np.uint64(2 * x * channels + channel)
                right = np.uint64((2 * x + 1) * channels + channel)
                least, most = lesser(lows[left], lows[right]), greater(highs[left], highs[right])
                at = np.uint64(x * channels + channel)
                target.low[y, at], target.high[y, at] = least, most
                gap = spread.dtype.type(greater(most, least)) - spread.dtype.type(least)
                widest = greater(widest, spread.dtype.type(gap))
            spread[y, x] = widest


@kernel
def _propagate_leaves(
    parents: Array, spread: Array, limit: float, level: int, levels: Array
) -> None:
    """Compute one pyramid level of the map of leaf sizes from the coarser level above it.

    A block inside a larger leaf inherits that leaf's level. Otherwise it gets `level` if its range
    is within `limit`, or 0 if it must be split further.
    """
    height, width = spread.shape
    for y in range(height):
        for x in range(width):
            levels[y, x] = greater(parents[y >> 1, x >> 1], level * (spread[y, x] <= limit))


@kernel
def _number_leaves(levels: Array, top: int, bottom: int, count: int, labels: Array) -> int:
    """Label the pixels of these rows, giving each leaf the next number at its top left corner.

    `count` is the number of leaves labelled so far, and the new number is returned.
    """
    for y in range(top, bottom):
        cells, above, row = levels[y >> 1], labels[greater(y - 1, 0)], labels[y]
        for x in range(len(row)):
            inside = (1 << cells[x >> 1]) - 1
            count += (x | y) & inside == 0
            # This uses arithmetic because a branch would be mispredicted at every other leaf.
            row[x] = count + (above[x] - count) * (y & inside != 0)
    return count
