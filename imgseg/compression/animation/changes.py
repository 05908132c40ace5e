"""Which pixels of a frame have changed by more than the loss allows."""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel, signed

Box = tuple[slice, slice]

_BLOCK = 8  # Over so many pixels a side noise averages out, and a fade does not.
_MOST_CONTRAST = 128  # A stronger edge hides no more.


class Tolerance(NamedTuple):
    """In 8-bit levels of any channel."""

    pixel: float
    edge: float  # More for each level of contrast that surrounds the pixel both then and now.
    block: float  # For the mean change of a block.


def tolerance_at(loss: float, pixel_art: bool) -> Tolerance:
    """At the default loss, noise of ±2 levels is no change."""
    return Tolerance(loss / 7, 0.0 if pixel_art else loss / 300, loss / 20)


def packed(pixels: Array) -> Array:
    """RGBA on the last axis, as one number."""
    return pixels.view(np.uint32)[..., 0]


def box_around(mask: Array) -> Box | None:
    rows = np.flatnonzero(mask.any(axis=1))
    if not len(rows):
        return None
    columns = np.flatnonzero(mask[rows[0] : rows[-1] + 1].any(axis=0))
    return slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)


def outdated(now: Array, then: Array, tolerance: Tolerance) -> Array:
    """H×W: where `now` is too far from `then`, or differs from it beside such a pixel."""
    differs: Array = packed(now) != packed(then)
    if not any(tolerance):
        return differs
    marks = np.zeros((now.shape[0] + 2, now.shape[1] + 2), bool)
    _mark_changes(frozen(now), frozen(then), differs, tolerance, marks)
    differs &= marks[1:-1, 1:-1]
    return differs


@kernel(allocates=True)
def _mark_changes(now: Array, then: Array, differs: Array, limits: Tolerance, marks: Array) -> None:
    """Mark the 3×3 pixels around each that changed too much, and each block that has drifted."""
    height, width = differs.shape
    drift = np.zeros((width // _BLOCK + 1, 4), np.int64)
    for top in range(0, height, _BLOCK):
        drift[:] = 0
        for y in range(top, min(top + _BLOCK, height)):
            for x in range(width):
                if not differs[y, x]:
                    continue
                change = 0
                for channel in range(4):
                    step = signed(now[y, x, channel]) - signed(then[y, x, channel])
                    drift[x // _BLOCK, channel] += step
                    change = max(change, abs(step))
                # What is wholly transparent or wholly opaque must be shown so.
                urgent = now[y, x, 3] != then[y, x, 3] and now[y, x, 3] % 255 == 0
                if not urgent and change > limits.pixel:
                    contrast = min(_contrast(now, y, x), _contrast(then, y, x), _MOST_CONTRAST)
                    urgent = change > limits.pixel + limits.edge * contrast
                if urgent:
                    marks[y : y + 3, x : x + 3] = True
        for block in range(len(drift)):
            for channel in range(4):
                if abs(drift[block, channel]) > limits.block * _BLOCK**2:
                    left = block * _BLOCK + 1
                    marks[top + 1 : top + 1 + _BLOCK, left : left + _BLOCK] = True


@kernel(inline=True)
def _contrast(pixels: Array, y: int, x: int) -> int:
    """The largest difference of any channel from the four neighbours."""
    height, width, _ = pixels.shape
    largest = 0
    for row, column in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
        if 0 <= row < height and 0 <= column < width:
            for channel in range(3):
                step = signed(pixels[row, column, channel]) - signed(pixels[y, x, channel])
                largest = max(largest, abs(step))
    return largest
