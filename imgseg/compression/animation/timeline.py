"""The frames that are to be stored, and for how long each is shown."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import numpy as np

from imgseg.compression.animation.changes import packed
from imgseg.compression.palette.compressor import hard_edged
from imgseg.io.clips import TOO_SHORT, Screen
from imgseg.runtime.notices import notice

_LONGEST = 600  # Seconds. GIF holds little more.
_HUNDREDTH = Fraction(1, 100)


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
    """With hard edges, and delays in hundredths of a second that keep to the clock."""
    behind = Fraction(0)
    for pixels, delay, _ in screens:
        alpha = pixels[..., 3:]
        if alpha.min() < 255 and (alpha % 255).any():
            pixels = hard_edged(pixels)
        if delay <= TOO_SHORT:
            yield Screen(pixels, round(delay / _HUNDREDTH) * _HUNDREDTH)
            continue
        behind += delay
        if behind < _HUNDREDTH:
            notice(
                "GIF plays at most 50 frames a second, so some are left out; PNG and WebP keep all"
            )
            continue
        shown = max(round(behind / _HUNDREDTH), 2) * _HUNDREDTH
        behind -= shown
        yield Screen(pixels, shown)
