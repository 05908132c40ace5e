"""The measurements of every label as CSV, for one image or for a whole run."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from imgseg.batch.exports.subject import Subject
from imgseg.batch.text import csv_cell
from imgseg.labels.measurements import Columns, measurements
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import spans

_ROWS_AT_ONCE = 1 << 14
_DIGITS = {"centroid_x": "%.2f", "centroid_y": "%.2f", "map_x": "%.11g", "map_y": "%.11g"}


class Part(NamedTuple):
    name: str
    columns: Columns


def encode(subject: Subject, file_format: str) -> bytes:
    columns = part(subject).columns
    return _csv([columns], list(columns))


def part(subject: Subject) -> Part:
    # Every band is measured, since people segment by one stain to measure another.
    image = subject.study.source if subject.study else None
    return Part(subject.job.name, measurements(subject.labels(), image, subject.metadata))


def gather(parts: list[Part]) -> bytes:
    """A column that only some of the images have is empty for the others."""
    tables = [{"input": np.broadcast_to(name, len(each["label"])), **each} for name, each in parts]
    return _csv(tables, list(dict.fromkeys(heading for table in tables for heading in table)))


def _csv(tables: Sequence[Columns], headings: Sequence[str]) -> bytes:
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(headings)
    for table in tables:
        blank = np.broadcast_to("", len(table["label"]))
        for rows in spans(len(blank), _ROWS_AT_ONCE):
            cells = (_cells(heading, table.get(heading, blank)[rows]) for heading in headings)
            writer.writerows(zip(*cells, strict=True))
    return file.getvalue().encode()


def _cells(heading: str, values: Array) -> Iterator[object]:
    if values.dtype.kind == "f":
        form = _DIGITS.get(heading, "%.7g")
        return (form % value if value == value else "" for value in values.tolist())
    if values.dtype.kind == "i":
        return map(str, values.tolist())
    texts = {value: csv_cell(value) for value in set(values.tolist())}
    return map(texts.get, values.tolist())
