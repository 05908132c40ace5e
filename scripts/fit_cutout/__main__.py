"""Refit imgseg/segmentation/cutout/weights.npz on BSDS500 train and on composed pictures.

Needs the extra `fit`, IMGSEG_DATA, about 10 GB of memory and twenty minutes of one core.
"""

import argparse
import json
import platform
from importlib.metadata import version
from itertools import chain

import numpy as np
import torch

from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.meanings import find_tokens
from imgseg.segmentation.cutout.network import WEIGHTS, Weights
from imgseg.segmentation.cutout.pixels import opponent_colours
from scripts.data import bsds
from scripts.fit_cutout.graphs import Sample, fit_network
from scripts.fit_cutout.pixels import fit_pixels
from scripts.fit_cutout.samples import composed, photographed

_ABOUT = {
    "about": "How weights.npz, the two models of imgseg.cutout, was made.",
    "data": "Objects among the regions that people drew on the 200 photos of BSDS500 train, and "
    "pictures composed from those and from drawn shapes. Boxes, clicks and scribbles are drawn by "
    "code. The semantic inputs are tokens of facebook/dinov2-small.",
    "credit": "Arbeláez, Maire, Fowlkes and Malik, Contour Detection and Hierarchical Image "
    "Segmentation, TPAMI 2011. Oquab et al., DINOv2, 2023.",
    "terms": "BSDS500 is for research use, and DINOv2 is under the Apache License 2.0.",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4500)
    parser.add_argument("--scenes", type=int, default=800, help="how many pictures to compose")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    photos = bsds("train")
    pictures = chain(
        photographed(np.random.default_rng(options.seed), photos, _tokens),
        composed(np.random.default_rng(options.seed + 1), photos, _tokens, options.scenes),
    )
    fit([sample for sample in map(Sample.of, pictures) if sample], options)


def fit(samples: list[Sample], options: argparse.Namespace) -> None:
    network = fit_network(np.random.default_rng(options.seed), samples, options.steps)
    weights = network | fit_pixels(np.random.default_rng(options.seed), samples[::7], network)
    write_weights(weights, options)


def write_weights(weights: Weights, options: argparse.Namespace) -> None:
    np.savez_compressed(WEIGHTS, **weights)
    flags = " ".join(f"--{name} {value}" for name, value in vars(options).items())
    versions = {name: version(name) for name in ("torch", "numpy", "scipy", "pillow", "numba")}
    record = _ABOUT | {
        "command": f"python -m scripts.fit_cutout {flags}",
        "versions": {"python": platform.python_version(), **versions},
    }
    text = json.dumps(record, indent=1, ensure_ascii=False)
    WEIGHTS.with_suffix(".json").write_text(text + "\n", "utf-8")


def _tokens(pixels: Array, patches: int) -> Array:
    return find_tokens(opponent_colours(pixels), patches)


if __name__ == "__main__":
    main()
