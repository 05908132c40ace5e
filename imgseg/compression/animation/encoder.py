"""A clip as patches: only what has changed is drawn, and a frame with no change is merged."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from imgseg.compression.animation.changes import Box, Tolerance, box_around, outdated, packed
from imgseg.compression.animation.gif_painter import GifPainter
from imgseg.compression.animation.painting import Change
from imgseg.compression.animation.png_painter import PngPainter
from imgseg.compression.animation.timeline import can_merge
from imgseg.compression.palette.perception import over_grey
from imgseg.core.animation import Patch, Screen
from imgseg.runtime.arrays import Array


class Step(NamedTuple):
    patch: Patch
    merged: bool  # Whether it takes the place of the last patch, with a longer delay.
    squared_error: int  # Of the frame as it is now shown, over mid-grey.
    frames: int  # How many of the source's frames have that error.
    wanted: Array  # The frame,
    shown: Array  # and what the screen shows for it. The next step overwrites this.


def steps(
    screens: Iterable[Screen], painter: GifPainter | PngPainter, tolerance: Tolerance
) -> Iterator[Step]:
    remaining = iter(screens)
    first = next(remaining)
    # Changes are measured from the source as it was when each pixel was last drawn. So a slow
    # fade is redrawn in time, and no error builds on another.
    shown, reference = np.zeros((2, *first.pixels.shape), np.uint8)
    last = None
    for (pixels, delay, frames), (following, *_) in pairwise(chain([first], remaining, [first])):
        stale = outdated(pixels, reference, tolerance) if last else np.ones(shown.shape[:2], bool)
        vanishing = None if painter.draws_transparency else pixels[..., 3] > following[..., 3]
        clears = vanishing is not None and bool(vanishing.any())
        box = box_around(stale | vanishing if clears else stale)
        merged = bool(last and not (box or last.clears) and can_merge(last.delay, delay))
        if last and merged:
            last = last._replace(delay=last.delay + delay)
        else:
            box = _aligned(box or (slice(0, 1), slice(0, 1)), painter.alignment)
            source = np.ascontiguousarray(pixels[box])
            lasting = ~outdated(np.ascontiguousarray(following[box]), source, tolerance)
            data, transparent, palette = painter.paint(
                Change(source, shown[box], stale[box], lasting)
            )
            np.copyto(packed(reference[box]), packed(source), where=stale[box])
            place = box[1].start, box[0].start, source.shape[1], source.shape[0]
            last = Patch(*place, data, delay, transparent, clears, palette)
        yield Step(last, merged, _squared_error(pixels, shown), frames, pixels, shown)
        if clears:
            shown[box] = reference[box] = 0


def _aligned(box: Box, step: int) -> Box:
    rows, columns = (slice(side.start // step * step, side.stop) for side in box)
    return rows, columns


def _squared_error(pixels: Array, shown: Array) -> int:
    wrong = packed(pixels) != packed(shown)
    ours, theirs = (packed(each)[wrong].view(np.uint8).reshape(-1, 4) for each in (shown, pixels))
    return int(np.square(over_grey(ours).astype(np.int32) - over_grey(theirs)).sum(dtype=np.int64))
