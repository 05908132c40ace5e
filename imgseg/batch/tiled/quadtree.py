"""The quad-tree of a picture, from its tiles.

A tile is a block of the tree, so its own leaves are those of the whole picture, unless a larger
block around it is a leaf. The tiles' minima and maxima tell which larger blocks are.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from imgseg.batch.scenes import Scene
from imgseg.batch.tiled.grid import Store, Tiles, save
from imgseg.batch.tiled.stitching import Numbers, Pieces, first_rows, renumber
from imgseg.batch.tiled.survey import blank_of, measure_range
from imgseg.core.image import Image
from imgseg.core.window import Window
from imgseg.features.value_range import display_range
from imgseg.labels.segments import relabel_sequential
from imgseg.metrics.fidelity import Fidelity, peak_signal_to_noise
from imgseg.runtime.arrays import Array
from imgseg.segmentation.leaf_errors import SAMPLE_TYPES, score_leaves, score_thresholds
from imgseg.segmentation.quadtree import Pyramid, Threshold, parse_threshold


class Blocks(NamedTuple):
    """The limits on the side of a leaf."""

    min_block: int = 1
    max_block: int | None = None


def measured_pyramid(
    tiles: Tiles, scene: Scene, thresholds: Sequence[Threshold], with_peak: bool = False
) -> Pyramid:
    """Return a pyramid of one pixel, which converts thresholds as the whole picture would."""
    pyramid = Pyramid(blank_of(scene))
    needs_peak = with_peak and pyramid.image.dtype != np.uint8
    if needs_peak or any(parse_threshold(each)[1] for each in thresholds):
        pyramid.value_range = measure_range(tiles, scene)
    return pyramid


def label_leaves(tiles: Tiles, scene: Scene, limit: float, blocks: Blocks) -> tuple[Store, int]:
    """Label and count the leaves whose range is within `limit`."""
    local = tiles.new_store(np.int32)
    found = list(tiles.map("split", partial(_label_tile, scene, local, limit, blocks)))
    extremes = _stacked([each for _, each in found])
    owners = _large_leaves(tiles, extremes, limit, blocks)
    # A large leaf is numbered at its top left tile, even if that one is empty.
    is_shared = np.isin(owners, owners[(owners >= 0) & np.isfinite(extremes[:, 0, 0])])
    pieces = [
        Pieces(np.eye(1, len(rows), dtype=np.int32)[0], np.ones(1, np.int64))
        if shared
        else Pieces(rows)
        for (rows, _), shared in zip(found, is_shared, strict=True)
    ]
    numbers = Numbers(tiles, pieces, owners[is_shared])
    return renumber(tiles, local, numbers), numbers.count


def _label_tile(
    scene: Scene, local: Store, limit: float, blocks: Blocks, window: Window
) -> tuple[Array, Array | None]:
    """Store a tile's leaves, and return how many start in each row, with the tile's extremes."""
    if (image := scene.image(window)) is None:
        return np.zeros(window.height, np.int32), None
    pyramid = Pyramid(image)
    labels, _ = pyramid.number_leaves(pyramid.leaf_levels(limit, *blocks))
    rows = first_rows(labels)
    if image.valid is not None:
        labels, kept = relabel_sequential(labels * image.valid)
        rows = np.bincount(np.searchsorted(rows.cumsum(), kept), minlength=len(rows))
    save(local, window, labels)
    return rows, _extremes(image)


def _extremes(image: Image) -> Array:
    """Return each channel's least and greatest valid sample, as 2×C."""
    samples = image.samples
    if image.valid is not None:
        samples = np.where(image.valid[..., np.newaxis], samples, samples[image.valid][0])
    return np.array([samples.min(axis=0).min(axis=0), samples.max(axis=0).max(axis=0)], float)


def _stacked(extremes: Sequence[Array | None]) -> Array:
    """Stack the tiles' extremes as n×2×C. An empty tile runs from infinity to minus infinity."""
    empty = np.array([[math.inf], [-math.inf]])
    every = [empty if each is None else each for each in extremes]
    return np.array([np.broadcast_to(each, max(map(np.shape, every))) for each in every])


def _large_leaves(tiles: Tiles, extremes: Array, limit: float, blocks: Blocks) -> Array:
    """For each tile in a leaf of several tiles, give the first tile of that leaf, and else −1."""
    down, across = np.indices(tiles.shape).reshape(2, -1)
    owners = np.full(len(down), -1)
    for level in range(1, (max(tiles.shape) - 1).bit_length() + 1):
        side = tiles.side << level
        corners = (down >> level << level) * tiles.shape[1] + (across >> level << level)
        low, high = extremes[:, 0].copy(), extremes[:, 1].copy()
        np.minimum.at(low, corners, extremes[:, 0])
        np.maximum.at(high, corners, extremes[:, 1])
        is_leaf = ((high - low).max(axis=1)[corners] <= limit) | (side <= blocks.min_block)
        owners = np.where(is_leaf & (side <= (blocks.max_block or side)), corners, owners)
    return owners


class _TileErrors(NamedTuple):
    """A tile's part in a sweep over thresholds."""

    area: int
    extremes: Array
    totals: Array  # thresholds×3: the leaves, their squared error and their largest error.
    # 2×C: each channel's sum and variance, if the tile can be part of a larger leaf.
    moments: Array | None


def sweep_thresholds(
    tiles: Tiles, scene: Scene, thresholds: Sequence[Threshold], blocks: Blocks
) -> list[tuple[float, int, Fidelity]]:
    """Return each threshold in sample units, with its number of leaves and their errors."""
    pyramid = measured_pyramid(tiles, scene, thresholds, with_peak=True)
    like, limits = pyramid.image, [pyramid.limit(each) for each in thresholds]
    peak = float(np.ptp(display_range(like, pyramid.value_range)))
    parts = list(tiles.map("compared", partial(_sweep_tile, scene, limits, blocks, tiles.side)))
    extremes = _stacked([each and each.extremes for each in parts])
    samples, results = sum(each.area for each in parts if each) * like.bands, []
    for at, (threshold, limit) in enumerate(zip(thresholds, limits, strict=True)):
        leaves: dict[int, list[_TileErrors]] = {}
        for owner, each in zip(_large_leaves(tiles, extremes, limit, blocks), parts, strict=True):
            if each:
                leaves.setdefault(owner, []).append(each)
        totals = [np.zeros(3), *(each.totals[at] for each in leaves.pop(-1, []))]
        totals += [_leaf_totals(each, like) for each in leaves.values()]
        counts, squares, largest = np.transpose(totals)
        errors = Fidelity(peak_signal_to_noise(peak, squares.sum(), samples), float(largest.max()))
        results.append((pyramid.in_sample_units(threshold), int(counts.sum()), errors))
    return results


def _sweep_tile(
    scene: Scene, limits: Sequence[float], blocks: Blocks, side: int, window: Window
) -> _TileErrors | None:
    if (image := scene.image(window)) is None:
        return None
    pyramid, extremes = Pyramid(image), _extremes(image)
    pyramid.peak = 1.0
    if image.samples.dtype in SAMPLE_TYPES:
        scores = score_thresholds(pyramid, limits, *blocks)
    else:
        scores = [score_leaves(pyramid, limit, *blocks) for limit in limits]
    area = window.width * window.height if image.valid is None else int(image.valid.sum())
    # With a peak of 1, the PSNR gives back the mean squared error.
    totals = [
        (count, area * image.bands * 10 ** (-errors.psnr / 10), errors.largest_error)
        for count, errors in scores
    ]
    moments = None
    if np.ptp(extremes, axis=0).max() <= max(limits) or blocks.min_block > side:
        values = (
            image.samples.reshape(area, -1) if image.valid is None else image.samples[image.valid]
        )
        moments = np.array([(each.sum(dtype=float), each.var(dtype=float)) for each in values.T]).T
    return _TileErrors(area, extremes, np.array(totals), moments)


def _leaf_totals(parts: Sequence[_TileErrors], like: Image) -> Array:
    """Return the count, squared error and largest error of one leaf that covers several tiles."""
    areas = np.array([[each.area] for each in parts])
    sums, variances = np.array([each.moments for each in parts]).swapaxes(0, 1)
    mean, dtype = sums.sum(axis=0) / areas.sum(), like.samples.dtype
    mean = mean.astype(dtype) if dtype.kind == "f" else np.rint(mean)
    squares = areas * (variances + (sums / areas - mean) ** 2)
    largest = np.abs(np.array([each.extremes for each in parts]) - mean).max()
    return np.array([1, squares[:, : like.bands].sum(), largest])
