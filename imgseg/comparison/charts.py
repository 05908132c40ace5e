"""The data of a sweep's charts: curves of scores against an option, and silhouette plots.

This module decides what is charted, and on which axes. plots.py draws the charts with matplotlib,
and report/charts.js draws the same ones as SVG.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imgseg.batch.tables import ALL_SCORES
from imgseg.comparison.thumbnails import as_hex, viewing_limits
from imgseg.comparison.trials import AUTO_POSITION, Series, Trial, cost_of, series_of, traits_of
from imgseg.features.value_range import display_pixels
from imgseg.io.colour import cast_samples
from imgseg.metrics.silhouette import silhouettes_by_cluster
from imgseg.segmentation.pipeline import Result

CHARTS_PER_ROW = 4
_TITLES = {key: score.heading for key, score in ALL_SCORES.items()} | {
    "psnr": "PSNR (dB)",
    "bytes_out": "bytes",
}
_LOG_RATIO = 20  # An axis may be logarithmic if its values differ by more than this factor.
_MAX_CLUSTERS = 64  # A silhouette plot of more clusters would be unreadable.
_QUANTILES = 48  # The number of steps in which each cluster of a silhouette plot is drawn.


class Curve(NamedTuple):
    """One line in a chart: a score at each value of the option or cost on the x axis."""

    colour: str
    xs: Sequence[float]
    ys: Sequence[float]
    rows: Sequence[int]  # The index of the trial behind each point.
    auto: float | None  # The score of the value "auto", which is drawn as a horizontal line.


class Chart(NamedTuple):
    x_title: str
    y_title: str
    x_log: bool
    y_log: bool
    curves: list[Curve]


class ChartRow(NamedTuple):
    """Charts that share an x axis, and are shown side by side."""

    charts: list[Chart]
    has_silhouette_plot: bool = False  # Whether the last place is kept for a silhouette plot.


def chart_rows(trials: Sequence[Trial], deciding_score: str | None) -> list[ChartRow]:
    """Plan a row of charts for each option that a method sweeps, and one against the cost.

    The cost is the number of segments or of bytes. Its row comes first if it compares several
    methods, or if the cost is in bytes. `deciding_score` is the key of the score that ranks the
    settings.
    """
    series, cost = series_of(trials), cost_of(trials[0].row)
    several_methods = len({each.method for each in series}) > 1
    usual = ("quality", "psnr", "silhouette", "largest_error", "ari")
    scores = [key for key in (deciding_score, *usual) if key]
    groups = defaultdict(list)
    for each in series:
        if each.axis:
            groups[each.method, each.axis.name].append(each)

    rows = []
    for (method, option), group in groups.items():
        has_centres, varies_count = traits_of(method).has_centres, group[0].varies_count
        if has_centres:
            keys = ["inertia", "silhouette", *scores]
        elif not varies_count:
            keys = [cost, *scores]
        elif several_methods:
            continue  # The row against the segment count already has these curves.
        else:
            keys = scores
        title = option + group[0].unit + (f" of {method}" if several_methods else "")
        charts = _charts(trials, group, title, keys, may_be_log=True)
        rows.append(ChartRow(charts[: CHARTS_PER_ROW - has_centres], has_centres))

    if len(trials) > 1 and (several_methods or not any(each.varies_count for each in series)):
        # A file's size need not grow with k, so those curves keep the order of k.
        compresses = traits_of(series[0].method).compresses
        order = list if compresses else sorted
        by_cost = [
            each._replace(points=order([(trials[i].row[cost], i) for _, i in each.points]))
            for each in series
        ]
        keys = [key for key in scores if key != cost]
        # A knee shows best on a linear axis, but different methods lie orders of magnitude apart.
        charts = _charts(trials, by_cost, _TITLES.get(cost, cost), keys, may_be_log=several_methods)
        leads = several_methods or compresses
        rows.insert(0 if leads else len(rows), ChartRow(charts[:CHARTS_PER_ROW]))
    return [row for row in rows if row.charts]


def _charts(
    trials: Sequence[Trial],
    group: Sequence[Series],
    x_title: str,
    keys: Sequence[str],
    may_be_log: bool,
) -> list[Chart]:
    """A chart for each of the scores `keys` that the trials have, with a curve for each series."""
    xs = [x for series in group for x, _ in series.points if x != AUTO_POSITION]
    x_log = may_be_log and _spans_magnitudes(xs)
    charts = []
    for key in dict.fromkeys(keys):
        if curves := [curve for series in group if (curve := _curve(trials, series, key))]:
            # The elbow of inertia needs a linear axis. Only inertias from several colour spaces,
            # whose units differ, may get a logarithmic one.
            y_may_be_log = key == "segments" or (key == "inertia" and len(group) > 1)
            y_log = y_may_be_log and _spans_magnitudes([y for each in curves for y in each.ys])
            charts.append(Chart(x_title, _TITLES.get(key, key), x_log, y_log, curves))
    return charts


def _curve(trials: Sequence[Trial], series: Series, key: str) -> Curve | None:
    points = [(x, y, i) for x, i in series.points if (y := trials[i].row.get(key)) is not None]
    auto = points.pop(0)[1] if points and points[0][0] == AUTO_POSITION else None
    if not points:
        return None
    xs, ys, indices = zip(*points, strict=True)
    # Six digits are plenty for drawing, and they keep the report small.
    return Curve(series.colour, xs, [float(f"{y:.6g}") for y in ys], indices, auto)


def _spans_magnitudes(values: Sequence[float]) -> bool:
    return 0 < _LOG_RATIO * min(values, default=0) < max(values, default=0)


class ClusterProfile(NamedTuple):
    """One cluster's band in a silhouette plot."""

    label: int
    share: float  # The fraction of the pixels that are in the cluster.
    colour: str  # The colour of its centre.
    widths: list[float]  # Evenly spaced quantiles of its pixels' silhouettes, highest first.


class SilhouettePlot(NamedTuple):
    """The distribution of silhouette widths within each cluster (Rousseeuw, 1987)."""

    clusters: list[ClusterProfile]
    mean: float


def silhouette_plot(result: Result) -> SilhouettePlot | None:
    """The silhouette plot of a result, if it has centres, a silhouette and few enough clusters."""
    row = result.row
    has_centres = traits_of(row["method"]).has_centres
    if not has_centres or row.get("silhouette") is None or row["segments"] > _MAX_CLUSTERS:
        return None
    (image, points), segmentation = result.prepared, result.segmentation
    centres = cast_samples(segmentation.centers, image.samples.dtype)[np.newaxis]
    swatches = replace(image, pixels=centres, mask=None, nodata=None)
    colours = as_hex(display_pixels(swatches, viewing_limits(image))[0])
    levels = 1 - (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    clusters = []
    for label, share, widths in silhouettes_by_cluster(points, segmentation.labels):
        quantiles = np.quantile(widths, levels).round(3).tolist()
        clusters.append(ClusterProfile(label, share, colours[label - 1], quantiles))
    return SilhouettePlot(clusters, row["silhouette"])
