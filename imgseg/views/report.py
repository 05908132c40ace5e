"""A sweep as one HTML page that needs nothing else."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from imgseg.views.pictures import heat_colours
from imgseg.views.previews import ERROR_SCALE, Previews
from imgseg.views.text import advice, cell, columns_of, printable
from imgseg.workflows.jobs import Row

_TEMPLATE = Path(__file__).with_name("report.html")


def render_report(name: str, rows: Sequence[Row], previews: Previews) -> bytes:
    columns = columns_of(rows)
    template = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True)
    page: str = template.render(
        name=printable(name),
        size=f"{rows[0]['width']:,} × {rows[0]['height']:,}",
        advice=advice(rows),
        headings=[column.heading for column in columns],
        rows=[
            (row["setting"], row["recommended"], [cell(row, column) for column in columns])
            for row in rows
        ],
        first=next(at for at, row in enumerate(rows) if row["recommended"]),
        frames=[frame.name for frame in previews.frames],
        heat=", ".join(f"#{colour.tobytes().hex()}" for colour in heat_colours(5)),
        error_scale=f"{ERROR_SCALE / 255:.0%}",
        originals=[_address(data) for data in previews.originals],
        pictures=[
            [{view: _address(data) for view, data in frame.items()} for frame in setting]
            for setting in previews.pictures
        ],
    )
    return page.encode()


def _address(webp: bytes) -> str:
    return "data:image/webp;base64," + base64.b64encode(webp).decode()
