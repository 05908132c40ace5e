"""The network's inputs: the graph of regions as the hints see it."""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.hints import Hints
from imgseg.segmentation.cutout.meanings import Meanings
from imgseg.segmentation.cutout.regions import Regions

# A hint is also felt on a 5×5 grid around it, so that one at the very edge of a region says less.
_GRID = np.mgrid[-2:3, -2:3].reshape(2, -1).T
_GRID_STEP = 0.012  # Of the picture's side.


class Inputs(NamedTuple):
    """For n regions. Fitting stacks several of these along a first axis."""

    values: Array  # n×V
    areas: Array  # n×1
    inside: Array  # n×1: the share of each region that lies in the box.
    reaches: Array  # n×4: how far each extends towards each side of the box, from 0 to 1.
    vectors: Array
    neighbours: Array
    shares: Array
    contacts: Array
    affinities: Array
    pools: Array


def gather_inputs(regions: Regions, meanings: Meanings, hints: Hints) -> Inputs:
    labels, areas, count = regions.labels, regions.areas, len(regions.areas)
    box, *points = hints
    kept, dropped = (np.bincount(labels[*each.T[::-1]], minlength=count) > 0 for each in points)
    x0, y0, x1, y1 = box or (0, 0, *labels.shape[::-1])
    inside = np.bincount(labels[y0:y1, x0:x1].ravel(), minlength=count) / (areas * labels.size)
    inside = inside.clip(0, 1).astype(np.float32)
    corner, size = np.asarray([x0, y0], np.float32), np.asarray([x1 - x0, y1 - y0], np.float32)
    across, down = (2 * (regions.centres - corner) / size - 1).clip(-1.5, 1.5).T
    reaches = _reaches(regions.boxes, corner, size).clip(0, 1)
    box_area = inside @ areas
    facts = [box is not None, kept.any(), dropped.any(), meanings.vectors.any(), box_area]
    distances = np.concatenate([regions.distances, meanings.distances])
    seeds = (inside < 0.5, regions.on_frame > 0, kept, dropped)
    values = np.column_stack(
        [
            regions.traits,
            np.tile(np.array(facts, float), (count, 1)),
            inside,
            inside > 0.98,
            regions.on_frame,
            *seeds,
            *(_felt(labels, count, each) for each in points),
            np.abs(across),
            down,
            np.hypot(across, down),
            np.exp(10 * (reaches.max(axis=1) - 1)),
            np.log(areas / box_area) / 3 + 2,
            *_cluster_fits(regions, inside, corner, size, kept, dropped),
            *(_nearest(distances, each) for each in seeds),
            (regions.pools @ np.column_stack([inside, *seeds[1:]]))
            .transpose(1, 0, 2)
            .reshape(count, -1),
        ]
    )
    return Inputs(
        values.astype(np.float32),
        areas[:, np.newaxis],
        inside[:, np.newaxis],
        reaches,
        meanings.vectors,
        regions.neighbours,
        regions.shares,
        np.dstack([regions.contacts, meanings.contacts]),
        np.concatenate([regions.affinities, meanings.affinities]),
        regions.pools,
    )


def surroundings(labels: Array, points: Array) -> Array:
    """points×25: the labels on a grid around each."""
    offsets = np.rint(_GRID * _GRID_STEP * labels.size**0.5).astype(np.intp)
    x, y = np.moveaxis(points[:, np.newaxis] + offsets, 2, 0)
    around: Array = labels[y.clip(0, len(labels) - 1), x.clip(0, labels.shape[1] - 1)]
    return around


def _felt(labels: Array, count: int, points: Array) -> Array:
    """For each region, how much of the points' surroundings it holds, up to those of one point."""
    held = np.bincount(surroundings(labels, points).ravel(), minlength=count)
    return 2 * np.minimum(held / len(_GRID), 1)


def _reaches(boxes: Array, corner: Array, size: Array) -> Array:
    return np.hstack([1 - (boxes[:, :2] - corner) / size, (boxes[:, 2:] - corner) / size])


def _nearest(distances: Array, seeds: Array) -> Array:
    """n×D: how near each region is to a seed, in each sense. 0 if there is none."""
    if not seeds.any():
        return np.zeros(distances.shape[1::-1])
    nearness: Array = 1 - 2 * distances[:, seeds].min(axis=1).T
    return nearness


def _cluster_fits(
    regions: Regions, inside: Array, corner: Array, size: Array, kept: Array, dropped: Array
) -> list[Array]:
    """For each region, how well the best cluster that holds it would do as the object."""
    clusters, areas = regions.clusters, regions.areas
    sums = clusters @ np.column_stack([areas, areas * inside, regions.on_frame, kept, dropped])
    area, within, framed, keeps, drops = sums.T
    reaches = _reaches(regions.cluster_boxes, corner, size)
    spans = (reaches[:, :2].clip(0, 1) + reaches[:, 2:].clip(0, 1) - 1).clip(0).prod(axis=1)
    contained = (within / area) ** 8 * (drops == 0)
    clear = contained * np.exp(-framed)
    extent = np.sqrt(within / (inside @ areas))
    fits = contained * spans, contained * extent, clear * extent, clear * extent * (keeps > 0)
    return [(clusters * np.asarray(fit, np.float32)[:, np.newaxis]).max(axis=0) for fit in fits]
