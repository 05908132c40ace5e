"""A result beside one truth, and the contingency table from which most scores follow."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.core.label_map import as_labels, exceeds_int64, is_among, is_void, signed_labels
from imgseg.metrics.numbering import small_numbers
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import InputError, OptionError, check_same_size
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import BAND_PIXELS, cached, parallel_map, spans

Ignore = int | Iterable[int] | None

_LANES = 4  # Neighbours are counted apart, or else each would wait for the last one's sum.


class Numbering(Enum):
    """What a result's numbers have to do with the truth's."""

    CLASSES = auto()  # They are the same classes.
    CLUSTERS = auto()  # Nothing, and they differ from image to image.
    SHARED_CLUSTERS = auto()  # Nothing, but they mean the same in every image.
    OBJECTS = auto()  # Only 0, the background, is the same.

    @classmethod
    def of(cls, result: Any) -> "Numbering":
        """Of a `Segmentation`, or of a plain array."""
        if not hasattr(result, "n_segments"):
            return cls.CLASSES
        if result.fixed:  # By centres that k-means found, or else by the user's markers.
            return cls.CLASSES if result.model is None else cls.SHARED_CLUSTERS
        return cls.OBJECTS if result.background else cls.CLUSTERS


class Table(NamedTuple):
    """The cells of a contingency table that are not empty."""

    segment: Array  # The result's label.
    region: Array  # The truth's.
    overlap: Array  # In pixels.

    def areas(self) -> tuple[Array, Array]:
        """For each cell, the area of its whole segment and of its whole region."""
        return _totals(self.segment, self.overlap), _totals(self.region, self.overlap)


@dataclass(frozen=True, eq=False)
class Pair:
    """Neither array is uint64. An id of 2**63 or more is negative here, and `names` has the id."""

    labels: Array
    truth: Array
    kept: Array | None  # Which pixels are scored, unless all are.
    ignored: Sequence[int]  # Values of the truth, which are no classes in the result either.
    numbering: Numbering
    names: Mapping[int, int | str] = field(default_factory=dict)  # Of the classes.

    @cached
    def table(self) -> Table:
        kept = None if self.kept is None else self.kept.ravel()
        return contingency(self.labels.ravel(), self.truth.ravel(), kept)


def checked_pairs(result: Any, truth: Any, ignore: Ignore, where: ArrayLike | None) -> list[Pair]:
    """From the arguments of a public function."""
    valid = result.image.valid if hasattr(result, "n_segments") else None
    labels = as_labels(result)
    if where is not None:
        chosen = np.asarray(where, bool)
        check_same_size("`where`", chosen.shape, "the labels", labels.shape)
        valid = chosen if valid is None else chosen & valid
    return pairs_of(labels, as_labels(truth), valid, ignored_values(ignore), Numbering.of(result))


def ignored_values(ignore: Ignore) -> list[int]:
    values = [] if ignore is None else list(ignore) if isinstance(ignore, Iterable) else [ignore]
    if isinstance(ignore, bytes) or not all(isinstance(value, Real) for value in values):
        raise OptionError(f"`ignore` takes values of the truth, not {ignore!r}")
    return values


def pairs_of(
    labels: Array, truths: Array, valid: Array | None, ignore: Sequence[int], numbering: Numbering
) -> list[Pair]:
    """One for each truth that leaves a pixel to score."""
    if truths.ndim != labels.ndim + 1:
        truths = truths[np.newaxis]
    check_same_size("the truth", truths.shape[1:], "the labels", labels.shape)
    ids = _large_ids(labels) | _large_ids(truths)
    ignored = [*ignore, *(number for number, own in ids.items() if own in ignore)]
    pairs, signed = [], signed_labels(labels)
    for truth in truths if labels.size else ():
        kept = valid
        if ignore or truth.itemsize == 8:
            present = ~(is_among(truth, ignore) | is_void(truth))
            kept = present if kept is None else kept & present
        if kept is None or kept.any():
            kept = None if kept is None or kept.all() else kept
            pairs.append(Pair(signed, signed_labels(truth), kept, ignored, numbering, ids))
    if not pairs:
        raise InputError("no pixel is left to score: all are ignored or left out")
    return pairs


def _large_ids(labels: Array) -> dict[int, int]:
    """The ids of 2**63 or more, by the negative number that `signed_labels` makes of each."""
    if not exceeds_int64(labels):
        return {}
    return {each - 2**64: each for each in np.unique(labels[labels >= 2**63]).tolist()}


def contingency(labels: Array, truth: Array, kept: Array | None) -> Table:
    """Of flat arrays. Its memory grows with the pixels, however many labels there are."""

    def count(part: slice) -> Table:
        if kept is None:
            return _count(labels[part], truth[part])
        return _count(labels[part][kept[part]], truth[part][kept[part]])

    # A part stays in the processor's cache through all the passes over it.
    parts = [at for at in spans(len(labels), BAND_PIXELS) if kept is None or kept[at].any()]
    return added(parallel_map(count, parts))


def added(tables: Sequence[Table]) -> Table:
    """Their sum, with each cell once."""
    segment, region, overlap = map(np.concatenate, zip(*tables, strict=True))
    segments, _ = small_numbers(segment, 4 * len(overlap))
    regions, values = small_numbers(region, 4 * len(overlap))
    cells = segments * np.int64(len(values)) + regions
    order = cells.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(cells[order], prepend=-1))
    firsts = order[starts]
    return Table(segment[firsts], region[firsts], np.add.reduceat(overlap[order], starts))


def _count(labels: Array, truth: Array) -> Table:
    segments, segment_values = small_numbers(labels, 4 * BAND_PIXELS)
    regions, region_values = small_numbers(truth, 4 * BAND_PIXELS)
    shape = len(segment_values), len(region_values)
    if shape[0] * shape[1] * _LANES <= len(labels):
        lanes = np.zeros((*shape, _LANES), np.int32)
        _count_pairs(frozen(segments), frozen(regions), lanes)
        table = lanes.sum(axis=2, dtype=np.int64)
        segment, region = table.nonzero()
        overlap = table[segment, region]
    else:
        cells, overlap = np.unique(segments * np.int64(shape[1]) + regions, return_counts=True)
        segment, region = np.divmod(cells, shape[1])
    return Table(segment_values[segment], region_values[region], overlap)


def _totals(labels: Array, overlap: Array) -> Array:
    numbers, _ = small_numbers(labels, 4 * len(labels))
    return np.bincount(numbers, overlap).astype(np.int64)[numbers]


@kernel
def _count_pairs(segments: Array, regions: Array, lanes: Array) -> None:
    """Count the pixels of each pair of a segment and a true region."""
    for pixel in range(len(segments)):
        lanes[np.uint32(segments[pixel]), np.uint32(regions[pixel]), np.uint32(pixel % _LANES)] += 1
