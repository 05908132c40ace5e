"""The colour space of the learned linkage: lightness, red−green and yellow−blue.

It is linear in the samples, so means carry over and no pixel needs a power or a root.
"""

import numpy as np

from imgseg.features.colour_spaces import as_rgb
from imgseg.features.value_range import ValueRange, grain
from imgseg.io.colour import white_level
from imgseg.io.image import Image
from imgseg.runtime.arrays import Array

# About CIELAB's scale over 50, with chroma weighted up: it tells objects from their shading.
_RGB_TO_OPPONENT = np.array([[0.6, 1.18, 0.22], [3.0, -3.0, 0.0], [1.75, 1.75, -3.5]], np.float32)


def to_opponent(values: Array, image: Image, limits: ValueRange) -> Array:
    """n×C sample values as 3×n float32, stretched so that the sample type does not matter."""
    step, bands = grain(image, limits), as_rgb(values[:, : image.bands]).T
    low, high, bands = (np.rint(each / np.float64(step)) for each in (*limits[:2], bands))
    rgb = ((bands - low) / (high - low or 1)).astype(np.float32, order="C")
    rgb = np.clip(rgb, -0.25, 1.25) - np.float32(0.5)  # A hot pixel is no more than very bright.
    if image.alpha:
        rgb *= values[:, -1] / white_level(image.samples.dtype)
    return mix_opponent(rgb)


def mix_opponent(rgb: Array) -> Array:
    """From RGB in −0.5…0.5 on the first axis."""
    mixed: Array = np.einsum("oc,c...->o...", _RGB_TO_OPPONENT, rgb)
    return mixed
