"""Interpreting a TIFF's tags: its metadata, and how its stored samples map to colours and alpha."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from imgseg.core.geotags import GEO_TAGS, GeoTags
from imgseg.core.image import Image, exact_nodata
from imgseg.core.metadata import Metadata
from imgseg.io.colour import cast_samples, lab_to_srgb, unpremultiply, white_level
from imgseg.io.geo.gdal import with_tiff_bands
from imgseg.io.orientation import ORIENTATION_TAG
from imgseg.io.tiff.microscopy import with_aperio, with_imagej, with_ome
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import row_bands

GDAL_METADATA_TAG, NODATA_TAG = 42112, 42113
_ICC_TAG, _XMP_TAG = 34675, 700
_INCHES_PER_UNIT: dict[int, float] = {RESUNIT.INCH: 1.0, RESUNIT.CENTIMETER: 1 / 2.54}


def tiff_metadata(series: Any, channels: int) -> Metadata:
    """Collect the metadata of a series from its standard, GeoTIFF, GDAL and microscopy tags."""
    page = series.keyframe
    profile = page.tags.valueof(_ICC_TAG)
    metadata = Metadata(
        profile if isinstance(profile, bytes) else None,
        dpi=_dpi(page),
        geotags=_geotags(page),
        colour_table=_colour_table(page),
        channel_pages="C" in series.axes.partition("Y")[0] and channels > page.samplesperpixel,
    )
    bands = [at for at in range(channels) if at != alpha_of(page, channels)]
    if page.parent.is_svs:
        metadata = with_aperio(metadata, page)
    if page.parent.is_imagej:
        metadata = with_imagej(metadata, page, len(bands))
    if series.kind == "ome":
        metadata = with_ome(metadata, series, len(bands))
    xml = page.tags.valueof(GDAL_METADATA_TAG)
    return with_tiff_bands(metadata, xml, bands) if xml else metadata


def alpha_of(page: Any, channels: int) -> int | None:
    """Return the index of a page's alpha channel, or None if it has none."""
    extras = list(page.extrasamples)
    found = [at for at, kind in enumerate(extras) if kind != EXTRASAMPLE.UNSPECIFIED]
    has_alpha = found and channels == page.samplesperpixel > 1
    return channels - len(extras) + found[0] if has_alpha else None


def nodata_of(page: Any) -> float | None:
    """Return the value of GDAL's nodata tag, or None if it is absent or is not a number."""
    if not (text := page.tags.valueof(NODATA_TAG)):
        return None
    try:
        return exact_nodata(str(text).replace(",", "."), np.dtype(page.dtype))
    except ValueError:
        notice(f"the nodata value {text!r} is not a number, and was ignored")
        return None


def tiff_orientation(page: Any) -> object:
    """Return a page's orientation from its orientation tag, or else from its XMP."""
    if ORIENTATION_TAG in page.tags:
        return page.tags.valueof(ORIENTATION_TAG)
    in_xmp = re.search(r'tiff:Orientation(?:="|>)(\d)', str(page.tags.valueof(_XMP_TAG)))
    return int(in_xmp[1]) if in_xmp else None


def _dpi(page: Any) -> tuple[float, float] | None:
    if "XResolution" not in page.tags or page.resolutionunit not in _INCHES_PER_UNIT:
        return None
    across, down = (count / _INCHES_PER_UNIT[page.resolutionunit] for count in page.resolution)
    return (across, down) if across > 0 and down > 0 else None


def _geotags(page: Any) -> GeoTags:
    return tuple(
        (tag.code, int(tag.dtype), value if isinstance(value, str) else tuple(value))
        for tag in page.tags
        if tag.code in GEO_TAGS
        for value in [tag.value if isinstance(tag.value, str) else np.ravel(tag.value).tolist()]
    )


def _colour_table(page: Any) -> tuple[tuple[int, int, int], ...]:
    """Return a page's colour table if its samples are class numbers, and otherwise ()."""
    # ImageJ's palettes are only for display, so they are ignored. GDAL leaves a map marked as
    # greyscale if its table was set after its pixels were written, so that table does count.
    grey_map = page.photometric == PHOTOMETRIC.MINISBLACK and _geotags(page)
    indexed = (page.photometric == PHOTOMETRIC.PALETTE or grey_map) and not page.parent.is_imagej
    if not indexed or page.colormap is None or page.dtype.kind not in "bu":
        return ()
    table = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
    return tuple(map(tuple, table.tolist()))


def interpret_samples(pixels: Array, page: Any, metadata: Metadata, numbers: bool) -> Image:
    """Turn a page's H×W×C stored samples, which may be modified in place, into an `Image`.

    This handles alpha, Lab, low bit depths and white-is-zero. If `numbers` is set, the samples keep
    their stored values and only alpha is handled.
    """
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
    """Scale alpha to the full range of its type. GDAL writes 255 for opaque in any type."""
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
    """Scale samples of 1, 2 or 4 bits to 8 bits, and invert white-is-zero samples, in place.

    Return the nodata value and the metadata, adjusted so that physical values stay the same.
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
    # Compute a float nodata value in the samples' own precision, so that it still equals them.
    if nodata is not None:
        nodata = float(base - colour.dtype.type(nodata)) if kind == "f" else gain * nodata + base
    if metadata.scales or metadata.offsets:
        scales = np.array(metadata.scales or [1.0] * colour.shape[2]) / gain
        offsets = np.array(metadata.offsets or 0.0) - scales * base
        metadata = replace(metadata, scales=tuple(scales.tolist()), offsets=tuple(offsets.tolist()))
    return nodata, metadata


def _convert_lab(colour: Array, page: Any) -> None:
    """Convert a page's CIELAB or ICC Lab samples to sRGB, in place."""
    if colour.shape[2] != 3 or colour.dtype not in (np.uint8, np.uint16):
        raise InputError("TIFF in Lab is read with three bands of 8 or 16 bits; save it as RGB")
    step = 256 ** (colour.itemsize - 1)  # One unit of a* or b*, in stored levels.
    signed = page.photometric == PHOTOMETRIC.CIELAB
    for rows in row_bands(colour.shape):
        lab = colour[rows].astype(np.float32)
        lab[..., 0] *= 100 / (white_level(colour.dtype) if signed else 255 * step)
        lab[..., 1:] = (lab[..., 1:] / step + 128 * signed) % 256 - 128
        colour[rows] = lab_to_srgb(lab, colour.dtype)
