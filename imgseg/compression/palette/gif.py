"""Lossy GIF: the distortion model that guides the LZW encoder, and still pictures as GIF files.

A GIF is compressed by LZW and not by deflate, so its indices are chosen by `entropy.lzw` in place
of `remap`. The frames of animations use the same model.
"""

import math
from collections.abc import Sequence

import numpy as np
import PIL.Image
from PIL.ImageFilter import BoxBlur

from imgseg.compression.entropy.lzw import NONE, DistortionModel, ExactSymbols, encode_lzw
from imgseg.compression.palette.mapping import AnalysedPixels, PaletteMapping
from imgseg.compression.palette.options import LOSS
from imgseg.compression.palette.perception import activity_map, perceptual
from imgseg.core.animation import Animation, DeltaFrame
from imgseg.core.metadata import Chunk
from imgseg.io.gif import write_gif_animation
from imgseg.io.png.ancillary import pillow_options
from imgseg.runtime.arrays import Array

# The squared error that is worth one code at the default loss, and the power of the loss by which
# it grows.
_USUAL_SCALE, _SCALE_POWER = 430, 1.5
# The visibility of an error has a part that texture masks, which is halved at the first of these
# activities, and a constant part, which is the second.
_HALF_HIDDEN, _LEAST_SEEN = 12, 0.3
_DARK_POWER = 0.3  # An error counts 2 to this power more on black, and as much less on white.
# The default dither strength of a frame. More would only add to the noise of lossy LZW.
_DIFFUSION = 0.4
_FAR = 1e6  # Transparent colours are placed this far out, so that no visible pixel takes one.

# A still is looked at for longer than a frame, so its errors weigh this many times as much.
_PHOTO_WEIGHT, _DRAWING_WEIGHT = 6, 60
_STILL_DITHER = 0.7  # The default dither strength of a still.


def error_scale(loss: float) -> float:
    """Return the squared perceptual error that is worth about one LZW code at this loss."""
    return _USUAL_SCALE * math.pow(loss / LOSS, _SCALE_POWER)


def visibility(source: Array) -> Array:
    """Return H×W weights for how visible an error is at each pixel of an RGB or RGBA photo."""
    # The picture is blurred first, because the dither of a source GIF does not mask errors.
    blurred = np.asarray(PIL.Image.fromarray(source).filter(BoxBlur(1)))
    masked = _LEAST_SEEN + 1 / (1 + (activity_map(blurred) / np.float32(_HALF_HIDDEN)) ** 2)
    weighted: Array = masked * np.exp2(_DARK_POWER * (1 - blurred[..., 1] / np.float32(128)))
    return weighted


def distortion_model(
    source: Array,
    nearest: Array,
    palette: Array,
    importance: Array,
    loss: float,
    dither: float | None,
    keep: int | None = None,
    shown: Array | None = None,
) -> DistortionModel:
    """Build the model by which the LZW encoder prices a wrong colour at each pixel.

    `source` is the picture and `nearest` its nearest entries. `importance` is H×W: a larger value
    holds a pixel closer to its colour, and 0 allows it no error at all. In an animation, `keep` is
    the transparent index, which needs a row in `palette`, and `shown` is what shows through it.
    """
    wanted, entries = _points(source), _points(palette)
    weights = (importance / error_scale(loss)).astype(np.float32).ravel()
    least = np.square(wanted - entries[nearest.ravel()]).sum(axis=1)
    kept = np.full_like(wanted, _FAR) if shown is None else _points(shown)
    return DistortionModel(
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
    """Convert colours to n×3 perceptual points, with fully transparent ones placed out of reach."""
    points = np.ascontiguousarray(perceptual(colours[..., :3]).reshape(3, -1).T)
    if colours.shape[-1] == 4:
        points[colours[..., 3].ravel() == 0] = _FAR
    return points


def remap_for_gif(
    mapping: PaletteMapping,
    pixels: AnalysedPixels,
    loss: float,
    dither: float | None,
    is_drawing: bool,
) -> Array:
    """Choose H×W indices that form long LZW strings, within the error that `loss` allows."""
    nearest, kept = mapping.nearest_and_kept(pixels, dither)
    source = pixels.colours
    importance = ~kept * (_DRAWING_WEIGHT if is_drawing else _PHOTO_WEIGHT * visibility(source))
    dither = _STILL_DITHER if dither is None else dither
    distortion = distortion_model(source, nearest, mapping.palette, importance, loss, dither)
    return encode_lzw(ExactSymbols(nearest, nearest), distortion).indices.reshape(nearest.shape)


def encode_gif(indices: Array, palette: Array, ancillary: Sequence[Chunk]) -> bytes:
    """Write indices and their palette as a GIF file of one frame, without further loss."""
    height, width = indices.shape
    pillow_options(ancillary, "gif")  # This gives the notice that a GIF drops the metadata.
    data = encode_lzw(ExactSymbols(indices, indices), symbols=len(palette)).data
    frame = DeltaFrame(0, 0, width, height, data, transparent=transparent_entry(palette))
    animation = Animation("gif", width, height, 1, 1, lambda: iter(()))
    return write_gif_animation(animation, palette, [frame])


def transparent_entry(palette: Array) -> int | None:
    """Return the index of a palette's first fully transparent entry, or None if it has none."""
    entries = np.flatnonzero(palette[:, 3:] == 0)
    return int(entries[0]) if len(entries) else None
