"""Marker-based segmentation, which grows scribbles of any number of classes into a label map.

This is the random walker (Grady, 2006): a region takes the class whose scribble a random walk from
it is most likely to reach first. The walk crosses a boundary more readily the lower the dendrogram
merges across it. It also jumps between regions of similar colour, which carries a class to areas
that no scribble touches. scikit-image's `random_walker` works on the pixel grid and has no such
jumps, whereas this solves one small system over a few hundred regions.
"""

from collections.abc import Callable

import numpy as np
import scipy
from numpy.typing import ArrayLike

from imgseg.features.colour_spaces import to_opponent
from imgseg.features.histogram import colour_bins, histogram_overlaps
from imgseg.features.value_range import value_range
from imgseg.io.label_maps import MAX_PNG_LABEL
from imgseg.labels.segments import look_up
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.segmentation.merging.region_graph import boundary_pairs
from imgseg.segmentation.result import Segmentation
from imgseg.segmentation.scribbles import as_markers, nearest_marks, values_at

MARKER_REGIONS = 500  # The dendrogram is cut into this many regions for the walk.
_MAX_CLASSES = 2000  # Nobody scribbles more classes, so such markers must be a photo.
_COLOUR_SAMPLES = 40_000  # The colour histograms are taken from about this many pixels.
# The next three values scored best on simulated scribbles on the BSDS500 training set.
# How fast the weight of a step between two regions decays with the height at which they merge,
# measured in heights of the automatic cut.
_HEIGHT_DECAY = 3.0
_COLOUR_DECAY = 3.0  # How fast that weight decays with the distance between their mean colours.
# The weight of jumps between similar colours, relative to steps between neighbours.
_JUMP_WEIGHT = 0.01
_MIN_WEIGHT = 1e-10  # This keeps the graph connected, so that the system has a solution.


def grow_markers(
    regions: Segmentation, linkage_matrix: Array, auto_height: float, markers: ArrayLike
) -> Segmentation:
    """Give every region one of the classes that are scribbled in the H×W `markers`.

    `linkage_matrix` is the hierarchy above `regions` in SciPy's format, and `auto_height` is the
    height of its automatic cut. A region that holds several classes is divided pixel by pixel, so
    marked pixels always keep their class.
    """
    numbers = as_markers(markers, regions.image)
    marks = np.argwhere(numbers)[:, ::-1]
    class_ids, classes = np.unique(values_at(numbers, marks), return_inverse=True)
    _check_classes(class_ids)
    owners = values_at(regions.labels, marks) - 1
    votes = np.zeros((regions.n_segments, len(class_ids)))
    np.add.at(votes, (owners, classes), 1)
    colours_of = _colour_space(regions)
    scores = votes
    if not votes.any(axis=1).all():
        weights = _transition_weights(regions, linkage_matrix, auto_height, colours_of)
        scores = _random_walker(weights, votes)
    winners = class_ids[scores.argmax(axis=1)]
    labels = look_up(np.append(0, winners).astype(np.int32), regions.labels)
    if (contested := (np.count_nonzero(votes, axis=1) > 1)[owners]).any():
        samples = regions.image.samples
        places, nearest, _ = nearest_marks(
            regions.labels, lambda points: colours_of(values_at(samples, points)), marks[contested]
        )
        labels[*places.T[::-1]] = class_ids[classes[contested][nearest]]
    return Segmentation(regions.image, labels, int(class_ids[-1]), fixed=True)


def _check_classes(class_ids: Array) -> None:
    """Raise an error if the sorted class numbers are too many, negative or too large to save."""
    if len(class_ids) > _MAX_CLASSES:
        raise InputError(
            f"`markers` has {len(class_ids):,} classes; scribble on a black or transparent "
            "layer, and save that alone"
        )
    if class_ids[0] < 0 or class_ids[-1] > MAX_PNG_LABEL:
        raise InputError(
            f"`markers` has classes from {class_ids[0]} to {class_ids[-1]}; "
            f"use 1 to {MAX_PNG_LABEL:,}"
        )


def _colour_space(regions: Segmentation) -> Callable[[Array], Array]:
    """Return a function that maps n×C samples to three colour coordinates.

    They are opponent colours or, for more than three bands, the leading principal components.
    """
    image, limits = regions.image, value_range(regions.image)
    if image.bands <= 3:
        return lambda values: to_opponent(values, image, limits).T
    middle = regions.centers.mean(axis=0)
    axes = np.linalg.svd(regions.centers - middle)[2][:3].T
    scale = 4 / ((limits.span or 1) * image.bands**0.5)
    return lambda values: (values - middle) @ axes * scale


def _transition_weights(
    regions: Segmentation,
    linkage_matrix: Array,
    auto_height: float,
    colours_of: Callable[[Array], Array],
) -> Array:
    """Return the symmetric matrix of how readily the random walk moves between two regions."""
    count, labels = regions.n_segments, regions.labels
    lengths = np.zeros((count, count))
    np.add.at(lengths, tuple(boundary_pairs(labels).T), 1)
    lengths += lengths.T
    cophenetic = scipy.cluster.hierarchy.cophenet(linkage_matrix)
    heights = scipy.spatial.distance.squareform(cophenetic) / (auto_height or 1)
    means = colours_of(regions.centers)
    distances = scipy.spatial.distance.cdist(means, means)
    affinities = np.exp(-_HEIGHT_DECAY * heights - _COLOUR_DECAY * distances)
    steps = lengths / max(lengths.sum(), 1) * affinities

    stride = 1 + int(np.sqrt(labels.size / _COLOUR_SAMPLES))
    owners = labels[::stride, ::stride]
    colours = colours_of(regions.image.samples[::stride, ::stride][owners > 0]).T
    owners = owners[owners > 0] - 1
    overlaps = histogram_overlaps(owners, count, colour_bins(colours)[2])
    areas = np.bincount(owners, minlength=count)
    jumps = overlaps * np.outer(areas, areas) / max(len(owners), 1) * np.exp(-heights - distances)
    weights: Array = steps + _JUMP_WEIGHT * jumps + _MIN_WEIGHT * np.exp(-8 * distances.clip(0, 1))
    return weights


def _random_walker(weights: Array, votes: Array) -> Array:
    """Return each region's class probabilities, by solving the random walker's linear system.

    `votes` counts the marked pixels of each class in each region. Marked regions are the seeds.
    """
    free = ~votes.any(axis=1)
    probabilities: Array = votes / np.maximum(votes.sum(axis=1, keepdims=True), 1)
    laplacian = np.diag(weights.sum(axis=1)) - weights
    probabilities[free] = np.linalg.solve(
        laplacian[np.ix_(free, free)], weights[free] @ probabilities
    )
    return probabilities
