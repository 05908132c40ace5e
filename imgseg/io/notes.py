"""What a file says about its picture: text, EXIF and XMP, held as PNG chunks."""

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

from imgseg.io import png
from imgseg.io.chunks import HEX_EXIF, TEXT_CHUNKS, XMP, Chunk, split_chunks
from imgseg.runtime.notices import notice

_EXIF_PREFIX = b"Exif\0\0"
_MAX_TEXT_BYTES = 1 << 26
_XMP_ORIENTATION = re.compile(rb"(tiff:Orientation\s*(?:=\s*[\"']|>)\s*)[2-8]")
# The other tags of a TIFF's first directory say how its own pixels are stored.
_DESCRIPTIVE_TAGS = ("ImageDescription", "Make", "Model", "DateTime", "Artist", "Copyright")


def read_notes(file: bytes) -> list[Chunk]:
    """Of a PNG, every chunk that is safe to copy. Of other files, EXIF, XMP and the comment."""
    if file.startswith(png.SIGNATURE):
        return [chunk for chunk in split_chunks(file) if chunk.safe_to_copy]
    found = _of_tiff(file) if file.startswith((b"II", b"MM")) else _by_pillow(file)
    chunks = []
    if exif := found.get("exif"):
        chunks.append(Chunk(b"eXIf", exif.removeprefix(_EXIF_PREFIX)))
    if xmp := found.get("xmp"):
        chunks.append(_text_chunk(XMP, xmp))
    if comment := found.get("comment"):
        chunks.append(_text_chunk(b"Comment", comment.decode(errors="replace").encode()))
    return chunks


def without_orientation(chunks: Iterable[Chunk]) -> list[Chunk]:
    """The same for pixels that have been turned upright, which no viewer must turn again."""
    return [_without_orientation(chunk) for chunk in chunks]


def pillow_options(chunks: Iterable[Chunk], file_format: str) -> dict[str, bytes]:
    """What Pillow can write of them to a WebP or a GIF. A notice tells of the rest."""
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


def _by_pillow(file: bytes) -> Mapping[Any, bytes]:
    # Photos pass the limit on pixels that `PIL.Image.open` has and a plug-in has not.
    opener = JpegImageFile if file.startswith(b"\xff\xd8") else PIL.Image.open
    try:
        with opener(io.BytesIO(file)) as picture:
            return picture.info
    except (PIL.UnidentifiedImageError, PIL.Image.DecompressionBombError):
        notice("no text, EXIF or XMP can be read from this file, so none is kept")
        return {}


def _of_tiff(file: bytes) -> Mapping[Any, bytes]:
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
    with suppress(zlib.error, ValueError):  # What is malformed gives no viewer an orientation.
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
    """Changes the one value where it lies, since a maker's notes hold offsets that must stay."""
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
    text = chunk.data.partition(b"\0")[2]
    packed = chunk.name == b"zTXt" or (chunk.name == b"iTXt" and text[:1] == b"\1")
    if chunk.name == b"zTXt":
        text = text[1:]
    elif chunk.name == b"iTXt":  # Two bytes on compression, a language and a translated keyword.
        text = text[2:].split(b"\0", 2)[-1]
    return zlib.decompressobj().decompress(text, _MAX_TEXT_BYTES) if packed else text


def _text_chunk(keyword: bytes, text: bytes) -> Chunk:
    return Chunk(b"iTXt", keyword + b"\0" * 5 + text)
