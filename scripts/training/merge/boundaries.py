"""Trains the U-Net that predicts each pixel's boundary probabilities and appearance vector."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from imgseg.features.colour_spaces import rgb_to_opponent
from imgseg.nn.weights import Layer
from imgseg.runtime.arrays import Array
from scripts.scenes import draw_scene
from scripts.training.merge.pictures import Labelled, resized
from scripts.training.optimiser import Recipe, minimise
from scripts.training.run import TrainingRun
from scripts.training.unet import UNet

_WIDTHS = (12, 16, 16, 16, 16, 24, 24, 24, 24, 16, 16, 8)
_RECIPE = Recipe(adam_rate=0.01, muon_rate=0.02, weight_decay=0.05)
_SCALES = (0.65, 0.8, 1.0, 1.0, 1.25)  # Each photo is used at each of these sizes.
_CROP, _BATCH = 208, 6  # A batch holds six square crops of this side.
_PAIRS = 2048  # The appearance loss compares this many pairs of pixels in each crop.
_MAJOR_SHARE = 0.08  # A boundary is fully major when both its regions cover this share of a photo.


class _Example(NamedTuple):
    rgb: Array
    boundaries: Array  # 2×h×w at half size: all boundaries, then those between large regions.
    truths: Array  # T×h×w at half size.


def train_unet(run: TrainingRun, photos: list[Labelled], scenes: int) -> list[Layer]:
    """Train the U-Net on the photos and on this many drawn scenes, and return its layers."""
    random = np.random.default_rng(run.seed)
    examples = [_example(*photo, scale) for photo in photos for scale in _SCALES]
    for seed in range(scenes):
        pixels, labels = draw_scene(seed, noise=max(0, random.uniform(-8, 20)))
        examples.append(_example(pixels, labels[np.newaxis], 1))
    network = UNet(_WIDTHS, batch_norm=True)
    nn.init.constant_(network.norms[-1].bias[:2], -2.5)  # Boundaries are rare.
    pair_terms = nn.Parameter(torch.tensor([1.0, -1.0]))

    def loss_at(_: int) -> Tensor:
        crops = [_crop(examples[at], random) for at in random.integers(len(examples), size=_BATCH)]
        colours, *targets = (torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True))
        return _loss(network(colours), pair_terms, *targets)

    hidden = [convolution.weight for convolution in network.convolutions]
    parameters = [*network.parameters(), pair_terms]
    minimise("U-Net", loss_at, run.steps, _RECIPE.times(run.rate), parameters, hidden)
    return network.to_layers()


def _loss(
    planes: Tensor, pair_terms: Tensor, boundaries: Tensor, pairs: Tensor, separated: Tensor
) -> Tensor:
    """Return the cross-entropy of the two boundary planes, plus a contrastive loss on the rest.

    The distance between two pixels' appearance vectors must predict whether people put them in
    different regions.
    """
    side = planes.shape[-1]
    appearance = planes[:, 2:].flatten(2)
    first, second = (
        appearance.gather(2, pairs[:, end : end + 1].expand(-1, appearance.shape[1], -1))
        for end in (0, 1)
    )
    gap = torch.hypot((pairs // side).diff(dim=1).float(), (pairs % side).diff(dim=1).float())
    slope, offset = pair_terms
    logits = ((first - second).square().sum(1) + 1e-4).sqrt() + slope * (gap[:, 0] / 30 + 0.1).log()
    entropy = functional.binary_cross_entropy_with_logits
    return entropy(planes[:, :2], boundaries) + 0.15 * entropy(logits + offset, separated)


def _example(pixels: Array, truths: Array, scale: float) -> _Example:
    """Resize a photo, and compute its boundary targets as the mean over its ground truths."""
    pixels, truths = resized(pixels, truths, scale)
    marks = []
    for truth in truths:
        share = (np.bincount(truth.ravel()) / truth.size)[truth]
        major = np.minimum(1, np.sqrt(share / _MAJOR_SHARE))
        planes = torch.from_numpy(np.stack([truth, -truth.astype(int), -major])).float()
        highest, lowest, smallest = functional.max_pool2d(planes, 4, 2, 1).numpy()
        boundary = highest != -lowest
        marks.append([boundary, boundary * -smallest])
    return _Example(pixels, np.mean(marks, axis=0, dtype=np.float32), truths[:, ::2, ::2].copy())


def _crop(example: _Example, random: np.random.Generator) -> tuple[Array, Array, Array, Array]:
    """Draw an augmented crop of an example.

    Returns its colours, its boundaries, random pairs of its pixels, and the share of the ground
    truths that separate each pair.
    """
    side = _CROP // 2
    top, left = (random.integers(length - side + 1) for length in example.boundaries.shape[1:])
    rgb = example.rgb[2 * top :, 2 * left :][:_CROP, :_CROP].transpose(2, 0, 1)
    parts = [rgb, *(part[:, top : top + side, left : left + side] for part in example[1:])]
    if random.random() < 0.5:
        parts = [part[..., ::-1] for part in parts]
    if random.random() < 0.4:  # Mostly upright, since skies are up and shadows are down.
        turns = random.integers(1, 4)
        parts = [np.rot90(part, turns, axes=(1, 2)) for part in parts]
    rgb, boundaries, truths = parts
    first = random.integers(side, size=(2, _PAIRS))
    second = (first + random.normal(0, 25, first.shape)).astype(int).clip(0, side - 1)
    separated = (truths[:, *first] != truths[:, *second]).mean(axis=0, dtype=np.float32)
    pairs = np.stack([first[0] * side + first[1], second[0] * side + second[1]])
    return _recoloured(rgb, random), boundaries, pairs, separated


def _recoloured(rgb: Array, random: np.random.Generator) -> Array:
    """Convert RGB bytes to opponent colours, with random gamma, contrast, hue and saturation."""
    levels = (np.arange(256) / 255) ** np.exp(random.normal(0, 0.2))
    levels = (levels - 0.5) * random.uniform(0.85, 1.3) + random.normal(0, 0.05)
    colours = rgb_to_opponent(np.ascontiguousarray(levels.astype(np.float32)[rgb]))
    hue = random.normal(0, 0.3) if random.random() < 0.8 else random.uniform(0, 2 * np.pi)
    saturation = np.exp(random.normal(0, 0.25)) * (random.random() > 0.08)
    turn = saturation * np.array([[np.cos(hue), -np.sin(hue)], [np.sin(hue), np.cos(hue)]])
    colours[1:] = np.einsum("oc,chw->ohw", turn.astype(np.float32), colours[1:])
    return colours
