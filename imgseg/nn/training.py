"""Training the U-Net: its backward pass, two losses, and the optimiser.

The network has only four kinds of layer (3×3 convolution, ReLU, max pooling and nearest-neighbour
upsampling), so backpropagation is written by hand. That spares users a deep-learning framework,
and on a network this small it is also quicker than torch, which the tests use as the oracle.

The hidden convolutions are updated by Muon (Jordan et al., 2024), which orthogonalises each
layer's momentum and needs several times fewer steps than Adam. The first and last layers and all
biases are updated by Adam (Kingma and Ba, 2015).
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from imgseg.nn.convolution import FeatureMaps, convolve, weight_gradient
from imgseg.nn.unet import depth_to_space, forward, is_pooled, is_upsampled, pool, space_to_depth
from imgseg.nn.weights import Layer
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel
from imgseg.runtime.threads import one_blas_thread, parallel_map, spans

# A batch is split into chunks of about this many pixels, whose gradients are added in order. The
# result is therefore the same on any number of threads.
_CHUNK_PIXELS = 2 * 96 * 96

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
        tape: list[FeatureMaps] = []
        logits = depth_to_space(forward(layers, batch.inputs[crops], tape))
        value, gradient = loss(logits, batch.targets[crops], batch.weights[crops])
        return value, _backward(layers, tape, space_to_depth(gradient))

    count, _, height, width = batch.inputs.shape
    chunks = parallel_map(of_chunk, spans(count, max(1, _CHUNK_PIXELS // (height * width))))
    values, gradients = zip(*chunks, strict=True)
    total = max(float(batch.weights.sum()), 1e-9)
    sums = [reduce(np.add, parts) for parts in zip(*gradients, strict=True)]
    return sum(values) / total, [each / total for each in sums]


def _backward(
    layers: Sequence[Layer], tape: list[FeatureMaps], gradient: FeatureMaps
) -> list[Array]:
    """Backpropagate the last layer's gradient, and return those of the weights and biases.

    `tape` is what the forward pass recorded, and is used up.
    """
    gradients: list[Array] = []
    skips: list[FeatureMaps] = []
    for index in reversed(range(len(layers))):
        outputs, inputs = tape.pop(), tape.pop()
        if index < len(layers) - 1:
            np.multiply(gradient.buffer, outputs.buffer > 0, out=gradient.buffer)  # The ReLU.
        gradients[:0] = weight_gradient(inputs, gradient), gradient.buffer.sum(axis=(0, 2, 3))
        if index:  # Nothing needs the gradient of the picture itself.
            gradient = convolve(gradient, _adjoint(layers[index]), relu=False)
        if is_upsampled(index):
            skips.append(gradient)
            gradient = pool(gradient, np.add)
        elif is_pooled(index):
            coarse, gradient = gradient, skips.pop()
            _add_unpooled(coarse.buffer, tape[-1].buffer, coarse.height, gradient.buffer)
    return gradients


def _adjoint(layer: Layer) -> Layer:
    """Return a convolution's adjoint, which has its filters flipped and transposed."""
    flipped = layer.weights[:, :, ::-1, ::-1].swapaxes(0, 1).copy()
    return Layer(flipped, np.zeros(len(flipped), np.float32))


@kernel
def _add_unpooled(gradient: Array, features: Array, height: int, result: Array) -> None:
    """Backpropagate through max pooling of `features`. Tied maxima share the gradient.

    The arrays are the buffers of feature maps, and `gradient` has `height` rows of values.
    """
    for crop in range(len(gradient)):
        for channel in range(gradient.shape[1]):
            values, sums = features[crop, channel], result[crop, channel]
            for y in range(height):
                for x in range(gradient.shape[3] - 1):
                    top, left = 2 * y + 1, 2 * x + 1
                    a, b = values[top, left], values[top, left + 1]
                    c, d = values[top + 1, left], values[top + 1, left + 1]
                    largest = greater(greater(a, b), greater(c, d))
                    ties = (a == largest) + (b == largest) + (c == largest) + (d == largest)
                    share = gradient[crop, channel, y + 1, x + 1] / np.float32(ties)
                    sums[top, left] += share * np.float32(a == largest)
                    sums[top, left + 1] += share * np.float32(b == largest)
                    sums[top + 1, left] += share * np.float32(c == largest)
                    sums[top + 1, left + 1] += share * np.float32(d == largest)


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
