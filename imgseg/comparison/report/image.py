"""The page for one image. It holds the samples once, and each result in the least that gives it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgseg.batch.text import printable
from imgseg.comparison.ranking import Trial
from imgseg.comparison.report.packing import pack, pack_labels
from imgseg.comparison.report.page import render
from imgseg.comparison.silhouettes import SilhouettePlot
from imgseg.comparison.sweep import Sweep
from imgseg.comparison.verdict import figures, ranking_score
from imgseg.core.label_map import is_among, is_void
from imgseg.features.value_range import display_range
from imgseg.io.colour import white_level
from imgseg.io.labels import label_colours
from imgseg.labels.pictures import as_hex, heat_colours, viewing_limits
from imgseg.labels.segments import renumbered
from imgseg.runtime.arrays import Array
from imgseg.segmentation.pipeline import Result, Study
from imgseg.segmentation.quadtree_method import QTD
from imgseg.segmentation.result import Segmentation
from imgseg.segmentation.settings import Setting

# A browser needs some 30 bytes for each pixel, and more for deep samples.
MOST_PIXELS, MOST_BYTES = 25_000_000, 100_000_000
_REDUCED_SHARE = 1 / 6  # Of those limits, since every result of a reduced picture is stored.
_ANY_THRESHOLD = "@threshold@"  # Needs no quotes.
_VIEWS = {"mean": "Mean colours", "segments": "Segments", "outlines": "Outlines", "error": "Error"}


class ImagePage:
    def __init__(self, study: Study, sweep: Sweep) -> None:
        self._study, self._sweep, image = study, sweep, study.image
        excess = max(image.height * image.width / MOST_PIXELS, image.samples.nbytes / MOST_BYTES)
        self._step = 1 if excess <= 1 else math.ceil(math.sqrt(excess / _REDUCED_SHARE))
        self._valid = None if image.valid is None else self._reduced(image.valid)
        self._results: dict[str, dict[str, Any]] = {}

    def add(self, setting: Setting, result: Result, silhouettes: SilhouettePlot | None) -> None:
        values, entry = result.plan.values, {}
        is_tidied = values["connected"] or values["min_area"] > 1
        if setting.method.name == QTD.name and self._step == 1 and not is_tidied:
            entry["blocks"] = self._blocks(setting, result)
        else:
            entry["labels"] = self._labels(result.plan.segmentation(), result.row["largest_error"])
        if silhouettes:
            clusters = [band._asdict() for band in silhouettes.clusters]
            entry["silhouettes"] = {"clusters": clusters, "mean": silhouettes.mean}
        self._results[setting.name] = entry

    def render(self, title: str, trials: Sequence[Trial]) -> bytes:
        image, goal, truths = self._study.image, self._sweep.goal, self._truths()
        key, limits = ranking_score([row for _, row in trials], goal), viewing_limits(image)
        rows = [
            {
                "setting": row["setting"],
                "method": row["method"],
                "command": printable(row["command"]),
                "figures": figures(row, "segments", "psnr", "largest_error", key),
                **self._results[row["setting"]],
            }
            for _, row in trials
        ]
        has_objects = all(row["method"] == "objects" for row in rows)
        data = {
            "picture": self._picture(*limits),
            "truths": truths,
            "rows": rows,
            "view": "segments" if truths or has_objects else "mean",
            "wipe": 0 if truths else 50,
            "heat": heat_colours(64).tobytes().hex(),
            "tints": label_colours()[1:].tobytes().hex(),
        }
        return render(
            "image",
            trials,
            goal,
            [],
            data,
            title=printable(title),
            subtitle=f"{image.width:,} × {image.height:,}",
            views=_VIEWS,
            heat=", ".join(as_hex(heat_colours(5))),
            remarks=self._remarks(*limits),
        )

    def _reduced(self, array: Array) -> Array:
        return array[:: self._step, :: self._step]

    def _picture(self, black: float, white: float) -> dict[str, Any]:
        image, valid = self._study.image, self._valid
        samples = self._reduced(image.samples)
        if valid is not None:  # What is left out is not passed on with the page.
            samples = np.where(valid[..., np.newaxis], samples, 0)
        height, width, channels = samples.shape
        return {
            **{"width": width, "height": height, "channels": channels, "bands": image.bands},
            **{"black": black, "white": white, "opaque": white_level(samples.dtype)},
            "peak": float(np.ptp(display_range(image))),
            "whole": samples.dtype.kind != "f",
            "step": self._step,
            "samples": pack(samples),
            "valid": None if valid is None else pack_labels(valid, 1),
        }

    def _blocks(self, setting: Setting, result: Result) -> dict[str, Any]:
        """What the page's own quad-tree needs. The texts are in parts, to go around a threshold."""
        values, pyramid = result.plan.values, result.plan.reused
        blank = setting.at(threshold=_ANY_THRESHOLD)
        command = self._sweep.invocation.command(blank, blank.values)
        return {
            "threshold": result.row["threshold"],
            "limit": min(pyramid.limit(values["threshold"]), np.finfo(float).max),
            "min_block": int(values["min_block"]),
            "max_block": int(values.get("max_block", 0)) or None,
            "setting": blank.name.split(_ANY_THRESHOLD),
            "command": printable(command).split(_ANY_THRESHOLD),
        }

    def _labels(self, found: Segmentation, largest_error: float) -> dict[str, Any]:
        samples, labels = self._study.image.samples, self._reduced(found.labels)
        mean = self._reduced(found.mean_image().reshape(samples.shape))
        means = np.zeros((found.n_segments + 1, samples.shape[2]), samples.dtype)
        if self._valid is None:
            means[labels] = mean
        else:
            means[labels[self._valid]] = mean[self._valid]
        packed = pack_labels(labels, found.n_segments)
        return {"labels": packed, "means": pack(means[np.newaxis]), "largest": largest_error}

    def _truths(self) -> list[dict[str, Any]]:
        if self._study.truth is None:
            return []
        stack, truths = self._study.truth.labels, []
        for labels in map(self._reduced, stack.reshape(-1, *stack.shape[-2:])):
            numbers, names = renumbered(labels)
            unscored = len(names) + 1
            numbers[is_void(labels) | is_among(labels, self._study.scoring.ignore)] = unscored
            packed = pack_labels(numbers, unscored)
            truths.append({"labels": packed, "names": [0, *names.tolist()], "unscored": unscored})
        return truths

    def _remarks(self, black: float, white: float) -> list[str]:
        image, remarks = self._study.image, []
        if self._step > 1:
            remarks.append(
                f"The picture is too large for a page, which shows one pixel in {self._step} each "
                "way. Those pixels are exact, and the scores are of the whole picture."
            )
        if (black, white) != (0, white_level(image.samples.dtype)):
            remarks.append(f"The contrast is stretched: {black:g} is black and {white:g} white.")
        if image.bands > 3:
            remarks.append(f"The first 3 of {image.bands} bands show. Errors are over them all.")
        return remarks
