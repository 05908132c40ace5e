"""Figures: the style that they all share, the dendrogram and the confusion matrix.

matplotlib is slow to import, so it is loaded only when a figure is drawn.
"""

import csv
import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from imgseg.batch.text import csv_cell, printable
from imgseg.features.value_range import display_pixels
from imgseg.labels.segments import segment_means
from imgseg.metrics.classes import Confusion
from imgseg.runtime.arrays import Array
from imgseg.segmentation.pipeline import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_FORMATS = ("png", "svg", "pdf")
WIDTH = 10.0  # The width of a figure, in inches.
# Okabe and Ito's palette, which colour-blind readers can tell apart. Brown and grey replace its
# yellow and black, which do not show on a white or a dark page.
COLOURS = ("#009e73", "#0072b2", "#d55e00", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#777777")
_HEAT_STOPS = np.array([[0, 0, 8], [70, 16, 105], [180, 54, 90], [248, 140, 20], [252, 250, 170]])
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "text.parse_math": False,  # A file name with dollar signs must not be read as a formula.
    "svg.hashsalt": "imgseg",  # Without a fixed salt, the ids in an SVG differ from run to run.
    "pdf.fonttype": 42,  # Embed TrueType, because publishers refuse Type 3 fonts.
}
_NO_DATE: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_matplotlib_lock = threading.Lock()  # matplotlib's settings and font cache are global.

_TOP_CLUSTERS = 30  # A dendrogram shows at least this many clusters, and at most twice as many.
_MAX_ANNOTATED = 25  # With more classes, percentages do not fit in the cells of a matrix.
_MAX_TICKS = 80  # With more classes, only some of their names fit along the axes.
_MAX_NAME_LENGTH = 30  # Longer class names are cut to this many characters.


def heat_colours(count: int) -> Array:
    """A colour map of `count` 8-bit RGB rows, from black through purple and orange to yellow."""
    positions, stops = np.linspace(0, 1, count), np.linspace(0, 1, len(_HEAT_STOPS))
    channels = [np.interp(positions, stops, channel) for channel in _HEAT_STOPS.T]
    return np.column_stack(channels).astype(np.uint8)


@contextmanager
def new_figure() -> Iterator["Figure"]:
    """Yield an empty figure in the shared style. Only one thread can draw at a time."""
    import matplotlib.figure

    with _matplotlib_lock, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # It warns of each glyph that a font lacks.
        yield matplotlib.figure.Figure(layout="constrained")


def encode_figure(figure: "Figure", file_format: str) -> bytes:
    """Encode a figure as a file. The date is left out, so equal figures give equal bytes."""
    file = io.BytesIO()
    figure.savefig(file, format=file_format, dpi=200, metadata=_NO_DATE.get(file_format))
    return file.getvalue()


def plot_dendrogram(result: Result, file_format: str) -> bytes:
    """Plot the last merges, with each cluster in its mean colour and a line at the cut."""
    image, tree, row = result.image, result.prepared, result.row
    top = tree.cut(max(_TOP_CLUSTERS, min(row["segments"] + 10, 2 * _TOP_CLUSTERS)))
    count, leaves = top.n_segments, tree.leaves.n_segments
    colours, areas = segment_means(display_pixels(image), top.labels, count)
    with new_figure() as figure:
        figure.set_size_inches(WIDTH, 4.8)
        axes = figure.add_subplot()
        order = list(range(count))
        if count > 1:
            layout = scipy.cluster.hierarchy.dendrogram(tree.linkage_matrix(count), no_plot=True)
            order = layout["leaves"]
            for xs, ys in zip(layout["icoord"], layout["dcoord"], strict=True):
                axes.plot(xs, ys, color="0.25", linewidth=1.1)
        places = 10 * np.arange(count) + 5  # SciPy puts its leaves at these positions.
        style: Any = {"marker": "s", "edgecolors": "0.25", "zorder": 3, "clip_on": False}
        axes.scatter(places, np.zeros(count), 5000 / max(count, 20), colours[order] / 255, **style)
        if 1 < row["segments"] < leaves:
            height = tree.heights[leaves - row["segments"] - 1 :][:2].mean()
            label = f"cut: {row['segments']:,} regions"
            axes.axhline(height, color=COLOURS[2], linestyle="--", label=label)
            axes.legend()
        shares = [f"{share:.2%}" for share in areas[order] / areas.sum()]
        axes.set_xticks(places, shares, rotation=90)
        axes.tick_params(axis="x", length=0, pad=12)
        axes.spines["bottom"].set_visible(False)
        axes.set_ylim(bottom=0)
        axes.set(xlabel="Mean colour and share of the picture", ylabel=f"Height ({row['linkage']})")
        axes.set_title(f"The last {count:,} clusters of {leaves:,} leaves")
        return encode_figure(figure, file_format)


def encode_confusion(confusion: Confusion, file_format: str) -> bytes:
    """Encode a confusion matrix as CSV or as a plot, with a row for each true class."""
    matrix = confusion.matrix()
    rows = [confusion.names.get(number, number) for number in confusion.classes.tolist()]
    columns = [*rows, "no class"][: matrix.shape[1]]
    if file_format != "csv":
        return _plot_confusion(
            matrix, [printable(str(each))[:_MAX_NAME_LENGTH] for each in columns], file_format
        )
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["truth", *map(csv_cell, columns)])
    for name, counts in zip(rows, matrix.tolist(), strict=True):
        writer.writerow([csv_cell(name), *counts])
    return file.getvalue().encode()


def _plot_confusion(matrix: Array, names: list[str], file_format: str) -> bytes:
    # Each row is shown in per cent, since a large background would otherwise hide the rest.
    shares = 100 * matrix / matrix.sum(axis=1, keepdims=True).clip(min=1)
    with new_figure() as figure:
        side = min(3.5 + 0.3 * len(names), 12)
        figure.set_size_inches(side + 1, side)
        axes = figure.add_subplot()
        cells = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="nearest")
        figure.colorbar(cells, label="% of the true class's pixels", shrink=0.8)
        step = -(-len(names) // _MAX_TICKS)
        axes.set_xticks(range(0, len(names), step), names[::step], rotation=90)
        axes.set_yticks(range(0, len(matrix), step), names[: len(matrix) : step])
        axes.set(xlabel="Found class", ylabel="True class")
        axes.spines[["top", "right"]].set_visible(True)
        for row, column in np.argwhere(matrix) if len(matrix) <= _MAX_ANNOTATED else ():
            share = shares[row, column]
            text, ink = f"{share:.0f}" if share >= 1 else "<1", "white" if share > 55 else "black"
            axes.text(column, row, text, color=ink, ha="center", va="center")
        return encode_figure(figure, file_format)
