"""The report on several images: their mean scores, and a gallery that starts with the worst."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from imgseg.batch.jobs import Row
from imgseg.batch.text import printable
from imgseg.comparison.disagreement import disagreement_of
from imgseg.comparison.palettes import reconstruction
from imgseg.comparison.ranking import RANKABLE, Goal, describe_scores, headline, utility
from imgseg.comparison.report.page import copyable, render_report
from imgseg.comparison.sweep import Sweep
from imgseg.comparison.thumbnails import LARGEST_SHOWN_ERROR, Thumbnailer, as_hex, error_colours
from imgseg.comparison.trials import Trial, cost_of
from imgseg.metrics.families import SCORES
from imgseg.runtime.arrays import Array
from imgseg.segmentation.pipeline import Pipeline, Result

MAX_CARDS = 300
# All the thumbnails of one view, such as "Error", share this many pixels. The longer side of each
# still stays between the two limits below.
_GALLERY_PIXELS = 40_000_000
_MIN_SIDE, _MAX_SIDE = 320, 1024
_JSON_INFINITY = 1e300  # This stands in for infinity, which JSON cannot hold.
_VIEWS = {
    "result": "Result",
    "mean": "Mean colours",
    "error": "Error",
    "disagreement": "Disagreement",
}
_COST_ORDERS = {"segments": "segments, most first", "bytes_out": "bytes, most first"}


class GalleryCard(NamedTuple):
    """The pictures of one image in the gallery, as data URLs."""

    reference: str  # The original, with the outlines of any ground truth.
    reference_name: str
    aspect_ratio: float  # The width of a picture's frame over its height.
    # For each row of the sweep, this has the `pictures` by view, and any `disagreement` captions.
    results: list[dict[str, Any]]


def sweep_with_card(
    sweep: Sweep, pipeline: Pipeline, images: int
) -> tuple[list[Trial], GalleryCard]:
    """Try every setting on one image, and return the ranked trials and their thumbnails.

    `images` is the number of images in the whole run, which decides the thumbnails' size.
    """
    image, truth = pipeline.image, pipeline.truth
    side = math.isqrt(_GALLERY_PIXELS // (min(images, MAX_CARDS) * len(sweep.settings)))
    thumbnailer = Thumbnailer(image, min(max(side, _MIN_SIDE), _MAX_SIDE))
    reference = thumbnailer.original if truth is None else thumbnailer.outlined(truth.labels)
    card = GalleryCard(
        reference=_data_url(reference),
        reference_name="Original" if truth is None else "Truth",
        aspect_ratio=min(max(image.width / image.height, 0.8), 3),
        results=[],
    )

    def add_result(result: Result) -> None:
        pictures = {"result": thumbnailer.result(result), "error": thumbnailer.error(result)}
        means = thumbnailer.picture(reconstruction(result))
        if not np.array_equal(means, pictures["result"]):
            pictures["mean"] = means
        entry = {}
        if disagreement := disagreement_of(pipeline, result):
            pictures["disagreement"] = thumbnailer.disagreement(result, disagreement.outcomes)
            entry["disagreement"] = disagreement.captions()
        urls = {view: _data_url(picture, view) for view, picture in pictures.items()}
        card.results.append(entry | {"pictures": urls})

    return sweep.run(pipeline, add_result), card


class FolderPage:
    """Collects the thumbnails and scores of several images, and renders them as an HTML page."""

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

    def render(
        self,
        title: str,
        trials: Sequence[Trial],
        best_per_image: Sequence[Row],
        valid_pixels: float,
    ) -> bytes:
        """Return the HTML page. `trials` holds each setting's mean scores, ranked.

        `best_per_image` holds each method's means when every image gets its own best setting, and
        `valid_pixels` is the mean number of pixels that were segmented in an image.
        """
        means = [trial.row for trial in trials]
        sort_key, done, failed = (
            self._sort_key(self._images[0][1]),
            means[0]["done"],
            means[0]["failed"],
        )
        candidates = dict.fromkeys([sort_key, *RANKABLE])
        scores = [key for key in candidates if key in SCORES and key in means[0]]
        orders = {key: f"{SCORES[key].heading}, worst first" for key in scores}
        cost = cost_of(means[0])
        orders |= {cost: _COST_ORDERS[cost], "name": "name"}
        rows = [
            {
                "setting": row["setting"],
                "method": row["method"],
                "command": row["command"] and copyable(row["command"], row["setting"]),
                "is_best_per_image": not row["command"],
            }
            for row in (*means, *best_per_image)
        ]
        cards, images = [], []
        for card, image_rows in self._images:
            cards.append(card._asdict() | {"name": printable(image_rows[0]["input"])})
            pairs = zip(image_rows, card.results, strict=True)
            images.append([_trial_data(row, sort_key, [*scores, cost]) | own for row, own in pairs])
        drawn = {view for image in images for trial in image for view in trial["pictures"]}
        remarks = [
            "Click an image to enlarge it. These previews are reduced and compressed, so write a "
            "report on a single image to see its exact pixels."
        ]
        if done > len(images):
            remarks.append(
                f"The gallery shows the {len(images):,} worst of {done:,} images, judging each by "
                "its own best setting."
            )
        view = "disagreement" if "disagreement" in drawn else "result"
        data = {"rows": rows, "images": images, "order": sort_key, "view": view}
        return render_report(
            "folder.html",
            ["folder.js"],
            trials,
            self._goal,
            data | {"error_legend": _error_legend()},
            valid_pixels,
            best_per_image,
            title=printable(title),
            subtitle=f"{failed:,} failed" if failed else "",
            cards=cards,
            orders=orders,
            views={view: name for view, name in _VIEWS.items() if view in drawn},
            remarks=remarks,
        )

    def _sort_key(self, rows: Sequence[Row]) -> str:
        """Choose the score that orders the gallery, given the results of any one image."""
        return self._goal.deciding_score(rows) or "psnr"


def _trial_data(row: Row, sort_key: str, keys: Sequence[str]) -> dict[str, Any]:
    """What folder.js needs to show one result on a card, and to sort the cards by any of `keys`."""
    utilities = {key: min(max(utility(row, key), -_JSON_INFINITY), _JSON_INFINITY) for key in keys}
    return {
        **{key: row[key] for key in ("setting", "method", "recommended")},
        "command": copyable(row["command"], row["setting"]),
        "scores": describe_scores(row, sort_key, *headline(row, None)),
        "utilities": utilities,
    }


def _error_legend() -> list[tuple[str, str]]:
    """Colours of the error view, each with its error as a percentage of the value range."""
    fractions = np.linspace(0, 1, 6) ** 2 * LARGEST_SHOWN_ERROR
    texts = [f"{fraction:.0%}" for fraction in fractions]
    texts[-1] += " of the value range or more"
    return list(zip(as_hex(error_colours(fractions)), texts, strict=True))


def _data_url(picture: Array, view: str = "result") -> str:
    """A picture as WebP. It is lossy, to keep the gallery small, unless it will be magnified."""
    file, is_small = io.BytesIO(), max(picture.shape) <= _MIN_SIDE // 2
    quality = 20 if view == "error" else 70  # An error map is noisy, and costly to keep exact.
    PIL.Image.fromarray(picture).save(file, "webp", lossless=is_small, quality=quality, method=0)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
