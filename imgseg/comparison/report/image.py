"""The report on one image: a viewer that shows any result of the sweep, pixel for pixel.

The page embeds the image's samples once. A quad-tree result needs only its parameters, because the
page's script builds the tree itself. Any other result is stored as labels and their colours.
"""

import base64
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgseg.batch.figures import heat_colours
from imgseg.batch.text import printable
from imgseg.comparison.charts import SilhouettePlot
from imgseg.comparison.disagreement import OUTCOME_COLOURS, disagreement_of
from imgseg.comparison.palettes import Compressed
from imgseg.comparison.ranking import describe_scores, headline
from imgseg.comparison.report.page import copyable, render_report
from imgseg.comparison.sweep import Sweep
from imgseg.comparison.thumbnails import as_hex, viewing_limits
from imgseg.comparison.trials import Trial, count_valid, table_rows, traits_of
from imgseg.core.image import Image
from imgseg.core.label_map import is_among, is_void
from imgseg.features.histogram import distinct_colours
from imgseg.features.value_range import display_range
from imgseg.io.colour import white_level
from imgseg.io.label_maps import label_colours
from imgseg.io.png.writing import libdeflate
from imgseg.labels.segments import relabel_sequential
from imgseg.metrics.fidelity import fidelity
from imgseg.runtime.arrays import Array
from imgseg.segmentation.pipeline import Pipeline, Result
from imgseg.segmentation.quadtree import parse_threshold

# A larger image is subsampled, because a browser needs 30 or more bytes of memory for each pixel.
MAX_PAGE_PIXELS = 25_000_000
MAX_PAGE_BYTES = 100_000_000
# It is subsampled to this fraction of those limits, since all its results must then be stored.
_SUBSAMPLED_FRACTION = 1 / 6
_THRESHOLD_PLACEHOLDER = "@threshold@"  # A shell command leaves this text unquoted.
_VIEWS = {"mean": "Mean colours", "segments": "Segments", "outlines": "Outlines", "error": "Error"}
_PALETTE_VIEWS = {"mean": "Compressed", "error": "Error"}

_DEFLATE_LEVEL = 6
_SAMPLE_BYTES = 1 << 18  # The delta filter for a large array is chosen on three runs of this size.
_MAX_PALETTE = 256  # An array with at most this many colours is packed as indices into a palette.


class ImagePage:
    """Collects the results of a sweep over one image, and renders them as a page."""

    def __init__(self, pipeline: Pipeline, sweep: Sweep) -> None:
        self._pipeline, self._sweep, image = pipeline, sweep, pipeline.image
        pixels, size = image.height * image.width, image.samples.nbytes
        excess = max(pixels / MAX_PAGE_PIXELS, size / MAX_PAGE_BYTES)
        self._step = 1 if excess <= 1 else math.ceil(math.sqrt(excess / _SUBSAMPLED_FRACTION))
        self._results: dict[str, dict[str, Any]] = {}
        self._percentages: dict[str, float] = {}  # How the script converts a threshold such as 5%.

    def add(self, result: Result, silhouettes: SilhouettePlot | None) -> None:
        has_leaves = traits_of(result.setting.method.name).has_leaves
        if isinstance(result, Compressed):
            entry = {"labels": self._packed_palette_image(result)}
        elif has_leaves and self._step == 1 and not result.is_postprocessed:
            entry = {"quadtree": self._quadtree_parameters(result)}
            span, limit = result.prepared.in_sample_units("100%"), result.prepared.limit("100%")
            tolerance = min(limit, np.finfo(float).max) / span if span else 1
            self._percentages = {"span": span, "tolerance": tolerance}
        else:
            entry = {"labels": self._packed_result(result)}
        if disagreement := disagreement_of(self._pipeline, result):
            outcomes = _pack_labels(self._subsampled(disagreement.outcomes), len(OUTCOME_COLOURS))
            entry["disagreement"] = {"outcomes": outcomes, **disagreement.captions()}
        if silhouettes:
            clusters = [cluster._asdict() for cluster in silhouettes.clusters]
            entry["silhouettes"] = {"clusters": clusters, "mean": silhouettes.mean}
        self._results[result.setting.name] = entry

    def render(self, title: str, trials: Sequence[Trial]) -> bytes:
        """Return the HTML page. Each trial's result must already have been passed to `add`."""
        image, goal, truths = self._pipeline.image, self._sweep.goal, self._packed_truths()
        key = goal.deciding_score([row for _, row in trials])
        valid_pixels = count_valid(image)
        rows = [
            {
                "setting": row["setting"],
                "command": copyable(row["command"], row["setting"]),
                "scores": describe_scores(
                    row, *headline(row, key), "largest_error", "pixels_per_block"
                ),
                **self._results[row["setting"]],
            }
            for row in table_rows([row for _, row in trials], valid_pixels)
        ]
        traits = [traits_of(row["method"]) for _, row in trials]
        views = _PALETTE_VIEWS if traits[0].compresses else _VIEWS
        view, *other_views = {each.first_view for each in traits}
        view = "segments" if truths else "mean" if other_views else view
        if any("disagreement" in row for row in rows):
            view, views = "disagreement", views | {"disagreement": "Disagreement"}
        data = {
            "picture": _pack_picture(image, self._step),
            "truths": truths,
            "rows": rows,
            "view": view,
            "percentages": self._percentages,
            "valid_pixels": valid_pixels,
            "outcome_colours": "".join(OUTCOME_COLOURS),
            "wipe": 0 if truths else 50,
            "heat": heat_colours(64).tobytes().hex(),
            "tints": label_colours()[1:].tobytes().hex(),
        }
        return render_report(
            "image.html",
            ["picture.js", "layers.js", "viewer.js", "quadtree.js", "image.js"],
            trials,
            goal,
            data,
            valid_pixels,
            title=printable(title),
            subtitle=f"{image.width:,} × {image.height:,}",
            views=views,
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
        number, is_percentage = parse_threshold(values["threshold"])
        return {
            "threshold": repr(number).removesuffix(".0") + "%" * is_percentage,
            "min_block": int(values["min_block"]),
            "max_block": int(values.get("max_block", 0)) or None,
            "setting": blank.name.split(_THRESHOLD_PLACEHOLDER),
            "command": copyable(command, blank.name).split(_THRESHOLD_PLACEHOLDER),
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
            "labels": _pack_labels(labels, found.n_segments),
            "means": _pack_samples(means[np.newaxis]),
            "largestError": result.row["largest_error"],
        }

    def _packed_palette_image(self, result: Compressed) -> dict[str, Any]:
        """Pack a palette image for the page as a label map, with one label for each colour."""
        colours, _, indices = distinct_colours(self._subsampled(result.pixels))
        return {
            "labels": _pack_labels(indices, len(colours) - 1),
            "means": _pack_samples(colours[np.newaxis]),
            "largestError": fidelity(result.image, result.pixels).largest_error,
            "isPalette": True,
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
            packed = _pack_labels(numbers, unscored)
            truths.append({"labels": packed, "names": [0, *names.tolist()], "unscored": unscored})
        return truths

    def _remarks(self) -> list[str]:
        """Sentences that tell the reader how the picture on the page differs from the file."""
        image, remarks = self._pipeline.image, []
        black, white = viewing_limits(image)
        if self._step > 1:
            remarks.append(
                f"The image is too large for a page, so this shows one pixel in {self._step} each "
                "way. The pixels shown are exact, and the scores cover the whole image."
            )
        if (black, white) != (0, white_level(image.samples.dtype)):
            remarks.append(
                f"The contrast is stretched from {black:g} (black) to {white:g} (white)."
            )
        if image.bands > 3:
            remarks.append(
                f"The first 3 of {image.bands} bands are shown, but errors cover them all."
            )
        return remarks


# Packing arrays into the page.


def _pack_picture(image: Image, step: int) -> dict[str, Any]:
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
        "samples": _pack_samples(samples),
        "valid": None if valid is None else _pack_labels(valid, 1),
    }


def _pack_samples(samples: Array) -> dict[str, Any]:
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


def _pack_labels(labels: Array, highest: int) -> dict[str, Any]:
    """Compress a label map as `_pack_samples` does, in the smallest type that holds `highest`."""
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
