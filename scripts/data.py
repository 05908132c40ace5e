"""The public data sets that scripts and tests read, found through IMGSEG_DATA."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import PIL.Image

from imgseg.annotations.files import read_labels
from imgseg.io.read import read_image
from imgseg.runtime.arrays import Array


def data_folder() -> Path:
    if "IMGSEG_DATA" not in os.environ:
        raise SystemExit("set IMGSEG_DATA to the data folder that docs/benchmarks.md describes")
    return Path(os.environ["IMGSEG_DATA"]).resolve()


def pngs(name: str) -> list[Path]:
    return sorted((data_folder() / name).glob("*.png"))


def tuning(paths: Iterable[Path]) -> list[Path]:
    """The half of a data set on which constants may be tuned: every other file, by name."""
    return sorted(paths)[::2]


def held_out(paths: Iterable[Path]) -> list[Path]:
    """The other half, which is used only to report results."""
    return sorted(paths)[1::2]


def mosaic() -> Path:
    return data_folder() / "large" / "mosaic-12mp.jpg"


def rgb(path: Path) -> Array:
    return np.asarray(PIL.Image.open(path).convert("RGB"))


def bsds(split: str) -> list[tuple[Array, Array]]:
    """Each photo of a BSDS500 split, with its T×H×W segmentations."""
    root = data_folder() / "bsds500"
    return [
        (read_image(path).pixels, read_labels(root / "groundTruth" / split / f"{path.stem}.mat"))
        for path in sorted((root / "images" / split).glob("*.jpg"))
    ]
