"""A sweep as a figure: a contact sheet over charts of the scores."""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from imgseg.batch.figures import WIDTH, new_figure, saved
from imgseg.batch.jobs import Row
from imgseg.batch.text import printable
from imgseg.comparison.curves import CHARTS_ACROSS, Chart, charts_of, series_of
from imgseg.comparison.ranking import Goal, Trial
from imgseg.comparison.silhouettes import SilhouettePlot
from imgseg.comparison.verdict import figures, ranking_score, verdict_of
from imgseg.runtime.arrays import Array

_CHART_HEIGHT, _LINE_HEIGHT = 2.2, 0.17  # Inches.
_LINE_LENGTH = 150
_MOST_TILES = 24


class Tile(NamedTuple):
    caption: str
    pixels: Array
    colour: str | None = None  # Of its frame.


class Sheet(NamedTuple):
    """The pictures of one image."""

    references: Sequence[Tile]  # The original, and any truth.
    results: Sequence[Array]
    silhouettes: Sequence[SilhouettePlot | None]


def plot_sweep(
    title: str, trials: Sequence[Trial], goal: Goal, sheet: Sheet | None, file_format: str
) -> bytes:
    """The trials are in the order to show them in."""
    rows, verdict = [trial.row for trial in trials], verdict_of(trials, goal)
    key = ranking_score(rows, goal)
    lines, tiles = charts_of(trials, key), _tiles(sheet, trials, key) if sheet else []
    plots = zip(rows, sheet.silhouettes if sheet else (), strict=False)
    best = next(((row, plot) for row, plot in plots if plot and row["recommended"]), None)
    if best and not any(line[0].y_title == "inertia" for line in lines):
        lines.append([])
    texts = [*verdict.preface, *(choice.text for choice in verdict.choices), *verdict.warnings]
    words = [line for text in texts + verdict.notes for line in textwrap.wrap(text, _LINE_LENGTH)]
    across, down, sheet_height = _sheet_shape(tiles)
    legend_height = 0.25 * math.ceil((len(series_of(trials)) + 1) / CHARTS_ACROSS) * bool(lines)
    heights = [
        0.4 + _LINE_HEIGHT * len(words),
        sheet_height,
        legend_height,
        _CHART_HEIGHT * len(lines),
    ]
    with new_figure() as figure:
        figure.set_size_inches(WIDTH, sum(heights))
        ratios = [max(height, 1e-3) for height in heights]
        head, pictures, legend, charts = figure.subfigures(
            4, squeeze=False, height_ratios=ratios
        ).flat
        head.text(
            0.5,
            1 - 0.08 / heights[0],
            printable(title),
            size=11,
            weight="bold",
            ha="center",
            va="top",
        )
        head.text(
            0.5,
            1 - 0.33 / heights[0],
            "\n".join(words),
            size=8.5,
            ha="center",
            va="top",
            linespacing=1.4,
        )
        for at, tile in enumerate(tiles, 1):
            _draw_tile(pictures.add_subplot(down, across, at), tile)
        if lines:
            _draw_legend(legend, trials)
            _draw_lines(charts, lines, rows, best)
        return saved(figure, file_format)


def _tiles(sheet: Sheet, trials: Sequence[Trial], key: str | None) -> list[Tile]:
    """Of a long sweep, the recommended settings and an even spread of the others."""
    room = _MOST_TILES - len(sheet.references)
    room -= sum(row["recommended"] for _, row in trials) * (len(trials) > room)
    spread = np.linspace(0, len(trials) - 1, room).round()
    tiles = list(sheet.references)
    for series in series_of(trials):
        for _, at in series.points:
            row = trials[at].row
            if row["recommended"] or at in spread:
                shown = figures(row, "segments", key if key not in (None, "segments") else "psnr")
                name = "\n".join(textwrap.wrap(row["setting"], 30, break_on_hyphens=False))
                caption = f"{'★ ' * row['winner']}{name}\n{shown.split(' ±')[0]}"
                tiles.append(
                    Tile(caption, sheet.results[at], series.colour if row["recommended"] else None)
                )
    return tiles


def _sheet_shape(tiles: Sequence[Tile]) -> tuple[int, int, float]:
    """Tiles across and down, and the height in inches."""
    if not tiles:
        return 0, 0, 0
    height, width, _ = tiles[0].pixels.shape
    down = math.ceil(len(tiles) / (5 if width > 1.2 * height and len(tiles) <= 15 else 6))
    across = max(math.ceil(len(tiles) / down), 3)
    caption = 0.12 * (2 + max(tile.caption.count("\n") for tile in tiles))
    return across, down, down * (WIDTH / across * min(height / width, 1.6) + caption)


def _draw_tile(axes: Axes, tile: Tile) -> None:
    axes.imshow(tile.pixels)
    axes.set(xticks=[], yticks=[])
    axes.set_title(tile.caption, fontsize=7, color=tile.colour or "0.15", pad=4)
    for spine in axes.spines.values():
        spine.set(visible=bool(tile.colour), color=tile.colour, linewidth=2.5)


def _draw_legend(figure: FigureBase, trials: Sequence[Trial]) -> None:
    handles = [
        Line2D([], [], color=each.colour, marker="o", ms=3.5, label=each.name)
        for each in series_of(trials)
    ]
    handles.append(Line2D([], [], color="0.3", marker="*", ms=9, ls="", label="best of its method"))
    figure.legend(handles=handles, loc="center", ncols=CHARTS_ACROSS, fontsize=8)


def _draw_lines(
    figure: FigureBase,
    lines: Sequence[Sequence[Chart]],
    rows: Sequence[Row],
    best: tuple[Row, SilhouettePlot] | None,
) -> None:
    """The silhouette plot of the `best` k-means ends the line of that method's charts."""
    for part, line in zip(figure.subfigures(len(lines), squeeze=False).flat, lines, strict=True):
        extra = best if not line or line[0].y_title == "inertia" else None
        panels = part.subplots(1, len(line) + bool(extra), squeeze=False)[0]
        for axes, chart in zip(panels, line, strict=False):
            _draw_chart(axes, chart, rows)
        if extra:
            _draw_silhouettes(panels[-1], extra[0]["setting"], extra[1])


def _draw_chart(axes: Axes, chart: Chart, rows: Sequence[Row]) -> None:
    for colour, xs, ys, members, auto in chart.curves:
        if auto is not None:
            axes.axhline(auto, color=colour, linestyle="--", linewidth=1)
            axes.text(max(xs), auto, "auto", color=colour, size=8, ha="right", va="bottom")
        axes.plot(
            xs, ys, "o-", color=colour, markersize=3.5 if len(xs) < 30 else 1.5, linewidth=1.3
        )
        for x, y, at in zip(xs, ys, members, strict=True):
            if rows[at]["recommended"]:
                axes.plot(x, y, "*", color=colour, markersize=14, mec="white", zorder=3)
    axes.set(xlabel=chart.x_title, ylabel=chart.y_title)
    axes.set(xscale="log" if chart.x_log else "linear", yscale="log" if chart.y_log else "linear")
    for axis, is_log in ((axes.xaxis, chart.x_log), (axes.yaxis, chart.y_log)):
        low, high = axis.get_view_interval()
        if is_log:
            axis.set_major_locator(
                LogLocator(subs=(1, 3) if high < 300 * low else (1,), numticks=7)
            )
        else:
            axis.set_major_locator(MaxNLocator(5, steps=(1, 2, 5, 10), integer=high - low > 1.5))
        formatter = EngFormatter(sep="") if high > 1000 and low > -high else "{x:g}"
        axis.set(major_formatter=formatter, minor_formatter=NullFormatter())
    axes.grid(True)


def _draw_silhouettes(axes: Axes, name: str, plot: SilhouettePlot) -> None:
    top, gap, ticks = 0.0, min(0.02, 0.25 / len(plot.clusters)), {}
    for label, share, colour, widths in plot.clusters:
        edges = top + np.linspace(0, share, len(widths) + 1)
        axes.stairs(widths, edges, orientation="horizontal", fill=True, fc=colour, ec="0.3", lw=0.4)
        if share > 0.05:
            ticks[top + share / 2] = str(label)
        top += share + gap
    axes.axvline(plot.mean, color="0.1", linestyle="--", linewidth=1)
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set(xlabel="silhouette of each pixel", ylabel="cluster", ylim=(top, -gap))
    axes.set_xlim(right=1)
    axes.set_title(name, fontsize=8)
