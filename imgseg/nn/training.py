"""Training the U-Net: its backward pass, two losses, and the optimiser.

The network has only four kinds of layer (3×3 convolution, ReLU, max pooling and nearest-neighbour
upsampling), so backpropagation is written by hand. That spares users a deep-learning framework,
and on a network this small it is also quicker than torch, which the tests use as the oracle.

The hidden convolutions are updated by Muon (Jordan et al., 2024), which orthogonalises each
layer's momentum and needs several times fewer steps than Adam. The first and last layers and all
biases are updated by Adam (Kingma and Ba, 2015).

Inside this module, feature maps are C×N×H×W: channels, crops of the batch, rows and columns.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from imgseg.nn.unet import SCALES, convolve_padded, max_pool
from imgseg.nn.weights import Layer
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, lesser
from imgseg.runtime.threads import one_blas_thread, parallel_map, spans

# A batch is split into chunks of about this many pixels, whose gradients are added in order. The
# result is therefore the same on any number of threads.
_CHUNK_PIXELS = 2 * 96 * 96
_STRIP = 1024  # The gradient kernel takes this many positions at a time, to stay in the L1 cache.

_MUON_RATE, _MUON_MOMENTUM, _MUON_WEIGHT_DECAY = 0.012, 0.93, 0.02
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # The coefficients that Muon's authors published.
_ADAM_RATE, _ADAM_BETAS = 0.003, (0.9, 0.99)


class TrainingBatch(NamedTuple):
    """Crops to learn from, as float32 arrays. H and W are multiples of 16."""

    inputs: Array  # N×C×H×W.
    targets: Array  # N×K×H×W: the wanted probability of each of the network's K outputs.
    weights: Array  # N×1×H×W or N×K×H×W: how much each pixel counts. An unlabelled one has 0.


# A loss takes logits, targets and weights, and returns its weighted sum and that sum's gradient.
Loss = Callable[[Array, Array, Array], tuple[float, Array]]


def binary_cross_entropy(logits: Array, targets: Array, weights: Array) -> tuple[float, Array]:
    """The loss for outputs that are independent probabilities, each the sigmoid of its logit."""
    tail = np.exp(-np.abs(logits))
    losses = np.maximum(logits, 0) - logits * targets + np.log(1 + tail)
    probabilities = 0.5 + np.copysign(1 / (1 + tail) - 0.5, logits)
    return float((weights * losses).sum()), weights * (probabilities - targets)


def softmax_cross_entropy(logits: Array, targets: Array, weights: Array) -> tuple[float, Array]:
    """The loss for classes that exclude each other. Each pixel has one weight for all classes."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    exponentials = np.exp(shifted)
    total = exponentials.sum(axis=1, keepdims=True)
    losses = targets * (np.log(total) - shifted)
    return float((weights * losses).sum()), weights * (exponentials / total - targets)


def train_steps(
    layers: Sequence[Layer], schedule: Iterable[tuple[TrainingBatch, float]], loss: Loss
) -> Iterator[float]:
    """Train `layers` in place, one step for each batch, and yield the mean loss after each.

    `schedule` pairs every batch with the fraction of the full learning rate to use on it. The
    layers are usable between any two steps, so a caller may stop early and keep what was learned.
    """
    hidden = range(1, len(layers) - 1)
    optimisers: list[Callable[[Array, float], None]] = []
    for index, layer in enumerate(layers):
        optimisers += [(_Muon if index in hidden else _Adam)(layer.weights), _Adam(layer.biases)]
    with one_blas_thread():
        for batch, rate in schedule:
            value, gradients = loss_and_gradients(layers, batch, loss)
            # Clipping the norm to 1 keeps one odd batch from undoing the others.
            norm = np.sqrt(sum(float(np.vdot(each, each)) for each in gradients))
            for optimiser, gradient in zip(optimisers, gradients, strict=True):
                optimiser(gradient / np.float32(max(norm, 1)), rate)
            yield value


def learning_rate(step: int, steps: int, warm_up: int) -> float:
    """The fraction of the full learning rate: it rises over `warm_up` steps, then falls to 0."""
    return min((step + 1) / warm_up, 1, 1.25 * (1 - step / steps))


def loss_and_gradients(
    layers: Sequence[Layer], batch: TrainingBatch, loss: Loss
) -> tuple[float, list[Array]]:
    """Return the weighted mean loss, and its gradient for each layer's weights and then biases."""

    def of_chunk(crops: slice) -> tuple[float, list[Array]]:
        tape = _Tape(layers)
        logits = _depth_to_space(tape.forward(_space_to_depth(batch.inputs[crops])))
        value, gradient = loss(logits, batch.targets[crops], batch.weights[crops])
        return value, tape.backward(_space_to_depth(gradient))

    count, _, height, width = batch.inputs.shape
    chunks = parallel_map(of_chunk, spans(count, max(1, _CHUNK_PIXELS // (height * width))))
    values, gradients = zip(*chunks, strict=True)
    total = max(float(batch.weights.sum()), 1e-9)
    sums = [reduce(np.add, parts) for parts in zip(*gradients, strict=True)]
    return sum(values) / total, [each / total for each in sums]


class _Tape:
    """One forward pass, which keeps each layer's input and output for the backward pass."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._padded_inputs: list[Array] = []
        self._outputs: list[Array] = []
        self._gradients: list[Array] = []

    def forward(self, features: Array) -> Array:
        """Run the same layers as `unet.run_unet` does, and then the layer that gives the logits."""
        skips: list[Array] = []
        for _ in range(SCALES):
            features = self._convolve(self._convolve(max_pool(features) if skips else features))
            skips.append(features)
        for skip in skips[-2::-1]:
            features = self._convolve(skip + _upsample(features))
        return self._convolve(features)

    def backward(self, gradient: Array) -> list[Array]:
        """Backpropagate the logits' gradient, and return the weights' and biases' gradients."""
        gradient = self._backpropagate_layer(gradient)
        skip_gradients = []
        for _ in range(SCALES - 1):
            skip_gradients.append(self._backpropagate_layer(gradient))
            gradient = _sum_pool(skip_gradients[-1])
        for _ in range(SCALES):
            gradient = self._backpropagate_layer(self._backpropagate_layer(gradient))
            if skip_gradients:
                gradient = skip_gradients.pop() + _unpool(gradient, self._outputs[-1])
        return self._gradients[::-1]

    def _convolve(self, features: Array) -> Array:
        """Apply the next layer. Every layer but the last is followed by a ReLU."""
        layer = self._layers[len(self._outputs)]
        self._padded_inputs.append(padded := _pad(features))
        floor = -np.inf if layer is self._layers[-1] else 0.0
        self._outputs.append(_crops_of(convolve_padded(padded, layer, floor), features.shape[1]))
        return self._outputs[-1]

    def _backpropagate_layer(self, gradient: Array) -> Array:
        """Backpropagate through the last layer not yet visited, and return its input's gradient.

        The gradients of the layer's biases and weights are recorded.
        """
        padded_input, output = self._padded_inputs.pop(), self._outputs.pop()
        layer = self._layers[len(self._outputs)]
        padded = _pad(gradient if layer is self._layers[-1] else gradient * (output > 0))
        flat = padded.reshape(len(padded), -1)
        of_weights = np.zeros_like(layer.weights)
        inputs = padded_input.reshape(len(padded_input), -1)
        _add_weight_gradient(inputs, flat, padded.shape[2], of_weights)
        self._gradients += [flat.sum(axis=1), of_weights]
        if not self._outputs:  # Nothing needs the gradient of the picture itself.
            return gradient
        # A convolution's adjoint is the convolution with its kernel flipped and transposed.
        flipped = layer.weights[:, :, ::-1, ::-1].swapaxes(0, 1).copy()
        adjoint = Layer(flipped, np.zeros(len(flipped), np.float32))
        return _crops_of(convolve_padded(padded, adjoint, -np.inf), output.shape[1])


def _pad(features: Array) -> Array:
    """Stack C×N×H×W training crops as one tall picture, with zeros around and between them."""
    channels, count, height, width = features.shape
    padded = np.zeros((channels, count * (height + 1) + 3, width + 1), np.float32)
    padded[:, 1:-2].reshape(channels, count, height + 1, width + 1)[:, :, :-1, 1:] = features
    return padded


def _crops_of(tall: Array, count: int) -> Array:
    """Split `count` vertically stacked crops into C×N×H×W, dropping the padding between them."""
    return tall.reshape(len(tall), count, -1, tall.shape[-1])[:, :, :-1]


def _upsample(features: Array) -> Array:
    """Repeat each pixel in a 2×2 block."""
    channels, count, height, width = features.shape
    wide = np.empty((channels, count, height, 2 * width), np.float32)
    wide[..., ::2] = wide[..., 1::2] = features
    return wide.repeat(2, axis=2)


def _sum_pool(features: Array) -> Array:
    """Add up each 2×2 block, which is the adjoint of `_upsample`."""
    rows = features[:, :, ::2] + features[:, :, 1::2]
    summed: Array = rows[..., ::2] + rows[..., 1::2]
    return summed


def _unpool(gradient: Array, features: Array) -> Array:
    """Backpropagate through 2×2 max pooling of `features`. Tied maxima share the gradient."""
    is_largest = (features == _upsample(max_pool(features))).astype(np.float32)
    shared: Array = is_largest * _upsample(gradient / _sum_pool(is_largest))
    return shared


def _space_to_depth(crops: Array) -> Array:
    """Turn N×C×H×W into 4C×N×H/2×W/2, with the four pixels of each 2×2 block as channels."""
    count, channels, height, width = crops.shape
    blocks = crops.reshape(count, channels, height // 2, 2, width // 2, 2)
    return blocks.transpose(1, 3, 5, 0, 2, 4).reshape(-1, count, height // 2, width // 2)


def _depth_to_space(features: Array) -> Array:
    """The inverse of `_space_to_depth`."""
    channels, count, height, width = features.shape
    crops = np.empty((count, channels // 4, 2 * height, 2 * width), np.float32)
    for at, (y, x) in enumerate(np.ndindex(2, 2)):
        crops[..., y::2, x::2] = features[at::4].swapaxes(0, 1)
    return crops


@kernel(fastmath=True)
def _add_weight_gradient(inputs: Array, gradients: Array, stride: int, result: Array) -> None:
    """Correlate a layer's padded inputs with the padded gradients of its outputs.

    Both are flattened, with their rows `stride` apart. Four outputs are taken at a time, so that
    they share each load of the input and their twelve sums stay in registers.
    """
    length = inputs.shape[1] - 3 * stride
    for start in range(0, length, _STRIP):
        size, centre = lesser(_STRIP, length - start), start + stride + 1
        for output in range(0, len(gradients), 4):
            first, second = gradients[output][centre:], gradients[output + 1][centre:]
            third, fourth = gradients[output + 2][centre:], gradients[output + 3][centre:]
            for channel in range(len(inputs)):
                for dy in range(3):
                    run = inputs[channel][start + dy * stride :]
                    a = b = c = d = (np.float32(0), np.float32(0), np.float32(0))
                    for i in range(size):
                        taps = run[i], run[i + 1], run[i + 2]
                        a, b = _add_scaled(a, first[i], taps), _add_scaled(b, second[i], taps)
                        c, d = _add_scaled(c, third[i], taps), _add_scaled(d, fourth[i], taps)
                    for dx in range(3):
                        result[output, channel, dy, dx] += a[dx]
                        result[output + 1, channel, dy, dx] += b[dx]
                        result[output + 2, channel, dy, dx] += c[dx]
                        result[output + 3, channel, dy, dx] += d[dx]


_Triple = tuple[np.float32, np.float32, np.float32]


@kernel(inline=True, fastmath=True)
def _add_scaled(sums: _Triple, factor: np.float32, values: _Triple) -> _Triple:
    """Return `sums + factor * values`, element by element."""
    return sums[0] + factor * values[0], sums[1] + factor * values[1], sums[2] + factor * values[2]


class _Muon:
    """The Muon optimiser for one convolution's weights: it steps along orthogonalised momentum."""

    def __init__(self, weights: Array) -> None:
        self._weights, self._momentum = weights, np.zeros_like(weights)

    def __call__(self, gradient: Array, rate: float) -> None:
        self._momentum += (1 - _MUON_MOMENTUM) * (gradient - self._momentum)
        # A dead unit's momentum would decay into subnormal numbers, which are very slow.
        self._momentum[np.abs(self._momentum) < 1e-15] = 0
        update = (gradient + _MUON_MOMENTUM * (self._momentum - gradient)).reshape(
            len(gradient), -1
        )
        update /= np.linalg.norm(update) + 1e-12
        linear, cubic, quintic = _NEWTON_SCHULZ
        for _ in range(4):
            gram = update @ update.T
            update = linear * update + (cubic * gram + quintic * gram @ gram) @ update
        self._weights *= 1 - _MUON_WEIGHT_DECAY * _MUON_RATE * rate
        self._weights -= _MUON_RATE * rate * update.reshape(gradient.shape)


class _Adam:
    """The Adam optimiser for one array: it steps by the mean gradient over its root mean square."""

    def __init__(self, parameters: Array) -> None:
        self._parameters, self._steps = parameters, 0
        self._mean, self._square = np.zeros_like(parameters), np.zeros_like(parameters)

    def __call__(self, gradient: Array, rate: float) -> None:
        first, second = _ADAM_BETAS
        self._steps += 1
        self._mean += (1 - first) * (gradient - self._mean)
        self._square += (1 - second) * (gradient**2 - self._square)
        mean = self._mean / (1 - first**self._steps)
        root = np.sqrt(self._square / (1 - second**self._steps))
        self._parameters -= _ADAM_RATE * rate * mean / (root + 1e-8)
