"""Growing scribbles in any number of classes into a label map.

A region takes the class that a random walk from it most likely meets first (Grady, 2006). The walk
crosses a boundary the more readily the lower the dendrogram removes it, and it also jumps between
regions of like colours, which carries a class to pieces that no scribble touches.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster.hierarchy import cophenet
from scipy.spatial.distance import cdist, squareform

from imgseg.features.value_range import value_range
from imgseg.io.label_writing import MAX_PNG_LABEL
from imgseg.labels.segments import look_up
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.segmentation.cutout.colours import colour_bins, shared_colours
from imgseg.segmentation.cutout.hints import as_markers, at
from imgseg.segmentation.cutout.nearest import nearest_marks
from imgseg.segmentation.merging.graph import contacts
from imgseg.segmentation.merging.opponent import to_opponent
from imgseg.segmentation.merging.tree import Dendrogram, count_patches
from imgseg.segmentation.result import Segmentation

_REGIONS = 500
_MOST_CLASSES = 2000  # More than anybody scribbles: such markers are a photo.
_COLOUR_SAMPLES = 40_000
# These did best on scribbles drawn by code on BSDS500 train.
_HEIGHT_FALL = 3.0  # How fast a step's weight falls with the height, in automatic cuts.
_COLOUR_FALL = 3.0  # And with the gap between the two mean colours.
_JUMPS = 0.01  # The weight of jumps against that of steps.
_LEAST_WEIGHT = 1e-10  # Keeps every region within the walk's reach.


def grow_markers(tree: Dendrogram, markers: ArrayLike) -> Segmentation:
    """The classes of the H×W `markers`, grown over the picture. Marked pixels keep theirs."""
    parts = tree.cut(max(count_patches(tree, _REGIONS), 1))
    numbers = as_markers(markers, parts.image)
    marks = np.argwhere(numbers)[:, ::-1]
    names, classes = np.unique(at(numbers, marks), return_inverse=True)
    _check_classes(names)
    owners = at(parts.labels, marks) - 1
    votes = np.zeros((parts.n_segments, len(names)))
    np.add.at(votes, (owners, classes), 1)
    colours_of = _colour_space(parts)
    winners = (
        _walk(_weights(tree, parts, colours_of), votes) if not votes.any(axis=1).all() else votes
    )
    labels = look_up(np.append(0, names[winners.argmax(axis=1)]).astype(np.int32), parts.labels)
    if (contested := (np.count_nonzero(votes, axis=1) > 1)[owners]).any():
        samples = parts.image.samples
        places, nearest, _ = nearest_marks(
            parts.labels, lambda points: colours_of(at(samples, points)), marks[contested]
        )
        labels[*places.T[::-1]] = names[classes[contested][nearest]]
    return Segmentation(parts.image, labels, int(names[-1]), fixed=True)


def _check_classes(names: Array) -> None:
    if len(names) > _MOST_CLASSES:
        raise InputError(
            f"`markers` has {len(names):,} classes; scribble on a black or transparent layer, and "
            "save that alone"
        )
    if names[0] < 0 or names[-1] > MAX_PNG_LABEL:
        raise InputError(
            f"`markers` has classes from {names[0]} to {names[-1]}; use 1 to {MAX_PNG_LABEL:,}"
        )


def _colour_space(parts: Segmentation) -> Callable[[Array], Array]:
    """From n×C samples to n×3: opponent colours, or the main axes of more than three bands."""
    image, limits = parts.image, value_range(parts.image)
    if image.bands <= 3:
        return lambda values: to_opponent(values, image, limits).T
    middle = parts.centers.mean(axis=0)
    axes = np.linalg.svd(parts.centers - middle)[2][:3].T
    scale = 4 / ((limits.span or 1) * image.bands**0.5)
    return lambda values: (values - middle) @ axes * scale


def _weights(tree: Dendrogram, parts: Segmentation, colours_of: Callable[[Array], Array]) -> Array:
    """n×n, symmetric: how readily the walk goes from one region to another."""
    count, labels = parts.n_segments, parts.labels
    lengths = np.zeros((count, count))
    np.add.at(lengths, tuple(contacts(labels).T), 1)
    lengths += lengths.T
    heights = squareform(cophenet(tree.linkage_matrix(count))) / (tree.auto_height or 1)
    means = colours_of(parts.centers)
    gaps = cdist(means, means)
    steps = lengths / max(lengths.sum(), 1) * np.exp(-_HEIGHT_FALL * heights - _COLOUR_FALL * gaps)

    stride = 1 + int(np.sqrt(labels.size / _COLOUR_SAMPLES))
    owners = labels[::stride, ::stride]
    colours = colours_of(parts.image.samples[::stride, ::stride][owners > 0]).T
    owners = owners[owners > 0] - 1
    overlaps = shared_colours(owners, count, colour_bins(colours)[2])
    areas = np.bincount(owners, minlength=count)
    jumps = overlaps * np.outer(areas, areas) / max(len(owners), 1) * np.exp(-heights - gaps)
    weights: Array = steps + _JUMPS * jumps + _LEAST_WEIGHT * np.exp(-8 * gaps.clip(0, 1))
    return weights


def _walk(weights: Array, votes: Array) -> Array:
    """For each region, the chance of each class. Marked regions hold theirs."""
    free = ~votes.any(axis=1)
    chances: Array = votes / np.maximum(votes.sum(axis=1, keepdims=True), 1)
    laplacian = np.diag(weights.sum(axis=1)) - weights
    chances[free] = np.linalg.solve(laplacian[np.ix_(free, free)], weights[free] @ chances)
    return chances
