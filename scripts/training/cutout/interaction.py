"""Simulates a person who gives boxes, clicks and scribbles, and corrects the result."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage

from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.embeddings import Embeddings, region_embeddings
from imgseg.segmentation.cutout.hints import Hints
from imgseg.segmentation.cutout.network import GraphInputs, gather_inputs
from imgseg.segmentation.cutout.regions import CutoutGraph, build_graph
from scripts.training.cutout.pictures import ObjectPicture, random_box
from scripts.training.cutout.scenes import grown_box

_STRIDE = 3  # Clicks fall on a grid with this spacing, in pixels.
# These large fields of a sample are kept in half precision, to save memory.
_TABLES = ("distances", "affinities", "pools", "clusters", "vectors")


@dataclass
class Sample:
    """A training picture with its graph of regions, which is computed once."""

    picture: ObjectPicture
    regions: CutoutGraph
    embeddings: Embeddings | None
    truth: Array  # For each region, the share of it that is object.

    @classmethod
    def of(cls, picture: ObjectPicture) -> "Sample | None":
        """Build a picture's sample. Return None if its regions fail to set the object apart."""
        regions = build_graph(np.ascontiguousarray(picture.pixels))
        if regions is None or not (picture.truth > 0.5).any():
            return None
        labels = regions.labels.ravel()
        truth = np.float32(np.bincount(labels, picture.truth.ravel()) / np.bincount(labels))
        if truth.max() < 0.8 or truth.min() > 0.2:
            return None
        embeddings = None if picture.tokens is None else region_embeddings(regions, picture.tokens)
        picture = picture._replace(tokens=None, truth=picture.truth > 0.5)
        return cls(
            picture,
            _with_precision(regions, torch.half),
            _with_precision(embeddings, torch.half),
            truth,
        )


class HintedSample(NamedTuple):
    """A sample with one set of hints, and whether the network gets its embeddings."""

    sample: Sample
    hints: Hints
    semantic: bool

    @classmethod
    def first(cls, random: Generator, sample: Sample) -> "HintedSample":
        """Draw the hints that a person would start with."""
        picture, truth = sample.picture, sample.picture.truth
        boxed = random.random() < (0.15 if picture.is_whole else 0.92)
        hints = Hints(random_box(random, truth) if boxed else None)
        if boxed and random.random() < 0.35:  # Many people leave a margin of about a tenth.
            hints = Hints(grown_box(truth, random.normal(0.1, 0.015, 4)))
        is_enough = boxed or (picture.is_subject and random.random() < 0.6)
        if not is_enough or random.random() < 0.08:
            draw = random_stroke if random.random() < 0.3 else _click
            keep = [draw(random, truth) for _ in range(random.choice([1, 1, 2, 3]))]
            drop = [draw(random, ~truth) for _ in range(random.choice([0, 0, 1, 2]))]
            hints = Hints(hints.box, np.vstack(keep), np.vstack([hints.drop, *drop]))
        return cls(sample, hints, sample.embeddings is not None and random.random() < 0.5)

    def inputs(self) -> GraphInputs:
        regions = _with_precision(self.sample.regions, torch.float)
        embeddings = _with_precision(self.sample.embeddings, torch.float) if self.semantic else None
        return gather_inputs(regions, embeddings or Embeddings.none(regions), self.hints)

    def corrected(self, random: Generator, logits: Array) -> "HintedSample":
        """Add one click, well inside the larger error that these region logits leave."""
        hints, truth = self.hints, self.sample.picture.truth
        found = hints.imposed((logits > 0)[self.sample.regions.labels], True)
        missed, extra = _depths(truth & ~found), _depths(found & ~truth)
        if missed.max() > extra.max():
            hints = hints._replace(keep=np.vstack([hints.keep, _deep_point(random, missed, 0.7)]))
        elif extra.any():
            hints = hints._replace(drop=np.vstack([hints.drop, _deep_point(random, extra, 0.7)]))
        return self._replace(hints=hints)


def _depths(mask: Array) -> Array:
    """Return how far inside the mask each point of the click grid lies."""
    return ndimage.distance_transform_cdt(np.pad(mask[::_STRIDE, ::_STRIDE], 1))[1:-1, 1:-1]


def _deep_point(random: Generator, depths: Array, share: float) -> Array:
    """Draw one (x, y) point whose depth is at least this share of the greatest."""
    return _STRIDE * random.choice(np.argwhere(depths >= share * depths.max()), 1)[:, ::-1]


def _click(random: Generator, mask: Array) -> Array:
    return _deep_point(random, _depths(mask), random.uniform(0.2, 0.9))


def random_stroke(random: Generator, mask: Array) -> Array:
    """Return the points of a line between two random clicks, as far as they lie in the mask."""
    points = np.linspace(_click(random, mask)[0], _click(random, mask)[0], 60).astype(np.intp)
    return points[mask[*points.T[::-1]]]


def _with_precision(record, dtype: torch.dtype):
    """Convert a record's large tables to another float type, with torch, which beats NumPy."""
    if record is None:
        return None
    names = set(_TABLES) & set(record._fields)
    cast = {name: torch.from_numpy(getattr(record, name)).to(dtype).numpy() for name in names}
    return record._replace(**cast)
