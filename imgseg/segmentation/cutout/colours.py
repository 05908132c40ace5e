"""Colour models: histograms on several grids, so that they serve both few pixels and many."""

import numpy as np

from imgseg.runtime.arrays import Array

# The side of a bin along each opponent axis. The last grid ignores lightness, and so shading.
_STEPS = np.asarray(
    [(0.45, 0.45, 0.45), (0.2, 0.2, 0.2), (0.07, 0.09, 0.09), (100, 0.12, 0.12)], np.float32
)
_LEVELS = 32  # Along each axis. Further ones wrap round, which joins only far-apart colours.


def colour_bins(colours: Array) -> list[Array]:
    """For each grid, the bin of each of 3×… opponent colours. Grey is in the middle of one."""
    grids = []
    for steps in _STEPS:
        first, second, third = (
            np.rint(plane / step).astype(np.int32) & _LEVELS - 1
            for plane, step in zip(colours, steps, strict=True)
        )
        grids.append((first * _LEVELS + second) * _LEVELS + third)
    return grids


def shared_colours(owners: Array, count: int, bins: Array) -> Array:
    """How much two regions' histograms overlap, with rare colours counting for more."""
    totals = np.bincount(bins, minlength=1)
    used = np.cumsum(totals > 0) - 1
    counts = np.bincount(used[bins] * count + owners, minlength=(used[-1] + 1) * count)
    histograms = counts.reshape(-1, count).astype(np.float32)
    histograms /= np.maximum(histograms.sum(axis=0), 1)
    histograms /= np.sqrt(totals[totals > 0, np.newaxis], dtype=np.float32)
    overlaps: Array = histograms.T @ histograms
    # This floor gives the mean of all to a region whose colours no other has.
    return overlaps + 1e-3 / max(len(owners), 1)
