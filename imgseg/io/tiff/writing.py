"""Writing a TIFF of any sample type and band count, for GDAL and for ImageJ."""

import io
import math
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, FILETYPE

from imgseg.core.image import Image
from imgseg.core.metadata import METRES
from imgseg.io.gdal import describe_bands
from imgseg.io.profiles import profile_of
from imgseg.io.tiff.microscopy import imagej_description
from imgseg.io.tiff.tags import GDAL_METADATA_TAG, NODATA_TAG
from imgseg.runtime.arrays import Array

# A classic TIFF ends at 4 GB. This leaves room for a mask, and for noise, which deflate enlarges.
_CLASSIC_BYTES = 3_700_000_000
_LARGEST_TERM = 2**32 - 1
_COMMON: dict[str, Any] = {"compression": "zlib", "metadata": None, "software": False}


def encode_tiff(image: Image) -> bytes:
    samples, metadata = image.samples, image.metadata
    # ImageJ would take a mask for one more plane, and GDAL sees only the first of several.
    for_imagej = image.mask is None and not metadata.geotags
    paged = for_imagej and has_channel_pages(image)
    options = options_for(image, samples, paged, for_imagej)
    if paged or (metadata.calibration and for_imagej):
        options["description"] = imagej_description(metadata, image.bands if paged else 1)
    file = io.BytesIO()
    with writer(file, samples) as tiff:
        tiff.write(**options)
        if image.mask is not None:
            tiff.write(image.mask, photometric="mask", subfiletype=FILETYPE.MASK, **_COMMON)
    return file.getvalue()


def has_channel_pages(image: Image) -> bool:
    """Whether each band gets a page. ImageJ reads bands within a page only as unsigned RGB."""
    metadata = image.metadata
    if image.alpha:
        return False
    if metadata.channel_pages:
        return True
    is_rgb = image.bands == 3 and image.samples.dtype in (np.uint8, np.uint16)
    is_colour = image.cmyk or (is_rgb and not (metadata.band_names or metadata.scales))
    return bool(metadata.calibration and not metadata.geotags and image.bands > 1 and not is_colour)


def writer(file: BinaryIO, samples: Array, *, ome: bool = False) -> Any:
    bigtiff = samples.nbytes > _CLASSIC_BYTES
    return tifffile.TiffWriter(file, bigtiff=bigtiff, byteorder="<", ome=ome)


def options_for(image: Image, samples: Array, paged: bool, for_imagej: bool) -> dict[str, Any]:
    """How tifffile is to write `samples`, which are the image's or those of frames like it."""
    metadata, size = image.metadata, image.metadata.calibration
    options = _paged_layout(samples) if paged else _layout(image, samples)
    options |= {"extratags": _tags(image), "resolution": metadata.dpi, "maxworkers": 1, **_COMMON}
    # Only maps get a predictor. ImageJ ignores it with deflate before version 1.53v, and so shows
    # wrong pixels, and later versions refuse it for 16-bit colour.
    integers = samples.dtype.kind in "ui" and samples.itemsize < 8
    options["predictor"] = integers and bool(metadata.geotags)
    # Of deflated 16-bit colour, ImageJ reads only one frame of three channels correctly.
    misread = image.channels == 4 or (image.channels == 3 and samples.ndim > 3)
    if misread and samples.dtype == np.uint16 and not (paged or metadata.geotags):
        options["compression"] = None
    options["iccprofile"] = profile_of(metadata, image.bands)
    if paged and metadata.band_names:
        names = {"Labels": list(metadata.band_names) * math.prod(samples.shape[:-3])}
        options["extratags"] += tifffile.imagej_metadata_tag(names, "<")
    if size and (for_imagej or size.unit in METRES):
        # ImageJ's description names the unit. TIFF's own smallest is the centimetre.
        scale = 1 if for_imagej else METRES[size.unit or "m"] / METRES["cm"]
        options["resolution"] = _per_unit(size.width * scale), _per_unit(size.height * scale)
        options["resolutionunit"] = "none" if for_imagej else "centimeter"
    return options


def _per_unit(length: float) -> tuple[int, int]:
    """How many such lengths make a unit, as a fraction of 32-bit numbers."""
    fraction = Fraction(length).limit_denominator(int(_LARGEST_TERM / max(length, 1)) or 1)
    return fraction.denominator, min(fraction.numerator or 1, _LARGEST_TERM)


def _paged_layout(samples: Array) -> dict[str, Any]:
    return {"data": np.moveaxis(samples, -1, -3), "photometric": "minisblack"}


def _layout(image: Image, samples: Array) -> dict[str, Any]:
    table = image.metadata.colour_table
    options: dict[str, Any] = {"photometric": "minisblack"}
    colours = 1
    if image.cmyk:
        options["photometric"], colours = "separated", 4
    elif table and samples.dtype in (np.uint8, np.uint16):
        colormap = np.zeros((256**samples.itemsize, 3), np.uint16)
        colormap[: len(table)] = np.array(table[: len(colormap)]) * 257
        options.update(photometric="palette", colormap=colormap.T)
    elif image.bands == 3 and not (image.metadata.band_names or image.metadata.scales):
        options["photometric"], colours = "rgb", 3
    if image.channels == 1:
        return options | {"data": samples[..., 0]}
    extras = [EXTRASAMPLE.UNSPECIFIED] * (image.bands - colours)
    extras += [EXTRASAMPLE.UNASSALPHA] * image.alpha
    return options | {"data": samples, "planarconfig": "contig", "extrasamples": extras}


def _tags(image: Image) -> list[Any]:
    tags: list[Any] = [
        (code, kind, 0, value.encode(), True)
        if isinstance(value, str)
        else (code, kind, len(value), value, True)
        for code, kind, value in image.metadata.geotags
    ]
    if image.nodata is not None:
        tags.append((NODATA_TAG, "s", 0, f"{image.nodata:.17g}", True))
    if bands := describe_bands(image.metadata):
        tags.append((GDAL_METADATA_TAG, "s", 0, bands, True))
    return tags
