"""A tile's samples to bytes and back. Samples here are unsigned."""

import numpy as np

from imgseg.clustering.quadtree import Pyramid
from imgseg.compression.qtd.fitting import TRACE_COLUMNS, fit_weights
from imgseg.compression.qtd.layout import CACHE_BITS, MIN_LEVEL, Rules, Source, Tile, model_count
from imgseg.compression.qtd.predictor import CHANNEL, ERROR, MARGIN, Plane, default_weights
from imgseg.compression.qtd.range_coder import Coder, consumed_exactly, finish_encoding, start_coder
from imgseg.compression.qtd.scan import code_tile, code_weights
from imgseg.io.image import Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.jit import unrolled

_TRIAL_ROWS, _TRIAL_PERIOD = 6, 86  # The trial run covers this many rows of every so many.
_REPEAT_SHARE = 0.4  # With this share of pixels like their left neighbour, the cache pays.
_NO_LEVELS, _NO_TRACE = np.empty((0, 0), np.uint8), np.empty((0, TRACE_COLUMNS), np.float32)
_NO_SOURCE = Source(np.empty(0, np.uint16), _NO_LEVELS, _NO_LEVELS, _NO_TRACE)


def encode_tile(samples: Array, rules: Rules) -> tuple[bytes, Array]:
    """The tile's bytes, and the values that they decode to."""
    height, _, channels = samples.shape
    trial = samples[np.arange(height) % _TRIAL_PERIOD < _TRIAL_ROWS]
    changes = np.bitwise_or.reduce(list(np.moveaxis(trial[:, 1:] ^ trial[:, :-1], 2, 0)))
    cached = int(np.count_nonzero(changes == 0)) > _REPEAT_SHARE * changes.size
    # Where the cache serves, few samples are predicted, and fitting would not repay its time.
    weights = default_weights(channels) if cached else _fitted_weights(trial, rules)
    pyramid = Pyramid(Image(samples))
    # Only a block whose range is at most twice the bound can be one colour.
    levels = [pyramid.leaf_levels(limit) for limit in (0, 2 * int(rules.turns[0, ERROR]))]
    source, room = Source(_padded(samples), levels[0], levels[1], _NO_TRACE), 2 * samples.nbytes
    while True:
        coder = start_coder(np.empty(room, np.uint8), model_count(channels), encoding=True)
        values = _run(coder, rules, samples.shape, weights, cached, source)
        if (data := finish_encoding(coder)) is not None:
            return bytes([cached]) + data, values
        room = 4 * room + weights.size


def decode_tile(data: bytes, shape: tuple[int, ...], rules: Rules) -> Array:
    coded = np.frombuffer(bytearray(data[1:]), np.uint8)
    coder = start_coder(coded, model_count(shape[2]), encoding=False)
    values = _run(coder, rules, shape, default_weights(shape[2]), data[:1] == b"\1", _NO_SOURCE)
    if not consumed_exactly(coder):
        raise InputError("a tile is damaged; get a good copy")
    return values


def _fitted_weights(trial: Array, rules: Rules) -> Array:
    """Code some strips with the default weights, and fit to what the decoder would know there."""
    height, width, channels = trial.shape
    trace = np.zeros((height + MARGIN, width + 2 * MARGIN, channels, TRACE_COLUMNS), np.float32)
    no_leaves = np.zeros((height, width), np.uint8)
    source = Source(_padded(trial), no_leaves, no_leaves, trace.reshape(-1, TRACE_COLUMNS))
    coder = start_coder(np.empty(0, np.uint8), model_count(channels), encoding=True)
    weights = default_weights(channels)
    _run(coder, rules, trial.shape, weights, False, source)
    sound = trace[MARGIN:][np.arange(height) % _TRIAL_ROWS >= MARGIN]  # Under true neighbours.
    for turn, channel in enumerate(rules.turns[:, CHANNEL]):
        weights[turn] = fit_weights(sound[:, :, channel].reshape(-1, TRACE_COLUMNS), weights[turn])
    return weights


def _padded(samples: Array) -> Array:
    height, width, channels = samples.shape
    padded = np.empty((height + MARGIN, width + 2 * MARGIN, channels), np.uint16)
    padded[MARGIN:, MARGIN:-MARGIN] = samples
    return padded.reshape(-1)


def _run(
    coder: Coder, rules: Rules, shape: tuple[int, ...], weights: Array, cached: bool, source: Source
) -> Array:
    """Code the weights and then the pixels, in either direction. Returns the decoded values."""
    height, width, channels = shape
    defaults = default_weights(channels)
    changes = weights - defaults
    code_weights(coder, changes.reshape(-1))
    values, misses = np.zeros((2, height + MARGIN, width + 2 * MARGIN, channels), np.uint16)
    cell = 1 << MIN_LEVEL
    tile = Tile(
        height,
        width,
        Plane(values.reshape(-1), misses.reshape(-1), values[0].size, unrolled(channels)),
        levels=np.zeros((-(-height // cell), -(-width // cell)), np.uint8),
        hits=np.zeros(width + 1, np.uint8),
        cache=np.zeros(cached * 2 << CACHE_BITS, np.int32),
        weights=defaults + changes,
    )
    code_tile(coder, rules, tile, source)
    decoded: Array = values[MARGIN:, MARGIN:-MARGIN]
    return decoded
