"""What the report's pages share: the verdict, table and charts, inlined assets, and packed arrays.

A page is a single file that works offline, so its style, scripts and pixels are all embedded.
"""

import base64
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imgseg.batch.jobs import Row
from imgseg.batch.tables import cell, columns_of
from imgseg.batch.text import printable
from imgseg.comparison.charts import chart_rows
from imgseg.comparison.ranking import Goal, Recommendation, badge, verdict_of
from imgseg.comparison.thumbnails import viewing_limits
from imgseg.comparison.trials import Trial, cost_of, series_of, table_rows
from imgseg.core.image import Image
from imgseg.features.histogram import distinct_colours
from imgseg.features.value_range import display_range
from imgseg.io.colour import white_level
from imgseg.io.png.writing import libdeflate
from imgseg.metrics.families import POOLED, SCORES
from imgseg.runtime.arrays import Array

# These scripts show a picture from `pack_picture`, with zoom and pan. They need no other script.
VIEWER_SCRIPTS = ("picture.js", "layers.js", "viewer.js")

_ASSETS = Path(__file__).parent
_LEADING_COMMENT = re.compile(r"^ *(//[^\n]*|/\*.*?\*/)", re.MULTILINE | re.DOTALL)
_MEANINGS = {
    "segments": "How many segments the setting gives.",
    "threshold": "The largest difference that is allowed between two pixels of one block.",
    "pixels_per_block": "How much the threshold compresses: the mean number of pixels in a block.",
    "bytes_out": "The size of the compressed PNG file.",
    "ratio": "The size of the compressed file, divided by the size of the input.",
    **{key: score.meaning for key, score in SCORES.items()},
    **{score.key: score.meaning for score in POOLED.values()},
    "seconds": "The time that the setting took, not counting work that it shared with another.",
}
_INERTIA = (
    "The sum of the squared distances from pixels to their cluster's centre. "
    "A good k is where its curve bends."
)

_MINOR_COLUMNS = ("threshold", "ratio", "seconds")  # These come last in the table.

_DEFLATE_LEVEL = 6
_SAMPLE_BYTES = 1 << 18  # The delta filter for a large array is chosen on three runs of this size.
_MAX_PALETTE = 256  # An array with at most this many colours is packed as indices into a palette.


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
        style=inlined_assets("style.css"),
        script=inlined_assets("page.js", "charts.js", *scripts),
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


def inlined_assets(*names: str) -> str:
    """Join this package's scripts or style sheets, dropping comment lines and indentation."""
    texts = [_LEADING_COMMENT.sub("", (_ASSETS / name).read_text("utf-8")) for name in names]
    return "\n".join(line.strip() for text in texts for line in text.splitlines() if line.strip())


def pack_picture(image: Image, step: int = 1) -> dict[str, Any]:
    """The data for `Picture.load` in picture.js, with every `step`th pixel in each direction.

    Masked pixels are zeroed, so that sharing a page does not disclose them.
    """
    samples = image.samples[::step, ::step]
    valid = None if image.valid is None else image.valid[::step, ::step]
    if valid is not None:
        samples = np.where(valid[..., np.newaxis], samples, 0)
    height, width, channels = samples.shape
    black, white = viewing_limits(image)
    return {
        "width": width,
        "height": height,
        "channels": channels,
        "bands": image.bands,
        "levels": {"black": black, "white": white, "opaque": white_level(samples.dtype)},
        "peak": float(np.ptp(display_range(image))),
        "isInteger": samples.dtype.kind != "f",
        "step": step,
        "samples": pack_samples(samples),
        "valid": None if valid is None else pack_labels(valid, 1),
    }


def pack_samples(samples: Array) -> dict[str, Any]:
    """Compress an H×W×C array losslessly into JSON, for `unpack` in picture.js.

    An image format would not do, because a browser decodes those to 8 bits, and not always exactly.
    64-bit integers become floats, since those are JavaScript's numbers.
    """
    if samples.dtype.itemsize == 8:
        samples = samples.astype(np.float64, copy=False)
    channels = samples.shape[2]
    # Counting the colours of a subsample first rules out most photographs cheaply.
    is_colour = samples.dtype == np.uint8 and channels > 1
    if is_colour and len(distinct_colours(samples[::8, ::8]).colours) <= _MAX_PALETTE:
        colours, _, indices = distinct_colours(samples)
        if len(colours) <= _MAX_PALETTE:
            palette = _deflated(colours[np.newaxis])
            return _deflated(indices.astype(np.uint8)) | {"palette": palette, "channels": channels}
    return _deflated(samples)


def pack_labels(labels: Array, highest: int) -> dict[str, Any]:
    """Compress a label map as `pack_samples` does, in the smallest type that holds `highest`."""
    return _deflated(labels.astype(np.min_scalar_type(highest)))


def _deflated(array: Array) -> dict[str, Any]:
    """Deflate an array's bytes, after the delta filter that makes a sample of them smallest.

    A filter subtracts from each byte the matching byte of the pixel to the left, of the pixel
    above, of the previous channel, or several of those in turn. It is stored as those strides.
    """
    data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
    row, pixel, channel = array[0].nbytes, array[0, 0].nbytes, array.itemsize
    sample, length = data, max(_SAMPLE_BYTES, 8 * row)
    if len(data) > 3 * length:
        starts = [len(data) * third // 3 // row * row for third in range(3)]
        sample = np.concatenate([data[start : start + length // row * row] for start in starts])
    filters = [[], [pixel], [row], [pixel, row]]
    if pixel != channel:
        filters += [[pixel, channel], [pixel, row, channel]]
    strides = min(filters, key=lambda each: len(libdeflate(_delta_filtered(sample, each), 1)))
    text = base64.b64encode(libdeflate(_delta_filtered(data, strides), _DEFLATE_LEVEL)).decode()
    return {"type": array.dtype.name, "strides": strides, "deflated": text}


def _delta_filtered(data: Array, strides: list[int]) -> Array:
    for stride in strides:
        data = np.concatenate([data[:stride], data[stride:] - data[:-stride]])
    return data
