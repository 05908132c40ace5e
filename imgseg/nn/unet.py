"""A small convolutional network that gives each pixel its boundary and appearance cues.

It is a U-Net (Ronneberger et al., 2015) of 3×3 layers: two at each of four scales on the way
down, and one at each on the way up.
"""

from collections.abc import Sequence

import numpy as np

from imgseg.nn.weights import Layer
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel, lesser
from imgseg.runtime.threads import parallel_map, spans

_SCALES = 4
_OUTPUTS_AT_ONCE = 4  # They share each load of the input, and their sums fit the registers.
_STRIP = 1024  # Positions at a time, so that those sums stay in the L1 cache.


def run_network(layers: Sequence[Layer], colours: Array) -> Array:
    """From 3×H×W opponent colours to planes of half that size, rounded up."""
    _, height, width = colours.shape
    unit = 2**_SCALES
    padded = np.pad(colours, ((0, 0), (0, -height % unit), (0, -width % unit)), "edge")
    planes = np.stack([plane[y::2, x::2] for plane in padded for y in (0, 1) for x in (0, 1)])
    skips: list[Array] = []
    for first, second in zip(layers[: 2 * _SCALES : 2], layers[1 : 2 * _SCALES : 2], strict=True):
        planes = convolve(convolve(_pooled(planes) if skips else planes, first), second)
        skips.append(planes)
    for layer, skip in zip(layers[2 * _SCALES :], skips[-2::-1], strict=True):
        wide = planes.repeat(2, axis=2)
        skip[:, ::2] += wide
        skip[:, 1::2] += wide
        planes = convolve(skip, layer, floor=-np.inf if layer is layers[-1] else 0.0)
    return planes[:, : (height + 1) // 2, : (width + 1) // 2]


def _pooled(planes: Array) -> Array:
    rows = np.maximum(planes[:, ::2], planes[:, 1::2])
    pooled: Array = np.maximum(rows[..., ::2], rows[..., 1::2])
    return pooled


def convolve(planes: Array, layer: Layer, floor: float = 0.0) -> Array:
    """A zero-padded 3×3 convolution, with results below `floor` raised to it."""
    channels, height, width = planes.shape
    # With rows laid end to end, each tap is one long shifted run.
    stride = width + 1
    source = np.zeros((channels, height + 3, stride), np.float32)
    source[:, 1 : height + 1, 1:] = planes
    result = np.empty((len(layer.biases), height, stride), np.float32)
    flat_source, flat_result = source.reshape(channels, -1), result.reshape(len(result), -1)

    def run(part: slice) -> None:
        sums = np.empty((_OUTPUTS_AT_ONCE, _STRIP), np.float32)
        _convolve(flat_source, stride, layer, floor, part.start, part.stop, sums, flat_result)

    parallel_map(run, spans(height * stride, 4 * _STRIP))
    return result[..., :width]


@kernel(fastmath=True)
def _convolve(
    source: Array,
    stride: int,
    layer: Layer,
    floor: float,
    first: int,
    last: int,
    sums: Array,
    result: Array,
) -> None:
    """Fill positions `first` to `last` of each output plane, whose rows lie `stride` apart."""
    for start in range(first, last, _STRIP):
        size = lesser(_STRIP, last - start)
        for output in range(0, len(result), _OUTPUTS_AT_ONCE):
            for o in range(_OUTPUTS_AT_ONCE):
                for i in range(size):
                    sums[o, i] = layer.biases[output + o]
            for channel in range(len(source)):
                for dy in range(3):
                    run = source[channel][start + dy * stride :]
                    _add_taps(run, layer.weights[output:, channel, dy], size, sums)
            for o in range(_OUTPUTS_AT_ONCE):
                target = result[output + o][start:]
                for i in range(size):
                    target[i] = greater(sums[o, i], np.float32(floor))


@kernel(inline=True, fastmath=True)
def _add_taps(run: Array, taps: Array, size: int, sums: Array) -> None:
    """Add one row of three taps, applied to `run`, to the sums of four output planes."""
    # Tuples keep the weights in registers.
    weights = (
        (taps[0, 0], taps[0, 1], taps[0, 2]),
        (taps[1, 0], taps[1, 1], taps[1, 2]),
        (taps[2, 0], taps[2, 1], taps[2, 2]),
        (taps[3, 0], taps[3, 1], taps[3, 2]),
    )
    for i in range(size):
        left, middle, right = run[i], run[i + 1], run[i + 2]
        for o in range(_OUTPUTS_AT_ONCE):
            sums[o, i] += weights[o][0] * left + weights[o][1] * middle + weights[o][2] * right
