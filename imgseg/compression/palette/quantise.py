"""Colour quantisation: chooses a palette by weighted k-means on a picture's histogram.

Plain k-means minimises the mean squared error, which loses small details. So the histogram's
weights pass through three reweighting steps, which `_cluster` applies in turn, and
docs/benchmarks.md says what each is worth. Further rules keep backgrounds and a logo's flat colours
exact, and opaque pixels opaque. Pillow's quantisers are not used because they accept no weights.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.flat_colours import flat_colours, solid_flat_rows
from imgseg.compression.palette.histogram import (
    WeightedHistogram,
    histogram_of_animation,
    histogram_of_image,
    sum_histograms,
    without_alpha,
)
from imgseg.compression.palette.options import COLORS, MAIN_COLORS
from imgseg.compression.palette.perception import perceptual
from imgseg.core.image import ImageLike
from imgseg.features.histogram import distinct_colours
from imgseg.io.read import as_animation, as_image, read_image
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, check_number
from imgseg.segmentation.kmeans.lloyd import cluster_points
from imgseg.segmentation.kmeans.nearest import nearest_centres

# The weight of each colour, and the total weight of each group of similar colours, are raised to
# these powers. A power below 1 moves palette entries from common colours to rarer ones.
_COMMON_POWER, _CROWDING_POWER = 0.75, 0.87
# A group of similar colours weighs at least this share of the picture, however small it is.
_DETAIL_SHARE = 1e-4
_DETAIL_PIXELS = 8  # A group needs this many pixels to count fully as a detail.
# A detail is lost if its colour is this far from its entry, and its squared error is also this many
# times the mean.
_LOST_DISTANCE, _LOST_RATIO = 40, 16
_LOST_SHARE = 4e-5  # A lost patch with a smaller share of the pixels is noise, and is not rescued.
_ENTRIES_PER_DETAIL = 3  # At most one entry in this many goes to a lost detail.
# Similar colours are pooled before k-means if there are more than this many per entry, and also
# more than this many in all.
_POINTS_PER_ENTRY, _FEW_POINTS = 128, 6000
_TOLERANCE = 1e-3  # k-means stops when a step would gain less than this share of the error.
_OPAQUE_SHARE = 0.3  # An entry is made opaque if this share of its cluster's weight is opaque.
# Any other entry may be made opaque only if that moves it by at most this distance.
_UNSEEN_SHIFT = 12
# What a cluster's opaque pixels gain by that is weighted by their share to this power. It is far
# below 1, because even a small patch of a wrong colour is noticed.
_MINORITY_POWER = 0.25
# An opaque colour needs an entry of its own if the nearest opaque entry is further away than this
# ratio times the distance to its cluster's centre, plus this distance.
_STRANDED_RATIO, _STRANDED_DISTANCE = 1.5, 12
# A logo's flat colours are pinned in palettes up to this size. Larger ones have room for both flat
# colours and edges.
_FEW_ENTRIES = 32
# A pinned colour weighs this many times the whole picture, so that k-means cannot move it.
_PINNED_WEIGHT = 1e3


class Palette(NamedTuple):
    """What `palette` returns, and `compress` takes as its `palette`.

    Attributes
    ----------
    colors : ndarray
        k×3 uint8 sRGB, or k×4 if transparency was kept.
    shares : ndarray
        For each colour, the share of the counted pixels that is nearest to it.
    """

    colors: Array
    shares: Array


def palette(
    image: ImageLike | Iterable[ImageLike], k: int = MAIN_COLORS, *, alpha: bool = False
) -> Palette:
    """Find the main colours of a picture, or one palette for a set of pictures.

    Parameters
    ----------
    image : path, bytes, array, Pillow image or Image, or a list or iterator of them
        A set may mix sizes, and an iterator is read one picture at a time. Every frame of an
        animation counts.
    k : int
        The largest number of colours, from 1 to 256. A picture with at most `k` colours gives
        them all. A logo with more gives only its flat colours, without the blends along its edges.
    alpha : bool
        If false, colours are opaque, pixels count by their opacity, and the most common colour
        comes first. If true, this is the palette that `compress` would choose: with transparent
        entries where they are needed, and in its order.

    Returns
    -------
    Palette

    Examples
    --------
    >>> palette(np.array([[0, 0, 0, 255]], np.uint8)).shares
    array([0.75, 0.25])
    >>> red, blue = np.full((2, 2, 3), (255, 0, 0)), np.full((1, 3, 3), (0, 0, 255))
    >>> palette([red, blue]).colors.tolist()
    [[255, 0, 0], [0, 0, 255]]
    """
    check_number("k", k, 2 if alpha else 1, COLORS, whole=True)
    images = image if _is_a_set(image) else [image]
    histogram = sum_histograms(map(_histogram, images))
    if histogram is None:
        raise InputError("`image` is an empty set; give at least one picture")
    return palette_of_histogram(histogram, k, alpha)


def palette_of_histogram(histogram: WeightedHistogram, k: int, alpha: bool) -> Palette:
    """Choose at most `k` colours for a histogram, and find the share of the pixels nearest each.

    With `alpha`, this is the palette that `compress` would use. Otherwise the colours are opaque,
    and the most common comes first.
    """
    if alpha:
        colours = quantise(histogram, k)
    else:
        if not _alpha(histogram.colours).any():
            raise InputError("every pixel is transparent, so there are no colours to list")
        flat = flat_colours(histogram)
        histogram = without_alpha(histogram) if histogram.colours.shape[1] == 4 else histogram
        # The blends along a logo's edges are not among its main colours.
        is_logo = len(flat.colours) > 0 and len(histogram.colours) > k
        colours = quantise(flat if is_logo else histogram, k, details=False)
    nearest = nearest_entries(histogram.colours, colours)
    counts = np.bincount(nearest, histogram.counts, len(colours))
    order = np.arange(len(colours)) if alpha else np.argsort(-counts, kind="stable")
    order = order[counts[order] > 0]
    return Palette(colours[order], counts[order] / counts.sum())


def quantise(histogram: WeightedHistogram, k: int, details: bool = True) -> Array:
    """Choose a palette of at most `k` distinct colours for a histogram, as uint8 RGB or RGBA.

    Transparent entries come first, and then the others from dark to light.

    With `details`, a few entries go to small patches that are unlike anything else in the picture.
    """
    colours = histogram.colours
    if len(colours) > k:
        invisible = _alpha(colours) == 0
        visible = histogram.only(~invisible)
        colours = np.vstack(
            [colours[invisible], _cluster(visible, k - int(invisible.any()), details)]
        )
    # `np.unique` would import NumPy's masked arrays, which takes half as long as the clustering.
    colours = np.array(sorted(set(map(tuple, colours.tolist()))), np.uint8)
    opacity_rank = np.sign(_alpha(colours)) + _is_opaque(colours)
    return colours[np.lexsort([perceptual(colours)[0], opacity_rank])]


def pinned_colours(histogram: WeightedHistogram, k: int) -> Array:
    """Return the histogram indices of a logo's flat colours, which the palette must hold exactly.

    The result is empty if the picture is not a logo, `k` is large, or the colours do not all fit.
    """
    rows = solid_flat_rows(histogram) if k <= _FEW_ENTRIES else np.empty(0, np.intp)
    return rows if len(rows) <= k else rows[:0]


def nearest_entries(colours: Array, entries: Array) -> Array:
    """Return the index of each colour's nearest palette entry, as uint8.

    An opaque colour gets only an opaque entry, and a fully transparent one a fully transparent
    entry.
    """
    points, centres = perceptual(colours).T, perceptual(entries).T
    if colours.shape[1] == 3:
        return nearest_centres(points, centres).astype(np.uint8)
    nearest = np.empty(len(colours), np.uint8)
    alpha, entry_alpha = _alpha(colours), _alpha(entries)
    for kind, allowed in (
        (alpha == 0, entry_alpha == 0),
        (alpha == 255, entry_alpha == 255),
        ((alpha > 0) & (alpha < 255), entry_alpha >= 0),
    ):
        if kind.any():
            nearest[kind] = np.flatnonzero(allowed)[nearest_centres(points[kind], centres[allowed])]
    return nearest


def _histogram(image: ImageLike) -> WeightedHistogram:
    if animation := as_animation(image):
        return histogram_of_animation(animation)
    return histogram_of_image(read_image(image) if isinstance(image, bytes) else as_image(image))


def _is_a_set(image: ImageLike) -> bool:
    """Tell a collection of pictures from one picture, which may be a list of rows of pixels."""
    if not isinstance(image, list | tuple):
        return isinstance(image, Iterator)
    if not image or not isinstance(image[0], np.ndarray | list | tuple):
        return True
    shape = np.shape(image[0])
    return len(shape) > 2 or (len(shape) == 2 and shape[1] > 4)


def _cluster(histogram: WeightedHistogram, k: int, details: bool) -> Array:
    """Cluster visible colours into at most `k` entries, by weighted k-means in perceptual space.

    `weights` decide each entry's colour within its cluster. `cluster_weights` are derived from them
    by the reweighting steps, and decide where the clusters lie.
    """
    colours, weights = histogram.colours, _floor_rare_colours(histogram)
    cluster_weights = _compress_weights(colours, weights)
    if len(pinned := pinned_colours(histogram, k)):
        # The remaining entries should smooth the edges, not copy the faint ringing beside them.
        opacity = _alpha(colours) / 255
        weights, cluster_weights = weights * opacity, cluster_weights * opacity
        cluster_weights[pinned] = _PINNED_WEIGHT * cluster_weights.sum()
    nearest, errors = _k_means(colours, cluster_weights, k)
    if details and not len(pinned):
        boost = _lost_detail_boost(histogram, cluster_weights, errors, k)
        if boost.max() > 1:
            weights *= boost
            nearest, errors = _k_means(colours, cluster_weights * boost, k)
    entries = _mean_colours(colours, weights, nearest)
    # An entry takes a background's exact colour if that has most of its cluster's weight.
    snapped = histogram.backgrounds & (weights > np.bincount(nearest, weights)[nearest] / 2)
    snapped[pinned] = True
    entries[nearest[snapped]] = colours[snapped]
    opaque = _is_opaque(colours)
    if opaque.all() or not opaque.any():
        return entries
    # k-means does not know that an opaque pixel may take only an opaque entry. So the clusters
    # that hold such pixels are made opaque where that does no harm, and the opaque colours that
    # are still left far from any such entry are clustered apart from the rest.
    entries[_opaque_clusters(colours, weights, nearest, entries) | (k == 1), 3] = 255
    stranded = _stranded(colours, errors, entries) & ~_is_opaque(entries)[nearest]
    if not stranded.any():
        return entries
    room = min(len(np.unique(nearest[stranded])), max(k // _ENTRIES_PER_DETAIL, 1))
    own = quantise(histogram.only(stranded), room, details)
    return np.vstack([own, quantise(histogram.only(~stranded), k - len(own), details)])


def _mean_colours(colours: Array, weights: Array, nearest: Array) -> Array:
    """Return each cluster's mean colour, weighted by alpha so that edges get no fringe."""
    covering = weights * (_alpha(colours) / 255)
    coverage = np.bincount(nearest, covering)
    means = [np.bincount(nearest, covering * band) / coverage for band in colours.T[:3]]
    means.append(255 * coverage / np.bincount(nearest, weights))
    return np.rint(np.column_stack(means[: colours.shape[1]])).astype(np.uint8)


def _opaque_clusters(colours: Array, weights: Array, nearest: Array, entries: Array) -> Array:
    """Return a mask of the entries to make opaque.

    An entry is chosen if the opaque pixels of its cluster gain more by that than the others lose.
    """
    held = weights * _is_opaque(colours)
    totals = np.bincount(nearest, held)
    shares = totals / np.bincount(nearest, weights)
    wanted = np.array([np.bincount(nearest, held * axis) for axis in perceptual(colours)])
    wanted = wanted / np.where(totals, totals, 1)
    if_opaque = perceptual(entries | np.array([0, 0, 0, 255], np.uint8))
    shifts = np.square(if_opaque - perceptual(entries)).sum(axis=0)
    # The squared error of each cluster's opaque pixels (rows) in each entry (columns).
    errors = np.square(wanted[:, :, np.newaxis] - if_opaque[:, np.newaxis]).sum(axis=0)
    chosen: Array = (shares >= _OPAQUE_SHARE) | _is_opaque(entries)
    undecided = np.flatnonzero(~chosen & (shares > 0) & (shifts <= _UNSEEN_SHIFT**2))
    for cluster in undecided[np.argsort(-shares[undecided], kind="stable")]:
        gain = errors[cluster, chosen].min(initial=np.inf) - errors[cluster, cluster]
        chosen[cluster] = gain * shares[cluster] ** _MINORITY_POWER > shifts[cluster]
    return chosen


def _stranded(colours: Array, errors: Array, entries: Array) -> Array:
    """Mark the opaque colours that lie much further from every opaque entry than from their centre.

    `errors` holds each colour's squared perceptual distance to the centre of its cluster.
    """
    stranded, usable = _is_opaque(colours), entries[_is_opaque(entries)]
    if len(usable):
        opaque = colours[stranded]
        gaps = perceptual(opaque) - perceptual(usable)[:, nearest_entries(opaque, usable)]
        limits = _STRANDED_RATIO * np.sqrt(errors[stranded]) + _STRANDED_DISTANCE
        stranded[stranded] = np.linalg.norm(gaps, axis=0) > limits
    return stranded


def _floor_rare_colours(histogram: WeightedHistogram) -> Array:
    """Reweighting step 1: return the histogram's weights, with a floor for rare groups of colours.

    Without the floor, a small detail of a unique colour would weigh too little to get an entry.
    """
    weights, group = histogram.weights.astype(float), _cubes(histogram.colours, 5)
    # A large background needs one entry however large it is, so it does not raise the floor.
    least = _DETAIL_SHARE * np.minimum(weights, weights.sum() / COLORS).sum()
    least *= np.minimum(1, np.bincount(group, histogram.counts) / _DETAIL_PIXELS)
    weights *= np.maximum(1, least[group] / np.bincount(group, weights)[group])
    return weights


def _compress_weights(colours: Array, weights: Array) -> Array:
    """Reweighting step 2: even out the weights of common colours and crowded regions of colour.

    k-means lowers the mean error, whereas a viewer notices the largest one.
    """
    weights, cube = weights**_COMMON_POWER, _cubes(colours, 4)
    compressed: Array = weights * np.bincount(cube, weights)[cube] ** (_CROWDING_POWER - 1)
    return compressed


def _lost_detail_boost(
    histogram: WeightedHistogram, weights: Array, errors: Array, k: int
) -> Array:
    """Reweighting step 3: return weight factors that rescue the details that a first k-means lost.

    `errors` are the colours' squared errors in that first result. A lost detail gets a factor large
    enough to win an entry in a second run, and every other colour gets 1.
    """
    group, costs = _cubes(histogram.colours, 5), weights * errors
    lost = errors > max(_LOST_DISTANCE**2, _LOST_RATIO * costs.sum() / weights.sum())
    pixels, group_costs = (np.bincount(group, each * lost) for each in (histogram.counts, costs))
    group_costs[pixels < max(_DETAIL_PIXELS, _LOST_SHARE * histogram.counts.sum())] = 0
    worst = np.argsort(-group_costs)[: min(k // _ENTRIES_PER_DETAIL, np.count_nonzero(group_costs))]
    boosts = np.ones(len(pixels))
    boosts[worst] = np.maximum(4 * costs.sum() / k / group_costs[worst], 1)
    return np.where(lost, boosts[group], 1)


def _k_means(colours: Array, weights: Array, k: int) -> tuple[Array, Array]:
    """Return each colour's cluster and squared error. Very many colours are pooled first."""
    points, pool, shift = perceptual(colours), np.arange(len(colours)), 0
    while pool.max() >= max(_POINTS_PER_ENTRY * k, _FEW_POINTS) << shift:
        shift += 1
        pool = distinct_colours(colours[np.newaxis] >> shift).rows[0]
    totals = np.bincount(pool, weights)
    means = np.column_stack([np.bincount(pool, weights * axis) / totals for axis in points])
    centres, nearest = cluster_points(means, totals, k, tolerance=_TOLERANCE)
    return nearest[pool], np.square(means - centres[nearest]).sum(axis=1)[pool]


def _cubes(colours: Array, shift: int) -> Array:
    """Return each colour's cell in a grid over premultiplied RGBA of side 2**`shift`."""
    bands = colours.T.astype(np.intp)
    if len(bands) == 4:
        bands[:3] = bands[:3] * bands[3] // 255
    cubes: Array = np.ravel_multi_index(tuple(bands >> shift), [256 >> shift] * len(bands))
    return cubes


def _alpha(colours: Array) -> Array:
    """Return each colour's alpha, which is 255 for RGB."""
    return colours[:, 3] if colours.shape[1] == 4 else np.full(len(colours), 255, np.uint8)


def _is_opaque(colours: Array) -> Array:
    opaque: Array = _alpha(colours) == 255
    return opaque
