"""Write the sample images, and the picture in the README."""

import io
from pathlib import Path

import PIL.Image
import skimage.data
from matplotlib.figure import Figure

import imgseg
from imgseg.runtime.arrays import Array
from imgseg.views.pictures import outlined
from scripts.cells import draw_cells
from scripts.scenes import draw_scene

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "images"


def main() -> None:
    PIL.Image.fromarray(skimage.data.astronaut()).save(IMAGES / "astronaut.png", optimize=True)
    PIL.Image.fromarray(skimage.data.chelsea()).save(IMAGES / "cat.png", optimize=True)
    for folder in ("scenes", "masks"):
        (IMAGES / folder).mkdir(exist_ok=True)
    for name, seed, noise in (("flat", 2001, 0), ("noisy", 2002, 10)):
        pixels, labels = draw_scene(seed, noise, size=(240, 160), shapes=9)
        PIL.Image.fromarray(pixels).save(IMAGES / "scenes" / f"{name}.png", optimize=True)
        imgseg.write_labels(IMAGES / "masks" / f"{name}.png", labels)
    pixels, labels = draw_cells()
    PIL.Image.fromarray(pixels).save(IMAGES / "cells.png", optimize=True)
    imgseg.write_labels(IMAGES / "cells_mask.png", labels)
    (ROOT / "docs" / "overview.png").write_bytes(_overview(skimage.data.astronaut()))


def _overview(pixels: Array) -> bytes:
    objects, blocks = imgseg.merge(pixels), imgseg.quadtree(pixels, "30%")
    panels = {
        "segment": imgseg.overlay(pixels, objects.labels),
        "segment -m qtd -t 30%": outlined(blocks.mean_image(), blocks.labels),
        "segment -m kmeans -k 5": imgseg.kmeans(pixels, 5).mean_image(),
        "compress -k 32": imgseg.read_image(imgseg.compress(pixels, 32)).pixels,
    }
    side, gap, caption = len(pixels), 8, 56
    width = len(panels) * (side + gap) - gap
    figure = Figure(figsize=(width / 100, (side + caption) / 100), dpi=100)
    for at, (command, picture) in enumerate(panels.items()):
        left = at * (side + gap)
        figure.figimage(picture, left, caption)
        figure.text(
            (left + side / 2) / width, 0.03, command, ha="center", size=20, family="monospace"
        )
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return imgseg.compress(imgseg.read_image(file.getvalue()))


if __name__ == "__main__":
    main()
