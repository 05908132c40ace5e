"""The one pipeline: an image is segmented under a setting, and the result is scored.

`segment` and `compare`, in Python and as commands, all come through a `Study`.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.batch.jobs import Row
from imgseg.core.image import Image
from imgseg.core.label_map import LabelMap
from imgseg.features.options import named_features
from imgseg.features.points import Features
from imgseg.features.selection import Bands, under_mask, with_bands
from imgseg.metrics.against import Against
from imgseg.metrics.fidelity import fidelity, finite
from imgseg.metrics.pairs import Numbering
from imgseg.metrics.silhouette import silhouette_of_labels
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import UnsuitableOptionError, check_same_size
from imgseg.runtime.notices import collect_notices, notice
from imgseg.runtime.options import Values, values_of
from imgseg.segmentation.kmeans.method import POINTS
from imgseg.segmentation.result import Segmentation, unchanging
from imgseg.segmentation.settings import Setting


@dataclass(frozen=True)
class Scoring:
    """Which scores a study gives."""

    silhouette: bool = True
    exact: bool | None = None
    ignore: Sequence[int] = ()  # Values of the truth.
    families: Sequence[str] | None = None  # By default "objects", if that is what was found.
    match: bool = False  # Whether the numbers of a label map are clusters, and not classes.

    def against(
        self, result: Segmentation | LabelMap, truth: LabelMap, valid: Array | None = None
    ) -> Against:
        numbering = Numbering.CLUSTERS if self.match else Numbering.of(result)
        labelled = result if isinstance(result, LabelMap) else LabelMap(result.labels)
        return Against(labelled, truth, valid, self.ignore, numbering)

    def scores(
        self, result: Segmentation | LabelMap, truth: LabelMap, valid: Array | None = None
    ) -> Row:
        against = self.against(result, truth, valid)
        default = ["objects"] if against.numbering is Numbering.OBJECTS else []
        return against.scores(default if self.families is None else self.families)


class Plan(NamedTuple):
    """A setting as it applies to one image."""

    values: Values  # Every option, with those that depend on the image settled.
    reused: Any  # What the method's first stage made, or else the image.
    segmentation: Callable[[], Segmentation]  # Made on demand, since a shortcut may do without.


class Result(NamedTuple):
    row: Row
    plan: Plan


class Study:
    """One image under any number of settings, which share what their methods can reuse.

    `source` is the image as it came, `shown` its chosen bands, and `image` those under the mask.
    """

    def __init__(
        self,
        image: Image,
        scoring: Scoring,
        truth: LabelMap | Array | None = None,
        *,
        bands: Bands | None = None,
        mask: ArrayLike | None = None,
        markers: LabelMap | Array | None = None,
    ) -> None:
        self.truth = LabelMap(truth) if isinstance(truth, np.ndarray) else truth
        if self.truth is not None:
            size = self.truth.labels.shape[-2:]
            check_same_size("the truth", size, "the image", image.samples.shape[:2])
        self.source, self.scoring = unchanging(image), scoring
        self.markers = markers.labels if isinstance(markers, LabelMap) else markers
        self.marker_names = markers.names if isinstance(markers, LabelMap) else {}
        self.shown = with_bands(self.source, bands)
        self.image = under_mask(self.shown, mask)
        self._kept: dict[Callable[..., Any], tuple[Values, Any]] = {}

    def plan(self, setting: Setting) -> Plan:
        method = setting.method
        values = method.adapt(self.image, setting.values)
        if self.markers is not None:
            values = {**values, "markers": self.markers}
        features = named_features(values) if method.takes_features(values) else {}
        keywords, reused = values_of(method.options, values), self.image
        if method.reuse:
            first = values_of(method.reuse.options, values) | features
            reused = self._reuse(method.reuse.function, first)
        else:
            keywords |= features
        segment = partial(method.function, reused, **keywords)
        return Plan(values, reused, cache(lambda: _tidied(segment(), values)))

    def refuse_unused_features(self, setting: Setting) -> None:
        """Raise if features are named that the method, as it is set for this image, ignores."""
        with collect_notices():  # A plan gives the same ones.
            values = setting.method.adapt(self.image, setting.values)
        if (unused := named_features(values)) and not setting.method.takes_features(values):
            name = setting.method.name
            if "linkage" in values:
                name = f'the {values["linkage"]} linkage; use a classic one, as in `linkage="ward"`'
            raise UnsuitableOptionError(f"`{min(unused)}` has no effect on {name}")

    def run(self, setting: Setting) -> Result:
        started, image, method = time.perf_counter(), self.image, setting.method
        values, reused, segmentation = plan = self.plan(setting)
        row: Row = {"width": image.width, "height": image.height, "method": method.name}
        row.update(method.report(image, reused, values))
        if method.shortcut and not _needs_tidying(values):
            count, errors = method.shortcut(reused, **values_of(method.options, values))
        else:
            count, errors = _count(segmentation()), fidelity(image, segmentation().mean_image())
            row.update(method.assess(reused, segmentation()))
        k = values.get("k", "auto")
        if method.takes("k"):
            row["k"] = count if k == "auto" else k
        if count < 2 and errors.largest_error == 0 and k == "auto":
            is_empty = image.valid is not None and not image.valid.any()
            notice("every pixel is left out" if is_empty else "the image is one flat colour")
        elif not count and values.get("diameter") == "auto":
            notice("no object was found; if there are some, give their width with `diameter`")
        row.update(segments=count, psnr=finite(errors.psnr), largest_error=errors.largest_error)
        if self.scoring.silhouette or self.truth is not None:
            row.update(self.score(segmentation(), named_features(values)))
        return Result(row | {"seconds": time.perf_counter() - started}, plan)

    def score(self, result: Segmentation | LabelMap, features: Features) -> Row:
        row: Row = {}
        if self.scoring.silhouette:
            _, points = self._reuse(POINTS.function, features)
            value, margin = silhouette_of_labels(points, result.labels, self.scoring.exact)
            row.update(silhouette=value, silhouette_margin=margin)
        if self.truth is not None:
            row.update(self.scoring.scores(result, self.truth, self.image.valid))
        return row

    def _reuse(self, function: Callable[..., Any], keywords: Values) -> Any:
        """`function(image, **keywords)`. Only each function's last result is kept."""
        if function not in self._kept or self._kept[function][0] != keywords:
            self._kept.pop(function, None)
            self._kept[function] = keywords, function(self.image, **keywords)
        return self._kept[function][1]


def _needs_tidying(values: Values) -> bool:
    return bool(values["connected"] or values["min_area"] > 1)


def _tidied(result: Segmentation, values: Values) -> Segmentation:
    if not _needs_tidying(values):
        return result
    from imgseg.segmentation.tidying import tidied

    tidy = tidied(result, values["connected"], values["min_area"])
    has_classes = result.fixed or result.model is not None
    if has_classes and not values["connected"] and (left := _count(tidy)) < _count(result):
        notice(
            f"`min_area` leaves {left:,} of the {_count(result):,} classes, since the rest lay "
            "only in smaller pieces; lower it to keep them"
        )
    return tidy


def _count(result: Segmentation) -> int:
    if result.fixed:
        return int(np.count_nonzero(np.bincount(result.labels.ravel())[1:]))
    return result.n_segments
