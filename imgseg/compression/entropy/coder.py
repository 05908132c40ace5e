"""Codes pixels as GIF does, and tells which indices it chose for them."""

from typing import NamedTuple

import numpy as np

from imgseg.compression.entropy.dictionary import (
    CODES,
    NONE,
    Bits,
    Dictionary,
    add_string,
    empty_dictionary,
    forget_strings,
    write_code,
)
from imgseg.compression.entropy.strings import (
    Choices,
    Freedom,
    Stack,
    best_string,
    empty_stack,
    pass_on_error,
)
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel

_WINDOW = 256  # Codes over which a full dictionary shows whether it still suits the picture.
_BLOCK = 255
_MOST_CUT = 8  # A string may be cut by so many pixels,
_CUT_GAIN = 1.3  # if two strings then reach this much further. A cut wastes a code's place.


class Coded(NamedTuple):
    indices: Array  # Flat.
    data: bytes  # The code size and the sub-blocks, as they stand in a GIF.


def encode(
    choices: Choices, freedom: Freedom | None = None, look_ahead: bool = False, symbols: int = 0
) -> Coded:
    """With `look_ahead`, a string ends early where that lets the next one go much further.

    Without it, coding the chosen indices again, with no choice or freedom but as many `symbols`,
    gives the same codes.
    """
    choices = Choices(*(frozen(each, np.uint8).ravel() for each in choices))
    symbols = len(freedom.entries) if freedom else symbols or int(np.max(choices)) + 1
    depth = max((symbols - 1).bit_length(), 2)
    indices = np.empty(len(choices.first), np.uint8)
    bits = Bits(np.zeros(2 * len(indices) + 8, np.uint8), np.zeros(1, np.int64))
    _encode(empty_dictionary(depth), choices, freedom, look_ahead, empty_stack(), indices, bits)
    stream = bits.data[: -(-int(bits.length[0]) // 8)].tobytes()
    blocks = (stream[at : at + _BLOCK] for at in range(0, len(stream), _BLOCK))
    return Coded(indices, bytes([depth]) + b"".join(bytes([len(b)]) + b for b in blocks) + b"\0")


@kernel
def _encode(
    known: Dictionary,
    choices: Choices,
    freedom: Freedom | None,
    look_ahead: bool,
    stack: Stack,
    indices: Array,
    bits: Bits,
) -> None:
    """Write the best string at each place. Start afresh once a full dictionary stops paying."""
    clear = known.children.shape[1]
    count, pending, was_cut, at = clear + 2, NONE, False, 0
    write_code(bits, clear, count)
    start_at = start_bits = window_at = window_codes = 0
    while at < len(indices):
        code, length = best_string(known, choices, freedom, at, 0, stack)
        is_cut = False
        if look_ahead and length > 2:
            code, shorter = _cut_short(known, choices, at, code, length, stack)
            is_cut, length = shorter < length, shorter
        string = code
        for place in range(at + length - 1, at - 1, -1):
            indices[place], string = known.symbol[string], known.parent[string]
        if pending != NONE and known.children[pending, indices[at]] and not was_cut:
            # The last string can take this pixel in for nothing.
            code, length, is_cut = known.children[pending, indices[at]], 1, False
        elif pending != NONE:
            write_code(bits, pending, count)
            if count < CODES:
                add_string(known, count, pending, indices[at])
                count, window_at = count + 1, at
            else:
                window_codes += 1
            if window_codes == _WINDOW:
                # A new dictionary would do about as well as this one has over its whole life.
                recent = 12 * _WINDOW / (at - window_at)
                stale = recent > (bits.length[0] - start_bits) / (at - start_at)
                window_at, window_codes = at, 0
                if stale:
                    write_code(bits, clear, count)
                    forget_strings(known, count)
                    count, start_at, start_bits = clear + 2, at, bits.length[0]
                    code, length, is_cut = indices[at], 1, False
        if freedom is not None:
            for place in range(at, at + length):
                pass_on_error(freedom, place, indices[place])
        pending, was_cut, at = code, is_cut, at + length
    write_code(bits, pending, count)
    write_code(bits, clear + 1, min(count + 1, CODES))


@kernel
def _cut_short(
    known: Dictionary,
    choices: Choices,
    at: int,
    code: int,
    length: int,
    stack: Stack,
) -> tuple[int, int]:
    """The code and length of the string, or of a prefix after which the next goes much further."""
    if at + length == len(choices.first):
        return code, length
    _, following = best_string(known, choices, None, at + length, 0, stack)
    furthest = int(_CUT_GAIN * (length + following)) + 1
    prefix, full = code, length
    for shorter in range(full - 1, max(full - _MOST_CUT, 1) - 1, -1):
        prefix, needed = known.parent[prefix], min(furthest - shorter, CODES)
        _, following = best_string(known, choices, None, at + shorter, needed, stack)
        if following:
            code, length, furthest = prefix, shorter, shorter + following
    return code, length
