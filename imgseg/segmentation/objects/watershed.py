"""From the network's heights to labels: one object for each hill."""

from typing import NamedTuple

import numpy as np

from imgseg.labels.segments import look_up
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed
from imgseg.runtime.threads import BAND_PIXELS, spans
from imgseg.segmentation.objects.network import TOP

_LEAST_PEAK = 0.55  # The network doubts an object by giving it a low hill.
_LEAST_BEST = 0.7  # A field in which it doubts every object is empty.
_LEAST_AREA = 7


class Found(NamedTuple):
    labels: Array  # H×W int32, with 0 for the background.
    areas: Array  # Item i is of label i + 1.
    peaks: Array  # From 0 to 1: how sure the network is of each.

    @property
    def diameters(self) -> Array:
        """Those of circles with the same areas."""
        diameters: Array = 2 * np.sqrt(self.areas / np.pi)
        return diameters

    def only(self, kept: Array) -> "Found":
        """The objects for which `kept` is true, numbered anew. The old labels are overwritten."""
        numbers = np.append(0, np.cumsum(kept) * kept).astype(np.int32)
        labels = look_up(numbers, self.labels, out=self.labels)
        return Found(labels, self.areas[kept], self.peaks[kept])


def find_hills(heights: Array, least_dip: float) -> Found:
    """The objects that the network is sure enough of.

    Two hills are two objects if their pass lies `least_dip`, of 1, below the lower peak.
    """
    basins, owners, peaks, areas = flood(heights, round(least_dip * TOP))
    kept = (peaks >= _LEAST_PEAK * TOP) & (areas >= _LEAST_AREA)
    kept &= peaks[kept].max(initial=0) >= _LEAST_BEST * TOP
    numbers = np.cumsum(kept, dtype=np.int32) * kept
    return Found(look_up(numbers[owners], basins, out=basins), areas[kept], peaks[kept] / TOP)


class Basins(NamedTuple):
    """One basin for each local peak, from 1 and highest first."""

    labels: Array  # H×W.
    owners: Array  # The higher basin that each has joined, or itself.
    peaks: Array
    areas: Array  # With those that have joined it, or 0 once it has joined another.


def flood(heights: Array, least_dip: int) -> Basins:
    """The watershed of bytes, downhill from each peak that rises `least_dip` above its pass.

    Pixels of height 0 stay 0.
    """
    places = _highest_first(heights.ravel())
    room = len(places) + 1
    lists = (np.zeros(room, dtype) for dtype in (np.int32, np.uint8, np.int32))
    basins = Basins(np.zeros(heights.shape, np.int32), *lists)
    count = 0
    for part in spans(len(places), BAND_PIXELS):
        count = _flood(heights, places[part], least_dip, basins, count)
    owners, peaks, areas = (values[: count + 1] for values in basins[1:])
    while not np.array_equal(owners, owners[owners]):
        owners = owners[owners]
    return Basins(basins.labels, owners, peaks, areas)


def _highest_first(heights: Array) -> Array:
    """The places of the heights above 0. `argsort` would take six times the memory."""
    parts = spans(len(heights), BAND_PIXELS)
    counts = np.sum([np.bincount(heights[part], minlength=TOP + 1) for part in parts], axis=0)
    starts = len(heights) - counts.cumsum()
    places = np.empty(starts[0], np.uint32 if len(heights) <= 2**32 else np.int64)
    for part in parts:
        _file_by_height(heights, part.start, part.stop, starts, places)
    return places


@kernel
def _file_by_height(heights: Array, first: int, last: int, starts: Array, places: Array) -> None:
    """A counting sort's second pass: put each place at the next free slot of its height."""
    for place in range(first, last):
        height = heights[place]
        if height > 0:
            places[starts[height]] = place
            starts[height] += 1


@kernel
def _flood(heights: Array, places: Array, least_dip: int, basins: Basins, count: int) -> int:
    """Give each place to its highest flooded neighbour, or to a new basin. Returns their count."""
    labels, owners, peaks, areas = basins
    height, width = heights.shape
    for place in places:
        y, x = divmod(signed(place), width)
        level = signed(heights[y, x])
        best, highest = 0, 0
        for row, column in ((y - 1, x), (y, x - 1), (y, x + 1), (y + 1, x)):
            if not (0 <= row < height and 0 <= column < width and labels[row, column]):
                continue
            other = _owner(owners, labels[row, column])
            if best and other != best and peaks[max(best, other)] - level < least_dip:
                best, lower = min(best, other), max(best, other)
                owners[lower], other = best, best
                areas[best] += areas[lower]
                areas[lower] = 0
            if heights[row, column] > highest:
                best, highest = other, heights[row, column]
        if not best:
            best = count = count + 1
            owners[best], peaks[best] = best, level
        labels[y, x] = best
        areas[best] += 1
    return count


@kernel(inline=True)
def _owner(owners: Array, basin: int) -> int:
    """The basin that `basin` is now part of. The way there is halved for next time."""
    while owners[basin] != basin:
        owners[basin] = owners[owners[basin]]
        basin = owners[basin]
    return basin
