"""Tables of results: their columns, the text of their cells, and the means over their rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from imgseg.batch.jobs import Row
from imgseg.batch.text import printable
from imgseg.metrics.families import FAMILIES, POOLED, SCORES, Score

_MAX_CLASSES = 200  # With more, the labels are surely objects, and a table would flood a terminal.
_AVERAGED = (
    *("threshold", "k", "segments", "count", *SCORES, "silhouette_margin"),
    *("boundary_precision", "boundary_recall", "inertia", "area", "seconds"),
    *("bytes_in", "bytes_out"),
)
_CAVEATS = {
    "psnr": "the mean PSNR leaves out the pictures that are reproduced exactly",
    "silhouette": "the mean silhouette leaves out the pictures where it is undefined",
}
MATCHED_NOTE = "for the class scores, the segments were matched one to one with the true classes"


class Column(NamedTuple):
    """A column of a printed table. `show` formats the value that a row has under `key`."""

    key: str
    heading: str
    width: int
    show: Callable[[Any], str]


def _count(value: float) -> str:
    return f"{value:,.0f}" if value == int(value) or value >= 100 else f"{value:.1f}"


def _amount(value: float) -> str:
    return f"{value:.4g}" if abs(value) < 1000 or abs(value) >= 1e7 else f"{value:.0f}"


def _score_column(score: Score) -> Column:
    plain = _count if score.higher_is_better is None else _amount
    width = max(score.width, len(score.heading))
    return Column(score.key, score.heading, width, score.form.format if score.form else plain)


ALL_SCORES = SCORES | {score.key: score for score in POOLED.values()}
COLUMNS = (
    Column("frame", "frame", 5, str),
    Column("threshold", "threshold", 9, _amount),
    Column("segments", "segments", 10, _count),
    Column("pixels_per_block", "px/block", 9, "{:,.1f}".format),
    Column("count", "count", 7, _count),
    Column("median_area", "median area", 12, lambda area: f"{_amount(area[0])} {area[1]}"),
    Column("area", "area", 10, _count),
    Column("bytes_in", "bytes in", 11, _count),
    Column("bytes_out", "bytes out", 11, _count),
    Column("ratio", "ratio", 6, "{:.3f}".format),
    *map(_score_column, ALL_SCORES.values()),
    Column("seconds", "seconds", 7, "{:.2f}".format),
)


def columns_of(rows: Iterable[Row]) -> list[Column]:
    """Return the table columns for which at least one of these results has a value."""
    keys = {key for row in rows for key in row}
    return [column for column in COLUMNS if column.key in keys]


def cell(row: Row, column: Column) -> str:
    """Format a row's value for a column. A PSNR of None means that there was no error at all."""
    if column.key not in row:
        return ""
    if row[column.key] is None:
        return "exact" if column.key == "psnr" else "n/a"
    text = column.show(row[column.key])
    if column.key == "silhouette" and row.get("silhouette_margin"):
        text += f" ±{max(row['silhouette_margin'], 0.001):.3f}"
    return text


def class_lines(row: Row) -> list[str]:
    """Format the IoU and Dice score of each class as lines of a table, if the row has them."""
    ious, dices = row.get("iou_by_class", {}), row.get("dice_by_class", {})
    if not 0 < len(ious) <= _MAX_CLASSES:
        return []
    cells = [(printable(str(key)), f"{ious[key]:.3f}", f"{dices[key]:.3f}") for key in ious]
    cells.insert(0, ("class", "IoU", "Dice"))
    width = max(len(name) for name, _, _ in cells)
    return ["", *(f"{name:{width}}  {iou:>5}  {dice:>5}" for name, iou, dice in cells)]


class Means:
    """Running means over rows of results, in memory that does not grow with their number.

    A value of None is left out of its mean. Some families of scores are pooled over the pixels or
    objects of all the rows instead of being averaged, and `largest_error` is the largest of all.
    """

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()
        self._nulls: set[str] = set()
        self._pools: dict[str, Any] = {}
        self._matched = False
        self._largest_error = 0

    def add(self, row: Row) -> None:
        self._matched |= row.get("classes_matched", False)
        self._largest_error = max(self._largest_error, row.get("largest_error") or 0)
        for name, family in FAMILIES.items():
            if family.pool and family.scores[0].key in row:
                self._pools.setdefault(name, family.pool()).add(row)
        for key in _AVERAGED:
            if key in row:
                # Independent margins of error add in quadrature.
                self._sums[key] += (row[key] or 0) ** (2 if key == "silhouette_margin" else 1)
                self._counts[key] += row[key] is not None
                if row[key] is None:
                    self._nulls.add(key)

    @property
    def caveats(self) -> list[str]:
        """Notices about what the means leave out or assume."""
        texts = [text for key, text in _CAVEATS.items() if key in self._nulls and self._counts[key]]
        texts += [text for pool in self._pools.values() for text in pool.caveats]
        return texts + [MATCHED_NOTE] * self._matched

    def row(self) -> Row:
        sums = dict(self._sums)
        if "silhouette_margin" in sums:
            sums["silhouette_margin"] = math.sqrt(sums["silhouette_margin"])
        row = {key: sums[key] / self._counts[key] if self._counts[key] else None for key in sums}
        if self._counts["largest_error"]:
            row["largest_error"] = self._largest_error
        for pool in self._pools.values():
            row.update(pool.row())
        return row
