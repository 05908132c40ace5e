"""A drawn micrograph of fluorescent nuclei, some of which touch, with its exact labels."""

import numpy as np
from scipy import ndimage

from imgseg.runtime.arrays import Array
from scripts.training.objects.shapes import Layout, scatter

_MARGIN = 40  # Room for the nuclei that the picture's edge cuts.


def draw_cells(side: int = 256) -> tuple[Array, Array]:
    random = np.random.default_rng(5)
    shape = (side + 2 * _MARGIN,) * 2
    glow, labels = np.zeros(shape), np.zeros(shape, np.int32)
    layout = Layout("blob", 20, spread=0.14, count=50, clumping=0.35, overlap=0.02, rows=False)
    for label, (outline, row, column) in enumerate(scatter(random, layout, side), 1):
        size = len(outline.cover)
        top, left = (at + _MARGIN - size // 2 for at in (row, column))
        here = np.s_[top : top + size, left : left + size]
        light = random.uniform(110, 210) * (1 - 0.35 * outline.radial**2) * outline.cover
        labels[here][(outline.radial < 1) & (light > glow[here])] = label
        glow[here] = np.maximum(glow[here], light)
    chromatin = 1 + 0.5 * ndimage.gaussian_filter(random.normal(size=shape), 1.3)
    haze = ndimage.gaussian_filter(glow, 9) / 6 + np.linspace(6, 30, shape[1])
    pixels = random.poisson(4 * ndimage.gaussian_filter(glow * chromatin + haze, 0.8)) / 4
    inner = np.s_[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    return pixels[inner].clip(0, 255).astype(np.uint8), labels[inner]
