"""Stacks: the memory that ten times the frames take."""

from collections.abc import Iterator

import numpy as np
import PIL.Image
import tifffile

from scripts.benchmark.figures import (
    TUNED,
    Figure,
    Files,
    at_most,
)
from scripts.benchmark.measuring import IMGSEG, run
from scripts.data import data_folder

_FEW, _MANY = 10, 100
_OPTIONS = "--frame all --no-silhouette --summary summary.csv -d out"


def measure() -> Iterator[Figure]:
    photos = sorted((data_folder() / "bsds500" / "images").rglob("*.jpg"))[:_MANY]
    frames = np.array([PIL.Image.open(each).convert("RGB").resize((512, 512)) for each in photos])
    for count in (2, _FEW, _MANY):
        tifffile.imwrite(f"{count}.tif", frames[:count], imagej=True, metadata={"axes": "TYXS"})
    for method in ("qtd", "kmeans"):
        # The first run compiles the kernels, which takes memory of its own.
        _, few, many = (
            run(*IMGSEG, "segment", f"{count}.tif", "-m", method, *_OPTIONS.split())
            for count in (2, _FEW, _MANY)
        )
        yield Figure(
            f"`segment -m {method} --frame all`, {_MANY} frames against {_FEW}: memory",
            many.memory / few.memory,
            f"{{:.2f}}× ({many.memory / 1e6:.0f} MB)",
            Files(_MANY, TUNED),
            at_most(1.3),
        )
