"""Splits the network's depth map into labelled objects, and resamples those labels.

This is a watershed (Vincent and Soille, 1991) that floods downhill from the peaks. It merges a peak
into a higher one unless it rises far enough above the saddle between them, which selects the same
peaks as the h-maxima transform.

scikit-image's `h_maxima` and `watershed` are the oracle in the tests. They are not used here
because, on held-out nuclei, they made `objects` 1.1 times (fluorescence) to 1.9 times (bright
field) as slow, took 0.4 s to import, and lowered the F1 score by 0.02 at the same thresholds.
"""

from typing import NamedTuple

import numpy as np

from imgseg.labels.segments import look_up
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed
from imgseg.runtime.threads import BAND_PIXELS, parallel_map, row_bands, spans
from imgseg.runtime.union_find import find_root
from imgseg.segmentation.objects.network import MAX_HEIGHT

_MIN_AREA = 18  # An object of fewer pixels, at the network's scale, is dropped.


class Detections(NamedTuple):
    """Labelled objects. Item i of `areas` and of `confidences` belongs to label i + 1."""

    labels: Array  # H×W int32, with 0 for the background.
    areas: Array
    confidences: Array  # The height of each object's peak, from 0 to 1.

    @property
    def diameters(self) -> Array:
        """Each object's hydraulic diameter, which is four times its area over its perimeter.

        For a disc that is the diameter. A chain of discs that was taken for one object gets about
        the diameter of one disc, so it cannot inflate the estimate of the objects' size.
        """
        # By Crofton's formula, a perimeter is π/2 times the runs along the rows and the columns.
        # `find_runs` would be slower here, since it copies the transposed map and stores each run.
        lines = self.labels, self.labels.T
        starts = [each[:, 0] for each in lines]
        starts += [each[:, 1:][each[:, 1:] != each[:, :-1]] for each in lines]
        runs = np.bincount(np.concatenate(starts), minlength=len(self.areas) + 1)[1:]
        diameters: Array = 4 * self.areas / (np.pi / 2 * runs)
        return diameters

    def select(self, kept: Array) -> "Detections":
        """Keep the objects for which `kept` is true, and renumber them in a new label map."""
        numbers = np.append(0, np.cumsum(kept) * kept).astype(np.int32)
        labels = look_up(numbers, self.labels)
        return Detections(labels, self.areas[kept], self.confidences[kept])


class Basins(NamedTuple):
    """The state of a watershed. Each local peak has a basin, numbered from 1 by falling height."""

    labels: Array  # H×W: the basin that each pixel was given to.
    parents: Array  # For each basin, the higher one that it was merged into, or else itself.
    peaks: Array  # The height of each basin's peak.
    areas: Array  # The area includes merged basins, and is 0 for one that was merged into another.


def split_objects(heights: Array, min_prominence: float, min_confidence: float) -> Detections:
    """Split a map of heights into objects, and keep those that are confident and large enough.

    Two peaks are separate objects if the saddle between them lies at least `min_prominence` below
    the lower one, as a share of the full height. The network gives a low peak to an object that it
    doubts, so that share of the height is also the object's confidence.
    """
    basins, parents, peaks, areas = watershed(heights, round(min_prominence * MAX_HEIGHT))
    kept = (peaks >= min_confidence * MAX_HEIGHT) & (areas >= _MIN_AREA)
    numbers = np.cumsum(kept, dtype=np.int32) * kept
    return Detections(
        look_up(numbers[parents], basins, out=basins), areas[kept], peaks[kept] / MAX_HEIGHT
    )


def watershed(heights: Array, min_prominence: int) -> Basins:
    """Divide the non-zero pixels of an H×W uint8 map among its prominent peaks.

    A peak is prominent if it rises at least `min_prominence` levels above the saddle that leads to
    a higher one. In the result, `parents[labels]` is each pixel's final basin, and 0 where the
    height is 0.
    """
    positions = _highest_first(heights.ravel())
    capacity = len(positions) + 1
    lists = (np.zeros(capacity, dtype) for dtype in (np.int32, np.uint8, np.int32))
    basins = Basins(np.zeros(heights.shape, np.int32), *lists)
    count = 0
    for part in spans(len(positions), BAND_PIXELS):
        count = _flood(heights, positions[part], min_prominence, basins, count)
    parents, peaks, areas = (values[: count + 1] for values in basins[1:])
    while not np.array_equal(parents, parents[parents]):
        parents = parents[parents]
    return Basins(basins.labels, parents, peaks, areas)


def _highest_first(heights: Array) -> Array:
    """Return the flat indices of the non-zero heights, from the highest to the lowest.

    This is a counting sort, because `argsort` would take six times the memory.
    """
    parts = spans(len(heights), BAND_PIXELS)
    counts = np.sum(
        [np.bincount(heights[part], minlength=MAX_HEIGHT + 1) for part in parts], axis=0
    )
    starts = len(heights) - counts.cumsum()
    positions = np.empty(starts[0], np.uint32 if len(heights) <= 2**32 else np.int64)
    for part in parts:
        _sort_by_height(heights, part.start, part.stop, starts, positions)
    return positions


@kernel
def _sort_by_height(heights: Array, first: int, last: int, starts: Array, positions: Array) -> None:
    """Finish a counting sort: write each index to the next free slot for its height."""
    for position in range(first, last):
        height = heights[position]
        if height > 0:
            positions[starts[height]] = position
            starts[height] += 1


@kernel
def _flood(
    heights: Array, positions: Array, min_prominence: int, basins: Basins, count: int
) -> int:
    """Give each listed pixel to the basin of its highest labelled neighbour, or start a new basin
    there.

    Where two basins meet, the lower is merged into the higher unless its peak is prominent. `count`
    is the number of basins so far, and the new number is returned.
    """
    labels, parents, peaks, areas = basins
    height, width = heights.shape
    for position in positions:
        y, x = divmod(signed(position), width)
        level = signed(heights[y, x])
        best, highest = 0, 0
        for row, column in ((y - 1, x), (y, x - 1), (y, x + 1), (y + 1, x)):
            if not (0 <= row < height and 0 <= column < width and labels[row, column]):
                continue
            other = find_root(parents, labels[row, column])
            if best and other != best and peaks[max(best, other)] - level < min_prominence:
                best, lower = min(best, other), max(best, other)
                parents[lower], other = best, best
                areas[best] += areas[lower]
                areas[lower] = 0
            if heights[row, column] > highest:
                best, highest = other, heights[row, column]
        if not best:
            best = count = count + 1
            parents[best], peaks[best] = best, level
        labels[y, x] = best
        areas[best] += 1
    return count


def resample_labels(labels: Array, logits: Array, shape: tuple[int, ...]) -> Array:
    """Resize a label map to `shape`, with smooth outlines.

    The outlines follow the zero crossing of the interpolated foreground `logits`, so they can fall
    between the old pixels.
    """
    if labels.shape == shape:
        return labels
    result = np.zeros(shape, np.int32)
    rows, columns = map(_interpolation_table, labels.shape, shape)
    parallel_map(
        lambda band: _resample_labels(labels, logits, rows[band], columns, result[band]),
        row_bands(shape),
    )
    return result


def _interpolation_table(old: int, new: int) -> Array:
    """Tabulate linear interpolation along an axis that is resized from `old` to `new` pixels.

    Each new pixel gets the two old pixels on either side of its centre, and its fractional position
    between them.
    """
    positions = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
    table = np.empty(new, [("before", np.uint32), ("after", np.uint32), ("along", np.float64)])
    table["before"], table["after"], table["along"] = positions, np.ceil(positions), positions % 1
    return table


@kernel
def _resample_labels(
    labels: Array, logits: Array, rows: Array, columns: Array, result: Array
) -> None:
    """Label each new pixel from its four nearest old pixels.

    It is background unless the interpolated logit is positive, and otherwise takes the label that
    has the most bilinear weight among the four.
    """
    for y, row in enumerate(rows):
        for x, column in enumerate(columns):
            top, bottom, down = row["before"], row["after"], row["along"]
            left, right, across = column["before"], column["after"], column["along"]
            corners = (top, left), (top, right), (bottom, left), (bottom, right)
            near = labels[corners[0]], labels[corners[1]], labels[corners[2]], labels[corners[3]]
            if near[0] == near[1] == near[2] == near[3]:
                result[y, x] = near[0]
                continue
            up, back = 1 - down, 1 - across
            weights = up * back, up * across, down * back, down * across
            logit, best, best_weight = 0.0, 0, 0.0
            for i in range(4):
                # The pixels of an object that was dropped count as background.
                logit += weights[i] * abs(logits[corners[i]] - 0.5) * (1 if near[i] else -1)
                weight = 0.0
                for j in range(4):
                    weight += weights[j] * (near[j] == near[i])
                if near[i] and weight > best_weight:
                    best, best_weight = near[i], weight
            result[y, x] = best if logit > 0 else 0


def number_from_top(labels: Array, dropped: Array | tuple[()] = ()) -> tuple[Array, int]:
    """Renumber the objects from 1 in raster order, without those in `dropped`.

    Returns the labels, which are changed in place, and the number of objects.
    """
    starts = np.diff(labels, axis=1, prepend=np.int32(0)) != 0
    present, firsts = np.unique(labels[starts], return_index=True)
    in_order = present[np.argsort(firsts)]
    kept = in_order[(in_order > 0) & ~np.isin(in_order, dropped)]
    numbers = np.zeros(present.max(initial=0) + 1, np.int32)
    numbers[kept] = np.arange(1, len(kept) + 1)
    return look_up(numbers, labels, out=labels), len(kept)
