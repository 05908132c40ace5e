"""sRGB to CIELAB and to Oklab (Ottosson, 2020). Colours are on the last axis."""

import numpy as np

from imgseg.runtime.arrays import Array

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


def as_rgb(bands: Array) -> Array:
    """Three channels from any number: one is grey, two are magenta and green, more are cut."""
    count = bands.shape[-1]
    return bands[..., :3] if count >= 3 else bands[..., [0, count - 1, 0]]


def linear_light(rgb: Array) -> Array:
    """Undo the sRGB curve. Values are 0 to 1, and may lie outside."""
    return np.where(rgb > 0.04045, ((np.maximum(rgb, 0) + 0.055) / 1.055) ** 2.4, rgb / 12.92)


def to_lab(rgb: Array) -> Array:
    """CIELAB under D65 from sRGB in 0 to 1. Lightness runs from 0 to 100."""
    xyz = linear_light(rgb) @ _RGB_TO_RELATIVE_XYZ.T
    curved = np.where(xyz > _LAB_KNEE**3, np.cbrt(xyz), xyz / (3 * _LAB_KNEE**2) + 4 / 29)
    x, y, z = np.moveaxis(curved, -1, 0)
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=-1)


def to_oklab(rgb: Array) -> Array:
    """Oklab from sRGB in 0 to 1, times 100 so that it has the scale of CIELAB."""
    oklab: Array = np.cbrt(linear_light(rgb) @ _RGB_TO_LMS.T) @ (100 * _LMS_TO_OKLAB.T)
    return oklab
