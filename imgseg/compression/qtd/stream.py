"""A tile's range-coded stream, as the numbers that it holds between its pixels."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from imgseg.compression.qtd.kernels.planes import CLASS_MODELS
from imgseg.compression.qtd.kernels.range_coder import (
    NUMBER_MODELS,
    Coder,
    code_numbers,
    finish_encoding,
    start_coder,
)
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError


class Family(IntEnum):
    """Numbers of one family share their adaptive models."""

    FIELD, RUN, STRIDE, EXCEPTION, TAP, CLUE = range(6)


FIRST_CLASS_MODEL = len(Family) * NUMBER_MODELS
_MODELS = FIRST_CLASS_MODEL + CLASS_MODELS


def written(write: Callable[[Coder], object], room: int) -> bytes:
    """The stream that `write` makes. It is called again if `room` was too small a guess."""
    while True:
        coder = start_coder(np.empty(room, np.uint8), _MODELS, encoding=True)
        write(coder)
        if (data := finish_encoding(coder)) is not None:
            return data
        room *= 4


def start_reading(data: bytes) -> Coder:
    return start_coder(np.frombuffer(bytearray(data), np.uint8), _MODELS, encoding=False)


def put(coder: Coder, family: Family, numbers: ArrayLike) -> None:
    code_numbers(coder, family * NUMBER_MODELS, np.array(numbers, np.int64).reshape(-1))


def take(coder: Coder, family: Family, count: int) -> Array:
    numbers = np.zeros(count, np.int64)
    code_numbers(coder, family * NUMBER_MODELS, numbers)
    return numbers


def take_field(coder: Coder, lowest: int = -(2**63), highest: int = 2**63 - 1) -> int:
    number = int(take(coder, Family.FIELD, 1)[0])
    if not lowest <= number <= highest:
        raise damaged_tile()
    return number


def damaged_tile() -> InputError:
    return InputError("a tile is damaged; get a good copy")
