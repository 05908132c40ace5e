"""The README's pictures: a row of panels for each main job, made by imgseg from the samples."""

import io
from pathlib import Path

import numpy as np
import PIL.Image
from matplotlib.figure import Figure

import imgseg
from imgseg.runtime.arrays import Array

_SIDE, _GAP, _CAPTION = 256, 8, 34  # In pixels.
_FACE = np.s_[22 : 22 + _SIDE, 116 : 116 + _SIDE]  # The part of the cat's photo that is shown.

Panels = dict[str, Array]  # Pictures by their captions.


def draw_readme_pictures(images: Path) -> dict[str, bytes]:
    """Return the PNG files by their names."""
    return {
        "segment.png": _draw_row(_methods(images / "astronaut.png")),
        "compare.png": _draw_row(_thresholds(images / "cat.png")),
        "compress.png": _draw_row(_qualities(images / "cat.png")),
    }


def _draw_row(panels: Panels) -> bytes:
    width, height = len(panels) * (_SIDE + _GAP) - _GAP, _SIDE + _CAPTION
    figure = Figure(figsize=(width / 64, height / 64), dpi=64)
    for at, (caption, picture) in enumerate(panels.items()):
        left = at * (_SIDE + _GAP)
        figure.figimage(picture, left, _CAPTION)
        figure.text((left + _SIDE / 2) / width, 10 / height, caption, ha="center", size=17)
    file = io.BytesIO()
    figure.savefig(file, format="png")
    # The file is lossless, so that it shows what each setting does and nothing else.
    smallest = io.BytesIO()
    PIL.Image.open(file).convert("RGB").save(smallest, "png", optimize=True)
    return smallest.getvalue()


def _methods(path: Path) -> Panels:
    image = np.asarray(PIL.Image.open(path).reduce(2))
    regions, blocks = imgseg.merge(image), imgseg.quadtree(image, "30%")
    results = {
        f"default: {regions.n_segments} regions": regions,
        "-m qtd -t 30%": blocks,
        "-m kmeans -k 6": imgseg.kmeans(image, 6),
    }
    return {caption: np.asarray(imgseg.overlay(image, each)) for caption, each in results.items()}


def _thresholds(path: Path) -> Panels:
    results = {threshold: imgseg.quadtree(path, threshold) for threshold in (16, 48, 96)}
    return {
        f"-t {threshold}: {each.n_segments:,} blocks": each.mean_image()[_FACE]
        for threshold, each in results.items()
    }


def _qualities(path: Path) -> Panels:
    files = {"original": path.read_bytes(), "default": imgseg.compress(path)}
    files["--quality 50"] = imgseg.compress(path, quality=50)
    return {
        f"{name}: {len(data) / 1000:.0f} KB": imgseg.read_image(data).pixels[_FACE]
        for name, data in files.items()
    }
