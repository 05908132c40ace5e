"""The trials of a sweep, and the table of what `compare` does differently for each method.

A trial is one setting with its row of scores. Trials that differ in a single numeric option form
a series, which is drawn as one curve.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from imgseg.batch.figures import COLOURS
from imgseg.batch.jobs import Row
from imgseg.core.image import Image
from imgseg.runtime.options import Option
from imgseg.segmentation.pipeline import Setting, options_of

AUTO_POSITION = -math.inf  # The value "auto" has no place on an axis, and sorts before all others.


class MethodTraits(NamedTuple):
    """How `compare` treats one method. A method that has no row in the table gets the defaults."""

    # Whether the result is a compressed file, which `compress` reproduces, or a segmentation.
    compresses: bool = False
    # The key of a result's size, which is traded against its quality. Ties go to the smaller one.
    cost: str = "segments"
    # The option that asks directly for a number of segments.
    count_option: str | None = None
    # Options that exclude each other, so their values are tried in turn instead of being combined.
    alternatives: tuple[str, ...] = ()
    # Whether values that the user gives for the alternatives are combined after all.
    combines_alternatives: bool = False
    # The score that ranks a sweep against a ground truth, in place of the adjusted Rand index.
    truth_score: str | None = None
    # The score that ranks the method's own settings when there is no ground truth and no limit.
    internal_score: str | None = None
    # If this is set, the cheapest setting whose internal score reaches it is recommended.
    good_enough: float | None = None
    # With no score to go by, the setting that has this option at "auto" is recommended, for the
    # reason given. Otherwise the knee of PSNR against segments decides.
    prefers_auto: tuple[str, str] | None = None
    # A warning to print whenever the method's silhouette is shown.
    silhouette_note: str | None = None
    # Whether segments are clusters around centres, which have an inertia and a silhouette plot.
    has_centres: bool = False
    # Whether segments are the leaves of a quad-tree. Its threshold can then be searched for, many
    # thresholds can be scored in one pass, and the report can recompute any threshold itself.
    has_leaves: bool = False
    # The view that the report opens on, if there is no ground truth.
    first_view: str = "mean"


_TRAITS = {
    "qtd": MethodTraits(
        has_leaves=True,
        silhouette_note="Do not choose a qtd threshold by the silhouette. It is low because many "
        "blocks have the same colour.",
    ),
    "kmeans": MethodTraits(count_option="k", internal_score="silhouette", has_centres=True),
    "merge": MethodTraits(count_option="k", alternatives=("k", "cut")),
    "objects": MethodTraits(
        alternatives=("diameter", "sensitivity"),
        combines_alternatives=True,
        truth_score="object_f1",
        prefers_auto=(
            "diameter",
            "it measures the objects' size from the picture itself",
        ),
        first_view="segments",
    ),
    # The authors of SSIMULACRA2 call a score of 70 "high quality".
    "palette": MethodTraits(
        compresses=True, cost="bytes_out", internal_score="quality", good_enough=70
    ),
}


def traits_of(method: str) -> MethodTraits:
    return _TRAITS.get(method, MethodTraits())


def cost_of(row: Row) -> str:
    """Return the key of a result's size, or cost: "segments" or "bytes_out"."""
    return traits_of(row["method"]).cost


def table_rows(rows: Sequence[Row], valid_pixels: float) -> list[Row]:
    """Copy results for display in a table.

    A quad-tree's row gains its pixels per block. The input's size, which never varies, is dropped.
    `valid_pixels` is the number of pixels that were segmented, or its mean over several images.
    """
    copies = [{key: row[key] for key in row if key != "bytes_in"} for row in rows]
    for row in copies:
        if traits_of(row["method"]).has_leaves and row["segments"]:
            row["pixels_per_block"] = valid_pixels / row["segments"]
    return copies


def count_valid(image: Image) -> int:
    """The number of pixels that are segmented, which leaves out masked and transparent ones."""
    return image.height * image.width if image.valid is None else int(image.valid.sum())


class Trial(NamedTuple):
    """A setting, with its scores on one image or its mean scores over several."""

    setting: Setting
    row: Row


class Series(NamedTuple):
    """Trials of one method that differ only in the value of one numeric option."""

    name: str
    method: str
    colour: str
    axis: Option | None  # The option that varies, or None for a trial that stands alone.
    unit: str  # A suffix for the title of the axis.
    points: list[tuple[float, int]]  # Each trial's position on the axis and its index, ascending.

    @property
    def varies_count(self) -> bool:
        """Whether the option that varies is the number of segments itself."""
        return self.axis is not None and self.axis.name == traits_of(self.method).count_option


def series_of(trials: Sequence[Trial]) -> list[Series]:
    """Group trials into curves, along each of which only one numeric option varies.

    If several numeric options vary, the method's last one is the x axis.
    """
    values = {
        (setting.method.name, option, setting.given[option])
        for setting, _ in trials
        for option in setting.named
    }
    value_counts = Counter((method, option) for method, option, _ in values)
    groups = defaultdict(list)
    for index, (setting, _) in enumerate(trials):
        method = setting.method
        varied = [option for option in setting.named if value_counts[method.name, option] > 1]
        numeric = [each for each in options_of(method) if each.name in varied and not each.choices]
        axis = numeric[-1] if numeric else None
        others = tuple(option for option in varied if not axis or option != axis.name)
        groups[setting._replace(named=others).name, method.name, axis].append(index)

    name_counts = Counter(name for name, _, _ in groups)
    series = []
    for ((name, method_name, axis), indices), colour in zip(groups.items(), cycle(COLOURS)):
        unit, positions = _positions([trials[index] for index in indices], axis)
        if axis and name_counts[name] > 1:
            name += f" {axis.flags[0]}"
        points = sorted(zip(positions, indices, strict=True))
        series.append(Series(name, method_name, colour, axis, unit, points))
    return series


def display_order(trials: Sequence[Trial]) -> list[Trial]:
    """Sort ranked trials for display, with the winner's method first and each series ascending."""
    winners = {row["method"] for _, row in trials if row["winner"]}
    series = sorted(series_of(trials), key=lambda each: each.method not in winners)
    return [trials[index] for each in series for _, index in each.points]


def _positions(trials: Sequence[Trial], axis: Option | None) -> tuple[str, list[float]]:
    """The unit of an axis, and the position of each trial on it.

    Percentages are kept if all the values are percentages. Otherwise the number in a trial's row
    is preferred to the text that was typed, because the row has it in absolute units.
    """
    if axis is None:
        return "", [AUTO_POSITION] * len(trials)
    texts = [str(setting.given[axis.name]).strip() for setting, _ in trials]
    if all(text.endswith("%") for text in texts):
        return " (%)", [float(text[:-1]) for text in texts]
    return "", [
        AUTO_POSITION if text == "auto" else float(row.get(axis.name, text))
        for text, (_, row) in zip(texts, trials, strict=True)
    ]
