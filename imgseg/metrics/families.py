"""The table of scores and their families, and the evaluation of a result against a ground truth.

A family is a group of scores that are computed together, and that `--scores` names. To add one,
write its module and give it a row in `FAMILIES`. Commands and reports take their columns from here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from imgseg.core.label_map import VOID, LabelMap, is_among
from imgseg.labels.components import connected_components
from imgseg.labels.segments import relabel_sequential
from imgseg.metrics.agreement import agreement_of_pairs
from imgseg.metrics.boundaries import boundary_scores_of_pairs
from imgseg.metrics.classes import ClassPool, class_scores_of_pairs
from imgseg.metrics.contingency import LabelPair, Numbering, pair_with_truths
from imgseg.metrics.objects import ObjectPool, object_scores_of_pairs
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice

_MAX_CLASS_VALUES = 32  # A label map with no more values than this may hold classes, not objects.


class Score(NamedTuple):
    """How one score is named, explained, printed and ranked."""

    key: str  # The score's key in the results that `--json` prints.
    heading: str
    higher_is_better: bool | None  # None for a number that cannot rank results.
    meaning: str  # One sentence that explains the score to a reader.
    # The format string. It is empty for a count or an amount, whose digits depend on its size.
    form: str = "{:.3f}"
    width: int = 5  # The width of its column in the terminal.


class ScoreFamily(NamedTuple):
    """A group of scores against a ground truth that one function computes together."""

    name: str
    scores: Sequence[Score]
    # It takes a `LabelPair` for each of an image's truths, and returns a named tuple of scores.
    function: Callable[..., Any]
    reads: str | None = None  # "classes" or "objects", if annotations must be numbered that way.
    # A class that pools the scores of many images, with `add(row)`, `row()` and `caveats`. Scores
    # that it does not give are averaged.
    pool: Callable[[], Any] | None = None


_WITHOUT_TRUTH = (
    Score(
        "psnr",
        "PSNR",
        True,
        "How close the result's colours are to the original's, in dB. Higher is closer.",
        "{:.2f}",
        6,
    ),
    Score(
        "quality",
        "SSIMULACRA2",
        True,
        "How much the result looks like the original: 100 is identical, 70 is high and 50 is fair.",
        "{:.1f}",
    ),
    Score("largest_error", "max error", False, "The largest error of any sample.", ""),
    Score(
        "silhouette",
        "silhouette",
        True,
        "How much nearer pixels are in colour to their own segment than to the next, from −1 to 1.",
        width=13,
    ),
)
_REGIONS = (
    Score(
        "ari",
        "ARI",
        True,
        "Agreement with the truth on which pixels belong together: 1 is perfect, and 0 is chance.",
        width=6,
    ),
    Score(
        "rand_index",
        "Rand",
        True,
        "The share of pixel pairs that the result and the truth group in the same way.",
    ),
    Score(
        "variation_of_information",
        "VI",
        False,
        "The bits that the result and the truth do not share: 0 is perfect.",
        width=6,
    ),
    Score("covering", "covering", True, "How well each true region's best segment overlaps it."),
)
_CLASSES = (
    Score("mean_iou", "mIoU", True, "Each class's intersection over union, averaged."),
    Score("mean_dice", "Dice", True, "Each class's intersection over its mean area, averaged."),
    Score("pixel_accuracy", "accuracy", True, "The share of pixels that have their true class."),
)
_OBJECTS = (
    Score("true_objects", "true", None, "How many objects the truth has.", "", 7),
    Score("object_precision", "precision", True, "The share of found objects that are true ones."),
    Score("object_recall", "recall", True, "The share of true objects that were found."),
    Score("object_f1", "F1", True, "The harmonic mean of the objects' precision and recall."),
    Score("panoptic_quality", "PQ", True, "F1 times the mean IoU of the objects that match."),
)
# A summary of many images shows these beside the means. Each is keyed by the score that it pools.
POOLED = {
    "object_f1": Score(
        "pooled_object_f1", "pooled F1", True, "The F1 of all the images' objects together."
    ),
    "panoptic_quality": Score(
        "pooled_panoptic_quality", "pooled PQ", True, "The PQ of all the images' objects together."
    ),
}
_BOUNDARIES = (
    Score(
        "boundary_f",
        "boundary F",
        True,
        "How much of the found and the true boundaries lies close to the other, from 0 to 1.",
    ),
)
_IOU = Score("iou", "IoU", True, "The cut-out's intersection over union with the true object.")

DEFAULT_FAMILY = "regions"  # This family is computed whenever there is a ground truth.
_ROWS = (
    ScoreFamily(DEFAULT_FAMILY, _REGIONS, agreement_of_pairs),
    ScoreFamily("classes", _CLASSES, class_scores_of_pairs, "classes", ClassPool),
    ScoreFamily("objects", _OBJECTS, object_scores_of_pairs, "objects", ObjectPool),
    ScoreFamily("boundaries", _BOUNDARIES, boundary_scores_of_pairs),
)
FAMILIES = {family.name: family for family in _ROWS}
# Every score by its key, in the order of the printed columns.
SCORES = {
    score.key: score
    for score in (*_WITHOUT_TRUTH, *(each for row in _ROWS for each in row.scores), _IOU)
}


def family_views(
    names: Sequence[str], numbering: Numbering, truth_by_class: bool
) -> dict[str, str | None]:
    """Return how annotations are numbered for each of the named families, and for "regions".

    Regions and boundaries go by objects in a run that is about objects. By classes, a perfect
    result would lose points for telling apart two objects of one class.
    """
    of_objects = "objects" in names or numbering is Numbering.OBJECTS
    of_classes = "classes" in names or truth_by_class
    default = "objects" if of_objects and not of_classes else None
    return {
        name: family.reads or default
        for name, family in FAMILIES.items()
        if name == DEFAULT_FAMILY or name in names
    }


@dataclass(frozen=True)
class Evaluation:
    """A result and its ground truth, from which any family of scores can be computed."""

    result: LabelMap
    truth: LabelMap
    valid: Array | None  # A mask of the image's valid pixels, or None for all of them.
    # These values of the truth are not scored. For annotations, they are class numbers.
    ignore: Sequence[int]
    numbering: Numbering
    # If the labels are the connected components of classes, this evaluates those classes.
    unsplit: "Evaluation | None" = None
    _pairs: dict[tuple[int, int], list[LabelPair]] = field(default_factory=dict)

    def scores(self, families: Sequence[str]) -> dict[str, Any]:
        """Return the scores of the named families, and always those of "regions", by their keys."""
        row = {}
        for name, view in family_views(families, self.numbering, self.truth.by_class).items():
            row.update(FAMILIES[name].function(self.pairs(view))._asdict())
        if "objects" in families:
            pair = self.pairs("objects")[0]
            row["object_f1"].classes = _object_classes(self.result) | _object_classes(self.truth)
            if not self.truth.views:
                _warn_of_classes("truth", pair.truth, pair.table.region, pair.kept)
            if not self.result.views and self.numbering is Numbering.CLASSES:
                _warn_of_classes("result", pair.labels, pair.table.segment, pair.kept)
        return row

    def pairs(self, view: str | None) -> list[LabelPair]:
        """Pair the result with each truth. `view` numbers both by "classes" or by "objects".

        With None, they keep the numbers that they were given. The pairs are cached, so families of
        scores that read the same arrays share one contingency table.
        """
        if view == "classes" and self.unsplit:
            return self.unsplit.pairs(view)
        labels, truths = self.result.view(view), self.truth.view(view)
        key = id(labels), id(truths)
        if key not in self._pairs:
            valid, ignore, classes = self.valid, self.ignore, self.truth.view("classes")
            if ignore and truths is not classes:
                kept = ~is_among(classes, ignore).reshape(classes.shape[-2:])
                valid, ignore = kept if valid is None else valid & kept, ()
            pairs = pair_with_truths(labels, truths, valid, ignore, self.numbering)
            names = {**self.result.names, **self.truth.names}
            self._pairs[key] = [replace(pair, names={**pair.names, **names}) for pair in pairs]
        return self._pairs[key]


def _object_classes(labels: LabelMap) -> frozenset[int | str]:
    numbers = set(labels.class_of.values()) - {0, VOID}
    return frozenset(labels.names.get(number, number) for number in numbers)


def _warn_of_classes(role: str, labels: Array, scored: Array, kept: Array | None) -> None:
    """Warn if a map that is scored as objects looks like a map of classes.

    The sign of this is a few values that form many connected components. `scored` lists the values
    among the `kept` pixels.
    """
    values = len(np.setdiff1d(scored, [0, VOID]))
    if not 0 < values <= _MAX_CLASS_VALUES:
        return
    numbers, _ = relabel_sequential(labels if kept is None else labels * kept)
    _, count = connected_components(numbers)
    if values == 1 and count > 1:
        notice(
            f"the {role} has one value in {count:,} connected components, "
            'which are scored as one object; `read_as="objects"` separates them'
        )
    elif count >= 2 * values:
        notice(
            f"the {role} has {values} values in {count:,} connected components, and each value is "
            "scored as one object; if they are classes, the object scores mean nothing"
        )
