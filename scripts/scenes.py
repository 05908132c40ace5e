"""Drawings of flat overlapping shapes, in which each connected patch is a true region."""

import numpy as np
import PIL.Image
import PIL.ImageDraw
from skimage.measure import label

from imgseg.runtime.arrays import Array


def draw_scene(
    seed: int, noise: float = 0, size: tuple[int, int] = (480, 320), shapes: int | None = None
) -> tuple[Array, Array]:
    """RGB pixels, under Gaussian noise of deviation `noise`, and their exact labels."""
    random = np.random.default_rng(seed)
    shapes = shapes or int(random.integers(2, 30))
    canvas = PIL.Image.new("L", size)
    pen = PIL.ImageDraw.Draw(canvas)
    for shape in range(1, shapes + 1):
        centre = random.uniform(0, 1, 2) * size
        reach = random.uniform(0.05, 0.35, 2) * min(size)
        box = [*(centre - reach), *(centre + reach)]
        kind = random.integers(4)
        if kind == 0:
            pen.ellipse(box, fill=shape)
        elif kind == 1:
            pen.rectangle(box, fill=shape)
        elif kind == 2:
            corners = centre + 1.5 * reach * random.uniform(-1, 1, (int(random.integers(3, 6)), 2))
            pen.polygon(corners.ravel().tolist(), fill=shape)
        else:
            pen.regular_polygon((*centre, reach[0]), int(random.integers(3, 8)), seed, fill=shape)
    layers = np.asarray(canvas)
    pixels = random.integers(0, 256, (shapes + 1, 3))[layers]
    noisy = np.rint(pixels + random.normal(0, noise, pixels.shape))
    return noisy.clip(0, 255).astype(np.uint8), label(layers, background=-1, connectivity=1)
