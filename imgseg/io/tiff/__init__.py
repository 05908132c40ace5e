"""TIFF, through tifffile. Importing that takes as long as reading a photo, so it is done late."""

from typing import BinaryIO

from imgseg.io.formats import Fact, Format
from imgseg.io.image import Decoded, Image
from imgseg.io.limits import Request
from imgseg.runtime.options import late


def _decode(file: BinaryIO, request: Request) -> Decoded:
    from imgseg.io.tiff.reading import decode_tiff

    return decode_tiff(file, request)


def _encode(image: Image) -> bytes:
    from imgseg.io.tiff.writing import encode_tiff

    return encode_tiff(image)


FORMATS = (
    Format(
        "TIFF",
        ("tif", "tiff"),
        b"II[*+]\0|MM\0[*+]",
        _decode,
        encode=_encode,
        holds=frozenset(Fact) - {Fact.HDR},
        decode_stack=late("imgseg.io.tiff.stacks:decode_stack"),
        encode_stack=late("imgseg.io.tiff.stacks:encode_stack"),
    ),
)
