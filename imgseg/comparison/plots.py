"""The figure of `compare --plot`: the verdict, a contact sheet of results, and charts of scores."""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from imgseg.batch.figures import WIDTH, encode_figure, new_figure
from imgseg.batch.jobs import Row
from imgseg.batch.text import printable
from imgseg.comparison.charts import CHARTS_PER_ROW, Chart, ChartRow, SilhouettePlot, chart_rows
from imgseg.comparison.ranking import Goal, Verdict, describe_scores, verdict_of
from imgseg.comparison.thumbnails import Thumbnailer
from imgseg.comparison.trials import Series, Trial, cost_of, series_of
from imgseg.runtime.arrays import Array
from imgseg.segmentation.pipeline import Pipeline, Result

# These heights are in inches.
_CHART_HEIGHT = 2.2
_TITLE_HEIGHT = 0.4
_TEXT_LINE_HEIGHT = 0.17
_LEGEND_LINE_HEIGHT = 0.25
_CAPTION_LINE_HEIGHT = 0.12

_LINE_LENGTH = 150  # The verdict is wrapped at this many characters.
_CAPTION_LENGTH = 28
_MAX_TILES = 24
_TILE_SIDE = 520  # The longest side of a thumbnail, in pixels.


class SheetTile(NamedTuple):
    caption: str
    pixels: Array
    frame_colour: str | None = None


class ContactSheet:
    """Collects a thumbnail of each result of a sweep over one image, and any silhouette plots."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._thumbnailer = pipeline, Thumbnailer(pipeline.image, _TILE_SIDE)
        self._thumbnails: dict[str, Array] = {}
        self.silhouettes: dict[str, SilhouettePlot | None] = {}

    def add(self, result: Result, silhouettes: SilhouettePlot | None) -> None:
        name = result.row["setting"]
        self._thumbnails[name] = self._thumbnailer.result(result)
        self.silhouettes[name] = silhouettes

    def tiles(self, trials: Sequence[Trial], deciding_score: str | None) -> list[SheetTile]:
        """Return captioned thumbnails of the original, any ground truth, and the results.

        If the results do not all fit, the recommended ones are shown with an even spread of others.
        """
        truth = self._pipeline.truth
        tiles = [SheetTile("Original", self._thumbnailer.original)]
        if truth is not None:
            tiles.append(SheetTile("Truth", self._thumbnailer.outlined(truth.labels)))
        room = _MAX_TILES - len(tiles)
        if len(trials) > room:
            room -= sum(row["recommended"] for _, row in trials)
        spread = np.linspace(0, len(trials) - 1, room).round()
        for series in series_of(trials):
            for _, index in series.points:
                row = trials[index].row
                if row["recommended"] or index in spread:
                    caption = _caption(row, deciding_score)
                    colour = series.colour if row["recommended"] else None
                    tiles.append(SheetTile(caption, self._thumbnails[row["setting"]], colour))
        return tiles


def _caption(row: Row, deciding_score: str | None) -> str:
    name = "\n".join(textwrap.wrap(row["setting"], _CAPTION_LENGTH, break_on_hyphens=False))
    cost = cost_of(row)
    key = "psnr" if deciding_score in (None, cost) else deciding_score
    scores = describe_scores(row, cost, key).split(" ±")[0]  # A margin of error would not fit.
    if len(scores) > _CAPTION_LENGTH:
        scores = scores.replace(", ", "\n")
    return f"{'★ ' if row['winner'] else ''}{name}\n{scores}"


def plot_sweep(
    title: str, trials: Sequence[Trial], goal: Goal, sheet: ContactSheet | None, file_format: str
) -> bytes:
    """Draw the figure of `compare --plot`, and return it encoded in `file_format`.

    `trials` are ranked and in display order. `sheet` holds the results' thumbnails, and is None
    when the scores are means over several images.
    """
    rows, series = [trial.row for trial in trials], series_of(trials)
    key = goal.deciding_score(rows)
    tiles, charts = sheet.tiles(trials, key) if sheet else [], chart_rows(trials, key)
    plots = sheet.silhouettes if sheet else {}
    recommended = [row["setting"] for row in rows if row["recommended"]]
    silhouettes = next(((name, plot) for name in recommended if (plot := plots.get(name))), None)
    if silhouettes and not any(each.has_silhouette_plot for each in charts):
        charts.append(ChartRow([], has_silhouette_plot=True))

    lines = _wrapped(verdict_of(trials, goal))
    grid_rows, grid_columns, sheet_height = _sheet_layout(tiles)
    legend_lines = math.ceil((len(series) + 1) / CHARTS_PER_ROW) if charts else 0
    heights = [
        _TITLE_HEIGHT + _TEXT_LINE_HEIGHT * len(lines),
        sheet_height,
        _LEGEND_LINE_HEIGHT * legend_lines,
        _CHART_HEIGHT * len(charts),
    ]
    with new_figure() as figure:
        figure.set_size_inches(WIDTH, sum(heights))
        ratios = [max(height, 1e-3) for height in heights]  # matplotlib refuses a ratio of zero.
        parts = figure.subfigures(len(heights), squeeze=False, height_ratios=ratios)
        header_part, sheet_part, legend_part, charts_part = parts.flat
        _draw_header(header_part, heights[0], title, lines)
        for position, tile in enumerate(tiles, 1):
            _draw_tile(sheet_part.add_subplot(grid_rows, grid_columns, position), tile)
        if charts:
            _draw_legend(legend_part, series)
            _draw_chart_rows(charts_part, charts, rows, silhouettes)
        return encode_figure(figure, file_format)


def _wrapped(verdict: Verdict) -> list[str]:
    recommendations = [each.text for each in verdict.recommendations]
    texts = [*verdict.preface, *recommendations, *verdict.warnings, *verdict.notes]
    return [line for text in texts for line in textwrap.wrap(text, _LINE_LENGTH)]


def _sheet_layout(tiles: Sequence[SheetTile]) -> tuple[int, int, float]:
    """The number of rows and of columns in the contact sheet, and its height in inches."""
    if not tiles:
        return 0, 0, 0
    height, width, _ = tiles[0].pixels.shape
    max_columns = 5 if width > 1.2 * height and len(tiles) <= 15 else 6
    rows = math.ceil(len(tiles) / max_columns)
    columns = max(math.ceil(len(tiles) / rows), 3)
    caption = _CAPTION_LINE_HEIGHT * (2 + max(tile.caption.count("\n") for tile in tiles))
    return rows, columns, rows * (WIDTH / columns * min(height / width, 1.6) + caption)


def _draw_header(figure: FigureBase, height: float, title: str, lines: Sequence[str]) -> None:
    title_top, text_top = 1 - 0.08 / height, 1 - 0.33 / height
    figure.text(0.5, title_top, printable(title), size=11, weight="bold", ha="center", va="top")
    figure.text(0.5, text_top, "\n".join(lines), size=8.5, ha="center", va="top", linespacing=1.4)


def _draw_tile(axes: Axes, tile: SheetTile) -> None:
    axes.imshow(tile.pixels)
    axes.set(xticks=[], yticks=[])
    axes.set_title(tile.caption, fontsize=7, color=tile.frame_colour or "0.15", pad=4)
    for spine in axes.spines.values():
        spine.set(visible=bool(tile.frame_colour), color=tile.frame_colour, linewidth=2.5)


def _draw_legend(figure: FigureBase, series: Sequence[Series]) -> None:
    handles = [
        Line2D([], [], color=each.colour, marker="o", ms=3.5, label=each.name) for each in series
    ]
    handles.append(Line2D([], [], color="0.3", marker="*", ms=9, ls="", label="best of its method"))
    figure.legend(handles=handles, loc="center", ncols=CHARTS_PER_ROW, fontsize=8)


def _draw_chart_rows(
    figure: FigureBase,
    charts: Sequence[ChartRow],
    rows: Sequence[Row],
    silhouettes: tuple[str, SilhouettePlot] | None,
) -> None:
    """Draw all the charts. `silhouettes` is the name and plot of the recommended clustering."""
    parts = figure.subfigures(len(charts), squeeze=False).flat
    for part, chart_row in zip(parts, charts, strict=True):
        last = silhouettes if chart_row.has_silhouette_plot else None
        panels = part.subplots(1, len(chart_row.charts) + bool(last), squeeze=False)[0]
        for axes, chart in zip(panels, chart_row.charts, strict=False):
            _draw_chart(axes, chart, rows)
        if last:
            _draw_silhouettes(panels[-1], *last)


def _draw_chart(axes: Axes, chart: Chart, rows: Sequence[Row]) -> None:
    for colour, xs, ys, indices, auto in chart.curves:
        if auto is not None:
            axes.axhline(auto, color=colour, linestyle="--", linewidth=1)
            axes.text(max(xs), auto, "auto", color=colour, size=8, ha="right", va="bottom")
        marker_size = 3.5 if len(xs) < 30 else 1.5
        axes.plot(xs, ys, "o-", color=colour, markersize=marker_size, linewidth=1.3)
        for x, y, index in zip(xs, ys, indices, strict=True):
            if rows[index]["recommended"]:
                axes.plot(x, y, "*", color=colour, markersize=14, mec="white", zorder=3)
    axes.set(xlabel=chart.x_title, ylabel=chart.y_title)
    axes.set(xscale="log" if chart.x_log else "linear", yscale="log" if chart.y_log else "linear")
    _set_ticks(axes.xaxis, chart.x_log)
    _set_ticks(axes.yaxis, chart.y_log)
    axes.grid(True)


def _set_ticks(axis: Axis, is_log: bool) -> None:
    """Give an axis a few round ticks with short labels, such as 30k, to suit a small chart."""
    low, high = axis.get_view_interval()
    if is_log:
        axis.set_major_locator(LogLocator(subs=(1, 3) if high < 300 * low else (1,), numticks=7))
    else:
        axis.set_major_locator(MaxNLocator(5, steps=(1, 2, 5, 10), integer=high - low > 1.5))
    formatter = EngFormatter(sep="") if high > 1000 and low > -high else "{x:g}"
    axis.set(major_formatter=formatter, minor_formatter=NullFormatter())


def _draw_silhouettes(axes: Axes, title: str, plot: SilhouettePlot) -> None:
    top, gap, ticks = 0.0, min(0.02, 0.25 / len(plot.clusters)), {}
    for label, share, colour, widths in plot.clusters:
        edges = top + np.linspace(0, share, len(widths) + 1)
        axes.stairs(widths, edges, orientation="horizontal", fill=True, fc=colour, ec="0.3", lw=0.4)
        if share > 0.05:  # A thinner band has no room for its label.
            ticks[top + share / 2] = str(label)
        top += share + gap
    axes.axvline(plot.mean, color="0.1", linestyle="--", linewidth=1)
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set(xlabel="silhouette of each pixel", ylabel="cluster", ylim=(top, -gap))
    axes.set_xlim(right=1)
    axes.set_title(title, fontsize=8)
