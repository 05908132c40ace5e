"""What a format's painter is given, and how colours find their entries."""

from typing import NamedTuple

import numpy as np

from imgseg.compression.animation.changes import packed
from imgseg.compression.palette.census import take_census
from imgseg.compression.palette.fitted import FittedPalette, Pixels
from imgseg.compression.palette.perception import busyness
from imgseg.features.histogram import distinct_colours
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel


class Change(NamedTuple):
    """One rectangle of one frame. Every array is H×W, or H×W×4."""

    source: Array  # What it should show.
    shown: Array  # What it shows so far. The painter updates this.
    outdated: Array  # The pixels to draw. The others must stay as they are.
    lasting: Array  # The pixels that the next frame leaves alone.


class Style(NamedTuple):
    loss: float
    dither: float | None
    ordered: bool
    effort: int


class Painted(NamedTuple):
    data: bytes
    transparent: int | None
    palette: Array | None = None


def remapped(source: Array, palette: Array, style: Style) -> Array:
    """H×W indices, as a still PNG would have them."""
    histogram, texture = distinct_colours(source), busyness(source)
    fitted = FittedPalette(take_census(source, histogram, texture), palette)
    pixels = Pixels(source, texture, histogram.rows)
    if style.ordered:
        return fitted.ordered(pixels, style.dither)
    return fitted.diffused(pixels, style.loss, style.dither, style.effort)


def exact_indices(colours: Array, palette: Array) -> Array:
    """The index of each RGBA colour in the palette, or −1."""
    order = np.argsort(packed(palette), kind="stable").astype(np.int16)
    found = np.empty(colours.shape[:-1], np.int16)
    _find(frozen(packed(colours)).ravel(), packed(palette)[order], order, found.ravel())
    return found


@kernel
def _find(colours: Array, entries: Array, numbers: Array, found: Array) -> None:
    """Look each colour up among the sorted entries by bisection, once for each run of it."""
    for at in range(len(colours)):
        if at and colours[at] == colours[at - 1]:
            found[at] = found[at - 1]
            continue
        low, high = 0, len(entries) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if entries[middle] < colours[at] else (low, middle)
        found[at] = numbers[low] if entries[low] == colours[at] else -1
