"""A still picture as a GIF, with its pixels priced by LZW."""

from collections.abc import Sequence

import numpy as np

from imgseg.compression.entropy.coder import encode
from imgseg.compression.entropy.loss import freedom_of, visibility
from imgseg.compression.entropy.strings import Choices
from imgseg.compression.palette.fitted import FittedPalette, Pixels
from imgseg.core.animation import Clip, Patch
from imgseg.io.chunks import Chunk
from imgseg.io.gif_clips import write_clip
from imgseg.io.notes import pillow_options
from imgseg.runtime.arrays import Array

# A still is looked at for longer than a frame, and so is drawn this much closer.
_PHOTO, _DRAWING = 6, 60
_DITHER = 0.7


def remap_for_gif(
    fitted: FittedPalette, pixels: Pixels, loss: float, dither: float | None, is_drawing: bool
) -> Array:
    """H×W indices that make long strings."""
    nearest, kept = fitted.nearest_and_kept(pixels, dither)
    importance = ~kept * (_DRAWING if is_drawing else _PHOTO * visibility(pixels.colours))
    dither = _DITHER if dither is None else dither
    freedom = freedom_of(pixels.colours, nearest, fitted.palette, importance, loss, dither)
    return encode(Choices(nearest, nearest), freedom).indices.reshape(nearest.shape)


def encode_gif(indices: Array, palette: Array, notes: Sequence[Chunk]) -> bytes:
    height, width = indices.shape
    pillow_options(notes, "gif")  # Which says that they are dropped.
    invisible = np.flatnonzero(palette[:, 3:] == 0)
    data = encode(Choices(indices, indices), symbols=len(palette)).data
    patch = Patch(0, 0, width, height, data, transparent=next(iter(invisible.tolist()), None))
    return write_clip(Clip("gif", width, height, 1, 1, lambda: iter(())), palette, [patch])
