"""Encoding and decoding of one tile, whose samples are frames × H × W × C.

Each channel of each frame, called a plane, is quantised to indices. The indices are then stored
exactly by the photo coder or the graphics coder, whichever suits the tile. At a large bound, the
graphics coder may instead do the rounding itself, in a closed loop.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from imgseg.compression.qtd.closed_loop import SLACKS, closed_loop_settings
from imgseg.compression.qtd.graphics_coder import (
    MAX_GRAPHICS_VALUE,
    CodedBlock,
    channel_rules,
    code_pixels,
    read_graphics,
    write_graphics,
)
from imgseg.compression.qtd.histogram_packing import HistogramPacking
from imgseg.compression.qtd.photo_coder import PhotoCoder
from imgseg.compression.qtd.quantisation import (
    LISTED,
    ORDINARY,
    Quantiser,
    dequantise,
    leave_unrounded,
    quantise,
)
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

# A tile's first byte says which coder it uses. The format calls a tile of the first "predicted".
_PHOTO, _GRAPHICS = range(2)
# The coders to try depend on two shares of a tile's pixels: those that repeat their left neighbour,
# and those that are busy. A pixel is busy if hardly any pixel repeats in its run of this length, as
# in a photo.
_RUN = 8
# The graphics coder needs more repeats than the first share, and fewer busy pixels than the second.
_GRAPHICS_REPEATS, _GRAPHICS_BUSY = 0.4, 0.3
# The photo coder needs no more repeats than the first share, or more busy pixels than the second.
_PHOTO_REPEATS, _PHOTO_BUSY = 0.7, 0.15
# Graphics decode much faster, so the photo coder must cut the size to this share to be chosen.
_CLEAR_WIN = 0.9
# From this bound up, closed-loop quantisation is tried for 8-bit colour. It is also tried for other
# unsigned samples that cost under this many bits each, where the cost is mostly that of noise
# flickering between two levels.
_CLOSED_LOOP_BOUND, _NEARLY_BLANK_BITS = 3, 1.5
# From this bound up it nearly always beats the photo coder on colour, so that is not tried, unless
# over this share of the samples are zeros: dark noise is cheaper to round before prediction.
_LARGE_BOUND, _DARK_SHARE = 6, 0.05
_ROOM = 4096  # An encoder's buffer has this many extra bytes for fields and weights.

_QuantisedFrame = list[tuple[Quantiser, Array]]  # It has a quantiser and indices for each channel.


def channel_order(channels: int, bands: int) -> list[int]:
    """Return the order in which channels are coded.

    Green is first, because it predicts the others best.
    """
    return [1, 0, *range(2, channels)] if bands >= 3 else list(range(channels))


class _Encoding(NamedTuple):
    """One way to store a tile: its bytes, and the quantised frames that they hold."""

    data: bytes
    frames: list[_QuantisedFrame]


def encode_tile(
    samples: Array, decoded: Array | None, bands: int, bound: float, nodata: float | None
) -> bytes:
    """Encode a tile's samples, frames × H × W × C, with no error over `bound`.

    Only the first `bands` channels are quantised. Any after them, such as alpha, stay exact. If
    `decoded` is given, it is filled with the samples that the returned bytes decode to.
    """
    data, frames = min(_encodings(samples, bands, bound, nodata), key=lambda each: len(each.data))
    if decoded is not None:
        for frame, target in zip(frames, decoded, strict=True):
            for channel, plane in zip(channel_order(len(frame), bands), frame, strict=True):
                target[..., channel] = dequantise(*plane, samples.dtype)
    return data


def _encodings(
    samples: Array, bands: int, bound: float, nodata: float | None
) -> Iterator[_Encoding]:
    """Encode a tile in each of the ways that have a chance to be the smallest."""
    repeating, busy = _repeat_statistics(samples)
    try_graphics = repeating > _GRAPHICS_REPEATS and busy < _GRAPHICS_BUSY
    try_photo = repeating <= _PHOTO_REPEATS or busy > _PHOTO_BUSY
    # The closed loop can keep no nodata value exact except 0.
    try_loop = try_photo and samples.dtype in (np.uint8, np.uint16) and not nodata
    try_loop &= bound >= _CLOSED_LOOP_BOUND
    is_colour = samples.dtype == np.uint8 and bands > 1
    if try_loop and is_colour and (closed := _encode_closed_loop(samples, bands, bound, nodata)):
        yield closed
        try_photo = bound < _LARGE_BOUND or _is_dark(samples[..., :bands])
    if try_graphics or try_photo:
        frames = _quantise_planes(quantise, samples, bands, bound, nodata)
        data = _encode_indices(frames, try_graphics, try_photo, 2 * samples.nbytes + _ROOM)
        yield _Encoding(data, frames)
        try_loop &= not is_colour and 8 * len(data) < _NEARLY_BLANK_BITS * samples.size
        if try_loop and (closed := _encode_closed_loop(samples, bands, bound, nodata)):
            yield closed


def _quantise_planes(
    quantiser: Callable[[Array, float, float | None], tuple[Quantiser, Array]],
    samples: Array,
    bands: int,
    bound: float,
    nodata: float | None,
) -> list[_QuantisedFrame]:
    """Apply a quantiser to each channel of each frame, in coding order."""
    order = channel_order(samples.shape[3], bands)
    limits = [(bound, nodata) if channel < bands else (0, None) for channel in order]
    return [
        [quantiser(frame[..., channel].copy(), *limits[at]) for at, channel in enumerate(order)]
        for frame in samples
    ]


def _is_dark(samples: Array) -> bool:
    return bool(np.count_nonzero(samples) < (1 - _DARK_SHARE) * samples.size)


def _repeat_statistics(samples: Array) -> tuple[float, float]:
    """Return the share of pixels that equal their left neighbour, and the share in busy runs.

    A run is busy if at most one of its pixels repeats. Only every eighth row is looked at.
    """
    rows = np.moveaxis(samples[:, ::8], 3, 0).copy()
    repeats = (rows[..., 1:] == rows[..., :-1]).all(axis=0).reshape(-1)
    runs = repeats[: repeats.size // _RUN * _RUN].reshape(-1, _RUN)
    busy = np.count_nonzero(np.einsum("rx->r", runs.view(np.uint8)) <= 1)
    return np.count_nonzero(repeats) / max(repeats.size, 1), busy / max(len(runs), 1)


def _encode_indices(
    frames: list[_QuantisedFrame], try_graphics: bool, try_photo: bool, room: int
) -> bytes:
    """Encode a tile's quantised frames with the better of the allowed coders.

    The photo coder is also the fallback for indices that are too large for the graphics coder.
    `room` is a guess at the size in bytes.
    """

    def encode(mode: int) -> bytes:
        return bytes([mode]) + encode_stream(partial(_write_frames, mode, frames), room)

    max_index = _max_index([quantiser for frame in frames for quantiser, _ in frame])
    if max_index > MAX_GRAPHICS_VALUE or not try_graphics:
        return encode(_PHOTO)
    as_graphics = encode(_GRAPHICS)
    if not try_photo:
        return as_graphics
    as_photo = encode(_PHOTO)
    return as_photo if len(as_photo) < _CLEAR_WIN * len(as_graphics) else as_graphics


def _encode_closed_loop(
    samples: Array, bands: int, bound: float, nodata: float | None
) -> _Encoding | None:
    """Encode unsigned samples by letting the graphics coder quantise its own residuals.

    Returns None if the mean error is too large.
    """
    max_value, channels = int(np.iinfo(samples.dtype).max), samples.shape[3]
    bounds = [min(int(bound), max_value)] * bands + [0] * (channels - bands)
    # 8-bit colour is taken to have no fill values, so no outliers are looked for in it.
    outlier_bound = 0 if max_value == 255 and bands > 1 else bound
    frames = _quantise_planes(leave_unrounded, samples, bands, outlier_bound, nodata)
    blocks: dict[int, CodedBlock] = {}

    def write(slack: float, coder: RangeCoder) -> None:
        for at, frame in enumerate(frames):
            quantisers, planes = zip(*frame, strict=True)
            for quantiser in quantisers:
                _write_quantiser(coder, quantiser)
            settings = closed_loop_settings(planes, max_value, bounds, nodata == 0, slack)
            blocks[at] = write_graphics(coder, planes, max_value, settings)

    for slack in SLACKS:
        data = bytes([_GRAPHICS]) + encode_stream(partial(write, slack), samples.nbytes + _ROOM)
        if all(block.is_unbiased for block in blocks.values()):
            break
    else:
        return None
    for at, block in blocks.items():
        frames[at] = [
            (quantiser, block.tile.decoded[..., position])
            for position, (quantiser, _) in enumerate(frames[at])
        ]
    return _Encoding(data, frames)


def decode_tile(data: bytes, samples: Array, bands: int, *, whole: bool) -> None:
    """Decode a tile's bytes into `samples`.

    If `whole` is false, `samples` has room for only the first of the tile's frames, and the rest of
    the stream is not checked.
    """
    frames, height, width, channels = samples.shape
    if not data or data[0] not in (_PHOTO, _GRAPHICS):
        raise damaged_tile()
    coder = start_reading(data[1:])
    photo_coder = PhotoCoder(coder, frames, height, width, channels) if data[0] == _PHOTO else None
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
    values = code_pixels(coder, rules, samples.shape, data[:1] == b"\1").decoded
    samples[:] = values + np.int32(span.min)
    if not consumed_exactly(coder):
        raise damaged_tile()


def _write_frames(mode: int, frames: list[_QuantisedFrame], coder: RangeCoder) -> None:
    """Write each frame's quantisers, followed by its indices in the coder that `mode` names."""
    (height, width), channels = frames[0][0][1].shape, len(frames[0])
    photo_coder = (
        PhotoCoder(coder, len(frames), height, width, channels) if mode == _PHOTO else None
    )
    for at, frame in enumerate(frames):
        quantisers, indices = zip(*frame, strict=True)
        for quantiser in quantisers:
            _write_quantiser(coder, quantiser)
        if photo_coder is None:
            write_graphics(coder, indices, _max_index(quantisers))
            continue
        for position, quantiser in enumerate(quantisers):
            present = quantiser.kinds == ORDINARY
            photo_coder.write(
                at * channels + position, indices[position], quantiser.packing.max_index, present
            )


def _max_index(quantisers: Sequence[Quantiser]) -> int:
    return max(quantiser.packing.max_index for quantiser in quantisers)


def _write_quantiser(coder: RangeCoder, quantiser: Quantiser) -> None:
    """Write what turns a plane's indices back into samples.

    That is the fixed-point unit of floats, the table of levels, and the values and positions of the
    samples that are stored exactly.
    """
    unit, packing, exceptions, kinds = quantiser
    unit_bits = int(np.float64(unit).view(np.int64))
    write_numbers(
        coder, NumberFamily.FIELD, [unit_bits, packing.first, len(packing.runs), len(exceptions)]
    )
    write_numbers(coder, NumberFamily.RUN, (packing.runs - 1).view(np.int64))
    write_numbers(coder, NumberFamily.STRIDE, np.diff(packing.strides.view(np.int64), prepend=0))
    write_numbers(coder, NumberFamily.EXCEPTION, np.diff(exceptions, prepend=0))
    if len(exceptions):
        write_graphics(coder, [kinds], LISTED)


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
