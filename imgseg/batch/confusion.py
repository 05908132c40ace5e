"""A confusion matrix as CSV or as a figure. Rows are true classes, and columns found ones."""

import csv
import io

import numpy as np

from imgseg.batch.text import csv_cell, printable
from imgseg.metrics.classes import Confusion
from imgseg.runtime.arrays import Array

_MOST_WRITTEN = 25  # With more classes, the shares do not fit in their cells,
_MOST_NAMED = 80  # and with more than this, the names do not fit beside them.
_LONGEST_NAME = 30


def encode_confusion(confusion: Confusion, file_format: str) -> bytes:
    matrix = confusion.matrix()
    rows = [confusion.names.get(number, number) for number in confusion.classes.tolist()]
    columns = [*rows, "no class"][: matrix.shape[1]]
    if file_format != "csv":
        return _plot(
            matrix, [printable(str(each))[:_LONGEST_NAME] for each in columns], file_format
        )
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["truth", *map(csv_cell, columns)])
    for name, counts in zip(rows, matrix.tolist(), strict=True):
        writer.writerow([csv_cell(name), *counts])
    return file.getvalue().encode()


def _plot(matrix: Array, names: list[str], file_format: str) -> bytes:
    from imgseg.batch.figures import new_figure, saved

    # As shares of each row, since a background would outshine every other class.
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
