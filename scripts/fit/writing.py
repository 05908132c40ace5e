"""Writes fitted weights as JSON with one line for each unit, and a record of their making."""

import json
import platform
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from imgseg.runtime.arrays import Array
from scripts.fit.pictures import SEED

_PACKAGES = ("numba", "numpy", "pillow", "scikit-image", "torch")


def rounded(values: Array, decimals: int = 3) -> Array:
    return np.ascontiguousarray(values.round(decimals), np.float32)


def as_rows(matrix: Array) -> list[list[float]]:
    return [[float(f"{value:g}") for value in row.ravel()] for row in matrix]


def as_layers(layers: Iterable[tuple[Array, Array]]) -> list[dict[str, Any]]:
    return [
        {"shape": list(weights.shape), "biases": as_rows([biases])[0], "weights": as_rows(weights)}
        for weights, biases in layers
    ]


def update_weights(path: Path, part: str, **entries: Any) -> None:
    """Replace these entries of the file, and note that fitting `part` made them."""
    stored = json.loads(path.read_bytes())
    versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    record = {"command": f"python -m scripts.fit {part}", "seed": SEED, "versions": versions}
    stored["made"] |= dict.fromkeys(entries, record)
    path.write_text(as_json(stored | entries) + "\n")


def as_json(value: Any, indent: str = "") -> str:
    """JSON in which only what holds no list or dictionary stays on one line."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if not any(isinstance(item, dict | list) for item in items):
        return json.dumps(value, separators=(",", ":"))
    lines = [as_json(item, indent + " ") for item in items]
    opening, closing = "[]"
    if isinstance(value, dict):
        lines = [f"{json.dumps(key)}: {line}" for key, line in zip(value, lines, strict=True)]
        opening, closing = "{}"
    return opening + ",".join(f"\n{indent} {line}" for line in lines) + closing
