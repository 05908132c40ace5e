"""Fits the semantic linkage's projection of the tokens, and lets that linkage label pictures."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from imgseg.core.image import Image
from imgseg.features.value_range import value_range
from imgseg.nn.store import load_transformer
from imgseg.runtime.arrays import Array
from imgseg.segmentation.merging.cues import AREA, X, Y, find_cues
from imgseg.segmentation.merging.embeddings import mean_tokens, with_features
from imgseg.segmentation.merging.graph import number_clusters
from imgseg.segmentation.merging.model import Model, load_model
from imgseg.segmentation.merging.pairs import merge_by_model
from imgseg.segmentation.merging.tokens import patch_tokens
from scripts.fit.perceptron import Picture, prepare
from scripts.fit.pictures import SEED

_TEACHER_CUTS = (0.3, 0.42, 0.54, 0.66, 0.78)  # They differ as several people's masks would.
_OUTPUTS = 32
_STEPS, _PICTURES, _SUPERPIXELS = 1500, 6, 64  # A step takes all pairs of each picture's draw.
_SIZE_POWER = 0.7  # Superpixels are drawn by their area to this power.


def tokens_of(pixels: Array, model: Model, cache: Path) -> Array:
    """The picture's tokens, kept in the cache since they take most of a fit's time."""
    path = cache / f"{hashlib.sha256(pixels.tobytes()).hexdigest()[:16]}.npy"
    if not path.exists():
        image = Image(pixels)
        colours = find_cues(image, value_range(image), model.network).colours
        np.save(path, patch_tokens(load_transformer(), colours).astype(np.float16))
    return np.load(path).astype(np.float32)


def taught(pixels: Array, cache: Path) -> Picture:
    """A picture without masks, whose truths are cuts of the semantic linkage's tree."""
    model, teacher = load_model(), load_model("semantic")
    (graph, overlaps), labels = prepare(pixels, np.zeros((1, *pixels.shape[:2]), int), model)
    means = mean_tokens(tokens_of(pixels, model, cache), labels, graph)
    merges = merge_by_model(with_features(graph, means, teacher.head), teacher.perceptron)
    counts = np.searchsorted(np.maximum.accumulate(merges.heights), _TEACHER_CUTS)
    truths = np.empty((len(counts), len(overlaps)), np.int32)
    for count, truth in zip(counts, truths, strict=True):
        number_clusters(merges.pairs[:count], truth)
    return Picture(graph, overlaps * np.eye(truths.max() + 1, dtype=np.float32)[truths.T])


def fit_head(pictures: list[Picture], means: list[Array]) -> Array:
    """The inputs × outputs projection of `mean_tokens`.

    The distance between two projections, with that between the two places, predicts whether
    people part them. Near pairs count most, since only neighbours merge.
    """
    torch.manual_seed(SEED)
    random = np.random.default_rng(SEED)
    head = nn.Parameter(0.05 * torch.randn(means[0][0].size, _OUTPUTS))
    terms = nn.Parameter(torch.tensor([3.0, 0.5, -2.0]))
    groups = [{"params": [head], "weight_decay": 0.1}, {"params": [terms], "weight_decay": 0}]
    optimiser = torch.optim.AdamW(groups, 0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, _STEPS)
    for _ in range(_STEPS):
        chosen = random.integers(len(pictures), size=_PICTURES)
        draws = zip(*(_draw(pictures[at], means[at], random) for at in chosen), strict=True)
        tokens, places, parted = (torch.from_numpy(np.stack(part)).float() for part in draws)
        projected, gaps = functional.normalize(tokens @ head, dim=2), torch.cdist(places, places)
        distances = (1.01 - projected @ projected.mT).sqrt()
        odds = 2 * terms[0] * distances + terms[1] * (gaps + 0.05).log() + 2 * terms[2]
        weights = (gaps > 1e-3) / (gaps + 0.1) ** 1.5
        optimiser.zero_grad()
        loss = functional.binary_cross_entropy_with_logits(odds, parted, weights / weights.mean())
        loss.backward()
        optimiser.step()
        schedule.step()
    return head.detach().numpy()


def _draw(picture: Picture, means: Array, random: np.random.Generator) -> tuple[Array, ...]:
    """Some superpixels' tokens and centroids, and for each pair the chance that people part it."""
    regions = picture.graph.regions
    appeal = regions[:, AREA].astype(float) ** _SIZE_POWER
    drawn = random.choice(len(regions), _SUPERPIXELS, p=appeal / appeal.sum())
    overlaps = picture.overlaps[drawn].reshape(_SUPERPIXELS, -1)
    overlaps /= overlaps.sum(axis=1, keepdims=True)
    parted = 1 - picture.overlaps.shape[1] * overlaps @ overlaps.T
    places = regions[drawn][:, [X, Y]] / regions[drawn, AREA, np.newaxis]
    return means[drawn].reshape(_SUPERPIXELS, -1), places, parted.clip(0, 1)
