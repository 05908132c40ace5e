"""Region merging: the public `merge` and `dendrogram`, which choose a linkage and run it.

The quad-tree's leaves are clustered agglomeratively, closest pair first, and the resulting
dendrogram is cut into regions. Choose it to find the objects in a picture. When only neighbours may
merge, the time is close to linear in the number of pixels. The classic linkages are in
`linkages.py`, and the default one is in `learned.py`.
"""

import math
import sys
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from imgseg.core.image import Image, ImageLike
from imgseg.features.points import Features, check_features, feature_points
from imgseg.features.value_range import quantisation_step
from imgseg.io.read import as_image
from imgseg.labels.segments import look_up, segment_means
from imgseg.nn.dinov2 import load_transformer
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, OptionError, UnsuitableOptionError, check_choice
from imgseg.runtime.notices import notice
from imgseg.runtime.precompile import precompile_if_needed
from imgseg.segmentation.merging.dendrogram import Dendrogram, check_cut, count_flat_zones
from imgseg.segmentation.merging.hot_pixels import pyramid_without_hot_pixels
from imgseg.segmentation.merging.learned import merge_learned, model_for, precompile_stages
from imgseg.segmentation.merging.linkages import (
    LINKAGES,
    MAX_LEAVES,
    merge_adjacent,
    merge_unconstrained,
)
from imgseg.segmentation.merging.region_graph import (
    Merges,
    adjacent_pairs,
    empty_merges,
    join_islands,
)
from imgseg.segmentation.quadtree import LEAF_THRESHOLD, Pyramid, Threshold
from imgseg.segmentation.result import Segmentation

# The means of float leaves of one colour differ by about this share of their magnitude, so lower
# merge heights are set to zero.
_ROUNDING_ERROR = 1e-12


def merge(
    image: ImageLike,
    k: int | str = "auto",
    *,
    cut: float | None = None,
    markers: ArrayLike | None = None,
    linkage: str | None = None,
    threshold: Threshold = LEAF_THRESHOLD,
    adjacent: bool = True,
    min_block: int = 1,
    max_block: int | None = None,
    **features: Unpack[Features],
) -> Segmentation:
    """Find the regions of a picture, by merging quad-tree leaves.

    This is `dendrogram(image, ...).cut(...)`, except that a patch of one colour is never divided,
    so a simple picture may give fewer than `k` regions.

    Parameters
    ----------
    image : path, array, Pillow image or Image
        H×W or H×W×C.
    k : int or "auto"
        The number of regions. "auto" cuts at a height that suits the linkage.
    cut : float, optional
        Stop merging at this height, instead of at a count. Higher gives fewer regions. With a
        learned linkage it is a probability, from 0 to 1.
    markers : path or H×W array of int, optional
        Scribbles, with 0 where nothing is marked. Their classes grow over the picture, and keep
        their numbers.
    linkage : str, optional
        How the closest pair is chosen. "learned" is a small trained model, and the default for up
        to three bands. "semantic" adds the features of a vision transformer, which keep objects
        whole. It is much slower, needs the extra `semantic`, and downloads a model once. The
        classic linkages are "single", "complete", "average", "weighted" and "ward", which is the
        default for more bands.
    threshold : float or str
        The quad-tree's threshold, in sample units or as in "5%". Higher gives fewer leaves, which
        is faster and loses faint detail.
    adjacent : bool
        False lets a classic linkage join any two clusters, not only neighbours. That takes
        quadratic time, and is limited to 10,000 leaves.
    min_block, max_block : int, optional
        The smallest and largest side of a leaf, as powers of two. With `min_block` above 1,
        outlines keep to the blocks instead of being smoothed.
    **features
        What a classic linkage compares, as for `kmeans`.

    Returns
    -------
    Segmentation
        Regions are numbered from 1, in the reading order of their first pixels.

    Examples
    --------
    >>> pixels = np.zeros((120, 160), np.uint8)
    >>> pixels[20:60, 20:60], pixels[:, 100:] = 90, 200
    >>> merge(pixels).n_segments
    3
    >>> merge(pixels, 2, linkage="ward").centers.round(1).tolist()
    [[12.0], [200.0]]
    """
    check_cut(k, cut, markers)
    tree = dendrogram(
        image,
        linkage=linkage,
        threshold=threshold,
        adjacent=adjacent,
        min_block=min_block,
        max_block=max_block,
        **features,
    )
    return cut_regions(tree, k, cut, markers)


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
    """Merge the quad-tree's leaves, closest pair first, until one cluster is left.

    Parameters
    ----------
    image : path, array, Pillow image or Image
        H×W or H×W×C.
    linkage, threshold, adjacent, min_block, max_block, **features
        As for `merge`.

    Returns
    -------
    Dendrogram
        Cutting it is quick, so build it once to try several counts.

    Examples
    --------
    >>> tree = dendrogram(np.repeat([[0, 0, 0, 90, 90, 200, 200, 200]], 4, axis=0))
    >>> [tree.cut(k).n_segments for k in (1, 2, 3)]
    [1, 2, 3]
    """
    picture = as_image(image)
    linkage = linkage or default_linkage(picture)
    check_linkage(linkage, adjacent, features)
    classic = LINKAGES[linkage].classic
    if features and not classic:
        raise OptionError(f'`{min(features)}` needs a classic linkage, such as `linkage="ward"`')
    model = None if classic else model_for(picture, linkage)
    if model:
        precompile_if_needed(precompile_stages)
    picture, pyramid = pyramid_without_hot_pixels(picture, classic)
    leaves = pyramid.segment(threshold, min_block, max_block)
    if not adjacent and leaves.n_segments > MAX_LEAVES:
        raise _too_many_leaves(pyramid, leaves.n_segments, min_block, max_block)
    if leaves.n_segments < 2:
        merges, auto_height = empty_merges(0), 0.0
    elif model is None:
        merges, auto_height = _merge_classic(pyramid, leaves, linkage, adjacent, features)
    else:
        return merge_learned(picture, pyramid, leaves, model, smooth=min_block == 1)
    leaves = Segmentation(picture, leaves.labels, leaves.n_segments)
    return Dendrogram(picture, leaves, merges, auto_height)


def default_linkage(image: Image) -> str:
    """Return the name of the linkage to use when the caller chose none."""
    if image.bands <= 3:
        return "learned"
    notice(f"using the ward linkage: the learned one is for pictures, not {image.bands} bands")
    return "ward"


def check_linkage(linkage: str, adjacent: bool, features: Features) -> None:
    """Raise an error unless the linkage exists and suits the other options."""
    check_choice("linkage", linkage, LINKAGES)
    distance = check_features(features)
    if linkage == "ward":
        distance.require_mean_centre("Ward")
    if not (adjacent or LINKAGES[linkage].classic):
        raise UnsuitableOptionError(
            f'the {linkage} linkage joins neighbours only; use `linkage="ward"`'
        )
    if LINKAGES[linkage].transformer:
        load_transformer()  # So that a folder of images downloads it once, or fails once.


def cut_regions(
    tree: Dendrogram, k: int | str, cut: float | None = None, markers: ArrayLike | None = None
) -> Segmentation:
    """Cut the dendrogram as `merge` does.

    Unlike `Dendrogram.cut`, this never divides a patch of one colour to reach `k` regions. It gives
    a notice if there are fewer regions than were asked for, or only one.
    """
    if markers is not None:
        return tree.cut(k, height=cut, markers=markers)
    if k != "auto" and (patches := count_flat_zones(tree, int(k))) < int(k):
        notice(f"only {patches} of {k} segments: the image has no more distinct patches")
        k = max(patches, 1)
    regions = tree.cut(k, height=cut)
    if regions.n_segments == 1 and k == "auto" and cut is None and count_flat_zones(tree, 2) > 1:
        notice(
            "no boundary stands out, so the picture is one segment; ask for more with `k=8`, "
            'or try `method="kmeans"` for land cover and textures'
        )
    return regions


def _merge_classic(
    pyramid: Pyramid, leaves: Segmentation, linkage: str, adjacent: bool, features: Features
) -> tuple[Merges, float]:
    """Merge the leaves by a classic linkage. Return the merges and the automatic cut's height."""
    distance = check_features(features)
    means, areas = _feature_means(pyramid.image, leaves.labels, leaves.n_segments, features)
    unit = math.sqrt(areas.sum()) if linkage == "ward" else 1
    auto_height = LINKAGES[linkage].auto_height * distance.spread(means, areas) * unit
    rounding = _ROUNDING_ERROR * np.abs(distance.embed(means)).max() * unit
    if adjacent:
        # Means are rounded to whole levels, so that ties break alike whatever the sample type.
        step = 1 if features else quantisation_step(pyramid.image, pyramid.value_range)
        if not features:
            np.rint(means / step, out=means)
        edges = adjacent_pairs(leaves.labels, leaves.n_segments)
        merges = merge_adjacent(means, areas, edges, linkage, distance)
        merges.heights[:] *= step
    else:
        merges = merge_unconstrained(means, areas, linkage, distance)
    merges.heights[merges.heights < rounding] = 0
    top = 2 * max(merges.heights.max(initial=0), auto_height) or 1.0
    return join_islands(merges, leaves.labels, leaves.n_segments, top), auto_height


def _feature_means(
    image: Image, labels: Array, count: int, features: Features
) -> tuple[Array, Array]:
    """Return the mean features (count×D) and the areas of the segments labelled 1 to `count`."""
    if not features:
        return segment_means(image.samples, labels, count)
    points = feature_points(image, **features)
    columns = [
        segment_means(look_up(column, points.rows)[..., np.newaxis], labels, count)
        for column in points.values.T.copy()
    ]
    return np.hstack([means for means, _ in columns]), columns[0][1]


def _too_many_leaves(
    pyramid: Pyramid, count: int, min_block: int, max_block: int | None
) -> InputError:
    """Return an error that says how to get few enough leaves."""

    def too_many(threshold: Threshold) -> bool:
        return pyramid.segment(threshold, min_block, max_block).n_segments > MAX_LEAVES

    if max_block and too_many(sys.float_info.max):
        remedy = "raise `max_block`"
    else:
        percent = 1.0
        while too_many(f"{percent}%"):
            percent = math.ceil(1.3 * percent)
        remedy = f'use `threshold="{percent:g}%"`'
    return InputError(
        f"{count:,} leaves are too many to merge without adjacency, which takes at most "
        f"{MAX_LEAVES:,}; {remedy}"
    )
