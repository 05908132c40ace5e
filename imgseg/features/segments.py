"""Statistics of the pixels under each label, and painting them back."""

import numpy as np

from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import parallel_map, row_bands


def segment_means(samples: Array, labels: Array, count: int) -> tuple[Array, Array]:
    """The mean of H×W×C `samples` (count×C) and the area under each of the labels 1…count."""
    sums = np.zeros((count + 1, samples.shape[2]))
    areas = np.zeros(count + 1, np.int64)
    samples, labels = frozen(samples), frozen(labels, np.int32)
    for rows in row_bands(labels.shape):
        _add_pixels(samples[rows], labels[rows], sums, areas)
    sums[1:] /= np.maximum(areas[1:, np.newaxis], 1)
    return sums[1:], areas[1:]


def segment_geometry(labels: Array, count: int) -> Array:
    """count×7: area; the box's x, y, width and height; the centroid's x and y."""
    table = np.zeros((count + 1, 7))
    for rows in row_bands(labels.shape):
        _add_places(frozen(labels, np.int32), rows.start, rows.stop, table)
    table = table[1:]
    table[:, 3:5] -= table[:, 1:3]
    table[:, 5:] /= table[:, :1]
    return table


def look_up(table: Array, index: Array, out: Array | None = None) -> Array:
    """`table[index]` for an H×W index, without NumPy's 64-bit copy of it. `out` may be `index`."""
    result = np.empty(index.shape + table.shape[1:], table.dtype) if out is None else out

    def fill(rows: slice) -> None:
        np.take(table, index[rows], axis=0, out=result[rows], mode="wrap")

    parallel_map(fill, row_bands(index.shape))
    return result


@kernel
def _add_pixels(samples: Array, labels: Array, sums: Array, areas: Array) -> None:
    height, width, channels = samples.shape
    for y in range(height):
        for x in range(width):
            label = np.uint32(labels[y, x])
            areas[label] += 1
            for channel in range(channels):
                sums[label, channel] += samples[y, x, channel]


@kernel(allocates=False)
def _add_places(labels: Array, top: int, bottom: int, table: Array) -> None:
    for y in range(top, bottom):
        for x in range(labels.shape[1]):
            row = table[labels[y, x]]
            if row[0] == 0:
                row[1], row[2] = x, y
            row[0] += 1
            row[1], row[3], row[4] = min(row[1], x), max(row[3], x + 1), y + 1
            row[5] += x
            row[6] += y
