"""The entry points through which the format table reads and writes .qtd files.

The codec belongs to `imgseg.compression`, a higher layer that itself reads images. It is imported
inside these functions, which is the only exception to the order of the layers.
"""

from typing import BinaryIO

from imgseg.core.image import Decoded, Image
from imgseg.core.stack import Axis, Stack
from imgseg.io.decoding import ReadOptions

MAGIC = b"\x89QTD\r\n\x1a\n"


def decode(file: BinaryIO, options: ReadOptions) -> Decoded:
    from imgseg.compression.qtd import codec

    return codec.decode_frame(file, options)


def decode_stack(file: BinaryIO, options: ReadOptions) -> Stack | None:
    from imgseg.compression.qtd import codec

    return codec.decode_stack(file, options)


def read_axes(file: BinaryIO, options: ReadOptions) -> tuple[Axis, ...]:
    from imgseg.compression.qtd import codec

    return codec.read_axes(file, options)


def encode(picture: Image | Stack) -> bytes:
    from imgseg.compression.qtd import codec

    return codec.encode_qtd(picture)
