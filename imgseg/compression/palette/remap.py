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
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, lesser, unrolled
from imgseg.runtime.threads import parallel_map, spans

# The cost of a literal depends on its context. That is the index of the pixel before it, or this
# number if the literal starts a byte.
FIRST_IN_BYTE = 256
_ZERO, _INFINITE_COST = np.float32(0), np.float32(1e30)

# Counts decay by this factor at each update, since deflate starts a new Huffman code about every
# dozen updates.
_DECAY = 0.9
_PSEUDOCOUNT = 0.5  # This is added to every count, so that an unused symbol keeps a finite cost.

RUN = 0  # The number of the candidate match that repeats one colour.

# The candidate matches, as (rows up, bytes left), with the most useful first.
_OFFSETS = [(0, 1), (1, 0), (1, 1), (1, -1), (2, 0), (1, 2), (1, -2), (2, 1), (2, -1), (1, 3)]
_OFFSETS += [(1, -3), (3, 0), (2, 2), (2, -2), (1, 4), (1, -4), (3, 1), (3, -1), (4, 0), (1, 5)]
# `_offsets` tests whether the rows repeat with one of these periods, on columns this far apart.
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
    lengths: Array  # Indexed by a match's length in pixels. It is infinite within a byte.
    matches: Array  # The cost of the distance of each candidate match.


class SymbolCounts(NamedTuple):
    """How often each literal, length and match was chosen lately."""

    literals: Array  # Indexed as in `RateModel`.
    lengths: Array  # Indexed by a match's length in bytes.
    matches: Array


def initial_counts(colours: int, matches: int) -> SymbolCounts:
    """Return the assumed counts of deflate's symbols, before any row has been remapped.

    They favour short matches, which otherwise would never become common enough to be cheap.
    """
    lengths = np.where(np.arange(MAX_MATCH + 1) < 12, 30.0, 0.1)
    return SymbolCounts(np.full((FIRST_IN_BYTE + 1, colours), 2.0), lengths, np.full(matches, 30.0))


def update_rates(usage: SymbolCounts, distances: Array, per_byte: int) -> RateModel:
    """Estimate each symbol's bits from how often it was used, and then decay the counts in `usage`.

    `per_byte` pixels share a byte. If there are several, the cost of an index within a byte depends
    on the index before it.
    """
    length_counts = np.bincount(LENGTH_SYMBOL[MIN_MATCH:], usage.lengths[MIN_MATCH:]) + _PSEUDOCOUNT
    recent = usage.literals[0 if per_byte > 1 else FIRST_IN_BYTE :]
    totals = (recent + _PSEUDOCOUNT).sum(axis=1, keepdims=True)
    totals[-1] += length_counts.sum()  # Lengths share one code with literals.
    literals = np.empty(usage.literals.shape, np.float32)
    literals[-len(recent) :] = np.log2(totals / (recent + _PSEUDOCOUNT))
    lengths = np.full(MAX_MATCH * per_byte + 1, _INFINITE_COST)
    by_symbol = np.log2(totals[-1] / length_counts) + LENGTH_EXTRA
    lengths[MIN_MATCH * per_byte :: per_byte] = by_symbol[LENGTH_SYMBOL[MIN_MATCH:]]
    codes = DISTANCE_SYMBOL[distances]
    code_counts = np.bincount(codes, usage.matches + _PSEUDOCOUNT)
    matches = np.log2(code_counts.sum() / code_counts[codes]) + DISTANCE_EXTRA[codes]
    for counts in (recent, usage.lengths, usage.matches):
        counts *= _DECAY
    return RateModel(literals, lengths, matches.astype(np.float32))


class RowTargets(NamedTuple):
    """The perceptual colour that each pixel of a row should show, and the cost of missing it."""

    targets: Array  # W×4: the pixel's colour plus the error diffused from the row above.
    # These two are 2×W, with a row for the three axes of colour and a row for alpha.
    weights: Array  # The cost in bits of a unit of squared error.
    rightward: Array  # The share of its left neighbour's error that the pixel receives.


class PaletteTable(NamedTuple):
    """A palette in perceptual space, with the tables that the dithering kernels need."""

    colours: Array  # k×4, perceptual.
    neighbours: Array  # k×n: for each entry, the entries nearest to it.
    spread: np.float32  # Diffused error is clamped to this size on each axis.
    axes: Sized  # Its length is the number of axes, 3 or 4, which the compiler thus knows.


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

    costs: Array  # In bits, counted from the best parse up to the pixel before.
    lengths: Array
    indices: Array  # The index that the match gives the current pixel.
    errors: Array  # matches×4: the error that this index leaves.


# A colour or an error in perceptual space. As a tuple, it stays in the processor's registers.
_Vector = tuple[np.float32, np.float32, np.float32, np.float32]
_Pair = tuple[np.float32, np.float32]  # One factor for the axes of colour, and one for alpha.
_AS_FLOAT = np.array([0, 1], np.float32)  # A cast from bool would be compiled as a branch.


@kernel(inline=True, fastmath=True)
def parse_row(
    row: RowTargets,
    nearest: Array,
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
    `steps`. `nearest` holds the palette entry that is nearest to each pixel's own colour.
    """
    colours, axes, literal = entries.colours, entries.axes, len(stream.distances)
    within_byte, longest = (1 << stream.shift) - 1, MAX_MATCH << stream.shift
    for match in range(literal):
        paths.costs[match] = _INFINITE_COST
    last, best, best_error = np.uint8(0), _ZERO, (_ZERO, _ZERO, _ZERO, _ZERO)
    run_index, run_cost, run_length, run_error = last, _INFINITE_COST, 0, best_error
    for x in range(len(nearest)):
        weights = row.weights[0, x], row.weights[1, x]
        rightward = row.rightward[0, x], row.rightward[1, x]
        target, starts_byte = _load(row.targets, x, axes), x & within_byte == 0
        wanted = _plus(target, rightward, best_error)
        barrier = _ZERO if starts_byte else _INFINITE_COST  # A match cannot start within a byte.

        # Only the entries near the pixel are tried as literals.
        bits = rates.literals[np.uint32(FIRST_IN_BYTE if starts_byte else last)]
        winner, least, chosen = literal, _INFINITE_COST, nearest[x]
        for index in entries.neighbours[chosen]:
            cost = bits[index] + _cost(_minus(wanted, _load(colours, index, axes)), weights, axes)
            chosen, least = (index if cost < least else chosen), lesser(least, cost)

        # A run that restarts takes the last pixel's colour, so both colours are priced.
        own = _minus(_plus(target, rightward, run_error), _load(colours, run_index, axes))
        fresh = _minus(wanted, _load(colours, last, axes))
        continuing = run_cost - best + _cost(own, weights, axes)
        restarting = rates.matches[RUN] + barrier + _cost(fresh, weights, axes)
        if restarting < continuing or run_length >= longest:
            run_index, run_cost, run_length, run_error = last, restarting, 1, fresh
        else:
            run_cost, run_length, run_error = continuing, run_length + 1, own

        # Whether another match continues is unpredictable, so arithmetic replaces a branch.
        for match in range(RUN + 1, literal):
            restarting, continuing = rates.matches[match] + barrier, paths.costs[match] - best
            if paths.lengths[match] >= longest:
                continuing = _INFINITE_COST
            continues = np.uint8(continuing <= restarting)
            length = np.uint32(1 + (paths.lengths[match] & -np.int32(continues)))
            index = stream.indices[np.uint64(start + x - stream.distances[match])]
            # `wanted` has a share of the best parse's error, which a continuing match trades for
            # its own.
            shares = rightward[0] * _AS_FLOAT[continues], rightward[1] * _AS_FLOAT[continues]
            trade = _minus(_load(paths.errors, match, axes), best_error)
            error = _plus(_minus(wanted, _load(colours, index, axes)), shares, trade)
            cost = lesser(continuing, restarting) + _cost(error, weights, axes)
            paths.costs[match], paths.lengths[match], paths.indices[match] = cost, length, index
            for axis in range(len(axes)):
                paths.errors[match, axis] = error[axis]
            cost += rates.lengths[length]
            winner, least = (match if cost < least else winner), lesser(least, cost)

        best = run_cost + rates.lengths[np.uint32(run_length)]
        if best < least:
            last, best_error = run_index, run_error
            steps.matches[x], steps.lengths[x] = RUN, run_length
        elif winner == literal:
            last, best, best_error = chosen, least, _minus(wanted, _load(colours, chosen, axes))
            steps.matches[x], steps.lengths[x] = literal, 1
        else:
            last, best, best_error = paths.indices[winner], least, _load(paths.errors, winner, axes)
            steps.matches[x], steps.lengths[x] = winner, paths.lengths[winner]
        steps.indices[x] = last


@kernel(inline=True)
def _load(table: Array, row: int | np.uint8, axes: Sized) -> _Vector:
    """Return a row of the table as a colour, whose alpha is 0 if there are only three axes."""
    return table[row, 0], table[row, 1], table[row, 2], table[row, 3] if len(axes) == 4 else _ZERO


@kernel(inline=True)
def _minus(a: _Vector, b: _Vector) -> _Vector:
    """Return `a` minus `b`, element by element."""
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]


@kernel(inline=True, fastmath=True)
def _plus(a: _Vector, shares: _Pair, b: _Vector) -> _Vector:
    """Return `a` plus a share of `b`."""
    colour, alpha = shares
    return a[0] + colour * b[0], a[1] + colour * b[1], a[2] + colour * b[2], a[3] + alpha * b[3]


@kernel(inline=True, fastmath=True)
def _cost(error: _Vector, weights: _Pair, axes: Sized) -> np.float32:
    """Return the weighted square of an error, in bits."""
    cost = weights[0] * (error[0] * error[0] + error[1] * error[1] + error[2] * error[2])
    return cost + weights[1] * error[3] * error[3] if len(axes) == 4 else cost


class RemapInput(NamedTuple):
    """The H×W arrays that describe the picture to be remapped."""

    pixels: Array  # RGB or RGBA.
    activity: Array
    nearest: Array  # The nearest palette entry.
    kept: Array  # Whether the pixel must keep that entry.


class _Strip(NamedTuple):
    """The kernel's inputs for a strip: the few rows between two updates of the symbols' costs."""

    colours: Array  # axes×rows×W, perceptual.
    activity: Array
    nearest: Array
    kept: Array
    fixed_alpha: Array  # Whether a pixel is fully opaque or fully transparent, and must remain so.


class _BandState(NamedTuple):
    """The working buffers for a band, which is the range of rows that one thread remaps."""

    entries: PaletteTable
    by_activity: Array  # 256×3: a pixel's error weight, and its rightward and downward shares.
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
    """Convert a palette to perceptual space, and list each entry's `neighbours` nearest entries."""
    colours = np.zeros((len(palette), 4), np.float32)
    colours[:, : palette.shape[1]] = perceptual(palette).T
    gaps = np.zeros((len(palette), len(palette)), np.float32)
    for axis in colours.T:
        gaps += np.square(axis[:, np.newaxis] - axis)
    np.fill_diagonal(gaps, -1)
    # Each key holds a distance's bits, which sort in the same order as the float, above the entry's
    # index. Sorting these integers is several times as fast as a stable `argsort`.
    keys = np.sort(gaps.view(np.int32).astype(np.int64) << 8 | np.arange(len(palette)))
    nearest = (keys[:, :neighbours] & 255).astype(np.uint8)
    steps = np.sort(np.take_along_axis(gaps, nearest[:, :2], 1).max(axis=1).clip(0))
    # This is the median. `np.median` would import NumPy's masked arrays, which slows the start.
    step = np.sqrt((steps[(len(steps) - 1) // 2] + steps[len(steps) // 2]) / 2)
    spread = np.float32(max(_SPREAD, _SPREAD_PER_STEP * step))
    return PaletteTable(colours, nearest, spread, unrolled(palette.shape[1]))


def _rows_of(picture: RemapInput, rows: slice) -> RemapInput:
    return RemapInput(*(array[rows] for array in picture))


def _remap_band(
    picture: RemapInput, entries: PaletteTable, depth: int, tradeoff: RateDistortion
) -> Array:
    """Choose the indices of some consecutive rows, re-estimating deflate's costs every few rows."""
    height, width = picture.nearest.shape
    per_byte = 8 // depth
    line = -(-width // per_byte) + 1  # In bytes, with the filter byte.
    reach = [up * line + left for up, left in _offsets(picture.nearest)[: tradeoff.matches]]
    distances = np.array([1] + [back for back in reach[1:] if 1 < back <= WINDOW])
    stride, matches = line * per_byte, len(distances)
    margin = int(distances.max()) * per_byte  # Padding for the first rows' matches to read.
    indices = np.zeros(margin + height * stride, np.uint8)
    tables = (1 / tradeoff.multiplier, tradeoff.rightward, tradeoff.downward)
    work = _BandState(
        entries,
        np.column_stack(tables).astype(np.float32),
        IndexStream(indices, distances * per_byte, per_byte.bit_length() - 1),
        stride,
        RowTargets(np.zeros((width, 4), np.float32), *np.zeros((2, 2, width), np.float32)),
        OpenPaths(
            np.zeros(matches, np.float32),
            np.zeros(matches, np.int32),
            np.zeros(matches, np.uint8),
            np.zeros((matches, 4), np.float32),
        ),
        Backpointers(
            np.zeros(width, np.uint8), np.zeros(width, np.int32), np.zeros(width, np.uint8)
        ),
        initial_counts(len(entries.colours), matches),
        np.zeros((width + 2, 4), np.float32),
    )
    for rows in spans(height, max(1, _STRIP_PIXELS // width)):
        rates = update_rates(work.usage, distances, per_byte)
        start = margin + rows.start * stride + per_byte
        _remap_strip(_prepare(_rows_of(picture, rows)), rates, start, work)
    return indices[margin:].reshape(height, stride)[:, per_byte : per_byte + width]


def _offsets(nearest: Array) -> list[tuple[int, int]]:
    """List the offsets at which to try a deflate match, as (rows up, bytes left), best first.

    `nearest` holds each pixel's nearest palette entry, for a band of rows.

    Browsers dither gradients in a pattern that repeats after a few rows. If the band has such a
    period, the match at that distance moves up the list.
    """
    columns = nearest[:, ::_COLUMN_STEP]
    changes = {up: np.count_nonzero(columns[up:] != columns[:-up]) for up in _PERIODS}
    period = min(changes, key=changes.__getitem__)
    if changes[period] >= 0.8 * changes[1] or len(nearest) < 8 * period:
        return _OFFSETS
    return list(dict.fromkeys([*_OFFSETS[:2], (period, 0), *_OFFSETS[2:]]))


def _prepare(picture: RemapInput) -> _Strip:
    """Convert a few rows to perceptual colours, and mark the pixels whose alpha must not change."""
    pixels, activity, nearest, kept = picture
    fixed_alpha = (pixels[..., -1] == 0) | (pixels[..., -1] == 255)
    return _Strip(perceptual(pixels), frozen(activity), frozen(nearest), frozen(kept), fixed_alpha)


@kernel(fastmath=True)
def _remap_strip(strip: _Strip, rates: RateModel, start: int, work: _BandState) -> None:
    """Choose the palette indices of a few rows, and write them to `work.stream` from `start`."""
    for y in range(len(strip.nearest)):
        place = start + y * work.stride
        _set_targets(strip, y, work)
        row, nearest = work.row, strip.nearest[y]
        parse_row(row, nearest, work.entries, rates, work.stream, place, work.paths, work.steps)
        _follow_best_path(work, place)
        _measure_errors(work, place)


@kernel(inline=True, fastmath=True)
def _set_targets(strip: _Strip, y: int, work: _BandState) -> None:
    """Fill `work.row` for row y of the strip: its colours plus the error diffused from above."""
    row, errors, axes = work.row, work.errors, len(work.entries.axes)
    for x in range(len(row.targets)):
        if strip.kept[y, x]:  # Its target is its entry's colour, so that it passes no error on.
            weight, rightward = _KEPT_WEIGHT, _ZERO
            for axis in range(axes):
                row.targets[x, axis] = work.entries.colours[strip.nearest[y, x], axis]
        else:
            shares = work.by_activity[strip.activity[y, x]]
            weight, rightward, downward = shares[0], shares[1], shares[2]
            for axis in range(axes):
                above = _DOWNWARD[0] * errors[x + 2, axis] + _DOWNWARD[1] * errors[x + 1, axis]
                above += _DOWNWARD[2] * errors[x, axis]
                row.targets[x, axis] = strip.colours[axis, y, x] + downward * above
        row.weights[0, x], row.rightward[0, x] = weight, rightward
        if axes == 4:
            if strip.fixed_alpha[y, x]:
                # At this weight, a neighbour's error in alpha would drown every cost in colour.
                weight, rightward = _KEPT_WEIGHT * _KEPT_WEIGHT, _ZERO
                if not strip.kept[y, x]:
                    row.targets[x, 3] = strip.colours[3, y, x]
            row.weights[1, x], row.rightward[1, x] = weight, rightward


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
    for x in range(len(row.targets)):
        colour = work.entries.colours[work.stream.indices[np.uint64(start + x)]]
        for axis in range(len(work.entries.axes)):
            wanted = row.targets[x, axis] + row.rightward[axis // 3, x] * errors[x, axis]
            errors[x + 1, axis] = lesser(greater(wanted - colour[axis], -spread), spread)
