"""Encoding and decoding of one tile, whose samples are frames × H × W × C.

Each channel of each frame, called a plane, is quantised to indices. The indices are then stored
exactly by the photo coder or the graphics coder, whichever suits the tile.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from imgseg.compression.qtd.graphics_coder import (
    MAX_GRAPHICS_VALUE,
    GraphicsStyle,
    channel_rules,
    code_pixels,
    read_graphics,
    write_graphics,
)
from imgseg.compression.qtd.histogram_packing import HistogramPacking
from imgseg.compression.qtd.photo_coder import PhotoCoder
from imgseg.compression.qtd.quantisation import LISTED, ORDINARY, Quantiser, dequantise, quantise
from imgseg.compression.qtd.range_coder import (
    NumberFamily,
    RangeCoder,
    consumed_exactly,
    damaged_tile,
    encode_stream,
    read_field,
    read_numbers,
    start_reading,
    write_numbers,
)
from imgseg.runtime.arrays import Array

_PREDICTED, _GRAPHICS = range(2)  # A tile's first byte says which coder it uses.
# The graphics coder is tried if this share of pixels repeat their left neighbour.
_REPEAT_SHARE = 0.4
_FLAT_SHARE = 0.85  # Above this share it nearly always wins, so the photo coder is not tried.
# Graphics decode much faster, so the photo coder must cut the size to this share to be chosen.
_CLEAR_WIN = 0.9
# From this bound up, closed-loop quantisation is also tried for 8-bit colour.
_CLOSED_LOOP_BOUND = 3
_MAX_BIAS = 0.049  # The closed loop's mean error may be at most this share of the bound.
_BALANCING_TRIALS = 8  # The closed loop gets this many attempts to remove its bias.
_ROOM = 4096  # An encoder's buffer has this many extra bytes for fields and weights.

_QuantisedFrame = list[tuple[Quantiser, Array]]  # It has a quantiser and indices for each channel.


def channel_order(channels: int, bands: int) -> list[int]:
    """Return the order in which channels are coded.

    Green is first, as it best predicts the others.
    """
    return [1, 0, *range(2, channels)] if bands >= 3 else list(range(channels))


def encode_tile(
    samples: Array, decoded: Array, bands: int, bound: float, nodata: float | None
) -> bytes:
    """Return a tile's bytes, and fill `decoded` with the samples that they decode to.

    Only the first `bands` channels are quantised. Any after them, such as alpha, stay exact.
    """
    frames: list[_QuantisedFrame] = [[] for _ in samples]
    for at, frame in enumerate(frames):
        for channel in channel_order(samples.shape[3], bands):
            limits = (bound, nodata) if channel < bands else (0, None)
            frame.append(quantise(np.ascontiguousarray(samples[at, ..., channel]), *limits))
            decoded[at, ..., channel] = dequantise(*frame[-1], samples.dtype)

    repeats = (samples[:, ::8, 1:] == samples[:, ::8, :-1]).all(axis=3)
    repeating = float(repeats.sum() / max(repeats.size, 1))
    data = _encode_indices(frames, repeating, 2 * samples.nbytes + _ROOM)
    if samples.dtype == np.uint8 and bands > 1 and bound >= _CLOSED_LOOP_BOUND and not nodata:
        style = GraphicsStyle.CACHED if repeating > _REPEAT_SHARE else GraphicsStyle.CLOSED_LOOP
        counts = np.count_nonzero(samples, axis=1).sum(axis=1)
        shifts = np.zeros((len(samples), samples.shape[3]))
        for _ in range(_BALANCING_TRIALS):
            closed_loop, values = _encode_closed_loop(samples, bands, bound, nodata, style, shifts)
            if len(closed_loop) >= len(data):
                break
            errors = np.subtract(values, samples, dtype=np.int16).sum(axis=1).sum(axis=1)
            biased = np.abs(errors) > _MAX_BIAS * bound * counts
            if not biased.any():
                decoded[:] = values
                return closed_loop
            # Shift the samples against the bias and try again. That uses up some of the bound, but
            # costs far less than quantising before prediction does.
            shifts = shifts - biased * errors / np.maximum(counts, 1)
            if np.abs(shifts).max() > min(bound, 255) / 2:
                break
    return data


def _encode_indices(frames: list[_QuantisedFrame], repeating: float, room: int) -> bytes:
    """Code quantised frames with whichever of the two pixel coders suits them.

    `repeating` is the share of pixels that equal their left neighbour, and `room` is a guess at the
    size in bytes.
    """

    def encode(mode: int) -> bytes:
        return bytes([mode]) + encode_stream(partial(_write_frames, mode, frames), room)

    max_index = _max_index([quantiser for frame in frames for quantiser, _ in frame])
    if max_index > MAX_GRAPHICS_VALUE or repeating <= _REPEAT_SHARE:
        return encode(_PREDICTED)
    as_graphics = encode(_GRAPHICS)
    if repeating > _FLAT_SHARE:
        return as_graphics
    predicted = encode(_PREDICTED)
    return predicted if len(predicted) < _CLEAR_WIN * len(as_graphics) else as_graphics


def _encode_closed_loop(
    samples: Array,
    bands: int,
    bound: float,
    nodata: float | None,
    style: GraphicsStyle,
    shifts: Array,
) -> tuple[bytes, Array]:
    """Encode 8-bit samples by letting the graphics coder quantise its own prediction residuals.

    Returns the bytes and the samples that they decode to. `shifts`, frames × C, counters a bias: it
    is added to every sample but 0, and taken off that channel's bound. A fractional shift is
    applied as a whole level to that share of the rows.
    """
    order, values = channel_order(samples.shape[3], bands), np.empty_like(samples)
    every_level = HistogramPacking(0, np.array([255], np.uint64), np.ones(1, np.uint64))
    quantiser = Quantiser(0.0, every_level, np.empty(0, np.int64), np.empty(0))

    fractions = np.linspace(0, 1, samples.shape[1], endpoint=False).reshape(-1, 1, 1)

    def write(coder: RangeCoder) -> None:
        for frame, decoded, shift in zip(samples, values, shifts, strict=True):
            limits = []
            for channel in order:
                _write_quantiser(coder, quantiser)
                keeps_zero = nodata == 0 or not frame[..., channel].all()
                allowed = min(int(bound), 255) * (channel < bands) - math.ceil(abs(shift[channel]))
                limits.append((allowed, 0 if keeps_zero else -1))
            whole = np.floor(shift + fractions).astype(np.int16)
            ordered = ((frame + whole).clip(1, 255) * (frame > 0))[..., order]
            decoded[..., order] = write_graphics(coder, ordered, 255, limits, style)

    return bytes([_GRAPHICS]) + encode_stream(write, samples.nbytes + _ROOM), values


def decode_tile(data: bytes, samples: Array, bands: int, *, whole: bool) -> None:
    """Decode a tile's bytes into `samples`.

    If `whole` is false, `samples` has room for only the first of the tile's frames, and the rest of
    the stream is not checked.
    """
    frames, height, width, channels = samples.shape
    if not data or data[0] not in (_PREDICTED, _GRAPHICS):
        raise damaged_tile()
    coder = start_reading(data[1:])
    photo_coder = (
        PhotoCoder(coder, frames, height, width, channels) if data[0] == _PREDICTED else None
    )
    for at in range(frames):
        quantisers = [_read_quantiser(coder, height, width, samples.dtype) for _ in range(channels)]
        if photo_coder:
            indices = [
                photo_coder.read(plane, quantiser.packing.max_index, quantiser.kinds == ORDINARY)
                for plane, quantiser in enumerate(quantisers, at * channels)
            ]
        elif (max_index := _max_index(quantisers)) <= MAX_GRAPHICS_VALUE:
            values = read_graphics(coder, samples.shape[1:], max_index)
            indices = list(np.moveaxis(values, 2, 0))
        else:
            raise damaged_tile()
        for position, channel in enumerate(channel_order(channels, bands)):
            samples[at, ..., channel] = dequantise(
                quantisers[position], indices[position], samples.dtype
            )
    if whole and not consumed_exactly(coder):
        raise damaged_tile()


def decode_version_1(
    data: bytes, samples: Array, bands: int, bound: float, nodata: float | None
) -> None:
    """Decode a tile of a version 1 file into `samples`, H×W×C.

    Such a tile always uses the graphics coder, on samples that are offset so that the type's lowest
    value is 0.
    """
    span, alpha, kept = np.iinfo(samples.dtype), samples.shape[2] - bands, -1
    if nodata is not None and nodata.is_integer() and span.min <= nodata <= span.max:
        kept = int(nodata) - span.min
    limits = [(int(bound), kept)] * bands + [(0, -1)] * alpha
    rules = channel_rules(channel_order(samples.shape[2], bands), limits, span.max - span.min)
    coder = start_reading(data[1:])
    values = code_pixels(coder, rules, samples.shape, data[:1] == b"\1")
    samples[:] = values + np.int32(span.min)
    if not consumed_exactly(coder):
        raise damaged_tile()


def _write_frames(mode: int, frames: list[_QuantisedFrame], coder: RangeCoder) -> None:
    """Write each frame's quantisers, followed by its indices in the coder that `mode` names."""
    (height, width), channels = frames[0][0][1].shape, len(frames[0])
    photo_coder = (
        PhotoCoder(coder, len(frames), height, width, channels) if mode == _PREDICTED else None
    )
    for at, frame in enumerate(frames):
        quantisers, indices = zip(*frame, strict=True)
        for quantiser in quantisers:
            _write_quantiser(coder, quantiser)
        if photo_coder is None:
            write_graphics(coder, np.dstack(indices), _max_index(quantisers))
            continue
        for position, quantiser in enumerate(quantisers):
            present = quantiser.kinds == ORDINARY
            photo_coder.write(
                at * channels + position, indices[position], quantiser.packing.max_index, present
            )


def _max_index(quantisers: Sequence[Quantiser]) -> int:
    return max(quantiser.packing.max_index for quantiser in quantisers)


def _write_quantiser(coder: RangeCoder, quantiser: Quantiser) -> None:
    """Write a plane's unit, table of levels and exceptions, and where those exceptions lie."""
    unit, packing, exceptions, kinds = quantiser
    unit_bits = int(np.float64(unit).view(np.int64))
    write_numbers(
        coder, NumberFamily.FIELD, [unit_bits, packing.first, len(packing.runs), len(exceptions)]
    )
    write_numbers(coder, NumberFamily.RUN, (packing.runs - 1).view(np.int64))
    write_numbers(coder, NumberFamily.STRIDE, np.diff(packing.strides.view(np.int64), prepend=0))
    write_numbers(coder, NumberFamily.EXCEPTION, np.diff(exceptions, prepend=0))
    if len(exceptions):
        write_graphics(coder, kinds[..., np.newaxis], LISTED)


def _read_quantiser(coder: RangeCoder, height: int, width: int, dtype: np.dtype) -> Quantiser:
    """Read and validate what `_write_quantiser` wrote."""
    unit_bits = read_field(coder, 0, 2**63 if dtype.kind == "f" else 0)
    first, count = read_field(coder), read_field(coder, 0, 2 * height * width)
    listed = read_field(coder, 0, height * width)
    runs = read_numbers(coder, NumberFamily.RUN, count).view(np.uint64) + 1
    strides = np.cumsum(read_numbers(coder, NumberFamily.STRIDE, count)).view(np.uint64)
    exceptions = np.cumsum(read_numbers(coder, NumberFamily.EXCEPTION, listed))
    kinds = np.zeros((height, width), np.uint8)
    if listed:
        kinds = read_graphics(coder, (height, width, 1), LISTED)[..., 0]
        if np.count_nonzero(kinds == LISTED) != listed - 1:
            raise damaged_tile()
    unit = float(np.int64(unit_bits).view(np.float64))
    return Quantiser(unit, HistogramPacking(first, runs, strides), exceptions, kinds)
