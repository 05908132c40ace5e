"""Trains the graph network under simulated hints, and then the perceptron that refines pixels."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from imgseg.nn.weights import Weights, pretrained_weights
from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.embeddings import find_tokens
from imgseg.segmentation.cutout.network import POOLED_WIDTH, GraphInputs, region_logits, run_rounds
from imgseg.segmentation.cutout.refinement import (
    MAX_LOGIT,
    logit_corrections,
    opponent_colours,
    pixel_inputs,
    spread_logits,
)
from imgseg.segmentation.cutout.regions import MAX_REGIONS
from scripts.data import bsds
from scripts.training.cutout.interaction import HintedSample, Sample
from scripts.training.cutout.pictures import composed, photographed, portraits
from scripts.training.optimiser import Recipe, minimise
from scripts.training.run import TrainingRun

_GRAPH_RECIPE = Recipe(adam_rate=0.002, muon_rate=0.01, weight_decay=0.035, max_gradient_norm=0.5)
_GRAPH_BATCH = 6
_CORRECTED_SHARE = 0.4  # This share of a batch comes back in the next, with a correcting click.
_STATE, _HIDDEN, _MESSAGE, _EMBEDDING = 40, 80, 16, 6  # The widths within the graph network.
_SQUARE_FIELDS = ("affinities", "pools")  # These inputs have two axes of regions.

_PIXEL_RECIPE = Recipe(adam_rate=0.02, weight_decay=0.01)
_PIXEL_STEPS, _PIXEL_BATCH = 3000, 4096
_PIXEL_HIDDEN = 24
_ROWS_EACH = 3000  # This many pixels are drawn from each picture.
# A pixel far from the outline is drawn this much less often, and weighs more to make up for it.
_FAR_SHARE = 0.08


def train_cutout(run: TrainingRun) -> None:
    """Train the models of `cutout`, which takes about 10 GB and twenty minutes on one core."""
    photos = bsds("train")[: run.photos]
    pictures = chain(
        photographed(np.random.default_rng(run.seed), photos, _tokens),
        composed(np.random.default_rng(run.seed + 1), photos, _tokens, run.scenes),
        portraits(np.random.default_rng(run.seed + 2), photos, _tokens, run.scenes // 2),
    )
    samples = [sample for sample in map(Sample.of, pictures) if sample]
    network = train_graph_network(run, samples)
    weights = network | train_pixel_perceptron(run, samples[::7], network)
    run.save("cutout", weights, {"merge": pretrained_weights("merge")})


def train_graph_network(run: TrainingRun, samples: Sequence[Sample]) -> dict[str, Array]:
    """Train the network that classifies regions, and return its weights."""
    random = np.random.default_rng(run.seed)
    shapes = _graph_shapes(HintedSample.first(random, samples[0]).inputs())
    weights = _initial_weights(run, random, shapes)
    shares = np.array([sample.picture.weight for sample in samples])
    hinted: list[HintedSample] = []

    def loss_at(_: int) -> Tensor:
        fresh = random.choice(len(samples), _GRAPH_BATCH - len(hinted), p=shares / shares.sum())
        hinted.extend(HintedSample.first(random, samples[index]) for index in fresh)
        batch = _stacked([each.inputs() for each in hinted])
        truth = _padded([each.sample.truth[:, np.newaxis] for each in hinted], 1)
        logits = torch.stack(run_rounds(weights, batch, torch)[2:])
        results = zip(hinted, logits[-1, ..., 0].detach().numpy(), strict=True)
        hinted[:] = [
            each.corrected(random, row)
            for each, row in results
            if random.random() < _CORRECTED_SHARE
        ]
        return _loss(logits, truth, batch)

    hidden = [weights[f"{name}.weights"] for name in shapes if name != "logits"]
    recipe = _GRAPH_RECIPE.times(run.rate)
    minimise("graph network", loss_at, run.steps, recipe, list(weights.values()), hidden)
    return {name: tensor.detach().numpy() for name, tensor in weights.items()}


def train_pixel_perceptron(
    run: TrainingRun, samples: Sequence[Sample], network: Weights
) -> dict[str, Array]:
    """Train the perceptron that corrects the graph network's result, and return its weights."""
    random = np.random.default_rng(run.seed)
    tables = [
        table for sample in samples if (table := _pixel_rows(random, sample, network)) is not None
    ]
    if not tables:
        raise SystemExit("the graph network finds no object yet; give it more --steps")
    rows = torch.from_numpy(random.permutation(np.vstack(tables)))
    shapes = {
        "pixel_hidden": (rows.shape[1] - 2, _PIXEL_HIDDEN),
        "pixel_logits": (_PIXEL_HIDDEN, 1),
    }
    weights = _initial_weights(run, random, shapes)
    batches = rows.split(_PIXEL_BATCH)

    def loss_at(step: int) -> Tensor:
        inputs, truth, importance = batches[step % len(batches)].tensor_split([-2, -1], dim=1)
        logits = MAX_LOGIT * inputs[:, 0] + logit_corrections(weights, inputs)
        return torch.nn.functional.binary_cross_entropy_with_logits(
            logits, truth[:, 0], importance[:, 0]
        )

    steps, recipe = run.scaled(_PIXEL_STEPS), _PIXEL_RECIPE.times(run.rate)
    minimise("pixel perceptron", loss_at, steps, recipe, list(weights.values()))
    return {name: tensor.detach().numpy() for name, tensor in weights.items()}


def _graph_shapes(inputs: GraphInputs) -> dict[str, tuple[int, int]]:
    """Return the numbers of inputs and outputs of each layer of the graph network."""
    values = inputs.values.shape[1] + _EMBEDDING
    local = _STATE + _MESSAGE + POOLED_WIDTH * len(inputs.pools) + len(inputs.affinities) + 1
    return {
        "embedding": (inputs.vectors.shape[1], _EMBEDDING),
        "edge_hidden": (inputs.edge_features.shape[2], _MESSAGE),
        "edge_gates": (_MESSAGE, _MESSAGE),
        "initial_state": (values, _STATE),
        "static_input": (values, _HIDDEN),
        "message": (_STATE, _MESSAGE - 1),
        "global_context": (2 * POOLED_WIDTH + 5, _HIDDEN),
        "local_context": (local, _HIDDEN),
        "update": (_HIDDEN, _STATE),
        "logits": (_STATE, 1),
    }


def _initial_weights(
    run: TrainingRun, random: Generator, shapes: dict[str, tuple[int, int]]
) -> dict[str, Tensor]:
    """Return trainable dense layers of these shapes: the shipped ones to fine-tune, or random."""
    weights = {}
    for name, (inputs, outputs) in shapes.items():
        weights[f"{name}.weights"] = random.normal(0, 0.7 / inputs**0.5, (inputs, outputs))
        weights[f"{name}.biases"] = np.zeros(outputs)
    if run.fine_tune:
        weights = {name: pretrained_weights("cutout")[name] for name in weights}
    return {
        name: torch.tensor(array, dtype=torch.float, requires_grad=True)
        for name, array in weights.items()
    }


def _loss(logits: torch.Tensor, truth: torch.Tensor, batch: GraphInputs) -> torch.Tensor:
    """Return the area-weighted cross-entropy plus the soft IoU loss, over the last three rounds.

    The last round counts most.
    """
    areas = batch.areas * batch.inside
    truth = (truth / (batch.inside + 1e-6)).clip(max=1)
    size, found = (areas * truth).sum(axis=1), areas * logits.sigmoid()
    errors = torch.nn.functional.binary_cross_entropy_with_logits(
        logits, truth.expand_as(logits), reduction="none"
    )
    shared = (found * truth).sum(axis=2)
    missed = 1 - shared / (size + found.sum(axis=2) - shared)
    losses = missed + (areas * errors).sum(axis=2) / (size + areas.sum(axis=1))
    return losses.mean(axis=(1, 2)) @ torch.tensor([0.15, 0.25, 0.6])


def _stacked(inputs: Sequence[GraphInputs]) -> GraphInputs:
    fields = zip(GraphInputs._fields, zip(*inputs, strict=True), strict=True)
    return GraphInputs(
        *(_padded(arrays, 2 if name in _SQUARE_FIELDS else 1) for name, arrays in fields)
    )


def _padded(arrays: Sequence[Array], axes: int) -> torch.Tensor:
    """Stack arrays, with zeros to pad their axes of regions to `MAX_REGIONS`.

    With `axes` of 1 that is the first axis, and with 2 it is the last two.
    """
    shape, full = arrays[0].shape, MAX_REGIONS
    stack = np.zeros(
        (len(arrays), *((full, *shape[1:]) if axes == 1 else (shape[0], full, full))),
        arrays[0].dtype,
    )
    for target, array in zip(stack, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return torch.from_numpy(stack)


def _pixel_rows(random: Generator, sample: Sample, network: Weights) -> Array | None:
    """Sample a picture's pixels, and return a row of inputs, the truth and a loss weight for each.

    Returns None if the graph network's result is too wrong for pixels to repair.
    """
    hinted, truth = HintedSample.first(random, sample), sample.picture.truth
    logits = spread_logits(
        region_logits(network, hinted.inputs()), sample.regions.labels, hinted.hints
    )
    if ((logits > 0) & truth).sum() < 0.6 * ((logits > 0) | truth).sum():
        return None
    inputs = pixel_inputs(opponent_colours(sample.picture.pixels), logits).reshape(-1, truth.size)
    # Near an outline, the estimate (input 1) differs from its blurred copy (input 3).
    is_near = np.abs(inputs[3] - inputs[1]) > 0.02
    shares = np.where(is_near | ((logits > 0) != truth).ravel(), 1, _FAR_SHARE)
    shares *= hinted.hints.imposed(np.ones(truth.shape), 1).ravel()
    drawn = random.choice(truth.size, _ROWS_EACH, p=shares / shares.sum())
    importance = shares.mean() / shares[drawn]
    return np.float32(np.column_stack([inputs[:, drawn].T, truth.ravel()[drawn], importance]))


def _tokens(pixels: Array, patches: int) -> Array:
    return find_tokens(opponent_colours(pixels), patches)
