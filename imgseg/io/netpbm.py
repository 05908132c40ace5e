"""PBM, PGM and PPM, through Pillow."""

import re
from dataclasses import replace
from typing import BinaryIO

import numpy as np
from PIL.PpmImagePlugin import PpmImageFile

from imgseg.core.image import Decoded
from imgseg.io.colour import cast_samples, white_level
from imgseg.io.formats import Format
from imgseg.io.limits import Request
from imgseg.io.pillow import decode_picture
from imgseg.runtime.notices import notice

_HEADER_BYTES = 1 << 16


def _decode(file: BinaryIO, request: Request) -> Decoded:
    words = re.sub(rb"#[^\r\n]*", b" ", file.read(_HEADER_BYTES)).split(maxsplit=4)
    file.seek(0)
    image, _ = decode_picture(PpmImageFile(file), request)
    if words[0] not in (b"P2", b"P3", b"P5", b"P6"):  # The others have no maximum.
        return Decoded(image)
    dtype, maximum = image.samples.dtype, int(words[3])
    if maximum > white_level(dtype):
        notice("this PPM is read at 8 bits; PNG or TIFF keeps the full precision")
    elif request.numbers:  # Pillow has stretched the maximum to white.
        numbers = image.pixels * np.float64(maximum / white_level(dtype))
        image = replace(image, pixels=cast_samples(numbers, dtype))
    return Decoded(image)


FORMATS = (Format("PPM", ("ppm", "pgm", "pbm", "pnm"), b"P[1-6f]", _decode),)
