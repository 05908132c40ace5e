"""AVIF and HEIC, which share a container. Pillow decodes them, at 8 bits."""

import re
from dataclasses import replace
from importlib.util import find_spec
from typing import BinaryIO

import PIL.Image

from imgseg.core.image import Decoded
from imgseg.io.formats import Format
from imgseg.io.limits import Request
from imgseg.io.pillow import decode_picture
from imgseg.io.profiles import is_hdr, profile_of
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

_HEADER_BYTES = 1 << 16
_AV1_HIGH_DEPTH = 0x40
_UNSPECIFIED, _SRGB_CODES = 2, (1, 13)  # Of primaries and curve, in ITU-T H.273.
_ANY_BRAND = b"....ftyp(?:....)*?"  # The main brand, or one of those that it is compatible with.


def _decode_avif(file: BinaryIO, request: Request) -> Decoded:
    from PIL.AvifImagePlugin import AvifImageFile

    header = _header(file)
    # Pillow does not give the depth, but the codec's configuration box does.
    deep = int.from_bytes(header.partition(b"av1C")[2][2:3]) & _AV1_HIGH_DEPTH
    return _decode(AvifImageFile(file), header, bool(deep), request)


def _decode_heic(file: BinaryIO, request: Request) -> Decoded:
    if find_spec("pillow_heif") is None:
        raise InputError("HEIC needs an optional package: pip install pillow-heif")
    from pillow_heif import HeifImageFile, register_heif_opener

    register_heif_opener()  # For `read_notes`.

    header = _header(file)
    picture = HeifImageFile(file)
    return _decode(picture, header, picture.info.get("bit_depth", 8) > 8, request)


def _header(file: BinaryIO) -> bytes:
    header = file.read(_HEADER_BYTES)
    file.seek(0)
    return header


def _decode(picture: PIL.Image.Image, header: bytes, deep: bool, request: Request) -> Decoded:
    """The colour box, which Pillow passes over, becomes the cICP chunk that says the same."""
    image, orientation = decode_picture(picture, request)
    if deep:
        notice(f"this {picture.format} is read at 8 bits; PNG or TIFF keeps the full precision")
    box = re.search(b"colrnclx\0(.)\0(.)", header, re.DOTALL)
    if box and not image.metadata.icc_profile:
        stated = zip(box[1] + box[2], _SRGB_CODES, strict=True)
        codes = bytes(usual if code == _UNSPECIFIED else code for code, usual in stated)
        metadata = replace(image.metadata, png_colour=((b"cICP", codes + b"\0\1"),))
        profile = profile_of(metadata, image.bands)  # For viewers that do not know cICP.
        if profile or is_hdr(metadata):
            image = replace(image, metadata=replace(metadata, icc_profile=profile))
    return Decoded(image, orientation)


FORMATS = (
    Format("AVIF", ("avif",), _ANY_BRAND + b"avi[fs]", _decode_avif),
    Format("HEIC", ("heic", "heif"), _ANY_BRAND + b"(?:he[iv][cxms]|m[is]f1)", _decode_heic),
)
