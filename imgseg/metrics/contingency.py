"""Pairing a label map with its ground truth, and counting their contingency table.

The table says how many pixels have each combination of a found and a true label. Most scores follow
from it alone. It is kept sparse, so its memory does not grow with the product of the numbers of
labels, and it is counted in parts on several threads.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.core.image import Image
from imgseg.core.label_map import as_labels, exceeds_int64, is_among, is_void, signed_labels
from imgseg.io.files import is_source
from imgseg.io.label_maps import as_mask
from imgseg.io.read import remedy_for_frames
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import InputError, OptionError, check_same_size
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import BAND_PIXELS, cached, parallel_map, spans

Ignore = int | Iterable[int] | None

# Consecutive pixels are counted in this many separate lanes, so that an increment need not wait for
# the previous one to the same cell.
_LANES = 4


class Numbering(Enum):
    """How the labels of a result relate to those of the ground truth."""

    CLASSES = auto()  # The labels are the ground truth's own class numbers.
    CLUSTERS = auto()  # The labels are arbitrary, and differ from image to image.
    SHARED_CLUSTERS = auto()  # The labels are arbitrary, but mean the same in every image.
    OBJECTS = auto()  # The labels are arbitrary, except that 0 is the background.

    @classmethod
    def of(cls, result: Any) -> "Numbering":
        """Return the numbering of a `Segmentation`. A plain array is taken to hold classes."""
        if not hasattr(result, "n_segments"):
            return cls.CLASSES
        if result.fixed:  # The labels were fixed by k-means centres or by the user's markers.
            return cls.CLASSES if result.model is None else cls.SHARED_CLUSTERS
        return cls.OBJECTS if result.background else cls.CLUSTERS


class ContingencyTable(NamedTuple):
    """A sparse contingency table, as three arrays with an element for each non-empty cell."""

    segment: Array  # The cell's label in the result.
    region: Array  # Its label in the ground truth.
    overlap: Array  # The number of pixels that have both.

    def areas(self) -> tuple[Array, Array]:
        """Return, for each cell, the total area of its found segment and of its true region."""
        return _totals(self.segment, self.overlap), _totals(self.region, self.overlap)


@dataclass(frozen=True, eq=False)
class LabelPair:
    """A label map and one ground truth for it, with the pixels that are to be scored.

    Neither array is uint64. An id of 2**63 or more is stored as a negative number, and `names` maps
    that back to the id.
    """

    labels: Array
    truth: Array
    kept: Array | None  # A mask of the pixels to score, or None for all of them.
    # The ignored values of the truth, which do not count as classes in the result either.
    ignored: Sequence[int]
    numbering: Numbering
    names: Mapping[int, int | str] = field(default_factory=dict)  # The name of each class.

    @cached
    def table(self) -> ContingencyTable:
        kept = None if self.kept is None else self.kept.ravel()
        return contingency(self.labels.ravel(), self.truth.ravel(), kept)


def checked_pairs(
    result: Any, truth: Any, ignore: Ignore, where: ArrayLike | None, read_as: str | None = None
) -> list[LabelPair]:
    """Validate the arguments of a public scoring function, and pair the result with each truth.

    `read_as` applies to those arguments that are files.
    """
    image = result.image if hasattr(result, "n_segments") else None
    valid = None if image is None else image.valid
    labels, truth = (_read_if_file(each, read_as, image) for each in (result, truth))
    if where is not None:
        chosen = as_mask(where) if is_source(where) else np.asarray(where, bool)
        check_same_size("`where`", chosen.shape, "the labels", labels.shape)
        valid = chosen if valid is None else chosen & valid
    return pair_with_truths(labels, truth, valid, ignored_values(ignore), Numbering.of(result))


def _read_if_file(labels: Any, read_as: str | None, image: Image | None) -> Array:
    if not is_source(labels):
        return as_labels(labels)
    # Imported late, so that commands which never read annotations do not load their readers.
    from imgseg.annotations.files import read_labels

    with remedy_for_frames("imgseg.read_labels"):
        return as_labels(read_labels(labels, read_as=read_as, image=image))


def ignored_values(ignore: Ignore) -> list[int]:
    """Validate the `ignore` argument, and return it as a list."""
    values = [] if ignore is None else list(ignore) if isinstance(ignore, Iterable) else [ignore]
    if isinstance(ignore, bytes) or not all(isinstance(value, Real) for value in values):
        raise OptionError(f"`ignore` takes values of the truth, not {ignore!r}")
    return values


def pair_with_truths(
    labels: Array, truths: Array, valid: Array | None, ignore: Sequence[int], numbering: Numbering
) -> list[LabelPair]:
    """Pair a label map with one ground truth, or with each of a stack of them.

    A truth that leaves no pixel to score is skipped. If all do, this raises `InputError`.
    """
    if truths.ndim != labels.ndim + 1:
        truths = truths[np.newaxis]
    check_same_size("the truth", truths.shape[1:], "the labels", labels.shape)
    ids = _large_ids(labels) | _large_ids(truths)
    ignored = [*ignore, *(number for number, own in ids.items() if own in ignore)]
    pairs, signed = [], signed_labels(labels)
    for truth in truths if labels.size else ():
        kept = scored_pixels(truth, valid, ignore)
        if kept is None or kept.any():
            kept = None if kept is None or kept.all() else kept
            pairs.append(LabelPair(signed, signed_labels(truth), kept, ignored, numbering, ids))
    if not pairs:
        raise InputError("no pixel is left to score: all are ignored or left out")
    return pairs


def scored_pixels(truth: Array, valid: Array | None, ignore: Sequence[int]) -> Array | None:
    """Mark the valid pixels whose truth is neither ignored nor void. None means all pixels."""
    if not ignore and truth.itemsize < 8:
        return valid
    present: Array = ~(is_among(truth, ignore) | is_void(truth))
    return present if valid is None else valid & present


def _large_ids(labels: Array) -> dict[int, int]:
    """Return the ids of 2**63 or more, keyed by the negative numbers that stand for them."""
    if not exceeds_int64(labels):
        return {}
    return {each - 2**64: each for each in np.unique(labels[labels >= 2**63]).tolist()}


def contingency(labels: Array, truth: Array, kept: Array | None) -> ContingencyTable:
    """Count the contingency table of two flat label arrays, over the pixels that are `kept`."""

    def count(part: slice) -> ContingencyTable:
        if kept is None:
            return _count(labels[part], truth[part])
        return _count(labels[part][kept[part]], truth[part][kept[part]])

    # Each part is small enough to stay in the processor's cache through all the passes over it.
    parts = [at for at in spans(len(labels), BAND_PIXELS) if kept is None or kept[at].any()]
    return sum_tables(parallel_map(count, parts))


def sum_tables(tables: Sequence[ContingencyTable]) -> ContingencyTable:
    """Add contingency tables together, merging the cells that have the same two labels."""
    segment, region, overlap = map(np.concatenate, zip(*tables, strict=True))
    segments, _ = label_indices(segment, 4 * len(overlap))
    regions, values = label_indices(region, 4 * len(overlap))
    cells = segments * np.int64(len(values)) + regions
    order = cells.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(cells[order], prepend=-1))
    firsts = order[starts]
    return ContingencyTable(
        segment[firsts], region[firsts], np.add.reduceat(overlap[order], starts)
    )


def _count(labels: Array, truth: Array) -> ContingencyTable:
    """Count the table of one part: in a dense array if it has few labels, and else by sorting."""
    segments, segment_values = label_indices(labels, 4 * BAND_PIXELS)
    regions, region_values = label_indices(truth, 4 * BAND_PIXELS)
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
    return ContingencyTable(segment_values[segment], region_values[region], overlap)


def _totals(labels: Array, overlap: Array) -> Array:
    """Return, for each cell, the sum of `overlap` over all the cells that share its label."""
    numbers, _ = label_indices(labels, 4 * len(labels))
    return np.bincount(numbers, overlap).astype(np.int64)[numbers]


@kernel
def _count_pairs(segments: Array, regions: Array, lanes: Array) -> None:
    """Count the pixels of each combination of a found segment and a true region into `lanes`."""
    for pixel in range(len(segments)):
        lanes[np.uint32(segments[pixel]), np.uint32(regions[pixel]), np.uint32(pixel % _LANES)] += 1


def label_indices(labels: Array, most: int) -> tuple[Array, Array]:
    """Return flat labels as int32 indices into a table, and the label that each index stands for.

    If all labels are at least 0 and below `most`, they serve as their own indices, and the table
    may have unused entries. The usual label map is therefore not copied, which makes a contingency
    table about seven times faster to count than with `relabel_sequential`. That function would also
    merge `VOID` with 0.
    """
    low, high = int(labels.min()), int(labels.max())
    if low >= 0 and high < most:
        return labels.astype(np.int32, copy=False), np.arange(high + 1)
    values, numbers = np.unique(labels, return_inverse=True)
    return numbers.astype(np.int32), values.astype(np.int64)
