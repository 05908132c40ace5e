"""An image as weighted points in feature space, the input of k-means, linkages and silhouettes.

A point holds a pixel's colour, and optionally its local contrast and position. The features can be
normalised, weighted and whitened. That scaling is fitted once and kept, so that other images can be
mapped into the same space.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypedDict, Unpack

import numpy as np
import scipy

from imgseg.core.image import Image
from imgseg.features.colour_spaces import to_lab, to_oklab
from imgseg.features.distances import Distance, parse_distance
from imgseg.features.histogram import distinct_colours
from imgseg.features.selection import as_rgb
from imgseg.features.value_range import display_range, value_range
from imgseg.io.colour import white_level
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, check_choice, check_number

_NEGLIGIBLE = 1e-12  # Relative to the largest variance, this is rounding error.

SPACES = ("rgb", "lab", "oklab")
NORMALIZATIONS = ("none", "minmax", "zscore")

_LAB_SPAN = 100.0  # The range of lightness in CIELAB, and in Oklab as it is scaled here.
_MAX_WEIGHT = 1_000_000  # At this weight of position or texture, colour no longer has any effect.
_TEXTURE_WINDOW = 7  # Wide enough to hold a few cycles of fine texture.


class Scaling(NamedTuple):
    """A fitted transform of features: normalisation, weighting and whitening, in that order.

    A step that is None is skipped.
    """

    normalization: tuple[Array, Array] | None = None  # What to subtract, and to divide by.
    factors: list[float] | None = None  # A factor for each feature.
    whitening: tuple[Array, Array] | None = None  # What to subtract, and a matrix to multiply by.

    def apply(self, values: Array) -> Array:
        if self.normalization:
            values = (values - self.normalization[0]) / self.normalization[1]
        if self.factors:
            values = values * self.factors
        if self.whitening:
            values = (values - self.whitening[0]) @ self.whitening[1]
        return values


def normalization(values: Array, weights: Array, method: str) -> tuple[Array, Array]:
    """Return the offsets and divisors that normalise each column of weighted points.

    "minmax" maps a column to 0…1, and "zscore" to mean 0 and standard deviation 1.
    """
    spread = np.ptp(values, axis=0)
    varies = spread > 1e-9 * np.abs(values).max()  # A grey picture's chroma is rounding error.
    if method == "minmax":
        origin = values.min(axis=0)
    else:
        origin = np.average(values, axis=0, weights=weights)
        spread = np.sqrt(np.average((values - origin) ** 2, axis=0, weights=weights))
    return origin, np.where(varies, spread, np.inf)


def whitening(values: Array, weights: Array) -> tuple[Array, Array]:
    """Return the mean and the matrix that whiten weighted points.

    Euclidean distance between whitened points is Mahalanobis distance between the originals.
    Directions with no variance are dropped.
    """
    origin = np.average(values, axis=0, weights=weights)
    centred = values - origin
    covariance = np.einsum("n,ni,nj->ij", weights, centred, centred) / max(weights.sum() - 1, 1)
    variances, axes = np.linalg.eigh(covariance)
    kept = variances > _NEGLIGIBLE * variances.max()
    return origin, axes[:, kept] / np.sqrt(variances[kept]) if kept.any() else np.eye(len(origin))


class Features(TypedDict, total=False):
    """The keyword arguments that choose features. By default the features are the samples."""

    space: str  # "rgb", "lab" or "oklab".
    spatial: float  # Weight of position: at 1, the longer side counts as the whole colour range.
    texture: float  # Weight of local contrast.
    normalize: str  # "none", "minmax" or "zscore", for each feature before it is weighted.
    distance: str  # "euclidean", "cityblock", "chebyshev", "minkowski:P", "mahalanobis", ...


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """The mapping from pixels to points in feature space.

    It stores the ranges and scaling measured on one image, so that others can be mapped alike.
    """

    features: Features
    distance: Distance
    bands: int
    alpha: bool
    white: float  # The white level of the sample type.
    limits: tuple[float, float]  # The samples that are black and white in Lab and Oklab.
    span: float  # The colour range, which position is measured against.
    scaling: Scaling = field(default_factory=Scaling)

    @classmethod
    def of(cls, image: Image, features: Features) -> "FeatureMap":
        """Make the mapping for images with this one's bands and range. It has no scaling yet."""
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
        """Whether a point's colour coordinates are simply the pixel's sample values."""
        return self.features.get("space", "rgb") == "rgb" and not any(self.scaling)

    def points(self, image: Image) -> "Points":
        """Map an image's valid pixels to weighted points, one for all pixels of a colour.

        With position or texture among the features, every pixel is a point of its own.
        """
        if (image.bands, white_level(image.samples.dtype)) != (self.bands, self.white):
            raise InputError(
                f"is a {image.bands}-band image of {image.samples.dtype}, but the centres are for "
                f"a {self.bands}-band one with white at {self.white:g}"
            )
        colours, counts, rows = distinct_colours(image.samples, image.valid)
        values, weights = colours.astype(np.float64), counts.astype(np.float64)
        if not len(values):
            colour = 3 if self._is_perceptual else self.bands
            values = np.empty((0, colour + self.alpha + len(self._extra_weights)))
            return Points(self.scaling.apply(values), weights, rows, self)
        if image.alpha != self.alpha:
            opaque = np.full((len(values), int(self.alpha)), self.white)
            values = np.hstack([values[:, : self.bands], opaque])
        if self._is_perceptual:
            values = self._perceptual(values)
        if self._extra_weights:  # These differ from pixel to pixel, so every pixel is a point.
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
        """Fit the normalisation, weighting and whitening that `features` asks for to n×D points."""
        if not len(values):
            return Scaling()
        method, factors = self.features.get("normalize", "none"), self._extra_weights
        scaling = Scaling(
            None if method == "none" else normalization(values, weights, method),
            factors and [1.0] * (values.shape[1] - len(factors)) + factors,
        )
        if self.distance.name != "mahalanobis":
            return scaling
        return scaling._replace(whitening=whitening(scaling.apply(values), weights))

    @property
    def _is_perceptual(self) -> bool:
        return self.features.get("space", "rgb") != "rgb"

    @property
    def _extra_weights(self) -> list[float]:
        """The weights of the features that follow the colour: texture, then y and x."""
        spatial, texture = self.features.get("spatial", 0), self.features.get("texture", 0)
        return [weight for weight in (texture, spatial, spatial) if weight]

    def _perceptual(self, colours: Array) -> Array:
        """Convert n×C samples to CIELAB or Oklab, followed by any alpha on the same scale."""
        black, white = self.limits
        rgb = (as_rgb(colours[:, : self.bands]) - black) / (white - black)
        opacity = colours[:, self.bands :] * (_LAB_SPAN / self.white)
        convert = to_lab if self.features["space"] == "lab" else to_oklab
        return np.hstack([convert(rgb), opacity])


class Points(NamedTuple):
    """An image as weighted points in feature space, with the point that each pixel maps to."""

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
    check_number("spatial", features.get("spatial", 0), 0, _MAX_WEIGHT)
    check_number("texture", features.get("texture", 0), 0, _MAX_WEIGHT)
    return parse_distance(features.get("distance", "euclidean"))


def feature_points(image: Image, **features: Unpack[Features]) -> Points:
    """Map an image's pixels to weighted points, with any feature scaling fitted to this image."""
    values, weights, rows, feature_map = FeatureMap.of(image, features).points(image)
    scaling = feature_map.scaling_for(values, weights)
    return Points(scaling.apply(values), weights, rows, replace(feature_map, scaling=scaling))


def _local_contrast(colours: Array, index: Array) -> Array:
    """Return a texture measure for each pixel: the standard deviation of the colours around it."""
    kept = (index >= 0).astype(np.float64)
    coverage = np.maximum(scipy.ndimage.uniform_filter(kept, _TEXTURE_WINDOW), 1e-9)
    variance = np.zeros(index.shape)
    for channel in (colours - np.median(colours, axis=0)).T:
        plane = channel[index] * kept
        mean = scipy.ndimage.uniform_filter(plane, _TEXTURE_WINDOW) / coverage
        variance += scipy.ndimage.uniform_filter(plane**2, _TEXTURE_WINDOW) / coverage - mean**2
    contrast: Array = np.sqrt(np.maximum(variance, 0))
    return contrast
