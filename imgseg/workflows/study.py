"""One image under many settings. What they share is worked out once: pyramid, histogram, tree."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from imgseg.clustering.kmeans.lloyd import check_kmeans_options
from imgseg.clustering.kmeans.pixels import segment_points
from imgseg.clustering.leaf_errors import measure_leaves
from imgseg.clustering.merging.regions import (
    check_linkage,
    cut_regions,
    default_linkage,
    merge_leaves,
)
from imgseg.clustering.merging.tree import Dendrogram, check_cut
from imgseg.clustering.quadtree import Pyramid, Threshold, check_blocks, parse_threshold
from imgseg.clustering.segmentation import Segmentation
from imgseg.features.points import Features, Points, check_features, feature_points
from imgseg.features.value_range import display_range
from imgseg.io.image import Image
from imgseg.io.labels import VOID
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import LEAF_THRESHOLD, METHODS, QTD_THRESHOLD, K
from imgseg.runtime.errors import check_choice
from imgseg.runtime.notices import notice
from imgseg.scoring.agreement import agreement_where, check_same_size
from imgseg.scoring.fidelity import fidelity, finite
from imgseg.scoring.silhouette import silhouette_of_labels
from imgseg.workflows.jobs import Row


class Setting(NamedTuple):
    """What a sweep varies. None stands for the method's default."""

    method: str
    threshold: Threshold | None = None
    k: int | str | None = None


@dataclass(frozen=True)
class Options:
    """What stays the same through a sweep."""

    min_block: int = 1
    max_block: int | None = None
    init: str = "split"
    restarts: int = 1
    seed: int = 0
    linkage: str | None = None
    adjacent: bool = True
    cut: float | None = None
    features: Features = field(default_factory=lambda: Features())
    silhouette: bool = True
    exact: bool | None = None
    ignore: int | bytes | None = None  # A value of the truth, or the colour that reads as `VOID`.

    @property
    def ignored_label(self) -> int | None:
        return VOID if isinstance(self.ignore, bytes) else self.ignore

    def check(self, setting: Setting) -> None:
        """Refuse now what would fail on every image."""
        method, threshold, k = setting
        check_choice("method", method, METHODS)
        parse_threshold(threshold or 0)
        check_blocks(self.min_block, self.max_block)
        distance = check_features(self.features)
        if method == "kmeans":
            distance.require_mean_centre("k-means")
            check_kmeans_options(
                1 if k in (None, "auto") else k, self.init, self.restarts, self.seed
            )
        if method == "merge":
            check_cut("auto" if k is None else k, self.cut)
            check_linkage(self.linkage or "learned", self.adjacent, self.features)


class Result(NamedTuple):
    row: Row
    segmentation: Callable[[], Segmentation]  # A quad-tree makes its labels only on demand.


class Study:
    def __init__(self, image: Image, options: Options, truths: Array | None = None) -> None:
        if truths is not None:
            check_same_size("the truth", truths.shape[-2:], "the image", image.samples.shape[:2])
        self.image, self.options, self._truths = image, options, truths
        self._tree: tuple[Threshold, Dendrogram] | None = None

    @cached_property
    def pyramid(self) -> Pyramid:
        return Pyramid(self.image)

    @cached_property
    def _points(self) -> Points:
        return feature_points(self.image, **self.options.features)

    @cached_property
    def _linkage(self) -> str:
        linkage = self.options.linkage or default_linkage(self.image)
        if linkage == "learned" and self.options.features:
            notice("the learned linkage has its own features; yours apply to the silhouette only")
        return linkage

    @cached_property
    def _peak(self) -> float:
        return float(np.ptp(display_range(self.image)))

    def leaf_levels(self, setting: Setting) -> Array:
        options = self.options
        return self.pyramid.leaf_levels(_threshold(setting), options.min_block, options.max_block)

    def tree(self, setting: Setting) -> Dendrogram:
        threshold, options = _threshold(setting), self.options
        if self._tree is None or self._tree[0] != threshold:
            leaves = self._leaves(setting)
            tree = merge_leaves(
                self.pyramid, leaves, self._linkage, options.adjacent, options.features
            )
            self._tree = threshold, tree
        return self._tree[1]

    def run(self, setting: Setting) -> Result:
        started, image = time.perf_counter(), self.image
        row: Row = {"width": image.width, "height": image.height, "method": setting.method}
        if setting.method == "merge":
            row["linkage"] = self._linkage
        if setting.method != "kmeans":
            row["threshold"] = self.pyramid.in_sample_units(_threshold(setting))
        segmentation = cache(partial(self._segment, setting))
        if setting.method == "qtd":
            count, errors = measure_leaves(image, self.leaf_levels(setting), self._peak)
        else:
            count = segmentation().n_segments
            errors = fidelity(image, segmentation().mean_image(), self._peak)
            row["k"] = count if _k(setting) == "auto" else _k(setting)
        if count < 2 and errors.largest_error == 0 and _k(setting) == "auto":
            notice("the image is one flat colour" if count else "every pixel is left out")
        row.update(segments=count, psnr=finite(errors.psnr), largest_error=errors.largest_error)
        if self.options.silhouette or self._truths is not None:
            row.update(self.score(segmentation().labels))
        return Result(row | {"seconds": time.perf_counter() - started}, segmentation)

    def score(self, labels: Array) -> Row:
        row: Row = {}
        if self.options.silhouette:
            value, margin = silhouette_of_labels(self._points, labels, self.options.exact)
            row.update(silhouette=value, silhouette_margin=margin)
        if self._truths is not None:
            valid, ignored = self.image.valid, self.options.ignored_label
            row.update(agreement_where(labels, self._truths, valid, ignored)._asdict())
        return row

    def _leaves(self, setting: Setting) -> Segmentation:
        options = self.options
        return self.pyramid.segment(_threshold(setting), options.min_block, options.max_block)

    def _segment(self, setting: Setting) -> Segmentation:
        options, k = self.options, _k(setting)
        if setting.method == "qtd":
            return self._leaves(setting)
        if setting.method == "merge":
            return cut_regions(self.tree(setting), k, options.cut)
        init, restarts, seed = options.init, options.restarts, options.seed
        return segment_points(self.image, self._points, k, init=init, restarts=restarts, seed=seed)


def _threshold(setting: Setting) -> Threshold:
    default = QTD_THRESHOLD if setting.method == "qtd" else LEAF_THRESHOLD
    return default if setting.threshold is None else setting.threshold


def _k(setting: Setting) -> int | str:
    default = K if setting.method == "kmeans" else "auto"
    return default if setting.k is None else setting.k
