"""A tile's samples to bytes and back. Samples here are frames × H × W × C."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from imgseg.compression.qtd import graphics
from imgseg.compression.qtd.graphics import Style
from imgseg.compression.qtd.kernels.range_coder import Coder, consumed_exactly
from imgseg.compression.qtd.ladder import Ladder
from imgseg.compression.qtd.prediction import Planes
from imgseg.compression.qtd.samples import LISTED, ORDINARY, Scale, from_rungs, to_rungs
from imgseg.compression.qtd.stream import (
    Family,
    damaged_tile,
    put,
    start_reading,
    take,
    take_field,
    written,
)
from imgseg.runtime.arrays import Array

_PREDICTED, _GRAPHICS = range(2)
_REPEAT_SHARE = 0.4  # With this share of pixels like their left neighbour, graphics may pay.
_FLAT_SHARE = 0.85  # With this share they nearly always do, and nothing else is tried.
_CLEAR_WIN = 0.9  # Graphics decode much faster, so prediction has to be this much smaller.
_LOOSE_BOUND = 3  # From here, 8-bit colour may be smaller if rounded about its predictions.
_BIAS = 0.049
_BALANCING_TRIALS = 8
_ROOM = 4096  # For a stream's fields and weights.

_Frame = list[tuple[Scale, Array]]  # A scale and rungs for each turn.


def order_of_turns(channels: int, bands: int) -> list[int]:
    """Green goes first: it predicts red and blue best."""
    return [1, 0, *range(2, channels)] if bands >= 3 else list(range(channels))


def encode_tile(
    samples: Array, decoded: Array, bands: int, bound: float, nodata: float | None
) -> bytes:
    """Also fill `decoded` with what decoding will give. Channels after the `bands` are exact."""
    frames: list[_Frame] = [[] for _ in samples]
    for at, frame in enumerate(frames):
        for channel in order_of_turns(samples.shape[3], bands):
            limits = (bound, nodata) if channel < bands else (0, None)
            frame.append(to_rungs(np.ascontiguousarray(samples[at, ..., channel]), *limits))
            decoded[at, ..., channel] = from_rungs(*frame[-1], samples.dtype)

    repeats = (samples[:, ::8, 1:] == samples[:, ::8, :-1]).all(axis=3)
    repeating = float(repeats.sum() / max(repeats.size, 1))
    data = _encode_rungs(frames, repeating, 2 * samples.nbytes + _ROOM)
    if samples.dtype == np.uint8 and bands > 1 and bound >= _LOOSE_BOUND and not nodata:
        style = Style.CACHED if repeating > _REPEAT_SHARE else Style.LOOSE
        counts = np.count_nonzero(samples, axis=1).sum(axis=1)
        shifts = np.zeros((len(samples), samples.shape[3]))
        for _ in range(_BALANCING_TRIALS):
            loose, values = _encode_loosely(samples, bands, bound, nodata, style, shifts)
            if len(loose) >= len(data):
                break
            errors = np.subtract(values, samples, dtype=np.int16).sum(axis=1).sum(axis=1)
            biased = np.abs(errors) > _BIAS * bound * counts
            if not biased.any():
                decoded[:] = values
                return loose
            # Aim off by the bias. That uses up some of the bound, but far less than rungs do.
            shifts = shifts - biased * errors / np.maximum(counts, 1)
            if np.abs(shifts).max() > min(bound, 255) / 2:
                break
    return data


def _encode_rungs(frames: list[_Frame], repeating: float, room: int) -> bytes:
    def encode(mode: int) -> bytes:
        return bytes([mode]) + written(partial(_write, mode, frames), room)

    highest = _highest([scale for frame in frames for scale, _ in frame])
    if highest > graphics.HIGHEST or repeating <= _REPEAT_SHARE:
        return encode(_PREDICTED)
    drawn = encode(_GRAPHICS)
    if repeating > _FLAT_SHARE:
        return drawn
    predicted = encode(_PREDICTED)
    return predicted if len(predicted) < _CLEAR_WIN * len(drawn) else drawn


def _encode_loosely(
    samples: Array, bands: int, bound: float, nodata: float | None, style: Style, shifts: Array
) -> tuple[bytes, Array]:
    """8-bit samples as their own rungs, left for graphics to round. Also what they decode to.

    `shifts`, frames × C, is added to every sample but 0, and comes off its channel's bound. A
    fraction is added as a whole level to that share of the rows.
    """
    order, values = order_of_turns(samples.shape[3], bands), np.empty_like(samples)
    every_level = Ladder(0, np.array([255], np.uint64), np.ones(1, np.uint64))
    scale = Scale(0.0, every_level, np.empty(0, np.int64), np.empty(0))

    fractions = np.linspace(0, 1, samples.shape[1], endpoint=False).reshape(-1, 1, 1)

    def write(coder: Coder) -> None:
        for frame, decoded, shift in zip(samples, values, shifts, strict=True):
            limits = []
            for channel in order:
                _write_scale(coder, scale)
                keeps_zero = nodata == 0 or not frame[..., channel].all()
                allowed = min(int(bound), 255) * (channel < bands) - math.ceil(abs(shift[channel]))
                limits.append((allowed, 0 if keeps_zero else -1))
            whole = np.floor(shift + fractions).astype(np.int16)
            turns = ((frame + whole).clip(1, 255) * (frame > 0))[..., order]
            decoded[..., order] = graphics.write_graphics(coder, turns, 255, limits, style)

    return bytes([_GRAPHICS]) + written(write, samples.nbytes + _ROOM), values


def decode_tile(data: bytes, samples: Array, bands: int, *, whole: bool) -> None:
    """Fill `samples`. Unless they are the `whole` tile, they are its first frames."""
    frames, height, width, channels = samples.shape
    if not data or data[0] not in (_PREDICTED, _GRAPHICS):
        raise damaged_tile()
    coder = start_reading(data[1:])
    planes = Planes(coder, frames, height, width, channels) if data[0] == _PREDICTED else None
    for at in range(frames):
        scales = [_read_scale(coder, height, width, samples.dtype) for _ in range(channels)]
        if planes:
            rungs = [
                planes.read(plane, scale.ladder.top, scale.kinds == ORDINARY)
                for plane, scale in enumerate(scales, at * channels)
            ]
        elif (highest := _highest(scales)) <= graphics.HIGHEST:
            values = graphics.read_graphics(coder, samples.shape[1:], highest)
            rungs = list(np.moveaxis(values, 2, 0))
        else:
            raise damaged_tile()
        for turn, channel in enumerate(order_of_turns(channels, bands)):
            samples[at, ..., channel] = from_rungs(scales[turn], rungs[turn], samples.dtype)
    if whole and not consumed_exactly(coder):
        raise damaged_tile()


def decode_version_1(
    data: bytes, samples: Array, bands: int, bound: float, nodata: float | None
) -> None:
    """Fill `samples`, H×W×C. The tile is graphics, whose values count from the type's lowest."""
    span, alpha, kept = np.iinfo(samples.dtype), samples.shape[2] - bands, -1
    if nodata is not None and nodata.is_integer() and span.min <= nodata <= span.max:
        kept = int(nodata) - span.min
    limits = [(int(bound), kept)] * bands + [(0, -1)] * alpha
    rules = graphics.rules_of(order_of_turns(samples.shape[2], bands), limits, span.max - span.min)
    coder = start_reading(data[1:])
    values = graphics.code_pixels(coder, rules, samples.shape, data[:1] == b"\1")
    samples[:] = values + np.int32(span.min)
    if not consumed_exactly(coder):
        raise damaged_tile()


def _write(mode: int, frames: list[_Frame], coder: Coder) -> None:
    (height, width), channels = frames[0][0][1].shape, len(frames[0])
    planes = Planes(coder, len(frames), height, width, channels) if mode == _PREDICTED else None
    for at, frame in enumerate(frames):
        scales, rungs = zip(*frame, strict=True)
        for scale in scales:
            _write_scale(coder, scale)
        if planes is None:
            graphics.write_graphics(coder, np.dstack(rungs), _highest(scales))
            continue
        for turn, scale in enumerate(scales):
            present = scale.kinds == ORDINARY
            planes.write(at * channels + turn, rungs[turn], scale.ladder.top, present)


def _highest(scales: Sequence[Scale]) -> int:
    return max(scale.ladder.top for scale in scales)


def _write_scale(coder: Coder, scale: Scale) -> None:
    unit, ladder, exceptions, kinds = scale
    unit_bits = int(np.float64(unit).view(np.int64))
    put(coder, Family.FIELD, [unit_bits, ladder.first, len(ladder.runs), len(exceptions)])
    put(coder, Family.RUN, (ladder.runs - 1).view(np.int64))
    put(coder, Family.STRIDE, np.diff(ladder.strides.view(np.int64), prepend=0))
    put(coder, Family.EXCEPTION, np.diff(exceptions, prepend=0))
    if len(exceptions):
        graphics.write_graphics(coder, kinds[..., np.newaxis], LISTED)


def _read_scale(coder: Coder, height: int, width: int, dtype: np.dtype) -> Scale:
    unit_bits = take_field(coder, 0, 2**63 if dtype.kind == "f" else 0)
    first, count = take_field(coder), take_field(coder, 0, 2 * height * width)
    listed = take_field(coder, 0, height * width)
    runs = take(coder, Family.RUN, count).view(np.uint64) + 1
    strides = np.cumsum(take(coder, Family.STRIDE, count)).view(np.uint64)
    exceptions = np.cumsum(take(coder, Family.EXCEPTION, listed))
    kinds = np.zeros((height, width), np.uint8)
    if listed:
        kinds = graphics.read_graphics(coder, (height, width, 1), LISTED)[..., 0]
        if np.count_nonzero(kinds == LISTED) != listed - 1:
            raise damaged_tile()
    unit = float(np.int64(unit_bits).view(np.float64))
    return Scale(unit, Ladder(first, runs, strides), exceptions, kinds)
