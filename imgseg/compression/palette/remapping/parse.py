"""Chooses the indices of one row by visible error plus the bits that deflate will spend.

Deflate codes a pixel as a literal, or copies a stretch of earlier ones. Here a few copies (a run
of one colour, and the rows above at small offsets) compete with the best literal at every pixel,
and the cheapest path through the row wins: lossy LZ77 by Viterbi's algorithm. Each path carries
its own dither error forward.
"""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.remapping.prices import FIRST_IN_BYTE, MAX_COPY, NEVER, Prices
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, lesser

RUN = 0  # The copy that repeats one colour.


class Row(NamedTuple):
    """What is wanted of each pixel. Colours are perceptual."""

    targets: Array  # W×4: its colour, plus the error diffused from above.
    weights: Array  # W×4: what a squared error costs on each axis, in bits.
    rightward: Array  # W×4: the share of its left neighbour's error that it takes on.
    nearest: Array  # The palette entry nearest to its own colour.


class Entries(NamedTuple):
    """A palette, as the kernels use it."""

    colours: Array  # k×4, perceptual.
    neighbours: Array  # k×n: for each entry, the entries nearest to it.
    spread: np.float32  # The largest error that passes to the next row.
    axes: Sized  # Its length is 3, or 4 with alpha.


class Stream(NamedTuple):
    """The indices chosen so far, at their places in PNG's scanlines."""

    indices: Array
    distances: Array  # How many places back each copy reads.
    shift: int  # log₂ of the pixels in a byte.


class Steps(NamedTuple):
    """For each pixel, the last step of the cheapest path that ends on it."""

    copies: Array  # Which copy, or their count for a literal.
    lengths: Array
    indices: Array  # The pixel's own index.


class Paths(NamedTuple):
    """For each copy, the cheapest path that is in the middle of it."""

    costs: Array  # In bits over the best path.
    lengths: Array
    errors: Array  # (copies+1)×4: the error at the last pixel. The extra row is the best path's.


@kernel(inline=True, fastmath=True)
def parse_row(
    row: Row,
    entries: Entries,
    prices: Prices,
    stream: Stream,
    start: int,
    paths: Paths,
    steps: Steps,
) -> None:
    """Fill `steps` for the row whose first pixel has the place `start`.

    At each pixel, every copy either goes on or starts afresh from the best path so far. The new
    best path ends with the cheapest of those copies, or with a literal.
    """
    literal, within_byte = len(paths.costs), (1 << stream.shift) - 1
    for copy in range(literal):
        paths.costs[copy] = NEVER
    for axis in range(4):
        paths.errors[literal, axis] = 0
    last = run_index = np.uint8(0)
    for x in range(len(row.nearest)):
        starts_byte, ends_byte = x & within_byte == 0, x & within_byte == within_byte
        bits = prices.literals[np.uint32(FIRST_IN_BYTE if starts_byte else last)]
        index, best = _best_literal(row, x, entries, bits, paths.errors[literal])
        winner = literal
        for copy in range(literal):
            going_on = (
                paths.costs[copy] if paths.lengths[copy] < MAX_COPY << stream.shift else NEVER
            )
            afresh = prices.copies[copy] if starts_byte else NEVER
            if copy == RUN:
                restart = afresh + _cost(row, x, entries, last, paths.errors[literal]) < (
                    going_on + _cost(row, x, entries, run_index, paths.errors[RUN])
                )
                copied = run_index = last if restart else run_index
            else:
                restart = afresh < going_on
                copied = stream.indices[np.uint64(start + x - stream.distances[copy])]
            before = paths.errors[np.uint64(literal if restart else copy)]
            cost = afresh if restart else going_on
            cost += _advance(row, x, entries, copied, before, paths.errors[copy])
            length = 1 if restart else paths.lengths[copy] + 1
            paths.costs[copy], paths.lengths[copy] = cost, length
            cost += prices.lengths[np.uint32(lesser(length >> stream.shift, MAX_COPY))]
            wins = ends_byte & (cost < best)
            winner, index = (copy if wins else winner), (copied if wins else index)
            best = cost if wins else best
        steps.copies[x], steps.indices[x], last = winner, index, index
        if winner == literal:
            steps.lengths[x] = 1
            _advance(row, x, entries, index, paths.errors[literal], paths.errors[literal])
        else:
            steps.lengths[x] = paths.lengths[winner]
            for axis in range(len(entries.axes)):
                paths.errors[literal, axis] = paths.errors[winner, axis]
        for copy in range(literal):
            paths.costs[copy] -= best


@kernel(inline=True, fastmath=True)
def _best_literal(
    row: Row, x: int, entries: Entries, bits: Array, before: Array
) -> tuple[np.uint8, np.float32]:
    """The entry near pixel x's own whose error and `bits` cost least, and that cost."""
    least, chosen = NEVER, row.nearest[x]
    for index in entries.neighbours[chosen]:
        cost = bits[index] + _cost(row, x, entries, index, before)
        least, chosen = (cost if cost < least else least), (index if cost < least else chosen)
    return chosen, least


@kernel(inline=True, fastmath=True)
def _cost(row: Row, x: int, entries: Entries, index: np.uint8, before: Array) -> np.float32:
    """What the error of giving pixel x this index costs, after the error `before` it."""
    cost = np.float32(0)
    for axis in range(len(entries.axes)):
        wanted = row.targets[x, axis] + row.rightward[x, axis] * before[axis]
        error = wanted - entries.colours[index, axis]
        cost += row.weights[x, axis] * error * error
    return cost


@kernel(inline=True, fastmath=True)
def _advance(
    row: Row, x: int, entries: Entries, index: np.uint8, before: Array, after: Array
) -> np.float32:
    """As `_cost`, and leave the error in `after`."""
    cost = np.float32(0)
    for axis in range(len(entries.axes)):
        wanted = row.targets[x, axis] + row.rightward[x, axis] * before[axis]
        error = wanted - entries.colours[index, axis]
        cost += row.weights[x, axis] * error * error
        after[axis] = error
    return cost
