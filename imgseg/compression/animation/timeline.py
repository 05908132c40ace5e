"""The frames that are to be stored, and for how long each is shown."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import numpy as np

from imgseg.compression.animation.changes import packed
from imgseg.compression.palette.compressor import hard_edged
from imgseg.core.animation import TOO_SHORT, Screen
from imgseg.runtime.notices import notice

_LONGEST = 600  # Seconds. GIF holds little more.
_HUNDREDTH = Fraction(1, 100)
_SHORTEST = 2 * _HUNDREDTH  # The shortest delay that browsers honour in a GIF.
_TOO_FAST = "GIF plays at most 50 frames a second, so some are left out; PNG and WebP keep all"


def can_merge(first: Fraction, second: Fraction) -> bool:
    """Players disagree on delays of 0 and 10 ms, so no sum of those is right for all of them."""
    return min(first, second) > TOO_SHORT and first + second <= _LONGEST


def distinct(screens: Iterable[Screen]) -> Iterator[Screen]:
    """Each run of equal frames as one."""
    held = None
    for screen in screens:
        mergeable = held is not None and can_merge(held.delay, screen.delay)
        if held and mergeable and np.array_equal(packed(held.pixels), packed(screen.pixels)):
            held = Screen(held.pixels, held.delay + screen.delay, held.frames + 1)
            continue
        if held:
            yield held
        held = screen
    if held:
        yield held


def for_gif(screens: Iterable[Screen]) -> Iterator[Screen]:
    """With hard edges, and delays in hundredths of a second that keep to the clock.

    Frames that come too fast are left out, except the last, on which a clip may come to rest.
    """
    behind, kept = Fraction(0), 0
    held = skipped = None
    for pixels, delay, _ in screens:
        alpha = pixels[..., 3:]
        if alpha.min() < 255 and (alpha % 255).any():
            pixels = hard_edged(pixels)
        if delay <= TOO_SHORT:
            shown = round(delay / _HUNDREDTH) * _HUNDREDTH
        elif (behind := behind + delay) < _HUNDREDTH:
            if skipped:
                notice(_TOO_FAST)
            skipped = Screen(pixels, _SHORTEST)
            continue
        else:
            shown = max(round(behind / _HUNDREDTH) * _HUNDREDTH, _SHORTEST)
            behind -= shown
        if skipped:
            notice(_TOO_FAST)
        if held:
            yield held
        held, skipped, kept = Screen(pixels, shown), None, kept + 1
    if held and skipped and kept > 1 and held.delay == _SHORTEST:
        notice(_TOO_FAST)
        held = None  # The last frame takes its place, so that the clip keeps its length.
    yield from filter(None, [held, skipped])
