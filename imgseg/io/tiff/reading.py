"""Finding one frame of a TIFF, with all its bands and its mask."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import tifffile

from imgseg.core.image import Decoded
from imgseg.io.limits import Request, check_frames, truncated
from imgseg.io.tiff import microscopy
from imgseg.io.tiff.integrity import check_directories, check_tags
from imgseg.io.tiff.pages import check_supported, read_page
from imgseg.io.tiff.samples import interpret
from imgseg.io.tiff.tags import metadata_of, orientation_of
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

_BAND_AXES = "CSE"  # tifffile's letters for channel, sample and wavelength.
FRAME_AXES = "YX" + _BAND_AXES
_SLIDE_EXTRAS = ("thumbnail", "label", "macro", "overview", "map")
# For these tifffile would open other files. Micro-Manager writes OME or ImageJ tags as well.
_THIS_FILE_ONLY: dict[str, Any] = {"is_mmstack": False, "is_ndtiff": False}


def decode_tiff(file: BinaryIO, request: Request) -> Decoded:
    with opened(file) as tiff:
        stacks = pictures_in(tiff, request)
        frame = request.pick_frame(sum(map(frame_count, stacks)))
        while frame >= frame_count(stacks[0]):
            frame -= frame_count(stacks.pop(0))
        return next(decode_frames(tiff, stacks[0], [frame], request))


@contextmanager
def opened(file: BinaryIO) -> Iterator[Any]:
    with tifffile.TiffFile(file, **_THIS_FILE_ONLY) as tiff:
        check_directories(tiff)
        own_xml = microscopy.own_ome_xml(tiff)
        if own_xml is None:
            yield tiff
            return
    file.seek(0)
    with tifffile.TiffFile(file, omexml=own_xml, **_THIS_FILE_ONLY) as tiff:
        yield tiff


def pictures_in(tiff: Any, request: Request) -> list[Any]:
    """The series whose frames count, in order."""
    if tiff.is_imagej:
        microscopy.check_imagej_planes(tiff)
    elif not tiff.is_ome:
        check_frames(len(tiff.pages))
    stacks = [series for series in tiff.series if not series.keyframe.is_reduced]
    stacks = [series for series in stacks or tiff.series if not series.keyframe.is_mask]
    if not stacks:
        raise InputError("this TIFF holds no picture")
    if request.frame is None:
        stacks[1:] = [each for each in stacks[1:] if not _is_preview(each, stacks[0].keyframe)]
    return stacks


def frame_count(series: Any) -> int:
    return int(math.prod(series.shape)) // max(_size(series, FRAME_AXES), 1)


def channel_count(series: Any) -> int:
    return _size(series, _BAND_AXES)


def decode_frames(
    tiff: Any, series: Any, frames: Iterable[int], request: Request
) -> Iterator[Decoded]:
    page = series.keyframe
    check_tags(page)
    check_supported(page)
    request.check_size(page.imagewidth, page.imagelength, channel_count(series))
    metadata = metadata_of(series, channel_count(series))
    for frame in frames:
        image = interpret(_read_frame(series, frame, request), page, metadata, request.numbers)
        if (mask := _mask_of(tiff, series, frame)) is not None:
            image = image.within(np.all(read_page(mask).reshape(mask.shaped), axis=(0, 1, 4)))
        yield Decoded(image, orientation_of(page))


def _is_preview(series: Any, main: Any) -> bool:
    """Whether it is a slide's label, or a page of the main one's shape at half its size or less."""
    page = series.keyframe
    scale = page.imagewidth / main.imagewidth
    similar = scale <= 0.5 and abs(page.imagelength - scale * main.imagelength) <= 2
    return bool(series.name.lower() in _SLIDE_EXTRAS or (similar and series.kind != "ome"))


def _size(series: Any, axes: str) -> int:
    lengths = zip(series.axes, series.shape, strict=True)
    return int(math.prod(length for axis, length in lengths if axis in axes))


def _read_frame(series: Any, frame: int, request: Request) -> Array:
    """One frame as H×W×C, reading only the pages that it lies in."""
    page, axes, shape = series.keyframe, series.axes, series.shape
    if "Y" not in axes or "X" not in axes:
        raise InputError(f"holds an array of shape {shape} and axes {axes}, not a picture")
    request.check_size(page.imagewidth, page.size // page.imagewidth // page.samplesperpixel)
    paged = len(shape)  # The axes before this one run across pages.
    while math.prod(shape[paged:]) < page.size:
        paged -= 1
    framed = [at for at, axis in enumerate(axes) if axis not in FRAME_AXES]
    choice = [slice(None)] * len(shape)
    place = np.unravel_index(frame, [shape[at] for at in framed])
    for at, position in zip(framed, place, strict=True):
        choice[at] = slice(position, position + 1)
    wanted = np.zeros((), int)
    for length, chosen in zip(shape[:paged], choice[:paged], strict=True):
        wanted = np.add.outer(wanted * length, np.arange(length)[chosen])
    planes = [_read_plane(series, int(number)) for number in wanted.flat]
    stack = planes[0] if len(planes) == 1 else np.stack(planes)
    stack = stack.reshape(*wanted.shape, *shape[paged:])[
        (slice(None),) * paged + tuple(choice[paged:])
    ]
    stack = np.moveaxis(stack, (axes.index("Y"), axes.index("X")), (0, 1))
    return np.ascontiguousarray(stack.reshape(*stack.shape[:2], -1))


def _read_plane(series: Any, number: int) -> Array:
    first = series.keyframe
    if not (series.is_truncated and first.is_final):
        if number >= len(series) or (page := series[number]) is None:
            raise truncated("planes are missing")
        return read_page(page)
    # ImageJ stores a large stack behind a single page.
    handle, start = first.parent.filehandle, first.dataoffsets[0]
    if start + series.nbytes > handle.size:
        raise truncated()
    handle.seek(start + number * first.nbytes)
    plane: Array = handle.read_array(first.dtype.newbyteorder(first.parent.byteorder), first.size)
    return plane


def _mask_of(tiff: Any, series: Any, frame: int) -> Any:
    """GDAL's mask band: a page of the picture's size that comes after it."""
    masks = [each for each in tiff.series if each.keyframe.is_mask]
    if not masks or frame >= len(series):
        return None
    owner = series[frame]
    for page in tiff.pages[owner.index + 1 :]:
        page = page.aspage()
        if not (page.is_mask or page.is_reduced):
            break
        if page.is_mask and page.shaped[2:4] == series.keyframe.shaped[2:4]:
            return page
    return None
