"""Draws micrographs of an alloy, with their classes and scribbles, as a sample for `train`."""

import numpy as np
from scipy import ndimage

from imgseg.runtime.arrays import Array

CLASS_NAMES = ("matrix", "lamellae", "pore")
_SIDE = 160


def draw_alloy(seed: int) -> tuple[Array, Array]:
    """Return a grey picture and its classes, numbered from 1 as in `CLASS_NAMES`.

    The lamellae have the matrix's mean brightness, so only their texture tells them apart.
    """
    random = np.random.default_rng(seed)

    def field(sigma: float) -> Array:
        smooth: Array = ndimage.gaussian_filter(random.normal(size=(_SIDE, _SIDE)), sigma)
        return (smooth - smooth.mean()) / smooth.std()

    classes = np.where(field(5) > 1.5, 3, np.where(field(12) > 0.3, 2, 1)).astype(np.uint8)
    y, x = np.mgrid[:_SIDE, :_SIDE]
    turn = random.uniform(0, np.pi)
    stripes = np.sin(1.1 * (x * np.cos(turn) + y * np.sin(turn)) + 5 * field(20))
    levels = np.choose(classes - 1, [150, 150 + 40 * stripes, 50])
    pixels = ndimage.gaussian_filter(levels, 0.6) + 6 * field(30) + 4 * field(0.5)
    return pixels.clip(0, 255).astype(np.uint8), classes


def draw_scribbles(classes: Array) -> Array:
    """Cut strokes from the classes, which keep clear of their outlines as a person's would."""
    y, x = np.indices(classes.shape)
    is_inside = ndimage.minimum_filter(classes, 3) == ndimage.maximum_filter(classes, 3)
    on_stroke = (y + x // 3) % np.where(classes == 3, 10, 40) < 3
    scribbles: Array = classes * (is_inside & on_stroke)
    return scribbles
