"""Remaps pixels to palette indices, minimising visible error plus the bits that deflate will spend.

Deflate codes a pixel as a literal, or as part of a match that repeats earlier pixels. Here a few
candidate matches (a run of one colour, and the rows above at small offsets) compete with the best
literal at every pixel, and Viterbi's algorithm finds the cheapest parse of each row. This is lossy
LZ77 combined with Floyd–Steinberg error diffusion: each parse carries its own error forward. It is
written by hand because library ditherers take no account of the compressed size.

The module has three parts: the rate model, which learns symbol costs from the rows so far; the
parse of one row; and `remap`, which drives both over bands of the picture.
"""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from imgseg.compression.entropy.huffman import (
    DISTANCE_EXTRA,
    DISTANCE_SYMBOL,
    LENGTH_EXTRA,
    LENGTH_SYMBOL,
    MAX_MATCH,
    MIN_MATCH,
    WINDOW,
)
from imgseg.compression.palette.perception import RateDistortion, perceptual
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel, lesser, unrolled
from imgseg.runtime.threads import parallel_map, spans

# The context of a literal that starts a byte. Any other literal's context is the index before it.
FIRST_IN_BYTE = 256
_INFINITE_COST = np.float32(1e30)

# Counts decay by this factor at each update, since deflate starts a new Huffman code about every
# dozen updates.
_DECAY = 0.9
_PSEUDOCOUNT = 0.5  # This is added to every count, so that an unused symbol keeps a finite cost.

RUN = 0  # The number of the candidate match that repeats one colour.

# The candidate matches, as (rows up, bytes left), with the most useful first.
_OFFSETS = [(0, 1), (1, 0), (1, 1), (1, -1), (2, 0), (1, 2), (1, -2), (2, 1), (2, -1), (1, 3)]
_OFFSETS += [(1, -3), (3, 0), (2, 2), (2, -2), (1, 4), (1, -4), (3, 1), (3, -1), (4, 0), (1, 5)]
# The periods in rows that are tested for, and the spacing of the columns that are sampled.
_PERIODS, _COLUMN_STEP = (1, 2, 4, 8), 7
# Each thread remaps a band of this many pixels, with a rate model of its own.
_BAND_PIXELS = 1 << 19
_STRIP_PIXELS = 1 << 14  # The rate model is updated after each strip of this many pixels.
_KEPT_WEIGHT = np.float32(1e4)  # The error weight of a pixel that must keep its nearest entry.
# Diffused error is clamped, so that a colour that the palette lacks does not bleed far. The limit
# is `_SPREAD` or, in a coarse palette, this share of the median step between entries.
_SPREAD, _SPREAD_PER_STEP = 48, 0.75
_DOWNWARD = np.array([3, 5, 1], np.float32) / 9  # Floyd and Steinberg's shares in the row below.


class RateModel(NamedTuple):
    """The estimated cost of each deflate symbol, in bits, as float32."""

    literals: Array  # Indexed by context and then by palette index.
    lengths: Array  # Indexed by the length of a match in bytes.
    matches: Array  # The cost of the distance of each candidate match.


class SymbolCounts(NamedTuple):
    """How often each literal, length and match was chosen lately, indexed as in `RateModel`."""

    literals: Array
    lengths: Array
    matches: Array


def initial_counts(colours: int, matches: int) -> SymbolCounts:
    """Return the counts that a band starts with.

    They favour short matches, which otherwise would never become common enough to be cheap.
    """
    lengths = np.where(np.arange(MAX_MATCH + 1) < 12, 30.0, 0.1)
    return SymbolCounts(np.full((FIRST_IN_BYTE + 1, colours), 2.0), lengths, np.full(matches, 30.0))


def update_rates(usage: SymbolCounts, distances: Array, packed: bool) -> RateModel:
    """Estimate each symbol's bits from how often it was used, and then decay the counts in `usage`.

    `packed` says that several pixels share a byte, in which case literals are coded in context.
    """
    length_counts = np.bincount(LENGTH_SYMBOL[MIN_MATCH:], usage.lengths[MIN_MATCH:]) + _PSEUDOCOUNT
    recent = usage.literals[0 if packed else FIRST_IN_BYTE :]
    totals = (recent + _PSEUDOCOUNT).sum(axis=1, keepdims=True)
    totals[-1] += length_counts.sum()  # Lengths share one code with literals.
    literals = np.empty(usage.literals.shape, np.float32)
    literals[-len(recent) :] = np.log2(totals / (recent + _PSEUDOCOUNT))
    lengths = np.full(MAX_MATCH + 1, _INFINITE_COST)
    by_symbol = np.log2(totals[-1] / length_counts) + LENGTH_EXTRA
    lengths[MIN_MATCH:] = by_symbol[LENGTH_SYMBOL[MIN_MATCH:]]
    codes = DISTANCE_SYMBOL[distances]
    code_counts = np.bincount(codes, usage.matches + _PSEUDOCOUNT)
    matches = np.log2(code_counts.sum() / code_counts[codes]) + DISTANCE_EXTRA[codes]
    for counts in (recent, usage.lengths, usage.matches):
        counts *= _DECAY
    return RateModel(literals, lengths, matches.astype(np.float32))


class RowTargets(NamedTuple):
    """The colour that each pixel of a row should show and the cost of missing it, in perceptual
    space.
    """

    targets: Array  # W×4: the pixel's colour plus the error diffused from the row above.
    weights: Array  # W×4: the cost in bits of a unit of squared error, on each axis.
    rightward: Array  # W×4: the share of its left neighbour's error that the pixel receives.
    nearest: Array  # W: the palette entry that is nearest to the pixel's own colour.


class PaletteTable(NamedTuple):
    """A palette in perceptual space, with the tables that the dithering kernels need."""

    colours: Array  # k×4, perceptual.
    neighbours: Array  # k×n: for each entry, the entries nearest to it.
    spread: np.float32  # Diffused error is clamped to this size on each axis.
    axes: Sized  # Its length, 3 or 4 with alpha, is known at compile time.


class IndexStream(NamedTuple):
    """The indices chosen so far, laid out as PNG's scanlines so that match distances are true."""

    indices: Array
    distances: Array  # The distance of each candidate match, in pixels.
    shift: int  # The base-2 logarithm of the number of pixels in a byte.


class Backpointers(NamedTuple):
    """For each pixel of a row, the last token of the cheapest parse that ends on that pixel."""

    matches: Array  # The number of the match. One past the last number means a literal.
    lengths: Array
    indices: Array  # The pixel's own index.


class OpenPaths(NamedTuple):
    """For each candidate match, the cheapest parse that is inside it at the current pixel."""

    costs: Array  # In bits, relative to the best parse.
    lengths: Array
    # (matches+1)×4: the error at the last pixel. The extra row belongs to the best parse.
    errors: Array


@kernel(inline=True, fastmath=True)
def parse_row(
    row: RowTargets,
    entries: PaletteTable,
    rates: RateModel,
    stream: IndexStream,
    start: int,
    paths: OpenPaths,
    steps: Backpointers,
) -> None:
    """Run the Viterbi search along one row, whose first pixel is at `start` in the stream.

    At each pixel, every candidate match either continues or restarts from the best parse so far.
    The new best parse ends with the cheapest of those matches or with a literal, and is recorded in
    `steps`.
    """
    literal, within_byte = len(paths.costs), (1 << stream.shift) - 1
    for match in range(literal):
        paths.costs[match] = _INFINITE_COST
    for axis in range(4):
        paths.errors[literal, axis] = 0
    last = run_index = np.uint8(0)
    for x in range(len(row.nearest)):
        starts_byte, ends_byte = x & within_byte == 0, x & within_byte == within_byte
        bits = rates.literals[np.uint32(FIRST_IN_BYTE if starts_byte else last)]
        index, best = _best_literal(row, x, entries, bits, paths.errors[literal])
        winner = literal
        for match in range(literal):
            continuing = (
                paths.costs[match]
                if paths.lengths[match] < MAX_MATCH << stream.shift
                else _INFINITE_COST
            )
            restarting = rates.matches[match] if starts_byte else _INFINITE_COST
            if match == RUN:
                restart = restarting + _cost(row, x, entries, last, paths.errors[literal]) < (
                    continuing + _cost(row, x, entries, run_index, paths.errors[RUN])
                )
                copied = run_index = last if restart else run_index
            else:
                restart = restarting < continuing
                copied = stream.indices[np.uint64(start + x - stream.distances[match])]
            before = paths.errors[np.uint64(literal if restart else match)]
            cost = restarting if restart else continuing
            cost += _advance(row, x, entries, copied, before, paths.errors[match])
            length = 1 if restart else paths.lengths[match] + 1
            paths.costs[match], paths.lengths[match] = cost, length
            cost += rates.lengths[np.uint32(lesser(length >> stream.shift, MAX_MATCH))]
            wins = ends_byte & (cost < best)
            winner, index = (match if wins else winner), (copied if wins else index)
            best = cost if wins else best
        steps.matches[x], steps.indices[x], last = winner, index, index
        if winner == literal:
            steps.lengths[x] = 1
            _advance(row, x, entries, index, paths.errors[literal], paths.errors[literal])
        else:
            steps.lengths[x] = paths.lengths[winner]
            for axis in range(len(entries.axes)):
                paths.errors[literal, axis] = paths.errors[winner, axis]
        for match in range(literal):
            paths.costs[match] -= best


@kernel(inline=True, fastmath=True)
def _best_literal(
    row: RowTargets, x: int, entries: PaletteTable, bits: Array, before: Array
) -> tuple[np.uint8, np.float32]:
    """Return the palette entry that is cheapest as a literal for pixel x, and its cost.

    The cost is the entry's `bits` plus its weighted error. Only entries near the pixel are tried.
    """
    least, chosen = _INFINITE_COST, row.nearest[x]
    for index in entries.neighbours[chosen]:
        cost = bits[index] + _cost(row, x, entries, index, before)
        least, chosen = (cost if cost < least else least), (index if cost < least else chosen)
    return chosen, least


@kernel(inline=True, fastmath=True)
def _cost(
    row: RowTargets, x: int, entries: PaletteTable, index: np.uint8, before: Array
) -> np.float32:
    """Return the weighted squared error of giving pixel x this index, if its left neighbour has the
    error `before`.
    """
    cost = np.float32(0)
    for axis in range(len(entries.axes)):
        wanted = row.targets[x, axis] + row.rightward[x, axis] * before[axis]
        error = wanted - entries.colours[index, axis]
        cost += row.weights[x, axis] * error * error
    return cost


@kernel(inline=True, fastmath=True)
def _advance(
    row: RowTargets, x: int, entries: PaletteTable, index: np.uint8, before: Array, after: Array
) -> np.float32:
    """Return the same cost as `_cost`, and also store the pixel's error in `after`."""
    cost = np.float32(0)
    for axis in range(len(entries.axes)):
        wanted = row.targets[x, axis] + row.rightward[x, axis] * before[axis]
        error = wanted - entries.colours[index, axis]
        cost += row.weights[x, axis] * error * error
        after[axis] = error
    return cost


class RemapInput(NamedTuple):
    """The H×W arrays that describe the picture to be remapped."""

    pixels: Array  # RGB or RGBA.
    activity: Array
    nearest: Array  # The nearest palette entry.
    kept: Array  # Whether the pixel must keep that entry.


class _Strip(NamedTuple):
    """The inputs of the kernel for the rows between two updates of the rate model."""

    colours: Array  # axes×rows×W
    weights: Array
    rightward: Array
    downward: Array
    nearest: Array
    fixed_alpha: Array  # Whether a pixel is fully opaque or fully transparent, and must remain so.


class _BandState(NamedTuple):
    """The working buffers that all the rows of one band share."""

    entries: PaletteTable
    stream: IndexStream
    stride: int  # The length of a scanline in the stream, in pixels.
    row: RowTargets
    paths: OpenPaths
    steps: Backpointers
    usage: SymbolCounts
    errors: Array  # (W+2)×4: the errors of the row above.


def remap(picture: RemapInput, palette: Array, depth: int, tradeoff: RateDistortion) -> Array:
    """Choose H×W indices that look good and deflate well when stored at `depth` bits each."""
    indices = np.empty_like(picture.nearest)
    entries = palette_table(palette, tradeoff.literals)

    def remap_band(rows: slice) -> None:
        indices[rows] = _remap_band(_rows_of(picture, rows), entries, depth, tradeoff)

    bands = -(-indices.size // _BAND_PIXELS)
    parallel_map(remap_band, spans(len(indices), -(-len(indices) // bands)))
    return indices


def palette_table(palette: Array, neighbours: int) -> PaletteTable:
    """Convert a palette to perceptual space, and list the `neighbours` entries nearest to each
    entry.
    """
    colours = np.zeros((len(palette), 4), np.float32)
    colours[:, : palette.shape[1]] = perceptual(palette).T
    gaps = np.square(colours[:, np.newaxis] - colours).sum(axis=2)
    np.fill_diagonal(gaps, -1)
    nearest = gaps.argsort(axis=1, kind="stable")[:, :neighbours].astype(np.uint8)
    step = np.sqrt(np.median(np.sort(gaps)[:, :2].max(axis=1).clip(0)))
    spread = np.float32(max(_SPREAD, _SPREAD_PER_STEP * step))
    return PaletteTable(colours, nearest, spread, unrolled(palette.shape[1]))


def _rows_of(picture: RemapInput, rows: slice) -> RemapInput:
    return RemapInput(*(array[rows] for array in picture))


def _remap_band(
    picture: RemapInput, entries: PaletteTable, depth: int, tradeoff: RateDistortion
) -> Array:
    """Remap one band of rows, strip by strip, updating the rate model between strips."""
    height, width = picture.nearest.shape
    per_byte = 8 // depth
    line = -(-width // per_byte) + 1  # In bytes, with the filter byte.
    reach = [up * line + left for up, left in _offsets(picture.nearest)[: tradeoff.matches]]
    distances = np.array([1] + [back for back in reach[1:] if 1 < back <= WINDOW])
    stride, matches = line * per_byte, len(distances)
    margin = int(distances.max()) * per_byte  # Padding for the first rows' matches to read.
    indices = np.zeros(margin + height * stride, np.uint8)
    work = _BandState(
        entries,
        IndexStream(indices, distances * per_byte, per_byte.bit_length() - 1),
        stride,
        RowTargets(
            np.zeros((width, 4), np.float32),
            np.zeros((width, 4), np.float32),
            np.zeros((width, 4), np.float32),
            np.zeros(width, "u1"),
        ),
        OpenPaths(
            np.zeros(matches, np.float32), np.zeros(matches, int), np.zeros((matches + 1, 4), "f4")
        ),
        Backpointers(
            np.zeros(width, np.uint8), np.zeros(width, np.int32), np.zeros(width, np.uint8)
        ),
        initial_counts(len(entries.colours), matches),
        np.zeros((width + 2, 4), np.float32),
    )
    for rows in spans(height, max(1, _STRIP_PIXELS // width)):
        rates = update_rates(work.usage, distances, packed=per_byte > 1)
        start = margin + rows.start * stride + per_byte
        _remap_strip(_prepare(_rows_of(picture, rows), entries, tradeoff), rates, start, work)
    return indices[margin:].reshape(height, stride)[:, per_byte : per_byte + width]


def _offsets(nearest: Array) -> list[tuple[int, int]]:
    """List the candidate matches for this band, in order of priority.

    Browsers dither gradients in a pattern that repeats after a few rows. If the band has such a
    period, the match at that distance moves up the list.
    """
    columns = nearest[:, ::_COLUMN_STEP]
    changes = {up: np.count_nonzero(columns[up:] != columns[:-up]) for up in _PERIODS}
    period = min(changes, key=changes.__getitem__)
    if changes[period] >= 0.8 * changes[1] or len(nearest) < 8 * period:
        return _OFFSETS
    return list(dict.fromkeys([*_OFFSETS[:2], (period, 0), *_OFFSETS[2:]]))


def _prepare(picture: RemapInput, entries: PaletteTable, tradeoff: RateDistortion) -> _Strip:
    """Look up each pixel's error weight and diffusion shares from its activity."""
    pixels, activity, nearest, kept = picture
    tables = (1 / tradeoff.multiplier, tradeoff.rightward, tradeoff.downward)
    weights, rightward, downward = np.array(tables, np.float32).take(activity, axis=1)
    weights[kept], rightward[kept], downward[kept] = _KEPT_WEIGHT, 0, 0
    fixed_alpha = (pixels[..., -1] == 0) | (pixels[..., -1] == 255)
    colours = perceptual(pixels)
    if kept.any():  # A kept pixel's target is its entry's colour, so that it passes no error on.
        for plane, axis in zip(colours, entries.colours.T, strict=False):
            np.copyto(plane, axis.take(nearest), where=kept)
    return _Strip(colours, weights, rightward, downward, nearest, fixed_alpha)


@kernel(fastmath=True)
def _remap_strip(strip: _Strip, rates: RateModel, start: int, work: _BandState) -> None:
    """Choose the indices of a strip of rows, whose first pixel is at `start` in the stream."""
    for y in range(len(strip.weights)):
        place = start + y * work.stride
        _set_targets(strip, y, work)
        parse_row(work.row, work.entries, rates, work.stream, place, work.paths, work.steps)
        _follow_best_path(work, place)
        _measure_errors(work, place)


@kernel(inline=True, fastmath=True)
def _set_targets(strip: _Strip, y: int, work: _BandState) -> None:
    """Fill `work.row` for row y of the strip: its colours plus the error diffused from above."""
    row, errors, axes = work.row, work.errors, len(work.entries.axes)
    for x in range(len(row.nearest)):
        row.nearest[x] = strip.nearest[y, x]
        for axis in range(axes):
            above = _DOWNWARD[0] * errors[x + 2, axis] + _DOWNWARD[1] * errors[x + 1, axis]
            above += _DOWNWARD[2] * errors[x, axis]
            row.targets[x, axis] = strip.colours[axis, y, x] + strip.downward[y, x] * above
            row.weights[x, axis] = strip.weights[y, x]
            row.rightward[x, axis] = strip.rightward[y, x]
        if axes == 4 and strip.fixed_alpha[y, x]:
            row.targets[x, 3], row.weights[x, 3] = (
                strip.colours[3, y, x],
                _KEPT_WEIGHT * _KEPT_WEIGHT,
            )
            # At that weight, a neighbour's error in alpha would drown every cost in colour.
            row.rightward[x, 3] = 0


@kernel(inline=True)
def _follow_best_path(work: _BandState, start: int) -> None:
    """Trace the best parse back from the row's end, writing indices and counting symbols."""
    steps, usage, (indices, distances, shift) = work.steps, work.usage, work.stream
    end = len(steps.matches)
    while end > 0:
        match, length, index = (
            steps.matches[end - 1],
            steps.lengths[end - 1],
            steps.indices[end - 1],
        )
        end -= length
        if match == len(distances):
            starts_byte = end & (1 << shift) - 1 == 0
            usage.literals[FIRST_IN_BYTE if starts_byte else steps.indices[end - 1], index] += 1
        else:
            usage.lengths[length >> shift] += 1
            usage.matches[match] += 1
        repeats = match == len(distances) or match == RUN
        for place in range(start + end, start + end + length):
            indices[place] = index if repeats else indices[place - distances[match]]


@kernel(inline=True, fastmath=True)
def _measure_errors(work: _BandState, start: int) -> None:
    """Store in `work.errors` the clamped errors of the finished row, for the row below."""
    row, errors, spread = work.row, work.errors, work.entries.spread
    for x in range(len(row.nearest)):
        colour = work.entries.colours[work.stream.indices[start + x]]
        for axis in range(len(work.entries.axes)):
            wanted = row.targets[x, axis] + row.rightward[x, axis] * errors[x, axis]
            errors[x + 1, axis] = lesser(greater(wanted - colour[axis], -spread), spread)
