"""Write the sample images, and the picture in the README."""

from pathlib import Path

import PIL.Image
import skimage.data

import imgseg
from scripts.scenes import draw_scene

IMAGES = Path(__file__).parents[1] / "images"


def main() -> None:
    PIL.Image.fromarray(skimage.data.astronaut()).save(IMAGES / "astronaut.png", optimize=True)
    PIL.Image.fromarray(skimage.data.chelsea()).save(IMAGES / "cat.png", optimize=True)
    for folder in ("scenes", "masks"):
        (IMAGES / folder).mkdir(exist_ok=True)
    for name, seed, noise in (("flat", 2001, 0), ("noisy", 2002, 10)):
        pixels, labels = draw_scene(seed, noise, size=(240, 160), shapes=9)
        PIL.Image.fromarray(pixels).save(IMAGES / "scenes" / f"{name}.png", optimize=True)
        imgseg.write_labels(IMAGES / "masks" / f"{name}.png", labels)


if __name__ == "__main__":
    main()
