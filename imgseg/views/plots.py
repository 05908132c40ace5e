"""Figures: a sweep's contact sheet and curves, and the top of a dendrogram."""

import io
import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import EngFormatter, NullFormatter

from imgseg.clustering.merging.tree import Dendrogram
from imgseg.features.display import display_pixels
from imgseg.features.segments import segment_means
from imgseg.io.image import Image
from imgseg.runtime.arrays import Array
from imgseg.views.text import COLUMNS, advice, cell, printable
from imgseg.workflows.jobs import Row

_WIDTH = 10.0  # Inches.
_CURVES_HEIGHT = 2.9
_COLOURS = {"qtd": "#0072b2", "kmeans": "#d55e00", "merge": "#009e73"}  # Safe for colour blindness.
_CURVES = {
    "psnr": "PSNR (dB)",
    "largest_error": "Largest error",
    "silhouette": "Silhouette",
    "ari": "ARI",
}
_TOP_CLUSTERS = 30
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "text.parse_math": False,  # A file's name is not a formula.
    "svg.hashsalt": "imgseg",
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}
_UNDATED: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_drawing = threading.Lock()  # matplotlib's settings and fonts are global.


def plot_sweep(
    title: str, rows: Sequence[Row], thumbnails: Sequence[Array], file_format: str
) -> bytes:
    """Curves of the scores, under a contact sheet if there are `thumbnails`."""
    with _figure() as figure:
        curves: FigureBase = figure
        sheet_height = 0.0
        if thumbnails:
            height, width, _ = thumbnails[0].shape
            most = 4 if width > 1.2 * height and len(rows) <= 12 else 6
            lines = math.ceil(len(rows) / most)
            across = max(math.ceil(len(rows) / lines), 3)
            sheet_height = lines * (_WIDTH / across * min(height / width, 1.6) + 0.36)
            ratios = [sheet_height, _CURVES_HEIGHT]
            sheet, curves = figure.subfigures(2, squeeze=False, height_ratios=ratios).flat
            for at, (row, thumbnail) in enumerate(zip(rows, thumbnails, strict=True), 1):
                _draw_thumbnail(sheet.add_subplot(lines, across, at), row, thumbnail)
        notes = advice(rows)
        figure.set_size_inches(_WIDTH, sheet_height + _CURVES_HEIGHT + 0.4 + 0.15 * len(notes))
        figure.suptitle(printable(title), fontweight="bold")
        figure.supxlabel("\n".join(notes), fontsize=8, color="0.3")
        _draw_curves(curves, rows)
        return _saved(figure, file_format)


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


def plot_dendrogram(image: Image, tree: Dendrogram, row: Row, file_format: str) -> bytes:
    """The last merges, with each cluster in its mean colour and a line at the cut."""
    from scipy.cluster.hierarchy import dendrogram

    top = tree.cut(max(_TOP_CLUSTERS, min(row["segments"] + 10, 2 * _TOP_CLUSTERS)))
    count, leaves = top.n_segments, tree.leaves.n_segments
    colours, areas = segment_means(display_pixels(image), top.labels, count)
    with _figure() as figure:
        figure.set_size_inches(_WIDTH, 4.8)
        axes = figure.add_subplot()
        order = list(range(count))
        if count > 1:
            layout = dendrogram(tree.linkage_matrix(count), no_plot=True)
            order = layout["leaves"]
            for across, up in zip(layout["icoord"], layout["dcoord"], strict=True):
                axes.plot(across, up, color="0.25", linewidth=1.1)
        places = 10 * np.arange(count) + 5  # Where SciPy puts its leaves.
        style: Any = {"marker": "s", "edgecolors": "0.25", "zorder": 3, "clip_on": False}
        axes.scatter(places, np.zeros(count), 5000 / max(count, 20), colours[order] / 255, **style)
        if 1 < row["segments"] < leaves:
            height = tree.heights[leaves - row["segments"] - 1 :][:2].mean()
            label = f"cut: {row['segments']:,} regions"
            axes.axhline(height, color=_COLOURS["kmeans"], linestyle="--", label=label)
            axes.legend()
        shares = [f"{share:.2%}" for share in areas[order] / areas.sum()]
        axes.set_xticks(places, shares, rotation=90)
        axes.tick_params(axis="x", length=0, pad=12)
        axes.spines["bottom"].set_visible(False)
        axes.set_ylim(bottom=0)
        axes.set(xlabel="Mean colour and share of the picture", ylabel=f"Height ({row['linkage']})")
        axes.set_title(f"The last {count:,} clusters of {leaves:,} leaves")
        return _saved(figure, file_format)


@contextmanager
def _figure() -> Iterator[Figure]:
    with _drawing, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Such as a glyph that the font lacks.
        yield Figure(layout="constrained")


def _saved(figure: Figure, file_format: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=file_format, dpi=200, metadata=_UNDATED.get(file_format))
    return file.getvalue()
