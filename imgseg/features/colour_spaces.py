"""Conversions from sRGB to CIELAB, Oklab (Ottosson, 2020) and an opponent colour space.

CIELAB and Oklab are perceptually uniform, and users can choose them as features. The opponent space
has the axes lightness, red−green and yellow−blue, and is the input of the trained models. It is
linear in the samples, so it is cheap, and a region's mean can be converted directly.
"""

import numpy as np

from imgseg.core.image import Image
from imgseg.features.selection import as_rgb
from imgseg.features.value_range import ValueRange, quantisation_step
from imgseg.io.colour import srgb_to_linear, white_level
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, lesser

_RGB_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_RGB_TO_RELATIVE_XYZ = _RGB_TO_XYZ / _RGB_TO_XYZ.sum(axis=1, keepdims=True)  # White is 1, 1, 1.
_RGB_TO_LMS = np.array(
    [
        [0.4122214708, 0.5363325363, 0.0514459929],
        [0.2119034982, 0.6806995451, 0.1073969566],
        [0.0883024619, 0.2817188376, 0.6299787005],
    ]
)
_LMS_TO_OKLAB = np.array(
    [
        [0.2104542553, 0.7936177850, -0.0040720468],
        [1.9779984951, -2.4285922050, 0.4505937099],
        [0.0259040371, 0.7827717662, -0.8086757660],
    ]
)
_LAB_KNEE = 6 / 29  # Below this, the cube root gives way to a straight line.

# Baked into the weights of `merge` and `cutout`. The scale is about a fiftieth of CIELAB's, with
# more weight on chroma, because chroma tells objects apart regardless of shading.
_RGB_TO_OPPONENT = np.array([[0.6, 1.18, 0.22], [3.0, -3.0, 0.0], [1.75, 1.75, -3.5]], np.float32)


def to_lab(rgb: Array) -> Array:
    """Convert sRGB in 0 to 1, on the last axis, to CIELAB (D65), with lightness up to 100."""
    xyz = srgb_to_linear(rgb) @ _RGB_TO_RELATIVE_XYZ.T
    curved = np.where(xyz > _LAB_KNEE**3, np.cbrt(xyz), xyz / (3 * _LAB_KNEE**2) + 4 / 29)
    x, y, z = np.moveaxis(curved, -1, 0)
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=-1)


def to_oklab(rgb: Array) -> Array:
    """Convert sRGB in 0 to 1, on the last axis, to Oklab times 100, which is CIELAB's scale."""
    oklab: Array = np.cbrt(srgb_to_linear(rgb) @ _RGB_TO_LMS.T) @ (100 * _LMS_TO_OKLAB.T)
    return oklab


def to_opponent(values: Array, image: Image, limits: ValueRange) -> Array:
    """Convert n×C samples of an image to 3×n float32 opponent colours.

    The samples are first scaled to the image's value range, so their type does not matter. Colours
    are multiplied by alpha, if there is one.
    """
    step = quantisation_step(image, limits)
    low, high = np.rint(np.divide(limits[:2], step))
    rgb, colours = as_rgb(values[:, : image.bands]), np.empty((3, len(values)), np.float32)
    _fill_opponent(frozen(rgb, np.float64), step, low, high - low or 1.0, colours)
    if image.alpha:
        colours *= values[:, -1] / white_level(image.samples.dtype)
    return colours


@kernel
def _fill_opponent(rgb: Array, step: float, low: float, span: float, colours: Array) -> None:
    """Normalise n×3 `rgb` samples, and write their opponent colours to the 3×n `colours`.

    `low` and `span` give the value range, in multiples of the quantisation `step`.
    """
    for index in range(len(rgb)):
        red = _normalised(rgb[index, 0], step, low, span)
        green = _normalised(rgb[index, 1], step, low, span)
        blue = _normalised(rgb[index, 2], step, low, span)
        for channel in range(3):
            mix = _RGB_TO_OPPONENT[channel]
            colours[channel, index] = mix[0] * red + mix[1] * green + mix[2] * blue


@kernel(inline=True)
def _normalised(value: float, step: float, low: float, span: float) -> np.float32:
    """Scale a sample so that the image's value range becomes −0.5…0.5, and clip it to ±0.75."""
    return np.float32(lesser(greater((np.rint(value / step) - low) / span, -0.25), 1.25) - 0.5)


def rgb_to_opponent(rgb: Array) -> Array:
    """Convert RGB in −0.5…0.5 to opponent colours. The channels are on the first axis."""
    mixed: Array = np.einsum("oc,c...->o...", _RGB_TO_OPPONENT, rgb)
    return mixed


def opponent_to_rgb(colours: Array) -> Array:
    """Convert opponent colours to RGB in −0.5…0.5. The channels are on the first axis."""
    rgb: Array = np.einsum("co,o...->c...", np.linalg.inv(_RGB_TO_OPPONENT), colours)
    return rgb
