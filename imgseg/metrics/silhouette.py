"""The silhouette over all pixels: exact where that is quick, else sampled with a margin.

Pixels that share a colour and a label share a score, so the work is over distinct pairs.
"""

import math
from typing import Any, NamedTuple, Unpack

import numpy as np

from imgseg.core.image import ImageLike
from imgseg.core.label_map import as_labels
from imgseg.features.points import Features, Points, feature_points
from imgseg.io.read import as_image
from imgseg.metrics.numbering import small_numbers
from imgseg.metrics.silhouette_widths import Groups, group_points, widths
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import check_same_size
from imgseg.runtime.jit import kernel

_EXACT_BUDGET = 4e9  # Operations: about half a second on two cores.
_SAMPLE_BUDGET = 1e9
_PILOT = 256  # Pixels scored first, to count the operations that one takes.
_SAMPLE = 4096  # Gives a margin under 0.01 on most photos.
_Z_95 = 1.96
_PLOT_SAMPLE, _PLOT_FEWEST = 1024, 24  # Pixels in all, and of each cluster.


class Silhouette(NamedTuple):
    """A score with its margin of error, as `silhouette` gives it."""

    value: float | None  # From −1 to 1. None for one cluster, or one cluster per pixel.
    margin: float | None  # Half the 95% confidence interval: 0 when the value is exact.


class ClusterWidths(NamedTuple):
    label: int
    share: float  # Of all pixels.
    widths: Array  # The silhouettes of some of its pixels, highest first.


def silhouette(
    image: ImageLike, labels: Any, exact: bool | None = None, **features: Unpack[Features]
) -> Silhouette:
    """The mean over pixels of (b − a) / max(a, b), as scikit-learn defines it.

    Parameters
    ----------
    image : array, Pillow image or Image
        H×W or H×W×C, of any sample type.
    labels : Segmentation or H×W integers
        Every number is a cluster. Pixels that the image leaves out are not scored.
    exact : bool, optional
        By default the value is exact whenever that takes under about half a second. Otherwise a
        seeded sample of pixels is scored against all pixels. True never samples; False always does.
    **features
        `space`, `spatial`, `texture`, `normalize` and `distance`, as for `kmeans`, but with any
        distance. By default it is Euclidean on the samples.

    Returns
    -------
    Silhouette

    Examples
    --------
    >>> round(silhouette(np.array([[0, 1, 10]]), [[1, 1, 2]]).value, 4)
    0.5963
    """
    return silhouette_of_labels(feature_points(as_image(image), **features), labels, exact)


def silhouette_of_labels(points: Points, labels: Any, exact: bool | None = None) -> Silhouette:
    labels = as_labels(labels)
    check_same_size("the label map", labels.shape, "the image", points.rows.shape)
    if not len(points.weights):
        return Silhouette(None, None)
    return _score(_grouped(points, labels)[0], exact)


def silhouettes_by_cluster(points: Points, labels: Array) -> list[ClusterWidths]:
    """What a silhouette plot shows, from evenly spaced pixels of each of two or more clusters."""
    groups, names = _grouped(points, labels)
    totals, shares = groups.weights.cumsum(dtype=np.float64), groups.sizes / groups.sizes.sum()
    firsts, clusters = groups.sizes.cumsum() - groups.sizes, []
    for name, first, size, share in zip(names, firsts, groups.sizes, shares, strict=True):
        count = max(round(share * _PLOT_SAMPLE), _PLOT_FEWEST)
        pixels = first + (np.arange(count) + 0.5) * size / count
        scores, _ = widths(groups, np.searchsorted(totals, pixels, "right"))
        clusters.append(ClusterWidths(int(name), float(share), np.sort(scores)[::-1]))
    return clusters


def silhouette_of_clusters(points: Points, nearest: Array) -> Silhouette:
    """The same, where each point lies wholly in the cluster that `nearest` gives."""
    if not len(nearest):
        return Silhouette(None, None)
    members = np.argsort(nearest, kind="stable")
    starts = np.append(0, np.bincount(nearest).cumsum())
    return _score(group_points(points, members, points.weights[members], starts), None)


def _grouped(points: Points, labels: Array) -> tuple[Groups, Array]:
    """The distinct points under each label that occurs, and those labels."""
    index, labels = points.rows.ravel(), labels.ravel()
    if points.weights.sum() < index.size:
        index, labels = index[index >= 0], labels[index >= 0]
    numbers, names = small_numbers(labels, labels.size + 1)
    starts = np.zeros(len(names) + 1, np.int64)
    members, counts = np.empty((2, index.size), np.int32)
    last_seen = np.full(len(points.weights), -1, np.int32)
    _distinct_pairs(frozen(index), frozen(numbers), starts, last_seen, members, counts)
    occurs = starts[1:] > starts[:-1]
    starts = starts[np.append(True, occurs)]
    return group_points(points, members[: starts[-1]], counts[: starts[-1]], starts), names[occurs]


def _score(groups: Groups, exact: bool | None) -> Silhouette:
    pixels = int(groups.sizes.sum())
    if not 1 < len(groups.sizes) < pixels:
        return Silhouette(None, None)
    pairs = len(groups.weights)
    if not exact:
        draws = np.random.default_rng(0).integers(pixels, size=_SAMPLE)
        sample = np.searchsorted(groups.weights.cumsum(dtype=np.float64), draws, "right")
        pilot, operations = widths(groups, sample[:_PILOT])
        cost = max(operations, 1) / _PILOT
        if exact is not None or cost * pairs > _EXACT_BUDGET:
            rest, _ = widths(groups, sample[_PILOT : int(_SAMPLE_BUDGET / cost)])
            scores = np.concatenate([pilot, rest])
            # By the rule of three, pixels unlike any that were drawn can still number 3 in n.
            margin = max(_Z_95 * scores.std(ddof=1) / math.sqrt(len(scores)), 3 / len(scores))
            return Silhouette(float(scores.mean()), float(margin))
    scores, _ = widths(groups, np.arange(pairs))
    return Silhouette(float((scores * groups.weights).sum() / pixels), 0.0)


@kernel
def _distinct_pairs(
    index: Array, labels: Array, starts: Array, last_seen: Array, members: Array, counts: Array
) -> None:
    """Counting-sort the pixels' points by label, then fold the repeats within each label."""
    for label in labels:
        starts[label + 1] += 1
    for label in range(1, len(starts)):
        starts[label] += starts[label - 1]
    for pixel in range(len(labels)):
        members[starts[labels[pixel]]] = index[pixel]
        starts[labels[pixel]] += 1
    found = pixel = 0
    for label in range(len(starts) - 1):
        end, starts[label] = starts[label], found
        while pixel < end:
            point = members[pixel]
            if last_seen[point] < starts[label]:
                last_seen[point], members[found], counts[found] = found, point, 0
                found += 1
            counts[last_seen[point]] += 1
            pixel += 1
    starts[-1] = found
