"""k-means over the pixels of one image, or of several images that share their centres.

Choose it to reduce an image to a few colours, or to classify pixels by their bands wherever they
lie. Its cost grows with the number of distinct colours rather than the number of pixels.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Unpack

import numpy as np

from imgseg.core.image import Image, ImageLike
from imgseg.features.points import FeatureMap, Features, Points, feature_points
from imgseg.io.files import is_source
from imgseg.io.read import as_image
from imgseg.labels.overlays import OverlayStyle
from imgseg.labels.segments import look_up
from imgseg.metrics.silhouette import silhouette_of_clusters
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice
from imgseg.segmentation.kmeans.lloyd import Clusters, check_kmeans_options, cluster_points
from imgseg.segmentation.kmeans.nearest import nearest_centres
from imgseg.segmentation.result import Segmentation

# Images that share centres contribute this many points in all, so memory does not grow with their
# number.
_POOLED_POINTS = 1 << 21
# The frames of stacks share fewer, so that a long stack takes little more memory than a short one.
# On 40 photos, this many raised the squared error by at most 0.05%, for k from 4 to 16.
_POOLED_FRAME_POINTS = 1 << 18
_MIN_POINTS = 64  # Each image may contribute this many, however many images there are.
_AUTO_KS = range(2, 11)


def kmeans(
    image: ImageLike,
    k: int | str = 8,
    *,
    init: str = "split",
    restarts: int = 1,
    seed: int = 0,
    **features: Unpack[Features],
) -> Segmentation:
    """Cluster the pixels by k-means, and label each by its nearest centre. Label 1 is the darkest.

    Parameters
    ----------
    image : path, array, Pillow image or Image
        H×W or H×W×C, of any sample type.
    k : int or "auto"
        The number of clusters. "auto" tries 2 to 10, and keeps the one with the best silhouette.
    init : {"split", "kmeans++", "random"}
        How the first centres are chosen. "split" uses no random numbers.
    restarts : int
        Keep the best of this many runs. More lowers the error a little.
    seed : int
        The seed of the random initialisations.
    **features
        `space` is "rgb", "lab" or "oklab". `spatial` is the weight of position, which makes
        clusters more compact. `texture` is the weight of local contrast, which tells rough areas
        from smooth ones. `normalize` is "none", "minmax" or "zscore". `distance` is "euclidean" or
        "mahalanobis".

    Returns
    -------
    Segmentation
        Its `predict(other)` labels another image with the same classes.

    Examples
    --------
    >>> result = kmeans(np.array([[9, 0, 1, 10]]), k=2)
    >>> result.centers
    array([[0.5],
           [9.5]])
    >>> result.predict(np.array([[8, 8, 2]])).labels
    array([[2, 2, 1]], dtype=int32)
    """
    return segment_points(pixel_points(as_image(image), **features), k, init, restarts, seed)


def pixel_points(image: Image, **features: Unpack[Features]) -> tuple[Image, Points]:
    """Return the image with its points in feature space, which can be reused for any `k`."""
    return image, feature_points(image, **features)


def segment_points(
    source: tuple[Image, Points], k: int | str, init: str, restarts: int, seed: int
) -> Segmentation:
    """Run k-means on an (image, feature points) pair, and label the image's pixels."""
    image, points = source
    centres, nearest = fit_centres(points, k, init, restarts, seed)
    colours = centres if points.feature_map.keeps_samples else None
    labels, style = label_pixels(points, nearest + 1), OverlayStyle.QUANTISED
    result = Segmentation(image, labels, len(centres), colours, overlay_style=style)
    result.model = Centers(centres, points.feature_map)
    return result


@dataclass(frozen=True, eq=False)
class Centers:
    """The centres of a fitted k-means.

    Attributes
    ----------
    values : k×D float64
        Row i is the centre of class i + 1, in the space of the features.

    Examples
    --------
    >>> centers = shared_centers([np.array([[0, 1, 9]]), np.array([[10, 11, 11]])], k=2)
    >>> centers.predict(np.array([[12, 3, 8]])).labels
    array([[2, 1, 2]], dtype=int32)
    """

    values: Array
    feature_map: FeatureMap

    def predict(self, image: ImageLike) -> Segmentation:
        """Give each pixel the class of its nearest centre. A class may be absent from the result.

        Parameters
        ----------
        image : path, array, Pillow image or Image
            It must have the same bands and range of values as the images that were fitted.
        """
        picture = as_image(image)
        points = self.feature_map.points(picture)
        if len(points.values) and not len(self.values):
            raise InputError("the centres were fitted on no pixel, since all were left out")
        nearest = nearest_centres(points.values, self.values) if len(points.values) else np.empty(0)
        labels = label_pixels(points, nearest + 1)
        result = Segmentation(picture, labels, len(self.values), fixed=True)
        result.model, result.overlay_style = self, OverlayStyle.QUANTISED
        return result


class PointSample(NamedTuple):
    """Weighted points in feature space that represent the pixels of one image."""

    values: Array
    weights: Array


def shared_centers(
    images: Sequence[ImageLike],
    k: int | str = 8,
    *,
    init: str = "split",
    restarts: int = 1,
    seed: int = 0,
    **features: Unpack[Features],
) -> Centers:
    """Fit one k-means on the pixels of several images, as `segment --shared-centers` does.

    Parameters
    ----------
    images : sequence of paths, arrays, Pillow images or Images
        They may differ in size, but must have the same bands and range of values. They share a
        quota of two million distinct colours, and an image with more than its share is sampled.
    k, init, restarts, seed, **features
        As for `kmeans`.

    Returns
    -------
    Centers
        Its `predict(image)` labels these images, or any other.

    Examples
    --------
    >>> shared_centers([np.array([[0, 2]]), np.array([[10, 12]])], k=2).values
    array([[ 1.],
           [11.]])
    """
    images = [images] if is_source(images) else images
    if not len(images):
        raise InputError("there is no image to fit the centres on")
    feature_map = FeatureMap.of(as_image(images[0]), features)
    samples = (sample_points(feature_map.points(as_image(each)), len(images)) for each in images)
    return fit_samples(feature_map, samples, k, init=init, restarts=restarts, seed=seed)


def sample_points(points: Points, images: int, *, are_frames: bool = False) -> PointSample:
    """Return one image's contribution to a k-means that is fitted on `images` images together.

    If it has more points than its share of the memory allows, they are subsampled by weight.
    """
    pooled = _POOLED_FRAME_POINTS if are_frames else _POOLED_POINTS
    quota, total = max(pooled // images, _MIN_POINTS), points.weights.sum()
    if len(points.values) <= quota:
        return PointSample(points.values, points.weights)
    # Stratified sampling varies less than independent draws, and cannot alias with a pattern.
    places = (np.arange(quota) + np.random.default_rng(0).random(quota)) * (total / quota)
    rows, draws = np.unique(np.searchsorted(points.weights.cumsum(), places), return_counts=True)
    return PointSample(points.values[rows], draws * (total / quota))


def fit_samples(
    feature_map: FeatureMap,
    samples: Iterable[PointSample],
    k: int | str,
    *,
    init: str,
    restarts: int,
    seed: int,
) -> Centers:
    """Pool the points sampled from several images, scale their features, and fit one k-means."""
    values, weights = map(np.concatenate, zip(*samples, strict=True))
    feature_map = replace(feature_map, scaling=feature_map.scaling_for(values, weights))
    points = Points(feature_map.scaling.apply(values), weights, np.empty((0, 0)), feature_map)
    return Centers(fit_centres(points, k, init, restarts, seed).centres, feature_map)


def label_pixels(points: Points, classes: Array) -> Array:
    """Return the H×W label map in which each pixel has the class of its point in feature space."""
    # Left-out pixels have the row −1, which picks the appended 0.
    return look_up(np.append(classes, 0).astype(np.int32), points.rows)


def fit_centres(points: Points, k: int | str, init: str, restarts: int, seed: int) -> Clusters:
    """Run k-means on an image's points, and sort the clusters from darkest to lightest.

    With `k="auto"`, every count from 2 to 10 is tried and the best silhouette wins.
    """
    points.distance.require_mean_centre("k-means")
    check_kmeans_options(k, init, restarts, seed)
    run = partial(
        cluster_points,
        points.values,
        points.weights,
        init=init,
        restarts=restarts,
        seed=seed,
        ignore_hot_pixels=True,
    )

    def quality(clusters: Clusters) -> float:
        value = silhouette_of_clusters(points, clusters.nearest).value
        return -np.inf if value is None else value

    centres, nearest = max(map(run, _AUTO_KS), key=quality) if k == "auto" else run(int(k))
    if k != "auto" and len(centres) < int(k):
        notice(f"only {len(centres)} of {k} segments: the image has no more distinct colours")
    order = np.argsort(centres.sum(axis=1), kind="stable")
    return Clusters(centres[order], np.argsort(order).astype(np.int32)[nearest])
