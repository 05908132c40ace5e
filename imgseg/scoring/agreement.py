"""How well a segmentation agrees with a truth: four scores from one contingency table."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from imgseg.io.labels import as_labels
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import InputError, OptionError
from imgseg.runtime.jit import kernel
from imgseg.scoring.numbering import small_numbers


class Agreement(NamedTuple):
    ari: float  # Adjusted Rand index: 1 is perfect, and 0 is chance.
    rand_index: float  # The share of pixel pairs that both join or both part.
    variation_of_information: float  # In bits: 0 is perfect.
    covering: float  # The mean over true regions, by area, of the best intersection over union.


class Table(NamedTuple):
    """The cells of a contingency table that are not empty."""

    segment: Array
    region: Array
    overlap: Array


def agreement(labels: Any, truth: Any, ignore: int | None = None) -> Agreement:
    """Score `labels` against `truth`. With a stack or list of truths, each score is their mean.

    Pixels where the truth equals `ignore` are left out, as are those that a `Segmentation`
    leaves out. In a plain array, 0 is a label like any other.

    >>> round(agreement([1, 1, 1, 2, 2], [1, 1, 2, 2, 2]).ari, 4)
    0.1667
    """
    valid = labels.labels != 0 if hasattr(labels, "n_segments") else None
    return agreement_where(as_labels(labels), as_labels(truth), valid, ignore)


def agreement_where(
    labels: Array, truths: Array, valid: Array | None, ignore: int | None
) -> Agreement:
    if not isinstance(ignore, Real | None):
        raise OptionError(f"ignore is one value of the truth, not {ignore!r}")
    if truths.ndim != labels.ndim + 1:
        truths = truths[np.newaxis]
    check_same_size("the truth", truths.shape[1:], "the labels", labels.shape)
    scores = []
    for truth in truths:
        kept = valid
        if ignore is not None:
            kept = truth != ignore if valid is None else valid & (truth != ignore)
        pair = (labels, truth) if kept is None or kept.all() else (labels[kept], truth[kept])
        if pair[0].size:
            scores.append(score_table(_contingency(pair[0].ravel(), pair[1].ravel())))
    if not scores:
        raise InputError("no pixel is left to score: all are ignored or left out")
    return Agreement(*np.mean(scores, axis=0).tolist())


def check_same_size(name: str, shape: tuple[int, ...], other: str, wanted: tuple[int, ...]) -> None:
    if shape != wanted:
        size, wanted_size = ("×".join(map(str, sides[::-1])) for sides in (shape, wanted))
        hint = "they are transposed, so rotate one" if shape == wanted[::-1] else "they must match"
        raise InputError(f"{name} is {size} and {other} {wanted_size}; {hint}")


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
