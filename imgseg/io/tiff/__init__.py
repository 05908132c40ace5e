"""Reading and writing TIFF, with tifffile.

Importing tifffile takes as long as reading a photo. The format table therefore calls these
functions, which import the real ones when they are first needed.
"""

from collections.abc import Iterator, Sequence
from typing import BinaryIO

from imgseg.core.image import Decoded, Image
from imgseg.core.stack import Axis, Stack
from imgseg.io.decoding import ReadOptions


def decode(file: BinaryIO, options: ReadOptions) -> Decoded:
    from imgseg.io.tiff.reading import decode_tiff

    return decode_tiff(file, options)


def decode_stack(file: BinaryIO, options: ReadOptions) -> Stack | None:
    from imgseg.io.tiff.reading import decode_tiff_stack

    return decode_tiff_stack(file, options)


def read_axes(file: BinaryIO, options: ReadOptions) -> tuple[Axis, ...]:
    from imgseg.io.tiff.reading import tiff_axes

    return tiff_axes(file, options)


def decode_frames(
    file: BinaryIO, numbers: Sequence[int], options: ReadOptions
) -> Iterator[Decoded]:
    from imgseg.io.tiff.reading import decode_tiff_frames

    return decode_tiff_frames(file, numbers, options)


def encode(image: Image) -> bytes:
    from imgseg.io.tiff.writing import encode_tiff

    return encode_tiff(image)


def encode_stack(stack: Stack) -> bytes:
    from imgseg.io.tiff.writing import encode_tiff_stack

    return encode_tiff_stack(stack)


def write_stack(
    file: BinaryIO, frames: Iterator[Image], axes: Sequence[Axis], checksum: int
) -> None:
    from imgseg.io.tiff.writing import write_tiff_stack

    write_tiff_stack(file, frames, axes, checksum)
