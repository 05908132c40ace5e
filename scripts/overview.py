"""The picture in the README: a panel for each job, from what imgseg gives on the sample images."""

import io
from pathlib import Path

import numpy as np
import PIL.Image
from matplotlib.figure import Figure

import imgseg
from imgseg.runtime.arrays import Array

_SIDE, _GAP, _CAPTION = 256, 8, 62  # In pixels.
_FACE = np.s_[22 : 22 + _SIDE, 116 : 116 + _SIDE]  # Of the cat.
_SQUARE = 16  # Of the chequerboard.

Panel = tuple[Array, str]  # The picture, and the line under its job's name.


def draw_overview(images: Path) -> bytes:
    panels = {
        "Segment": _regions(images / "astronaut.png"),
        "Count": _count(images / "cells.png"),
        "Cut out": _cutout(images / "astronaut.png"),
        "Compare": _thresholds(images / "cat.png"),
        "Compress": _compressed(images / "cat.png"),
    }
    width, height = len(panels) * (_SIDE + _GAP) - _GAP, _SIDE + _CAPTION
    figure = Figure(figsize=(width / 64, height / 64), dpi=64)
    for at, (job, (picture, result)) in enumerate(panels.items()):
        left = at * (_SIDE + _GAP)
        middle = (left + _SIDE / 2) / width
        figure.figimage(picture, left, _CAPTION)
        figure.text(middle, 36 / height, job, ha="center", size=23, weight="bold")
        figure.text(middle, 10 / height, result, ha="center", size=20)
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return imgseg.compress(imgseg.read_image(file.getvalue()), loss=10, effort=10)


def _regions(path: Path) -> Panel:
    image = imgseg.read_image(path)
    regions = imgseg.merge(image)
    # Outlined after halving, so that the lines stay sharp.
    shown = imgseg.overlay(_halved(image.pixels), regions.labels[::2, ::2])
    return np.asarray(shown), f"{regions.n_segments} regions"


def _count(path: Path) -> Panel:
    image = imgseg.read_image(path)
    cells = imgseg.objects(image)
    return np.asarray(imgseg.overlay(image, cells, numbers=True)), f"{cells.n_segments} nuclei"


def _cutout(path: Path) -> Panel:
    image = imgseg.read_image(path)
    hints = {"box": (15, 10, 370, 512), "drop": [(330, 470)]}
    cut = np.asarray(imgseg.matte(image, imgseg.cutout(image, **hints), **hints))
    odd = (np.indices(cut.shape[:2]) // (2 * _SQUARE)).sum(axis=0) % 2
    alpha = cut[..., 3:] / 255
    shown = alpha * cut[..., :3] + (1 - alpha) * np.where(odd, 204, 245)[..., None]
    return _halved(shown.round().astype(np.uint8)), "a box and one click"


def _thresholds(path: Path) -> Panel:
    """One eye of the cat, under three thresholds of the quad-tree."""
    image, thresholds = imgseg.read_image(path), (16, 48, 96)
    shown = np.full((_SIDE, _SIDE, 3), 255, np.uint8)
    for threshold, left in zip(thresholds, (0, 86, 172), strict=True):
        blocks = imgseg.quadtree(image, threshold).mean_image()
        shown[:, left : left + 84] = blocks[_FACE][:, 12:96]
    return shown, "thresholds {}, {}, {}".format(*thresholds)


def _compressed(path: Path) -> Panel:
    small = imgseg.compress(path)
    sizes = f"{path.stat().st_size / 1000:.0f} KB → {len(small) / 1000:.0f} KB"
    return imgseg.read_image(small).pixels[_FACE], sizes


def _halved(pixels: Array) -> Array:
    return np.asarray(PIL.Image.fromarray(pixels).reduce(2))
