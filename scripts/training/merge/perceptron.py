"""Trains the perceptron that scores pairs of adjacent regions.

Which pairs arise depends on the merges before them. So training alternates between merging with the
current model and fitting to all the pairs met so far, as in DAgger (Ross et al., 2011).
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from imgseg.core.image import Image
from imgseg.metrics.agreement import ContingencyTable, score_table
from imgseg.runtime.arrays import Array
from imgseg.segmentation.merging.learned import MergeModel, superpixels_of
from imgseg.segmentation.merging.perceptron import Perceptron, empty_scored_pairs, merge_by_model
from imgseg.segmentation.merging.region_features import RegionGraph, input_names
from imgseg.segmentation.merging.region_graph import Merges, number_clusters
from scripts.training.optimiser import Recipe, minimise
from scripts.training.run import TrainingRun

_HIDDEN = (32, 16)
_ROUNDS = 3
_BATCH = 1024
_RECIPE = Recipe(adam_rate=0.01, weight_decay=0.1)
_NOISE, _APPEARANCE_NOISE = 0.18, 0.7  # In standard deviations of an input.
_PAIRS_PER_PICTURE, _DRAWS_PER_PAIR = 600, 20
_SIZE_POWER = 0.7  # Pairs are drawn by the smaller region's area to this power.
_TRACE_ROWS = 100_000
_CUTS = np.arange(0.4, 0.8, 0.02)


class LabelledGraph(NamedTuple):
    """A picture's graph of superpixels, and how they overlap the regions of its ground truths."""

    graph: RegionGraph
    overlaps: Array  # superpixels × truths × true regions: pixels in common.


def prepare(pixels: Array, truths: Array, model: MergeModel) -> tuple[LabelledGraph, Array]:
    """Return a picture's labelled graph under the model's U-Net, and its map of superpixels."""
    labels, graph, _ = superpixels_of(Image(pixels), model)
    shape = (len(graph.regions) + 1, int(truths.max()) + 1)
    cells = labels * (labels < shape[0]) * shape[1]
    tables = [np.bincount((cells + truth).ravel(), minlength=np.prod(shape)) for truth in truths]
    overlaps = np.reshape(tables, (-1, *shape)).transpose(1, 0, 2)[1:].astype(np.float32)
    return LabelledGraph(graph, overlaps), labels


def train_perceptron(
    run: TrainingRun, pictures: list[LabelledGraph], steps: int, jitter: bool
) -> Perceptron:
    """Train the perceptron in rounds, each of which adds the pairs that the last model scored.

    `jitter` adds noise to the inputs, and most to the U-Net's appearance values, because those are
    more reliable on the photos that the U-Net was trained on than on any other.
    """
    random = np.random.default_rng(run.seed)
    pictures = [picture for picture in pictures if len(picture.graph.edges)]
    names = input_names(len(pictures[0].graph.space_ends))
    inputs = len(names)
    noise = torch.tensor([_APPEARANCE_NOISE if "appearance" in name else _NOISE for name in names])
    model = _export(_new_network(inputs), np.zeros(inputs), np.ones(inputs))
    examples: list[tuple[Array, Array]] = []
    for round_number in range(_ROUNDS + 1):
        if round_number == 1:
            examples.clear()  # These came from merging at random.
        used = pictures if round_number else pictures[::4]
        examples += [_examples(picture, model, random) for picture in used]
        rows, targets = map(np.concatenate, zip(*examples, strict=True))
        model = _train(run, steps, rows, targets, noise if jitter else None)
    return model


def best_cut(pictures: list[LabelledGraph], model: Perceptron) -> float:
    """Return the cut height with the best sum of four agreement scores, smoothed over heights."""
    ari, rand_index, variation, covering = _scores_by_cut(pictures, model).T
    objective = np.convolve(ari + rand_index + covering - variation / 4, np.ones(5), "valid")
    return round(float(_CUTS[2 + np.argmax(objective)]), 2)


def _scores_by_cut(pictures: list[LabelledGraph], model: Perceptron) -> Array:
    """Return the four mean agreement scores at each height in `_CUTS`."""
    scores = []
    for picture in pictures:
        merges = merge_by_model(picture.graph, model)
        made = np.searchsorted(np.maximum.accumulate(merges.heights), _CUTS, "right")
        by_count = {count: _agreement(picture, merges, count) for count in set(made)}
        scores.append([by_count[count] for count in made])
    return np.mean(scores, axis=0)


def _agreement(picture: LabelledGraph, merges: Merges, count: int) -> Array:
    numbers = np.empty(len(picture.overlaps), np.int32)
    clusters = number_clusters(merges.pairs[:count], numbers)
    tables = np.tensordot(np.eye(clusters, dtype=np.float32)[:, numbers], picture.overlaps, 1)
    tables = tables.astype(np.int64).swapaxes(0, 1)
    return np.mean([score_table(ContingencyTable(*t.nonzero(), t[t > 0])) for t in tables], axis=0)


def _examples(
    picture: LabelledGraph, model: Perceptron, random: np.random.Generator
) -> tuple[Array, Array]:
    """Merge a picture with the model, and return the inputs and targets of some scored pairs.

    The target is the probability that a pixel from each of the two regions lies in different true
    segments.
    """
    trace = empty_scored_pairs(_TRACE_ROWS, model)
    merges = merge_by_model(picture.graph, model, trace)
    inputs, pairs = trace.inputs[: trace.size[0]], trace.pairs[: trace.size[0]]
    weights = np.exp(_SIZE_POWER * inputs[:, input_names().index("smaller_log_area")].astype(float))
    count = min(_PAIRS_PER_PICTURE, _DRAWS_PER_PAIR * len(inputs))
    rows = np.sort(random.choice(len(inputs), count, p=weights / weights.sum()))
    overlaps = picture.overlaps.reshape(len(picture.overlaps), -1).copy()
    truths = picture.overlaps.shape[1]
    targets, done = [], 0
    for a, b, before in pairs[rows].tolist():
        for survivor, absorbed in merges.pairs[done:before].tolist():
            overlaps[survivor] += overlaps[absorbed]
        done = before
        targets.append(
            1 - truths * (overlaps[a] @ overlaps[b]) / overlaps[a].sum() / overlaps[b].sum()
        )
    return inputs[rows], np.array(targets, np.float32).clip(0, 1)


def _new_network(inputs: int) -> nn.Sequential:
    first, second = _HIDDEN
    return nn.Sequential(
        nn.Linear(inputs, first),
        nn.ReLU(),
        nn.Linear(first, second),
        nn.ReLU(),
        nn.Linear(second, 1),
    )


def _train(
    run: TrainingRun, steps: int, inputs: Array, targets: Array, noise: torch.Tensor | None
) -> Perceptron:
    mean, deviation = inputs.mean(axis=0, dtype=float), inputs.std(axis=0, dtype=float)
    standard = torch.from_numpy(((inputs - mean) / deviation).astype(np.float32))
    wanted = torch.from_numpy(targets)
    network = _new_network(inputs.shape[1])

    def loss_at(_: int) -> torch.Tensor:
        batch = torch.randint(len(wanted), (_BATCH,))
        drawn = standard[batch]
        logits = network(drawn if noise is None else drawn + noise * torch.randn_like(drawn))[:, 0]
        return nn.functional.binary_cross_entropy_with_logits(logits, wanted[batch])

    minimise("perceptron", loss_at, steps, _RECIPE.times(run.rate), list(network.parameters()))
    return _export(network, mean, deviation)


def _export(network: nn.Sequential, mean: Array, deviation: Array) -> Perceptron:
    """Convert the torch network, folding the standardisation of the inputs into the first layer."""
    first, biases, *rest = (weights.detach().numpy().T for weights in network.parameters())
    first = first / deviation[:, np.newaxis]
    arrays = (first, biases - mean @ first, *rest)
    return Perceptron(*(np.ascontiguousarray(array, np.float32) for array in arrays))
