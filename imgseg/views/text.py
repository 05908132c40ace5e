"""Rows of results as text: headings, numbers, and names that stay names."""

import csv
import io
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from imgseg.workflows.jobs import Row

QTD_SILHOUETTE_NOTE = (
    "Many QTD leaves share a colour, so their silhouette is low or negative and is a poor guide."
)


class Column(NamedTuple):
    key: str
    heading: str
    width: int
    show: Callable[[Any], str]


def _count(value: float) -> str:
    return f"{value:,.0f}" if value == int(value) or value >= 100 else f"{value:.1f}"


def _amount(value: float) -> str:
    return f"{value:.4g}" if abs(value) < 1000 or abs(value) >= 1e7 else f"{value:.0f}"


COLUMNS = (
    Column("threshold", "threshold", 9, _amount),
    Column("segments", "segments", 10, _count),
    Column("bytes_in", "bytes in", 11, _count),
    Column("bytes_out", "bytes out", 11, _count),
    Column("ratio", "ratio", 6, "{:.3f}".format),
    Column("psnr", "PSNR", 6, "{:.2f}".format),
    Column("largest_error", "max error", 9, _amount),
    Column("silhouette", "silhouette", 13, "{:.3f}".format),
    Column("ari", "ARI", 6, "{:.3f}".format),
    Column("rand_index", "Rand", 5, "{:.3f}".format),
    Column("variation_of_information", "VI", 6, "{:.3f}".format),
    Column("covering", "covering", 8, "{:.3f}".format),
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


def advice(rows: Sequence[Row]) -> list[str]:
    """One line for each recommendation, and the warning that goes with QTD's silhouette."""
    lines = [f"Use -m {row['setting']}: {row['reason']}." for row in rows if row["recommended"]]
    if any(row["method"] == "qtd" and "silhouette" in row for row in rows):
        lines.append(QTD_SILHOUETTE_NOTE)
    return lines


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
    if not isinstance(value, str):
        return value
    # A spreadsheet would run what starts with one of these.
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
