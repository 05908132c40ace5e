"""Write the sample images, and the pictures in the README."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
import rasterio
import skimage.data
from scipy import ndimage

import imgseg
from scripts.alloy import CLASS_NAMES, draw_alloy, draw_scribbles
from scripts.cells import draw_cells
from scripts.overview import draw_readme_pictures
from scripts.scenes import draw_scene

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "images"


def main() -> None:
    PIL.Image.fromarray(skimage.data.astronaut()).save(IMAGES / "astronaut.png", optimize=True)
    PIL.Image.fromarray(skimage.data.chelsea()).save(IMAGES / "cat.png", optimize=True)
    for folder in ("scenes", "masks", "products"):
        (IMAGES / folder).mkdir(exist_ok=True)
    for name, seed, noise in (("flat", 2001, 0), ("noisy", 2002, 10)):
        pixels, labels = draw_scene(seed, noise, size=(240, 160), shapes=9)
        PIL.Image.fromarray(pixels).save(IMAGES / "scenes" / f"{name}.png", optimize=True)
        imgseg.write_labels(IMAGES / "masks" / f"{name}.png", labels)
    pixels, labels = draw_cells()
    PIL.Image.fromarray(pixels).save(IMAGES / "cells.png", optimize=True)
    imgseg.write_labels(IMAGES / "cells_mask.png", labels)
    write_alloy(IMAGES / "alloy")
    write_products(IMAGES / "products")
    write_terrain(IMAGES / "terrain.tif")
    write_spinner(IMAGES / "spinner.gif")
    for name, data in draw_readme_pictures(IMAGES).items():
        (ROOT / "docs" / name).write_bytes(data)


def write_alloy(folder: Path) -> None:
    """Three micrographs with their true classes, and scribbles on the first two."""
    (folder / "pictures").mkdir(parents=True, exist_ok=True)
    for seed, name in enumerate(("a.png", "b.png", "c.png")):
        pixels, classes = draw_alloy(seed)
        PIL.Image.fromarray(pixels).save(folder / "pictures" / name, optimize=True)
        imgseg.write_labels(folder / "classes" / name, classes)
        if seed < 2:
            imgseg.write_labels(folder / "scribbles" / name, draw_scribbles(classes))
    (folder / "names.txt").write_text("".join(f"{name}\n" for name in CLASS_NAMES))


def write_products(folder: Path) -> None:
    """A mug and a bottle, lit from the left, on a studio's backdrop."""
    side = 640  # Four times the final size, for smooth edges.
    mug, bottle = PIL.Image.new("L", (side, side)), PIL.Image.new("L", (side, side))
    pen = PIL.ImageDraw.Draw(mug)
    pen.rounded_rectangle((140, 170, 410, 500), 40, fill=255)
    pen.ellipse((340, 220, 530, 440), outline=255, width=44)
    pen = PIL.ImageDraw.Draw(bottle)
    pen.rounded_rectangle((230, 240, 410, 550), 56, fill=255)
    pen.rounded_rectangle((285, 90, 355, 300), 14, fill=255)
    down, across = np.mgrid[0 : 1 : side * 1j, 0 : 1 : side * 1j][..., None]
    backdrop = np.array([244, 242, 238]) - 30 * down
    light = 0.65 + 0.5 * np.exp(-(((across - 0.42) / 0.12) ** 2))
    for name, shape, colour in (("mug", mug, (200, 60, 50)), ("bottle", bottle, (50, 140, 90))):
        cover = np.asarray(shape)[..., None] / 255
        pixels = cover * light * colour + (1 - cover) * backdrop
        picture = PIL.Image.fromarray(pixels.astype(np.uint8)).reduce(4)
        picture.save(folder / f"{name}.jpg", quality=90)


def write_terrain(path: Path) -> None:
    """Hills in metres, on a 30 m grid in UTM, with nodata for the sea."""
    noise = np.random.default_rng(3).normal(size=(64, 96))
    hills = sum(sigma**2 * ndimage.gaussian_filter(noise, sigma) for sigma in (1, 2, 4, 8))
    heights = (60 * (hills - np.percentile(hills, 8))).astype(np.float32)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 500_000, 0, -30, 4_650_000)}
    layout = {"width": 96, "height": 64, "count": 1, "dtype": "float32", "nodata": -9999}
    with rasterio.open(path, "w", driver="GTiff", **place, **layout) as file:
        file.write(np.where(heights < 0, np.float32(-9999), heights), 1)


def write_spinner(path: Path) -> None:
    """Eight frames of an arc that turns."""
    frames = []
    for start in range(0, 360, 45):
        frame = PIL.Image.new("RGB", (256, 256), "white")
        pen = PIL.ImageDraw.Draw(frame)
        pen.ellipse((24, 24, 232, 232), outline="#dde3ea", width=32)
        pen.arc((24, 24, 232, 232), start, start + 100, "#0072b2", width=32)
        frames.append(frame.reduce(4))
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=100, loop=0)


if __name__ == "__main__":
    main()
