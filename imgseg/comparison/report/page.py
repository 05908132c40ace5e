"""What both pages have: the verdict, the table and the charts, with style and script inlined."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from imgseg.batch.jobs import Row
from imgseg.batch.text import cell, columns_of, printable
from imgseg.comparison.curves import charts_of, series_of
from imgseg.comparison.ranking import Goal, Trial
from imgseg.comparison.verdict import Choice, badge, ranking_score, verdict_of
from imgseg.metrics.table import POOLED, SCORES

_FOLDER = Path(__file__).parent
_SCRIPTS = {
    "image": ("page", "charts", "picture", "quadtree", "layers", "viewer", "image"),
    "folder": ("page", "charts", "folder"),
}
_MEANINGS = {
    "segments": "How many segments the setting gives.",
    "threshold": "The most that two pixels of one block may differ, in sample units.",
    **{key: score.meaning for key, score in SCORES.items()},
    **{score.key: score.meaning for score in POOLED.values()},
    "seconds": "The time for the row, less what it could reuse from the rows before it.",
}
_INERTIA = "The summed squared distances of pixels from their centres. Look for its elbow."


def render(
    kind: str,
    trials: Sequence[Trial],
    goal: Goal,
    more_rows: Sequence[Row],
    data: Mapping[str, Any],
    **fields: Any,
) -> bytes:
    """`data` is for the script and `fields` for the template. `more_rows` only end the table."""
    ranked = [trial.row for trial in trials]
    rows, key, verdict = (
        [*ranked, *more_rows],
        ranking_score(ranked, goal),
        verdict_of(trials, goal),
    )
    # The table may be wider than its place, so what decides comes first.
    columns = sorted(
        columns_of(rows), key=lambda each: (each.key != key, each.key in ("threshold", "seconds"))
    )
    headings = [
        {"heading": each.heading, "meaning": _MEANINGS.get(each.key, "")} for each in columns
    ]
    has_inertia = any("inertia" in row for row in rows)
    charts = [
        chart._asdict() | {"curves": [curve._asdict() for curve in chart.curves]}
        for line in charts_of(trials, key)
        for chart in line
    ]
    first = max(range(len(rows)), key=lambda at: (rows[at]["winner"], rows[at]["recommended"]))
    choices = [Choice(text, printable(command)) for text, command in verdict.choices]
    # Tells a state that the browser kept for this page from one for a page that it has replaced.
    identity = zlib.crc32(
        repr([(row["command"], row["segments"], row["psnr"]) for row in rows]).encode()
    )
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = templates.get_template("page.html").render(
        kind=kind,
        style=_inlined("style.css"),
        script=_inlined(*(f"{name}.js" for name in _SCRIPTS[kind])),
        verdict=verdict._replace(choices=choices),
        columns=headings,
        glossary=headings + [{"heading": "inertia", "meaning": _INERTIA}] * has_inertia,
        table=[
            {
                "setting": row["setting"],
                "badge": badge(row, rows),
                "cells": [cell(row, each) for each in columns],
            }
            for row in rows
        ],
        legend={series.name: series.colour for series in series_of(trials)},
        data={**data, "charts": charts, "first": first, "id": identity},
        **fields,
    )
    return page.encode()


def _inlined(*names: str) -> str:
    """Without indentation and lines of comment, to keep the page small."""
    texts = [(_FOLDER / name).read_text("utf-8") for name in names]
    lines = [line.strip() for text in texts for line in text.splitlines()]
    return "\n".join(line for line in lines if line and not line.startswith(("//", "/*")))
