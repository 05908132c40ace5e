"""Numbers a plane's levels from 0, so that the predictor wastes nothing on unused ones."""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array

_WORTH_CLOSING = 0.05  # Bits a sample. Closing gaps bends the scale that channels share.
_OUTLYING = 0.001  # The share of samples at either end that may lie far from the rest.
_NEAR = 256  # A gap of fewer steps sets nothing apart.


class Ladder(NamedTuple):
    """From `first`, the levels rise by each stride as often as its run says, modulo 2⁶⁴."""

    first: int
    runs: Array  # Both are uint64.
    strides: Array

    @property
    def top(self) -> int:
        return int(self.runs.sum())

    def levels(self, rungs: Array) -> Array:
        """As int64."""
        if not len(self.runs):
            return np.full(rungs.shape, self.first)
        rungs, rises = rungs.astype(np.uint64), self.runs * self.strides
        starts, bases = np.cumsum(self.runs) - self.runs, np.cumsum(rises) - rises
        run = np.searchsorted(starts, rungs, "right") - 1
        levels: Array = (bases[run] + (rungs - starts[run]) * self.strides[run]).view(np.int64)
        return levels + self.first


def ladder_of(levels: Array, counts: Array, step: int) -> tuple[Ladder, Array]:
    """A ladder through these levels, which mostly lie whole steps apart, and the rung of each."""
    used, places = np.unique(levels, return_inverse=True)
    counts, gaps = np.bincount(places, counts), np.diff(used).view(np.uint64)
    stride = np.uint64(max(step, int(np.gcd.reduce(gaps))))
    jumps = np.maximum(gaps // stride + (gaps % stride > stride // 2), 1)
    jumps[_gaps_to_close(jumps, counts)] = 1
    # A gap is whole strides, and then one that makes up the rest.
    runs = np.column_stack([jumps - 1, np.ones_like(jumps)]).reshape(-1)
    strides = np.column_stack([np.full_like(gaps, stride), gaps - (jumps - 1) * stride]).reshape(-1)
    runs, strides = runs[runs > 0], strides[runs > 0]
    starts = np.flatnonzero(np.r_[True, strides[1:] != strides[:-1]][: len(runs)])
    ladder = Ladder(int(used[0]), np.add.reduceat(runs, starts), strides[starts])
    return ladder, np.r_[np.uint64(0), np.cumsum(jumps)][places]


def _gaps_to_close(jumps: Array, counts: Array) -> Array:
    """All, if the levels are sparse and well used. Otherwise those that set outliers apart."""
    wasted = np.log2(jumps.astype(float))
    saved = (np.minimum(counts[1:], counts[:-1]) * wasted).sum()
    if saved - (1.5 * wasted + 4 * (jumps > 1)).sum() > _WORTH_CLOSING * counts.sum():
        return np.ones(len(jumps), bool)
    below = np.cumsum(counts[:-1]) / counts.sum()
    bulk = jumps[(below > _OUTLYING) & (below < 1 - _OUTLYING)].sum()
    far: Array = jumps > max(int(bulk), _NEAR)
    return far
