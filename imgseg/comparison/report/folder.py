"""The page for several images: their mean scores, and a gallery with the worst first."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from imgseg.batch.jobs import Row
from imgseg.batch.text import printable
from imgseg.comparison.ranking import RANKABLE, Goal, Trial, merit
from imgseg.comparison.report.page import render
from imgseg.comparison.sweep import Sweep
from imgseg.comparison.verdict import figures, ranking_score
from imgseg.labels.overlays import SPARSE
from imgseg.labels.pictures import Thumbnails
from imgseg.labels.segments import boundaries
from imgseg.metrics.table import SCORES
from imgseg.runtime.arrays import Array
from imgseg.segmentation.pipeline import Result, Study
from imgseg.segmentation.settings import Setting

MOST_CARDS = 300  # Of some 100 kB each.
_SIDE = 320
_YELLOW = (255, 230, 0)
_ENDLESS = 1e300  # JSON has no infinity.


class Card(NamedTuple):
    """One image in the gallery. The pictures are data addresses."""

    picture: str
    shape: float  # Width over height.
    truth: str | None
    lines: list[str]  # For each row.


def sweep_for_gallery(study: Study, sweep: Sweep) -> tuple[list[Trial], Card]:
    small = Thumbnails(study.image, _SIDE)
    picture = PIL.Image.fromarray(small.picture(study.image.pixels))
    address = _address(picture, "webp", lossless=True, quality=20, method=1)
    truth = None if study.truth is None else _lines(small.labels(study.truth.labels))
    card = Card(address, min(max(picture.width / picture.height, 0.6), 3), truth, [])

    def observe(_: Setting, result: Result) -> None:
        card.lines.append(_lines(small.labels(result.plan.segmentation().labels)))

    return sweep.run(study, observe), card


class FolderPage:
    def __init__(self, goal: Goal) -> None:
        self._goal = goal
        self._images: list[tuple[Card, Sequence[Row]]] = []

    def add(self, card: Card, rows: Sequence[Row]) -> None:
        """In a full gallery, the image that does best makes way."""
        self._images.append((card, rows))
        if len(self._images) > MOST_CARDS:
            key = self._order(rows)
            bests = [
                max(merit(row, key) for row in each if row["recommended"])
                for _, each in self._images
            ]
            del self._images[bests.index(max(bests))]

    def render(self, title: str, trials: Sequence[Trial], own_bests: Sequence[Row]) -> bytes:
        means = [trial.row for trial in trials]
        first, count = self._order(means), means[0]["done"]
        keys = [
            key for key in dict.fromkeys([first, *RANKABLE]) if key in SCORES and key in means[0]
        ]
        orders = {key: f"{SCORES[key].heading}, worst first" for key in keys}
        orders |= {"segments": "segments, most first", "name": "name"}
        rows = [
            {
                "setting": row["setting"],
                "method": row["method"],
                "command": row["command"] and printable(row["command"]),
                "is_own_best": not row["command"],
            }
            for row in (*means, *own_bests)
        ]
        images = [
            [_entry(row, lines, first, keys) for row, lines in zip(each, card.lines, strict=True)]
            for card, each in self._images
        ]
        remarks = ["The pictures are reduced. To see every pixel, write a report on one image."]
        if count > len(images):
            remarks.append(f"These are the {len(images):,} worst of {count:,}, each at its best.")
        return render(
            "folder",
            trials,
            self._goal,
            own_bests,
            {"rows": rows, "images": images, "order": first},
            title=printable(title),
            subtitle=f"{means[0]['failed']:,} failed" if means[0]["failed"] else "",
            cards=[
                card._asdict() | {"name": printable(each[0]["input"])}
                for card, each in self._images
            ],
            orders=orders,
            remarks=remarks,
        )

    def _order(self, rows: Sequence[Row]) -> str:
        return ranking_score(rows, self._goal) or "psnr"


def _entry(row: Row, lines: str, first: str, keys: Sequence[str]) -> dict[str, Any]:
    merits = {key: min(max(merit(row, key), -_ENDLESS), _ENDLESS) for key in (*keys, "segments")}
    return {
        **{key: row[key] for key in ("setting", "method", "recommended")},
        "command": printable(row["command"]),
        "figures": figures(row, first, "segments", "psnr"),
        "merits": merits,
        "lines": lines,
    }


def _lines(labels: Array) -> str:
    """Outlines on nothing, which are fainter where there are many."""
    lines = boundaries(labels)
    picture = PIL.Image.fromarray(lines.view(np.uint8))
    picture.putpalette([0, 0, 0, 0, *_YELLOW, 255 if lines.mean() < 3 * SPARSE else 110], "RGBA")
    return _address(picture, "png")


def _address(picture: PIL.Image.Image, file_format: str, **options: Any) -> str:
    file = io.BytesIO()
    picture.save(file, file_format, **options)
    return f"data:image/{file_format};base64,{base64.b64encode(file.getvalue()).decode()}"
