"""Region scores: how well a segmentation agrees with a ground truth, whatever labels each uses.

These are the adjusted Rand index (Hubert and Arabie, 1985), the Rand index, the variation of
information (Meilă, 2007) and segmentation covering (Arbeláez et al., 2011). All four come from one
contingency table, which a library would count again for each.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.metrics.contingency import (
    ContingencyTable,
    Ignore,
    LabelPair,
    checked_pairs,
    label_indices,
)


class Agreement(NamedTuple):
    """The four region scores that `agreement` returns."""

    ari: float  # The adjusted Rand index: 1 for a perfect match, and about 0 for a random one.
    rand_index: float  # The share of pixel pairs that both maps join or both separate.
    variation_of_information: float  # In bits, where 0 is perfect.
    covering: float  # Each true region's best IoU with a segment, averaged by area.


def agreement(
    labels: Any, truth: Any, ignore: Ignore = None, *, where: ArrayLike | None = None
) -> Agreement:
    """Score how well `labels` agree with `truth`, whatever numbers each uses.

    Parameters
    ----------
    labels : Segmentation, path or array of integers
        A `Segmentation` knows which pixels its image leaves out, and they are not scored. In a
        plain array, 0 is a label like any other, so `agreement(s.labels, truth)` differs from
        `agreement(s, truth)` unless `where=s.labels != 0` is added.
    truth : path or array of integers
        With a stack or list of truths, each score is their mean. Masked pixels are not scored.
    ignore : int or list of int, optional
        Do not score the pixels where the truth has such a value.
    where : path or array of bool, optional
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
    return agreement_of_pairs(checked_pairs(labels, truth, ignore, where))


def agreement_of_pairs(pairs: Sequence[LabelPair]) -> Agreement:
    """Return the region scores of a label map, averaged over its ground truths."""
    return Agreement(*np.mean([score_table(pair.table) for pair in pairs], axis=0).tolist())


def score_table(table: ContingencyTable) -> Agreement:
    """Compute the ARI, Rand index, variation of information and covering of a contingency table."""
    overlap = table.overlap
    segment, region = (label_indices(each, 4 * len(overlap))[0] for each in table[:2])
    segment_areas = np.bincount(segment, overlap).astype(np.int64)
    region_areas = np.bincount(region, overlap).astype(np.int64)
    total = int(overlap.sum())

    # These are Python integers, because products of pair counts overflow 64 bits.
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
