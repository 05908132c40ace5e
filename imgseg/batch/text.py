"""Rows of results as text: headings, numbers, and names that stay names."""

import csv
import io
import json
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from imgseg.batch.jobs import Row
from imgseg.metrics.table import POOLED, SCORES, Score

_MOST_CLASSES = 200  # More are no classes but objects, and would flood a terminal.


class Column(NamedTuple):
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


COLUMNS = (
    Column("threshold", "threshold", 9, _amount),
    Column("segments", "segments", 10, _count),
    Column("area", "area", 10, _count),
    Column("bytes_in", "bytes in", 11, _count),
    Column("bytes_out", "bytes out", 11, _count),
    Column("ratio", "ratio", 6, "{:.3f}".format),
    *map(_score_column, (*SCORES.values(), *POOLED.values())),
    Column("seconds", "seconds", 7, "{:.2f}".format),
)


def columns_of(rows: Iterable[Row]) -> list[Column]:
    keys = {key for row in rows for key in row}
    return [column for column in COLUMNS if column.key in keys]


def cell(row: Row, column: Column) -> str:
    if column.key not in row:
        return ""
    if row[column.key] is None:
        return "exact" if column.key == "psnr" else "n/a"
    text = column.show(row[column.key])
    if column.key == "silhouette" and row.get("silhouette_margin"):
        text += f" ±{max(row['silhouette_margin'], 0.001):.3f}"
    return text


def class_lines(row: Row) -> list[str]:
    """A table of the IoU and Dice of each class, if the row has them."""
    ious, dices = row.get("iou_by_class", {}), row.get("dice_by_class", {})
    if not 0 < len(ious) <= _MOST_CLASSES:
        return []
    cells = [(printable(str(key)), f"{ious[key]:.3f}", f"{dices[key]:.3f}") for key in ious]
    cells.insert(0, ("class", "IoU", "Dice"))
    width = max(len(name) for name, _, _ in cells)
    return ["", *(f"{name:{width}}  {iou:>5}  {dice:>5}" for name, iou, dice in cells)]


def printable(text: str) -> str:
    """Control characters and stray bytes as escapes, so that a name cannot steer a terminal."""
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs") else letter
        for letter in text
    )


def encode_csv(rows: Sequence[Row]) -> bytes:
    keys = list(dict.fromkeys(key for row in rows for key in row))
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(keys)
    writer.writerows([csv_cell(row.get(key)) for key in keys] for row in rows)
    return file.getvalue().encode()


def csv_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    # A spreadsheet would run what starts with one of these.
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
