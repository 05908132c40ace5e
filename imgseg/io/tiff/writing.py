"""Writing an image or a stack as a TIFF that both GDAL and ImageJ read correctly."""

import io
import math
import uuid
import zlib
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, FILETYPE

from imgseg.core.image import Image, exact_nodata
from imgseg.core.metadata import METRES
from imgseg.core.stack import Axis, Stack, with_uniform_masks
from imgseg.io.colour import mask_as_alpha, profile_of
from imgseg.io.geo.gdal import describe_bands
from imgseg.io.tiff.microscopy import imagej_description
from imgseg.io.tiff.tags import GDAL_METADATA_TAG, NODATA_TAG
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice

# A classic TIFF ends at 4 GB. This leaves room for a mask, and for noise, which deflate enlarges.
_CLASSIC_BYTES = 3_700_000_000
_LARGEST_TERM = 2**32 - 1  # The largest numerator or denominator of a TIFF's rational number.
_COMMON: dict[str, Any] = {"compression": "zlib", "metadata": None, "software": False}

OME_TYPES = tuple(map(np.dtype, ("u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8")))


def encode_tiff(image: Image) -> bytes:
    """Encode an image as a TIFF, with its metadata and its mask."""
    samples, metadata = image.samples, image.metadata
    # ImageJ's layout is not used with a mask, which ImageJ would take for another plane, or for a
    # map, since GDAL reads only the first page.
    for_imagej = image.mask is None and not metadata.geotags
    paged = for_imagej and _has_channel_pages(image)
    options = write_options(image, samples, paged, for_imagej)
    if paged or (metadata.calibration and for_imagej):
        options["description"] = imagej_description(metadata, image.bands if paged else 1)
    file = io.BytesIO()
    with _open_writer(file, samples) as tiff:
        tiff.write(**options)
        if image.mask is not None:
            tiff.write(image.mask, photometric="mask", subfiletype=FILETYPE.MASK, **_COMMON)
    return file.getvalue()


def encode_tiff_stack(stack: Stack) -> bytes:
    """Encode a stack that is in memory as a TIFF."""
    frames = [mask_as_alpha(frame) for frame in with_uniform_masks(stack.frames)]
    checksum, file = 0, io.BytesIO()
    for frame in frames:
        checksum = zlib.crc32(frame.samples.data, checksum)
    write_tiff_stack(file, iter(frames), stack.axes, checksum)
    return file.getvalue()


def write_tiff_stack(
    file: BinaryIO, frames: Iterator[Image], stack_axes: Sequence[Axis], checksum: int
) -> None:
    """Write a TIFF stack from unmasked frames of one size and type, holding one at a time.

    It is an ImageJ hyperstack if ImageJ supports its order of axes. The second choice is OME-TIFF,
    and the last is tifffile's own description of the shape. An OME-TIFF's identifier is made from
    `checksum`, which should depend on the content.
    """
    first, names = next(frames), "".join(axis.name for axis in stack_axes)
    paged = _has_channel_pages(first) and first.bands > 1
    shape = (*(axis.length for axis in stack_axes), *first.samples.shape)
    # This stands in for the whole stack's samples, without taking their memory.
    samples = np.broadcast_to(first.samples, shape)
    # ImageJ calls any lone axis Z, which is a small price for keeping the pixel size.
    calibrated = len(names) == 1 and first.metadata.calibration and not stack_axes[0].spacing
    for_imagej = names in ("T", "Z", "TZ") or bool(calibrated)
    options = write_options(first, samples, paged, for_imagej)
    axes = names + "C" * paged + "YX" + "S" * (first.channels > 1 and not paged)
    as_ome = names == "ZT" and samples.dtype in OME_TYPES
    if for_imagej:
        channels = first.bands if paged else 1
        # If uncompressed pages are counted, ImageJ reads them as one block, which fails for 16-bit
        # colour. The count is therefore given only for compressed files.
        options["description"] = imagej_description(
            first.metadata, channels, tuple(stack_axes), count_pages=bool(options["compression"])
        )
    elif as_ome:
        options["metadata"] = {"axes": axes, **ome_fields(first, tuple(stack_axes), paged)}
        # The default UUID depends on the time, so the output would not be reproducible.
        options["metadata"]["UUID"] = uuid.UUID(int=checksum).urn
    else:
        options["metadata"] = {"axes": axes}
        if first.metadata.calibration or any(axis.spacing for axis in stack_axes):
            notice(f"a TIFF with the axes {names} is written without its calibration")
    pages = (
        np.ascontiguousarray(page)
        for frame in chain([first], frames)
        for page in (np.moveaxis(frame.samples, -1, 0) if paged else [frame.samples])
    )
    options |= {"data": pages, "shape": options["data"].shape, "dtype": samples.dtype}
    with _open_writer(file, samples, ome=as_ome) as tiff:
        tiff.write(**options)


def ome_fields(first: Image, axes: tuple[Axis, ...], paged: bool) -> dict[str, Any]:
    """Return the spacings, pixel size and channel names as tifffile's OME metadata."""
    lengths = {"TimeIncrement" if axis.name == "T" else "PhysicalSizeZ": axis[2:] for axis in axes}
    if (size := first.metadata.calibration) and size.unit in METRES:
        lengths["PhysicalSizeX"] = size.width, size.unit
        lengths["PhysicalSizeY"] = size.height, size.unit
    fields: dict[str, Any] = {}
    for key, (length, unit) in lengths.items():
        if length and math.isfinite(length):
            fields[key] = length
            if unit:
                fields[f"{key}Unit"] = "in" if unit == "inch" else unit
    if paged and first.metadata.band_names:
        fields["Channel"] = {"Name": list(first.metadata.band_names)}
    return fields


def _has_channel_pages(image: Image) -> bool:
    """Tell whether each band should be written as a separate page.

    ImageJ needs that for microscope channels, since it reads interleaved bands only as RGB.
    """
    metadata = image.metadata
    if image.alpha:
        return False
    if metadata.channel_pages:
        return True
    is_rgb = image.bands == 3 and image.samples.dtype in (np.uint8, np.uint16)
    is_colour = image.cmyk or (is_rgb and not (metadata.band_names or metadata.scales))
    return bool(metadata.calibration and not metadata.geotags and image.bands > 1 and not is_colour)


def _open_writer(file: BinaryIO, samples: Array, *, ome: bool = False) -> Any:
    """Open a tifffile writer, choosing BigTIFF if the samples may not fit in a classic TIFF."""
    bigtiff = samples.nbytes > _CLASSIC_BYTES
    return tifffile.TiffWriter(file, bigtiff=bigtiff, byteorder="<", ome=ome)


def write_options(image: Image, samples: Array, paged: bool, for_imagej: bool) -> dict[str, Any]:
    """Return tifffile's options for `samples`, which are those of `image` or of frames like it.

    `paged` gives each band its own page. `for_imagej` says that the caller adds ImageJ's
    description, which names the unit of the resolution.
    """
    metadata, size = image.metadata, image.metadata.calibration
    options: dict[str, Any]
    if paged:
        options = {"data": np.moveaxis(samples, -1, -3), "photometric": "minisblack"}
    else:
        options = _interleaved_layout(image, samples)
    options |= {"extratags": _tags(image), "resolution": metadata.dpi, "maxworkers": 1, **_COMMON}
    # Only georeferenced images get a predictor. Before version 1.53v, ImageJ ignores it with
    # deflate and shows wrong pixels, and later versions refuse it for 16-bit colour.
    integers = samples.dtype.kind in "ui" and samples.itemsize < 8
    options["predictor"] = integers and bool(metadata.geotags)
    # ImageJ misreads compressed 16-bit colour, unless it is a single frame of three channels.
    misread = image.channels == 4 or (image.channels == 3 and samples.ndim > 3)
    if misread and samples.dtype == np.uint16 and not (paged or metadata.geotags):
        options["compression"] = None
    options["iccprofile"] = profile_of(metadata, image.bands)
    if paged and metadata.band_names:
        names = {"Labels": list(metadata.band_names) * math.prod(samples.shape[:-3])}
        options["extratags"] += tifffile.imagej_metadata_tag(names, "<")
    if size and (for_imagej or size.unit in METRES):
        scale = 1 if for_imagej else METRES[size.unit or "m"] / METRES["cm"]
        options["resolution"] = _per_unit(size.width * scale), _per_unit(size.height * scale)
        options["resolutionunit"] = "none" if for_imagej else "centimeter"
    return options


def _per_unit(length: float) -> tuple[int, int]:
    """Return the number of pixels per unit, 1 / `length`, as a fraction of 32-bit integers."""
    fraction = Fraction(length).limit_denominator(int(_LARGEST_TERM / max(length, 1)) or 1)
    return fraction.denominator, min(fraction.numerator or 1, _LARGEST_TERM)


def _interleaved_layout(image: Image, samples: Array) -> dict[str, Any]:
    """Return tifffile's options for storing an image's channels interleaved in one page."""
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
    """Return the GeoTIFF and GDAL tags of an image, in the form of tifffile's `extratags`."""
    tags: list[Any] = [
        (code, kind, 0, value.encode(), True)
        if isinstance(value, str)
        else (code, kind, len(value), value, True)
        for code, kind, value in image.metadata.geotags
    ]
    if image.nodata is not None:
        nodata = exact_nodata(image.nodata, image.dtype)
        text = str(nodata) if isinstance(nodata, int) else f"{nodata:.17g}"
        tags.append((NODATA_TAG, "s", 0, text, True))
    if bands := describe_bands(image.metadata):
        tags.append((GDAL_METADATA_TAG, "s", 0, bands, True))
    return tags
