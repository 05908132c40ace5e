"""A result beside one truth, and the contingency table from which most scores follow."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.io.image import cached
from imgseg.io.labels import VOID, as_labels
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import InputError, OptionError, check_same_size
from imgseg.runtime.jit import kernel
from imgseg.scoring.numbering import small_numbers

Ignore = int | Iterable[int] | None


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
    labels: Array
    truth: Array
    kept: Array | None  # Which pixels are scored, unless all are.
    ignored: Sequence[int]  # Values of the truth, which are no classes in the result either.
    numbering: Numbering
    names: Mapping[int, str] = field(default_factory=dict)  # Of the classes.

    @cached
    def table(self) -> Table:
        if self.kept is None:
            return contingency(self.labels.ravel(), self.truth.ravel())
        return contingency(self.labels[self.kept], self.truth[self.kept])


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
    pairs = []
    for truth in truths if labels.size else ():
        kept = valid
        for value in [*ignore, VOID] if truth.dtype == np.int64 else ignore:
            kept = truth != value if kept is None else kept & (truth != value)
        if kept is None or kept.all():
            pairs.append(Pair(labels, truth, None, ignore, numbering))
        elif kept.any():
            pairs.append(Pair(labels, truth, kept, ignore, numbering))
    if not pairs:
        raise InputError("no pixel is left to score: all are ignored or left out")
    return pairs


def contingency(labels: Array, truth: Array) -> Table:
    """Of flat arrays. Its memory grows with the pixels, however many labels there are."""
    segments, segment_values = small_numbers(labels, labels.size + 1)
    regions, region_values = small_numbers(truth, labels.size + 1)
    shape = len(segment_values), len(region_values)
    if shape[0] * shape[1] <= 4 * len(segments):
        table = np.zeros(shape, np.int64)
        _count_pairs(frozen(segments), frozen(regions), table)
        segment, region = table.nonzero()
        overlap = table[segment, region]
    else:
        cells, overlap = np.unique(segments * np.int64(shape[1]) + regions, return_counts=True)
        segment, region = np.divmod(cells, shape[1])
    return Table(segment_values[segment], region_values[region], overlap)


def added(tables: Sequence[Table]) -> Table:
    """Their sum, with each cell once."""
    segment, region, overlap = map(np.concatenate, zip(*tables, strict=True))
    order = np.lexsort((region, segment))
    segment, region = segment[order], region[order]
    changes = (segment[1:] != segment[:-1]) | (region[1:] != region[:-1])
    starts = np.flatnonzero(np.append(True, changes))
    return Table(segment[starts], region[starts], np.add.reduceat(overlap[order], starts))


def _totals(labels: Array, overlap: Array) -> Array:
    numbers, _ = small_numbers(labels, 4 * len(labels))
    return np.bincount(numbers, overlap).astype(np.int64)[numbers]


@kernel(allocates=False)
def _count_pairs(segments: Array, regions: Array, table: Array) -> None:
    """Count the pixels of each pair of a segment and a true region."""
    for pixel in range(len(segments)):
        table[np.uint32(segments[pixel]), np.uint32(regions[pixel])] += 1
