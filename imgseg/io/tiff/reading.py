"""Finding the frames of a TIFF, and reading one of them or the whole stack.

tifffile groups pages into series, each with named axes. A frame is one position along the axes that
are not rows, columns or channels, and it may span several pages.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import tifffile

from imgseg.core.image import Decoded
from imgseg.core.stack import FRAME_AXES, Axis, Stack, check_frames
from imgseg.io.decoding import ReadOptions, truncated
from imgseg.io.orientation import upright
from imgseg.io.tiff.microscopy import check_imagej_planes, own_ome_xml, spacings_of
from imgseg.io.tiff.pages import check_directories, check_supported, check_tags, read_page
from imgseg.io.tiff.tags import interpret_samples, nodata_of, tiff_metadata, tiff_orientation
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

_BAND_AXES = "CSE"  # tifffile's letters for channel, sample and wavelength.
_SLIDE_EXTRAS = ("thumbnail", "label", "macro", "overview", "map")
# tifffile would open other files for these Micro-Manager formats, so they are switched off. Such
# files have OME or ImageJ tags as well, which are read instead.
_THIS_FILE_ONLY: dict[str, Any] = {"is_mmstack": False, "is_ndtiff": False}


def decode_tiff(file: BinaryIO, options: ReadOptions) -> Decoded:
    """Decode one frame of a TIFF, with all its bands and its mask."""
    with open_tiff(file) as tiff:
        series, frame = pick_series(tiff, options)
        return next(_decode_frames(tiff, series, [frame], options))


def pick_series(tiff: Any, options: ReadOptions) -> tuple[Any, int]:
    """Return the series that holds the wanted frame, and the frame's index within it."""
    every = _main_series(tiff, options)
    frame = options.pick_frame(sum(map(_frame_count, every)))
    while frame >= _frame_count(every[0]):
        frame -= _frame_count(every.pop(0))
    return every[0], frame


def decode_tiff_stack(file: BinaryIO, options: ReadOptions) -> Stack | None:
    """Decode all the frames of a TIFF as an upright stack, or return None if it has only one."""
    with open_tiff(file) as tiff:
        every = _main_series(tiff, options)
        counts = [_frame_count(series) for series in every]
        if sum(counts) < 2:
            return None
        if len({_stack_signature(series) for series in every}) > 1:
            raise InputError(
                f"has {sum(counts)} frames that differ in size, type or metadata; "
                f"pick one with `frame=N` (0 to {sum(counts) - 1})"
            )
        first = every[0].keyframe
        options.check_total_size(first.imagewidth, first.imagelength, sum(counts))
        frames = [
            upright(*decoded)
            for series, count in zip(every, counts, strict=True)
            for decoded in _decode_frames(tiff, series, range(count), options)
        ]
        return Stack(frames, _joint_axes(every))


def tiff_axes(file: BinaryIO, options: ReadOptions) -> tuple[Axis, ...]:
    """Return the axes of a TIFF's frames. Frames that are not alike form a plain sequence."""
    with open_tiff(file) as tiff:
        every = _main_series(tiff, options)
        check_frames(count := sum(map(_frame_count, every)))
        if len({_stack_signature(series) for series in every}) > 1:
            return (Axis("Q", count),)
        return tuple(_joint_axes(every))


def decode_tiff_frames(
    file: BinaryIO, numbers: Sequence[int], options: ReadOptions
) -> Iterator[Decoded]:
    """Decode the frames that have these rising numbers, one at a time."""
    with open_tiff(file) as tiff:
        start = 0
        for series in _main_series(tiff, options):
            stop = start + _frame_count(series)
            if wanted := [each - start for each in range(start, stop) if each in numbers]:
                yield from _decode_frames(tiff, series, wanted, options)
            start = stop


def _joint_axes(every: Sequence[Any]) -> list[Axis]:
    """Return the axes of the stack that several series of the same shape make together."""
    return [Axis("Q", len(every))] * (len(every) > 1) + _axes(every[0])


def _stack_signature(series: Any) -> object:
    """Return the properties that two TIFF series must share to be frames of the same stack."""
    page, channels = series.keyframe, channel_count(series)
    metadata = tiff_metadata(series, channels)
    return series.shape, series.axes, series.dtype, page.photometric, str(nodata_of(page)), metadata


def _axes(series: Any) -> list[Axis]:
    spacings = spacings_of(series)
    return [
        Axis(name, length, *spacings.get(name, ()))
        for name, length in zip(series.axes, series.shape, strict=True)
        if name not in FRAME_AXES
    ]


@contextmanager
def open_tiff(file: BinaryIO) -> Iterator[Any]:
    """Open a TIFF with tifffile, checking for truncation and ignoring OME links to other files."""
    with tifffile.TiffFile(file, **_THIS_FILE_ONLY) as tiff:
        check_directories(tiff)
        own_xml = own_ome_xml(tiff)
        if own_xml is None:
            yield tiff
            return
    file.seek(0)
    with tifffile.TiffFile(file, omexml=own_xml, **_THIS_FILE_ONLY) as tiff:
        yield tiff


def _main_series(tiff: Any, options: ReadOptions) -> list[Any]:
    """List the series that hold frames, which leaves out overviews and masks.

    Thumbnails and slide labels are left out too, unless `options` picks a frame by its number.
    """
    if tiff.is_imagej:
        check_imagej_planes(tiff)
    elif not tiff.is_ome:
        check_frames(len(tiff.pages))
    every = [series for series in tiff.series if not series.keyframe.is_reduced]
    every = [series for series in every or tiff.series if not series.keyframe.is_mask]
    if not every:
        raise InputError("this TIFF holds no picture")
    if options.frame is None:
        every[1:] = [each for each in every[1:] if not _is_preview(each, every[0].keyframe)]
    return every


def _frame_count(series: Any) -> int:
    return int(math.prod(series.shape)) // max(_size(series, FRAME_AXES), 1)


def channel_count(series: Any) -> int:
    return _size(series, _BAND_AXES)


def _decode_frames(
    tiff: Any, series: Any, frames: Iterable[int], options: ReadOptions
) -> Iterator[Decoded]:
    """Decode the frames of a series that have these indices."""
    page = series.keyframe
    check_tags(page)
    check_supported(page)
    options.check_size(page.imagewidth, page.imagelength, channel_count(series))
    metadata = tiff_metadata(series, channel_count(series))
    for frame in frames:
        samples = _read_frame(series, frame, options)
        image = interpret_samples(samples, page, metadata, options.numbers)
        if (mask := mask_of(tiff, series, frame)) is not None:
            image = image.within(np.all(read_page(mask).reshape(mask.shaped), axis=(0, 1, 4)))
        yield Decoded(image, tiff_orientation(page))


def _is_preview(series: Any, main: Any) -> bool:
    """Tell whether a series is a slide's label or thumbnail, or a small copy of the main page."""
    page = series.keyframe
    scale = page.imagewidth / main.imagewidth
    similar = scale <= 0.5 and abs(page.imagelength - scale * main.imagelength) <= 2
    return bool(series.name.lower() in _SLIDE_EXTRAS or (similar and series.kind != "ome"))


def _size(series: Any, axes: str) -> int:
    """Return the product of the lengths of those axes of a series that are named in `axes`."""
    lengths = zip(series.axes, series.shape, strict=True)
    return int(math.prod(length for axis, length in lengths if axis in axes))


def _read_frame(series: Any, frame: int, options: ReadOptions) -> Array:
    """Read one frame as H×W×C, decoding only the pages that contain it."""
    page, axes, shape = series.keyframe, series.axes, series.shape
    if "Y" not in axes or "X" not in axes:
        raise InputError(f"holds an array of shape {shape} and axes {axes}, not a picture")
    options.check_size(page.imagewidth, page.size // page.imagewidth // page.samplesperpixel)
    wanted, within = page_numbers(series, frame)
    paged = wanted.ndim
    planes = [_read_plane(series, int(number)) for number in wanted.flat]
    stack = planes[0] if len(planes) == 1 else np.stack(planes)
    stack = stack.reshape(*wanted.shape, *shape[paged:])[(slice(None),) * paged + within]
    stack = np.moveaxis(stack, (axes.index("Y"), axes.index("X")), (0, 1))
    return np.ascontiguousarray(stack.reshape(*stack.shape[:2], -1))


def page_numbers(series: Any, frame: int) -> tuple[Array, tuple[slice, ...]]:
    """Return the numbers of the pages that hold a frame, and the slices that select it in each.

    The array of numbers has an axis for each axis of the series that runs across pages.
    """
    page, axes, shape = series.keyframe, series.axes, series.shape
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
    return wanted, tuple(choice[paged:])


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


def mask_of(tiff: Any, series: Any, frame: int) -> Any:
    """Find the page with a frame's GDAL mask, which follows the frame and has the same size."""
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
