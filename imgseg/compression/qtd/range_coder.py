"""An adaptive binary range coder, and the codes for integers that are built on it.

The coder propagates carries into the bytes already written (Martin, 1979). Each bit is coded under
an adaptive model, which estimates the probability that the bit is 0. It is written by hand because
the pixel kernels call it for every bit, and the format fixes its arithmetic.

The same functions encode and decode. When encoding, each one writes the value that it is given and
returns it. When decoding, it ignores that argument and returns the value that it read.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.jit import kernel, signed

# These index a coder's state. A decoder keeps the code minus the range's low end in `_LOW`.
_LOW, _RANGE, _POSITION = range(3)
_HALF = signed(1 << 15)  # This is a probability of one half, in 16 bits.
# A model that has been used n times has the learning rate 2 ** -_RATES[n], which starts at a half.
_RATES = np.array([(uses + 2).bit_length() - 1 for uses in range(256)], np.uint8)
_UNARY = 10  # A Golomb quotient of this or more escapes to Elias's gamma code.
_LONGEST = 17  # The escape has at most this many bits after its first.
# A signed number has one model for being zero, one for its sign, one for each unary bit and two for
# the first bit of its remainder.
SIGNED_MODELS = _UNARY + 4
NUMBER_MODELS = 64  # A 64-bit number has a model for each bit of its length in unary.
_ALL_BUT_SIGN = 2**63 - 1
MAX_CLASSES = 8  # A plane of the photo coder may have this many sets of weights.
_BUCKET_OF_SMALL = np.array([((size + 1) ** 3).bit_length() - 1 for size in range(1024)], np.uint8)


class RangeCoder(NamedTuple):
    """The buffer, state and adaptive models of an encoder or a decoder."""

    encoding: bool
    data: Array
    state: Array
    models: Array  # Each holds its probability of a 0 bit, times 256, plus its count of uses.


class NumberFamily(IntEnum):
    """The kinds of number that a tile stores besides its pixels, each with its own bit models."""

    FIELD, RUN, STRIDE, EXCEPTION, TAP, FEATURE = range(6)


def new_models(count: int) -> Array:
    """Return `count` untrained models, to which 0 and 1 are equally probable."""
    return np.full(count, _HALF << 8, np.int32)


def consumed_exactly(coder: RangeCoder) -> bool:
    """Return whether a decoder ended exactly at the end of its stream, as in a valid tile."""
    return bool(coder.state[_POSITION] == len(coder.data) and coder.state[_LOW] == 0)


@kernel(inline=True)
def code_bit(coder: RangeCoder, model: int, bit: bool) -> bool:
    """Code a bit with the probability that its model holds, and update the model."""
    packed = coder.models[np.uint64(model)]
    probability, uses = packed >> 8, packed & 255
    bit = code_with_probability(coder, probability, bit)
    probability += ((32 if bit else 65535) - probability) >> _RATES[np.uint64(uses)]
    coder.models[np.uint64(model)] = probability << 8 | min(uses + 1, 255)
    return bit


@kernel(inline=True)
def code_with_probability(coder: RangeCoder, probability: int, bit: bool) -> bool:
    """Code a bit whose probability of being 0 is `probability` / 65536, by narrowing the range."""
    state = coder.state
    low, size = state[_LOW], state[_RANGE]
    split = (size >> 16) * probability
    if coder.encoding:  # Masks replace a branch on the bit, which would often be mispredicted.
        mask = -signed(bit)
        low += split & mask
    else:
        mask = split - 1 - low >> 63
        low -= split & mask
    size = split + (size - 2 * split & mask)
    state[_LOW], state[_RANGE] = low, size
    if low >> 32 or size < 1 << 24:
        _renormalise(coder.encoding, coder.data, state)
    return mask != 0


@kernel
def _renormalise(encoding: bool, data: Array, state: Array) -> None:
    """Propagate a carry, and shift bytes out or in until the range has at least 24 bits again."""
    low, size, position = state[_LOW], state[_RANGE], state[_POSITION]
    if encoding and low >> 32 and position <= len(data):
        for carried in range(position - 1, -1, -1):
            data[carried] += 1
            if data[carried]:
                break
    while size < 1 << 24:
        inside = position < len(data)
        if encoding and inside:
            data[position] = low >> 24 & 255
        low = low << 8 | (data[position] if inside and not encoding else 0)
        size, position = size << 8, position + 1
    state[_LOW], state[_RANGE], state[_POSITION] = low & 0xFFFFFFFF, size, position


@kernel(inline=True)
def error_bucket(size: int) -> int:
    """Quantise an expected error on a logarithmic scale, with three buckets to an octave.

    Both pixel coders choose a residual's models by this bucket.
    """
    octaves = 0
    while size >= len(_BUCKET_OF_SMALL):
        octaves, size = octaves + 1, size >> 1
    return signed(_BUCKET_OF_SMALL[np.uint64(size)]) + 3 * octaves


@kernel(inline=True)
def read_at(array: Array, at: int) -> int:
    """Return `array[at]` as a signed integer, skipping numba's check for a negative index."""
    return signed(array[np.uint64(at)])


@kernel(inline=True)
def code_signed(coder: RangeCoder, models: int, shift: int, value: int) -> int:
    """Code a signed integer as whether it is 0, then its sign, and then its magnitude."""
    if not code_bit(coder, models, value != 0):
        return 0
    negative = code_bit(coder, models + 1, value < 0)
    size = _code_magnitude(coder, models + 2, shift, abs(value) - 1) + 1
    return -size if negative else size


@kernel(inline=True)
def _code_magnitude(coder: RangeCoder, models: int, shift: int, value: int) -> int:
    """Code a non-negative integer in a Golomb code: `value >> shift` in unary, then the rest."""
    quotient = 0
    while quotient < _UNARY and code_bit(coder, models + quotient, value >> shift > quotient):
        quotient += 1
    if quotient == _UNARY:
        quotient += code_gamma(coder, (value >> shift) - _UNARY + 1, signed(_LONGEST)) - 1
    for place in range(shift - 1, -1, -1):
        bit = value >> place & 1 == 1
        if place == shift - 1:
            bit = code_bit(coder, models + _UNARY + (quotient > 0), bit)
        else:
            bit = code_with_probability(coder, _HALF, bit)
        quotient = 2 * quotient + bit
    return quotient


@kernel
def code_gamma(coder: RangeCoder, value: int, longest: int) -> int:
    """Code a positive integer in Elias's gamma code, with up to `longest` bits after its first."""
    length = signed(0)
    while length < longest and code_with_probability(coder, _HALF, value >> length > 1):
        length += 1
    return code_raw_bits(coder, signed(1), length, value)


@kernel(inline=True)
def code_raw_bits(coder: RangeCoder, number: int, count: int, value: int) -> int:
    """Code the lowest `count` bits of `value` with no model, and append them to `number`."""
    for place in range(count - 1, -1, -1):
        number = 2 * number + code_with_probability(coder, _HALF, value >> place & 1 == 1)
    return number


@kernel
def code_low_bits(coder: RangeCoder, count: int, numbers: Array) -> None:
    """Code the lowest `count` bits of each number with no model. Decoding fills `numbers`."""
    for at in range(len(numbers)):
        numbers[at] = code_raw_bits(coder, signed(0), count, numbers[at])


@kernel
def code_numbers(coder: RangeCoder, models: int, numbers: Array) -> None:
    """Code signed 64-bit integers, each as its bit length in unary followed by its bits.

    Decoding fills `numbers`.
    """
    for at in range(len(numbers)):
        # The zigzag code maps 0, −1, 1, −2 … to 0, 1, 2, 3 …
        folded = numbers[at] << 1 ^ numbers[at] >> 63
        length = signed(0)
        while length < NUMBER_MODELS and code_bit(coder, models + length, folded >> length != 0):
            length += 1
        folded = code_raw_bits(coder, signed(length > 0), length - 1, folded)
        numbers[at] = (folded >> 1 & _ALL_BUT_SIGN) ^ -(folded & 1)


# A stream has models for each family of numbers, followed by those for the photo coder's blocks.
FIRST_CLASS_MODEL = len(NumberFamily) * NUMBER_MODELS
_MODELS = FIRST_CLASS_MODEL + MAX_CLASSES**3


def encode_stream(write: Callable[[RangeCoder], object], room: int) -> bytes:
    """Call `write` with a new encoder, and return the bytes that it coded.

    `room` is a guess at their number. If it proves too small, `write` is called again with a larger
    buffer.
    """
    while True:
        coder = start_writing(room)
        write(coder)
        low, _, position = coder.state.tolist()
        if position <= room:
            return coder.data[:position].tobytes() + int(low).to_bytes(4)
        room *= 4


def start_writing(room: int) -> RangeCoder:
    """Return an encoder for a tile's stream. Any bytes beyond the first `room` are dropped."""
    state = np.array([0, 2**32 - 1, 0], np.int64)
    return RangeCoder(True, np.empty(room, np.uint8), state, new_models(_MODELS))


def start_reading(data: bytes) -> RangeCoder:
    """Return a decoder for a tile's range-coded stream."""
    state = np.array([int.from_bytes(data[:4].ljust(4, b"\0")), 2**32 - 1, 4], np.int64)
    return RangeCoder(False, np.frombuffer(bytearray(data), np.uint8), state, new_models(_MODELS))


def write_numbers(coder: RangeCoder, family: NumberFamily, numbers: ArrayLike) -> None:
    """Encode integers with the adaptive models that are kept for their kind of number."""
    code_numbers(coder, family * NUMBER_MODELS, np.array(numbers, np.int64).reshape(-1))


def read_numbers(coder: RangeCoder, family: NumberFamily, count: int) -> Array:
    """Decode `count` integers with the adaptive models that are kept for their kind of number."""
    numbers = np.zeros(count, np.int64)
    code_numbers(coder, family * NUMBER_MODELS, numbers)
    return numbers


def read_field(coder: RangeCoder, lowest: int = -(2**63), highest: int = 2**63 - 1) -> int:
    """Read one integer, and raise `InputError` if it is outside the allowed range."""
    number = int(read_numbers(coder, NumberFamily.FIELD, 1)[0])
    if not lowest <= number <= highest:
        raise damaged_tile()
    return number


def damaged_tile() -> InputError:
    return InputError("a tile is damaged; get a good copy")
