"""Finding damage. tifffile logs it, and goes on with zeros or with fewer pages."""

import logging
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tifffile

from imgseg.io.georeferencing import GEO_TAGS
from imgseg.io.limits import damaged, truncated

# The standard's own, a profile, GDAL's and ImageJ's. Other programs' tags often point nowhere.
_MEANINGFUL_TAGS = frozenset([*range(1000), 34675, 42112, 42113, 50838, 50839, *GEO_TAGS])

_logged: ContextVar[list[str] | None] = ContextVar("tifffile_errors", default=None)


class _Listener(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if (errors := _logged.get()) is not None:
            errors.append(record.getMessage())


logging.getLogger("tifffile").addHandler(_Listener(logging.ERROR))


@contextmanager
def refusing_logged_errors() -> Iterator[None]:
    """For decoding, where tifffile pads a strip that is too short."""
    errors: list[str] = []
    token = _logged.set(errors)
    try:
        yield
    finally:
        _logged.reset(token)
    if errors:
        raise damaged(errors[0].rpartition("> ")[2].removesuffix(" padded"))


def check_directories(tiff: Any) -> None:
    """The chain of pages must end, not break off."""
    handle, size = tiff.filehandle, tiff.tiff.offsetsize
    if not tiff.pages:
        raise truncated("it has no page")
    if tiff.is_scanimage:  # tifffile works out where its pages are, and follows no chain.
        return
    handle.seek(tiff.pages.next_page_offset)
    following = handle.read(size)
    if len(following) < size or any(following):
        raise truncated(f"it breaks off after page {len(tiff.pages)}")


def check_tags(page: Any) -> None:
    """A file that is cut short among its tags would lose its nodata value or its colours."""
    handle, layout = page.parent.filehandle, page.parent.tiff
    handle.seek(page.offset)
    [count] = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
    for _ in range(count):
        entry = handle.read(layout.tagsize)
        code, kind = struct.unpack(layout.tagformat1, entry[:4])
        items, value = struct.unpack(layout.tagformat2, entry[4:])
        size = items * struct.calcsize(tifffile.TIFF.DATA_FORMATS.get(kind, ""))
        start = int.from_bytes(value, "little" if page.parent.byteorder == "<" else "big")
        if code in _MEANINGFUL_TAGS and size > len(value) and start + size > handle.size:
            raise truncated("some of its tags are missing")


def check_segments(page: Any) -> None:
    """Every strip or tile must be there, unless it is declared empty."""
    key, needed = page.keyframe, math.prod(page.keyframe.chunked)
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    if key.compression == tifffile.COMPRESSION.NONE and len(segments) == 1 and segments[0][0]:
        segments = [(segments[0][0], segments[0][1] or key.nbytes)]  # Some writers leave it 0.
    if any(start + length > page.parent.filehandle.size for start, length in segments):
        raise truncated()
    if any(bool(start) != bool(length) for start, length in segments) or not segments:
        raise damaged("a strip or tile has no data")
    if key.is_contiguous and all(page.dataoffsets):
        enough = sum(length for _, length in segments) >= key.nbytes
    else:
        enough = len(segments) >= needed
    if not enough:
        raise damaged(f"it has too little data for {key.imagewidth}×{key.imagelength} pixels")
