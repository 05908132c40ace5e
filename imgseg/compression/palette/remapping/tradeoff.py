"""From the user's options to what a bit is worth, and how much to dither, in each texture.

Everything is relative to the error that the palette makes anyway, so it adapts to the picture.
"""

from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.perception import VISIBILITY
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import LOSS

# At the default loss, a bit is worth a share of the palette's squared error. The share falls
# slowly as that error grows.
_PRICE, _PRICE_POWER = 0.54, 0.85
_LEAST_PRICE = 1e-4
_FINE_ERROR = 0.5  # Below this a picture is all but exact, and the price fades to keep it so.
# Copies turn dither into stripes, which show in a drawn ramp, and in any smooth area once the
# squared error is this large.
_STRIPES_IN_RAMP, _COARSE_ERROR, _STRIPE_WEIGHT = 3, 8, 2
# The default dither rises with the root mean square error, as bands grow plainer.
_DITHER_BY_ERROR = (2.5, 8.0), (0.63, 0.9)
_HALF_DITHERED = 16  # Texture this many times that error leaves half the bands to hide.
_LEAST_LITERALS = 8  # With fewer entries to choose from, dither runs into worms.


class Tradeoff(NamedTuple):
    price: Array  # By busyness: the squared error that one bit is worth.
    dither: Array  # By busyness: the share of its neighbours' errors that a pixel takes on.
    copies: int  # How many places to try copying from.
    literals: int  # How many palette entries to try.


def choose_tradeoff(
    error: float, natural: float, loss: float, dither: float | None, effort: int
) -> Tradeoff:
    """`error` is the palette's mean squared one, and `natural` the share that is not flat."""
    busyness = np.arange(len(VISIBILITY))
    # Where much is flat, the rest is text and line art, in which any loss shows.
    price = _PRICE * error**_PRICE_POWER * natural * (loss / LOSS) ** 2
    price *= min(error / _FINE_ERROR, 1) ** 2
    plainness = _STRIPES_IN_RAMP + _STRIPE_WEIGHT * max(error - _COARSE_ERROR, 0)
    stripes = 1 + plainness / (busyness + 1) ** 2
    if dither is None:
        dither = float(np.interp(np.sqrt(error), *_DITHER_BY_ERROR))
    return Tradeoff(
        price=np.maximum(price / VISIBILITY / stripes, _LEAST_PRICE),
        dither=dither / (1 + busyness**2 / (_HALF_DITHERED**2 * error)),
        copies=2 * effort if loss else 1,
        literals=max(2 * effort, _LEAST_LITERALS),
    )
