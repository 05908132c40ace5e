"""Choose the best setting of a sweep, and put that verdict into words.

Each method gets one recommended setting. It is the best by the user's score or against a ground
truth, among the settings within the user's limits. Without any of those, it is the best by a score
of the method's own, the smallest file that looks good enough, or the knee of the curve of PSNR
against the number of segments. One of the recommended settings is the overall winner, but only if a
common score makes them comparable.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from imgseg.batch.jobs import Row
from imgseg.batch.tables import ALL_SCORES, COLUMNS, cell
from imgseg.comparison.trials import AUTO_POSITION, Trial, cost_of, series_of, traits_of
from imgseg.metrics.families import DEFAULT_FAMILY, FAMILIES, POOLED, SCORES
from imgseg.runtime.errors import OptionError, check_choice, check_number
from imgseg.segmentation.pipeline import Setting, options_of

RANKABLE = [
    key for key, score in SCORES.items() if score.higher_is_better is not None and key != "iou"
]
_CHEAPEST = {"segments": "the fewest segments", "bytes_out": "the smallest file"}
_FAMILY_OF = {score.key: family.name for family in FAMILIES.values() for score in family.scores}
_FAMILY_OF |= {pooled.key: _FAMILY_OF[key] for key, pooled in POOLED.items()}
# An exact result has an infinite PSNR. To find the knee, it counts as this many dB above the rest.
_LOSSLESS_BONUS = 10
# A winner that scores below these values is reported as poor. They are rules of thumb.
_POOR_BELOW = {
    **dict.fromkeys(("ari", "covering", "mean_iou", "panoptic_quality", "boundary_f"), 0.4),
    **dict.fromkeys(("mean_dice", "pixel_accuracy"), 0.5),
    **dict.fromkeys(("object_precision", "object_recall", "object_f1", "pooled_object_f1"), 0.5),
    "silhouette": 0.25,
    "psnr": 20,
    "quality": 50,
}
# The finest setting is always the best by these scores.
_FIDELITY_SCORES = ("psnr", "quality", "largest_error")
_WEAK_KNEE = "no setting stands out, but this one is a fair balance of segments and PSNR"
_COLOUR_SPACE_NOTE = "Each silhouette and inertia is measured in its row's own colour space."


@dataclass(frozen=True)
class Goal:
    """What the user asks of a setting: a score to rank by, and limits to stay within."""

    rank_by: str | None = None
    max_segments: int | None = None
    min_psnr: float | None = None

    def check(self, has_truth: bool, has_silhouette: bool, compresses: bool) -> None:
        """Raise if a value is invalid, or if the score to rank by will not be computed."""
        if self.max_segments is not None:
            check_number("`max_segments`", self.max_segments, 1, whole=True)
        if self.min_psnr is not None:
            check_number("`min_psnr`", self.min_psnr, 0)
        if self.rank_by is not None:
            check_choice("`rank_by`", self.rank_by, RANKABLE)
        if compresses and self.rank_by not in (None, "psnr", "quality"):
            raise OptionError(f"palette has no {self.rank_by} score; rank by psnr or quality")
        if self.rank_by == "quality" and not compresses:
            raise OptionError("only the palette method has a quality score; rank by psnr instead")
        if self.rank_by in _FAMILY_OF and not has_truth:
            raise OptionError(f"ranking by {self.rank_by} needs a ground truth; add `truth`")
        if self.rank_by == "silhouette" and not has_silhouette:
            raise OptionError("cannot rank by a score that is skipped; drop `silhouette=False`")

    def families(self, chosen: Sequence[str] | None) -> list[str] | None:
        """The families of scores to compute: those chosen, and that of the score to rank by."""
        names = [*(chosen or ()), _FAMILY_OF.get(self.rank_by or "", DEFAULT_FAMILY)]
        return [name for name in dict.fromkeys(names) if name != DEFAULT_FAMILY] or None

    @property
    def limits(self) -> str:
        """The limits in words, such as "at most 50 segments". It is empty if there are none."""
        parts = []
        if self.max_segments is not None:
            parts.append(f"at most {self.max_segments:,} segment{'s' * (self.max_segments != 1)}")
        if self.min_psnr is not None:
            parts.append(f"a PSNR of at least {self.min_psnr:g} dB")
        return " and ".join(parts)

    def violation(self, row: Row) -> tuple[float, float]:
        """Return a result's segments over `max_segments` and dB under `min_psnr`, each 0 if met."""
        excess = 0 if self.max_segments is None else row["segments"] - self.max_segments
        deficit = 0 if self.min_psnr is None else self.min_psnr - utility(row, "psnr")
        return max(excess, 0), max(deficit, 0)

    def is_met_by(self, row: Row) -> bool:
        return not any(self.violation(row))

    def common_score(self, rows: Sequence[Row]) -> str | None:
        """The key of a score that makes these rows comparable even across methods, if any does.

        For several images, a pooled score is preferred to its mean, which images without any
        objects would raise for a setting that finds nothing.
        """
        if self.rank_by:
            return self.rank_by
        for key in (*(traits_of(row["method"]).truth_score for row in rows), "ari"):
            if key and all(key in row for row in rows):
                return POOLED[key].key if key in POOLED and POOLED[key].key in rows[0] else key
        if self.min_psnr is not None:
            return cost_of(rows[0])
        return "psnr" if self.max_segments else None

    def deciding_score(self, rows: Sequence[Row]) -> str | None:
        """Return the key of the score that ranks these results, or None if no score does.

        A score that compares across methods is preferred. Failing that, results that all come from
        one method are ranked by that method's own score, such as the silhouette of k-means.
        """
        own, *others = {traits_of(row["method"]).internal_score for row in rows}
        is_shared = not others and all(own in row for row in rows)
        return self.common_score(rows) or (own if is_shared else None)


def utility(row: Row, key: str) -> float:
    """A row's score or cost, with its sign chosen so that higher is always better.

    A missing score is the worst possible, except that a missing PSNR means an exact result.
    """
    if row.get(key) is None:
        return math.inf if key == "psnr" else -math.inf
    return float(row[key] if key in ALL_SCORES and ALL_SCORES[key].higher_is_better else -row[key])


def rank(trials: Sequence[Trial], goal: Goal) -> None:
    """Mark each method's best trial as `recommended`, and the best of those as the `winner`.

    The trials' rows are changed in place, and the recommended ones also get a `reason`. There is no
    winner if the methods cannot be compared, or if no trial is within the user's limits.
    """
    rows = [trial.row for trial in trials]
    for method in dict.fromkeys(row["method"] for row in rows):
        candidates = [trial for trial in trials if trial.row["method"] == method]
        best, reason = _recommend(candidates, goal)
        for _, row in candidates:
            row.update(recommended=row is best, winner=False)
        best["reason"] = reason if len(candidates) > 1 else "it is the only setting that was tried"
    finalists = [row for row in rows if row["recommended"] and goal.is_met_by(row)]
    if finalists and (key := goal.common_score(rows)):
        max(finalists, key=lambda row: (utility(row, key), -row[cost_of(row)]))["winner"] = True
    elif finalists and len({_variant(trial.setting) for trial in trials}) == 1:
        finalists[0]["winner"] = True


def _variant(setting: Setting) -> tuple[object, ...]:
    """A setting's method and its named choices, such as the linkage and the colour space.

    A knee or a silhouette says nothing about which of two variants is the better.
    """
    choices = [setting.given.get(each.name) for each in options_of(setting.method) if each.choices]
    return setting.method.name, *choices


def _recommend(trials: Sequence[Trial], goal: Goal) -> tuple[Row, str]:
    """The best row among the trials of one method, and the reason for choosing it."""
    # Ties go to the cheapest row. Under a limit, they then go to the last trial, which is the
    # threshold that was searched for.
    rows = [trial.row for trial in (reversed(trials) if goal.limits else trials)]
    rows.sort(key=lambda row: row[cost_of(row)])
    feasible = [row for row in rows if goal.is_met_by(row)]
    if not feasible:
        return min(rows, key=goal.violation), f"it comes closest to {goal.limits}"

    traits, key = traits_of(rows[0]["method"]), goal.common_score(rows)
    if not key and (own := traits.internal_score) and any(row.get(own) is not None for row in rows):
        key = own
        if traits.good_enough is not None:
            return _recommend_good_enough(rows, key, traits.good_enough)
    if key:
        best = max(feasible, key=lambda row: utility(row, key))
        return best, _reason(best, key, goal)
    if traits.prefers_auto:
        option, reason = traits.prefers_auto
        if automatic := [trial for trial in trials if trial.setting.values[option] == "auto"]:
            return min(automatic, key=_distance_from_defaults).row, reason
    return _recommend_knee(rows)


def _distance_from_defaults(trial: Trial) -> float:
    """Add up how far a trial's fractional options are from their defaults."""
    values, options = trial.setting.values, trial.setting.method.options
    fractional = (option for option in options if isinstance(option.default, float))
    return float(sum(abs(values[option.name] - option.default) for option in fractional))


def _reason(row: Row, key: str, goal: Goal) -> str:
    """Say why a row was chosen, given that it is the best by the score `key`."""
    reason = f"it gives {_CHEAPEST.get(key) or f'the best {ALL_SCORES[key].heading}'}"
    if key in _FAMILY_OF:
        reason += " against the ground truth"
    if goal.limits and goal.is_met_by(row):
        reason += f" with {goal.limits}"
    return reason


def _recommend_good_enough(rows: Sequence[Row], key: str, target: float) -> tuple[Row, str]:
    """Return the cheapest result whose score `key` reaches `target`, and the reason in words.

    If none does, the best is returned. `rows` must be sorted by cost, in segments or bytes.
    """
    wanted = f"{SCORES[key].heading} is at least {target:g}"
    for row in rows:
        if utility(row, key) >= target:
            return row, f"it gives {_CHEAPEST[cost_of(row)]} whose {wanted}"
    best = max(rows, key=lambda row: utility(row, key))
    return best, f"there is no result whose {wanted}, and this one comes closest"


def _recommend_knee(rows: Sequence[Row]) -> tuple[Row, str]:
    """Return the result at the knee of PSNR against segment count, and the reason in words.

    `rows` must be sorted by segment count.
    """
    if len(rows) < 3:
        return rows[0], "it gives fewer segments than the only other setting"
    costs = [row[cost_of(row)] for row in rows]
    highest = max((row["psnr"] for row in rows if row["psnr"] is not None), default=0)
    psnr = [highest + _LOSSLESS_BONUS if row["psnr"] is None else row["psnr"] for row in rows]
    index = knee(costs, psnr)
    if _flattens_after(costs, psnr, index):
        return rows[index], "beyond it, more segments raise the PSNR only a little"
    return rows[index], _WEAK_KNEE


def knee(xs: Sequence[float], ys: Sequence[float]) -> int:
    """The index of the knee of a rising curve with three or more points.

    The knee is the inner point that lies highest above a chord, as in Kneedle (Satopää et al.,
    2011). The chord is the flattest one from the first point, and need not reach the last, because
    PSNR rises steeply again as a result becomes exact. If all of `xs` are equal, the index is 0.
    """
    x, y = ([value - values[0] for value in values] for values in (xs, ys))
    if not any(x):
        return 0
    end = min((i for i in range(len(x)) if x[i]), key=lambda i: y[i] / x[i])
    return max(range(1, max(end, 2)), key=lambda i: y[i] * x[end] - x[i] * y[end])


def _flattens_after(xs: Sequence[float], ys: Sequence[float], index: int) -> bool:
    """Whether the slope from a point to some later one is at most half the slope that led to it."""
    run, rise = xs[index] - xs[0], ys[index] - ys[0]
    later = [(x - xs[index], y - ys[index]) for x, y in zip(xs, ys, strict=True) if x > xs[index]]
    return any(2 * dy * run <= rise * dx for dx, dy in later)


class Recommendation(NamedTuple):
    text: str
    command: str


class Verdict(NamedTuple):
    """The conclusion of a sweep, in the words that the terminal, figure and report all show."""

    preface: list[str]  # Why there is no overall winner, if there is none.
    recommendations: list[Recommendation]  # The winner, or else the best setting of each method.
    warnings: list[str]  # Reasons to doubt the winner.
    notes: list[str]  # Caveats about reading the scores.


def verdict_of(trials: Sequence[Trial], goal: Goal) -> Verdict:
    """Put into words the outcome of trials that `rank` has marked."""
    rows, notes = [trial.row for trial in trials], _notes(trials)
    recommended, key = [row for row in rows if row["recommended"]], goal.deciding_score(rows)
    if winner := next((row for row in recommended if row["winner"]), None):
        warnings = _warn_if_poor(winner, key, goal) + _warn_if_at_end(trials, winner, key, goal)
        if winner.get("ratio", 0) > 1:
            warnings.append("That file is larger than the input, so keep the input as it is.")
        return Verdict([], [_describe_winner(winner, recommended, key, goal)], warnings, notes)
    if goal.limits:
        preface = f"No setting has {goal.limits}."
    else:
        preface = (
            "No overall winner can be named without a ground truth, a limit or a score to rank by."
        )
    recommendations = [
        Recommendation(f"Use -m {row['setting']}: {row['reason']}.", row["command"])
        for row in recommended
    ]
    return Verdict([preface], recommendations, [], notes)


def badge(row: Row, rows: Sequence[Row]) -> str:
    """The label beside a row of the table: "winner", "best of METHOD", "recommended" or none."""
    if not row["recommended"]:
        return ""
    if sum(each["recommended"] for each in rows) == 1 or not any(each["winner"] for each in rows):
        return "recommended"
    return "winner" if row["winner"] else f"best of {row['method']}"


def describe_scores(row: Row, *keys: str | None) -> str:
    """Format a row's values, as in "1 segment, PSNR 31.20". Keys that it lacks are skipped."""
    columns = {column.key: column for column in COLUMNS}
    parts = []
    for key in dict.fromkeys(key for key in keys if key and key in row):
        value = cell(row, columns[key])
        if key == "segments":
            parts.append(f"{value} segment{'s' * (row[key] != 1)}")
        elif key == "bytes_out":
            parts.append(f"{value} bytes")
        elif key == "pixels_per_block":
            parts.append(f"{value} pixels per block")
        else:
            parts.append(f"{columns[key].heading} {value}")
    return ", ".join(parts)


def headline(row: Row, deciding_score: str | None) -> list[str | None]:
    """Return the keys that sum up a result: segments or bytes, fidelity, and the ranking score."""
    return [cost_of(row), "psnr", "quality", deciding_score]


def _notes(trials: Sequence[Trial]) -> list[str]:
    notes = [traits_of(row["method"]).silhouette_note for _, row in trials if "silhouette" in row]
    if any(row.get("reason") == _WEAK_KNEE for _, row in trials):
        notes.append("For a firm answer, say what you need with --min-psnr or --max-segments.")
    if any("space" in setting.named for setting, _ in trials):
        notes.append(_COLOUR_SPACE_NOTE)
    return [note for note in dict.fromkeys(notes) if note]


def _describe_winner(
    winner: Row, recommended: Sequence[Row], key: str | None, goal: Goal
) -> Recommendation:
    reason = _reason(winner, key, goal) if key and len(recommended) > 1 else winner["reason"]
    only_key = key and not goal.limits and not traits_of(winner["method"]).compresses
    scores = describe_scores(winner, *([key] if only_key else headline(winner, key)))
    is_mean = winner.get("summary") and key not in ("largest_error", "pooled_object_f1")
    text = f"Use -m {winner['setting']}: {reason} ({'on average, ' * bool(is_mean)}{scores})."
    others = [row for row in recommended if row is not winner and goal.is_met_by(row)]
    if key and others:
        runner_up = max(others, key=lambda row: utility(row, key))
        text += (
            f" The next best method is {runner_up['setting']} ({describe_scores(runner_up, key)})."
        )
    return Recommendation(text, winner["command"])


def _warn_if_poor(winner: Row, key: str | None, goal: Goal) -> list[str]:
    """Return a warning if the winner is poor by the score `key` that ranked it.

    If that score has no level below which it counts as poor, the adjusted Rand index is judged.
    """
    judged = [each for each in (key, "ari") if each in _POOR_BELOW and winner.get(each) is not None]
    if not judged or winner[judged[0]] >= _POOR_BELOW[judged[0]]:
        return []
    name, floor = ALL_SCORES[judged[0]].heading, _POOR_BELOW[judged[0]]
    remedy = "Try a looser limit" if goal.limits else "Try other methods or settings"
    return [f"Even the best is poor, since its {name} is below {floor:g}. {remedy}."]


def _warn_if_at_end(trials: Sequence[Trial], winner: Row, key: str | None, goal: Goal) -> list[str]:
    """Warn if the score is still improving where the sweep stops, since it may peak further on."""
    if goal.limits or not key or key in _FIDELITY_SCORES:
        return []
    for series in series_of(trials):
        points = [(x, trials[index].row) for x, index in series.points if x != AUTO_POSITION]
        if not series.axis or len(points) < 3:
            continue
        lowest_useful = 2 if series.varies_count else 0
        ends = {"lower": (points[0], points[1]), "higher": (points[-1], points[-2])}
        for side, ((x, end), (_, inner)) in ends.items():
            if end is winner and x > lowest_useful and utility(end, key) > utility(inner, key):
                name = series.axis.name
                return [f"The best value is at the end of the list. A {side} {name} may do better."]
    return []
