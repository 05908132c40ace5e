"""Deflate's alphabet and limits, and the Huffman coding of its blocks (RFC 1951, section 3.2)."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array

# A match reaches at most `WINDOW` bytes back, and is from `MIN_MATCH` to `MAX_MATCH` bytes long.
WINDOW, MIN_MATCH, MAX_MATCH = 32768, 3, 258
# The number of extra bits that follow each length symbol and each distance symbol.
LENGTH_EXTRA = np.array([0] * 4 + [bits for bits in range(6) for _ in range(4)] + [0])
DISTANCE_EXTRA = np.array([0, 0] + [bits for bits in range(14) for _ in range(2)])
# The symbol of each length and distance. Lengths start at 3 and distances at 1, and the length 258
# has a symbol to itself.
LENGTH_SYMBOL = np.concatenate(
    [[0] * 3, np.repeat(np.arange(28), 1 << LENGTH_EXTRA[:-1])[:-1], [28]]
)
DISTANCE_SYMBOL = np.append(0, np.repeat(np.arange(30), 1 << DISTANCE_EXTRA))

# Deflate's two alphabets are numbered here as one: literals, lengths, and then distances.
END_OF_BLOCK, FIRST_LENGTH, FIRST_DISTANCE, SYMBOLS = 256, 257, 286, 316
EXTRA_BITS = np.concatenate([np.zeros(FIRST_LENGTH, int), LENGTH_EXTRA, DISTANCE_EXTRA])

_LONGEST_CODE, _LONGEST_HEADER_CODE = 15, 7
# A block's header codes the code lengths with a third alphabet, which has three symbols for runs.
_HEADER_ORDER = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15]
_REPEAT, _FEW_ZEROS, _MANY_ZEROS = 16, 17, 18
_HEADER_EXTRA = np.array([0] * 16 + [2, 3, 7])
_FIXED_WIDTHS = np.repeat([8, 9, 7, 8], [144, 112, 24, 8])


class BitFields(NamedTuple):
    """Integers with their widths in bits, to be written in order with the lowest bit first."""

    values: Array
    widths: Array


class HuffmanCode(NamedTuple):
    """A block's code words for literals, lengths and distances, in one table of `SYMBOLS` rows."""

    words: BitFields
    header: BitFields  # The block's header, apart from the bit that marks the final block.

    def bits(self, counts: Array) -> int:
        """Return the size in bits of a block with these symbol counts, including its header."""
        return int(self.header.widths.sum() + counts @ (self.words.widths + EXTRA_BITS))


def join_fields(*parts: BitFields) -> BitFields:
    return BitFields(*map(np.concatenate, zip(*parts, strict=True)))


def best_code(counts: Array) -> HuffmanCode:
    """Return the Huffman code that gives the smallest block, with its header, for these counts.

    The candidates are the optimal code, one with a shorter header, and deflate's fixed code.
    """
    return min(
        _optimal_code(counts),
        _optimal_code(_smooth_counts(counts)),
        _FIXED,
        key=lambda code: code.bits(counts),
    )


def block_fields(code: HuffmanCode, symbols: Array, extras: Array, final: bool) -> BitFields:
    """Return the bit fields of a whole block, given its symbols and their extra bits."""
    values, widths = code.words.values[symbols], code.words.widths[symbols]
    body = BitFields(values | extras << widths, widths + EXTRA_BITS[symbols])
    return join_fields(BitFields(np.array([int(final)]), np.array([1])), code.header, body)


def pack_bits(fields: BitFields) -> bytes:
    """Pack bit fields, each up to 28 bits wide, into bytes."""
    ends = np.cumsum(fields.widths)
    starts, size = ends - fields.widths, -(-int(ends[-1]) // 8)
    shifted = fields.values << starts % 32
    # The fields do not overlap, so adding them is the same as a bitwise or. `bincount` adds in
    # float64, which holds 32 bits exactly.
    words = np.bincount(starts // 32, shifted & 0xFFFFFFFF, size // 4 + 2)
    words += np.bincount(starts // 32 + 1, shifted >> 32, len(words))
    return words.astype("<u4").tobytes()[:size]


def _optimal_code(counts: Array) -> HuffmanCode:
    """Build the length-limited Huffman code for these symbol counts, with its header."""
    lengths, distances = (
        _code_lengths(part, _LONGEST_CODE) for part in np.split(counts, [FIRST_DISTANCE])
    )
    return HuffmanCode(
        join_fields(_canonical_code(lengths), _canonical_code(distances)),
        _header(lengths, distances),
    )


def _smooth_counts(counts: Array) -> Array:
    """Give neighbouring literals with similar counts their mean count.

    They then get equal code lengths, which the header stores as a run.
    """
    smoothed, start, total = counts.astype(float), 0, 0
    for end, count in enumerate([*counts[:END_OF_BLOCK].tolist(), 0]):
        mean = total / max(end - start, 1)
        unlike = (count == 0) != (mean == 0) or (count - mean) ** 2 > 2 * (count + mean)
        if end > start and (unlike or end == END_OF_BLOCK):
            if end - start > 3:
                smoothed[start:end] = mean
            start, total = end, 0
        total += count
    return smoothed


def _code_lengths(counts: Array, longest: int) -> Array:
    """Compute optimal Huffman code lengths of at most `longest` bits for these symbol counts.

    This is Larmore and Hirschberg's package-merge algorithm.
    """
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


def _canonical_code(widths: Array) -> BitFields:
    """Assign the canonical Huffman code words for these lengths.

    The words are bit-reversed, because deflate writes them highest bit first, unlike other fields.
    """
    order = np.argsort(widths, kind="stable")
    shares = np.where(widths[order], 1 << _LONGEST_CODE - widths[order], 0)
    codes = np.empty_like(widths)
    codes[order] = np.cumsum(shares) - shares
    places = np.arange(_LONGEST_CODE)
    return BitFields((codes[:, np.newaxis] >> places[::-1] & 1) @ (1 << places), widths)


def _header(lengths: Array, distances: Array) -> BitFields:
    """Build a dynamic block's header, whose code lengths are run-length and Huffman coded."""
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
    values, widths = _canonical_code(
        _code_lengths(np.bincount(symbols, minlength=19), _LONGEST_HEADER_CODE)
    )
    listed = np.trim_zeros(widths[_HEADER_ORDER], "b")
    sizes = [2, len(lengths) - FIRST_LENGTH, len(distances) - 1, len(listed) - 4]
    values, widths = values[symbols], widths[symbols]
    return join_fields(
        BitFields(np.array(sizes), np.array([2, 5, 5, 4])),
        BitFields(listed, np.full_like(listed, 3)),
        BitFields(values | extras << widths, widths + _HEADER_EXTRA[symbols]),
    )


def _fixed_code() -> HuffmanCode:
    """Build the fixed Huffman code that RFC 1951 defines."""
    lengths = BitFields(*(column[:FIRST_DISTANCE] for column in _canonical_code(_FIXED_WIDTHS)))
    return HuffmanCode(
        join_fields(lengths, _canonical_code(np.full(30, 5))),
        BitFields(np.array([1]), np.array([2])),
    )


_FIXED = _fixed_code()
