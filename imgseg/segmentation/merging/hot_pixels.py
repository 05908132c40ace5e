"""Hot-pixel removal, which runs before merging.

A single pixel that differs greatly from all its neighbours, such as a sensor defect, would distort
the mean of its region and so the order of merges. Such pixels are replaced by their median
neighbour, and all others are left exactly as they are.
"""

from dataclasses import replace

import numpy as np

from imgseg.core.image import Image
from imgseg.runtime.arrays import Array, frozen, locked
from imgseg.runtime.jit import greater, kernel, lesser
from imgseg.runtime.threads import parallel_map, row_bands
from imgseg.segmentation.quadtree import Pyramid

# The learned linkages treat a pixel as hot if it stands out by this share of the value range. The
# classic linkages should follow their formulas, so they require more than the whole range.
_LEARNED_SHARE = 0.25
_MIN_PIXELS = 2000  # Smaller images are left alone, since one pixel is a real part of them.
_NEIGHBOURS = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x])


def pyramid_without_hot_pixels(image: Image, classic: bool) -> tuple[Image, Pyramid]:
    """Return the image, and the quad-tree pyramid of a copy whose hot pixels are replaced.

    The returned image has its original pixels but cannot be changed by the caller, so a result can
    keep it. `classic` selects the stricter test for hot pixels that classic linkages use.
    """
    pyramid = Pyramid(image)
    image, span = pyramid.image, pyramid.value_range.span
    cleaned = _without_hot_pixels(image, span, 1.0 if classic else _LEARNED_SHARE)
    return image, pyramid if cleaned is image else Pyramid(cleaned)


def _without_hot_pixels(image: Image, span: float, share: float) -> Image:
    """Return the image with each hot pixel replaced by its median neighbour.

    A pixel is hot if, in some band, it lies above or below all eight neighbours by more than
    `share` of the value range's `span`. Among neighbours that are all equal it may well be a drawn
    dot, so there it must differ by more than the whole span.
    """
    samples = image.samples
    if image.height * image.width < _MIN_PIXELS or min(image.height, image.width) < 2:
        return image

    def in_band(rows: slice) -> Array:
        candidates = np.empty((rows.stop - rows.start, image.width * image.channels), bool)
        _mark_candidates(
            frozen(samples[rows].reshape(candidates.shape)),
            image.channels,
            share * span,
            candidates,
        )
        y, x, band = np.unravel_index(
            np.flatnonzero(candidates), (len(candidates), *samples.shape[1:])
        )
        return _confirm_hot_pixels(image, y + rows.start, x, band, span, share)

    y, x, source_y, source_x = np.hstack(parallel_map(in_band, row_bands(samples.shape)))
    if not len(y):
        return image
    cleaned = samples.copy()
    cleaned[y, x] = samples[source_y, source_x]
    return replace(image, pixels=locked(cleaned))


def _confirm_hot_pixels(
    image: Image, y: Array, x: Array, band: Array, span: float, share: float
) -> Array:
    """Find which candidate samples are hot: far above or below all eight of their neighbours.

    Returns a 4×n array: the y and x of each hot pixel, and those of the neighbour that replaces it.
    """
    # Coordinates outside the image are reflected at its border.
    ys, xs = (
        last - np.abs(last - np.abs(at[:, np.newaxis] + offsets))
        for at, offsets, last in zip(
            (y, x), _NEIGHBOURS.T, (image.height - 1, image.width - 1), strict=True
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
    median = np.argsort(around[hot], axis=1, kind="stable")[:, len(_NEIGHBOURS) // 2]
    return np.array([y[hot], x[hot], ys[hot, median], xs[hot, median]])


@kernel
def _mark_candidates(rows: Array, channels: int, min_jump: float, candidates: Array) -> None:
    """Mark the samples that might be hot, by a quick test along each row.

    A sample is marked if it lies more than `min_jump` above or below both its left and right
    neighbours. The first and last pixel of a row are always marked.
    """
    for y in range(len(rows)):
        row, marks = rows[y], candidates[y]
        left, middle, right, inner = row, row[channels:], row[2 * channels :], marks[channels:]
        for at in range(len(right)):
            value = np.float64(middle[at])
            low, high = lesser(left[at], right[at]), greater(left[at], right[at])
            inner[at] = (value - high > min_jump) | (low - value > min_jump)
        for at in range(channels):
            marks[at] = marks[len(row) - 1 - at] = True
