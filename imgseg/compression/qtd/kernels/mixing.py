"""Codes a number bit by bit, each with a chance on which three contexts have a say.

Every context holds a logit for every bit. They add up, and each then takes a step down the
gradient of the bit's cost: logistic regression, learnt as the tile goes by, in integers.
"""

from typing import NamedTuple

import numpy as np

from imgseg.compression.qtd.kernels.range_coder import (
    Coder,
    code_even_bits,
    code_gamma,
    code_with_chance,
)
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed

# The bits of a number. The unary ones alternate between its signs.
_ZERO, _SIGN, _UNARY, _REMAINDER, NODES = 0, 1, 2, 14, 16
_UNARY_NODES, _UNARY_BITS, _LONGEST = 6, 12, 31
_STEEPEST = 704  # In 64ths of a nat. Here a chance is within 1/65536 of certain.


def _chances() -> Array:
    """The logistic function, by a recurrence that gives the same on every machine."""
    odds, upper = 1 << 32, []
    for _ in range(_STEEPEST):
        upper.append((1 << 48) // ((1 << 32) + odds))
        odds -= odds >> 6
    return np.array([65536 - chance for chance in upper[::-1]] + upper, np.uint16)


_CHANCES = _chances()


class Mix(NamedTuple):
    logits: Array  # In 65536ths of a nat.
    contexts: tuple[int, int, int]  # Where the logits of each start.
    rate: int  # Of learning, in 1024ths.


@kernel(inline=True)
def _code_mixed(coder: Coder, mix: Mix, node: int, bit: bool) -> bool:
    """Code a bit by the sum of its logits, and move them all toward it."""
    logits, (first, second, third) = mix.logits, mix.contexts
    a, b, c = np.uint64(first + node), np.uint64(second + node), np.uint64(third + node)
    held = signed(logits[a]), signed(logits[b]), signed(logits[c])
    total = held[0] + held[1] + held[2] >> 10
    chance = signed(_CHANCES[np.uint64(min(max(total, -_STEEPEST), _STEEPEST - 1) + _STEEPEST)])
    bit = code_with_chance(coder, chance, bit)
    step = (65536 - 65536 * bit - chance) * mix.rate + 512 >> 10
    logits[a], logits[b], logits[c] = held[0] + step, held[1] + step, held[2] + step
    return bit


@kernel(inline=True)
def code_residual(coder: Coder, mix: Mix, shift: int, value: int) -> int:
    """Whether a number is 0, its sign, and its magnitude as in a Golomb code."""
    if not _code_mixed(coder, mix, signed(_ZERO), value != 0):
        return 0
    negative = _code_mixed(coder, mix, signed(_SIGN), value < 0)
    rest, number = abs(value) - 1, signed(0)
    while number < _UNARY_BITS:
        node = _UNARY + 2 * min(number, _UNARY_NODES - 1) + negative
        if not _code_mixed(coder, mix, node, rest >> shift > number):
            break
        number += 1
    if number == _UNARY_BITS:
        number += code_gamma(coder, (rest >> shift) - _UNARY_BITS + 1, signed(_LONGEST)) - 1
    if shift:
        bit = _code_mixed(coder, mix, _REMAINDER + (number > 0), rest >> shift - 1 & 1 == 1)
        number = code_even_bits(coder, 2 * number + bit, shift - 1, rest)
    return (number + 1) * (1 - 2 * negative)
