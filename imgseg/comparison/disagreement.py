"""Which true objects a result matched, missed, merged or split, and which false ones it added.

Matches are those of the object scores: an intersection over union above one half. The other
outcomes say why an object has no match.
"""

from typing import Any, NamedTuple

import numpy as np

from imgseg.core.label_map import VOID
from imgseg.metrics.contingency import LabelPair
from imgseg.runtime.arrays import Array
from imgseg.segmentation.pipeline import Pipeline, Result

MATCHED, MISSED, MERGED, SPLIT, FALSE = range(5)
_NAMES = ("matched", "missed", "merged", "split", "false")
# These stay distinct under colour blindness. Matched objects are left grey, like the background.
OUTCOME_COLOURS = ("#808080", "#0078ff", "#dc1e6e", "#00c896", "#ffa000")


class Disagreement(NamedTuple):
    outcomes: Array  # Each pixel's outcome. The background counts as matched.
    counts: list[int]  # The number of objects that have each outcome.

    def captions(self) -> dict[str, Any]:
        """The number of true objects in words, and the colour and text of each legend entry."""
        true = sum(self.counts[:FALSE])
        texts = [f"{count:,} {name}" for count, name in zip(self.counts, _NAMES, strict=True)]
        summary = f"{true:,} true object{'s' * (true != 1)}:"
        return {"summary": summary, "legend": list(zip(OUTCOME_COLOURS, texts, strict=True))}


def disagreement_of(pipeline: Pipeline, result: Result) -> Disagreement | None:
    """Compare a result with the first ground truth, if the result was scored as objects."""
    if pipeline.truth is None or "object_f1" not in result.row:
        return None
    evaluation = pipeline.scoring.against(result.segmentation, pipeline.truth, pipeline.image.valid)
    return classify_objects(evaluation.pairs("objects")[0])


def classify_objects(pair: LabelPair) -> Disagreement:
    """Give each true object one outcome, and find the false objects.

    A true object without a match is merged if most of it lies in a found object that also holds
    most of another. It is split if several found objects lie mostly within it, and otherwise it is
    missed. A found object is false if it has no match and is part of no merge or split.
    """
    segment, region, overlap = pair.table
    found_area, true_area = pair.table.areas()
    is_found, is_true = (segment != 0) & (segment != VOID), (region != 0) & (region != VOID)
    both = is_found & is_true
    matches = both & (3 * overlap > found_area + true_area)
    merges = _repeated(segment, both & (2 * overlap > true_area))
    splits = _repeated(region, both & (2 * overlap > found_area))

    matched = region[matches]
    merged = np.setdiff1d(region[merges], matched)
    split = np.setdiff1d(region[splits], np.concatenate([matched, merged]))
    missed = np.setdiff1d(region[is_true], np.concatenate([matched, merged, split]))
    false = np.setdiff1d(segment[is_found], segment[matches | merges | splits])

    outcomes = np.zeros(pair.truth.shape, np.uint8)
    outcomes[np.isin(pair.labels, false)] = FALSE
    for outcome, objects in ((MISSED, missed), (MERGED, merged), (SPLIT, split)):
        outcomes[np.isin(pair.truth, objects)] = outcome
    if pair.kept is not None:
        outcomes[~pair.kept] = MATCHED
    return Disagreement(outcomes, [len(each) for each in (matched, missed, merged, split, false)])


def _repeated(labels: Array, chosen: Array) -> Array:
    """Keep those of the chosen cells of a contingency table that share their label with another."""
    values, counts = np.unique(labels[chosen], return_counts=True)
    return np.logical_and(chosen, np.isin(labels, values[counts > 1]))
