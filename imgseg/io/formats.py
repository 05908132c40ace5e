"""The table of file formats: how each is recognised, read and written, and what it can store.

To add a format, write its decoder and encoder in a module of this package, and add a row here.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from pathlib import PurePath
from typing import BinaryIO, NamedTuple

from imgseg.core.animation import Animation, DeltaFrame
from imgseg.core.image import Decoded, Image
from imgseg.core.stack import Axis, Stack
from imgseg.io import qtd, tiff
from imgseg.io.decoding import ReadOptions
from imgseg.io.gif import decode_gif, read_gif_animation, write_gif_animation
from imgseg.io.matlab import decode_matlab
from imgseg.io.npy import decode_npy, encode_npy, encode_npy_stack
from imgseg.io.pillow import (
    decode_avif,
    decode_bmp,
    decode_heic,
    decode_jpeg,
    decode_netpbm,
    encode_jpeg,
    is_8_bit_picture,
)
from imgseg.io.png.apng import read_apng_animation, write_apng_animation
from imgseg.io.png.chunks import SIGNATURE
from imgseg.io.png.reading import decode_png
from imgseg.io.png.writing import encode_png, png_holds
from imgseg.io.webp import decode_webp, encode_webp, read_webp_animation, write_webp_animation
from imgseg.runtime.arrays import Array

JSON_EXTENSIONS = (".json", ".geojson")
YAML_EXTENSIONS = (".yaml", ".yml")
# Exports are named like `cat.labels.png`.
_EXPORT_SUFFIXES = (".labels", ".labelme", ".coco", ".yolo")
LOSSLESS_FORMATS = ("png", "tif", "npy")  # The formats in which exact samples can be exported.
PALETTE_IMAGE_FORMATS = ("png", "gif", "webp")  # The formats that palette compression writes.

SIGNATURE_BYTES = 64  # How much of the start of a file is matched against the signatures.
_ANY_BRAND = b"....ftyp(?:....)*?"  # Precedes the main brand or a compatible brand of a HEIF file.


class Capability(StrEnum):
    """A kind of metadata that only some formats can store. The value is its name in a notice."""

    GEOREFERENCING = "georeferencing"
    NODATA = "nodata value"
    PIXEL_SIZE = "pixel size"
    SCALE = "scale and offset"
    BAND_NAMES = "band names"
    COLOUR_TABLE = "colour table"
    TRANSPARENCY = "transparency"
    COLOUR_PROFILE = "colour profile"
    HDR = "HDR colour"


class FileFormat(NamedTuple):
    """An image file format: its signature, its readers and writers, and the metadata it holds.

    A function is None if the format does not support it.
    """

    title: str
    extensions: tuple[str, ...]  # The first is the format's name.
    signature: bytes  # A regular expression that matches the start of a file.
    decode: Callable[[BinaryIO, ReadOptions], Decoded] | None = None
    # This replaces `decode` in a format that holds only masks.
    decode_masks: Callable[[BinaryIO, ReadOptions], Array] | None = None
    encode: Callable[[Image], bytes] | None = None
    holds_samples: Callable[[Image], bool] = lambda image: True
    holds: frozenset[Capability] = frozenset()
    # The readers of animations and stacks return None for a file that is a single image.
    read_animation: Callable[[bytes, ReadOptions], Animation | None] | None = None
    write_animation: Callable[[Animation, Array, Sequence[DeltaFrame]], bytes] | None = None
    decode_stack: Callable[[BinaryIO, ReadOptions], Stack | None] | None = None
    encode_stack: Callable[[Stack], bytes] | None = None
    # These two read a stack without holding it whole: its axes, and the frames with given numbers.
    read_axes: Callable[[BinaryIO, ReadOptions], tuple[Axis, ...]] | None = None
    decode_frames: Callable[[BinaryIO, Sequence[int], ReadOptions], Iterator[Decoded]] | None = None
    # Whether such a file is usually a compressed copy of an image beside it, and so is not taken
    # as an image when a folder is searched.
    is_archive: bool = False


# A file is read by the first row whose signature matches.
_ROWS = (
    FileFormat(
        "PNG",
        ("png", "apng"),
        SIGNATURE,
        decode_png,
        encode=encode_png,
        holds_samples=png_holds,
        holds=frozenset(
            [
                Capability.COLOUR_TABLE,
                Capability.TRANSPARENCY,
                Capability.COLOUR_PROFILE,
                Capability.HDR,
            ]
        ),
        read_animation=read_apng_animation,
        write_animation=write_apng_animation,
    ),
    FileFormat(
        "JPEG",
        ("jpg", "jpeg", "jfif", "mpo"),
        b"\xff\xd8\xff",
        decode_jpeg,
        encode=encode_jpeg,
        holds_samples=is_8_bit_picture,
        holds=frozenset([Capability.COLOUR_PROFILE]),
    ),
    FileFormat(
        "WebP",
        ("webp",),
        b"RIFF....WEBP",
        decode_webp,
        encode=encode_webp,
        holds_samples=is_8_bit_picture,
        holds=frozenset([Capability.COLOUR_PROFILE, Capability.TRANSPARENCY]),
        read_animation=read_webp_animation,
        write_animation=write_webp_animation,
    ),
    FileFormat("BMP", ("bmp",), b"BM", decode_bmp),
    FileFormat(
        "TIFF",
        ("tif", "tiff", "btf", "svs"),
        b"II[*+]\0|MM\0[*+]",
        tiff.decode,
        encode=tiff.encode,
        holds=frozenset(Capability) - {Capability.HDR},
        decode_stack=tiff.decode_stack,
        encode_stack=tiff.encode_stack,
        read_axes=tiff.read_axes,
        decode_frames=tiff.decode_frames,
    ),
    FileFormat("AVIF", ("avif",), _ANY_BRAND + b"avi[fs]", decode_avif),
    FileFormat("HEIC", ("heic", "heif"), _ANY_BRAND + b"(?:he[iv][cxms]|m[is]f1)", decode_heic),
    FileFormat(
        "GIF",
        ("gif",),
        b"GIF8[79]a",
        decode_gif,
        read_animation=read_gif_animation,
        write_animation=write_gif_animation,
    ),
    FileFormat("PPM", ("ppm", "pgm", "pbm", "pnm"), b"P[1-6f]", decode_netpbm),
    FileFormat(
        ".npy",
        ("npy",),
        b"\x93NUMPY",
        decode_npy,
        encode=encode_npy,
        holds=frozenset([Capability.TRANSPARENCY]),
        encode_stack=encode_npy_stack,
    ),
    FileFormat(
        ".qtd",
        ("qtd",),
        qtd.MAGIC,
        qtd.decode,
        encode=qtd.encode,
        holds=frozenset(Capability),
        decode_stack=qtd.decode_stack,
        encode_stack=qtd.encode,
        read_axes=qtd.read_axes,
        is_archive=True,
    ),
    FileFormat("MATLAB", ("mat",), b"MATLAB", decode_masks=decode_matlab),
)
FORMATS = {row.extensions[0]: row for row in _ROWS}


def image_formats() -> frozenset[str]:
    """Return the names of the formats that count as images when a folder is searched."""
    return frozenset(name for name, row in FORMATS.items() if row.decode and not row.is_archive)


def mask_formats() -> frozenset[str]:
    """Return the names of the formats that count as masks when a folder is searched."""
    return image_formats() | {name for name, row in FORMATS.items() if row.decode_masks}


def archive_formats() -> frozenset[str]:
    """Return the names of the formats that hold compressed copies of other images."""
    return frozenset(name for name, row in FORMATS.items() if row.is_archive)


def named_as_json(path: str | PurePath) -> bool:
    """Return whether a path ends in `.json` or `.geojson`."""
    return PurePath(path).suffix.lower() in JSON_EXTENSIONS


def named_as_annotations(path: str | PurePath) -> bool:
    """Return whether a path ends as JSON does, or as YOLO's label files and `data.yaml` do."""
    return str(path).lower().endswith((*JSON_EXTENSIONS, *YAML_EXTENSIONS, ".txt"))


def stem_of(path: str | PurePath) -> str:
    """Return the part of a file name that an image shares with its label maps and annotations.

    It is `cat` for `cat.jpg`, `cat.labels.png` and `cat.coco.json` alike.
    """
    name = PurePath(PurePath(path).stem)
    return name.stem if name.suffix in _EXPORT_SUFFIXES else str(name)


def format_of(path: PurePath) -> str:
    """Return a path's extension in its usual spelling, such as "jpg" for photo.JPEG."""
    extension = path.suffix[1:].lower()
    return next((name for name, row in FORMATS.items() if extension in row.extensions), extension)
