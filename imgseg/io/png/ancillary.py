"""Descriptive metadata (text, EXIF and XMP), held as PNG's ancillary chunks.

Metadata from other formats is converted to these chunks too, so that `compress` can carry it from
any input to any output.
"""

import io
import re
import struct
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import PIL.Image
from PIL import ExifTags
from PIL.JpegImagePlugin import JpegImageFile

from imgseg.core.metadata import Chunk
from imgseg.io.orientation import ORIENTATION_TAG
from imgseg.io.png.chunks import GREY, SIGNATURE, join_chunks, open_with_pillow, split_chunks
from imgseg.runtime.notices import notice

TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
XMP = b"XML:com.adobe.xmp"
# The keyword under which ImageMagick stored EXIF before PNG had an eXIf chunk.
HEX_EXIF = b"Raw profile type exif"
_ORIENTING_TEXTS = (XMP + b"\0", HEX_EXIF + b"\0")
_ONE_PIXEL = (
    Chunk(b"IHDR", struct.pack(">IIBBxxx", 1, 1, 8, GREY)),
    Chunk(b"IDAT", zlib.compress(b"\0\0")),
)

_EXIF_PREFIX = b"Exif\0\0"
_MAX_TEXT_BYTES = 1 << 26
_XMP_ORIENTATION = re.compile(rb"(tiff:Orientation\s*(?:=\s*[\"']|>)\s*)[2-8]")
# These TIFF tags describe the picture. The others describe how its pixels are stored.
_DESCRIPTIVE_TAGS = ("ImageDescription", "Make", "Model", "DateTime", "Artist", "Copyright")


def png_orientation(data: bytes, chunks: dict[bytes, memoryview]) -> object:
    """Return the orientation that a PNG's EXIF or XMP states, if any.

    Pillow parses both, but decodes the pixels first. It is therefore given a one-pixel PNG that has
    the same metadata.
    """
    if not any(name in chunks for name in (b"eXIf", *TEXT_CHUNKS)):
        return None
    ancillary = [
        chunk
        for chunk in split_chunks(data)
        if chunk.name == b"eXIf"
        or (chunk.name in TEXT_CHUNKS and chunk.data.startswith(_ORIENTING_TEXTS))
    ]
    tiny = join_chunks([_ONE_PIXEL[0], *ancillary, _ONE_PIXEL[1]])
    try:
        return open_with_pillow(tiny).getexif().get(ORIENTATION_TAG) if ancillary else None
    except (ValueError, struct.error, SyntaxError):
        notice("the EXIF or XMP is malformed or too long, so its orientation was ignored")
        return None


def read_ancillary_chunks(file: bytes) -> list[Chunk]:
    """Read a file's descriptive metadata as PNG chunks.

    A PNG gives every chunk that is safe to copy. Other formats give their EXIF, XMP and comment.
    """
    if file.startswith(SIGNATURE):
        return [chunk for chunk in split_chunks(file) if chunk.safe_to_copy]
    found = _tiff_metadata(file) if file.startswith((b"II", b"MM")) else _pillow_metadata(file)
    chunks = []
    if exif := found.get("exif"):
        chunks.append(Chunk(b"eXIf", exif.removeprefix(_EXIF_PREFIX)))
    if xmp := found.get("xmp"):
        chunks.append(_text_chunk(XMP, xmp))
    if comment := found.get("comment"):
        chunks.append(_text_chunk(b"Comment", comment.decode(errors="replace").encode()))
    return chunks


def without_orientation(chunks: Iterable[Chunk]) -> list[Chunk]:
    """Reset the orientation in EXIF and XMP, so that viewers do not rotate upright pixels again."""
    return [_without_orientation(chunk) for chunk in chunks]


def pillow_options(chunks: Iterable[Chunk], file_format: str) -> dict[str, bytes]:
    """Convert chunks to Pillow's options for a WebP or GIF, with a notice of what is lost."""
    options = {}
    for chunk in chunks:
        if file_format == "webp" and chunk.name == b"eXIf":
            options["exif"] = chunk.data
        elif file_format == "webp" and _keyword(chunk) == XMP:
            options["xmp"] = _text(chunk)
        elif chunk.name in (b"eXIf", *TEXT_CHUNKS):
            lost = "text" if file_format == "webp" else "text, EXIF or XMP"
            notice(f"no {lost} is written to .{file_format}; PNG keeps it")
    return options


def _pillow_metadata(file: bytes) -> Mapping[Any, bytes]:
    """Return the metadata that Pillow finds in a file, or nothing if it cannot open the file."""
    # Large photos exceed the pixel limit of `PIL.Image.open`, which the plug-in does not apply.
    opener = JpegImageFile if file.startswith(b"\xff\xd8") else PIL.Image.open
    try:
        with opener(io.BytesIO(file)) as picture:
            return picture.info
    except (PIL.UnidentifiedImageError, PIL.Image.DecompressionBombError):
        notice("no text, EXIF or XMP can be read from this file, so none is kept")
        return {}


def _tiff_metadata(file: bytes) -> Mapping[Any, bytes]:
    """Return a TIFF's descriptive tags as an EXIF block, along with its XMP."""
    tags, kept = PIL.Image.Exif(), PIL.Image.Exif()
    tags.load_from_fp(io.BytesIO(file))
    for name in _DESCRIPTIVE_TAGS:
        if (tag := ExifTags.Base[name]) in tags:
            kept[tag] = tags[tag]
    for directory in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):
        if directory in tags:
            kept[directory] = tags.get_ifd(directory)
    xmp = tags.get(ExifTags.Base.XMLPacket, b"")
    return {
        "exif": kept.tobytes() if kept else b"",
        "xmp": xmp.encode("latin-1") if isinstance(xmp, str) else bytes(xmp),
    }


def _without_orientation(chunk: Chunk) -> Chunk:
    if chunk.name == b"eXIf":
        return Chunk(b"eXIf", _upright_exif(chunk.data))
    with suppress(zlib.error, ValueError):  # Viewers find no orientation in a malformed chunk.
        if _keyword(chunk) == XMP:
            text, turned = _XMP_ORIENTATION.subn(rb"\g<1>1", _text(chunk))
            return _text_chunk(XMP, text) if turned else chunk
        if _keyword(chunk) == HEX_EXIF:
            _, _, _, digits = _text(chunk).split(b"\n", 3)
            exif = bytes.fromhex(digits.decode())
            if (upright := _upright_exif(exif)) != exif:
                text = f"\nexif\n{len(upright):8}\n{upright.hex()}\n".encode()
                return _text_chunk(HEX_EXIF, text)
    return chunk


def _upright_exif(exif: bytes) -> bytes:
    """Set the orientation in an EXIF block to 1.

    The value is overwritten in place, because maker notes contain offsets that must stay valid.
    """
    start = len(_EXIF_PREFIX) if exif.startswith(_EXIF_PREFIX) else 0
    order = "<" if exif.startswith(b"II", start) else ">"
    with suppress(struct.error):
        directory = start + struct.unpack_from(f"{order}I", exif, start + 4)[0]
        [count] = struct.unpack_from(f"{order}H", exif, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            if struct.unpack_from(f"{order}H", exif, entry)[0] == ExifTags.Base.Orientation:
                one_short = struct.pack(f"{order}HIHxx", 3, 1, 1)
                return exif[: entry + 2] + one_short + exif[entry + 12 :]
    return exif


def _keyword(chunk: Chunk) -> bytes:
    return chunk.data.partition(b"\0")[0] if chunk.name in TEXT_CHUNKS else b""


def _text(chunk: Chunk) -> bytes:
    """Return the text of a tEXt, zTXt or iTXt chunk, decompressed if necessary."""
    text = chunk.data.partition(b"\0")[2]
    packed = chunk.name == b"zTXt" or (chunk.name == b"iTXt" and text[:1] == b"\1")
    if chunk.name == b"zTXt":
        text = text[1:]
    elif chunk.name == b"iTXt":  # Skip the compression fields, language and translated keyword.
        text = text[2:].split(b"\0", 2)[-1]
    return zlib.decompressobj().decompress(text, _MAX_TEXT_BYTES) if packed else text


def _text_chunk(keyword: bytes, text: bytes) -> Chunk:
    return Chunk(b"iTXt", keyword + b"\0" * 5 + text)
