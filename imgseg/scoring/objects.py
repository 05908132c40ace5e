"""Scores of instance segmentation, in which an object is found if its IoU is over one half."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.io.label_map import VOID
from imgseg.runtime.arrays import Array
from imgseg.scoring.pairs import Ignore, Pair, Table, checked_pairs


class ObjectScores(NamedTuple):
    """What `object_scores` gives. With no object in either map, the four shares are 1."""

    object_precision: float  # The share of found objects that match a true one.
    object_recall: float  # The share of true objects that a found one matches.
    object_f1: float
    panoptic_quality: float  # F1 times the mean IoU of the matches (Kirillov et al., 2019).
    true_objects: float  # A whole number, unless it is the mean of several truths.


def object_scores(
    labels: Any, truth: Any, ignore: Ignore = None, *, where: ArrayLike | None = None
) -> ObjectScores:
    """Score objects by precision, recall and F1 at IoU > 0.5, and by panoptic quality.

    Parameters
    ----------
    labels : Segmentation or array of integers
        Each number is an object, and 0 is the background.
    truth : array of integers
        Likewise. With a stack or list of truths, each score is their mean. Masked pixels are not
        scored.
    ignore : int or list of int, optional
        Do not score the pixels where the truth has such a value.
    where : array of bool, optional
        Score only the pixels where this is true.

    Returns
    -------
    ObjectScores

    Examples
    --------
    >>> scores = object_scores([5, 5, 5, 0, 0, 0], [1, 1, 1, 1, 0, 2])
    >>> scores.object_precision, scores.object_recall, scores.panoptic_quality, scores.true_objects
    (1.0, 0.5, 0.5, 2)
    """
    return of_pairs(checked_pairs(labels, truth, ignore, where))


def of_pairs(pairs: Sequence[Pair]) -> ObjectScores:
    scores = [_of_table(pair.table) for pair in pairs]
    return scores[0] if len(scores) == 1 else ObjectScores(*np.mean(scores, axis=0).tolist())


def matches(table: Table) -> tuple[Array, Array]:
    """Which cells are matches, and their IoU. Above one half, no object can have two."""
    segment, region, overlap = table
    union = np.add(*table.areas()) - overlap
    found = (2 * overlap > union) & (segment != 0) & (segment != VOID) & (region != 0)
    return found, overlap[found] / union[found]


def _of_table(table: Table) -> ObjectScores:
    found, true = (len(np.setdiff1d(each, [0, VOID])) for each in table[:2])
    if not found + true:
        return ObjectScores(1.0, 1.0, 1.0, 1.0, 0)
    _, ious = matches(table)
    hits, mean_count = len(ious), (found + true) / 2
    quality = float(ious.sum()) / mean_count
    return ObjectScores(hits / max(found, 1), hits / max(true, 1), hits / mean_count, quality, true)
