"""The transformer's view of a picture: a grid of tokens, no larger for a large picture."""

import math

import numpy as np
import PIL.Image

from imgseg.nn.dinov2 import PATCH, Weights, run_transformer
from imgseg.runtime.arrays import Array
from imgseg.segmentation.merging.opponent import unmix_opponent

DEPTHS = (3, 6, 9, 12)  # Early blocks tell textures apart, and late ones objects.
_PATCHES = 784  # The time grows a little faster than their number.
_LEAST_PATCH = 4  # In pixels of the picture: enlarging it further shows the model only blur.


def patch_tokens(weights: Weights, colours: Array, patches: int = _PATCHES) -> Array:
    """depths×rows×columns×WIDTH, from 3×h×w opponent colours."""
    _, height, width = colours.shape
    side = max(math.sqrt(height * width / patches), max(height, width) / patches, _LEAST_PATCH)
    size = PATCH * max(round(width / side), 1), PATCH * max(round(height / side), 1)
    planes = [
        np.asarray(PIL.Image.fromarray(plane).resize(size, PIL.Image.Resampling.BICUBIC))
        for plane in unmix_opponent(colours) + np.float32(0.5)
    ]
    return run_transformer(weights, np.dstack(planes).clip(0, 1), DEPTHS)
