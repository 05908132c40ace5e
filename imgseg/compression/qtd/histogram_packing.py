"""Histogram packing: numbering a plane's quantisation levels from 0, skipping unused ones.

Many images use few of their possible values, as when 12-bit samples are scaled to 16 bits. A
predictor would waste bits on the values in between, so the pixel coders work on the indices of the
levels (Pinho, "An online preprocessing technique for improving the lossless compression of images
with sparse histograms", 2002). The table of levels is stored run-length coded.
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array

# Closing every gap must save this many bits per sample, because it makes the relation between
# channels non-linear, which hurts prediction.
_MIN_SAVING = 0.05
_TAIL_SHARE = 0.001  # This share of the samples at either end may count as outliers.
_MIN_OUTLIER_GAP = 256  # A gap must be wider than this many steps to set outliers apart.


class HistogramPacking(NamedTuple):
    """A run-length coded table that maps indices to quantisation levels.

    Index 0 has the level `first`. From there, the levels rise by `strides[0]` for `runs[0]`
    indices, then by `strides[1]` for `runs[1]` indices, and so on, modulo 2⁶⁴.
    """

    first: int
    runs: Array  # The runs and the strides are uint64.
    strides: Array

    @property
    def max_index(self) -> int:
        return int(self.runs.sum())

    def levels(self, indices: Array) -> Array:
        """Return the level of each index, as int64."""
        if not len(self.runs):
            return np.full(indices.shape, self.first)
        indices, rises = indices.astype(np.uint64), self.runs * self.strides
        starts, bases = np.cumsum(self.runs) - self.runs, np.cumsum(rises) - rises
        run = np.searchsorted(starts, indices, "right") - 1
        levels: Array = (bases[run] + (indices - starts[run]) * self.strides[run]).view(np.int64)
        return levels + self.first


def pack_histogram(levels: Array, counts: Array, step: int) -> tuple[HistogramPacking, Array]:
    """Build a table that holds all of `levels`, and return it with the index of each level.

    `counts` says how many samples have each level. Most levels lie a multiple of `step` apart.
    """
    used, places = np.unique(levels, return_inverse=True)
    counts, gaps = np.bincount(places, counts), np.diff(used).view(np.uint64)
    stride = np.uint64(max(step, int(np.gcd.reduce(gaps))))
    jumps = np.maximum(gaps // stride + (gaps % stride > stride // 2), 1)
    jumps[_gaps_to_close(jumps, counts)] = 1
    # Each gap is stored as a run of whole strides, and one more stride for the remainder.
    runs = np.column_stack([jumps - 1, np.ones_like(jumps)]).reshape(-1)
    strides = np.column_stack([np.full_like(gaps, stride), gaps - (jumps - 1) * stride]).reshape(-1)
    runs, strides = runs[runs > 0], strides[runs > 0]
    starts = np.flatnonzero(np.r_[True, strides[1:] != strides[:-1]][: len(runs)])
    packing = HistogramPacking(int(used[0]), np.add.reduceat(runs, starts), strides[starts])
    return packing, np.r_[np.uint64(0), np.cumsum(jumps)][places]


def _gaps_to_close(jumps: Array, counts: Array) -> Array:
    """Return a mask of the gaps between used levels whose unused levels should get no indices.

    All gaps are closed in this way if that saves more bits than the larger table costs. Otherwise
    only those that separate outliers from the rest are. `jumps` has each gap's width in quantiser
    steps, and `counts` the number of samples on each used level.
    """
    wasted = np.log2(jumps.astype(float))
    saved = (np.minimum(counts[1:], counts[:-1]) * wasted).sum()
    if saved - (1.5 * wasted + 4 * (jumps > 1)).sum() > _MIN_SAVING * counts.sum():
        return np.ones(len(jumps), bool)
    below = np.cumsum(counts[:-1]) / counts.sum()
    bulk = jumps[(below > _TAIL_SHARE) & (below < 1 - _TAIL_SHARE)].sum()
    far: Array = jumps > max(int(bulk), _MIN_OUTLIER_GAP)
    return far
