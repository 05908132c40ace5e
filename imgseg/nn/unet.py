"""The forward pass of a small U-Net (Ronneberger et al., 2015), a convolutional network.

The learned linkage uses it to predict boundaries, and `objects` to map objects. It first folds each
2×2 block of pixels into channels. Then come two 3×3 convolutions at each of four scales on the way
down, and one at each scale on the way up, where the skip connections are added in.

The convolution is a kernel of our own, so that imgseg needs no deep-learning framework and its
results do not depend on the number of threads. `scripts/training/unet.py` is the same network in
torch.
"""

from collections.abc import Sequence

import numpy as np

from imgseg.nn.weights import Layer
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel, lesser
from imgseg.runtime.threads import parallel_map, spans

SCALES = 4  # Baked into the weights: the number of resolutions, each half of the one before.
# The kernel computes this many output channels together, so that they share each load of the
# input. Every layer's number of outputs must be a multiple of it.
_OUTPUTS_AT_ONCE = 4
_STRIP = 1024  # The kernel takes this many pixels at a time, so that its sums stay in the L1 cache.


def run_unet(layers: Sequence[Layer], inputs: Array, floor: float = -np.inf) -> Array:
    """Run the U-Net on C×H×W float32 inputs, and return its output channels.

    The output has half the height and width of the input, rounded up. The last layer has no
    activation, unless a `floor` of 0 gives it a ReLU.
    """
    _, height, width = inputs.shape
    unit = 2**SCALES
    padded = np.pad(inputs, ((0, 0), (0, -height % unit), (0, -width % unit)), "edge")
    planes = np.stack([plane[y::2, x::2] for plane in padded for y in (0, 1) for x in (0, 1)])
    skips: list[Array] = []
    for first, second in zip(layers[: 2 * SCALES : 2], layers[1 : 2 * SCALES : 2], strict=True):
        planes = convolve(convolve(max_pool(planes) if skips else planes, first), second)
        skips.append(planes)
    for layer, skip in zip(layers[2 * SCALES :], skips[-2::-1], strict=True):
        wide = planes.repeat(2, axis=2)
        skip[:, ::2] += wide
        skip[:, 1::2] += wide
        planes = convolve(skip, layer, floor=floor if layer is layers[-1] else 0.0)
    return planes[:, : (height + 1) // 2, : (width + 1) // 2]


def predict_logits(layers: Sequence[Layer], inputs: Array) -> Array:
    """Return K×H×W logits for C×H×W inputs, from a U-Net with one more convolution at its end.

    That last layer has four channels for each logit, one for each pixel of a 2×2 block, which
    restores the full size.
    """
    subpixels = convolve(run_unet(layers[:-1], inputs, floor=0.0), layers[-1], -np.inf)
    channels, height, width = subpixels.shape
    logits = np.empty((channels // 4, 2 * height, 2 * width), np.float32)
    for at, (y, x) in enumerate(np.ndindex(2, 2)):
        logits[:, y::2, x::2] = subpixels[at::4]
    return logits[:, : inputs.shape[1], : inputs.shape[2]]


def max_pool(planes: Array) -> Array:
    """Halve the height and width by taking the maximum of each 2×2 block."""
    rows = np.maximum(planes[..., ::2, :], planes[..., 1::2, :])
    pooled: Array = np.maximum(rows[..., ::2], rows[..., 1::2])
    return pooled


def convolve(planes: Array, layer: Layer, floor: float = 0.0) -> Array:
    """Apply a zero-padded 3×3 convolution to C×H×W planes.

    Results below `floor` are raised to it, so the default is a ReLU and `-np.inf` is no activation.
    """
    channels, height, width = planes.shape
    source = np.empty((channels, height + 3, width + 1), np.float32)
    source[:, 0] = source[:, -2:] = source[:, :, 0] = 0
    source[:, 1 : height + 1, 1:] = planes
    return convolve_padded(source, layer, floor)


def convolve_padded(source: Array, layer: Layer, floor: float) -> Array:
    """Apply a 3×3 convolution to planes that are already padded to C×(H+3)×(W+1) with zeros.

    The padding is one row above, two below, and one column on the left. With the rows laid end to
    end, that column pads both sides, and each filter tap reads one long, shifted run of pixels.
    Results below `floor` are raised to it.
    """
    channels, height, stride = len(source), source.shape[1] - 3, source.shape[2]
    result = np.empty((len(layer.biases), height, stride), np.float32)
    flat_source, flat_result = source.reshape(channels, -1), result.reshape(len(result), -1)

    def run(part: slice) -> None:
        sums = np.empty((_OUTPUTS_AT_ONCE, _STRIP), np.float32)
        _convolve(flat_source, stride, layer, floor, part.start, part.stop, sums, flat_result)

    parallel_map(run, spans(height * stride, 4 * _STRIP))
    return result[..., :-1]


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
    """Compute a 3×3 convolution at the flat offsets `first` to `last` of every output channel.

    Each channel of `source` and `result` is a flattened image whose rows start `stride` items
    apart.
    """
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
    """Convolve a run of input pixels with one row of four 3×3 filters, and add that to `sums`."""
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
