"""Merging quad-tree leaves into regions.

Choose it to find the objects in a picture. Between neighbours its time is close to linear.
"""

import math
from typing import Unpack

import numpy as np

from imgseg.clustering.merging.adjacent import merge_adjacent
from imgseg.clustering.merging.graph import Merges, adjacent_pairs, empty_merges, number_clusters
from imgseg.clustering.merging.learned import load_model, merge_learned
from imgseg.clustering.merging.linkages import LINKAGES
from imgseg.clustering.merging.tree import Dendrogram, check_cut
from imgseg.clustering.merging.unconstrained import MAX_LEAVES, merge_any
from imgseg.clustering.quadtree import Pyramid, Threshold
from imgseg.clustering.segmentation import Segmentation
from imgseg.features.points import Features, check_features, feature_means
from imgseg.features.value_range import grain
from imgseg.io.image import Image, ImageLike
from imgseg.io.read import as_image
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import LEAF_THRESHOLD
from imgseg.runtime.errors import InputError, OptionError, check_choice
from imgseg.runtime.notices import notice

_ROUNDING = 1e-12  # Leaves of one float colour have means about this far apart, relative to size.


def merge(
    image: ImageLike,
    k: int | str = "auto",
    *,
    cut: float | None = None,
    linkage: str | None = None,
    threshold: Threshold = LEAF_THRESHOLD,
    adjacent: bool = True,
    min_block: int = 1,
    max_block: int | None = None,
    **features: Unpack[Features],
) -> Segmentation:
    """Find `k` regions, or as many as the picture holds. A higher `cut` height gives fewer.

    This is `dendrogram(image, ...).cut(...)`, except that a patch of one colour is never divided
    to make up the count.

    >>> merge(np.repeat([[0, 0, 0, 0, 200, 200, 200, 200]], 4, axis=0)).n_segments
    2
    """
    check_cut(k, cut)
    tree = dendrogram(
        image,
        linkage=linkage,
        threshold=threshold,
        adjacent=adjacent,
        min_block=min_block,
        max_block=max_block,
        **features,
    )
    return cut_regions(tree, k, cut)


def dendrogram(
    image: ImageLike,
    *,
    linkage: str | None = None,
    threshold: Threshold = LEAF_THRESHOLD,
    adjacent: bool = True,
    min_block: int = 1,
    max_block: int | None = None,
    **features: Unpack[Features],
) -> Dendrogram:
    """Merge the quad-tree leaves at `threshold`, closest first, until one cluster is left.

    `linkage` is "learned" (the default, up to three bands), "ward", "single", "complete",
    "average" or "weighted". The classic ones take `features`, and with `adjacent=False` join any
    two clusters, not only neighbours.
    """
    picture = as_image(image)
    linkage = linkage or default_linkage(picture)
    if linkage == "learned" and features:
        check_features(features)
        raise OptionError(f"{min(features)} needs a classic linkage, such as ward")
    pyramid = Pyramid(picture)
    leaves = pyramid.segment(threshold, min_block, max_block)
    return merge_leaves(pyramid, leaves, linkage, adjacent, features)


def default_linkage(image: Image) -> str:
    if image.bands <= 3:
        return "learned"
    notice(f"using the ward linkage: the learned one is for pictures, not {image.bands} bands")
    return "ward"


def check_linkage(linkage: str, adjacent: bool, features: Features) -> None:
    check_choice("linkage", linkage, LINKAGES)
    distance = check_features(features)
    if linkage == "ward":
        distance.require_mean_centre("Ward")
    if linkage == "learned" and not adjacent:
        raise OptionError("the learned linkage joins neighbours only; add --linkage ward")


def merge_leaves(
    pyramid: Pyramid, leaves: Segmentation, linkage: str, adjacent: bool, features: Features
) -> Dendrogram:
    check_linkage(linkage, adjacent, features)
    image = pyramid.image
    if linkage == "learned" and image.bands > 3:
        raise InputError(
            f"the learned linkage takes 3 bands, not {image.bands}; use --linkage ward"
        )
    if not adjacent and leaves.n_segments > MAX_LEAVES:
        raise _too_many_leaves(pyramid, leaves.n_segments)
    if leaves.n_segments < 2:
        return Dendrogram(image, leaves, empty_merges(0), 0.0)
    if linkage == "learned":
        merges, auto_height, top = merge_learned(pyramid, leaves), load_model().cut, 1.0
    else:
        merges, auto_height = _merge_classic(pyramid, leaves, linkage, adjacent, features)
        top = 2 * max(merges.heights.max(initial=0), auto_height) or 1.0
    return Dendrogram(image, leaves, _join_islands(merges, leaves, top), auto_height)


def cut_regions(tree: Dendrogram, k: int | str, height: float | None) -> Segmentation:
    patches = tree.leaves.n_segments - int(np.count_nonzero(tree.heights == 0))
    if k != "auto" and int(k) > patches:
        notice(f"only {patches} of {k} segments: the image has no more distinct patches")
        k = max(patches, 1)
    return tree.cut(k, height=height)


def _merge_classic(
    pyramid: Pyramid, leaves: Segmentation, linkage: str, adjacent: bool, features: Features
) -> tuple[Merges, float]:
    distance = check_features(features)
    means, areas = feature_means(pyramid.image, leaves.labels, leaves.n_segments, features)
    unit = math.sqrt(areas.sum()) if linkage == "ward" else 1
    auto_height = LINKAGES[linkage].auto_height * distance.spread(means, areas) * unit
    rounding = _ROUNDING * np.abs(distance.embed(means)).max() * unit
    if adjacent:
        step = 1 if features else grain(pyramid.image, pyramid.value_range)
        if not features:
            np.rint(means / step, out=means)
        edges = adjacent_pairs(leaves.labels, leaves.n_segments)
        merges = merge_adjacent(means, areas, edges, linkage, distance)
        merges.heights[:] *= step
    else:
        merges = merge_any(means, areas, linkage, distance)
    merges.heights[merges.heights < rounding] = 0
    return merges, auto_height


def _join_islands(merges: Merges, leaves: Segmentation, height: float) -> Merges:
    """What never touched joins the largest island at the top, smallest first."""
    if len(merges.pairs) == leaves.n_segments - 1:
        return merges
    numbers = np.empty(leaves.n_segments, np.int32)
    number_clusters(merges.pairs, numbers)
    areas: Array = np.bincount(numbers, np.bincount(leaves.labels.ravel())[1:])
    islands = np.setdiff1d(np.arange(len(numbers), dtype=np.int32), merges.pairs[:, 1])
    *others, largest = islands[np.argsort(areas[numbers[islands]], kind="stable")]
    pairs = np.column_stack([np.full(len(others), largest), others])
    heights = np.full(len(others), height)
    return Merges(np.vstack([merges.pairs, pairs]), np.concatenate([merges.heights, heights]))


def _too_many_leaves(pyramid: Pyramid, count: int) -> InputError:
    percent = 1.0
    while pyramid.segment(f"{percent}%").n_segments > MAX_LEAVES:
        percent = math.ceil(1.3 * percent)
    return InputError(
        f"{count:,} leaves are too many to merge without adjacency, which takes at most "
        f"{MAX_LEAVES:,}; use --threshold {percent:g}%"
    )
