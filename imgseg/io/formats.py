"""The table of file formats. Each row stands beside its code, and is loaded on first use."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import cache
from importlib import import_module
from pathlib import PurePath
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from imgseg.io.limits import Request

if TYPE_CHECKING:
    from imgseg.core.animation import Clip, Patch
    from imgseg.core.image import Decoded, Image
    from imgseg.core.stack import Stack
    from imgseg.runtime.arrays import Array

# The modules that have `FORMATS`. A file is read by the first row that recognises it.
_HOMES = ("png_decoding", "pillow", "tiff", "heif", "gif", "netpbm", "npy", "qtd", "matlab")
SIGNATURE_BYTES = 64


class Fact(StrEnum):
    """What an image can carry and a format may not hold, in the words of a notice."""

    GEOREFERENCING = "georeferencing"
    NODATA = "nodata value"
    PIXEL_SIZE = "pixel size"
    SCALE = "scale and offset"
    BAND_NAMES = "band names"
    COLOUR_TABLE = "colour table"
    TRANSPARENCY = "transparency"
    COLOUR_PROFILE = "colour profile"
    HDR = "HDR colour"


class Format(NamedTuple):
    title: str
    extensions: tuple[str, ...]  # The first is the format's name.
    signature: bytes  # A regular expression for the start of a file.
    decode: "Callable[[BinaryIO, Request], Decoded] | None" = None
    decode_masks: "Callable[[BinaryIO, Request], Array] | None" = None  # If it has no picture.
    encode: "Callable[[Image], bytes] | None" = None
    holds_samples: "Callable[[Image], bool]" = lambda image: True
    holds: frozenset[Fact] = frozenset()
    # If it can be animated: a file's frames, or None of a still; and a file around coded patches.
    read_clip: "Callable[[bytes, Request], Clip | None] | None" = None
    write_clip: "Callable[[Clip, Array, Sequence[Patch]], bytes] | None" = None
    # If it holds stacks: a file's frames, upright, or None of an image; and the file of a stack.
    decode_stack: "Callable[[BinaryIO, Request], Stack | None] | None" = None
    encode_stack: "Callable[[Stack], bytes] | None" = None
    is_archive: bool = False  # Whether, in a folder, it is likely a copy of a file beside it.


@cache
def formats() -> dict[str, Format]:
    """Every format, by name. This imports NumPy, so `--help` must not call it."""
    rows = (row for home in _HOMES for row in import_module(f"imgseg.io.{home}").FORMATS)
    return {row.extensions[0]: row for row in rows}


def image_formats() -> frozenset[str]:
    """Those that count as a folder's pictures."""
    return frozenset(name for name, row in formats().items() if row.decode and not row.is_archive)


def mask_formats() -> frozenset[str]:
    return image_formats() | {name for name, row in formats().items() if row.decode_masks}


def archive_formats() -> frozenset[str]:
    return frozenset(name for name, row in formats().items() if row.is_archive)


def format_of(path: PurePath) -> str:
    """The extension in its usual spelling: "jpg" for photo.JPEG."""
    extension = path.suffix[1:].lower()
    return next((name for name, row in formats().items() if extension in row.extensions), extension)
