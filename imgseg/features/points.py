"""An image as weighted points in feature space: the input of k-means, linkages and silhouette."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypedDict, Unpack

import numpy as np

from imgseg.core.image import Image
from imgseg.features.colour_spaces import as_rgb, to_lab, to_oklab
from imgseg.features.distances import Distance, parse_distance
from imgseg.features.histogram import distinct_colours
from imgseg.features.options import NORMALIZATIONS, SPACES
from imgseg.features.scaling import Scaling, normalizing, whitening
from imgseg.features.value_range import display_range, value_range
from imgseg.io.colour import white_level
from imgseg.labels.segments import look_up, segment_means
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, check_choice, check_number

_LAB_SPAN = 100.0
_MOST_WEIGHT = 1_000_000  # Colour has long ceased to matter.
_TEXTURE_WINDOW = 7  # Wide enough to hold a few cycles of fine texture.


class Features(TypedDict, total=False):
    """The keyword arguments that choose features. Left out, they mean the decoded samples."""

    space: str  # "rgb", "lab" or "oklab".
    spatial: float  # Weight of position: at 1, the longer side counts as the whole colour range.
    texture: float  # Weight of local contrast.
    normalize: str  # "none", "minmax" or "zscore", for each feature before it is weighted.
    distance: str  # "euclidean", "cityblock", "chebyshev", "minkowski:P", "mahalanobis", ...


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """How pixels become points, with all that this took from the image that it was made for."""

    features: Features
    distance: Distance
    bands: int
    alpha: bool
    white: float  # Of the sample type.
    limits: tuple[float, float]  # The samples that are black and white in Lab and Oklab.
    span: float  # The colour range, which position is measured against.
    scaling: Scaling = field(default_factory=Scaling)

    @classmethod
    def of(cls, image: Image, features: Features) -> "FeatureMap":
        """For images like this one, and as yet unscaled."""
        distance, white = check_features(features), white_level(image.samples.dtype)
        limits, span = (0.0, white), _LAB_SPAN
        if (space := features.get("space", "rgb")) != "rgb":
            if image.bands not in (1, 3):
                raise InputError(
                    f'{space} needs grey or RGB, not {image.bands} bands; use `space="rgb"`'
                )
            limits = display_range(image)
        elif features.get("spatial"):
            span = value_range(image).span or 1
        return cls(features, distance, image.bands, image.alpha, white, limits, span)

    @property
    def keeps_samples(self) -> bool:
        """Whether points are the decoded samples, unchanged."""
        return self.features.get("space", "rgb") == "rgb" and not any(self.scaling)

    def points(self, image: Image) -> "Points":
        if (image.bands, white_level(image.samples.dtype)) != (self.bands, self.white):
            raise InputError(
                f"is a {image.bands}-band image of {image.samples.dtype}, but the centres are for "
                f"a {self.bands}-band one with white at {self.white:g}"
            )
        colours, counts, rows = distinct_colours(image.samples, image.valid)
        values, weights = colours.astype(np.float64), counts.astype(np.float64)
        if not len(values):
            extra = self.alpha + len(self._emphasis) + 2 * (self._is_perceptual and self.bands == 1)
            values = np.empty((0, self.bands + extra))
            return Points(self.scaling.apply(values), weights, rows, self)
        if image.alpha != self.alpha:
            opaque = np.full((len(values), int(self.alpha)), self.white)
            values = np.hstack([values[:, : self.bands], opaque])
        if self._is_perceptual:
            values = self._perceptual(values)
        if self._emphasis:  # These differ from pixel to pixel, so every pixel is a point.
            kept = rows >= 0
            columns = [values[rows[kept]]]
            if self.features.get("texture"):
                columns.append(_local_contrast(values, rows)[kept])
            if self.features.get("spatial"):
                columns.append(np.argwhere(kept) * (self.span / max(rows.shape)))
            values = np.column_stack(columns)
            weights = np.ones(len(values))
            rows[kept] = np.arange(len(values))
        return Points(self.scaling.apply(values), weights, rows, self)

    def scaling_for(self, values: Array, weights: Array) -> Scaling:
        """The scaling that the features ask for, fitted to unscaled points."""
        if not len(values):
            return Scaling()
        method, emphasis = self.features.get("normalize", "none"), self._emphasis
        scaling = Scaling(
            None if method == "none" else normalizing(values, weights, method),
            emphasis and [1.0] * (values.shape[1] - len(emphasis)) + emphasis,
        )
        if self.distance.name != "mahalanobis":
            return scaling
        return scaling._replace(whitening=whitening(scaling.apply(values), weights))

    @property
    def _is_perceptual(self) -> bool:
        return self.features.get("space", "rgb") != "rgb"

    @property
    def _emphasis(self) -> list[float]:
        """The weights of the features that follow the colour: texture, then y and x."""
        spatial, texture = self.features.get("spatial", 0), self.features.get("texture", 0)
        return [weight for weight in (texture, spatial, spatial) if weight]

    def _perceptual(self, colours: Array) -> Array:
        black, white = self.limits
        rgb = (as_rgb(colours[:, : self.bands]) - black) / (white - black)
        opacity = colours[:, self.bands :] * (_LAB_SPAN / self.white)
        convert = to_lab if self.features["space"] == "lab" else to_oklab
        return np.hstack([convert(rgb), opacity])


class Points(NamedTuple):
    values: Array  # n×D float64.
    weights: Array  # n float64: how many pixels share each point.
    rows: Array  # H×W int32: each pixel's point, or −1 where it is left out.
    feature_map: FeatureMap

    @property
    def distance(self) -> Distance:
        return self.feature_map.distance


def check_features(features: Features) -> Distance:
    """Refuse bad feature options, and return the distance that they name."""
    if unknown := set(features) - set(Features.__annotations__):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    check_choice("space", features.get("space", "rgb"), SPACES)
    check_choice("normalize", features.get("normalize", "none"), NORMALIZATIONS)
    check_number("spatial", features.get("spatial", 0), 0, _MOST_WEIGHT)
    check_number("texture", features.get("texture", 0), 0, _MOST_WEIGHT)
    return parse_distance(features.get("distance", "euclidean"))


def feature_points(image: Image, **features: Unpack[Features]) -> Points:
    values, weights, rows, feature_map = FeatureMap.of(image, features).points(image)
    scaling = feature_map.scaling_for(values, weights)
    return Points(scaling.apply(values), weights, rows, replace(feature_map, scaling=scaling))


def feature_means(
    image: Image, labels: Array, count: int, features: Features
) -> tuple[Array, Array]:
    """The mean features (count×D) and the area under each of the labels 1…count."""
    if not features:
        return segment_means(image.samples, labels, count)
    points = feature_points(image, **features)
    columns = [
        segment_means(look_up(column, points.rows)[..., np.newaxis], labels, count)
        for column in points.values.T.copy()
    ]
    return np.hstack([means for means, _ in columns]), columns[0][1]


def _local_contrast(colours: Array, index: Array) -> Array:
    """H×W: the root mean square distance of a window's colours from their mean."""
    from scipy.ndimage import uniform_filter

    kept = (index >= 0).astype(np.float64)
    coverage = np.maximum(uniform_filter(kept, _TEXTURE_WINDOW), 1e-9)
    variance = np.zeros(index.shape)
    for channel in (colours - np.median(colours, axis=0)).T:
        plane = channel[index] * kept
        mean = uniform_filter(plane, _TEXTURE_WINDOW) / coverage
        variance += uniform_filter(plane**2, _TEXTURE_WINDOW) / coverage - mean**2
    contrast: Array = np.sqrt(np.maximum(variance, 0))
    return contrast
