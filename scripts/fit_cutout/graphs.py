"""Fits the network on the graph of regions, under hints such as a person would give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage

from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.hints import Hints
from imgseg.segmentation.cutout.inputs import Inputs, gather_inputs
from imgseg.segmentation.cutout.meanings import Meanings, find_meanings
from imgseg.segmentation.cutout.network import SHARED, run_rounds
from imgseg.segmentation.cutout.regions import MOST_REGIONS, Regions, find_regions
from scripts.fit_cutout.samples import Picture, random_box
from scripts.fit_cutout.scenes import grown_box

_BATCH = 6
_RATE, _DECAY = 6e-3, 0.06
_STRIDE = 3  # Of the grid on which clicks fall.
_STATE, _HIDDEN, _TOLD, _MEANING = 40, 80, 16, 6  # Widths within the network.
_TABLES = ("distances", "affinities", "pools", "clusters", "vectors")  # Kept as float16.


@dataclass
class Sample:
    picture: Picture
    regions: Regions
    meanings: Meanings | None
    truth: Array  # For each region, the share of it that is object.

    @classmethod
    def of(cls, picture: Picture) -> "Sample | None":
        regions = find_regions(np.ascontiguousarray(picture.pixels))
        if regions is None or not (picture.truth > 0.5).any():
            return None
        labels = regions.labels.ravel()
        truth = np.float32(np.bincount(labels, picture.truth.ravel()) / np.bincount(labels))
        if truth.max() < 0.8 or truth.min() > 0.2:
            return None
        meanings = None if picture.tokens is None else find_meanings(regions, picture.tokens)
        picture = picture._replace(tokens=None, truth=picture.truth > 0.5)
        return cls(picture, _cast(regions, torch.half), _cast(meanings, torch.half), truth)


class Attempt(NamedTuple):
    """One set of hints for a sample."""

    sample: Sample
    hints: Hints
    semantic: bool

    @classmethod
    def first(cls, random: Generator, sample: Sample) -> "Attempt":
        picture, truth = sample.picture, sample.picture.truth
        boxed = random.random() < (0.15 if picture.is_whole else 0.92)
        hints = Hints(random_box(random, truth) if boxed else None)
        if boxed and random.random() < 0.35:  # Many leave about a tenth all round.
            hints = Hints(grown_box(truth, random.normal(0.1, 0.015, 4)))
        needs_none = boxed or (picture.is_subject and random.random() < 0.6)
        if not needs_none or random.random() < 0.08:
            draw = random_stroke if random.random() < 0.3 else _click
            keep = [draw(random, truth) for _ in range(random.choice([1, 1, 2, 3]))]
            drop = [draw(random, ~truth) for _ in range(random.choice([0, 0, 1, 2]))]
            hints = Hints(hints.box, np.vstack(keep), np.vstack([hints.drop, *drop]))
        return cls(sample, hints, sample.meanings is not None and random.random() < 0.5)

    def inputs(self) -> Inputs:
        regions = _cast(self.sample.regions, torch.float)
        meanings = _cast(self.sample.meanings, torch.float) if self.semantic else None
        return gather_inputs(regions, meanings or Meanings.none(regions), self.hints)

    def corrected(self, random: Generator, odds: Array) -> "Attempt":
        """With one more click, well inside an error."""
        hints, truth = self.hints, self.sample.picture.truth
        found = hints.imposed((odds > 0)[self.sample.regions.labels], True)
        missed, extra = _depths(truth & ~found), _depths(found & ~truth)
        if missed.max() > extra.max():
            hints = hints._replace(keep=np.vstack([hints.keep, _deep_point(random, missed, 0.7)]))
        elif extra.any():
            hints = hints._replace(drop=np.vstack([hints.drop, _deep_point(random, extra, 0.7)]))
        return self._replace(hints=hints)


def _depths(mask: Array) -> Array:
    """How far inside the mask each point of a coarse grid lies."""
    return ndimage.distance_transform_cdt(np.pad(mask[::_STRIDE, ::_STRIDE], 1))[1:-1, 1:-1]


def _deep_point(random: Generator, depths: Array, share: float) -> Array:
    return _STRIDE * random.choice(np.argwhere(depths >= share * depths.max()), 1)[:, ::-1]


def _click(random: Generator, mask: Array) -> Array:
    return _deep_point(random, _depths(mask), random.uniform(0.2, 0.9))


def random_stroke(random: Generator, mask: Array) -> Array:
    """The points of a line between two clicks, where it is in the mask."""
    points = np.linspace(_click(random, mask)[0], _click(random, mask)[0], 60).astype(np.intp)
    return points[mask[*points.T[::-1]]]


def fit_network(random: Generator, samples: Sequence[Sample], steps: int) -> dict[str, Array]:
    """The weights, averaged over the last steps."""
    start = _first_weights(random, Attempt.first(random, samples[0]).inputs())
    weights = {name: torch.tensor(matrix, requires_grad=True) for name, matrix in start.items()}
    means = {name: torch.tensor(matrix) for name, matrix in start.items()}
    momenta = {name: torch.zeros_like(matrix) for name, matrix in weights.items()}
    chances, attempts, losses = _shares([each.picture.weight for each in samples]), [], []
    for step in range(steps):
        fresh = random.choice(len(samples), _BATCH - len(attempts), p=chances)
        attempts += [Attempt.first(random, samples[index]) for index in fresh]
        batch = _stacked([each.inputs() for each in attempts])
        truth = _padded([each.sample.truth[:, np.newaxis] for each in attempts], 1)
        odds = torch.stack(run_rounds(weights, batch, torch)[2:])
        loss = _loss(odds, truth, batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 0.5)
        rate = _RATE * min((step + 1) / 50, 1 - step / steps)
        for name, matrix in weights.items():
            _descend(matrix, momenta[name], rate * (0.3 if name in ("meaning", "odds") else 1))
        for name, mean in means.items():
            mean.lerp_(weights[name].detach(), min(20 / steps, 1))
        results = zip(attempts, odds[-1, ..., 0].detach().numpy(), strict=True)
        attempts = [each.corrected(random, row) for each, row in results if random.random() < 0.4]
        losses.append(loss.item())
        if len(losses) % 250 == 0:
            print(f"step {step + 1}: loss {np.mean(losses[-250:]):.4f}", flush=True)
    return {name: mean.numpy() for name, mean in means.items()}


@torch.no_grad()
def _descend(matrix: torch.Tensor, momentum: torch.Tensor, rate: float) -> None:
    """A step of Muon (Jordan et al., 2024): momentum, with its singular values made equal."""
    momentum.lerp_(matrix.grad, 0.07)
    left, _, right = torch.linalg.svd(matrix.grad.lerp(momentum, 0.93), full_matrices=False)
    matrix -= rate * (0.2 * max(matrix.shape) ** 0.5 * left @ right + _DECAY * matrix)
    matrix.grad = None


def _loss(odds: torch.Tensor, truth: torch.Tensor, batch: Inputs) -> torch.Tensor:
    """Cross-entropy by the object's area, and one less the soft IoU. The last round counts most."""
    areas = batch.areas * batch.inside
    truth = (truth / (batch.inside + 1e-6)).clip(max=1)
    size, found = (areas * truth).sum(axis=1), areas * odds.sigmoid()
    errors = torch.nn.functional.binary_cross_entropy_with_logits(
        odds, truth.expand_as(odds), reduction="none"
    )
    shared = (found * truth).sum(axis=2)
    missed = 1 - shared / (size + found.sum(axis=2) - shared)
    losses = missed + (areas * errors).sum(axis=2) / (size + areas.sum(axis=1))
    return losses.mean(axis=(1, 2)) @ torch.tensor([0.15, 0.25, 0.6])


def _first_weights(random: Generator, inputs: Inputs) -> dict[str, Array]:
    values = inputs.values.shape[1] + _MEANING
    local = _STATE + _TOLD + SHARED * len(inputs.pools) + len(inputs.affinities) + 1
    shapes = {
        "meaning": (inputs.vectors.shape[1], _MEANING),
        "contacts": (inputs.contacts.shape[2], _TOLD),
        "gates": (_TOLD, _TOLD),
        "start": (values, _STATE),
        "steady": (values, _HIDDEN),
        "tell": (_STATE, _TOLD - 1),
        "whole": (2 * SHARED + 5, _HIDDEN),
        "local": (local, _HIDDEN),
        "update": (_HIDDEN, _STATE),
        "odds": (_STATE, 1),
    }
    return {name: random_layer(random, *shape) for name, shape in shapes.items()}


def random_layer(random: Generator, inputs: int, outputs: int) -> Array:
    matrix = random.normal(0, 0.7 / inputs**0.5, (inputs, outputs))
    return np.float32(np.vstack([matrix, np.zeros(outputs)]))


def _stacked(inputs: Sequence[Inputs]) -> Inputs:
    fields = zip(Inputs._fields, zip(*inputs, strict=True), strict=True)
    return Inputs(*(_padded(arrays, 2 if name in _TABLES[:3] else 1) for name, arrays in fields))


def _padded(arrays: Sequence[Array], axes: int) -> torch.Tensor:
    """Stacked, with the first axis, or the last two, brought to the same number of regions."""
    shape, full = arrays[0].shape, MOST_REGIONS
    stack = np.zeros(
        (len(arrays), *((full, *shape[1:]) if axes == 1 else (shape[0], full, full))),
        arrays[0].dtype,
    )
    for target, array in zip(stack, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return torch.from_numpy(stack)


def _cast(record, dtype: torch.dtype):
    """The record with its large tables in another type. NumPy converts float16 slowly."""
    if record is None:
        return None
    names = set(_TABLES) & set(record._fields)
    cast = {name: torch.from_numpy(getattr(record, name)).to(dtype).numpy() for name in names}
    return record._replace(**cast)


def _shares(weights: Sequence[float] | Array) -> Array:
    return np.float64(weights) / np.float64(weights).sum()
