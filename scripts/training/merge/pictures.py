"""The pictures that the merge models are trained on.

They are the same for every seed, and none comes from BSDS500 val.
"""

from collections.abc import Iterator

import numpy as np
import PIL.Image

from imgseg.runtime.arrays import Array
from imgseg.segmentation.merging.region_features import WORKING_PIXELS
from scripts.data import mosaic, pngs, rgb
from scripts.scenes import draw_scene

Labelled = tuple[Array, Array]  # A picture's pixels, and its T×H×W ground truths.


def resized(pixels: Array, truths: Array, scale: float) -> Labelled:
    """Resize a picture and its ground truths by a factor."""
    height, width = (round(side * scale) for side in pixels.shape[:2])
    rows = ((np.arange(height) + 0.5) * pixels.shape[0] / height).astype(int)
    columns = ((np.arange(width) + 0.5) * pixels.shape[1] / width).astype(int)
    picture = PIL.Image.fromarray(pixels).resize((width, height), PIL.Image.Resampling.BICUBIC)
    return np.asarray(picture), truths[:, rows][:, :, columns]


def variants(photos: list[Labelled]) -> Iterator[Labelled]:
    """Yield three augmented copies of each photo: mirrored, rescaled, and grey or rotated."""
    random = np.random.default_rng(1)
    for pixels, truths in photos:
        yield resized(pixels[:, ::-1], truths[..., ::-1], random.uniform(0.7, 1))
        yield resized(pixels, truths, random.uniform(1, 1.4))
        kind = random.integers(4)
        if kind == 0:
            yield pixels @ np.array([0.3, 0.59, 0.11]), truths
        elif kind == 1:
            yield np.rot90(pixels), np.rot90(truths, axes=(1, 2))
        else:
            yield resized(pixels[:, ::-1], truths[..., ::-1], 3 if kind == 2 else 0.4)


def close_ups(photos: list[Labelled]) -> Iterator[Labelled]:
    """Yield a mirrored and enlarged crop of each photo."""
    random = np.random.default_rng(2)
    for pixels, truths in photos:
        share = random.uniform(0.65, 0.95)
        height, width = (round(side * share) for side in pixels.shape[:2])
        top, left = random.integers(np.subtract(pixels.shape[:2], (height, width)) + 1)
        window = slice(top, top + height), slice(left, left + width)
        scale = random.uniform(1, 1 / share)
        yield resized(pixels[window][:, ::-1], truths[:, *window][..., ::-1], scale)


def drawings(count: int) -> Iterator[Labelled]:
    """Yield drawn scenes of many sizes, some of them with noise."""
    random = np.random.default_rng(3)
    for seed in range(100, 100 + count):
        width, height = (np.exp(random.uniform(4, 6.7)) * random.uniform(0.8, 1.2, 2)).astype(int)
        shapes = int(np.exp(random.uniform(0, 3.7)))
        pixels, labels = draw_scene(seed, max(0, random.uniform(-10, 18)), (width, height), shapes)
        yield pixels, labels[np.newaxis]


def edge_cases() -> Iterator[Labelled]:
    """Yield tiny drawings, and pictures of pure noise that count as one region."""
    random = np.random.default_rng(5)
    for seed in range(600, 660):
        size = tuple(random.integers(4, 40, 2).tolist())
        pixels, labels = draw_scene(seed, 0, size, int(random.integers(1, 6)))
        yield pixels, labels[np.newaxis]
    for _ in range(12):
        shape = np.exp(random.uniform(4, 6) + random.uniform(-0.2, 0.2, 2)).astype(int)
        noise = random.normal(128, random.uniform(10, 120), (*shape, 3))
        yield noise.clip(0, 255).astype(np.uint8), np.ones((1, *shape), int)


def unlabelled() -> Iterator[Array]:
    """Yield photos without ground truth, whole and cropped, at about BSDS500's size."""
    random = np.random.default_rng(4)
    tiles = [tile for band in np.vsplit(rgb(mosaic()), 3) for tile in np.hsplit(band, 2)]
    for pixels in [*map(rgb, pngs("kodak") + pngs("photos")), *tiles]:
        for share in (1, 0.7, 0.55):
            height, width = (round(side * share) for side in pixels.shape[:2])
            top, left = random.integers(np.subtract(pixels.shape[:2], (height, width)) + 1)
            part = PIL.Image.fromarray(pixels[top : top + height, left : left + width])
            scale = min(np.sqrt(WORKING_PIXELS / (height * width)), 1.2)
            size = round(width * scale), round(height * scale)
            yield np.asarray(part.resize(size, PIL.Image.Resampling.BICUBIC))
