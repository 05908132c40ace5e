"""DINOv2 (Oquab et al., 2023), a vision transformer: its download and its forward pass in NumPy.

It turns each 14×14 patch of a picture into a token, a vector that describes what the patch shows.
The semantic linkage and `cutout` compare regions by these tokens. Nearly all of the time goes into
matrix products, which NumPy does as fast as torch, so no deep-learning framework is needed.
"""

import hashlib
import os
import threading
from collections.abc import Collection
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from imgseg.nn.weights import Weights
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, check_extra
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import one_blas_thread, parallel_map, spans

MODEL = "facebook/dinov2-small"
FILE = "model.safetensors"
SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
FOLDER_VARIABLE = "IMGSEG_SEMANTIC_MODEL"  # It may name a folder that holds `FILE`.

# Baked into the weights: the shape of the published model, and how it standardises its input.
PATCH = 14  # The side of a patch, in pixels.
WIDTH = 384  # The number of values in a token.
_HEADS = 6
_HEAD_WIDTH = WIDTH // _HEADS
_RGB_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_RGB_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)

# A thread takes this many tokens at a time, which is still enough for efficient matrix products.
_TOKENS_AT_ONCE = 400
# Attention logits are clamped here, because lower ones give denormal floats, which are very slow.
_MIN_LOGIT = np.float32(-50)
# Formula 7.1.28 of Abramowitz and Stegun: erfc(x) is this polynomial, highest power first, raised
# to the power −16.
_ERFC = np.array(
    [0.0000430638, 0.0002765672, 0.0001520143, 0.0092705272, 0.0422820123, 0.0705230784, 1],
    np.float32,
)

_loading = threading.Lock()  # Threads that start together share one download and one copy.


def load_transformer() -> Weights:
    """Return DINOv2's weights by their published names, after checking the file's hash.

    They are read from the folder in `IMGSEG_SEMANTIC_MODEL` if that is set, and otherwise from
    Hugging Face's cache. Only a first use with no such folder goes online.
    """
    check_extra("the semantic linkage", "semantic")
    with _loading:
        return _load(os.environ.get(FOLDER_VARIABLE, ""))


@lru_cache(maxsize=1)
def _load(folder: str) -> Weights:
    from safetensors.numpy import load_file

    path = Path(folder).expanduser() / FILE if folder else _download().resolve()
    remedy = (
        f"set {FOLDER_VARIABLE} to a folder with {FILE} of {MODEL}, or unset it to download that"
        if folder
        else "delete it to download it again"
    )
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; {remedy}") from error
    if digest != SHA256:
        raise InputError(f"{path} is damaged, or is another model; {remedy}")
    return load_file(path)


def _download() -> Path:
    """Return the model's path in Hugging Face's cache, and download it first if it is not there."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(MODEL, FILE)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(MODEL, FILE))
    except Exception as error:  # The client's error types differ between its releases.
        on_disk = isinstance(error, OSError) and error.filename
        cause = error if on_disk else "Hugging Face cannot be reached"
        raise InputError(
            f"cannot download {MODEL} ({cause}); try again online, "
            f"or set {FOLDER_VARIABLE} to a folder with its {FILE}"
        ) from error


def run_transformer(weights: Weights, rgb: Array, depths: Collection[int]) -> Array:
    """Run DINOv2, and return the patches' layer-normalised tokens after the blocks in `depths`.

    Blocks count from 1. `rgb` is H×W×3 float32 from 0 to 1, and its sides are multiples of the
    14-pixel patch. The result is depths × H/14 × W/14 × 384.
    """
    rows, columns = rgb.shape[0] // PATCH, rgb.shape[1] // PATCH
    outputs = []
    with one_blas_thread():
        tokens = _embed(weights, rgb, rows, columns)
        for block in range(max(depths)):
            _run_block(weights, f"encoder.layer.{block}.", tokens)
            if block + 1 in depths:
                outputs.append(_layer_norm(weights, "layernorm", tokens[1:]))
    return np.reshape(outputs, (-1, rows, columns, WIDTH))


def _embed(weights: Weights, rgb: Array, rows: int, columns: int) -> Array:
    """Return the class token and then one token for each patch, with position embeddings added."""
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
    """Return the `after` × `before` matrix that resamples an axis as torch's bicubic mode does.

    That is Keys's cubic convolution with a = −0.75.
    """
    centres = (np.arange(after)[:, np.newaxis] + 0.5) * before / after - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    gap = np.abs(taps - centres)
    coefficients = np.where(
        gap < 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2
    )
    matrix = np.zeros((after, before), np.float32)
    np.add.at(matrix, (np.arange(after)[:, np.newaxis], taps.clip(0, before - 1)), coefficients)
    return matrix


def _run_block(weights: Weights, block: str, tokens: Array) -> None:
    """Run one transformer block, self-attention and then a perceptron, on the tokens in place."""
    queries, keys, values = np.empty((3, *tokens.shape), np.float32)

    def project(part: slice) -> None:
        normal = _layer_norm(weights, block + "norm1", tokens[part])
        for name, target in (("query", queries), ("key", keys), ("value", values)):
            target[part] = _linear(weights, block + "attention.attention." + name, normal)

    def update(part: slice) -> None:
        attend = partial(_attend, queries[part], keys, values)
        mixed = np.hstack([attend(head) for head in spans(WIDTH, _HEAD_WIDTH)])
        change = _linear(weights, block + "attention.output.dense", mixed)
        tokens[part] += change * weights[block + "layer_scale1.lambda1"]
        normal = _layer_norm(weights, block + "norm2", tokens[part])
        hidden = _linear(weights, block + "mlp.fc1", normal)
        _gelu(hidden.reshape(-1))
        change = _linear(weights, block + "mlp.fc2", hidden)
        tokens[part] += change * weights[block + "layer_scale2.lambda1"]

    parts = spans(len(tokens), _TOKENS_AT_ONCE)
    parallel_map(project, parts)
    parallel_map(update, parts)


def _attend(queries: Array, keys: Array, values: Array, head: slice) -> Array:
    """Compute one head of scaled dot-product attention."""
    logits = (queries[:, head] * _HEAD_WIDTH**-0.5) @ keys[:, head].T
    _subtract_row_maxima(logits, logits.max(axis=1))
    np.exp(logits, out=logits)
    mixed: Array = logits @ values[:, head]
    mixed /= (logits @ np.ones(len(keys), np.float32))[:, np.newaxis]
    return mixed


def _linear(weights: Weights, name: str, inputs: Array) -> Array:
    matrix = weights[name + ".weight"]
    outputs: Array = inputs @ matrix.reshape(len(matrix), -1).T
    outputs += weights[name + ".bias"]
    return outputs


def _layer_norm(weights: Weights, name: str, tokens: Array) -> Array:
    normal: Array = tokens - tokens.mean(axis=1, keepdims=True)
    normal /= np.sqrt(np.vecdot(normal, normal) / WIDTH + 1e-6)[:, np.newaxis]
    normal *= weights[name + ".weight"]
    normal += weights[name + ".bias"]
    return normal


def compile_kernels() -> None:
    """Compile this module's kernels on dummy data, which needs no download of the weights."""
    values = np.zeros((2, 2), np.float32)
    _subtract_row_maxima(values, values.max(axis=1))
    _gelu(values.reshape(-1))


@kernel(fastmath=True)
def _subtract_row_maxima(logits: Array, maxima: Array) -> None:
    """Subtract each row's maximum from it in place, so that a softmax cannot overflow.

    The results are clamped from below, because very low ones would give slow denormal floats.
    """
    for row in range(len(logits)):
        top = maxima[row]
        for column in range(logits.shape[1]):
            logits[row, column] = max(logits[row, column] - top, _MIN_LOGIT)


@kernel(fastmath=True)
def _gelu(values: Array) -> None:
    """Apply the GELU activation in place: multiply each value by the normal CDF of it."""
    for index in range(len(values)):
        value = values[index]
        x, power = min(abs(value) * np.float32(0.5**0.5), np.float32(6)), np.float32(0)
        for term in range(len(_ERFC)):
            power = power * x + _ERFC[term]
        for _ in range(4):
            power *= power
        values[index] = max(value, np.float32(0)) - abs(value) * np.float32(0.5) / power
