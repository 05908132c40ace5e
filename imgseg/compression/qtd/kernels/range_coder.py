"""An adaptive binary range coder, and whole numbers in terms of its bits.

One set of functions serves both directions. Each takes the value to encode and returns it or,
when decoding, ignores it and returns what it read.
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed

_LOW, _RANGE, _POSITION = range(3)  # When decoding, the first holds the code less the low end.
_EVEN = signed(1 << 15)  # A chance of one half, in 16 bits.
# A model moves by 1/2 of the way at first, and ever less as it counts up to 255 uses.
_RATES = np.array([(uses + 2).bit_length() - 1 for uses in range(256)], np.uint8)
_UNARY = 10  # Beyond this, the quotient of a magnitude is coded by its bit length.
_LONGEST = 17
SIGNED_MODELS = _UNARY + 4  # Zero, sign, the quotient's, and two for the first remainder bit.
NUMBER_MODELS = 64
_ALL_BUT_SIGN = 2**63 - 1


class Coder(NamedTuple):
    encoding: bool
    data: Array
    state: Array
    models: Array  # Each is its chance of a 0 bit, times 256, plus its count of uses.


def start_coder(data: Array, models: int, *, encoding: bool) -> Coder:
    """`data` is the room to write in, or the bytes to read."""
    code = int.from_bytes(data[:4].tobytes().ljust(4, b"\0"))
    state = [0, 2**32 - 1, 0] if encoding else [code, 2**32 - 1, 4]
    return Coder(encoding, data, np.array(state, np.int64), new_models(models))


def new_models(count: int) -> Array:
    return np.full(count, _EVEN << 8, np.int32)


def finish_encoding(coder: Coder) -> bytes | None:
    """The coded bytes, or None if they did not fit."""
    low, _, position = coder.state.tolist()
    return None if position > len(coder.data) else coder.data[:position].tobytes() + low.to_bytes(4)


def consumed_exactly(coder: Coder) -> bool:
    return bool(coder.state[_POSITION] == len(coder.data) and coder.state[_LOW] == 0)


@kernel(inline=True)
def code_bit(coder: Coder, model: int, bit: bool) -> bool:
    """Code a bit with the chance that its model holds, and move that chance toward it."""
    packed = coder.models[np.uint64(model)]
    chance, uses = packed >> 8, packed & 255
    bit = code_with_chance(coder, chance, bit)
    chance += ((32 if bit else 65535) - chance) >> _RATES[np.uint64(uses)]
    coder.models[np.uint64(model)] = chance << 8 | min(uses + 1, 255)
    return bit


@kernel(inline=True)
def code_with_chance(coder: Coder, chance: int, bit: bool) -> bool:
    """Narrow the range to a bit whose chance of being 0 is `chance` in 65536."""
    state = coder.state
    low, size = state[_LOW], state[_RANGE]
    split = (size >> 16) * chance
    if coder.encoding:  # Masks, since a branch on the bit would often be mispredicted.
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
    """Pass on a carry, and move bytes out or in until the range has 24 bits again."""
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
def code_signed(coder: Coder, models: int, shift: int, value: int) -> int:
    """Any whole number: whether it is 0, its sign, and then its magnitude."""
    if not code_bit(coder, models, value != 0):
        return 0
    negative = code_bit(coder, models + 1, value < 0)
    size = _code_magnitude(coder, models + 2, shift, abs(value) - 1) + 1
    return -size if negative else size


@kernel(inline=True)
def _code_magnitude(coder: Coder, models: int, shift: int, value: int) -> int:
    """A number from 0, as in a Golomb code: `value >> shift` in unary, then the remainder."""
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
            bit = code_with_chance(coder, _EVEN, bit)
        quotient = 2 * quotient + bit
    return quotient


@kernel
def code_gamma(coder: Coder, value: int, longest: int) -> int:
    """A number from 1, in Elias's gamma code, with at most `longest` bits after its first."""
    length = signed(0)
    while length < longest and code_with_chance(coder, _EVEN, value >> length > 1):
        length += 1
    return code_even_bits(coder, signed(1), length, value)


@kernel(inline=True)
def code_even_bits(coder: Coder, number: int, count: int, value: int) -> int:
    """`number` with the lowest `count` bits of `value` appended."""
    for place in range(count - 1, -1, -1):
        number = 2 * number + code_with_chance(coder, _EVEN, value >> place & 1 == 1)
    return number


@kernel
def code_low_bits(coder: Coder, count: int, numbers: Array) -> None:
    """The lowest `count` bits of each number, in place."""
    for at in range(len(numbers)):
        numbers[at] = code_even_bits(coder, signed(0), count, numbers[at])


@kernel
def code_numbers(coder: Coder, models: int, numbers: Array) -> None:
    """Any 64-bit numbers, in place: each one's length in unary, and then its bits."""
    for at in range(len(numbers)):
        folded = numbers[at] << 1 ^ numbers[at] >> 63  # 0, −1, 1, −2 … become 0, 1, 2, 3 …
        length = signed(0)
        while length < NUMBER_MODELS and code_bit(coder, models + length, folded >> length != 0):
            length += 1
        folded = code_even_bits(coder, signed(length > 0), length - 1, folded)
        numbers[at] = (folded >> 1 & _ALL_BUT_SIGN) ^ -(folded & 1)
