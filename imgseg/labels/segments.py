"""Statistics of the pixels under each label, and painting them back."""

import numpy as np

from imgseg.core.label_map import exceeds_int64, is_void
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import InputError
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


def renumbered(labels: Array) -> tuple[Array, Array]:
    """H×W labels from any tool as int32 from 1 without gaps, and their old numbers. 0 stays 0."""
    if labels.ndim != 2 or not labels.size:
        raise InputError(f"a label map is H×W, but this is {labels.shape}")
    if labels.min() < 0 or labels.max() > labels.size:  # Too wide for a table of all numbers.
        labelled = (labels != 0) & ~is_void(labels)
        names = np.unique(labels[labelled])
        numbers = np.where(labelled, np.searchsorted(names, labels) + 1, 0).astype(np.int32)
        return numbers, names if exceeds_int64(names) else names.astype(np.int64)
    present = np.zeros(int(labels.max()) + 1, bool)
    present[labels] = True
    present[0] = False
    return look_up(present.cumsum(dtype=np.int32), labels), np.flatnonzero(present)


def boundaries(labels: Array) -> Array:
    """True where a pixel's label differs from that to its right or below."""
    edges = np.zeros(labels.shape, bool)
    edges[:, :-1] = labels[:, 1:] != labels[:, :-1]
    edges[:-1] |= labels[1:] != labels[:-1]
    return edges


def look_up(table: Array, index: Array, out: Array | None = None) -> Array:
    """`table[index]` for an H×W index, without NumPy's 64-bit copy of it. `out` may be `index`."""
    result = np.empty(index.shape + table.shape[1:], table.dtype) if out is None else out

    def fill(rows: slice) -> None:
        np.take(table, index[rows], axis=0, out=result[rows], mode="wrap")

    parallel_map(fill, row_bands(index.shape))
    return result


@kernel
def _add_pixels(samples: Array, labels: Array, sums: Array, areas: Array) -> None:
    """Add each pixel to its label's sums and area."""
    height, width, channels = samples.shape
    for y in range(height):
        for x in range(width):
            label = np.uint32(labels[y, x])
            areas[label] += 1
            for channel in range(channels):
                sums[label, channel] += samples[y, x, channel]
