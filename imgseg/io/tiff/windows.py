"""Reading a window of a TIFF, at any level of its pyramid, by decoding only the tiles it touches.

The directory is parsed once. Each read then opens the file for itself, so threads can share a
reader.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from tifffile import COMPRESSION

from imgseg.core.image import Image
from imgseg.core.window import Window
from imgseg.io.decoding import ReadOptions, check_level, damaged
from imgseg.io.files import reading
from imgseg.io.tiff.pages import (
    absent_samples,
    check_segments,
    check_supported,
    check_tags,
    decode_segment,
)
from imgseg.io.tiff.reading import channel_count, mask_of, open_tiff, page_numbers, pick_series
from imgseg.io.tiff.tags import interpret_samples, tiff_metadata, tiff_orientation
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

_SMALL_CHUNK = 4096**2  # A tile or strip of up to this many pixels is decoded whatever the limit.


class TiffWindows:
    """One frame of a TIFF at one level of its pyramid.

    `sizes` has the width and height of every level, and `metadata` describes level 0. If
    `has_pages` is false, the layout is one that can only be read whole.
    """

    def __init__(self, path: Path, options: ReadOptions, level: int) -> None:
        self._path, self._options = path, options
        with reading(path) as file, open_tiff(file) as tiff:
            full, frame = pick_series(tiff, options)
            keyframes = [each.keyframe for each in full.levels]
            self.sizes = [(each.imagewidth, each.imagelength) for each in keyframes]
            check_level(level, self.sizes)
            series = full.levels[level]
            self._key = key = series.keyframe
            check_tags(key)
            check_supported(key)
            self.channels, self.orientation = channel_count(series), tiff_orientation(full.keyframe)
            self.metadata = tiff_metadata(full, self.channels)
            ordinary = {"Y", "X"} <= set(series.axes) and not series.is_truncated
            numbers = page_numbers(series, frame)[0].ravel().tolist() if ordinary else []
            self._pages = [series[number] for number in numbers if number < len(series)]
            self.has_pages = (
                len(self._pages) * key.samplesperpixel == self.channels
                and all(page is not None for page in self._pages)
                and key.axes in ("YX", "YXS", "SYX")
                and (key.imagelength, key.imagewidth)
                == tuple(series.shape[series.axes.index(axis)] for axis in "YX")
            )
            if not self.has_pages:
                return
            is_cheap = _is_raw(key) or math.prod(self.chunk) <= _SMALL_CHUNK
            if not (is_cheap or options.allows(*self.chunk, key.samplesperpixel)):
                width, height = self.chunk
                raise InputError(
                    f"is compressed in pieces of {width}×{height} pixels, which is over the limit; "
                    "raise `max_pixels`, or save it in small tiles"
                )
            self._mask = mask_of(tiff, series, frame)
            # tifffile loads some things when they are first used, which needs the open file.
            for page in filter(None, [*self._pages, self._mask]):
                check_segments(page)
                page.keyframe.decode(None, 0)
                _ = page.jpegtables
            self.blank = self._interpreted(np.zeros((1, 1, self.channels), key.dtype))

    @property
    def has_compressed_strips(self) -> bool:
        """Whether reading any window means decoding rows of the full width."""
        return not self._key.is_tiled and not _is_raw(self._key)

    @property
    def chunk(self) -> tuple[int, int]:
        """The width and height of a tile or a strip."""
        return _chunk_of(self._key)

    def is_absent(self, window: Window) -> bool:
        """Whether the file is sparse, and has left out all the tiles of a window."""
        segments = _segments(self._key, window)
        return not any(page.dataoffsets[index] for index, _, _ in segments for page in self._pages)

    def read(self, window: Window) -> Image:
        """Decode a window that lies inside the level. The metadata is left as that of level 0."""
        with reading(self._path) as file:
            image = self._interpreted(_read_pages(file, self._pages, window))
            if self._mask is None:
                return image
            return image.within(np.asarray(_read_pages(file, [self._mask], window).all(axis=2)))

    def _interpreted(self, pixels: Array) -> Image:
        options = self._options
        return interpret_samples(pixels, self._key, self.metadata, options.numbers)


def _chunk_of(key: Any) -> tuple[int, int]:
    return (key.tilewidth, key.tilelength) if key.is_tiled else (key.imagewidth, key.rowsperstrip)


def _is_raw(key: Any) -> bool:
    """Whether a page is in strips whose bytes are its samples, so that any row can be picked."""
    plain = key.compression == COMPRESSION.NONE and key.predictor == key.fillorder == 1
    return bool(plain and not key.is_tiled and key.bitspersample == 8 * key.dtype.itemsize)


def _segments(key: Any, window: Window) -> Iterator[tuple[int, int, Window]]:
    """Yield the index, the plane and the place of each tile or strip that a window touches."""
    (planes, _, height, width, _), (columns, rows) = key.shaped, _chunk_of(key)
    down, across = -(-height // rows), -(-width // columns)
    for plane, row, column in itertools.product(
        range(planes),
        range(window.y0 // rows, -(-window.y1 // rows)),
        range(window.x0 // columns, -(-window.x1 // columns)),
    ):
        x, y = column * columns, row * rows
        place = Window(x, y, min(x + columns, width), min(y + rows, height))
        yield (plane * down + row) * across + column, plane, place


def _read_pages(file: BinaryIO, pages: Sequence[Any], window: Window) -> Array:
    """Decode a window of pages that hold the channels of one picture, as H×W×C."""
    key = pages[0].keyframe
    planes, samples = key.shaped[0], key.shaped[-1]
    result = absent_samples(key, (window.height, window.width, len(pages) * planes, samples))
    for (at, page), (index, plane, stored) in itertools.product(
        enumerate(pages), _segments(key, window)
    ):
        if not page.dataoffsets[index]:  # A sparse file leaves out its empty tiles.
            continue
        wanted = stored.overlap(window)
        target = result[wanted.relative_to(window).slices][:, :, at * planes + plane]
        try:
            _fill(target, file, page, index, wanted.relative_to(stored))
        except (InputError, ValueError, RuntimeError) as error:  # Codecs raise `RuntimeError`.
            kind = "tile" if key.is_tiled else "strip"
            raise damaged(f"the {kind} at {stored} cannot be decoded") from error
    return result.reshape(window.height, window.width, -1)


def _fill(target: Array, file: BinaryIO, page: Any, index: int, part: Window) -> None:
    """Copy a part of one strip or tile to `target`, or raise if it holds too little."""
    key, start = page.keyframe, page.dataoffsets[index]
    if _is_raw(key):
        dtype = key.dtype.newbyteorder(key.parent.byteorder)
        pixel = target.shape[2] * dtype.itemsize
        for y, row in enumerate(target, part.y0):
            file.seek(start + (y * key.imagewidth + part.x0) * pixel)
            row[:] = np.frombuffer(file.read(part.width * pixel), dtype).reshape(row.shape)
        return
    file.seek(start)
    data, shape = file.read(page.databytecounts[index]), key.decode(None, index)[2]
    target[:] = decode_segment(page, data, index, shape)[0][part.slices].reshape(target.shape)
