"""The perceptual error model: how visible an error is, and how many bits it is worth.

Errors are squared distances in a weighted luma and chroma space. Texture masks them, so each pixel
has an activity, which measures the fine texture around it. `choose_tradeoff` turns the user's
options into a Lagrange multiplier and a dither strength for every level of activity.
"""

from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.options import LOSS
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import parallel_map, row_bands

# The axes are luma, red−green and blue−green, with the weights that gave the fewest bytes at equal
# SSIMULACRA2 and PSNR. This linear space did better on both scores than a cube-root space.
_RGB_TO_PERCEPTUAL = np.array(
    [[0.26, 0.62, 0.12], [0.455, -0.455, 0.0], [-0.055, -0.46, 0.515]], np.float32
)
# The alpha axis spans about the distance from mid-grey to a background of unknown brightness.
_ALPHA_SPAN = 110
_REACH = 3  # A pixel's activity depends on the pixels up to this far away.

# At the default loss, one bit is worth this scale times the palette's mean squared error to this
# power.
_MULTIPLIER_SCALE, _MULTIPLIER_POWER = 0.54, 0.85
_LEAST_MULTIPLIER = 1e-4
# The multiplier falls by the share of flat pixels, up to this limit, because the rest of such a
# picture is text and line art, in which loss shows.
_FLAT_DISCOUNT = 0.4
_HALF_MASKED = 100  # At this activity, texture masks half of an error.
# Deflate's matches turn dither into stripes, which show in smooth areas, so the multiplier is
# lowered there. Their visibility is `_STRIPES_IN_RAMP`, plus `_STRIPE_WEIGHT` for each unit by
# which the mean squared error exceeds `_COARSE_ERROR`.
_STRIPES_IN_RAMP, _COARSE_ERROR, _STRIPE_WEIGHT = 3, 8, 2
# Two root mean square errors, and the default dither at each. Banding shows more at a larger error.
_DITHER_BY_ERROR = (2.5, 8.0), (0.63, 0.9)
# Below about this squared error, dither would only reproduce the picture's own rounding.
_ROUNDING_ERROR = 0.15
# Floyd and Steinberg pass 7/16 of an error to the right. With loss, a smooth area would then get a
# run that is too dark above one that is too light, which shows as streaks. So smooth areas pass up
# to `_MORE_IF_SMOOTH` more to the right, and half of that at an activity of `_HALF_SMOOTH`.
_RIGHTWARD, _MORE_IF_SMOOTH, _HALF_SMOOTH = 7 / 16, 0.3, 16
# The extra share fades above this squared error, where it would line the dots of the dither up in
# vertical chains, which are known as worms.
_WORM_ERROR = 50
# Dither is halved where the activity is this many times the root mean square error, because texture
# hides banding by itself.
_HALF_DITHERED = 16
# Two mean squared errors, and the share of its palette that flat art gives up at each.
_SPARE_COLOURS_BY_ERROR = (0.3, 1.0), (0.27, 0)
# At least this many entries are tried for a literal, since with fewer the dither forms worms.
_LEAST_LITERALS = 8


def perceptual(colours: Array) -> Array:
    """Convert 8-bit RGB or RGBA to the space in which squared error approximates visible error.

    The channels move from the last axis to the first, as float32. Colour is premultiplied by alpha,
    so that a colour counts only as far as it can be seen.
    """
    planes = np.moveaxis(colours, -1, 0).astype(np.float32, order="C")
    planes[:3] = np.einsum("oc,c...->o...", _RGB_TO_PERCEPTUAL, planes[:3])
    planes[0] -= 128
    if len(planes) == 4:
        planes[3] /= 255
        planes[:3] *= planes[3]
        planes[3] *= _ALPHA_SPAN
    return planes


def over_grey(colours: Array, level: int = 128) -> Array:
    """Composite 8-bit RGBA over a grey background of the given level. RGB is returned as it is."""
    if colours.shape[-1] == 3:
        return colours
    opacity = colours[..., 3:].astype(np.uint16)
    mixed: Array = (colours[..., :3] * opacity + level * (255 - opacity) + 127) // 255
    return mixed.astype(np.uint8)


def activity_map(pixels: Array) -> Array:
    """Measure the fine texture around each pixel, which hides errors there, as H×W uint8.

    This activity is the local mean difference in luma between neighbours, in quarters of an 8-bit
    level. It is 0 in flat areas.
    """
    result = np.empty(pixels.shape[:2], np.uint8)

    def fill(rows: slice) -> None:
        top = max(rows.start - _REACH, 0)
        band = _activity_map(over_grey(pixels[top : rows.stop + _REACH]))
        result[rows] = band[rows.start - top : rows.stop - top]

    parallel_map(fill, row_bands(result.shape))
    return result


def _activity_map(rgb: Array) -> Array:
    """Return each pixel's mean absolute luma difference from its four neighbours, smoothed."""
    luma = np.pad(rgb[..., 0] + 2 * rgb[..., 1].astype(np.int16) + rgb[..., 2], _REACH, "edge")
    middle = luma[1:-1, 1:-1]
    sides = (luma[1:-1, :-2], luma[1:-1, 2:], luma[:-2, 1:-1], luma[2:, 1:-1])
    left, right, above, below = (np.abs(side - middle) for side in sides)
    energy = (left + right + above + below) >> 2
    # Average over 3×3 pixels and then take the local minimum, so that the flat side of an edge does
    # not count as texture.
    for combine in (np.add, np.minimum):
        energy = combine(combine(energy[:-2], energy[1:-1]), energy[2:])
        energy = combine(combine(energy[:, :-2], energy[:, 1:-1]), energy[:, 2:])
    capped: Array = np.minimum(energy // 9, 255)
    return capped


class RateDistortion(NamedTuple):
    """How the remapper weighs error against bits, and how much it dithers.

    The three arrays are look-up tables, indexed by a pixel's activity from 0 to 255.
    """

    multiplier: Array  # The squared error that one bit is worth.
    rightward: Array  # The share of the left neighbour's error that a pixel receives.
    downward: Array  # The share of the errors in the row above that it receives.
    matches: int  # How many match distances the parse tries.
    literals: int  # How many palette entries it tries for a literal.


def share_of_colours(error: float, loss: float) -> float:
    """Return the share of its palette's colours that flat art should keep, from 0.73 to 1.

    `error` is the mean squared perceptual error with the full palette, and `loss` is from 0 to 100.

    Text deflates well because its letters repeat. A lossy parse breaks those repeats and a smaller
    palette keeps them, so a nearly exact picture saves its bytes by dropping colours.
    """
    return 1 - float(np.interp(error, *_SPARE_COLOURS_BY_ERROR)) * min(loss / LOSS, 1)


def default_dither(error: float) -> float:
    """Return the dither strength, from 0 to 1, for a palette with this mean squared error."""
    return float(np.interp(np.sqrt(error), *_DITHER_BY_ERROR)) * error / (error + _ROUNDING_ERROR)


def choose_tradeoff(
    error: float, flat_share: float, loss: float, dither: float | None, effort: int
) -> RateDistortion:
    """Turn the user's loss, dither and effort into the remapper's parameters.

    `error` is the palette's mean squared error and `flat_share` is the share of pixels in flat
    areas. The parameters are relative to that error, so one loss suits many kinds of picture.
    """
    activity = np.arange(256)
    multiplier = (
        _MULTIPLIER_SCALE
        * error**_MULTIPLIER_POWER
        * (1 - min(flat_share, _FLAT_DISCOUNT))
        * (loss / LOSS) ** 2
    )
    masking = 1 + (activity / _HALF_MASKED) ** 2
    stripe_visibility = _STRIPES_IN_RAMP + _STRIPE_WEIGHT * max(error - _COARSE_ERROR, 0)
    stripes = 1 + stripe_visibility / (activity + 1) ** 2
    if dither is None:
        dither = default_dither(error)
    diffused = dither / (1 + activity**2 / (_HALF_DITHERED**2 * error))
    more = _MORE_IF_SMOOTH * min(loss / LOSS, 1) / (1 + (error / _WORM_ERROR) ** 2)
    rightward = _RIGHTWARD + more / (1 + (activity / _HALF_SMOOTH) ** 2)
    return RateDistortion(
        multiplier=np.maximum(multiplier * masking / stripes, _LEAST_MULTIPLIER),
        rightward=diffused * rightward,
        downward=diffused * (1 - rightward),
        matches=2 * effort if loss else 1,
        literals=max(2 * effort, _LEAST_LITERALS),
    )
