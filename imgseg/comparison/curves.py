"""A sweep's rows as series and charts, which the figure and the page both draw."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from imgseg.comparison.ranking import Trial
from imgseg.labels.pictures import COLOURS
from imgseg.metrics.table import SCORES
from imgseg.runtime.options import Option
from imgseg.segmentation.settings import options_of

CHARTS_ACROSS = 4
_TITLES = {
    **{key: score.heading for key, score in SCORES.items()},
    "psnr": "PSNR (dB)",
    "segments": "segments",
    "inertia": "inertia",
}
_WIDE = 20  # Values that differ by this factor get a logarithmic axis.


class Series(NamedTuple):
    """Rows that differ only in the number `axis`, in its order."""

    name: str
    method: str
    colour: str
    axis: Option | None
    unit: str
    points: list[tuple[float, int]]  # Each x with its row. "auto" lies at minus infinity.


class Curve(NamedTuple):
    colour: str
    xs: Sequence[float]
    ys: Sequence[float]
    rows: Sequence[int]
    auto: float | None  # The score of "auto", which has no place on the axis.


class Chart(NamedTuple):
    x_title: str
    y_title: str
    x_log: bool
    y_log: bool
    curves: list[Curve]


def series_of(trials: Sequence[Trial]) -> list[Series]:
    values = {(s.method.name, name, s.given[name]) for s, _ in trials for name in s.named}
    counts, members = Counter(each[:2] for each in values), defaultdict(list)
    for at, (setting, _) in enumerate(trials):
        method, named = setting.method, setting.named
        varied = [name for name in named if counts[method.name, name] > 1]
        numbers = [each for each in options_of(method) if each.name in varied and not each.choices]
        axis = numbers[-1] if numbers else None
        others = tuple(name for name in varied if not axis or name != axis.name)
        members[setting._replace(named=others).name, method.name, axis].append(at)
    names, series = Counter(name for name, *_ in members), []
    for ((name, method_name, axis), rows), colour in zip(members.items(), cycle(COLOURS)):
        unit, xs = _places([trials[at] for at in rows], axis)
        name += f" {axis.flags[0]}" if axis and names[name] > 1 else ""
        points = sorted(zip(xs, rows, strict=True))
        series.append(Series(name, method_name, colour, axis, unit, points))
    return series


def in_order(trials: Sequence[Trial]) -> list[int]:
    """The order in which to show them: each series rising, and the winner's method first."""
    winners = {row["method"] for _, row in trials if row["winner"]}
    series = sorted(series_of(trials), key=lambda each: each.method not in winners)
    return [at for each in series for _, at in each.points]


def _places(trials: Sequence[Trial], axis: Option | None) -> tuple[str, list[float]]:
    """The unit of the axis, and where each trial lies on it."""
    texts = [str(trial.setting.given[axis.name]).strip() if axis else "auto" for trial in trials]
    if all(text.endswith("%") for text in texts):
        return " (%)", [float(text[:-1]) for text in texts]
    if axis and axis.name == "threshold":
        return "", [trial.row["threshold"] for trial in trials]
    return "", [-math.inf if text == "auto" else float(text) for text in texts]


def charts_of(trials: Sequence[Trial], ranked_by: str | None) -> list[list[Chart]]:
    """Lines of charts: one for each option that a method sweeps, and one against the segments."""
    series, groups, lines = series_of(trials), defaultdict(list), []
    for each in series:
        if each.axis:
            groups[each.method, each.axis.name].append(each)
    several = len({each.method for each in series}) > 1
    scores = [ranked_by, "psnr", "silhouette", "largest_error", "ari"]
    for (method, axis), group in groups.items():
        if several and axis == "k" and method != "kmeans":
            continue  # The charts against the segments show the same.
        title = axis + group[0].unit + f" of {method}" * several
        first = ["inertia", "silhouette"] if method == "kmeans" else ["segments"] * (axis != "k")
        charts = _charts(trials, group, title, [*first, *scores], may_be_log=True)
        lines.append(charts[: CHARTS_ACROSS - (method == "kmeans")])  # Its silhouette plot follows.
    if len(trials) > 1 and (several or all(axis != "k" for _, axis in groups)):
        counted = [
            each._replace(points=sorted((trials[at].row["segments"], at) for _, at in each.points))
            for each in series
        ]
        keys = [key for key in scores if key != "segments"]
        # A knee shows on a linear axis, but different methods lie orders of magnitude apart.
        charts = _charts(trials, counted, "segments", keys, may_be_log=several)
        lines.insert(0 if several else len(lines), charts[:CHARTS_ACROSS])
    return [line for line in lines if line]


def _charts(
    trials: Sequence[Trial],
    group: Sequence[Series],
    x_title: str,
    keys: Sequence[str | None],
    may_be_log: bool,
) -> list[Chart]:
    x_log = may_be_log and _is_wide([x for each in group for x, _ in each.points if x > -math.inf])
    charts = []
    for key in filter(None, dict.fromkeys(keys)):
        if curves := [curve for series in group if (curve := _curve(trials, series, key))]:
            # An elbow needs a linear axis, unless colour spaces bring units of their own.
            spreads = key == "segments" or (key == "inertia" and len(group) > 1)
            y_log = spreads and _is_wide([y for curve in curves for y in curve.ys])
            charts.append(Chart(x_title, _TITLES[key], x_log, y_log, curves))
    return charts


def _curve(trials: Sequence[Trial], series: Series, key: str) -> Curve | None:
    points = [(x, y, at) for x, at in series.points if (y := trials[at].row.get(key)) is not None]
    auto = points.pop(0)[1] if points and points[0][0] == -math.inf else None
    if not points:
        return None
    xs, ys, rows = zip(*points, strict=True)
    return Curve(series.colour, xs, [float(f"{y:.6g}") for y in ys], rows, auto)


def _is_wide(values: Sequence[float]) -> bool:
    return 0 < _WIDE * min(values, default=0) < max(values, default=0)
