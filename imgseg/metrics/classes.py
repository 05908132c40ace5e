"""Scores of semantic segmentation: IoU, Dice and pixel accuracy, from the confusion matrix.

The labels of a clustering are arbitrary, so they are first assigned to the true classes by a
maximum-weight bipartite matching.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.core.label_map import VOID, is_among
from imgseg.metrics.contingency import (
    ContingencyTable,
    Ignore,
    LabelPair,
    Numbering,
    checked_pairs,
    sum_tables,
)
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OutputError

_MAX_MATRIX_CLASSES = 5000
# The user is warned that the two maps may number their classes differently if the regions have at
# least this ARI, and matching would raise the average image's mean IoU by at least this much.
_GOOD_ARI, _SUSPECT_GAIN = 0.5, 0.1
_NUMBERING_NOTE = (
    "the regions fit the truth better than their numbers do; if the two number their classes "
    "differently, as with 1 and 255, pair them with imgseg score --match"
)


class Confusion(NamedTuple):
    """A sparse confusion matrix, which counts pixels by their found and their true class.

    A label that was matched to no class has the found class `VOID`.
    """

    table: ContingencyTable
    matched: bool  # Whether the labels were matched to the classes.
    # The table before matching, which is kept only if the labels mean the same in every image.
    clusters: ContingencyTable | None = None
    names: Mapping[int, int | str] = {}

    @property
    def classes(self) -> Array:
        """The classes that occur in the ground truth or the result, sorted, as int64."""
        return np.setdiff1d(np.append(self.table.segment, self.table.region), VOID)

    def matrix(self) -> Array:
        """Return the dense matrix. Its rows are true classes, and its columns found ones."""
        classes, (found, true, overlap) = self.classes, self.table
        if len(classes) > _MAX_MATRIX_CLASSES:
            raise OutputError(f"{len(classes):,} classes are too many for a confusion matrix")
        columns = np.where(found == VOID, len(classes), classes.searchsorted(found))
        matrix = np.zeros((len(classes), max(len(classes), columns.max() + 1)), np.int64)
        matrix[classes.searchsorted(true), columns] = overlap
        return matrix


class ByClass(dict[int | str, float]):
    """A dictionary of scores by class, which carries its confusion matrix for pooling."""

    confusion: Confusion


class ClassScores(NamedTuple):
    """The scores that `class_scores` returns. Means are over the classes that either map has."""

    mean_iou: float
    mean_dice: float
    pixel_accuracy: float
    iou_by_class: ByClass
    dice_by_class: dict[int | str, float]
    classes_matched: bool  # Whether the labels were first matched to the classes.

    @property
    def confusion(self) -> Array:
        """The pixel counts by true class (row) and found class (column), as in `iou_by_class`.

        If some pixels were given no class, a last column counts them.
        """
        return self.iou_by_class.confusion.matrix()


def class_scores(
    labels: Any,
    truth: Any,
    ignore: Ignore = None,
    *,
    where: ArrayLike | None = None,
    match: bool | None = None,
) -> ClassScores:
    """Score classes by intersection over union, Dice's coefficient and pixel accuracy.

    Parameters
    ----------
    labels : Segmentation, path or array of integers
        The class of each pixel. 0 is a class like any other. A patch that `connected` split off
        counts as its class.
    truth : path or array of integers
        A stack or list of truths is pooled. Masked pixels are not scored.
    ignore : int or list of int, optional
        Do not score the pixels where the truth has such a value. Any other pixel that `labels`
        gives that value counts as wrong.
    where : path or array of bool, optional
        Score only the pixels where this is true.
    match : bool, optional
        First pair labels with classes one to one, so that the most pixels agree. A label that is
        left over is wrong everywhere. By default only a clustering's `Segmentation` is matched.

    Returns
    -------
    ClassScores

    Examples
    --------
    >>> class_scores([1, 1, 1, 2], [1, 1, 2, 2]).iou_by_class
    {1: 0.6666666666666666, 2: 0.5}
    >>> [class_scores([2, 2, 1], [1, 1, 2], match=each).mean_iou for each in (False, True)]
    [0.0, 1.0]
    """
    pairs = checked_pairs(getattr(labels, "unsplit", None) or labels, truth, ignore, where)
    would_match = pairs[0].numbering is not Numbering.CLASSES
    if match is not None and match != would_match:
        numbering = Numbering.CLUSTERS if match else Numbering.CLASSES
        pairs = [replace(pair, numbering=numbering) for pair in pairs]
    return class_scores_of_pairs(pairs)


def class_scores_of_pairs(pairs: Sequence[LabelPair]) -> ClassScores:
    """Return the class scores of a label map, from its confusion summed over its ground truths."""
    tables = [pair.table._replace(segment=classes_of(pair, pair.table.segment)) for pair in pairs]
    numbering, clusters = pairs[0].numbering, None
    if numbering is Numbering.SHARED_CLUSTERS:
        clusters = sum_tables([pair.table for pair in pairs])
    matched = numbering is not Numbering.CLASSES
    return _scores_of_confusion(Confusion(sum_tables(tables), matched, clusters, pairs[0].names))


def _scores_of_confusion(confusion: Confusion) -> ClassScores:
    classes, (found, true, overlap) = confusion.classes, confusion.table

    def pixels(numbers: Array, counted: Array) -> Array:
        return np.bincount(classes.searchsorted(numbers), overlap * counted, len(classes))

    right = pixels(true, found == true)
    both = pixels(true, true != VOID) + pixels(found, found != VOID)
    iou, dice = right / (both - right), 2 * right / both
    keys = [confusion.names.get(number, number) for number in classes.tolist()]
    iou_by_class = ByClass(zip(keys, iou.tolist(), strict=True))
    iou_by_class.confusion = confusion
    return ClassScores(
        float(iou.mean()),
        float(dice.mean()),
        float(right.sum() / overlap.sum()),
        iou_by_class,
        dict(zip(keys, dice.tolist(), strict=True)),
        confusion.matched,
    )


class ClassPool:
    """Computes the class scores of many images from their summed confusion, as PASCAL VOC does."""

    def __init__(self) -> None:
        self._sum: Confusion | None = None
        self._images, self._gain = 0, 0.0

    @property
    def caveats(self) -> list[str]:
        return [_NUMBERING_NOTE] if self._gain >= _SUSPECT_GAIN * self._images else []

    def add(self, row: Mapping[str, Any]) -> None:
        """Add the confusion matrix from one image's dictionary of scores."""
        new, old = row["iou_by_class"].confusion, self._sum
        self._images += 1
        if not new.matched and row["ari"] >= _GOOD_ARI and row["mean_iou"] <= 1 - _SUSPECT_GAIN:
            self._gain += _scores_of_confusion(_matched(new, new.table)).mean_iou - row["mean_iou"]
        if old is not None:
            clusters = new.clusters and old.clusters and sum_tables([old.clusters, new.clusters])
            table, names = sum_tables([old.table, new.table]), {**old.names, **new.names}
            new = Confusion(table, old.matched or new.matched, clusters, names)
        self._sum = new

    def row(self) -> dict[str, Any]:
        assert self._sum is not None
        confusion = self._sum
        if clusters := confusion.clusters:  # One matching has to serve all the images.
            confusion = _matched(confusion, clusters)
        return _scores_of_confusion(confusion)._asdict()


def _matched(confusion: Confusion, clusters: ContingencyTable) -> Confusion:
    """Return the confusion matrix after matching cluster labels one to one to the true classes.

    `clusters` is the contingency table of the unmatched labels.
    """
    table = clusters._replace(segment=_match_labels(clusters, clusters.segment))
    return confusion._replace(table=sum_tables([table]))


def classes_of(pair: LabelPair, labels: Array) -> Array:
    """Return the true class that each of the result's `labels` stands for, or `VOID` if none."""
    table = pair.table
    if pair.numbering is Numbering.CLASSES:
        return np.where(is_among(labels, pair.ignored), np.int64(VOID), labels.astype(np.int64))
    if pair.numbering is not Numbering.OBJECTS:
        return _match_labels(table, labels)
    classes = np.setdiff1d(table.region, 0)
    in_both = (table.segment != 0) & (table.region != 0)
    foreground = ContingencyTable(*(each[in_both] for each in table))
    found = classes[0] if len(classes) == 1 else _match_labels(foreground, labels)
    return np.where(labels == 0, np.int64(VOID if 0 in pair.ignored else 0), found)


def _match_labels(table: ContingencyTable, labels: Array) -> Array:
    """Match labels to classes one to one so that the most pixels agree.

    Returns the class of each of `labels`, or `VOID` for one that is left over.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    if not len(table.overlap):
        return np.full(labels.shape, VOID)
    segments, columns = np.unique(table.segment, return_inverse=True)
    regions, rows = np.unique(table.region, return_inverse=True)
    # Each class gets a spare column, so that it can stay unmatched. All weights are raised by 1,
    # because SciPy takes a weight of 0 to mean no edge.
    spares = np.arange(len(regions))
    places = np.append(rows, spares), np.append(columns, len(segments) + spares)
    weights = np.append(table.overlap, np.zeros(len(regions))) + 1
    graph = csr_array((weights, tuple(each.astype(np.int32) for each in places)))
    rows, columns = min_weight_full_bipartite_matching(graph, maximize=True)
    partners = np.full(graph.shape[1], VOID)
    partners[columns] = regions[rows]
    places_of_labels = segments.searchsorted(labels).clip(max=len(segments) - 1)
    return np.where(segments[places_of_labels] == labels, partners[places_of_labels], VOID)
