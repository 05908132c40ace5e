"""Analyses an animation's frames: their timing, which pixels change, and their combined colours."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.histogram import (
    WeightedHistogram,
    sum_histograms,
    weighted_histogram,
)
from imgseg.compression.palette.perception import activity_map
from imgseg.compression.palette.preparation import binarise_alpha
from imgseg.core.animation import MAX_IGNORED_DELAY, Frame
from imgseg.features.histogram import distinct_colours
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel, signed
from imgseg.runtime.notices import notice

_LONGEST = 600  # The longest merged delay, in seconds. GIF can store little more.
_HUNDREDTH = Fraction(1, 100)
_SHORTEST = 2 * _HUNDREDTH  # The shortest delay that browsers honour in a GIF.
_TOO_FAST = "GIF plays at most 50 frames a second, so some are left out; PNG and WebP keep all"

Rectangle = tuple[slice, slice]
_BLOCK = 8  # The side of a block, in pixels. Over a block, noise averages out and a fade does not.
_MOST_CONTRAST = 128  # An edge with more contrast than this masks no more change.

# This many frames are counted whole, because static areas are on view all the time.
_WHOLE_FRAMES = 12
_ART_COLOURS = 64  # Pixel art has at most this many colours.
_MOST_COLOURS = 1 << 12  # A frame with more has its close colours pooled, which bounds memory.


def can_merge(first: Fraction, second: Fraction) -> bool:
    """Whether two frames with these delays may become one frame that is shown for their sum.

    Players disagree on how long a delay of 0 or 10 ms lasts, so such a frame is never merged.
    """
    return min(first, second) > MAX_IGNORED_DELAY and first + second <= _LONGEST


def merge_equal_frames(source_frames: Iterable[Frame]) -> Iterator[Frame]:
    """Replace each run of identical frames by one frame with their total delay."""
    held = None
    for frame in source_frames:
        mergeable = held is not None and can_merge(held.delay, frame.delay)
        if held and mergeable and np.array_equal(as_uint32(held.pixels), as_uint32(frame.pixels)):
            held = Frame(held.pixels, held.delay + frame.delay, held.frames + 1)
            continue
        if held:
            yield held
        held = frame
    if held:
        yield held


def adapt_to_gif(source_frames: Iterable[Frame]) -> Iterator[Frame]:
    """Binarise the frames' alpha, and round their delays to GIF's 10 ms without drift.

    Frames that come too fast are dropped, except the last, on which the animation may come to rest.
    """
    behind, kept = Fraction(0), 0  # `behind` is the source's time that no frame has yet been given.
    held = skipped = None  # The last frame that was kept, and a later one that came too fast.
    for pixels, delay, _ in source_frames:
        alpha = pixels[..., 3:]
        if alpha.min() < 255 and (alpha % 255).any():
            pixels = binarise_alpha(pixels)
        if delay <= MAX_IGNORED_DELAY:
            shown = round(delay / _HUNDREDTH) * _HUNDREDTH
        elif (behind := behind + delay) < _HUNDREDTH:
            if skipped:
                notice(_TOO_FAST)
            skipped = Frame(pixels, _SHORTEST)
            continue
        else:
            shown = max(round(behind / _HUNDREDTH) * _HUNDREDTH, _SHORTEST)
            behind -= shown
        if skipped:
            notice(_TOO_FAST)
        if held:
            yield held
        held, skipped, kept = Frame(pixels, shown), None, kept + 1
    if held and skipped and kept > 1 and held.delay == _SHORTEST:
        notice(_TOO_FAST)
        held = None  # The last frame replaces it, so that the total duration is kept.
    yield from filter(None, [held, skipped])


class ChangeTolerance(NamedTuple):
    """How far a pixel may change before it is redrawn, in 8-bit levels of any channel."""

    pixel: float  # The limit on the change of a pixel in a flat area.
    edge: float  # The extra change allowed per level of contrast around the pixel in both frames.
    block: float  # The limit on the mean change of a block.


def tolerance_at(loss: float, pixel_art: bool) -> ChangeTolerance:
    """Return how far pixels may change between frames without being redrawn, for a `loss`.

    At the default `loss`, noise of ±2 in 8-bit levels is ignored.
    """
    return ChangeTolerance(loss / 7, 0.0 if pixel_art else loss / 300, loss / 20)


def as_uint32(pixels: Array) -> Array:
    """View each RGBA colour on the last axis as one integer, so that colours compare at once."""
    return pixels.view(np.uint32)[..., 0]


def bounding_rectangle(mask: Array) -> Rectangle | None:
    """Return the row and column slices around a mask's true pixels, or None if it has none."""
    rows = np.flatnonzero(mask.any(axis=1))
    if not len(rows):
        return None
    columns = np.flatnonzero(mask[rows[0] : rows[-1] + 1].any(axis=0))
    return slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)


def changed_pixels(now: Array, then: Array, tolerance: ChangeTolerance) -> Array:
    """Return the H×W mask of the pixels to redraw, given the new frame and what was drawn before.

    It holds those that changed beyond the tolerance, and any neighbours that changed at all.
    """
    differs: Array = as_uint32(now) != as_uint32(then)
    if not any(tolerance):
        return differs
    marks = np.zeros((now.shape[0] + 2, now.shape[1] + 2), bool)
    _mark_changes(frozen(now), frozen(then), differs, tolerance, marks)
    differs &= marks[1:-1, 1:-1]
    return differs


@kernel(allocates=True)
def _mark_changes(
    now: Array, then: Array, differs: Array, limits: ChangeTolerance, marks: Array
) -> None:
    """Mark the pixels to redraw between the RGBA frames `then` and `now`.

    They are the 3×3 pixels around any that changed beyond `limits`, and each 8×8 block whose mean
    did. `marks` has a border of one pixel on every side.
    """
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
    """Return a pixel's largest difference from its four neighbours, in any colour channel."""
    height, width, _ = pixels.shape
    largest = 0
    for row, column in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
        if 0 <= row < height and 0 <= column < width:
            for channel in range(3):
                step = signed(pixels[row, column, channel]) - signed(pixels[y, x, channel])
                largest = max(largest, abs(step))
    return largest


def sampled_histogram(source_frames: Iterable[Frame], count: int) -> WeightedHistogram:
    """Build one RGBA histogram for `count` frames, from their changes and a few whole frames."""
    histogram = sum_histograms(map(pooled_histogram, _histogram_samples(source_frames, count)))
    assert histogram is not None
    return histogram


def is_pixel_art(histogram: WeightedHistogram) -> bool:
    """Whether the picture is flat art with so few colours that any changed pixel would show.

    Such an animation gets no lossy LZW, and its edges are not assumed to mask changes.
    """
    return len(histogram.colours) <= _ART_COLOURS and histogram.is_flat_art


def pooled_histogram(pixels: Array) -> WeightedHistogram:
    """Build one frame's histogram, pooling similar colours if there are very many."""
    distinct = distinct_colours(pixels)
    histogram = weighted_histogram(pixels, distinct, activity_map(pixels))
    if len(histogram.colours) <= _MOST_COLOURS:
        return histogram
    pooled = histogram.colours.copy()
    movable = ~histogram.backgrounds & (pooled[:, 3] > 0)
    pooled[movable, :3] = pooled[movable, :3] // 4 * 4 + 2
    return histogram.recoloured(pooled)


def _histogram_samples(source_frames: Iterable[Frame], count: int) -> Iterator[Array]:
    """Yield the changed rectangle of each frame, and at regular intervals a whole frame."""
    last, period = None, -(-count // _WHOLE_FRAMES)
    for number, (pixels, *_) in enumerate(source_frames):
        if last is None or number % period == 0:
            yield pixels
        elif box := bounding_rectangle(as_uint32(pixels) != as_uint32(last)):
            yield np.ascontiguousarray(pixels[box])
        last = pixels
