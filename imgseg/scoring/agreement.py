"""How well a segmentation agrees with a truth: four scores from one contingency table."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.io.labels import VOID, as_labels
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import InputError, OptionError, check_same_size
from imgseg.runtime.jit import kernel
from imgseg.scoring.numbering import small_numbers

Ignore = int | Iterable[int] | None


class Agreement(NamedTuple):
    """Four scores, as `agreement` gives them."""

    ari: float  # Adjusted Rand index: 1 is perfect, and 0 is chance.
    rand_index: float  # The share of pixel pairs that both join or both part.
    variation_of_information: float  # In bits: 0 is perfect.
    covering: float  # The mean over true regions, by area, of the best intersection over union.


class Table(NamedTuple):
    """The cells of a contingency table that are not empty."""

    segment: Array
    region: Array
    overlap: Array


def agreement(
    labels: Any, truth: Any, ignore: Ignore = None, *, where: ArrayLike | None = None
) -> Agreement:
    """Score how well `labels` agree with `truth`, whatever numbers each uses.

    Parameters
    ----------
    labels : Segmentation or array of integers
        A `Segmentation` knows which pixels its image leaves out, and they are not scored. In a
        plain array, 0 is a label like any other, so `agreement(s.labels, truth)` differs from
        `agreement(s, truth)` unless `where=s.labels != 0` is added.
    truth : array of integers
        With a stack or list of truths, each score is their mean. Masked pixels are not scored.
    ignore : int or list of int, optional
        Do not score the pixels where the truth has such a value.
    where : array of bool, optional
        Score only the pixels where this is true.

    Returns
    -------
    Agreement

    Examples
    --------
    >>> round(agreement([1, 1, 1, 2, 2], [1, 1, 2, 2, 2]).ari, 4)
    0.1667
    >>> agreement([1, 1, 0, 2, 2], [1, 1, 2, 2, 2], where=[1, 1, 0, 1, 1]).ari
    1.0
    """
    valid = labels.image.valid if hasattr(labels, "n_segments") else None
    labels = as_labels(labels)
    if where is not None:
        chosen = np.asarray(where, bool)
        check_same_size("`where`", chosen.shape, "the labels", labels.shape)
        valid = chosen if valid is None else chosen & valid
    return agreement_where(labels, as_labels(truth), valid, ignored_values(ignore))


def ignored_values(ignore: Ignore) -> list[int]:
    values = [] if ignore is None else list(ignore) if isinstance(ignore, Iterable) else [ignore]
    if isinstance(ignore, bytes) or not all(isinstance(value, Real) for value in values):
        raise OptionError(f"`ignore` takes values of the truth, not {ignore!r}")
    return values


def agreement_where(
    labels: Array, truths: Array, valid: Array | None, ignore: Sequence[int]
) -> Agreement:
    if truths.ndim != labels.ndim + 1:
        truths = truths[np.newaxis]
    check_same_size("the truth", truths.shape[1:], "the labels", labels.shape)
    scores = []
    for truth in truths:
        kept = valid
        for value in [*ignore, VOID] if truth.dtype == np.int64 else ignore:
            kept = truth != value if kept is None else kept & (truth != value)
        pair = (labels, truth) if kept is None or kept.all() else (labels[kept], truth[kept])
        if pair[0].size:
            scores.append(score_table(_contingency(pair[0].ravel(), pair[1].ravel())))
    if not scores:
        raise InputError("no pixel is left to score: all are ignored or left out")
    return Agreement(*np.mean(scores, axis=0).tolist())


def _contingency(labels: Array, truth: Array) -> Table:
    segments, n_segments = small_numbers(labels, labels.size + 1)
    regions, n_regions = small_numbers(truth, labels.size + 1)
    if n_segments * n_regions <= 4 * len(segments):
        table = np.zeros((n_segments, n_regions), np.int64)
        _count_pairs(frozen(segments), frozen(regions), table)
        segment, region = table.nonzero()
        return Table(segment, region, table[segment, region])
    cells, counts = np.unique(segments * np.int64(n_regions) + regions, return_counts=True)
    return Table(cells // n_regions, cells % n_regions, counts)


@kernel(allocates=False)
def _count_pairs(segments: Array, regions: Array, table: Array) -> None:
    """Count the pixels of each pair of a segment and a true region."""
    for pixel in range(len(segments)):
        table[np.uint32(segments[pixel]), np.uint32(regions[pixel])] += 1


def score_table(table: Table) -> Agreement:
    segment, region, overlap = table
    segment_areas = np.bincount(segment, overlap).astype(np.int64)
    region_areas = np.bincount(region, overlap).astype(np.int64)
    total = int(overlap.sum())

    # Python integers, because products of pair counts overflow 64 bits.
    pairs = total * (total - 1)
    both, ours, theirs = (int(n @ (n - 1)) for n in (overlap, segment_areas, region_areas))
    possible = (ours + theirs) * pairs - 2 * ours * theirs
    ari = 2 * (both * pairs - ours * theirs) / possible if possible else 1.0
    rand_index = (pairs + 2 * both - ours - theirs) / pairs if pairs else 1.0

    in_segment, in_region = segment_areas[segment], region_areas[region]
    bits = np.log2(in_segment / overlap) + np.log2(in_region / overlap)
    best = np.zeros(len(region_areas))
    np.maximum.at(best, region, overlap / (in_segment + in_region - overlap))
    variation, covering = (overlap * bits).sum() / total, (best * region_areas).sum() / total
    return Agreement(ari, rand_index, variation, covering)
