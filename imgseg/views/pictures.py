"""Segmentations as pictures: outlines, block sizes and errors."""

import numpy as np

from imgseg.features.overlays import BLACK, SPARSE, painted, widened
from imgseg.features.segments import boundaries, look_up
from imgseg.runtime.arrays import Array

# Dark to bright through purple and orange, with lightness rising steadily.
_HEAT_STOPS = np.array([[0, 0, 8], [70, 16, 105], [180, 54, 90], [248, 140, 20], [252, 250, 170]])


def outlined(pixels: Array, labels: Array) -> Array:
    """With fine dark lines, except around single pixels, where they would only darken the whole."""
    lines = boundaries(labels)
    opacity = 220 if lines.mean() < SPARSE else 110
    return painted(pixels, [(lines & widened(~lines, (1, -1)), BLACK, opacity)])


def heat_colours(count: int) -> Array:
    places, stops = np.linspace(0, 1, count), np.linspace(0, 1, len(_HEAT_STOPS))
    return np.column_stack([np.interp(places, stops, band) for band in _HEAT_STOPS.T]).astype("u1")


def error_map(original: Array, reconstruction: Array, brightest: int) -> Array:
    """Each pixel's Chebyshev error in heat colours, up to `brightest`."""
    gaps = np.maximum(original, reconstruction) - np.minimum(original, reconstruction)
    errors = np.minimum(np.maximum.reduce(list(np.moveaxis(gaps, 2, 0))), brightest)
    return look_up(heat_colours(brightest + 1), errors)
