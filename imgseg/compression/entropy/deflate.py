"""Compresses scanlines to a zlib stream, with libdeflate or with an encoder for long runs.

Like Zopfli, our encoder parses the data optimally, splits it into blocks, and parses each block
again at its own symbol costs. It is written by hand because its time grows with the number of runs,
not of bytes. On screenshots it is both smaller and faster than libdeflate's highest level, and
within 1% of Zopfli at several times the speed. On photos and icons it gains little and is slower,
so `deflate_at` gives those to libdeflate. docs/benchmarks.md has the figures.
"""

import zlib
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from imgseg.compression.entropy.huffman import (
    DISTANCE_SYMBOL,
    END_OF_BLOCK,
    EXTRA_BITS,
    FIRST_DISTANCE,
    FIRST_LENGTH,
    LENGTH_SYMBOL,
    SYMBOLS,
    WINDOW,
    BitFields,
    best_code,
    block_fields,
    join_fields,
    pack_bits,
)
from imgseg.compression.entropy.lz77 import (
    Lz77Tokens,
    RunMatches,
    TokenCosts,
    cheapest_tokens,
    find_matches,
)
from imgseg.io.png.writing import libdeflate
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.threads import parallel_map, spans

_LEVELS = (4, 6, 7, 10, 10, 11, 12, 12, 12, 12)  # libdeflate's level at each effort from 1 to 10.
# Our encoder gains on data with long matches, and its time grows with the number of runs. So it is
# used only if libdeflate's level 1 shrinks the data to the share that is listed here for each
# effort, and if at most `_MOST_RUNS` of the bytes start a run.
_MOST_LEFT = (0, 0, 0.04, 0.11, 0.15, 0.2, 0.3, 1, 1, 1)
_MOST_RUNS = 1 / 3
_FEW_RUNS = 20_000  # With at most this many runs, our encoder is quick enough on any data.
# On at most `_FEW_BYTES`, as of an icon, libdeflate's highest level is quick, so it is used from
# `_THOROUGH_EFFORT` up. Our encoder takes several times as long there to save about 1%, so it is
# tried as well only from `_BOTH_EFFORT` up.
_FEW_BYTES = 100_000
_THOROUGH_EFFORT, _BOTH_EFFORT = 3, 7

_PART_BYTES = 1 << 21  # Each thread encodes this many bytes at a time.
_ZLIB_HEADER = b"\x78\xda"
# The most positions that are tried as block boundaries, and the fewest symbols between two.
_CUTS, _FINEST_CUT = 128, 64
# The estimated bits of a block's header: a fixed part, and a part for each symbol in use.
_HEADER_BITS, _HEADER_BITS_A_SYMBOL = 100, 4.5
# The least length and the least distance that each symbol stands for.
_LENGTH_BASE = np.searchsorted(LENGTH_SYMBOL[3:], np.arange(29)) + 3
_DISTANCE_BASE = np.searchsorted(DISTANCE_SYMBOL[1:], np.arange(30)) + 1


def deflate_at(effort: int, lines: Array) -> bytes:
    """Compress scanlines to a zlib stream, with whichever deflate encoder suits them.

    `lines` has a row of bytes for each scanline. `effort` is from 1 (fastest) to 10 (smallest).
    """
    if lines.size <= _FEW_BYTES and effort >= _THOROUGH_EFFORT:
        stream = libdeflate(lines, _LEVELS[-1])
        if effort < _BOTH_EFFORT:
            return stream
        return min(stream, deflate_runs(lines, effort // 2), key=len)
    runs = np.count_nonzero(lines[:, 1:] != lines[:, :-1])
    if _MOST_LEFT[effort - 1] and runs <= max(_MOST_RUNS * lines.size, _FEW_RUNS):
        quick = libdeflate(lines, 1)  # Unlike ours, it can store incompressible data.
        if runs <= _FEW_RUNS or len(quick) <= _MOST_LEFT[effort - 1] * lines.size:
            return min(deflate_runs(lines, effort // 2), quick, key=len)
    return libdeflate(lines, _LEVELS[effort - 1])


class _SymbolStream(NamedTuple):
    """Tokens written as deflate's symbols: one for a literal, and two for a match."""

    symbols: Array
    extras: Array
    places: Array  # Where each symbol's token starts in the data.

    def counts(self) -> Array:
        return np.bincount(self.symbols, minlength=SYMBOLS)


def deflate_runs(lines: Array, passes: int) -> bytes:
    """Compress the bytes of `lines` to a zlib stream with this module's own encoder.

    `passes` is how often each block is parsed. More passes give a slightly shorter stream.
    """
    data = frozen(lines).reshape(-1)

    def encode(part: slice) -> BitFields:
        history = min(part.start, WINDOW)
        matches = find_matches(data[part.start - history : part.stop], lines.shape[1])
        return _blocks(matches, history, passes, final=part.stop == len(data))

    fields = join_fields(*parallel_map(encode, spans(len(data), _PART_BYTES)))
    return _ZLIB_HEADER + pack_bits(fields) + zlib.adler32(data.data).to_bytes(4)


def _blocks(matches: RunMatches, start: int, passes: int, final: bool) -> BitFields:
    """Encode the data from byte `start` as deflate blocks, and return their bits.

    Each block is parsed `passes` times, at the symbol costs of its previous parse, and the shortest
    is kept. `final` says that the stream ends with these blocks.
    """
    size = len(matches.data)
    rough = _parse(matches, start, size, _first_counts(matches))
    blocks = []
    for first, last in pairwise(_block_ends(rough)):
        begin, end = int(rough.places[first]), int(rough.places[last])
        counts, tries = np.bincount(rough.symbols[first:last], minlength=SYMBOLS), []
        for _ in range(passes):
            stream = _parse(matches, begin, end, counts)
            counts = stream.counts()
            code = best_code(counts)
            tries.append((code.bits(counts), code, stream))
        _, code, stream = min(tries, key=lambda each: each[0])
        blocks.append(block_fields(code, stream.symbols, stream.extras, final and end == size))
    return join_fields(*blocks)


def _first_counts(matches: RunMatches) -> Array:
    """Guess the symbol counts that price the first parse.

    The guess is a literal for every eighth run of equal bytes, and a match for every fifth.
    """
    runs = len(matches.starts)
    counts = np.full(SYMBOLS, runs / 5 / 30)
    counts[:END_OF_BLOCK] = np.bincount(matches.data[matches.starts[:-1]], minlength=256) / 8
    return counts


def _parse(matches: RunMatches, start: int, stop: int, counts: Array) -> _SymbolStream:
    """Parse a block optimally, pricing each symbol by its frequency in `counts`."""
    shares = [part / part.sum() for part in np.split(counts + 0.5, [FIRST_DISTANCE])]
    bits = (np.maximum(-np.log2(np.concatenate(shares)), 1) + EXTRA_BITS).astype(np.float32)
    costs = TokenCosts(
        bits, bits[FIRST_LENGTH:][LENGTH_SYMBOL], bits[FIRST_DISTANCE:][DISTANCE_SYMBOL]
    )
    return _as_symbols(cheapest_tokens(matches, start, stop, costs), matches.data, start, stop)


def _as_symbols(tokens: Lz77Tokens, data: Array, start: int, stop: int) -> _SymbolStream:
    """Convert tokens to deflate's symbols and extra bits, ending with the end-of-block symbol."""
    lengths, distances = tokens
    places, is_match = start + np.cumsum(lengths) - lengths, distances > 0
    length, distance = LENGTH_SYMBOL[lengths], DISTANCE_SYMBOL[distances]
    symbols = [np.where(is_match, FIRST_LENGTH + length, data[places]), FIRST_DISTANCE + distance]
    extras = [is_match * (lengths - _LENGTH_BASE[length]), distances - _DISTANCE_BASE[distance]]
    used = np.column_stack([np.ones_like(is_match), is_match])
    return _SymbolStream(
        np.append(np.column_stack(symbols)[used], END_OF_BLOCK),
        np.append(np.column_stack(extras)[used], 0),
        np.append(places.repeat(1 + is_match), stop),
    )


def _block_ends(stream: _SymbolStream) -> list[int]:
    """Choose the block boundaries that minimise entropy plus header bits, by dynamic programming.

    They are returned as positions in the symbol stream, including the first and the last.
    """
    symbols = stream.symbols
    cuts = np.linspace(0, len(symbols) - 1, min(_CUTS, len(symbols) // _FINEST_CUT + 2)).astype(int)
    cuts -= symbols[cuts] >= FIRST_DISTANCE
    parts = [np.bincount(symbols[a:b], minlength=SYMBOLS) for a, b in pairwise([0, *cuts])]
    before = np.cumsum(parts, axis=0, dtype=np.float32)
    used = before[-1] > 0
    # An alphabet's entropy in bits is n log n of its total count, minus n log n of each symbol's.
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
