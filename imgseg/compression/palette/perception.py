"""What the eye notices: a colour space for errors, and how much texture hides them."""

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import parallel_map, row_bands

# Luma, red−green and blue−green, weighted by what gave the fewest bytes at equal SSIMULACRA2 and
# PSNR. It is linear in the samples, which did better on both than a cube-root space.
_RGB_TO_PERCEPTUAL = np.array(
    [[0.26, 0.62, 0.12], [0.455, -0.455, 0.0], [-0.055, -0.46, 0.515]], np.float32
)
_ALPHA_SPAN = 110  # About as far as a background of unknown brightness lies from mid-grey.
_REACH = 3  # How far away a pixel can be and still add to another's busyness.


def perceptual(colours: Array) -> Array:
    """From 8-bit RGB or RGBA on the last axis, to float32 on the first, as seen on mid-grey."""
    planes = np.moveaxis(colours, -1, 0).astype(np.float32, order="C")
    planes[:3] = np.einsum("oc,c...->o...", _RGB_TO_PERCEPTUAL, planes[:3])
    planes[0] -= 128
    if len(planes) == 4:
        planes[3] /= 255
        planes[:3] *= planes[3]
        planes[3] *= _ALPHA_SPAN
    return planes


def over_grey(colours: Array, level: int = 128) -> Array:
    """RGB as it looks on a grey of this level."""
    if colours.shape[-1] == 3:
        return colours
    opacity = colours[..., 3:].astype(np.uint16)
    mixed: Array = (colours[..., :3] * opacity + level * (255 - opacity) + 127) // 255
    return mixed.astype(np.uint8)


def busyness(pixels: Array) -> Array:
    """H×W uint8: how much fine texture surrounds each pixel. Flat areas have none."""
    result = np.empty(pixels.shape[:2], np.uint8)

    def fill(rows: slice) -> None:
        top = max(rows.start - _REACH, 0)
        band = _busyness(over_grey(pixels[top : rows.stop + _REACH]))
        result[rows] = band[rows.start - top : rows.stop - top]

    parallel_map(fill, row_bands(result.shape))
    return result


def _busyness(rgb: Array) -> Array:
    luma = np.pad(rgb[..., 0] + 2 * rgb[..., 1].astype(np.int16) + rgb[..., 2], _REACH, "edge")
    middle = luma[1:-1, 1:-1]
    sides = (luma[1:-1, :-2], luma[1:-1, 2:], luma[:-2, 1:-1], luma[2:, 1:-1])
    left, right, above, below = (np.abs(side - middle) for side in sides)
    energy = (left + right + above + below) >> 2
    # Average over 3×3, then take the least nearby, so that the calm side of an edge stays calm.
    for combine in (np.add, np.minimum):
        energy = combine(combine(energy[:-2], energy[1:-1]), energy[2:])
        energy = combine(combine(energy[:, :-2], energy[:, 1:-1]), energy[:, 2:])
    capped: Array = np.minimum(energy // 9, 255)
    return capped
