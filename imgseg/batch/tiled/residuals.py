"""The error of painting each segment in its mean colour, which gives the PSNR of a run by tiles.

That error follows from the area, mean, standard deviation and extremes of each segment. These can
be combined across seams, so one pass over the picture is enough. The kernel here visits the pixels
in raster order, which on small segments is three times as fast as `measure_intensities`.
"""

from collections import Counter
from collections.abc import Iterable, Sized
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from imgseg.batch.scenes import Scene
from imgseg.batch.tiled.grid import StoredLabels, Tiles
from imgseg.batch.tiled.parts import Assignment, Groups, as_records, assign_segments, save_records
from imgseg.batch.tiled.stitching import RenumberedStore
from imgseg.batch.tiled.survey import blank_of
from imgseg.core.image import Image
from imgseg.core.window import Window
from imgseg.io.colour import cast_samples
from imgseg.labels.segments import relabel_sequential
from imgseg.metrics.fidelity import Fidelity, peak_signal_to_noise
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, lesser, unrolled
from imgseg.runtime.threads import row_bands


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
    labels: StoredLabels,
    background: bool,
) -> SegmentTotals:
    """Measure a map of classes, or of segments that were joined across the seams.

    With `background`, the valid pixels without a label count as one more segment.
    """
    folder, areas = tiles.new_folder(), Counter[int]()
    reported, residuals = [np.empty(0)] * len(tiles.windows), [Residuals()] * len(tiles.windows)

    def receive(at: int, result: tuple[SegmentTotals, Array]) -> None:
        residuals[at], reported[at] = result[0].residuals, result[1]
        areas.update(result[0].areas)

    measure = partial(_measure_tile, scene, labels, background, folder)
    tiles.stream("measured", measure, receive)
    finish = partial(_measure_across_seams, blank_of(scene), background, folder)
    for each in tiles.map_items("joined", finish, assign_segments(tiles, reported)):
        residuals.append(each.residuals)
        areas.update(each.areas)
    return SegmentTotals(Residuals.total(residuals), areas)


def _measure_tile(
    scene: Scene,
    store: StoredLabels,
    background: bool,
    folder: Path,
    window: Window,
) -> tuple[SegmentTotals, Array]:
    """Measure the segments within a tile. Save the parts of the others, and return their labels."""
    image = scene.image(window) if background or not store.is_empty(window) else None
    if image is None:
        return SegmentTotals(Residuals(), Counter()), np.empty(0, np.int64)
    if isinstance(store, RenumberedStore):
        renumbering, numbers = store.renumbering(window), store.local.read(window)
        count, shared = int(renumbering.rows.sum()), renumbering.shared - 1
        ids = renumbering.numbers.astype(np.int64)
    else:
        numbers, ids = relabel_sequential(store.read(window))
        count, shared = len(ids), np.arange(len(ids))
    if background:
        behind = numbers == 0 if image.valid is None else (numbers == 0) & image.valid
        if behind.any():
            numbers = np.where(behind, count + 1, numbers)
            shared, ids, count = np.append(shared, count), np.append(ids, 0), count + 1
    areas, statistics = _segment_statistics(image.samples, numbers, count)
    save_records(folder, window, as_records(ids, area=areas[shared], statistics=statistics[shared]))
    areas[shared], statistics[shared] = 0, 0
    counted = Counter(areas[areas > 0].tolist() if background else ())
    return SegmentTotals(Residuals.of_segments(areas, statistics, image), counted), np.unique(ids)


def _segment_statistics(samples: Array, labels: Array, count: int) -> tuple[Array, Array]:
    """Return the areas of the labels from 1, and n×4×C means, deviations, minima and maxima."""
    areas, totals = np.zeros(count + 1, np.int64), np.zeros((count + 1, samples.shape[2], 5))
    labels, channels = frozen(labels, np.int32), unrolled(samples.shape[2])
    for rows in row_bands(labels.shape):
        _add_statistics(samples[rows], labels[rows], channels, areas, totals)
    sums, squares, _, _, origins = np.moveaxis(totals[1:], 2, 0)
    pixels = areas[1:, np.newaxis]
    squares[:] = np.sqrt(np.maximum(squares / pixels - (sums / pixels) ** 2, 0))
    sums[:] = (sums + origins * pixels) / pixels
    return areas[1:], totals[1:, :, :4].swapaxes(1, 2)


@kernel
def _add_statistics(
    samples: Array, labels: Array, channels: Sized, areas: Array, totals: Array
) -> None:
    """Add each labelled pixel to its label's sum, sum of squares, minimum and maximum.

    The sums are of differences from the label's first pixel, which avoids cancellation in the
    variance. That pixel is the fifth entry of `totals`.
    """
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = np.uint32(labels[y, x])
            if not label:
                continue
            areas[label] += 1
            for channel in range(len(channels)):
                value = np.float64(samples[y, x, channel])
                if areas[label] == 1:
                    for entry in range(2, 5):
                        totals[label, channel, entry] = value
                gap = value - totals[label, channel, 4]
                totals[label, channel, 0] += gap
                totals[label, channel, 1] += gap * gap
                totals[label, channel, 2] = lesser(totals[label, channel, 2], value)
                totals[label, channel, 3] = greater(totals[label, channel, 3], value)


def _measure_across_seams(
    like: Image, background: bool, folder: Path, assignment: Assignment
) -> SegmentTotals:
    groups = Groups(records := assignment.load(folder))
    areas = groups.reduce(np.add, records["area"])[groups.labels > 0]
    counted = Counter(areas.tolist() if background else ())
    return SegmentTotals(Residuals.of_parts(records, like), counted)
