"""Which rows of a sweep to recommend, and whether one of them wins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from imgseg.batch.jobs import Row
from imgseg.metrics.table import ALWAYS, FAMILIES, SCORES
from imgseg.runtime.errors import OptionError, check_choice, check_number
from imgseg.segmentation.settings import Setting

RANKABLE = [
    key for key, score in SCORES.items() if score.higher_is_better is not None and key != "iou"
]
_FAMILY_OF = {score.key: family.name for family in FAMILIES.values() for score in family.scores}
_LOSSLESS_BONUS = 10  # dB above the best finite PSNR, at which an exact picture counts.


class Trial(NamedTuple):
    setting: Setting
    row: Row


@dataclass(frozen=True)
class Goal:
    """What the user wants of a setting."""

    rank_by: str | None = None
    max_segments: int | None = None
    min_psnr: float | None = None

    def check(self, has_truth: bool, has_silhouette: bool) -> None:
        if self.max_segments is not None:
            check_number("`max_segments`", self.max_segments, 1, whole=True)
        if self.min_psnr is not None:
            check_number("`min_psnr`", self.min_psnr, 0)
        if self.rank_by is not None:
            check_choice("`rank_by`", self.rank_by, RANKABLE)
        if self.rank_by in _FAMILY_OF and not has_truth:
            raise OptionError(f"ranking by {self.rank_by} needs masks; add `truth`")
        if self.rank_by == "silhouette" and not has_silhouette:
            raise OptionError("ranking by silhouette needs that score; drop `silhouette=False`")

    def families(self, chosen: Sequence[str] | None) -> list[str] | None:
        """The families of scores that were chosen, and that of the score to rank by."""
        names = [*(chosen or ()), _FAMILY_OF.get(self.rank_by or "", ALWAYS)]
        return [name for name in dict.fromkeys(names) if name != ALWAYS] or None

    @property
    def limits(self) -> str:
        """In words, or empty if there are none."""
        most, least = self.max_segments, self.min_psnr
        parts = [] if most is None else [f"at most {most:,} segment{'s' * (most != 1)}"]
        return " and ".join(parts + ([] if least is None else [f"a PSNR of {least:g} or more"]))

    def shortfall(self, row: Row) -> tuple[float, float]:
        """How far a row lies outside the limit on segments, and that on PSNR."""
        excess = row["segments"] - (self.max_segments or math.inf)
        lack = 0 if self.min_psnr is None else self.min_psnr - merit(row, "psnr")
        return max(excess, 0), max(lack, 0)

    def admits(self, row: Row) -> bool:
        return not any(self.shortfall(row))

    def score(self, rows: Sequence[Row]) -> str | None:
        """The key by which these rows compare, whatever their methods, if there is one."""
        if self.rank_by:
            return self.rank_by
        counts_objects = any(row["method"] == "objects" for row in rows)
        if counts_objects and all("object_f1" in row for row in rows):
            return "object_f1"
        if "ari" in rows[0]:
            return "ari"
        return "segments" if self.min_psnr is not None else "psnr" if self.max_segments else None


def merit(row: Row, key: str) -> float:
    """A score or the count of segments, turned so that higher is better."""
    if row.get(key) is None:
        return math.inf if key == "psnr" else -math.inf
    return float(row[key] if key in SCORES and SCORES[key].higher_is_better else -row[key])


def rank(trials: Sequence[Trial], goal: Goal) -> None:
    """Give the rows their keys `recommended`, `reason` and `winner`."""
    rows = [trial.row for trial in trials]
    for method in dict.fromkeys(row["method"] for row in rows):
        rivals = [trial for trial in trials if trial.row["method"] == method]
        best, reason = _choose(rivals, goal)
        for _, row in rivals:
            row.update(recommended=row is best, winner=False)
        best["reason"] = reason if len(rivals) > 1 else "the only setting tried"
    finalists = [row for row in rows if row["recommended"] and goal.admits(row)]
    if finalists and (key := goal.score(rows)):
        max(finalists, key=lambda row: (merit(row, key), -row["segments"]))["winner"] = True
    elif finalists and len({_kind(trial.setting) for trial in trials}) == 1:
        finalists[0]["winner"] = True


def why(row: Row, key: str, goal: Goal) -> str:
    """The reason for a row that is best by `key`."""
    reason = "the fewest segments" if key == "segments" else f"best {SCORES[key].heading}"
    reason += " against the truth" * (key in _FAMILY_OF)
    return reason + (f" with {goal.limits}" if goal.limits and goal.admits(row) else "")


def _kind(setting: Setting) -> tuple[object, ...]:
    """A knee or a silhouette compares only settings that have this in common."""
    return setting.method.name, setting.given.get("linkage"), setting.given.get("space")


def _choose(trials: Sequence[Trial], goal: Goal) -> tuple[Row, str]:
    # Ties go to the simplest, and then to the threshold that was searched for, which comes last.
    rows = [trial.row for trial in (reversed(trials) if goal.limits else trials)]
    rows.sort(key=lambda row: row["segments"])
    admitted, method = [row for row in rows if goal.admits(row)], rows[0]["method"]
    if not admitted:
        return min(rows, key=goal.shortfall), f"the closest to {goal.limits}"
    key = goal.score(rows)
    if not key and method == "kmeans" and any(row.get("silhouette") is not None for row in rows):
        key = "silhouette"
    if key:
        best = max(admitted, key=lambda row: merit(row, key))
        return best, why(best, key, goal)
    for setting, row in trials:
        if setting.given.get("diameter") == "auto":  # PSNR says nothing about a count of objects.
            return row, "the size of object that was measured in the picture"
    if len(rows) < 3:
        return rows[0], "the coarser of two, since a knee of PSNR takes three settings"
    segments, psnr = [row["segments"] for row in rows], _finite_psnr(rows)
    at = knee(segments, psnr)
    best = rows[at]
    if _flattens(segments, psnr, at):
        return best, "the knee of PSNR against segments, past which more segments gain little"
    return best, "a slight knee of PSNR against segments, so a limit on either is a better guide"


def _flattens(xs: Sequence[float], ys: Sequence[float], at: int) -> bool:
    """Whether some chord from this point on is at most half as steep as that up to it."""
    run, rise = xs[at] - xs[0], ys[at] - ys[0]
    later = zip(xs[at + 1 :], ys[at + 1 :], strict=True)
    return any(2 * (y - ys[at]) * run <= rise * (x - xs[at]) for x, y in later if x > xs[at])


def _finite_psnr(rows: Sequence[Row]) -> list[float]:
    """PSNR, with a finite stand-in where the picture is exact."""
    finite = [row["psnr"] for row in rows if row["psnr"] is not None]
    exact = max(finite, default=0) + _LOSSLESS_BONUS
    return [exact if row["psnr"] is None else row["psnr"] for row in rows]


def knee(xs: Sequence[float], ys: Sequence[float]) -> int:
    """Of three or more points, the one highest above a chord from the first. It is never an end.

    PSNR soars as a picture nears exact, so the chord is the flattest one, which ends before that.
    """
    x, y = ([value - values[0] for value in values] for values in (xs, ys))
    if not any(x):
        return 0
    end = min((at for at in range(len(x)) if x[at]), key=lambda at: y[at] / x[at])
    return max(range(1, max(end, 2)), key=lambda at: y[at] * x[end] - x[at] * y[end])
