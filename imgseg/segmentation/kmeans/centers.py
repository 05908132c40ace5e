"""Fitted centres, which give any number of images one set of classes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Unpack

import numpy as np

from imgseg.core.image import ImageLike
from imgseg.features.points import FeatureMap, Features, Points
from imgseg.io.read import as_image
from imgseg.labels.segments import look_up
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.segmentation.kmeans.fitting import fit_centres
from imgseg.segmentation.kmeans.nearest import nearest_centres
from imgseg.segmentation.result import Segmentation

_POOLED_POINTS = 1 << 21  # Shared among the images, so memory does not grow with their number.
_FEWEST_POINTS = 64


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
        image : array, Pillow image or Image
            With the bands and the sample range of what was fitted.
        """
        picture = as_image(image)
        points = self.feature_map.points(picture)
        if len(points.values) and not len(self.values):
            raise InputError("the centres were fitted on no pixel, since all were left out")
        nearest = nearest_centres(points.values, self.values) if len(points.values) else np.empty(0)
        labels = label_pixels(points, nearest + 1)
        result = Segmentation(picture, labels, len(self.values), fixed=True)
        result.model = self
        return result


class Sample(NamedTuple):
    """Weighted points that stand for one image's pixels."""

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
    images : sequence of arrays, Pillow images or Images
        Of any sizes, with the same bands and sample range. Past two million distinct colours in
        all, each image is sampled.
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
    if not len(images):
        raise InputError("there is no image to fit the centres on")
    feature_map = FeatureMap.of(as_image(images[0]), features)
    samples = (sample_of(feature_map.points(as_image(each)), len(images)) for each in images)
    return fit_samples(feature_map, samples, k, init=init, restarts=restarts, seed=seed)


def sample_of(points: Points, images: int) -> Sample:
    """The points themselves, or as many as one of so many images may add to the pool."""
    most, total = max(_POOLED_POINTS // images, _FEWEST_POINTS), points.weights.sum()
    if len(points.values) <= most:
        return Sample(points.values, points.weights)
    # One pixel from each of equal strata: steadier than free draws, and never in step with a grid.
    places = (np.arange(most) + np.random.default_rng(0).random(most)) * (total / most)
    rows, draws = np.unique(np.searchsorted(points.weights.cumsum(), places), return_counts=True)
    return Sample(points.values[rows], draws * (total / most))


def fit_samples(
    feature_map: FeatureMap,
    samples: Iterable[Sample],
    k: int | str,
    *,
    init: str,
    restarts: int,
    seed: int,
) -> Centers:
    values, weights = map(np.concatenate, zip(*samples, strict=True))
    feature_map = replace(feature_map, scaling=feature_map.scaling_for(values, weights))
    points = Points(feature_map.scaling.apply(values), weights, np.empty((0, 0)), feature_map)
    return Centers(fit_centres(points, k, init, restarts, seed).centres, feature_map)


def label_pixels(points: Points, classes: Array) -> Array:
    """H×W labels, from the class of each point."""
    # Left-out pixels have the row −1, which picks the appended 0.
    return look_up(np.append(classes, 0).astype(np.int32), points.rows)
