"""Chooses a palette by k-means, and finds each colour's entry in one."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.census import (
    NEARLY_OPAQUE,
    Census,
    census_of_clip,
    census_of_image,
    total_census,
    without_alpha,
)
from imgseg.compression.palette.flat_colours import flat_colours, solid_flat_rows
from imgseg.compression.palette.perception import perceptual
from imgseg.core.image import ImageLike
from imgseg.features.histogram import distinct_colours
from imgseg.io.read import as_clip, as_image, read_image
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import COLORS, K
from imgseg.runtime.errors import InputError, check_number
from imgseg.segmentation.kmeans.lloyd import cluster_points
from imgseg.segmentation.kmeans.nearest import nearest_centres

# Below 1, a common colour and a crowded cube of colours yield entries to rarer ones.
_COMMON_POWER, _CROWDING_POWER = 0.75, 0.87
_DETAIL_SHARE = 1e-4  # However few its pixels, a colour unlike the rest weighs this much,
_DETAIL_PIXELS = 8  # if it has this many.
_SHADOW_ODDS, _SHADOW_POWER = 1.25, 1.7  # Over 1, since no texture hides a soft shadow's bands.
# A detail is lost if its colour is this far off, and its squared error so many times the mean.
_LOST_DISTANCE, _LOST_RATIO = 40, 16
_LOST_SHARE = 4e-5  # A smaller share of the pixels is a speck, and no detail.
_ENTRIES_PER_DETAIL = 3
# Beyond both, close colours are pooled before clustering.
_POINTS_PER_ENTRY, _FEW_POINTS = 128, 6000
_TOLERANCE = 1e-3
_OPAQUE_SHARE = 0.3  # An entry is opaque if this much of what it stands for is.
_UNSEEN_SHIFT = 12  # Any other may be made opaque only if that moves it no further than this.
_MINORITY_POWER = 0.25  # Far below 1, because a small patch of a wrong colour is still seen.
# An opaque colour needs an entry of its own if the opaque entries are so many times as far away
# as its cluster's centre, plus this distance.
_STRANDED_RATIO, _STRANDED_DISTANCE = 1.5, 12
_FEW_ENTRIES = 32  # In a larger palette, a logo's edges and flat colours do not compete.
_PINNED = 1e3  # A flat colour weighs this many times the whole picture, so that no edge drags it.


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


def palette(image: ImageLike | Iterable[ImageLike], k: int = K, *, alpha: bool = False) -> Palette:
    """Find the main colours of a picture, or one palette for a set of pictures.

    Parameters
    ----------
    image : Image, Pillow image, array or a file's bytes, or a list or iterator of them
        A set may mix sizes, and an iterator is read one picture at a time. Every frame of an
        animation counts.
    k : int
        How many colours, from 1 to 256. A picture that has no more gives all of its own. Any
        other logo gives only its flat colours, without the blends along its edges.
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
    census = total_census(map(_census, images))
    if census is None:
        raise InputError("`image` is an empty set; give at least one picture")
    return palette_of_census(census, k, alpha)


def palette_of_census(census: Census, k: int, alpha: bool) -> Palette:
    if alpha:
        colours = choose_palette(census, k)
    else:
        if not _alpha(census.colours).any():
            raise InputError("every pixel is transparent, so there are no colours to list")
        flat = flat_colours(census)
        census = without_alpha(census) if census.colours.shape[1] == 4 else census
        # The blends along a logo's edges are not among its main colours.
        is_logo = len(flat.colours) > 0 and len(census.colours) > k
        colours = choose_palette(flat if is_logo else census, k, details=False)
    counts = np.bincount(nearest_entries(census.colours, colours), census.counts, len(colours))
    order = np.arange(len(colours)) if alpha else np.argsort(-counts, kind="stable")
    order = order[counts[order] > 0]
    return Palette(colours[order], counts[order] / counts.sum())


def choose_palette(census: Census, k: int, details: bool = True) -> Array:
    """At most `k` distinct colours: transparent ones first, and then from dark to light.

    With `details`, a few go to small patches that are unlike anything else in the picture.
    """
    colours = census.colours
    if len(colours) > k:
        invisible = _alpha(colours) == 0
        visible = census.only(~invisible)
        colours = np.vstack(
            [colours[invisible], _cluster(visible, k - int(invisible.any()), details)]
        )
    colours = np.unique(colours, axis=0)
    return colours[
        np.lexsort([perceptual(colours)[0], np.sign(_alpha(colours)) + _is_opaque(colours)])
    ]


def pinned_colours(census: Census, k: int) -> Array:
    """The rows of the colours that `k` entries should hold exactly: those of a logo, if all fit."""
    rows = solid_flat_rows(census) if k <= _FEW_ENTRIES else np.empty(0, np.intp)
    return rows if len(rows) <= k else rows[:0]


def nearest_entries(colours: Array, entries: Array) -> Array:
    """uint8 indices. Opaque colours get opaque entries, and invisible ones an invisible entry."""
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


def _census(image: ImageLike) -> Census:
    if clip := as_clip(image):
        return census_of_clip(clip)
    return census_of_image(read_image(image) if isinstance(image, bytes) else as_image(image))


def _is_a_set(image: ImageLike) -> bool:
    """Whether it holds pictures. A list may also be one picture, as its rows of pixels."""
    if not isinstance(image, list | tuple):
        return isinstance(image, Iterator)
    if not image or not isinstance(image[0], np.ndarray | list | tuple):
        return True
    shape = np.shape(image[0])
    return len(shape) > 2 or (len(shape) == 2 and shape[1] > 4)


def _cluster(census: Census, k: int, details: bool) -> Array:
    """At most `k` entries for visible colours, by k-means in the perceptual space."""
    colours, weights = census.colours, _importance(census)
    pulls = _flattened(colours, weights)
    if len(pinned := pinned_colours(census, k)):
        # The remaining entries should smooth the edges, not copy the faint ringing beside them.
        weights, pulls = (each * (_alpha(colours) / 255) for each in (weights, pulls))
        pulls[pinned] = _PINNED * pulls.sum()
    else:
        pulls = _with_shadows(census, weights, pulls)
    nearest, errors = _k_means(colours, pulls, k)
    if details and not len(pinned) and (boost := _detail_boost(census, pulls, errors, k)).max() > 1:
        weights *= boost
        nearest, errors = _k_means(colours, pulls * boost, k)
    entries = _mean_colours(colours, weights, nearest)
    # An entry takes a background's exact colour if that is most of what it stands for.
    snapped = census.backgrounds & (weights > np.bincount(nearest, weights)[nearest] / 2)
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
    own = choose_palette(census.only(stranded), room, details)
    return np.vstack([own, choose_palette(census.only(~stranded), k - len(own), details)])


def _mean_colours(colours: Array, weights: Array, nearest: Array) -> Array:
    """Each cluster's colour. Faint pixels have little say in the hue, so edges get no fringe."""
    covering = weights * (_alpha(colours) / 255)
    coverage = np.bincount(nearest, covering)
    means = [np.bincount(nearest, covering * band) / coverage for band in colours.T[:3]]
    means.append(255 * coverage / np.bincount(nearest, weights))
    return np.rint(np.column_stack(means[: colours.shape[1]])).astype(np.uint8)


def _opaque_clusters(colours: Array, weights: Array, nearest: Array, entries: Array) -> Array:
    """Which entries to make opaque: those whose opaque pixels gain more than their others lose."""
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
    """Which opaque colours are much further from the opaque entries than k-means has them."""
    stranded, usable = _is_opaque(colours), entries[_is_opaque(entries)]
    if len(usable):
        opaque = colours[stranded]
        gaps = perceptual(opaque) - perceptual(usable)[:, nearest_entries(opaque, usable)]
        limits = _STRANDED_RATIO * np.sqrt(errors[stranded]) + _STRANDED_DISTANCE
        stranded[stranded] = np.linalg.norm(gaps, axis=0) > limits
    return stranded


def _importance(census: Census) -> Array:
    """Each colour's visible pixels, or more if it belongs to a small detail unlike the rest."""
    weights, family = census.weights.astype(float), _cubes(census.colours, 5)
    # A large background needs one entry however large it is, so it does not raise the floor.
    least = _DETAIL_SHARE * np.minimum(weights, weights.sum() / COLORS).sum()
    least *= np.minimum(1, np.bincount(family, census.counts) / _DETAIL_PIXELS)
    weights *= np.maximum(1, least[family] / np.bincount(family, weights)[family])
    return weights


def _flattened(colours: Array, weights: Array) -> Array:
    """More even weights. The eye finds the largest error, where k-means lowers only the mean."""
    weights, cube = weights**_COMMON_POWER, _cubes(colours, 4)
    flattened: Array = weights * np.bincount(cube, weights)[cube] ** (_CROWDING_POWER - 1)
    return flattened


def _with_shadows(census: Census, weights: Array, flattened: Array) -> Array:
    """Gives soft shadows their share back: beside a photo, their few colours are all common."""
    shadow = (_alpha(census.colours) < NEARLY_OPAQUE) & (census.slopes > census.edges)
    if shadow.all() or not shadow.any():
        return flattened
    due, held = (each[shadow].sum() / each[~shadow].sum() for each in (weights, flattened))
    return np.where(shadow, max(_SHADOW_ODDS * due / held, 1) ** _SHADOW_POWER, 1) * flattened


def _detail_boost(census: Census, weights: Array, errors: Array, k: int) -> Array:
    """More than 1 for the details that a palette with these errors loses: enough for an entry."""
    family, costs = _cubes(census.colours, 5), weights * errors
    lost = errors > max(_LOST_DISTANCE**2, _LOST_RATIO * costs.sum() / weights.sum())
    pixels, family_costs = (np.bincount(family, each * lost) for each in (census.counts, costs))
    family_costs[pixels < max(_DETAIL_PIXELS, _LOST_SHARE * census.counts.sum())] = 0
    worst = np.argsort(-family_costs)[
        : min(k // _ENTRIES_PER_DETAIL, np.count_nonzero(family_costs))
    ]
    boosts = np.ones(len(pixels))
    boosts[worst] = np.maximum(4 * costs.sum() / k / family_costs[worst], 1)
    return np.where(lost, boosts[family], 1)


def _k_means(colours: Array, weights: Array, k: int) -> tuple[Array, Array]:
    """Each colour's cluster and squared error. Where there are many, close colours are pooled."""
    points, pool, shift = perceptual(colours), np.arange(len(colours)), 0
    while pool.max() >= max(_POINTS_PER_ENTRY * k, _FEW_POINTS) << shift:
        shift += 1
        pool = distinct_colours(colours[np.newaxis] >> shift).rows[0]
    totals = np.bincount(pool, weights)
    means = np.column_stack([np.bincount(pool, weights * axis) / totals for axis in points])
    centres, nearest = cluster_points(means, totals, k, tolerance=_TOLERANCE)
    return nearest[pool], np.square(means - centres[nearest]).sum(axis=1)[pool]


def _cubes(colours: Array, shift: int) -> Array:
    """Each colour's cube in a grid of premultiplied RGBA, whose side is 2 to the `shift`."""
    bands = colours.T.astype(np.intp)
    if len(bands) == 4:
        bands[:3] = bands[:3] * bands[3] // 255
    cubes: Array = np.ravel_multi_index(tuple(bands >> shift), [256 >> shift] * len(bands))
    return cubes


def _alpha(colours: Array) -> Array:
    return colours[:, 3] if colours.shape[1] == 4 else np.full(len(colours), 255, np.uint8)


def _is_opaque(colours: Array) -> Array:
    opaque: Array = _alpha(colours) == 255
    return opaque
