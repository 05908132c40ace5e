"""Trains the semantic linkage's projection of DINOv2's tokens, and labels photos with it."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from imgseg.core.image import Image
from imgseg.features.value_range import value_range
from imgseg.nn.dinov2 import load_transformer
from imgseg.runtime.arrays import Array
from imgseg.segmentation.merging.embeddings import mean_tokens, patch_tokens, with_embeddings
from imgseg.segmentation.merging.learned import MergeModel
from imgseg.segmentation.merging.perceptron import merge_by_model
from imgseg.segmentation.merging.region_features import AREA, X, Y, find_cues
from imgseg.segmentation.merging.region_graph import number_clusters
from scripts.training.merge.perceptron import LabelledGraph, prepare
from scripts.training.optimiser import Recipe, minimise
from scripts.training.run import TrainingRun

_TEACHER_CUTS = (0.3, 0.42, 0.54, 0.66, 0.78)  # These stand in for several ground truths.
_OUTPUTS = 32
_RECIPE = Recipe(adam_rate=0.01, weight_decay=0.1)
_PICTURES, _SUPERPIXELS = 6, 64  # A batch has all pairs of 64 superpixels in each of 6 pictures.
_SIZE_POWER = 0.7  # Superpixels are drawn by their area to this power.


def tokens_of(pixels: Array, model: MergeModel) -> Array:
    """Return a picture's DINOv2 tokens, computed as the semantic linkage computes them."""
    image = Image(pixels)
    colours = find_cues(image, value_range(image), model.network).colours
    return patch_tokens(load_transformer(), colours)


def pseudo_labelled(pixels: Array, model: MergeModel, teacher: MergeModel) -> LabelledGraph:
    """Label a picture that has no ground truth, with several cuts of the teacher's dendrogram."""
    (graph, overlaps), labels = prepare(pixels, np.zeros((1, *pixels.shape[:2]), int), model)
    means = mean_tokens(tokens_of(pixels, model), labels, graph)
    merges = merge_by_model(with_embeddings(graph, means, teacher.head), teacher.perceptron)
    counts = np.searchsorted(np.maximum.accumulate(merges.heights), _TEACHER_CUTS)
    truths = np.empty((len(counts), len(overlaps)), np.int32)
    for count, truth in zip(counts, truths, strict=True):
        number_clusters(merges.pairs[:count], truth)
    return LabelledGraph(graph, overlaps * np.eye(truths.max() + 1, dtype=np.float32)[truths.T])


def train_head(
    run: TrainingRun, pictures: list[LabelledGraph], means: list[Array], steps: int
) -> Array:
    """Train the matrix that projects each superpixel's mean tokens to a short vector.

    The distance between two such vectors, with the distance between the two superpixels, must
    predict whether people separate them. Near pairs count most, since only neighbours merge.
    """
    random = np.random.default_rng(run.seed)
    head = nn.Parameter(0.05 * torch.randn(means[0][0].size, _OUTPUTS))
    terms = nn.Parameter(torch.tensor([3.0, 0.5, -2.0]))

    def loss_at(_: int) -> torch.Tensor:
        chosen = random.integers(len(pictures), size=_PICTURES)
        draws = zip(*(_draw(pictures[at], means[at], random) for at in chosen), strict=True)
        tokens, places, separated = (torch.from_numpy(np.stack(part)).float() for part in draws)
        projected, gaps = functional.normalize(tokens @ head, dim=2), torch.cdist(places, places)
        distances = (1.01 - projected @ projected.mT).sqrt()
        logits = 2 * terms[0] * distances + terms[1] * (gaps + 0.05).log() + 2 * terms[2]
        weights = (gaps > 1e-3) / (gaps + 0.1) ** 1.5
        return functional.binary_cross_entropy_with_logits(
            logits, separated, weights / weights.mean()
        )

    minimise("projection", loss_at, steps, _RECIPE.times(run.rate), [head, terms])
    return head.detach().numpy()


def _draw(picture: LabelledGraph, means: Array, random: np.random.Generator) -> tuple[Array, ...]:
    """Draw a sample of a picture's superpixels.

    Returns their tokens, their centroids, and the probability that a ground truth separates each
    pair.
    """
    regions = picture.graph.regions
    weights = regions[:, AREA].astype(float) ** _SIZE_POWER
    drawn = random.choice(len(regions), _SUPERPIXELS, p=weights / weights.sum())
    overlaps = picture.overlaps[drawn].reshape(_SUPERPIXELS, -1)
    overlaps /= overlaps.sum(axis=1, keepdims=True)
    separated = 1 - picture.overlaps.shape[1] * overlaps @ overlaps.T
    places = regions[drawn][:, [X, Y]] / regions[drawn, AREA, np.newaxis]
    return means[drawn].reshape(_SUPERPIXELS, -1), places, separated.clip(0, 1)
