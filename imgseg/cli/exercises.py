"""Commands and tiny files that between them call every kernel, with every type that it may get."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import PIL.Image

from imgseg.core.image import Image
from imgseg.io.write import write_image
from imgseg.runtime.arrays import Array

SAMPLE_TYPES = ("uint8", "int8", "uint16", "int16", "float32", "float64")
_CHANNELS = (1, 2, 3, 4, 5)  # Any more share the code for five.
_SIDE = 48

# The slowest come first, and neighbours share few kernels, since they run side by side.
EXERCISES = (
    "segment {samples}/any --export labels,mean,regions -d {out}",
    "compress {samples}/any -m qtd --max-error 1% -d {out}",
    "compress {samples}/flat {samples}/any -m qtd -d {out}",
    "compress {samples}/web --max-bytes 1500 -d {out}",
    "segment {samples}/any -m qtd --export none --no-silhouette",
    "compress {samples}/web {samples}/clips --include *.png --format gif -d {out}",
    "compress {samples}/clips --include *.png -d {out}",
    "compare {samples}/any --no-silhouette",
    "compress {samples}/web {samples}/flat --include *.png --dither-pattern ordered"
    " --effort 9 -d {out}",
    "segment {samples}/any -m kmeans -k 3 --min-area 4 --export labels -d {out}",
    "cutout {samples}/pictures --box 8,8,40,40 --keep 24,24 -d {out}",
    "segment {samples}/pictures -m objects --export overlay,geojson --simplify 1 -d {out}",
    "segment {samples}/web/photo.png --linkage average --export dendrogram -d {out}"
    " --truth {samples}/truth.json",
)


def arguments_of(exercise: str, samples: Path, out: Path) -> list[str]:
    """The words of a command, with its folders filled in."""
    return [word.format(samples=samples, out=out) for word in exercise.split()]


def write_samples(folder: Path) -> None:
    """Fill the folders that the exercises read."""
    for name in ("any", "pictures", "flat", "web", "clips"):
        (folder / name).mkdir()
    for sample_type, channels, whole in product(SAMPLE_TYPES, _CHANNELS, (True, False)):
        name, image = f"{sample_type}-{channels}-{whole}.tif", _sample(sample_type, channels, whole)
        write_image(folder / "any" / name, image)
        if image.bands <= 3:
            write_image(folder / "pictures" / name, image)
    for channels in _CHANNELS:
        write_image(folder / "flat" / f"{channels}.tif", _scene(channels, noise=0))
    for name, channels in (("photo", 3), ("sprite", 4)):
        frames = [PIL.Image.fromarray(np.roll(_scene(channels, 8), at, 0)) for at in (0, 9)]
        frames[0].save(folder / "web" / f"{name}.png")
        frames[0].save(folder / "clips" / f"{name}-clip.png", save_all=True, append_images=frames)
        PIL.Image.fromarray(_scene(channels, 0)).save(folder / "flat" / f"flat-{name}.png")
    shapes = [
        {"label": "a", "shape_type": kind, "points": [[2, 2], [30, 4], [9, 40]]}
        for kind in ("polygon", "linestrip")
    ]
    truth = {"shapes": shapes, "imageWidth": _SIDE, "imageHeight": _SIDE}
    (folder / "truth.json").write_text(json.dumps(truth))


def _sample(sample_type: str, channels: int, whole: bool) -> Image:
    """One that is not `whole` lacks a pixel, has alpha if it can, and uses all a float's bits."""
    pixels = _scene(channels, noise=8)
    if whole:
        return Image(pixels.astype(sample_type))
    pixels = (pixels + np.random.default_rng(0).random(pixels.shape)).astype(sample_type)
    pixels[0, 0] = 0
    return Image(pixels, alpha=channels in (2, 4), nodata=0)


def _scene(channels: int, noise: int) -> Array:
    """A bright disc on a dark ground, in levels that every sample type holds."""
    y, x = np.mgrid[:_SIDE, :_SIDE] - _SIDE // 2
    levels = np.where(np.hypot(y, x) < _SIDE // 4, 100, 20)[..., np.newaxis] + np.arange(channels)
    grain = np.random.default_rng(0).integers(0, 2 * noise + 1, levels.shape)
    return np.asarray(levels + grain, np.uint8)
