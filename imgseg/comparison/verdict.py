"""What a sweep comes to, in the words of the terminal, the figure and the page."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from imgseg.batch.jobs import Row
from imgseg.batch.text import COLUMNS, cell
from imgseg.comparison.curves import series_of
from imgseg.comparison.ranking import Goal, Trial, merit, why
from imgseg.metrics.table import SCORES

# Under these a result is called poor. They are rules of thumb.
_POOR = {
    **dict.fromkeys(("ari", "covering", "mean_iou", "panoptic_quality", "boundary_f"), 0.4),
    **dict.fromkeys(("mean_dice", "pixel_accuracy"), 0.5),
    **dict.fromkeys(("object_precision", "object_recall", "object_f1"), 0.5),
    "silhouette": 0.25,
    "psnr": 20,
}
_QTD_SILHOUETTE = (
    "Many QTD leaves share a colour, so their silhouette is low or negative and is a poor guide."
)
_SPACES = "Each silhouette and inertia is measured in its row's own colour space."


class Choice(NamedTuple):
    text: str
    command: str


class Verdict(NamedTuple):
    preface: list[str]  # Why nothing wins, if so.
    choices: list[Choice]  # The winner, or else the best of each method.
    warnings: list[str]
    notes: list[str]


def verdict_of(trials: Sequence[Trial], goal: Goal) -> Verdict:
    rows = [trial.row for trial in trials]
    notes = [_QTD_SILHOUETTE] * any(row["method"] == "qtd" and "silhouette" in row for row in rows)
    notes += [_SPACES] * any("space" in trial.setting.named for trial in trials)
    best, key = [row for row in rows if row["recommended"]], ranking_score(rows, goal)
    winner = next((row for row in best if row["winner"]), None)
    if winner:
        warnings = _poor(winner, key, goal) + _at_an_end(trials, winner, key, goal)
        return Verdict([], [_winning(winner, best, key, goal)], warnings, notes)
    choices = [Choice(f"Use -m {row['setting']}: {row['reason']}.", row["command"]) for row in best]
    if goal.limits:
        return Verdict([f"No setting has {goal.limits}."], choices, [], notes)
    preface = "No overall winner: without a truth or a score to rank by, these do not compare."
    return Verdict([preface], choices, [], notes)


def ranking_score(rows: Sequence[Row], goal: Goal) -> str | None:
    """The key that decides among the rows, unless a knee does or nothing."""
    is_rated = all(row["method"] == "kmeans" and "silhouette" in row for row in rows)
    return goal.score(rows) or ("silhouette" if is_rated else None)


def badge(row: Row, rows: Sequence[Row]) -> str:
    if not row["recommended"]:
        return ""
    if sum(each["recommended"] for each in rows) == 1 or not any(each["winner"] for each in rows):
        return "recommended"
    return "winner" if row["winner"] else f"best of {row['method']}"


def figures(row: Row, *keys: str | None) -> str:
    """Such as "1 segment, PSNR 31.20"."""
    return ", ".join(_figure(row, key) for key in dict.fromkeys(keys) if key and key in row)


def _figure(row: Row, key: str) -> str:
    [column] = [column for column in COLUMNS if column.key == key]
    if key == "segments":
        return f"{cell(row, column)} segment{'s' * (row[key] != 1)}"
    return f"{column.heading} {cell(row, column)}"


def _winning(winner: Row, best: Sequence[Row], key: str | None, goal: Goal) -> Choice:
    others = [row for row in best if row is not winner and goal.admits(row)]
    reason = why(winner, key, goal) if key and len(best) > 1 else winner["reason"]
    shown = [key] if key and not goal.limits else ["segments", "psnr", key]
    mean = "mean " * winner.get("summary", False)
    text = f"Use -m {winner['setting']}: {reason} ({mean}{figures(winner, *shown)})."
    if key and others:
        second = max(others, key=lambda row: merit(row, key))
        text += f" The next method is {second['setting']} ({figures(second, key)})."
    return Choice(text, winner["command"])


def _poor(winner: Row, key: str | None, goal: Goal) -> list[str]:
    for each in (key or "", "ari"):
        if each in _POOR and winner.get(each) is not None:
            if winner[each] >= _POOR[each]:
                return []
            name, floor = SCORES[each].heading, _POOR[each]
            remedy = "Loosen the limit" if goal.limits else "Try other methods or settings"
            return [f"Even the best is poor: its {name} is under {floor:g}. {remedy}."]
    return []


def _at_an_end(trials: Sequence[Trial], winner: Row, key: str | None, goal: Goal) -> list[str]:
    """A score that is still improving where the sweep stops may peak beyond it."""
    if goal.limits or not key or key in ("psnr", "largest_error"):  # The finest always has those.
        return []
    for series in series_of(trials):
        points = [(x, trials[at].row) for x, at in series.points if x > -math.inf]
        if not series.axis or len(points) < 3:
            continue
        name, least = series.axis.name, 2 if series.axis.name == "k" else 0
        for side, ((x, end), (_, inner)) in (("lower", points[:2]), ("higher", points[:-3:-1])):
            if end is winner and x > least and merit(end, key) > merit(inner, key):
                return [f"That is where the sweep ends: a {side} {name} may do better."]
    return []
