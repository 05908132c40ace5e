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
from imgseg.batch.tiled.grid import Store, Tiles
from imgseg.batch.tiled.parts import as_records
from imgseg.batch.tiled.residuals import Residuals
from imgseg.batch.tiled.stitching import Numbers, Pieces, RenumberedStore, first_rows
from imgseg.batch.tiled.survey import blank_of, measure_peak, measure_range
from imgseg.core.image import Image
from imgseg.core.window import Window
from imgseg.labels.segments import relabel_sequential
from imgseg.metrics.fidelity import Fidelity
from imgseg.runtime.arrays import Array
from imgseg.segmentation.leaf_errors import (
    SAMPLE_TYPES,
    measure_leaves,
    score_leaves,
    score_thresholds,
)
from imgseg.segmentation.quadtree import Pyramid, Threshold, parse_threshold


class Blocks(NamedTuple):
    """The limits on the side of a leaf."""

    min_block: int = 1
    max_block: int | None = None


def convert_thresholds(
    tiles: Tiles, scene: Scene, thresholds: Sequence[Threshold]
) -> tuple[list[float], list[float], float]:
    """Return the thresholds in sample units, the ranges that they allow, and the peak of PSNR."""
    pyramid, measured = Pyramid(blank_of(scene)), None
    if any(parse_threshold(each)[1] for each in thresholds):
        # With the range of the whole picture, a pyramid of one pixel converts percentages alike.
        pyramid.value_range = measured = measure_range(tiles, scene)
    in_units, limits = map(pyramid.in_sample_units, thresholds), map(pyramid.limit, thresholds)
    return [*in_units], [*limits], measure_peak(tiles, scene, measured)


class _TileLeaves(NamedTuple):
    """What a tile with valid pixels reports about its leaves, at one or more thresholds."""

    area: int
    extremes: Array  # 2×C: the least and greatest valid sample of each channel.
    scores: Sequence[tuple[int, Residuals]]  # For each threshold, the leaves and their residuals.
    # 4×C: each channel's mean, deviation and extremes, if the tile can be part of a larger leaf.
    statistics: Array | None


def label_leaves(
    tiles: Tiles, scene: Scene, limit: float, blocks: Blocks
) -> tuple[RenumberedStore, int, Residuals]:
    """Label and count the leaves whose range is within `limit`, and measure their residuals."""
    local = tiles.new_store(np.int32)
    found = tiles.map("split", partial(_label_tile, scene, local, limit, blocks, tiles.side))
    reports = [each for _, each in found]
    owners = _large_leaves(tiles, reports, limit, blocks)
    # A large leaf is numbered at its top left tile, even if that one is empty.
    is_shared = np.isin(owners, owners[(owners >= 0) & [each is not None for each in reports]])
    pieces = [
        Pieces(np.eye(1, len(rows), dtype=rows.dtype)[0], np.ones(1, np.int32))
        if shared
        else Pieces(rows)
        for (rows, _), shared in zip(found, is_shared, strict=True)
    ]
    numbers = Numbers(tiles, pieces, owners[is_shared])
    labels = RenumberedStore(tiles, local, numbers)
    return labels, numbers.count, _total(reports, owners, 0, blank_of(scene))[1]


def _label_tile(
    scene: Scene, local: Store, limit: float, blocks: Blocks, side: int, window: Window
) -> tuple[Array, _TileLeaves | None]:
    """Store a tile's leaves. Return how many start in each row, and the tile's report."""
    if (image := scene.image(window)) is None:
        return Pieces.of_empty(window).rows, None
    pyramid = Pyramid(image)
    levels = pyramid.leaf_levels(limit, *blocks)
    labels, _ = pyramid.number_leaves(levels)
    rows = first_rows(labels)
    if image.valid is not None:
        labels, kept = relabel_sequential(labels * image.valid)
        rows = np.bincount(np.searchsorted(rows.cumsum(), kept), minlength=len(rows))
    local.write(window, labels)
    return rows, _report(image, [measure_leaves(image, levels, 1.0)], limit, blocks, side)


def sweep_thresholds(
    tiles: Tiles, scene: Scene, thresholds: Sequence[Threshold], blocks: Blocks
) -> list[tuple[float, int, Fidelity]]:
    """Return each threshold in sample units, with its number of leaves and their errors."""
    in_units, limits, peak = convert_thresholds(tiles, scene, thresholds)
    reports = tiles.map("compared", partial(_sweep_tile, scene, limits, blocks, tiles.side))
    results = []
    for at, limit in enumerate(limits):
        owners = _large_leaves(tiles, reports, limit, blocks)
        count, residuals = _total(reports, owners, at, blank_of(scene))
        results.append((in_units[at], count, residuals.fidelity(peak)))
    return results


def _sweep_tile(
    scene: Scene, limits: Sequence[float], blocks: Blocks, side: int, window: Window
) -> _TileLeaves | None:
    if (image := scene.image(window)) is None:
        return None
    pyramid = Pyramid(image)
    pyramid.peak = 1.0
    if image.samples.dtype in SAMPLE_TYPES:
        scores = score_thresholds(pyramid, limits, *blocks)
    else:
        scores = [score_leaves(pyramid, limit, *blocks) for limit in limits]
    return _report(image, scores, max(limits), blocks, side)


def _report(
    image: Image, scores: Sequence[tuple[int, Fidelity]], limit: float, blocks: Blocks, side: int
) -> _TileLeaves:
    """Describe a tile. The `scores` have a peak of 1, so their PSNR gives the squared error."""
    area = image.width * image.height if image.valid is None else int(image.valid.sum())
    samples, extremes, statistics = area * image.bands, _extremes(image), None
    residuals = [
        (count, Residuals(samples, samples * 10 ** (-psnr / 10), largest))
        for count, (psnr, largest) in scores
    ]
    if not (spread := np.ptp(extremes, axis=0).max()):
        statistics = np.array([extremes[0], np.zeros(image.channels), *extremes])
    elif spread <= limit or blocks.min_block > side:
        values = (
            image.samples.reshape(area, -1) if image.valid is None else image.samples[image.valid]
        )
        moments = [(each.mean(dtype=float), each.std(dtype=float)) for each in values.T]
        statistics = np.vstack([np.transpose(moments), extremes])
    return _TileLeaves(area, extremes, residuals, statistics)


def _extremes(image: Image) -> Array:
    """Return each channel's least and greatest valid sample, as 2×C."""
    samples = image.samples
    if image.valid is not None:
        samples = np.where(image.valid[..., np.newaxis], samples, samples[image.valid][0])
    return np.array([samples.min(axis=0).min(axis=0), samples.max(axis=0).max(axis=0)], float)


def _large_leaves(
    tiles: Tiles, reports: Sequence[_TileLeaves | None], limit: float, blocks: Blocks
) -> Array:
    """For each tile in a leaf of several tiles, give the first tile of that leaf, and else −1."""
    channels = next((each.extremes.shape[1] for each in reports if each), 1)
    empty = np.repeat([[math.inf], [-math.inf]], channels, axis=1)  # This widens no range.
    extremes = np.array([each.extremes if each else empty for each in reports])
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


def _total(
    reports: Sequence[_TileLeaves | None], owners: Array, at: int, like: Image
) -> tuple[int, Residuals]:
    """Count the picture's leaves at the threshold with index `at`, and add up their residuals."""
    pairs = [(owner, each) for owner, each in zip(owners.tolist(), reports, strict=True) if each]
    scores = [each.scores[at] for owner, each in pairs if owner < 0]
    if parts := [(owner, each.area, each.statistics) for owner, each in pairs if owner >= 0]:
        leaves, areas, statistics = map(np.array, zip(*parts, strict=True))
        records = as_records(leaves, area=areas, statistics=statistics)[
            leaves.argsort(kind="stable")
        ]
        scores.append((len(np.unique(leaves)), Residuals.of_parts(records, like)))
    return sum(count for count, _ in scores), Residuals.total(each for _, each in scores)
