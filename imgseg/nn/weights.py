"""The one file format for network weights, and the weights that ship with imgseg.

A weights file is a NumPy `.npz` archive of named arrays. It is read without pickle, so opening
one cannot run code. A layer called `name` is stored as `name.weights` and `name.biases`, and the
layers of a sequence are called `name.0`, `name.1` and so on.

The shipped files are in `pretrained/`. Beside each is its model card, a JSON file that says what
the model is, which data it was trained on, under what terms, and which command trains it again.
"""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array

PRETRAINED = Path(__file__).with_name("pretrained")

Weights = Mapping[str, Array]


class Layer(NamedTuple):
    """The float32 parameters of a 3×3 convolution or of a dense layer."""

    weights: Array  # outputs×inputs×3×3 for a convolution, and inputs×outputs for a dense layer.
    biases: Array


def read_weights(path: Path) -> dict[str, Array]:
    """Read a weights file. Half precision only saves disk space, so it is widened to float32."""
    with np.load(path, allow_pickle=False) as archive:
        return {
            name: array.astype(np.float32) if array.dtype == np.float16 else array
            for name, array in archive.items()
        }


def write_weights(path: Path, weights: Weights) -> None:
    """Write named arrays as a compressed weights file."""
    with path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **weights)


@cache
def pretrained_weights(model: str) -> Weights:
    """Return the shipped weights of "merge", "semantic", "objects" or "cutout", read only once."""
    return read_weights(PRETRAINED / f"{model}.npz")


def unpack_layers(weights: Weights, name: str) -> list[Layer]:
    """Return the sequence of layers that is stored under `name`, in order."""
    layers: list[Layer] = []
    while f"{(layer := f'{name}.{len(layers)}')}.weights" in weights:
        layers.append(Layer(weights[f"{layer}.weights"], weights[f"{layer}.biases"]))
    return layers


def pack_layers(layers: Iterable[Layer], name: str) -> dict[str, Array]:
    """Return the named arrays that store a sequence of layers under `name`."""
    return {
        f"{name}.{index}.{field}": array
        for index, layer in enumerate(layers)
        for field, array in layer._asdict().items()
    }


def weights_digest(weights: Weights) -> str:
    """Return a SHA-256 hash of the arrays' names, shapes and values.

    A model card uses this hash to identify other weights that its model depends on. Unlike a hash
    of the file, it stays the same when the same values are saved again.
    """
    digest = hashlib.sha256()
    for name, array in sorted(weights.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
