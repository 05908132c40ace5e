"""From the user's options to what a bit is worth, and how much to dither, in each texture.

Everything is relative to the error that the palette makes anyway, so it adapts to the picture.
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import LOSS

# At the default loss, a bit is worth a share of the palette's squared error. The share falls
# slowly as that error grows.
_PRICE, _PRICE_POWER = 0.54, 0.85
_LEAST_PRICE = 1e-4
_FLAT_DISCOUNT = 0.4  # Where much is flat, the rest is text and line art, in which loss shows.
_HALF_SEEN = 100  # The busyness at which an error counts half.
# Copies turn dither into stripes, which show in a drawn ramp, and in any smooth area once the
# squared error is this large.
_STRIPES_IN_RAMP, _COARSE_ERROR, _STRIPE_WEIGHT = 3, 8, 2
# The default dither rises with the root mean square error, as bands grow plainer.
_DITHER_BY_ERROR = (2.5, 8.0), (0.63, 0.9)
_ROUNDING_ERROR = 0.15  # Near this squared error, dither only copies the picture's own rounding.
# Floyd and Steinberg pass 7/16 of an error to the right. With loss, a smooth area would then get
# a run too dark above a run too light, which shows as streaks. There, more goes to the right.
_RIGHTWARD, _MORE_IF_SMOOTH, _HALF_SMOOTH = 7 / 16, 0.3, 16
_WORM_ERROR = 50  # In a coarser palette, that would line the dither up in upright worms.
_HALF_DITHERED = 16  # Texture this many times that error leaves half the bands to hide.
_SPARE_COLOURS_BY_ERROR = (0.3, 1.0), (0.27, 0)  # An all but exact picture can spare some.
_LEAST_LITERALS = 8  # With fewer entries to choose from, dither runs into worms.


class Tradeoff(NamedTuple):
    price: Array  # By busyness: the squared error that one bit is worth.
    rightward: Array  # By busyness: the share that a pixel takes on of the error to its left,
    downward: Array  # and of the errors above it.
    copies: int  # How many places to try copying from.
    literals: int  # How many palette entries to try.


def share_of_colours(error: float, loss: float) -> float:
    """How much of its palette flat art keeps, if all of it would leave this error.

    Text deflates by its repeated letters, which a lossy parse breaks and a smaller palette keeps.
    """
    return 1 - float(np.interp(error, *_SPARE_COLOURS_BY_ERROR)) * min(loss / LOSS, 1)


def default_dither(error: float) -> float:
    return float(np.interp(np.sqrt(error), *_DITHER_BY_ERROR)) * error / (error + _ROUNDING_ERROR)


def choose_tradeoff(
    error: float, flat_share: float, loss: float, dither: float | None, effort: int
) -> Tradeoff:
    """`error` is the palette's mean squared one, and `flat_share` that of flat pixels."""
    busyness = np.arange(256)
    price = (
        _PRICE * error**_PRICE_POWER * (1 - min(flat_share, _FLAT_DISCOUNT)) * (loss / LOSS) ** 2
    )
    masking = 1 + (busyness / _HALF_SEEN) ** 2
    plainness = _STRIPES_IN_RAMP + _STRIPE_WEIGHT * max(error - _COARSE_ERROR, 0)
    stripes = 1 + plainness / (busyness + 1) ** 2
    if dither is None:
        dither = default_dither(error)
    diffused = dither / (1 + busyness**2 / (_HALF_DITHERED**2 * error))
    more = _MORE_IF_SMOOTH * min(loss / LOSS, 1) / (1 + (error / _WORM_ERROR) ** 2)
    rightward = _RIGHTWARD + more / (1 + (busyness / _HALF_SMOOTH) ** 2)
    return Tradeoff(
        price=np.maximum(price * masking / stripes, _LEAST_PRICE),
        rightward=diffused * rightward,
        downward=diffused * (1 - rightward),
        copies=2 * effort if loss else 1,
        literals=max(2 * effort, _LEAST_LITERALS),
    )
