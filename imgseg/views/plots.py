"""A sweep as a figure: a contact sheet over curves of the scores."""

import math
from collections.abc import Sequence
from itertools import cycle, groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import EngFormatter, NullFormatter

from imgseg.clustering.table import METHODS
from imgseg.runtime.arrays import Array
from imgseg.views.figures import COLOURS, WIDTH, new_figure, saved
from imgseg.views.text import COLUMNS, advice, cell, printable
from imgseg.workflows.jobs import Row

_CURVES_HEIGHT = 2.9
_COLOURS = dict(zip(METHODS, cycle(COLOURS)))
_CURVES = {
    "psnr": "PSNR (dB)",
    "largest_error": "Largest error",
    "silhouette": "Silhouette",
    "ari": "ARI",
}


def plot_sweep(
    title: str, rows: Sequence[Row], thumbnails: Sequence[Array], file_format: str
) -> bytes:
    """Curves of the scores, under a contact sheet if there are `thumbnails`."""
    with new_figure() as figure:
        curves: FigureBase = figure
        sheet_height = 0.0
        if thumbnails:
            height, width, _ = thumbnails[0].shape
            most = 4 if width > 1.2 * height and len(rows) <= 12 else 6
            lines = math.ceil(len(rows) / most)
            across = max(math.ceil(len(rows) / lines), 3)
            sheet_height = lines * (WIDTH / across * min(height / width, 1.6) + 0.36)
            ratios = [sheet_height, _CURVES_HEIGHT]
            sheet, curves = figure.subfigures(2, squeeze=False, height_ratios=ratios).flat
            for at, (row, thumbnail) in enumerate(zip(rows, thumbnails, strict=True), 1):
                _draw_thumbnail(sheet.add_subplot(lines, across, at), row, thumbnail)
        notes = advice(rows)
        figure.set_size_inches(WIDTH, sheet_height + _CURVES_HEIGHT + 0.4 + 0.15 * len(notes))
        figure.suptitle(printable(title), fontweight="bold")
        figure.supxlabel("\n".join(notes), fontsize=8, color="0.3")
        _draw_curves(curves, rows)
        return saved(figure, file_format)


def _draw_thumbnail(axes: Axes, row: Row, thumbnail: Array) -> None:
    axes.imshow(thumbnail)
    colour = _COLOURS[row["method"]] if row["recommended"] else "0.15"
    segments = cell(row, next(column for column in COLUMNS if column.key == "segments"))
    quality = "exact" if row["psnr"] is None else f"{row['psnr']:.1f} dB"
    caption = f"{row['setting']}{' ★' * row['recommended']}\n{segments} segments, {quality}"
    axes.set(xticks=[], yticks=[])
    axes.set_title(caption, fontsize=7.5, color=colour, pad=4)
    for spine in axes.spines.values():
        spine.set(visible=row["recommended"], color=colour, linewidth=2.5)


def _draw_curves(figure: FigureBase, rows: Sequence[Row]) -> None:
    keys = [key for key in _CURVES if key in rows[0]]
    # A knee shows on a linear axis, but different methods lie orders of magnitude apart.
    scale = "linear" if len({row["method"] for row in rows}) == 1 else "log"
    panels = figure.subplots(1, len(keys), sharex=True)
    for axes, key in zip(panels, keys, strict=True):
        for method, group in groupby(rows, lambda row: row["method"]):
            points = sorted(group, key=lambda row: row["segments"])
            x, y = (np.array([row[name] for row in points], float) for name in ("segments", key))
            best = [row["recommended"] for row in points]
            axes.plot(
                x, y, "o-", color=_COLOURS[method], markersize=3.5, linewidth=1.3, label=method
            )
            axes.plot(x[best], y[best], "*", color=_COLOURS[method], markersize=14, mec="white")
        axes.set(xscale=scale, xlabel="Segments", ylabel=_CURVES[key])
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
        axes.grid(True)
    panels[0].plot([], [], "*", color="0.3", markersize=9, label="recommended")
    panels[0].legend(fontsize=8)
