"""Prepares the picture, as 8-bit RGB or RGBA, and any palette that the user gave."""

import numpy as np

from imgseg.compression.palette.options import COLORS
from imgseg.compression.palette.perception import over_grey
from imgseg.core.image import Image
from imgseg.features.selection import as_rgb
from imgseg.features.value_range import display_pixels, display_range, value_range
from imgseg.io.png.chunks import bit_depth
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import row_bands

NO_ROOM_FOR_TRANSPARENCY = "`palette` has no room for transparency; remove one of its colours"
# Data whose maximum is below this share of white, such as 12 bits stored in 16, is stretched.
_DARKEST = 1 / 16


def to_eight_bits(image: Image) -> Array:
    """Convert an image to 8-bit RGB, or to RGBA if any pixel is transparent.

    All fully transparent pixels get the same colour, so that they need only one palette entry.
    """
    if image.bands not in (1, 3):
        raise InputError(
            f"a palette needs grey or RGB, not {image.bands} bands; a .qtd file holds any number"
        )
    black, white = _black_and_white(image)
    if image.samples.dtype != np.uint8:
        notice(f"{image.samples.dtype} samples from {black:g} to {white:g} are reduced to 8 bits")
    return frozen(display_pixels(image, (black, white)))


def unrounded_reference(image: Image, pixels: Array) -> Array:
    """Return the picture over mid-grey at its full precision, as the reference for PSNR.

    `pixels` is the result of `to_eight_bits`. What that conversion rounded off is added back.
    """
    if image.samples.dtype == np.uint8:
        return over_grey(pixels)
    black, white = _black_and_white(image)
    result = over_grey(pixels).astype(np.float32)
    for rows in row_bands(pixels.shape):
        opacity = pixels[rows, :, 3:] / 255 if pixels.shape[2] == 4 else 1.0
        samples = np.where(opacity, as_rgb(image.samples[rows, :, : image.bands]), black)
        lost = (samples.astype(float) - black) * (255 / (white - black)) - pixels[rows, :, :3]
        result[rows] += np.round(lost * opacity, 3)  # Smaller differences are floating-point noise.
    return result


def _black_and_white(image: Image) -> tuple[float, float]:
    """Return the sample values that map to black and to white.

    Data on a customary scale (0 to 1, 255 or 65535) keeps that scale, so that it looks the same.
    """
    dtype = image.samples.dtype
    if dtype == np.uint8:
        return display_range(image)
    low, high, _ = value_range(image)
    for white in (1, 255) if dtype.kind == "f" else (255, 65535):
        if low >= 0 and _DARKEST * white < high <= white:
            return 0, white
    return display_range(image)


def with_channels(colours: Array, channels: int) -> Array:
    """Add an opaque alpha channel to RGB colours if `channels` is 4. RGBA is left as it is."""
    if colours.shape[-1] >= channels:
        return colours
    return np.concatenate([colours, np.full_like(colours[..., :1], 255)], axis=-1)


def binarise_alpha(pixels: Array) -> Array:
    """Make every RGBA pixel opaque or fully transparent, as GIF requires."""
    alpha = pixels[..., 3:]
    if ((alpha > 0) & (alpha < 255)).any():
        notice("GIF has no partial transparency, so soft edges become hard; PNG and WebP keep them")
    hard: Array = with_channels(pixels[..., :3], 4) * (alpha >= 128)
    return hard


def usable_palette(palette: Array, pixels: Array) -> Array:
    """Adapt a palette that the user gave to a picture, adding a transparent entry if one is needed.

    The result has an alpha channel only if the palette or the picture has transparency.
    """
    palette, size = with_channels(palette, 4), len(palette)
    transparent = pixels.shape[2] == 4
    if (palette[:, 3] < 255).all() and not (transparent and (pixels[..., 3] < 255).all()):
        raise InputError(
            "`palette` has no opaque colour, but the picture has opaque pixels; add one"
        )
    if transparent and palette[:, 3].all() and pixels[..., 3].min() < 128:
        if size == COLORS:
            raise InputError(NO_ROOM_FOR_TRANSPARENCY)
        text = f"a transparent entry was added to the palette, as index {size}"
        if (depth := bit_depth(size + 1)) > bit_depth(size):
            text += f", so a pixel takes {depth} bits and not {bit_depth(size)}"
            text += "; to avoid that, make one of its colours transparent, as in #ff00ff00"
        notice(text)
        palette = np.vstack([palette, np.zeros((1, 4), np.uint8)])
    return palette if transparent or (palette[:, 3] < 255).any() else palette[:, :3]
