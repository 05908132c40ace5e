"""The report on several images: their mean scores, and a gallery that starts with the worst."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from imgseg.batch.jobs import Row
from imgseg.batch.text import printable
from imgseg.comparison.ranking import COST, RANKABLE, Goal, describe_scores, utility
from imgseg.comparison.report.page import render_report
from imgseg.comparison.sweep import Sweep
from imgseg.comparison.thumbnails import Thumbnailer
from imgseg.comparison.trials import Trial
from imgseg.labels.overlays import SPARSE_LINES
from imgseg.labels.segments import boundaries
from imgseg.metrics.families import SCORES
from imgseg.runtime.arrays import Array
from imgseg.segmentation.pipeline import Pipeline, Result

MAX_CARDS = 300  # Each card adds about 100 kB to the page.
_CARD_SIDE = 320  # The longest side of a card's picture, in pixels.
_YELLOW = (255, 230, 0)
_JSON_INFINITY = 1e300  # This stands in for infinity, which JSON cannot hold.


class GalleryCard(NamedTuple):
    """The pictures of one image in the gallery, as data URLs."""

    picture: str
    aspect_ratio: float  # The card's width over its height.
    truth: str | None  # The outlines of the ground truth.
    outlines: list[str]  # The outlines of each result, in the order of the sweep's rows.


def sweep_with_card(sweep: Sweep, pipeline: Pipeline) -> tuple[list[Trial], GalleryCard]:
    """Run a sweep on one image, and draw that image's card along the way."""
    thumbnailer, truth = Thumbnailer(pipeline.image, _CARD_SIDE), pipeline.truth
    picture = PIL.Image.fromarray(thumbnailer.picture(pipeline.image.pixels))
    card = GalleryCard(
        picture=_data_url(picture, "webp", lossless=True, quality=20, method=1),
        aspect_ratio=min(max(picture.width / picture.height, 0.6), 3),
        truth=None if truth is None else _outlines_url(thumbnailer.labels(truth.labels)),
        outlines=[],
    )

    def add_outlines(result: Result) -> None:
        card.outlines.append(_outlines_url(thumbnailer.labels(result.segmentation.labels)))

    return sweep.run(pipeline, add_outlines), card


class FolderPage:
    """Collects the cards and rows of several images, and renders them as a page."""

    def __init__(self, goal: Goal) -> None:
        self._goal = goal
        self._images: list[tuple[GalleryCard, Sequence[Row]]] = []

    def add(self, card: GalleryCard, rows: Sequence[Row]) -> None:
        """Add an image. If the gallery is then over its limit, drop the best-scoring image."""
        self._images.append((card, rows))
        if len(self._images) > MAX_CARDS:
            key = self._sort_key(rows)
            best_scores = [
                max(utility(row, key) for row in image_rows if row["recommended"])
                for _, image_rows in self._images
            ]
            del self._images[best_scores.index(max(best_scores))]

    def render(self, title: str, trials: Sequence[Trial], best_per_image: Sequence[Row]) -> bytes:
        """The page for ranked trials of mean scores, and for the means of each image's best."""
        means = [trial.row for trial in trials]
        sort_key, done, failed = self._sort_key(means), means[0]["done"], means[0]["failed"]
        candidates = dict.fromkeys([sort_key, *RANKABLE])
        scores = [key for key in candidates if key in SCORES and key in means[0]]
        orders = {key: f"{SCORES[key].heading}, worst first" for key in scores}
        orders |= {COST: f"{COST}, most first", "name": "name"}
        rows = [
            {
                "setting": row["setting"],
                "method": row["method"],
                "command": row["command"] and printable(row["command"]),
                "is_best_per_image": not row["command"],
            }
            for row in (*means, *best_per_image)
        ]
        cards, images = [], []
        for card, image_rows in self._images:
            cards.append(card._asdict() | {"name": printable(image_rows[0]["input"])})
            pairs = zip(image_rows, card.outlines, strict=True)
            images.append([_trial_data(row, url, sort_key, [*scores, COST]) for row, url in pairs])
        remarks = ["The pictures are reduced. To see every pixel, write a report on one image."]
        if done > len(images):
            remarks.append(f"These are the {len(images):,} worst of {done:,}, each at its best.")
        return render_report(
            "folder.html",
            ["folder.js"],
            trials,
            self._goal,
            {"rows": rows, "images": images, "order": sort_key},
            best_per_image,
            title=printable(title),
            subtitle=f"{failed:,} failed" if failed else "",
            cards=cards,
            orders=orders,
            remarks=remarks,
        )

    def _sort_key(self, rows: Sequence[Row]) -> str:
        return self._goal.deciding_score(rows) or "psnr"


def _trial_data(row: Row, outlines: str, sort_key: str, keys: Sequence[str]) -> dict[str, Any]:
    """What folder.js needs to show one result on a card, and to sort the cards by any of `keys`."""
    utilities = {key: min(max(utility(row, key), -_JSON_INFINITY), _JSON_INFINITY) for key in keys}
    return {
        **{key: row[key] for key in ("setting", "method", "recommended")},
        "command": printable(row["command"]),
        "scores": describe_scores(row, sort_key, COST, "psnr"),
        "utilities": utilities,
        "outlines": outlines,
    }


def _outlines_url(labels: Array) -> str:
    """A transparent PNG of the boundaries between labels. Dense boundaries are drawn fainter."""
    lines = boundaries(labels)
    picture = PIL.Image.fromarray(lines.view(np.uint8))
    picture.putpalette(
        [0, 0, 0, 0, *_YELLOW, 255 if lines.mean() < 3 * SPARSE_LINES else 110], "RGBA"
    )
    return _data_url(picture, "png")


def _data_url(picture: PIL.Image.Image, file_format: str, **options: Any) -> str:
    file = io.BytesIO()
    picture.save(file, file_format, **options)
    return f"data:image/{file_format};base64,{base64.b64encode(file.getvalue()).decode()}"
