"""Which encoder deflates a picture's scanlines, at each effort."""

import numpy as np

from imgseg.io import png
from imgseg.runtime.arrays import Array

_LEVELS = (4, 6, 7, 10, 10, 11, 12, 12, 12, 12)  # libdeflate's, by effort.
# Our encoder gains on data with long matches, and its time follows the runs. So it takes what a
# quick deflate shrinks to this share, by effort, unless more than a third of its bytes start runs.
_MOST_LEFT = (0, 0, 0.04, 0.11, 0.15, 0.2, 0.3, 1, 1, 1)
_MOST_RUNS = 1 / 3
_FEW_RUNS = 20_000  # So few are quick in any data.


def deflate_at(effort: int, lines: Array) -> bytes:
    """A zlib stream of `lines`, one row of bytes for each scanline."""
    runs = np.count_nonzero(lines[:, 1:] != lines[:, :-1])
    if _MOST_LEFT[effort - 1] and runs <= max(_MOST_RUNS * lines.size, _FEW_RUNS):
        quick = png.deflate(lines, 1)  # Unlike ours, it stores what cannot be compressed.
        if runs <= _FEW_RUNS or len(quick) <= _MOST_LEFT[effort - 1] * lines.size:
            from imgseg.compression.entropy.encoder import deflate_runs

            return min(deflate_runs(lines, effort // 2), quick, key=len)
    return png.deflate(lines, _LEVELS[effort - 1])
