"""The colour space of the learned linkage: lightness, red−green and yellow−blue.

It is linear in the samples, so means carry over and no pixel needs a power or a root.
"""

import numpy as np

from imgseg.core.image import Image
from imgseg.features.colour_spaces import as_rgb
from imgseg.features.value_range import ValueRange, grain
from imgseg.io.colour import white_level
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, lesser

# About CIELAB's scale over 50, with chroma weighted up: it tells objects from their shading.
_RGB_TO_OPPONENT = np.array([[0.6, 1.18, 0.22], [3.0, -3.0, 0.0], [1.75, 1.75, -3.5]], np.float32)


def to_opponent(values: Array, image: Image, limits: ValueRange) -> Array:
    """n×C sample values as 3×n float32, stretched so that the sample type does not matter."""
    step = grain(image, limits)
    low, high = np.rint(np.divide(limits[:2], step))
    rgb, colours = as_rgb(values[:, : image.bands]), np.empty((3, len(values)), np.float32)
    _stretch_and_mix(frozen(rgb, np.float64), step, low, high - low or 1.0, colours)
    if image.alpha:
        colours *= values[:, -1] / white_level(image.samples.dtype)
    return colours


@kernel
def _stretch_and_mix(rgb: Array, step: float, low: float, span: float, colours: Array) -> None:
    """Fill in the opponent colours of n×3 `rgb`. `low` and `span` count whole `step`s."""
    for index in range(len(rgb)):
        red = _stretched(rgb[index, 0], step, low, span)
        green = _stretched(rgb[index, 1], step, low, span)
        blue = _stretched(rgb[index, 2], step, low, span)
        for channel in range(3):
            mix = _RGB_TO_OPPONENT[channel]
            colours[channel, index] = mix[0] * red + mix[1] * green + mix[2] * blue


@kernel(inline=True)
def _stretched(value: float, step: float, low: float, span: float) -> np.float32:
    """From −0.5 to 0.5 over the value range, and at most a quarter more beyond it."""
    return np.float32(lesser(greater((np.rint(value / step) - low) / span, -0.25), 1.25) - 0.5)


def mix_opponent(rgb: Array) -> Array:
    """From RGB in −0.5…0.5 on the first axis."""
    mixed: Array = np.einsum("oc,c...->o...", _RGB_TO_OPPONENT, rgb)
    return mixed


def unmix_opponent(colours: Array) -> Array:
    """The inverse of `mix_opponent`."""
    rgb: Array = np.einsum("co,o...->c...", np.linalg.inv(_RGB_TO_OPPONENT), colours)
    return rgb
