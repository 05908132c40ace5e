"""What the report's two pages share: the verdict, the table of scores and the charts.

A page is a single file that works offline, so its style, scripts and pixels are all embedded.
"""

import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from imgseg.batch.jobs import Row
from imgseg.batch.tables import ALL_SCORES, cell, columns_of
from imgseg.batch.text import printable
from imgseg.comparison.charts import chart_rows
from imgseg.comparison.ranking import Goal, Recommendation, badge, verdict_of
from imgseg.comparison.trials import Trial, cost_of, series_of, table_rows

_ASSETS = Path(__file__).parent
_LEADING_COMMENT = re.compile(r"^ *(//[^\n]*|/\*.*?\*/)", re.MULTILINE | re.DOTALL)
_MEANINGS = {
    "segments": "How many segments the setting gives.",
    "threshold": "The largest difference that is allowed between two pixels of one block.",
    "pixels_per_block": "How much the threshold compresses: the mean number of pixels in a block.",
    "bytes_out": "The size of the compressed PNG file.",
    "ratio": "The size of the compressed file, divided by the size of the input.",
    **{key: score.meaning for key, score in ALL_SCORES.items()},
    "seconds": "The time that the setting took, not counting work that it shared with another.",
}
_INERTIA = (
    "The sum of the squared distances from pixels to their cluster's centre. "
    "A good k is where its curve bends."
)

_MINOR_COLUMNS = ("threshold", "ratio", "seconds")  # These come last in the table.


def render_report(
    template: str,
    scripts: Sequence[str],
    trials: Sequence[Trial],
    goal: Goal,
    data: Mapping[str, Any],
    valid_pixels: float,
    extra_rows: Sequence[Row] = (),
    **fields: Any,
) -> bytes:
    """Render an HTML report of the settings in `trials`, which are ranked and in display order.

    `template` and `scripts` name the files of the part that shows the pictures. `data` goes to the
    scripts as JSON, and `fields` go to the template. `valid_pixels` is the number of segmented
    pixels in an image, or its mean. `extra_rows` are listed in the table but not ranked.
    """
    import jinja2

    ranked = [trial.row for trial in trials]
    rows, key = table_rows([*ranked, *extra_rows], valid_pixels), goal.deciding_score(ranked)
    verdict = verdict_of(trials, goal)
    names = {row["command"]: row["setting"] for row in rows}
    recommendations = [
        Recommendation(text, copyable(command, names[command]))
        for text, command in verdict.recommendations
    ]
    charts = [
        chart._asdict() | {"curves": [curve._asdict() for curve in chart.curves]}
        for chart_row in chart_rows(trials, key)
        for chart in chart_row.charts
    ]
    best_row = max(range(len(rows)), key=lambda i: (rows[i]["winner"], rows[i]["recommended"]))
    # The browser keeps a page's state across a reload. This checksum lets the page ignore that
    # state if the file has been overwritten by another comparison.
    fingerprint = repr([(row["command"], row[cost_of(row)], row["psnr"]) for row in rows])
    page_id = zlib.crc32(fingerprint.encode())

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.get_template("page.html").render(
        pictures_template=template,
        style=_inlined("style.css"),
        script=_inlined("page.js", "charts.js", *scripts),
        verdict=verdict._replace(recommendations=recommendations),
        legend={series.name: series.colour for series in series_of(trials)},
        data={**data, "charts": charts, "best_row": best_row, "id": page_id},
        **_table_fields(rows, key),
        **fields,
    )
    return page.encode()


def copyable(command: str, setting: str) -> str:
    """A setting's command as a page offers it, with an output folder that is named for the setting.

    Commands that are copied one after another then do not collide. A Python call writes no file.
    """
    folder = f" -d results/{re.sub(' -*', '-', setting)}"
    return printable(command) + (folder if command.startswith("imgseg ") else "")


def _table_fields(rows: Sequence[Row], deciding_score: str | None) -> dict[str, Any]:
    """The template's fields for the table of scores, and for the glossary that explains it."""
    # The table may have to scroll sideways, so the deciding score comes first.
    columns = sorted(
        columns_of(rows),
        key=lambda column: (column.key != deciding_score, column.key in _MINOR_COLUMNS),
    )
    headings = [
        {"heading": column.heading, "meaning": _MEANINGS.get(column.key, "")} for column in columns
    ]
    glossary = list(headings)
    if any("inertia" in row for row in rows):
        glossary.append({"heading": "inertia", "meaning": _INERTIA})
    table = [
        {
            "setting": row["setting"],
            "badge": badge(row, rows),
            "cells": [cell(row, column) for column in columns],
        }
        for row in rows
    ]
    return {"columns": headings, "table": table, "glossary": glossary}


def _inlined(*names: str) -> str:
    """Join this package's scripts or style sheets, dropping comment lines and indentation."""
    texts = [_LEADING_COMMENT.sub("", (_ASSETS / name).read_text("utf-8")) for name in names]
    return "\n".join(line.strip() for text in texts for line in text.splitlines() if line.strip())
