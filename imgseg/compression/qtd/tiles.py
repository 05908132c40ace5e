"""A tile's samples to bytes and back. Samples here are unsigned, and in coding order."""

import numpy as np

from imgseg.clustering.quadtree import Pyramid
from imgseg.compression.qtd import tile as coding
from imgseg.compression.qtd.fitting import TRACE_COLUMNS, fit_weights
from imgseg.compression.qtd.predictor import MARGIN, Plane, default_weights
from imgseg.compression.qtd.range_coder import Coder, consumed_exactly, finish_encoding, start_coder
from imgseg.compression.qtd.tile import Rules, Source, Tile
from imgseg.io.image import Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

_TRIAL_ROWS, _TRIAL_PERIOD = 6, 86  # The trial run covers this many rows of every so many.
_REPEAT_SHARE = 0.4  # With this share of pixels like their left neighbour, the cache pays.
_NO_TRACE = np.empty((0, TRACE_COLUMNS), np.float32)
_NO_SOURCE = Source(np.empty(0, np.int32), np.empty((0, 0), np.uint8), _NO_TRACE)


def encode_tile(samples: Array, rules: Rules) -> tuple[bytes, Array]:
    """The tile's bytes, and the values that they decode to."""
    height, _, channels = samples.shape
    trial = samples[np.arange(height) % _TRIAL_PERIOD < _TRIAL_ROWS]
    changes = np.bitwise_or.reduce(list(np.moveaxis(trial[:, 1:] ^ trial[:, :-1], 2, 0)))
    cached = np.count_nonzero(changes == 0) > _REPEAT_SHARE * changes.size
    weights = _fitted_weights(trial, rules, bool(cached))
    room = 2 * samples.nbytes
    while True:
        coder = start_coder(np.zeros(room, np.uint8), coding.model_count(channels), encoding=True)
        values = _run(coder, rules, samples.shape, weights, bool(cached), _source(samples, rules))
        if (data := finish_encoding(coder)) is not None:
            return bytes([bool(cached)]) + data, values
        room = 4 * room + weights.size


def decode_tile(data: bytes, shape: tuple[int, ...], rules: Rules) -> Array:
    coded = np.frombuffer(bytearray(data[1:]), np.uint8)
    coder = start_coder(coded, coding.model_count(shape[2]), encoding=False)
    values = _run(coder, rules, shape, default_weights(shape[2]), data[:1] == b"\1", _NO_SOURCE)
    if not consumed_exactly(coder):
        raise InputError("a tile is damaged; get a good copy")
    return values


def _fitted_weights(trial: Array, rules: Rules, cached: bool) -> Array:
    """Code some strips with the default weights, and fit to what the decoder would know there."""
    height, width, channels = trial.shape
    trace = np.zeros((height + MARGIN, width + 2 * MARGIN, channels, TRACE_COLUMNS), np.float32)
    source = _source(trial, rules)._replace(trace=trace.reshape(-1, TRACE_COLUMNS))
    coder = start_coder(np.zeros(0, np.uint8), coding.model_count(channels), encoding=True)
    weights = default_weights(channels)
    _run(coder, rules, trial.shape, weights, cached, source)
    for row in range(MARGIN):  # A strip's first rows lie under the wrong neighbours.
        trace[MARGIN + row :: _TRIAL_ROWS, ..., -1] = 0
    return fit_weights(trace.reshape(-1, channels, TRACE_COLUMNS), weights, 2 * rules.errors + 1)


def _source(samples: Array, rules: Rules) -> Source:
    height, width, channels = samples.shape
    padded = np.zeros((height + MARGIN, width + 2 * MARGIN, channels), np.int32)
    padded[MARGIN:, MARGIN:-MARGIN] = samples
    # Only a block whose range is at most twice the bound can be one colour.
    levels = Pyramid(Image(samples)).leaf_levels(2 * int(rules.errors[0]))
    return Source(padded.ravel(), levels, _NO_TRACE)


def _run(
    coder: Coder, rules: Rules, shape: tuple[int, ...], weights: Array, cached: bool, source: Source
) -> Array:
    """Code the weights and then the pixels, in either direction. Returns the decoded values."""
    height, width, channels = shape
    defaults = default_weights(channels)
    changes = weights - defaults
    coding.code_weights(coder, changes.reshape(-1))
    values, residuals = np.zeros((2, height + MARGIN, width + 2 * MARGIN, channels), np.int32)
    cell = 1 << coding.MIN_LEVEL
    tile = Tile(
        height,
        width,
        Plane(values.reshape(-1), residuals.reshape(-1), values[0].size, channels),
        levels=np.zeros((-(-height // cell), -(-width // cell)), np.uint8),
        hits=np.zeros(width + 1, np.uint8),
        cache=np.zeros(cached * 2 << coding.CACHE_BITS, np.int32),
        weights=defaults + changes,
    )
    coding.code_tile(coder, rules, tile, source)
    decoded: Array = values[MARGIN:, MARGIN:-MARGIN]
    return decoded
