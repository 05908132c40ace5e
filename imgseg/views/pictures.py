"""Segmentations as pictures: outlines, block sizes and errors."""

import numpy as np

from imgseg.features.segments import look_up
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import parallel_map, row_bands

_INK = np.array([255, 230, 0, 255], np.uint16)
_SHADE = np.array([0, 0, 0, 255], np.uint16)
_SPARSE = 0.06  # With more of the picture on a boundary, lines turn thin and translucent.
_PIXELS_PER_THICKNESS = 900  # Lines stay visible when a large picture is shown to fit a screen.
# Dark to bright through purple and orange, with lightness rising steadily.
_HEAT_STOPS = np.array([[0, 0, 8], [70, 16, 105], [180, 54, 90], [248, 140, 20], [252, 250, 170]])


def boundaries(labels: Array) -> Array:
    """True where a pixel's label differs from that to its right or below."""
    edges = np.zeros(labels.shape, bool)
    edges[:, :-1] = labels[:, 1:] != labels[:, :-1]
    edges[:-1] |= labels[1:] != labels[:-1]
    return edges


def overlay(pixels: Array, labels: Array) -> Array:
    """8-bit `pixels` with the boundaries drawn on them. A dark rim shows a line on any colour."""
    lines = boundaries(labels)
    thickness = 1 + max(labels.shape) // _PIXELS_PER_THICKNESS
    if np.count_nonzero(lines) * thickness > _SPARSE * lines.size:
        return _painted(pixels, [(lines, _INK, 100)])
    for step in range(1, thickness):
        lines = _widened(lines, (step % 2 * 2 - 1,))
    return _painted(pixels, [(_widened(lines, (1, -1)), _SHADE, 90), (lines, _INK, 256)])


def outlined(pixels: Array, labels: Array) -> Array:
    """With fine dark lines, except around single pixels, where they would only darken the whole."""
    lines = boundaries(labels)
    opacity = 220 if lines.mean() < _SPARSE else 110
    return _painted(pixels, [(lines & _widened(~lines, (1, -1)), _SHADE, opacity)])


def heat_colours(count: int) -> Array:
    places, stops = np.linspace(0, 1, count), np.linspace(0, 1, len(_HEAT_STOPS))
    return np.column_stack([np.interp(places, stops, band) for band in _HEAT_STOPS.T]).astype("u1")


def error_map(original: Array, reconstruction: Array, brightest: int) -> Array:
    """Each pixel's Chebyshev error in heat colours, up to `brightest`."""
    gaps = np.maximum(original, reconstruction) - np.minimum(original, reconstruction)
    errors = np.minimum(np.maximum.reduce(list(np.moveaxis(gaps, 2, 0))), brightest)
    return look_up(heat_colours(brightest + 1), errors)


def _widened(mask: Array, directions: tuple[int, ...]) -> Array:
    wider = mask.copy()
    for source, target in ((mask, wider), (mask.T, wider.T)):
        if 1 in directions:
            target[1:] |= source[:-1]
        if -1 in directions:
            target[:-1] |= source[1:]
    return wider


def _painted(pixels: Array, coats: list[tuple[Array, Array, int]]) -> Array:
    """Each coat is a mask, a colour, and an opacity in 256ths."""
    result = np.empty(pixels.shape, np.uint8)

    def paint(rows: slice) -> None:
        for channel in range(pixels.shape[2]):
            plane = pixels[rows, :, channel].astype(np.uint16)
            for mask, colour, opacity in coats:
                share = mask[rows] * np.uint16(opacity)
                plane = (plane * (256 - share) + colour[channel] * share) >> 8
            result[rows, :, channel] = plane

    parallel_map(paint, row_bands(pixels.shape))
    return result
