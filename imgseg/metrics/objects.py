"""Scores of instance segmentation: precision, recall, F1 and panoptic quality.

A found object matches a true one if their intersection over union (IoU) is above one half, which
makes the matching unique (Kirillov et al., "Panoptic segmentation", 2019).
"""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.core.label_map import VOID
from imgseg.metrics.contingency import Ignore, LabelPair, checked_pairs

_CLASSES_NOTE = (
    "the object scores disregard classes, so an object with the wrong class still matches; "
    "to score the classes, add --scores classes"
)


class ObjectCounts(NamedTuple):
    """The counts from which the object scores are computed. They can be added over images."""

    found: float
    true: float
    matches: float
    iou_sum: float  # The sum of the matches' IoU.


class CountedF1(float):
    """An F1 score that carries the counts behind it, so that it can be pooled over images."""

    counts: ObjectCounts
    # The classes of the objects in either map, if they have classes.
    classes: frozenset[int | str] = frozenset()


class ObjectScores(NamedTuple):
    """The scores that `object_scores` returns.

    If neither map has an object, the first four are 1.
    """

    object_precision: float  # The share of found objects that match a true one.
    object_recall: float  # The share of true objects that a found one matches.
    object_f1: float
    panoptic_quality: float  # F1 times the mean IoU of the matches (Kirillov et al., 2019).
    true_objects: float  # A whole number, unless it is the mean of several truths.


def object_scores(
    labels: Any, truth: Any, ignore: Ignore = None, *, where: ArrayLike | None = None
) -> ObjectScores:
    """Score objects by precision, recall and F1 at IoU > 0.5, and by panoptic quality.

    Only the objects' pixels count. Their classes are disregarded.

    Parameters
    ----------
    labels : Segmentation, path or array of integers
        Each number is an object, and 0 is the background.
    truth : path or array of integers
        Likewise. With a stack or list of truths, each score is their mean. Masked pixels are not
        scored.
    ignore : int or list of int, optional
        Do not score the pixels where the truth has such a value. A found object that matches
        nothing is not counted if most of it lies on pixels that are not scored.
    where : path or array of bool, optional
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
    return object_scores_of_pairs(checked_pairs(labels, truth, ignore, where, "objects"))


def object_scores_of_pairs(pairs: Sequence[LabelPair]) -> ObjectScores:
    """Return the object scores of a label map, averaged over its ground truths."""
    counts = [_count_matches(pair) for pair in pairs]
    each = [_scores_of_counts(one) for one in counts]
    scores = each[0] if len(each) == 1 else ObjectScores(*np.mean(each, axis=0).tolist())
    f1 = CountedF1(scores.object_f1)
    # The counts are averaged, so that an image's weight in a pool does not depend on how many
    # truths it has.
    f1.counts = ObjectCounts(*np.mean(counts, axis=0).tolist())
    return scores._replace(object_f1=f1)


class ObjectPool:
    """Computes the object scores of many images by counting all their objects together.

    Unlike in a mean over images, an image with no objects has no effect.
    """

    def __init__(self) -> None:
        self._sum = ObjectCounts(0, 0, 0, 0.0)
        self._classes: set[int | str] = set()

    @property
    def caveats(self) -> list[str]:
        return [_CLASSES_NOTE] if len(self._classes) > 1 else []

    def add(self, row: Mapping[str, Any]) -> None:
        """Add the counts of objects from one image's dictionary of scores."""
        f1 = row["object_f1"]
        self._sum = ObjectCounts(*map(operator.add, self._sum, f1.counts))
        self._classes |= f1.classes

    def row(self) -> dict[str, Any]:
        scores = _scores_of_counts(self._sum)
        return {
            "pooled_object_f1": scores.object_f1,
            "pooled_panoptic_quality": scores.panoptic_quality,
        }


def _count_matches(pair: LabelPair) -> ObjectCounts:
    """Count the found objects, the true objects and the matches between them."""
    segment, region, overlap = pair.table
    scored_area, true_area = pair.table.areas()
    union = scored_area + true_area - overlap
    is_object = (segment != 0) & (segment != VOID)
    # An IoU above one half means that no object can match twice.
    match = is_object & (region != 0) & (2 * overlap > union)
    counted = is_object
    if pair.kept is not None:
        # As in Kirillov et al., an unmatched object is not counted if most of it is not scored.
        labels, areas = np.unique(pair.labels[~pair.kept], return_counts=True)
        at = labels.searchsorted(segment).clip(max=len(labels) - 1)
        mostly_unscored = (labels[at] == segment) & (areas[at] > scored_area)
        counted = match | (is_object & ~mostly_unscored)
    found, true = len(np.unique(segment[counted])), len(np.setdiff1d(region, [0, VOID]))
    return ObjectCounts(found, true, int(match.sum()), float((overlap[match] / union[match]).sum()))


def _scores_of_counts(counts: ObjectCounts) -> ObjectScores:
    found, true, hits, iou_sum = counts
    if not found + true:
        return ObjectScores(1.0, 1.0, 1.0, 1.0, 0)
    mean_count = (found + true) / 2
    precision, recall = hits / (found or 1), hits / (true or 1)
    return ObjectScores(precision, recall, hits / mean_count, iou_sum / mean_count, true)
