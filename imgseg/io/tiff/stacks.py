"""Reading and writing all the frames of a TIFF, with the spacing that ImageJ or OME gives them."""

import io
import math
import uuid
import zlib
from typing import Any, BinaryIO

import numpy as np

from imgseg.core.image import Image
from imgseg.core.metadata import METRES
from imgseg.core.stack import Axis, Stack, masked_alike
from imgseg.io.colour import mask_as_alpha
from imgseg.io.limits import Request
from imgseg.io.orientation import upright
from imgseg.io.tiff import microscopy, reading, writing
from imgseg.io.tiff.tags import metadata_of, nodata_of
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

_OME_TYPES = tuple(map(np.dtype, ("u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8")))


def decode_stack(file: BinaryIO, request: Request) -> Stack | None:
    """None if the file has one frame."""
    with reading.opened(file) as tiff:
        every = reading.pictures_in(tiff, request)
        counts = [reading.frame_count(series) for series in every]
        if sum(counts) < 2:
            return None
        if len({_meaning(series) for series in every}) > 1:
            raise InputError(
                f"has {sum(counts)} frames that differ in size, type or metadata; "
                f"pick one with `frame=N` (0 to {sum(counts) - 1})"
            )
        first = every[0].keyframe
        request.check_clip(first.imagewidth, first.imagelength, sum(counts))
        frames = [
            upright(*decoded)
            for series, count in zip(every, counts, strict=True)
            for decoded in reading.decode_frames(tiff, series, range(count), request)
        ]
        axes = [Axis("Q", len(every))] * (len(every) > 1) + _axes(every[0])
    return Stack(frames, axes)


def _meaning(series: Any) -> object:
    page, channels = series.keyframe, reading.channel_count(series)
    metadata = metadata_of(series, channels)
    return series.shape, series.axes, series.dtype, page.photometric, str(nodata_of(page)), metadata


def _axes(series: Any) -> list[Axis]:
    spacings = microscopy.spacings_of(series)
    return [
        Axis(name, length, *spacings.get(name, ()))
        for name, length in zip(series.axes, series.shape, strict=True)
        if name not in reading.FRAME_AXES
    ]


def encode_stack(stack: Stack) -> bytes:
    """For ImageJ if it knows these axes in this order, and else as OME or in tifffile's way."""
    frames = [mask_as_alpha(frame) for frame in masked_alike(stack.frames)]
    first, names = frames[0], "".join(axis.name for axis in stack.axes)
    paged = writing.has_channel_pages(first) and first.bands > 1
    samples = np.array([frame.samples for frame in frames])
    samples = samples.reshape(*(axis.length for axis in stack.axes), *first.samples.shape)
    # ImageJ calls any lone axis Z, which is a small price for keeping the pixel size.
    calibrated = len(names) == 1 and first.metadata.calibration and not stack.axes[0].spacing
    for_imagej = names in ("T", "Z", "TZ") or bool(calibrated)
    options = writing.options_for(first, samples, paged, for_imagej)
    axes = names + "C" * paged + "YX" + "S" * (first.channels > 1 and not paged)
    as_ome = names == "ZT" and samples.dtype in _OME_TYPES
    if for_imagej:
        channels = first.bands if paged else 1
        # ImageJ takes counted, uncompressed pages as one block, which it refuses for 16-bit colour.
        options["description"] = microscopy.imagej_description(
            first.metadata, channels, stack.axes, count_pages=bool(options["compression"])
        )
    elif as_ome:
        options["metadata"] = {"axes": axes, **_ome_fields(first, stack.axes, paged)}
        # Otherwise it is made from the time, and the same stack would give another file.
        options["metadata"]["UUID"] = uuid.UUID(int=zlib.crc32(samples.data)).urn
    else:
        options["metadata"] = {"axes": axes}
        if first.metadata.calibration or any(axis.spacing for axis in stack.axes):
            notice(f"a TIFF with the axes {names} is written without its calibration")
    file = io.BytesIO()
    with writing.writer(file, samples, ome=as_ome) as tiff:
        tiff.write(**options)
    return file.getvalue()


def _ome_fields(first: Image, axes: tuple[Axis, ...], paged: bool) -> dict[str, Any]:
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
