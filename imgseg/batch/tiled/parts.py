"""Bringing together the parts of the segments that lie in several tiles.

In one step, each tile saves records about its parts of such segments in the scratch folder, and
reports only their labels. In a second step, one task finishes all the segments that start in one
tile, from the records of their parts. No process ever holds the records of the whole picture.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from imgseg.batch.tiled.grid import Tiles, file_of
from imgseg.core.window import Window
from imgseg.runtime.arrays import Array


def as_records(label: Array, **fields: Array) -> Array:
    """Make a structured array from columns of equal length, which may have further axes."""
    columns = {"label": label.astype(np.int64), **fields}
    layout = [(name, each.dtype, each.shape[1:]) for name, each in columns.items()]
    records = np.empty(len(label), layout)
    for name, each in columns.items():
        records[name] = each
    return records


def save_records(folder: Path, tile: Window, records: Array) -> None:
    with file_of(folder, tile).open("wb") as file:
        np.save(file, records)


class Assignment(NamedTuple):
    """The segments that one task finishes, and the tiles that hold their parts."""

    labels: Array
    sources: Sequence[Window]

    def load(self, folder: Path) -> Array:
        """Return the segments' records, in the order of their labels and then of their tiles."""
        saved = (np.load(file_of(folder, each)) for each in self.sources)
        records = np.concatenate([each[np.isin(each["label"], self.labels)] for each in saved])
        return records[records["label"].argsort(kind="stable")]


def assign_segments(tiles: Tiles, reported: Sequence[Array]) -> list[Assignment]:
    """Group the labels that the tiles reported, by the first tile that reported each."""
    labels = np.concatenate(reported)
    holders = np.repeat(np.arange(len(reported), dtype=np.int32), [*map(len, reported)])
    owners = holders[np.argsort(labels, kind="stable")]
    labels.sort()
    owned = []
    sources: list[list[Window]] = [[] for _ in reported]
    for at, each in enumerate(reported):
        firsts = owners[labels.searchsorted(each)]
        owned.append(each[firsts == at])
        for owner in np.unique(firsts).tolist():
            sources[owner].append(tiles.windows[at])
    return [each for each in map(Assignment, owned, sources) if each.sources]


class Groups:
    """The consecutive records that belong to each label, in records that are sorted by label."""

    def __init__(self, records: Array) -> None:
        self.labels, self._firsts, self._sizes = np.unique(
            records["label"], return_index=True, return_counts=True
        )

    def reduce(self, function: np.ufunc, values: Array) -> Array:
        """Combine the values of each label's records, as with `np.add` or `np.maximum`."""
        return function.reduceat(values, self._firsts)

    def spread(self, values: Array) -> Array:
        """Repeat each label's value for each of its records."""
        return values.repeat(self._sizes, axis=0)

    def mean(self, values: Array, weights: Array) -> Array:
        """Return the weighted mean of the rows of each label. It is NaN if the weights are 0."""
        weights = weights[:, np.newaxis]
        totals = self.reduce(np.add, np.where(weights > 0, values, 0) * weights)
        counts = self.reduce(np.add, weights)
        means: Array = totals / np.where(counts > 0, counts, np.nan)
        return means

    def intensities(self, statistics: Array, counts: Array) -> Array:
        """Combine the parts' n×4×C means, standard deviations, minima and maxima.

        `counts` gives the number of pixels that each part's statistics cover.
        """
        means, deviations, least, most = statistics.swapaxes(0, 1)
        mean = self.mean(means, counts)
        variance = self.mean(deviations**2 + (means - self.spread(mean)) ** 2, counts)
        combined = mean, np.sqrt(variance), self.reduce(np.fmin, least), self.reduce(np.fmax, most)
        return np.stack(combined, axis=1)
