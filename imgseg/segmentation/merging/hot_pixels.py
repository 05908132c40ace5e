"""Replaces single pixels that are far from all around them, before they sway a merge."""

from dataclasses import replace

import numpy as np

from imgseg.core.image import Image
from imgseg.runtime.arrays import Array, frozen, locked
from imgseg.runtime.jit import greater, kernel, lesser
from imgseg.runtime.threads import parallel_map, row_bands
from imgseg.segmentation.quadtree import Pyramid

# The fitted linkages take a pixel for hot if it stands out by this share of the value range. The
# classic ones, whose results are formulas, only if it does by more than the whole range.
_FITTED_SHARE = 0.25
_LEAST_PIXELS = 2000  # In fewer, a single pixel is part of the value range, and of the picture.
_AROUND = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x])


def mended_pyramid(image: Image, classic: bool) -> tuple[Image, Pyramid]:
    """The image as a result may keep it, and the pyramid of a copy without hot pixels."""
    pyramid = Pyramid(image)
    image, span = pyramid.image, pyramid.value_range.span
    mended = _without_hot_pixels(image, span, 1.0 if classic else _FITTED_SHARE)
    return image, pyramid if mended is image else Pyramid(mended)


def _without_hot_pixels(image: Image, span: float, share: float) -> Image:
    """The image, with each hot pixel in the colour of its middling neighbour.

    A pixel is hot if, in some band, it lies above or below all eight of its neighbours by more
    than `share` of the value range's `span`. On flat ground it may well be a drawn dot, so there
    it takes the whole span.
    """
    samples = image.samples
    if image.height * image.width < _LEAST_PIXELS or min(image.height, image.width) < 2:
        return image

    def in_band(rows: slice) -> Array:
        jumps = np.empty((rows.stop - rows.start, image.width * image.channels), bool)
        _mark_jumps(frozen(samples[rows].reshape(jumps.shape)), image.channels, share * span, jumps)
        y, x, band = np.unravel_index(np.flatnonzero(jumps), (len(jumps), *samples.shape[1:]))
        return _hot_among(image, y + rows.start, x, band, span, share)

    y, x, source_y, source_x = np.hstack(parallel_map(in_band, row_bands(samples.shape)))
    if not len(y):
        return image
    mended = samples.copy()
    mended[y, x] = samples[source_y, source_x]
    return replace(image, pixels=locked(mended))


def _hot_among(image: Image, y: Array, x: Array, band: Array, span: float, share: float) -> Array:
    """4×n: the y and x of the samples that are hot, and of the pixel to replace each with."""
    # Beyond the frame, the neighbours on the other side stand in.
    ys, xs = (
        last - np.abs(last - np.abs(at[:, np.newaxis] + offsets))
        for at, offsets, last in zip(
            (y, x), _AROUND.T, (image.height - 1, image.width - 1), strict=True
        )
    )
    usable = band < image.bands
    if image.valid is not None:
        usable &= image.valid[y, x] & image.valid[ys, xs].all(axis=1)
    y, x, band, ys, xs = (each[usable] for each in (y, x, band, ys, xs))
    value = image.samples[y, x, band].astype(float)
    around = image.samples[ys, xs, band[:, np.newaxis]].astype(float)
    low, high = around.min(axis=1), around.max(axis=1)
    hot = np.maximum(value - high, low - value) > span * np.where(low == high, 1, share)
    middling = np.argsort(around[hot], axis=1, kind="stable")[:, len(_AROUND) // 2]
    return np.array([y[hot], x[hot], ys[hot, middling], xs[hot, middling]])


@kernel
def _mark_jumps(rows: Array, channels: int, least: float, jumps: Array) -> None:
    """Mark the ends of flat rows, and samples over `least` beyond both sideways neighbours."""
    for y in range(len(rows)):
        row, marks = rows[y], jumps[y]
        left, middle, right, inner = row, row[channels:], row[2 * channels :], marks[channels:]
        for at in range(len(right)):
            value = np.float64(middle[at])
            low, high = lesser(left[at], right[at]), greater(left[at], right[at])
            inner[at] = (value - high > least) | (low - value > least)
        for at in range(channels):
            marks[at] = marks[len(row) - 1 - at] = True
