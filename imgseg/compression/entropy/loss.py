"""How far the LZW coder may stray from a picture, at each loss."""

import math

import numpy as np
import PIL.Image
from PIL.ImageFilter import BoxBlur

from imgseg.compression.entropy.dictionary import NONE
from imgseg.compression.entropy.strings import Freedom
from imgseg.compression.palette.perception import busyness, perceptual
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import LOSS

_USUAL_SCALE, _SCALE_POWER = 430, 1.5  # At the default loss, and how it grows.
_HALF_HIDDEN, _LEAST_SEEN = 12, 0.3  # The busyness at which an error counts half, and a floor.
_DARK_POWER = 0.3  # An error counts 2 to this power more on black, and as much less on white.
_DIFFUSION = 0.4  # More only adds noise to that of the strings.
_FAR = 1e6  # No pixel takes a colour that lies here.


def error_scale(loss: float) -> float:
    """The squared error that is worth about one code."""
    return _USUAL_SCALE * math.pow(loss / LOSS, _SCALE_POWER)


def visibility(source: Array) -> Array:
    """H×W: the share of an error that is seen in a photo, given as RGB or RGBA."""
    # Blurred first, since the dither of a GIF is no texture that errors could hide in.
    blurred = np.asarray(PIL.Image.fromarray(source).filter(BoxBlur(1)))
    seen = _LEAST_SEEN + 1 / (1 + (busyness(blurred) / np.float32(_HALF_HIDDEN)) ** 2)
    weighted: Array = seen * np.exp2(_DARK_POWER * (1 - blurred[..., 1] / np.float32(128)))
    return weighted


def freedom_of(
    source: Array,
    nearest: Array,
    palette: Array,
    importance: Array,
    loss: float,
    dither: float | None,
    keep: int | None = None,
    shown: Array | None = None,
) -> Freedom:
    """`source` and `shown` are H×W×4, and `palette` has an entry for every symbol, `keep` too.

    `importance` is H×W: more holds a pixel closer, and 0 gives it no freedom at all.
    """
    wanted, entries = _points(source), _points(palette)
    weights = (importance / error_scale(loss)).astype(np.float32).ravel()
    least = np.square(wanted - entries[nearest.ravel()]).sum(axis=1)
    kept = np.full_like(wanted, _FAR) if shown is None else _points(shown)
    return Freedom(
        weights,
        wanted,
        least,
        kept,
        entries,
        NONE if keep is None else keep,
        source.shape[1],
        np.float32(_DIFFUSION if dither is None else dither),
    )


def _points(colours: Array) -> Array:
    points = np.ascontiguousarray(perceptual(colours[..., :3]).reshape(3, -1).T)
    if colours.shape[-1] == 4:
        points[colours[..., 3].ravel() == 0] = _FAR
    return points
