"""The 3×3 convolution and the gradient of its weights, which take most of a U-Net's time.

They are kernels of our own, so that imgseg needs no deep-learning framework and its results do not
depend on the number of threads. Both keep twelve vectors of sums in registers, three for each of
four output channels, so that every value that they load is used several times.

Feature maps stay in zero-padded buffers from one layer to the next, so no layer copies its input.
"""

from typing import NamedTuple

import numpy as np

from imgseg.nn.weights import Layer
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, lesser
from imgseg.runtime.simd import (
    LANES,
    Vector,
    broadcast,
    load,
    maximum,
    multiply_add,
    preload,
    store,
    sum_lanes,
)
from imgseg.runtime.threads import parallel_map, spans

_OUTPUTS_AT_ONCE = 4  # Every layer's number of output channels must be a multiple of this.
_BLOCK = 3 * LANES  # The convolution computes this many pixels at once.
_TASK = 128 * _BLOCK  # A thread takes this many pixels at a time.
_STRIP = 64 * LANES  # The gradient takes this many pixels at a time, to stay in the L1 cache.
# The convolution walks through more planes at once than a processor's prefetcher can follow, so it
# asks for two cache lines this many pixels ahead. Large planes otherwise take 1.4 times as long.
_AHEAD = 4 * _BLOCK
_CACHE_LINE = 16  # In float32 items.

_Triple = tuple[Vector, Vector, Vector]


class FeatureMaps(NamedTuple):
    """N×C×H×W float32 values, in a buffer that surrounds each plane with zeros.

    A plane has one row of zeros above it and one column on its left. With the rows laid end to end,
    that column pads both sides, and each filter tap reads one long, shifted run of pixels. The rows
    of zeros below are enough for a kernel to finish its last block of pixels within the plane.
    """

    buffer: Array
    height: int

    @classmethod
    def empty(cls, count: int, channels: int, height: int, width: int) -> "FeatureMaps":
        """Return feature maps whose padding is in place, and whose values are yet to be written."""
        rows = height + 3 + _BLOCK // (width + 1)
        maps = cls(np.empty((count, channels, rows, width + 1), np.float32), height)
        maps.clear_padding()
        return maps

    @property
    def values(self) -> Array:
        """A writable N×C×H×W view, without the padding."""
        return self.buffer[:, :, 1 : self.height + 1, 1:]

    @property
    def length(self) -> int:
        """The length of the run that holds a plane's pixels, with the zeros between its rows."""
        return int(self.height * self.buffer.shape[3])

    def copy(self) -> "FeatureMaps":
        return FeatureMaps(self.buffer.copy(), self.height)

    def clear_padding(self) -> None:
        """Write the zeros around the values."""
        self.buffer[:, :, 0] = self.buffer[:, :, self.height + 1 :] = self.buffer[..., 0] = 0


def convolve(inputs: FeatureMaps, layer: Layer, *, relu: bool) -> FeatureMaps:
    """Apply a zero-padded 3×3 convolution, with or without a ReLU after it."""
    count, channels, rows, stride = inputs.buffer.shape
    outputs = len(layer.biases)
    # The kernel checks no bounds.
    if layer.weights.shape != (outputs, channels, 3, 3) or outputs % _OUTPUTS_AT_ONCE:
        raise ValueError(f"cannot convolve {channels} channels with {layer.weights.shape} weights")
    result = FeatureMaps(np.empty((count, outputs, rows, stride), np.float32), inputs.height)
    floor = 0.0 if relu else -np.inf

    def run(part: slice) -> None:
        _convolve(inputs.buffer, *layer, floor, part.start, part.stop, result.buffer)

    parallel_map(run, spans(inputs.length, _TASK))
    result.clear_padding()
    return result


def weight_gradient(inputs: FeatureMaps, gradient: FeatureMaps) -> Array:
    """Return the gradient of a convolution's weights, from its inputs and its outputs' gradient."""
    result = np.zeros((gradient.buffer.shape[1], inputs.buffer.shape[1], 3, 3), np.float32)
    _add_weight_gradient(inputs.buffer, gradient.buffer, inputs.length, result)
    return result


@kernel
def _convolve(
    inputs: Array, weights: Array, biases: Array, floor: float, first: int, last: int, result: Array
) -> None:
    """Convolve the pixels from `first` to `last` of each plane's run, and raise them to `floor`.

    This also writes to the padding within that run and just after it. `o` counts the output
    channels, and `i` the input channels.
    """
    count, channels, rows, stride = inputs.shape
    plane, outputs = rows * stride, len(biases)
    for picture in range(count):
        for start in range(first, last, _BLOCK):
            for o in range(0, outputs, _OUTPUTS_AT_ONCE):
                a, b = _repeated(biases[o]), _repeated(biases[o + 1])
                c, d = _repeated(biases[o + 2]), _repeated(biases[o + 3])
                for i in range(channels):
                    corner = (picture * channels + i) * plane + start
                    preload(inputs, corner + 2 * stride + _AHEAD)
                    preload(inputs, corner + 2 * stride + _AHEAD + _CACHE_LINE)
                    for dy in range(3):
                        for dx in range(3):
                            pixels = _load_three(inputs, corner + dy * stride + dx, LANES)
                            a = _add_scaled(a, broadcast(weights[o, i, dy, dx]), pixels)
                            b = _add_scaled(b, broadcast(weights[o + 1, i, dy, dx]), pixels)
                            c = _add_scaled(c, broadcast(weights[o + 2, i, dy, dx]), pixels)
                            d = _add_scaled(d, broadcast(weights[o + 3, i, dy, dx]), pixels)
                centre = (picture * outputs + o) * plane + start + stride + 1
                _store_block(result, centre, a, floor)
                _store_block(result, centre + plane, b, floor)
                _store_block(result, centre + 2 * plane, c, floor)
                _store_block(result, centre + 3 * plane, d, floor)


@kernel
def _add_weight_gradient(inputs: Array, gradient: Array, length: int, result: Array) -> None:
    """Correlate each plane of the inputs with each plane of the gradient, at the nine shifts."""
    count, channels, rows, stride = inputs.shape
    plane, outputs = rows * stride, len(result)
    for first in range(0, length, _STRIP):
        last = lesser(first + _STRIP, length)
        for output in range(0, outputs, _OUTPUTS_AT_ONCE):
            for channel in range(channels):
                for dy in range(3):
                    a = b = c = d = _repeated(np.float32(0))
                    for picture in range(count):
                        left = (picture * channels + channel) * plane + dy * stride
                        centre = (picture * outputs + output) * plane + stride + 1
                        for i in range(first, last, LANES):
                            taps = _load_three(inputs, left + i, 1)
                            a = _add_scaled(a, load(gradient, centre + i), taps)
                            b = _add_scaled(b, load(gradient, centre + plane + i), taps)
                            c = _add_scaled(c, load(gradient, centre + 2 * plane + i), taps)
                            d = _add_scaled(d, load(gradient, centre + 3 * plane + i), taps)
                    for dx in range(3):
                        result[output, channel, dy, dx] += sum_lanes(a[dx])
                        result[output + 1, channel, dy, dx] += sum_lanes(b[dx])
                        result[output + 2, channel, dy, dx] += sum_lanes(c[dx])
                        result[output + 3, channel, dy, dx] += sum_lanes(d[dx])


@kernel(inline=True)
def _repeated(value: float | np.float32) -> _Triple:
    """Return three vectors that have this value in every lane."""
    vector = broadcast(value)
    return vector, vector, vector


@kernel(inline=True)
def _load_three(array: Array, index: int, step: int) -> _Triple:
    """Load three vectors whose starts lie `step` items apart."""
    return load(array, index), load(array, index + step), load(array, index + 2 * step)


@kernel(inline=True)
def _add_scaled(sums: _Triple, factor: Vector, values: _Triple) -> _Triple:
    """Return `sums + factor * values`, for each of the three vectors."""
    return (
        multiply_add(factor, values[0], sums[0]),
        multiply_add(factor, values[1], sums[1]),
        multiply_add(factor, values[2], sums[2]),
    )


@kernel(inline=True)
def _store_block(array: Array, index: int, sums: _Triple, floor: float) -> None:
    """Store three vectors in a row, with any value below `floor` raised to it."""
    lowest = broadcast(floor)
    preload(array, index + _AHEAD)
    preload(array, index + _AHEAD + _CACHE_LINE)
    store(array, index, maximum(sums[0], lowest))
    store(array, index + LANES, maximum(sums[1], lowest))
    store(array, index + 2 * LANES, maximum(sums[2], lowest))
