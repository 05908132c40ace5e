"""The report on one image: a viewer that shows any result of the sweep, pixel for pixel.

The page embeds the image's samples once. A quad-tree result needs only its parameters, because the
page's script builds the tree itself. Any other result is stored as labels and mean colours.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgseg.batch.figures import heat_colours
from imgseg.batch.text import printable
from imgseg.comparison.charts import SilhouettePlot
from imgseg.comparison.ranking import COST, describe_scores
from imgseg.comparison.report.page import (
    VIEWER_SCRIPTS,
    pack_labels,
    pack_picture,
    pack_samples,
    render_report,
)
from imgseg.comparison.sweep import Sweep
from imgseg.comparison.thumbnails import as_hex, viewing_limits
from imgseg.comparison.trials import Trial, traits_of
from imgseg.core.label_map import is_among, is_void
from imgseg.io.colour import white_level
from imgseg.io.label_maps import label_colours
from imgseg.labels.segments import relabel_sequential
from imgseg.runtime.arrays import Array
from imgseg.segmentation.pipeline import Pipeline, Result

# A larger image is subsampled, because a browser needs 30 or more bytes of memory for each pixel.
MAX_PAGE_PIXELS = 25_000_000
MAX_PAGE_BYTES = 100_000_000
# It is subsampled to this fraction of those limits, since all its results must then be stored.
_SUBSAMPLED_FRACTION = 1 / 6
_THRESHOLD_PLACEHOLDER = "@threshold@"  # A shell command leaves this text unquoted.
_VIEWS = {"mean": "Mean colours", "segments": "Segments", "outlines": "Outlines", "error": "Error"}


class ImagePage:
    """Collects the results of a sweep over one image, and renders them as a page."""

    def __init__(self, pipeline: Pipeline, sweep: Sweep) -> None:
        self._pipeline, self._sweep, image = pipeline, sweep, pipeline.image
        pixels, size = image.height * image.width, image.samples.nbytes
        excess = max(pixels / MAX_PAGE_PIXELS, size / MAX_PAGE_BYTES)
        self._step = 1 if excess <= 1 else math.ceil(math.sqrt(excess / _SUBSAMPLED_FRACTION))
        self._results: dict[str, dict[str, Any]] = {}

    def add(self, result: Result, silhouettes: SilhouettePlot | None) -> None:
        has_leaves = traits_of(result.setting.method.name).has_leaves
        if has_leaves and self._step == 1 and not result.is_postprocessed:
            entry = {"quadtree": self._quadtree_parameters(result)}
        else:
            entry = {"labels": self._packed_result(result)}
        if silhouettes:
            clusters = [cluster._asdict() for cluster in silhouettes.clusters]
            entry["silhouettes"] = {"clusters": clusters, "mean": silhouettes.mean}
        self._results[result.setting.name] = entry

    def render(self, title: str, trials: Sequence[Trial]) -> bytes:
        """The page for these ranked trials, whose results have all been added."""
        image, goal, truths = self._pipeline.image, self._sweep.goal, self._packed_truths()
        key = goal.deciding_score([row for _, row in trials])
        rows = [
            {
                "setting": row["setting"],
                "command": printable(row["command"]),
                "scores": describe_scores(row, COST, "psnr", "largest_error", key),
                **self._results[row["setting"]],
            }
            for _, row in trials
        ]
        view, *other_views = {traits_of(row["method"]).first_view for _, row in trials}
        data = {
            "picture": pack_picture(image, self._step),
            "truths": truths,
            "rows": rows,
            "view": "segments" if truths else "mean" if other_views else view,
            "wipe": 0 if truths else 50,
            "heat": heat_colours(64).tobytes().hex(),
            "tints": label_colours()[1:].tobytes().hex(),
        }
        return render_report(
            "image.html",
            [*VIEWER_SCRIPTS, "quadtree.js", "image.js"],
            trials,
            goal,
            data,
            title=printable(title),
            subtitle=f"{image.width:,} × {image.height:,}",
            views=_VIEWS,
            heat=", ".join(as_hex(heat_colours(5))),
            remarks=self._remarks(),
        )

    def _subsampled(self, array: Array) -> Array:
        return array[:: self._step, :: self._step]

    def _quadtree_parameters(self, result: Result) -> dict[str, Any]:
        """What quadtree.js needs to recompute a result, and to name it at any other threshold.

        The setting's name and command are split where the script will insert a threshold.
        """
        values, blank = result.values, result.setting.at(threshold=_THRESHOLD_PLACEHOLDER)
        command = self._sweep.template.command(blank, blank.values)
        return {
            "threshold": result.row["threshold"],
            "limit": min(result.prepared.limit(values["threshold"]), np.finfo(float).max),
            "min_block": int(values["min_block"]),
            "max_block": int(values.get("max_block", 0)) or None,
            "setting": blank.name.split(_THRESHOLD_PLACEHOLDER),
            "command": printable(command).split(_THRESHOLD_PLACEHOLDER),
        }

    def _packed_result(self, result: Result) -> dict[str, Any]:
        """A result's label map, and the mean colour of each label as `mean_image` paints it."""
        image, found = self._pipeline.image, result.segmentation
        labels = self._subsampled(found.labels)
        mean_image = self._subsampled(found.mean_image().reshape(image.samples.shape))
        valid = slice(None) if image.valid is None else self._subsampled(image.valid)
        means = np.zeros((found.n_segments + 1, image.channels), image.samples.dtype)
        means[labels[valid]] = mean_image[valid]
        return {
            "labels": pack_labels(labels, found.n_segments),
            "means": pack_samples(means[np.newaxis]),
            "largestError": result.row["largest_error"],
        }

    def _packed_truths(self) -> list[dict[str, Any]]:
        """Each ground truth, renumbered from 1, with one more number for its unscored pixels."""
        if self._pipeline.truth is None:
            return []
        stack, truths = self._pipeline.truth.labels, []
        for labels in map(self._subsampled, stack.reshape(-1, *stack.shape[-2:])):
            numbers, names = relabel_sequential(labels)
            unscored = len(names) + 1
            numbers[is_void(labels) | is_among(labels, self._pipeline.scoring.ignore)] = unscored
            packed = pack_labels(numbers, unscored)
            truths.append({"labels": packed, "names": [0, *names.tolist()], "unscored": unscored})
        return truths

    def _remarks(self) -> list[str]:
        """Sentences that tell the reader how the picture on the page differs from the file."""
        image, remarks = self._pipeline.image, []
        black, white = viewing_limits(image)
        if self._step > 1:
            remarks.append(
                f"The picture is too large for a page, which shows one pixel in {self._step} each "
                "way. Those pixels are exact, and the scores are of the whole picture."
            )
        if (black, white) != (0, white_level(image.samples.dtype)):
            remarks.append(f"The contrast is stretched: {black:g} is black and {white:g} white.")
        if image.bands > 3:
            remarks.append(f"Only the first 3 of {image.bands} bands are shown. Errors cover all.")
        return remarks
