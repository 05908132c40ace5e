"""Deflate's blocks: Huffman codes for some tokens, and their bits (RFC 1951, section 3.2)."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from imgseg.compression.entropy.symbols import DISTANCE_EXTRA, LENGTH_EXTRA
from imgseg.runtime.arrays import Array

END_OF_BLOCK, FIRST_LENGTH, FIRST_DISTANCE, SYMBOLS = 256, 257, 286, 316
EXTRA_BITS = np.concatenate([np.zeros(FIRST_LENGTH, int), LENGTH_EXTRA, DISTANCE_EXTRA])

_LONGEST_CODE, _LONGEST_HEADER_CODE = 15, 7
_HEADER_ORDER = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15]
_REPEAT, _FEW_ZEROS, _MANY_ZEROS = 16, 17, 18
_HEADER_EXTRA = np.array([0] * 16 + [2, 3, 7])
_FIXED_WIDTHS = np.repeat([8, 9, 7, 8], [144, 112, 24, 8])


class Fields(NamedTuple):
    """Numbers to be written one after another, each from its lowest bit."""

    values: Array
    widths: Array


class Code(NamedTuple):
    """Literals and lengths, and then distances, in one table of `SYMBOLS` rows."""

    words: Fields
    header: Fields  # All of the block's header but its first bit.

    def bits(self, counts: Array) -> int:
        return int(self.header.widths.sum() + counts @ (self.words.widths + EXTRA_BITS))


def joined(*parts: Fields) -> Fields:
    return Fields(*map(np.concatenate, zip(*parts, strict=True)))


def best_code(counts: Array) -> Code:
    """The cheapest code for a block whose symbols occur this often, its header included."""
    return min(
        _fitted(counts), _fitted(_evened(counts)), _FIXED, key=lambda code: code.bits(counts)
    )


def block_fields(code: Code, symbols: Array, extras: Array, final: bool) -> Fields:
    values, widths = code.words.values[symbols], code.words.widths[symbols]
    body = Fields(values | extras << widths, widths + EXTRA_BITS[symbols])
    return joined(Fields(np.array([int(final)]), np.array([1])), code.header, body)


def packed(fields: Fields) -> bytes:
    """Fields of up to 28 bits as bytes."""
    ends = np.cumsum(fields.widths)
    starts, size = ends - fields.widths, -(-int(ends[-1]) // 8)
    shifted = fields.values << starts % 32
    # Fields do not overlap, so their sum is their union. Floats hold 32 bits exactly.
    words = np.bincount(starts // 32, shifted & 0xFFFFFFFF, size // 4 + 2)
    words += np.bincount(starts // 32 + 1, shifted >> 32, len(words))
    return words.astype("<u4").tobytes()[:size]


def _fitted(counts: Array) -> Code:
    lengths, distances = (
        _widths(part, _LONGEST_CODE) for part in np.split(counts, [FIRST_DISTANCE])
    )
    return Code(joined(_words(lengths), _words(distances)), _header(lengths, distances))


def _evened(counts: Array) -> Array:
    """Stretches of literals with like counts get one count, so that the header can repeat it."""
    evened, start, total = counts.astype(float), 0, 0
    for end, count in enumerate([*counts[:END_OF_BLOCK].tolist(), 0]):
        mean = total / max(end - start, 1)
        unlike = (count == 0) != (mean == 0) or (count - mean) ** 2 > 2 * (count + mean)
        if end > start and (unlike or end == END_OF_BLOCK):
            if end - start > 3:
                evened[start:end] = mean
            start, total = end, 0
        total += count
    return evened


def _widths(counts: Array, longest: int) -> Array:
    """Optimal code lengths of at most `longest`, by Larmore and Hirschberg's package-merge."""
    order = np.argsort(counts, kind="stable")[-max(int(np.count_nonzero(counts)), 2) :]
    leaves = merged = counts[order]
    levels = [np.ones(len(leaves), bool)]  # Whether each item of a level's list is a leaf.
    for _ in range(longest - 1):
        merged = np.concatenate([leaves, merged[:-1:2] + merged[1::2]])
        levels.append(merged.argsort(kind="stable") < len(leaves))
        merged.sort()
    widths, taken = np.zeros(len(counts), int), 2 * len(leaves) - 2
    for is_leaf in reversed(levels):
        leaves_taken = int(np.count_nonzero(is_leaf[:taken]))
        widths[order[:leaves_taken]] += 1
        taken = 2 * (taken - leaves_taken)
    return widths


def _words(widths: Array) -> Fields:
    """The canonical code of these lengths. Its bits are reversed, since they go highest first."""
    order = np.argsort(widths, kind="stable")
    shares = np.where(widths[order], 1 << _LONGEST_CODE - widths[order], 0)
    codes = np.empty_like(widths)
    codes[order] = np.cumsum(shares) - shares
    places = np.arange(_LONGEST_CODE)
    return Fields((codes[:, np.newaxis] >> places[::-1] & 1) @ (1 << places), widths)


def _header(lengths: Array, distances: Array) -> Fields:
    """The code lengths, run-length coded and then Huffman coded in their turn."""
    lengths, distances = np.trim_zeros(lengths, "b"), np.trim_zeros(distances, "b")
    steps = []
    for width, group in groupby([*lengths.tolist(), *distances.tolist()]):
        left = len(list(group))
        if width:
            steps.append((width, 0))
            left -= 1
        while left >= 3:
            taken = min(left, 6 if width else 138)
            symbol = _REPEAT if width else _MANY_ZEROS if taken >= 11 else _FEW_ZEROS
            steps.append((symbol, taken - (11 if symbol == _MANY_ZEROS else 3)))
            left -= taken
        steps += [(width, 0)] * left
    symbols, extras = np.array(steps).T
    values, widths = _words(_widths(np.bincount(symbols, minlength=19), _LONGEST_HEADER_CODE))
    listed = np.trim_zeros(widths[_HEADER_ORDER], "b")
    sizes = [2, len(lengths) - FIRST_LENGTH, len(distances) - 1, len(listed) - 4]
    values, widths = values[symbols], widths[symbols]
    return joined(
        Fields(np.array(sizes), np.array([2, 5, 5, 4])),
        Fields(listed, np.full_like(listed, 3)),
        Fields(values | extras << widths, widths + _HEADER_EXTRA[symbols]),
    )


def _fixed_code() -> Code:
    lengths = Fields(*(column[:FIRST_DISTANCE] for column in _words(_FIXED_WIDTHS)))
    return Code(joined(lengths, _words(np.full(30, 5))), Fields(np.array([1]), np.array([2])))


_FIXED = _fixed_code()
