"""From the numbers that a TIFF stores to what the picture shows."""

from dataclasses import replace
from typing import Any

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from imgseg.core.image import Image, Metadata
from imgseg.io.colour import cast_samples, lab_to_srgb, unpremultiply, white_level
from imgseg.io.tiff.tags import alpha_of, nodata_of
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.threads import row_bands


def interpret(pixels: Array, page: Any, metadata: Metadata, numbers: bool) -> Image:
    """`pixels` are H×W×C, and are changed in place. With `numbers`, only alpha is changed."""
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8)
    at = alpha_of(page, pixels.shape[2])
    alpha = at is not None
    if at is not None:
        pixels = np.dstack([np.delete(pixels, at, axis=2), _opacity(pixels[..., at], page)])
    colour, nodata = pixels[..., : pixels.shape[2] - alpha], nodata_of(page)
    if numbers:
        metadata = replace(metadata, colour_table=())
    elif page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB):
        _convert_lab(colour, page)
        metadata = metadata.placement()
    elif not metadata.colour_table:
        nodata, metadata = _to_brightness(colour, page, nodata, metadata)
    if alpha and EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        pixels = unpremultiply(pixels)
    cmyk = page.photometric == PHOTOMETRIC.SEPARATED and colour.shape[2] == 4
    return Image(pixels[..., 0] if pixels.shape[2] == 1 else pixels, alpha, nodata, cmyk, metadata)


def _opacity(alpha: Array, page: Any) -> Array:
    """On the whole scale of its type. GDAL writes 255 for opaque in deeper types too."""
    opaque = white = white_level(alpha.dtype)
    highest = np.nanmax(alpha, initial=0)
    if highest == 255 or (alpha.dtype.kind == "f" and 1 < highest < 255):
        opaque = 255
    elif alpha.dtype.kind == "u":
        opaque = 2**page.bitspersample - 1
    return alpha if opaque == white else cast_samples(alpha / opaque * white, alpha.dtype)


def _to_brightness(
    colour: Array, page: Any, nodata: float | None, metadata: Metadata
) -> tuple[float | None, Metadata]:
    """Shallow samples fill 8 bits, as in PNG, and larger always means brighter.

    Each becomes `gain` × sample + `base`. So does nodata, and scale and offset make up for it.
    """
    bits, kind = page.bitspersample, colour.dtype.kind
    gain, base = 1, 0
    if bits in (1, 2, 4) and colour.dtype == np.uint8:
        gain, bits = 255 // (2**bits - 1), 8
        colour *= np.uint8(gain)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        gain, base = -gain, {"u": 2**bits - 1, "i": -1, "f": 1}[kind]
        np.subtract(base, colour, out=colour)
    if gain == 1:
        return nodata, metadata
    if nodata is not None:  # In the samples' own precision, or floats would not match.
        nodata = float(base - colour.dtype.type(nodata)) if kind == "f" else gain * nodata + base
    if metadata.scales or metadata.offsets:
        scales = np.array(metadata.scales or [1.0] * colour.shape[2]) / gain
        offsets = np.array(metadata.offsets or 0.0) - scales * base
        metadata = replace(metadata, scales=tuple(scales.tolist()), offsets=tuple(offsets.tolist()))
    return nodata, metadata


def _convert_lab(colour: Array, page: Any) -> None:
    if colour.shape[2] != 3 or colour.dtype not in (np.uint8, np.uint16):
        raise InputError("TIFF in Lab is read with three bands of 8 or 16 bits; save it as RGB")
    step = 256 ** (colour.itemsize - 1)  # Of a* and b*.
    signed = page.photometric == PHOTOMETRIC.CIELAB
    for rows in row_bands(colour.shape):
        lab = colour[rows].astype(np.float32)
        lab[..., 0] *= 100 / (white_level(colour.dtype) if signed else 255 * step)
        lab[..., 1:] = (lab[..., 1:] / step + 128 * signed) % 256 - 128
        colour[rows] = lab_to_srgb(lab, colour.dtype)
