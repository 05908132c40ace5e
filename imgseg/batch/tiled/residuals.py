"""The error of painting each segment in its mean colour, which gives the PSNR of a run by tiles.

That error follows from the area, mean, standard deviation and extremes of each segment. These can
be combined across seams, so one pass over the picture is enough.
"""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from imgseg.batch.scenes import Scene
from imgseg.batch.tiled.grid import Store, Tiles
from imgseg.batch.tiled.parts import Assignment, Groups, as_records, assign_segments, save_records
from imgseg.batch.tiled.stitching import Renumbering
from imgseg.batch.tiled.survey import blank_of
from imgseg.core.image import Image
from imgseg.core.window import Window
from imgseg.io.colour import cast_samples
from imgseg.labels.region_properties import find_runs, measure_intensities
from imgseg.labels.segments import relabel_sequential
from imgseg.metrics.fidelity import Fidelity, peak_signal_to_noise
from imgseg.runtime.arrays import Array


class Residuals(NamedTuple):
    """The differences between some pixels and the mean colours of their segments."""

    samples: int = 0  # The number of samples, without alpha.
    squares: float = 0.0  # The sum of their squared differences.
    largest: float = 0.0  # The largest difference in any channel.

    @classmethod
    def total(cls, parts: Iterable["Residuals"]) -> "Residuals":
        samples, squares, largest = zip(cls(), *parts, strict=True)
        return cls(sum(samples), sum(squares), max(largest))

    @classmethod
    def of_segments(cls, areas: Array, statistics: Array, like: Image) -> "Residuals":
        """Compute them from segments' n×4×C means, standard deviations, minima and maxima."""
        means, deviations, least, most = statistics.swapaxes(0, 1)
        colours = cast_samples(means, like.samples.dtype)
        squares = areas @ (deviations**2 + (means - colours) ** 2)
        largest = max((most - colours).max(initial=0), (colours - least).max(initial=0))
        return cls(
            int(areas.sum()) * like.bands, float(squares[: like.bands].sum()), float(largest)
        )

    @classmethod
    def of_parts(cls, records: Array, like: Image) -> "Residuals":
        """Compute them from the `area` and `statistics` of parts, which are sorted by label."""
        groups = Groups(records)
        statistics = groups.intensities(records["statistics"], records["area"])
        return cls.of_segments(groups.reduce(np.add, records["area"]), statistics, like)

    def fidelity(self, peak: float) -> Fidelity:
        return Fidelity(peak_signal_to_noise(peak, self.squares, self.samples), self.largest)


class SegmentTotals(NamedTuple):
    """The residuals of a label map, and how many of its objects have each area."""

    residuals: Residuals
    areas: Counter[int]  # This is empty unless the segments lie on a background.


def measure_residuals(
    tiles: Tiles,
    scene: Scene,
    labels: Store,
    renumberings: Iterable[Renumbering] | None,
    background: bool,
) -> SegmentTotals:
    """Measure a map of classes, or with `renumberings` a map of the tiles' own numbers.

    With `background`, the valid pixels without a label count as one more segment.
    """
    folder, areas = tiles.new_folder(), Counter[int]()
    reported, residuals = [np.empty(0)] * len(tiles.windows), [Residuals()] * len(tiles.windows)

    def receive(at: int, result: tuple[SegmentTotals, Array]) -> None:
        residuals[at], reported[at] = result[0].residuals, result[1]
        areas.update(result[0].areas)

    measure = partial(_measure_tile, scene, labels, background, folder)
    tiles.stream("measured", measure, receive, renumberings or [None] * len(tiles.windows))
    finish = partial(_measure_across_seams, blank_of(scene), background, folder)
    for each in tiles.map_items("joined", finish, assign_segments(tiles, reported)):
        residuals.append(each.residuals)
        areas.update(each.areas)
    return SegmentTotals(Residuals.total(residuals), areas)


def _measure_tile(
    scene: Scene,
    store: Store,
    background: bool,
    folder: Path,
    window: Window,
    renumbering: Renumbering | None,
) -> tuple[SegmentTotals, Array]:
    """Measure the segments within a tile. Save the parts of the others, and return their labels."""
    image = scene.image(window) if background or not store.is_empty(window) else None
    if image is None:
        return SegmentTotals(Residuals(), Counter()), np.empty(0, np.int64)
    if renumbering is None:
        numbers, ids = relabel_sequential(store.read(window))
        count, shared = len(ids), np.arange(len(ids))
    else:
        numbers, count = store.read(window), int(renumbering.rows.sum())
        shared, ids = renumbering.shared - 1, renumbering.numbers
    if background:
        behind = numbers == 0 if image.valid is None else (numbers == 0) & image.valid
        if behind.any():
            numbers = np.where(behind, count + 1, numbers)
            shared, ids, count = np.append(shared, count), np.append(ids, 0), count + 1
    runs = find_runs(numbers, count)
    areas = np.add.reduceat(runs.extents[:, 2] - runs.extents[:, 1], runs.starts[:-1], dtype=int)
    statistics = measure_intensities(image.samples, image.valid, runs).transpose(2, 0, 1)
    save_records(folder, window, as_records(ids, area=areas[shared], statistics=statistics[shared]))
    areas[shared], statistics[shared] = 0, 0
    counted = Counter(areas[areas > 0].tolist() if background else ())
    return SegmentTotals(Residuals.of_segments(areas, statistics, image), counted), np.unique(ids)


def _measure_across_seams(
    like: Image, background: bool, folder: Path, assignment: Assignment
) -> SegmentTotals:
    groups = Groups(records := assignment.load(folder))
    areas = groups.reduce(np.add, records["area"])[groups.labels > 0]
    counted = Counter(areas.tolist() if background else ())
    return SegmentTotals(Residuals.of_parts(records, like), counted)
