"""The forward pass of DINOv2 (Oquab et al., 2023), a vision transformer, in NumPy.

Nearly all of its time goes into matrix products, which NumPy does as fast as torch.
"""

from collections.abc import Collection, Mapping
from functools import partial

import numpy as np

from imgseg.nn.blas import one_blas_thread
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import parallel_map, spans

PATCH = 14  # Pixels along the side of the square that one token stands for.
WIDTH = 384  # Values in a token.
_HEADS = 6
_HEAD_WIDTH = WIDTH // _HEADS
_RGB_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_RGB_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
_TOKENS_AT_ONCE = 400  # Few enough to share among threads, and enough for efficient products.
_LEAST_SCORE = np.float32(-50)  # Lower ones give denormal weights, which are very slow.

Weights = Mapping[str, Array]  # By their names in the published file.


def run_transformer(weights: Weights, rgb: Array, depths: Collection[int]) -> Array:
    """depths×rows×columns×WIDTH: the patches' tokens after these numbers of blocks, normalised.

    `rgb` is H×W×3 float32 from 0 to 1, and its sides are multiples of `PATCH`.
    """
    rows, columns = rgb.shape[0] // PATCH, rgb.shape[1] // PATCH
    outputs = []
    with one_blas_thread():
        tokens = _embed(weights, rgb, rows, columns)
        for block in range(max(depths)):
            _run_block(weights, f"encoder.layer.{block}.", tokens)
            if block + 1 in depths:
                outputs.append(_normalise(weights, "layernorm", tokens[1:]))
    return np.reshape(outputs, (-1, rows, columns, WIDTH))


def _embed(weights: Weights, rgb: Array, rows: int, columns: int) -> Array:
    """The token for the whole picture, then one for each patch, with their positions added."""
    standard = (rgb - _RGB_MEAN) / _RGB_DEVIATION
    patches = standard.reshape(rows, PATCH, columns, PATCH, 3).transpose(0, 2, 4, 1, 3)
    patches = patches.reshape(rows * columns, -1)
    tokens = _linear(weights, "embeddings.patch_embeddings.projection", patches)
    positions = weights["embeddings.position_embeddings"][0]
    side = round(np.sqrt(len(positions) - 1))
    down = _bicubic(side, rows) @ positions[1:].reshape(side, -1)
    tokens += (_bicubic(side, columns) @ down.reshape(rows, side, WIDTH)).reshape(-1, WIDTH)
    return np.vstack([weights["embeddings.cls_token"][0] + positions[0], tokens])


def _bicubic(before: int, after: int) -> Array:
    """The after×before matrix that resamples an axis with Keys's cubic, at a = −0.75."""
    centres = (np.arange(after)[:, np.newaxis] + 0.5) * before / after - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    gap = np.abs(taps - centres)
    shares = np.where(gap < 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)
    matrix = np.zeros((after, before), np.float32)
    np.add.at(matrix, (np.arange(after)[:, np.newaxis], taps.clip(0, before - 1)), shares)
    return matrix


def _run_block(weights: Weights, block: str, tokens: Array) -> None:
    """Add attention, and then a perceptron's output, to the tokens."""
    queries, keys, values = np.empty((3, *tokens.shape), np.float32)

    def project(part: slice) -> None:
        normal = _normalise(weights, block + "norm1", tokens[part])
        for name, target in (("query", queries), ("key", keys), ("value", values)):
            target[part] = _linear(weights, block + "attention.attention." + name, normal)

    def update(part: slice) -> None:
        attend = partial(_attend, queries[part], keys, values)
        mixed = np.hstack([attend(head) for head in spans(WIDTH, _HEAD_WIDTH)])
        change = _linear(weights, block + "attention.output.dense", mixed)
        tokens[part] += change * weights[block + "layer_scale1.lambda1"]
        normal = _normalise(weights, block + "norm2", tokens[part])
        hidden = _linear(weights, block + "mlp.fc1", normal)
        _gelu(hidden.reshape(-1))
        change = _linear(weights, block + "mlp.fc2", hidden)
        tokens[part] += change * weights[block + "layer_scale2.lambda1"]

    parts = spans(len(tokens), _TOKENS_AT_ONCE)
    parallel_map(project, parts)
    parallel_map(update, parts)


def _attend(queries: Array, keys: Array, values: Array, head: slice) -> Array:
    scores = (queries[:, head] * _HEAD_WIDTH**-0.5) @ keys[:, head].T
    _lower_rows(scores, scores.max(axis=1))
    np.exp(scores, out=scores)
    mixed: Array = scores @ values[:, head]
    mixed /= (scores @ np.ones(len(keys), np.float32))[:, np.newaxis]
    return mixed


def _linear(weights: Weights, name: str, inputs: Array) -> Array:
    matrix = weights[name + ".weight"]
    outputs: Array = inputs @ matrix.reshape(len(matrix), -1).T
    outputs += weights[name + ".bias"]
    return outputs


def _normalise(weights: Weights, name: str, tokens: Array) -> Array:
    normal: Array = tokens - tokens.mean(axis=1, keepdims=True)
    normal /= np.sqrt(np.vecdot(normal, normal) / WIDTH + 1e-6)[:, np.newaxis]
    normal *= weights[name + ".weight"]
    normal += weights[name + ".bias"]
    return normal


def compile_kernels() -> None:
    """Without the weights."""
    values = np.zeros((2, 2), np.float32)
    _lower_rows(values, values.max(axis=1))
    _gelu(values.reshape(-1))


@kernel(fastmath=True)
def _lower_rows(scores: Array, highest: Array) -> None:
    """Subtract each row's highest score from it, down to `_LEAST_SCORE` at most."""
    for row in range(len(scores)):
        top = highest[row]
        for column in range(scores.shape[1]):
            scores[row, column] = max(scores[row, column] - top, _LEAST_SCORE)


# Abramowitz and Stegun's 7.1.28, highest power first: erfc(x) is this polynomial to the power −16.
_ERFC = np.array(
    [0.0000430638, 0.0002765672, 0.0001520143, 0.0092705272, 0.0422820123, 0.0705230784, 1],
    np.float32,
)


@kernel(fastmath=True)
def _gelu(values: Array) -> None:
    """Multiply each value by the normal distribution function of it, in place."""
    for index in range(len(values)):
        value = values[index]
        x, power = min(abs(value) * np.float32(0.5**0.5), np.float32(6)), np.float32(0)
        for term in range(len(_ERFC)):
            power = power * x + _ERFC[term]
        for _ in range(4):
            power *= power
        values[index] = max(value, np.float32(0)) - abs(value) * np.float32(0.5) / power
