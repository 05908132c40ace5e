"""The plots that `segment` and `score` can save: a dendrogram and a confusion matrix."""

import csv
import io
from typing import Any

import numpy as np
import scipy

from imgseg.batch.encoders import ExportContext
from imgseg.batch.figures import COLOURS, WIDTH, new_figure, saved
from imgseg.batch.text import csv_cell, printable
from imgseg.features.value_range import display_pixels
from imgseg.labels.segments import segment_means
from imgseg.metrics.classes import Confusion
from imgseg.runtime.arrays import Array

_TOP_CLUSTERS = 30  # A dendrogram shows at least this many clusters, and at most twice as many.
_MOST_WRITTEN = 25  # With more classes, percentages do not fit in the matrix's cells.
_MOST_NAMED = 80  # With more classes, only some of their names fit along the axes.
_LONGEST_NAME = 30  # Longer class names are cut to this many characters.


def export_dendrogram(context: ExportContext, file_format: str) -> bytes:
    """Plot the last merges, with each cluster in its mean colour and a line at the cut."""
    assert context.result
    image, tree, row = context.result.image, context.result.prepared, context.result.row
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
            for across, up in zip(layout["icoord"], layout["dcoord"], strict=True):
                axes.plot(across, up, color="0.25", linewidth=1.1)
        places = 10 * np.arange(count) + 5  # Where SciPy puts its leaves.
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
        return saved(figure, file_format)


def encode_confusion(confusion: Confusion, file_format: str) -> bytes:
    """Encode a confusion matrix as CSV or as a plot, with a row for each true class."""
    matrix = confusion.matrix()
    rows = [confusion.names.get(number, number) for number in confusion.classes.tolist()]
    columns = [*rows, "no class"][: matrix.shape[1]]
    if file_format != "csv":
        return _plot_confusion(
            matrix, [printable(str(each))[:_LONGEST_NAME] for each in columns], file_format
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
        step = -(-len(names) // _MOST_NAMED)
        axes.set_xticks(range(0, len(names), step), names[::step], rotation=90)
        axes.set_yticks(range(0, len(matrix), step), names[: len(matrix) : step])
        axes.set(xlabel="Found class", ylabel="True class")
        axes.spines[["top", "right"]].set_visible(True)
        for row, column in np.argwhere(matrix) if len(matrix) <= _MOST_WRITTEN else ():
            share = shares[row, column]
            text, ink = f"{share:.0f}" if share >= 1 else "<1", "white" if share > 55 else "black"
            axes.text(column, row, text, color=ink, ha="center", va="center")
        return saved(figure, file_format)
