"""The strings that an LZW coder knows, as a tree of codes, and the bits that it has written."""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel

CODES = 4096
NONE = -1


class Dictionary(NamedTuple):
    """A code is its parent's string and one more symbol. A single symbol is its own code."""

    children: Array  # CODES × symbols: the code that each symbol leads to, or 0.
    parent: Array
    symbol: Array
    first_child: Array
    next_sibling: Array
    reach: Array  # By how many symbols the string can at most be extended.


class Bits(NamedTuple):
    data: Array
    length: Array  # One number: how many bits are written.


def empty_dictionary(depth: int) -> Dictionary:
    """For symbols of `depth` bits."""
    parent, child, sibling = np.full((3, CODES), NONE, np.int16)
    children, reach = np.zeros((CODES, 1 << depth), np.int16), np.zeros(CODES, np.int16)
    return Dictionary(children, parent, np.arange(CODES, dtype=np.int16), child, sibling, reach)


@kernel(inline=True)
def add_string(known: Dictionary, code: int, parent: int, symbol: int) -> None:
    """Give `code` to the string of `parent` followed by `symbol`, unless that has one."""
    known.parent[code], known.symbol[code] = parent, symbol
    if known.children[parent, symbol]:
        return
    known.children[parent, symbol] = code
    known.next_sibling[code], known.first_child[parent] = known.first_child[parent], code
    known.first_child[code], known.reach[code] = NONE, 0
    reach = 1
    while parent != NONE and known.reach[parent] < reach:
        known.reach[parent] = reach
        parent, reach = known.parent[parent], reach + 1


@kernel(inline=True)
def forget_strings(known: Dictionary, count: int) -> None:
    """Go back to single symbols, from `count` codes."""
    symbols = known.children.shape[1]
    for code in range(symbols + 2, count):
        known.children[known.parent[code], known.symbol[code]] = 0
    for code in range(symbols):
        known.first_child[code], known.reach[code] = NONE, 0


@kernel(inline=True)
def write_code(bits: Bits, code: int, count: int) -> None:
    """Append a code, in as many bits as `count` codes need, the lowest first."""
    width = 3
    while 1 << width < count:
        width += 1
    at, shifted = bits.length[0] >> 3, code << (bits.length[0] & 7)
    bits.data[at] |= shifted & 255
    bits.data[at + 1], bits.data[at + 2] = shifted >> 8 & 255, shifted >> 16
    bits.length[0] += width
