"""The table of scores. Nothing here imports NumPy, so `--help` stays quick."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from imgseg.runtime.options import late


class Score(NamedTuple):
    key: str  # In a row of results.
    heading: str
    higher_is_better: bool | None  # None for a number that ranks nothing.
    meaning: str  # One plain sentence.
    form: str = "{:.3f}"  # Empty for a count or an amount, whose digits depend on its size.
    width: int = 5


class Family(NamedTuple):
    """Scores against a truth that are worked out together."""

    name: str
    scores: Sequence[Score]
    # Called with a `Pair` for each of an image's truths. It returns a named tuple of the keys.
    function: Callable[..., Any]
    reads: str | None = None  # "classes" or "objects", if it needs annotations numbered that way.
    # Makes what sums up a run, with `add(row)`, `row()` and `caveats`. Other keys are averaged.
    pool: Callable[[], Any] | None = None


def _at(place: str) -> Callable[..., Any]:
    return late(f"{__package__}.{place}")


_WITHOUT_TRUTH = (
    Score(
        "psnr",
        "PSNR",
        True,
        "How closely the segments' mean colours give the picture back, in dB.",
        "{:.2f}",
        6,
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
    Score("rand_index", "Rand", True, "The share of pixel pairs that both join or both part."),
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
# A summary has these beside the means, by the key of the score that each one pools.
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

ALWAYS = "regions"  # The family that every truth gives.
_ROWS = (
    Family(ALWAYS, _REGIONS, _at("agreement:of_pairs")),
    Family("classes", _CLASSES, _at("classes:of_pairs"), "classes", _at("classes:Pool")),
    Family("objects", _OBJECTS, _at("objects:of_pairs"), "objects", _at("objects:Pool")),
    Family("boundaries", _BOUNDARIES, _at("boundaries:of_pairs")),
)
FAMILIES = {family.name: family for family in _ROWS}
# Every score by its key, in the order of the printed columns.
SCORES = {
    score.key: score
    for score in (*_WITHOUT_TRUTH, *(each for row in _ROWS for each in row.scores), _IOU)
}
