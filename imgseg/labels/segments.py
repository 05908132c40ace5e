"""Basic operations on the segments of a label map: relabelling, means, boundaries and lookup."""

import numpy as np

from imgseg.core.label_map import exceeds_int64, is_void
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import InputError
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import parallel_map, row_bands


def relabel_sequential(labels: Array) -> tuple[Array, Array]:
    """Renumber an H×W label map so that its labels run from 1 without gaps, in the same order.

    Returns the new int32 map and the original ids, where `ids[i]` became label `i + 1`. Background
    (0) and void pixels become 0. Unlike scikit-image's function of this name, this accepts negative
    ids and ids of 64 bits.
    """
    if labels.ndim != 2 or not labels.size:
        raise InputError(f"a label map is H×W, but this is {labels.shape}")
    # Ids that span too wide a range for a lookup table are sorted instead.
    if labels.min() < 0 or labels.max() > labels.size:
        labelled = (labels != 0) & ~is_void(labels)
        ids = np.unique(labels[labelled])
        numbers = np.where(labelled, np.searchsorted(ids, labels) + 1, 0).astype(np.int32)
        return numbers, ids if exceeds_int64(ids) else ids.astype(np.int64)
    present = np.zeros(int(labels.max()) + 1, bool)
    present[labels] = True
    present[0] = False
    return look_up(present.cumsum(dtype=np.int32), labels), np.flatnonzero(present)


def segment_means(samples: Array, labels: Array, count: int) -> tuple[Array, Array]:
    """Return the mean colour and the area of each of the segments labelled 1 to `count`.

    `samples` is H×W×C, and the means are count×C. A label without pixels has the mean 0.
    """
    sums = np.zeros((count + 1, samples.shape[2]))
    areas = np.zeros(count + 1, np.int64)
    samples, labels = frozen(samples), frozen(labels, np.int32)
    for rows in row_bands(labels.shape):
        _add_pixels(samples[rows], labels[rows], sums, areas)
    sums[1:] /= np.maximum(areas[1:, np.newaxis], 1)
    return sums[1:], areas[1:]


def boundaries(labels: Array) -> Array:
    """Return a mask of the pixels whose label differs from the one to the right or below."""
    edges = np.zeros(labels.shape, bool)
    edges[:, :-1] = labels[:, 1:] != labels[:, :-1]
    edges[:-1] |= labels[1:] != labels[:-1]
    return edges


def look_up(table: Array, index: Array, out: Array | None = None) -> Array:
    """Return `table[index]` for an H×W array of indices, computed in bands of rows on threads.

    This avoids the 64-bit copy of the whole index that NumPy would make. `out` may be `index`
    itself.
    """
    result = np.empty(index.shape + table.shape[1:], table.dtype) if out is None else out

    def fill(rows: slice) -> None:
        np.take(table, index[rows], axis=0, out=result[rows], mode="wrap")

    parallel_map(fill, row_bands(index.shape))
    return result


@kernel
def _add_pixels(samples: Array, labels: Array, sums: Array, areas: Array) -> None:
    """Add each pixel's samples to the sums of its label, and count it in that label's area."""
    height, width, channels = samples.shape
    for y in range(height):
        for x in range(width):
            label = np.uint32(labels[y, x])
            areas[label] += 1
            for channel in range(channels):
                sums[label, channel] += samples[y, x, channel]
