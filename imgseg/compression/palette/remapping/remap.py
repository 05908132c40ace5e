"""Pixels to palette indices, row by row: error diffusion around the rate-aware parse."""

from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.perception import perceptual
from imgseg.compression.palette.remapping import parse
from imgseg.compression.palette.remapping.parse import Entries, Paths, Row, Steps, Stream
from imgseg.compression.palette.remapping.prices import (
    FIRST_IN_BYTE,
    WINDOW,
    Prices,
    Usage,
    first_usage,
    update_prices,
)
from imgseg.compression.palette.remapping.tradeoff import Tradeoff
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel, lesser, unrolled
from imgseg.runtime.threads import parallel_map, spans

# Where copies read, as (rows up, bytes left), most useful first.
_OFFSETS = [(0, 1), (1, 0), (1, 1), (1, -1), (2, 0), (1, 2), (1, -2), (2, 1), (2, -1), (1, 3)]
_OFFSETS += [(1, -3), (3, 0), (2, 2), (2, -2), (1, 4), (1, -4), (3, 1), (3, -1), (4, 0), (1, 5)]
_PERIODS, _COLUMN_STEP = (1, 2, 4, 8), 7  # In rows, and between the columns that test them.
_BAND_PIXELS = 1 << 19  # A thread's share. Each band starts without copies or prices.
_STRIP_PIXELS = 1 << 14  # Between updates of the prices.
_CERTAIN = np.float32(1e4)  # The weight of what must not change.
# A colour that the palette lacks must not bleed far, so a diffused error is limited: to this, or
# in a coarse palette to a share of the usual step between entries.
_SPREAD, _SPREAD_PER_STEP = 48, 0.75
_DOWNWARD = np.array([3, 5, 1], np.float32) / 9  # Floyd and Steinberg's shares in the row below.


class Picture(NamedTuple):
    """H×W arrays that say what is wanted of each pixel."""

    pixels: Array  # RGB or RGBA.
    busyness: Array
    nearest: Array  # The nearest palette entry.
    kept: Array  # Whether it must keep that entry.


class _Strip(NamedTuple):
    """The rows between two updates of the prices."""

    colours: Array  # axes×rows×W
    weights: Array
    rightward: Array
    downward: Array
    nearest: Array
    fixed_alpha: Array  # Whether a pixel is opaque or invisible, and so must stay.


class _BandState(NamedTuple):
    """The buffers that a band's rows share."""

    entries: Entries
    stream: Stream
    stride: int  # Places in a scanline.
    row: Row
    paths: Paths
    steps: Steps
    usage: Usage
    errors: Array  # (W+2)×4: those of the row above.


def remap(picture: Picture, palette: Array, depth: int, tradeoff: Tradeoff) -> Array:
    """H×W indices that look good and deflate well when stored at `depth` bits each."""
    indices = np.empty_like(picture.nearest)
    entries = entries_of(palette, tradeoff.literals)

    def remap_band(rows: slice) -> None:
        indices[rows] = _remap_band(_rows_of(picture, rows), entries, depth, tradeoff)

    bands = -(-indices.size // _BAND_PIXELS)
    parallel_map(remap_band, spans(len(indices), -(-len(indices) // bands)))
    return indices


def entries_of(palette: Array, neighbours: int) -> Entries:
    colours = np.zeros((len(palette), 4), np.float32)
    colours[:, : palette.shape[1]] = perceptual(palette).T
    gaps = np.square(colours[:, np.newaxis] - colours).sum(axis=2)
    np.fill_diagonal(gaps, -1)
    nearest = gaps.argsort(axis=1, kind="stable")[:, :neighbours].astype(np.uint8)
    step = np.sqrt(np.median(np.sort(gaps)[:, :2].max(axis=1).clip(0)))
    spread = np.float32(max(_SPREAD, _SPREAD_PER_STEP * step))
    return Entries(colours, nearest, spread, unrolled(palette.shape[1]))


def _rows_of(picture: Picture, rows: slice) -> Picture:
    return Picture(*(array[rows] for array in picture))


def _remap_band(picture: Picture, entries: Entries, depth: int, tradeoff: Tradeoff) -> Array:
    height, width = picture.nearest.shape
    per_byte = 8 // depth
    line = -(-width // per_byte) + 1  # In bytes, with the filter byte.
    reach = [up * line + left for up, left in _offsets(picture.nearest)[: tradeoff.copies]]
    distances = np.array([1] + [back for back in reach[1:] if 1 < back <= WINDOW])
    stride, copies = line * per_byte, len(distances)
    margin = int(distances.max()) * per_byte  # What the first rows' copies read.
    indices = np.zeros(margin + height * stride, np.uint8)
    work = _BandState(
        entries,
        Stream(indices, distances * per_byte, per_byte.bit_length() - 1),
        stride,
        Row(
            np.zeros((width, 4), np.float32),
            np.zeros((width, 4), np.float32),
            np.zeros((width, 4), np.float32),
            np.zeros(width, "u1"),
        ),
        Paths(np.zeros(copies, np.float32), np.zeros(copies, int), np.zeros((copies + 1, 4), "f4")),
        Steps(np.zeros(width, np.uint8), np.zeros(width, np.int32), np.zeros(width, np.uint8)),
        first_usage(len(entries.colours), copies),
        np.zeros((width + 2, 4), np.float32),
    )
    for rows in spans(height, max(1, _STRIP_PIXELS // width)):
        prices = update_prices(work.usage, distances, packed=per_byte > 1)
        start = margin + rows.start * stride + per_byte
        _remap_strip(_prepare(_rows_of(picture, rows), entries, tradeoff), prices, start, work)
    return indices[margin:].reshape(height, stride)[:, per_byte : per_byte + width]


def _offsets(nearest: Array) -> list[tuple[int, int]]:
    """Where to copy from. Browsers dither a gradient in a pattern that repeats after some rows."""
    columns = nearest[:, ::_COLUMN_STEP]
    changes = {up: np.count_nonzero(columns[up:] != columns[:-up]) for up in _PERIODS}
    period = min(changes, key=changes.__getitem__)
    if changes[period] >= 0.8 * changes[1] or len(nearest) < 8 * period:
        return _OFFSETS
    return list(dict.fromkeys([*_OFFSETS[:2], (period, 0), *_OFFSETS[2:]]))


def _prepare(picture: Picture, entries: Entries, tradeoff: Tradeoff) -> _Strip:
    pixels, busyness, nearest, kept = picture
    tables = (1 / tradeoff.price, tradeoff.rightward, tradeoff.downward)
    weights, rightward, downward = np.array(tables, np.float32).take(busyness, axis=1)
    weights[kept], rightward[kept], downward[kept] = _CERTAIN, 0, 0
    fixed_alpha = (pixels[..., -1] == 0) | (pixels[..., -1] == 255)
    colours = perceptual(pixels)
    if kept.any():  # Each takes its entry's colour, so that it passes no error on.
        for plane, axis in zip(colours, entries.colours.T, strict=False):
            np.copyto(plane, axis.take(nearest), where=kept)
    return _Strip(colours, weights, rightward, downward, nearest, fixed_alpha)


@kernel(fastmath=True)
def _remap_strip(strip: _Strip, prices: Prices, start: int, work: _BandState) -> None:
    """Choose the indices of some rows, the first of which has the place `start` in the stream."""
    for y in range(len(strip.weights)):
        place = start + y * work.stride
        _set_targets(strip, y, work)
        parse.parse_row(work.row, work.entries, prices, work.stream, place, work.paths, work.steps)
        _follow_best_path(work, place)
        _measure_errors(work, place)


@kernel(inline=True, fastmath=True)
def _set_targets(strip: _Strip, y: int, work: _BandState) -> None:
    """Fill `work.row` with what is wanted of row y: its colours plus the errors from above."""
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
            row.targets[x, 3], row.weights[x, 3] = strip.colours[3, y, x], _CERTAIN * _CERTAIN
            # At that weight, a neighbour's error in alpha would drown every cost in colour.
            row.rightward[x, 3] = 0


@kernel(inline=True)
def _follow_best_path(work: _BandState, start: int) -> None:
    """Write the row's indices from its end, and count what was used."""
    steps, usage, (indices, distances, shift) = work.steps, work.usage, work.stream
    end = len(steps.copies)
    while end > 0:
        copy, length, index = steps.copies[end - 1], steps.lengths[end - 1], steps.indices[end - 1]
        end -= length
        if copy == len(distances):
            starts_byte = end & (1 << shift) - 1 == 0
            usage.literals[FIRST_IN_BYTE if starts_byte else steps.indices[end - 1], index] += 1
        else:
            usage.lengths[length >> shift] += 1
            usage.copies[copy] += 1
        repeats = copy == len(distances) or copy == parse.RUN
        for place in range(start + end, start + end + length):
            indices[place] = index if repeats else indices[place - distances[copy]]


@kernel(inline=True, fastmath=True)
def _measure_errors(work: _BandState, start: int) -> None:
    """Fill `work.errors` with what the row's chosen indices leave for the row below."""
    row, errors, spread = work.row, work.errors, work.entries.spread
    for x in range(len(row.nearest)):
        colour = work.entries.colours[work.stream.indices[start + x]]
        for axis in range(len(work.entries.axes)):
            wanted = row.targets[x, axis] + row.rightward[x, axis] * errors[x, axis]
            errors[x + 1, axis] = lesser(greater(wanted - colour[axis], -spread), spread)
