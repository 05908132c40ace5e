"""Bytes to a zlib stream: parse, cut into blocks, and parse each again at its own prices."""

import zlib
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from imgseg.compression.entropy.huffman import (
    END_OF_BLOCK,
    EXTRA_BITS,
    FIRST_DISTANCE,
    FIRST_LENGTH,
    SYMBOLS,
    Fields,
    best_code,
    block_fields,
    joined,
    packed,
)
from imgseg.compression.entropy.matches import (
    WINDOW,
    Costs,
    Matches,
    Tokens,
    cheapest_tokens,
    find_matches,
)
from imgseg.compression.entropy.symbols import DISTANCE_SYMBOL, LENGTH_SYMBOL
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.threads import parallel_map, spans

_PART_BYTES = 1 << 21  # A thread's share.
_ZLIB_HEADER = b"\x78\xda"
_CUTS, _FINEST_CUT = 128, 64  # The most places tried for the end of a block, and symbols between.
_HEADER_BITS, _HEADER_BITS_A_SYMBOL = 100, 4.5  # About what a block's header takes.
_LENGTH_BASE = np.searchsorted(LENGTH_SYMBOL[3:], np.arange(29)) + 3
_DISTANCE_BASE = np.searchsorted(DISTANCE_SYMBOL[1:], np.arange(30)) + 1


class _Spelling(NamedTuple):
    """Tokens as deflate's symbols: one for a literal, and two for a match."""

    symbols: Array
    extras: Array
    places: Array  # Where each symbol's token starts in the data.

    def counts(self) -> Array:
        return np.bincount(self.symbols, minlength=SYMBOLS)


def deflate_runs(lines: Array, passes: int) -> bytes:
    """A zlib stream of the bytes of `lines`. More `passes` give a slightly shorter one."""
    data = frozen(lines).reshape(-1)

    def encode(part: slice) -> Fields:
        history = min(part.start, WINDOW)
        matches = find_matches(data[part.start - history : part.stop], lines.shape[1])
        return _blocks(matches, history, passes, final=part.stop == len(data))

    fields = joined(*parallel_map(encode, spans(len(data), _PART_BYTES)))
    return _ZLIB_HEADER + packed(fields) + zlib.adler32(data.data).to_bytes(4)


def _blocks(matches: Matches, start: int, passes: int, final: bool) -> Fields:
    size = len(matches.data)
    rough = _spell(matches, start, size, _first_counts(matches))
    blocks = []
    for first, last in pairwise(_block_ends(rough)):
        begin, end = int(rough.places[first]), int(rough.places[last])
        counts, tries = np.bincount(rough.symbols[first:last], minlength=SYMBOLS), []
        for _ in range(passes):
            spelling = _spell(matches, begin, end, counts)
            counts = spelling.counts()
            code = best_code(counts)
            tries.append((code.bits(counts), code, spelling))
        _, code, spelling = min(tries, key=lambda each: each[0])
        blocks.append(block_fields(code, spelling.symbols, spelling.extras, final and end == size))
    return joined(*blocks)


def _first_counts(matches: Matches) -> Array:
    """A guess: a literal for every eighth run, and a match of any kind for every fifth."""
    runs = len(matches.starts)
    counts = np.full(SYMBOLS, runs / 5 / 30)
    counts[:END_OF_BLOCK] = np.bincount(matches.data[matches.starts[:-1]], minlength=256) / 8
    return counts


def _spell(matches: Matches, start: int, stop: int, counts: Array) -> _Spelling:
    """The cheapest symbols for a block, if each costs what its share of `counts` implies."""
    shares = [part / part.sum() for part in np.split(counts + 0.5, [FIRST_DISTANCE])]
    bits = (np.maximum(-np.log2(np.concatenate(shares)), 1) + EXTRA_BITS).astype(np.float32)
    costs = Costs(bits, bits[FIRST_LENGTH:][LENGTH_SYMBOL], bits[FIRST_DISTANCE:][DISTANCE_SYMBOL])
    return _as_symbols(cheapest_tokens(matches, start, stop, costs), matches.data, start, stop)


def _as_symbols(tokens: Tokens, data: Array, start: int, stop: int) -> _Spelling:
    lengths, distances = tokens
    places, is_match = start + np.cumsum(lengths) - lengths, distances > 0
    length, distance = LENGTH_SYMBOL[lengths], DISTANCE_SYMBOL[distances]
    symbols = [np.where(is_match, FIRST_LENGTH + length, data[places]), FIRST_DISTANCE + distance]
    extras = [is_match * (lengths - _LENGTH_BASE[length]), distances - _DISTANCE_BASE[distance]]
    used = np.column_stack([np.ones_like(is_match), is_match])
    return _Spelling(
        np.append(np.column_stack(symbols)[used], END_OF_BLOCK),
        np.append(np.column_stack(extras)[used], 0),
        np.append(places.repeat(1 + is_match), stop),
    )


def _block_ends(spelling: _Spelling) -> list[int]:
    """The symbols at which to start new codes for the least entropy plus headers, and the last."""
    symbols = spelling.symbols
    cuts = np.linspace(0, len(symbols) - 1, min(_CUTS, len(symbols) // _FINEST_CUT + 2)).astype(int)
    cuts -= symbols[cuts] >= FIRST_DISTANCE
    parts = [np.bincount(symbols[a:b], minlength=SYMBOLS) for a, b in pairwise([0, *cuts])]
    before = np.cumsum(parts, axis=0, dtype=np.float32)
    used = before[-1] > 0
    # Entropy is n log n of each alphabet's total, less n log n of each of its symbols.
    totals = np.add.reduceat(before, [0, FIRST_DISTANCE], axis=1)
    before = np.column_stack([totals, before[:, used]])
    signs = np.repeat(np.array([1, -1], np.float32), [2, used.sum()])
    least, ends = [0.0], [[0]]
    for end in range(1, len(cuts)):
        counts = before[end] - before[:end]
        terms = signs * counts * np.log2(np.maximum(counts, 1))
        terms += np.float32(_HEADER_BITS_A_SYMBOL) * (counts > 0)
        bits = terms.sum(axis=1) + least + _HEADER_BITS
        least.append(bits.min())
        ends.append([*ends[bits.argmin()], int(cuts[end])])
    return ends[-1]
