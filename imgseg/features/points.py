"""An image as weighted points in feature space: the input of k-means, linkages and silhouette."""

from typing import NamedTuple, TypedDict, Unpack

import numpy as np

from imgseg.features.colour_spaces import as_rgb, to_lab, to_oklab
from imgseg.features.distances import Distance, parse_distance, whiten
from imgseg.features.histogram import distinct_colours
from imgseg.features.segments import look_up, segment_means
from imgseg.features.value_range import display_range, value_range
from imgseg.io.colour import white_level
from imgseg.io.image import Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import NORMALIZATIONS, SPACES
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


class Points(NamedTuple):
    values: Array  # n×D float64.
    weights: Array  # n float64: how many pixels share each point.
    rows: Array  # H×W int32: each pixel's point, or −1 where it is left out.
    distance: Distance
    are_samples: bool  # Whether the values are the decoded samples, unchanged.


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
    distance = check_features(features)
    space, normalize = features.get("space", "rgb"), features.get("normalize", "none")
    colours, counts, index = distinct_colours(image.samples, image.valid)
    values, weights = colours.astype(np.float64), counts.astype(np.float64)
    samples = values
    if not len(values):
        return Points(values, weights, index, distance, are_samples=True)
    if space != "rgb":
        values = _perceptual(values, image, space)
    emphasis = [1.0] * values.shape[1]
    spatial, texture = features.get("spatial", 0), features.get("texture", 0)
    if spatial or texture:  # These differ from pixel to pixel, so every pixel is a point.
        kept = index >= 0
        columns = [values[index[kept]]]
        if texture:
            columns.append(_local_contrast(values, index)[kept])
            emphasis.append(texture)
        if spatial:
            span = (value_range(image).span or 1) if space == "rgb" else _LAB_SPAN
            columns.append(np.argwhere(kept) * (span / max(index.shape)))
            emphasis += [spatial, spatial]
        values = np.column_stack(columns)
        weights = np.ones(len(values))
        index[kept] = np.arange(len(values))
    if normalize != "none":
        values = normalized(values, weights, normalize)
    if spatial or texture:
        values *= emphasis
    if distance.name == "mahalanobis":
        values = whiten(values, weights)
    return Points(values, weights, index, distance, are_samples=values is samples)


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


def normalized(values: Array, weights: Array, method: str) -> Array:
    """Each column scaled to 0…1 ("minmax"), or to mean 0 and deviation 1 ("zscore")."""
    spread = np.ptp(values, axis=0)
    varies = spread > 1e-9 * np.abs(values).max()  # A grey picture's chroma is rounding error.
    if method == "minmax":
        shifted = values - values.min(axis=0)
    else:
        shifted = values - np.average(values, axis=0, weights=weights)
        spread = np.sqrt(np.average(shifted**2, axis=0, weights=weights))
    scaled: Array = shifted / np.where(varies, spread, np.inf)
    return scaled


def _perceptual(colours: Array, image: Image, space: str) -> Array:
    if image.bands not in (1, 3):
        raise InputError(f"{space} needs grey or RGB, not {image.bands} bands; use --space rgb")
    black, white = display_range(image)
    rgb = (as_rgb(colours[:, : image.bands]) - black) / (white - black)
    opacity = colours[:, image.bands :] * (_LAB_SPAN / white_level(image.samples.dtype))
    return np.hstack([to_lab(rgb) if space == "lab" else to_oklab(rgb), opacity])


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
