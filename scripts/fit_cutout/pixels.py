"""Fits the perceptron that lets a pixel overrule its region."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator

from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.finding import spread_odds
from imgseg.segmentation.cutout.network import Weights, region_odds
from imgseg.segmentation.cutout.pixels import SUREST, opponent_colours, overrule, pixel_inputs
from scripts.fit_cutout.graphs import Attempt, Sample, random_layer

_HIDDEN = 24
_ROWS_EACH = 3000
_FAR_SHARE = 0.08  # Of the pixels far from the outline, so many are drawn, and they count for more.
_STEPS, _BATCH = 3000, 4096


def fit_pixels(random: Generator, samples: Sequence[Sample], network: Weights) -> dict[str, Array]:
    tables = [table for sample in samples if (table := _rows(random, sample, network)) is not None]
    rows = torch.from_numpy(random.permutation(np.vstack(tables)))
    shapes = {"pixels": (rows.shape[1] - 2, _HIDDEN), "pixel_odds": (_HIDDEN, 1)}
    weights = {
        name: torch.tensor(random_layer(random, *shape), requires_grad=True)
        for name, shape in shapes.items()
    }
    optimiser = torch.optim.AdamW(weights.values(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-2, _STEPS)
    batches = rows.split(_BATCH)
    for step in range(_STEPS):
        inputs, truth, worth = batches[step % len(batches)].tensor_split([-2, -1], dim=1)
        odds = SUREST * inputs[:, 0] + overrule(weights, inputs)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(odds, truth[:, 0], worth[:, 0])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return {name: matrix.detach().numpy() for name, matrix in weights.items()}


def _rows(random: Generator, sample: Sample, network: Weights) -> Array | None:
    """Some pixels' inputs, truths and weights. None if the regions are too wrong to mend."""
    attempt, truth = Attempt.first(random, sample), sample.picture.truth
    odds = spread_odds(region_odds(network, attempt.inputs()), sample.regions.labels, attempt.hints)
    if ((odds > 0) & truth).sum() < 0.6 * ((odds > 0) | truth).sum():
        return None
    inputs = pixel_inputs(opponent_colours(sample.picture.pixels), odds).reshape(-1, truth.size)
    is_near = np.abs(inputs[3] - inputs[1]) > 0.02
    shares = np.where(is_near | ((odds > 0) != truth).ravel(), 1, _FAR_SHARE)
    shares *= attempt.hints.imposed(np.ones(truth.shape), 1).ravel()
    drawn = random.choice(truth.size, _ROWS_EACH, p=shares / shares.sum())
    worth = shares.mean() / shares[drawn]
    return np.float32(np.column_stack([inputs[:, drawn].T, truth.ravel()[drawn], worth]))
