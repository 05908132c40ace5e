"""The census of a whole clip's colours."""

from collections.abc import Iterable, Iterator

import numpy as np

from imgseg.compression.animation.changes import box_around, packed
from imgseg.compression.palette.census import Census, take_census, total_census
from imgseg.compression.palette.perception import busyness
from imgseg.core.animation import Screen
from imgseg.features.histogram import distinct_colours
from imgseg.runtime.arrays import Array

_WHOLE_FRAMES = 12  # Still areas are seen all the time, so they count in so many frames.
_ART_COLOURS = 64
_MOST_COLOURS = 1 << 12  # A frame with more has its close colours pooled, which bounds memory.


def survey(screens: Iterable[Screen], count: int) -> Census:
    """Every colour that any of the `count` frames shows, as RGBA."""
    census = total_census(map(pooled_census, _parts(screens, count)))
    assert census is not None
    return census


def is_pixel_art(census: Census) -> bool:
    """Whether every pixel is meant, so that none can take another colour unseen."""
    return len(census.colours) <= _ART_COLOURS and census.is_flat_art


def pooled_census(pixels: Array) -> Census:
    """That of one frame, with close colours counted as one if there are very many."""
    histogram = distinct_colours(pixels)
    census = take_census(pixels, histogram, busyness(pixels))
    if len(census.colours) <= _MOST_COLOURS:
        return census
    pooled = census.colours.copy()
    movable = ~census.backgrounds & (pooled[:, 3] > 0)
    pooled[movable, :3] = pooled[movable, :3] // 4 * 4 + 2
    colours, _, rows = distinct_colours(pooled[np.newaxis])
    return Census(colours, *(np.bincount(rows[0], each).astype(np.int64) for each in census[1:]))


def _parts(screens: Iterable[Screen], count: int) -> Iterator[Array]:
    """What each frame changes, and some frames whole."""
    last, period = None, -(-count // _WHOLE_FRAMES)
    for number, (pixels, *_) in enumerate(screens):
        if last is None or number % period == 0:
            yield pixels
        elif box := box_around(packed(pixels) != packed(last)):
            yield np.ascontiguousarray(pixels[box])
        last = pixels
