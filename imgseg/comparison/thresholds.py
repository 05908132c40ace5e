"""The quad-tree's thresholds in a sweep: the one that just meets a limit, and many at once."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from imgseg.batch.jobs import Row
from imgseg.comparison.ranking import Goal, merit
from imgseg.runtime.arrays import Array
from imgseg.segmentation.leaf_sweep import SAMPLE_TYPES, score_thresholds
from imgseg.segmentation.pipeline import Scoring, Study
from imgseg.segmentation.settings import Setting

_FEW = 4  # So many thresholds are as quick one by one.


def in_one_pass(settings: Sequence[Setting], study: Study) -> Sequence[Setting]:
    """The quad-tree's settings, of which the first to run gets the counts and errors of all."""
    if len(settings) <= _FEW or study.image.samples.dtype not in SAMPLE_TYPES:
        return settings
    thresholds = [setting.values["threshold"] for setting in settings]
    known: dict[Any, Any] = {}

    def shortcut(pyramid: Any, threshold: Any, **limits: Any) -> Any:
        if not known:
            scores = score_thresholds(pyramid, thresholds, **limits)
            known.update(zip(thresholds, scores, strict=True))
        return known[threshold]

    method = replace(settings[0].method, shortcut=shortcut)
    return [setting._replace(method=method) for setting in settings]


def in_sample_units(setting: Setting, study: Study) -> float:
    values, pyramid, _ = study.plan(setting)
    return float(pyramid.in_sample_units(values["threshold"]))


def threshold_for(goal: Goal, study: Study, setting: Setting) -> str:
    """The highest with the PSNR that is wanted, or else the lowest with few enough segments.

    A higher threshold only joins blocks, so both fall as it rises, and bisection is exact.
    """
    plain = Study(study.image, Scoring(silhouette=False))
    # The blocks change only where the threshold passes the range of one of them.
    steps = np.unique(np.concatenate([[0], *map(np.unique, plain.plan(setting).reused.spreads)]))

    def first(holds: Callable[[Row], bool]) -> int:
        return bisect_left(
            steps, True, key=lambda step: holds(plain.run(setting.at(threshold=step)).row)
        )

    if (least := goal.min_psnr) is not None:
        return _shortest(steps, max(first(lambda row: merit(row, "psnr") < least) - 1, 0))
    return _shortest(steps, min(first(goal.admits), len(steps) - 1))


def _shortest(steps: Array, at: int) -> str:
    """A number of few digits that lies from one step up to the next."""
    low, high = float(steps[at]), float(steps[at + 1]) if at + 1 < len(steps) else np.inf
    if low.is_integer() and low < 2**53:
        return str(int(low))
    texts = (f"{min(low / 2 + high / 2, 2 * low):.{digits}g}" for digits in range(1, 18))
    return next((text for text in texts if low <= float(text) < high), repr(low))
