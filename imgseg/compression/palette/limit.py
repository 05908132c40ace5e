"""Brings a setting to where it just meets a limit, by its loss or by its number of colours."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.compressor import Setting

MOST_LOSS = 160  # Past this a picture smears, and fewer colours look better at any score.
MERIT_PER_SIZE = 70  # Under a limit on quality, 1.4% of the bytes are worth having.
_LOSS_OFFSET = 20  # A file's size goes about as a power of the loss plus this,
_SIZE_BY_COLOURS = 0.3  # and as this power of the colours.
_NEAR = 0.06  # From an excess within this, a straight line gives the merit at the limit.
_FAR = 0.2  # From beyond this, a single trial does not even say roughly.
_SLACK = 0.015  # So little is not worth another palette.
_TRIALS_FOR_A_LOSS = 4


class Measure(NamedTuple):
    excess: float  # How far from meeting the limit, as the logarithm of a ratio of sizes.
    merit: float  # More is better, and a difference of 1 is just worth having.


class Choice(NamedTuple):
    met: bool  # Whether it meets the limit.
    merit: float  # If it does not, minus its excess.
    setting: Setting

    def beats(self, other: "Choice", by: float = 0) -> bool:
        return (self.met, self.merit) > (other.met, other.merit + by)


class Freedom(NamedTuple):
    """What a search may vary."""

    fewest: int  # Colours.
    most: int
    dithers: tuple[float, ...]  # In order.
    loss: float | None  # None if it is free.

    def colours(self, k: float) -> int:
        return min(max(round(k), self.fewest), self.most)

    def dither(self, wanted: float) -> float:
        return min(self.dithers, key=lambda each: abs(each - wanted))


class Limit:
    """`measure` may be corrected between calls. Unless `on_size`, the limit is on quality."""

    def __init__(
        self, measure: Callable[[Setting], Measure], on_size: bool, flat_share: float
    ) -> None:
        self._measure, self._tried = measure, defaultdict[tuple[int, float | None], set[float]](set)
        self.sign = 1 if on_size else -1  # Of the change in excess as the file grows.
        # As last seen: how the excess changes with the logarithm of the loss, and merit with it.
        self._slope, self._exchange = 1.1 - 0.9 * flat_share, 0.0

    def measure(self, setting: Setting) -> Measure:
        self._tried[setting.k, setting.dither].add(setting.loss)
        return self._measure(setting)

    def as_it_is(self, setting: Setting) -> Choice:
        excess, merit = self.measure(setting)
        return Choice(True, merit, setting) if excess <= 0 else Choice(False, -excess, setting)

    def by_colours(self, guess: Setting, freedom: Freedom, roughly: bool = False) -> Choice:
        """The best number of colours at this loss and dither, within a shrinking bracket.

        With `roughly`, the first to come near the limit will do, on either side of it.
        """
        low, high, k, best = freedom.fewest, freedom.most, guess.k, self.as_it_is(guess)
        while low <= high:
            choice = self.as_it_is(guess._replace(k=k))
            excess = self.measure(choice.setting).excess
            if roughly and abs(excess) < _NEAR:
                return choice
            best = choice if choice.beats(best) else best
            if -_SLACK < excess <= 0:
                break
            low, high = (low, k - 1) if choice.met != (self.sign > 0) else (k + 1, high)
            wanted = k * math.exp(np.clip(-self.sign * excess / _SIZE_BY_COLOURS, -2, 2))
            wanted = min(wanted, freedom.most)
            k = round(wanted if low - 1 < wanted < high + 1 else math.sqrt(low * high))
            k = min(max(k, low), high)
        return best

    def by_loss(self, guess: Setting, rival: Choice | None = None) -> Choice:
        """The best loss for these colours and dither, by the secant method.

        It gives up as soon as it is clear that `rival` is better.
        """
        losses = self._tried[guess.k, guess.dither]
        if not losses:
            self.measure(guess)
        while True:
            wanted, (excess, merit) = self._next_loss(guess, sorted(losses))
            setting = guess._replace(loss=min(max(wanted, 0), MOST_LOSS))
            if setting.loss in losses:
                return self.as_it_is(setting)
            usual = 0.9 * (100 - merit) if self.sign > 0 else MERIT_PER_SIZE
            hope = Choice(True, merit - (self._exchange or usual) * excess, setting)
            near = abs(excess) < _NEAR or len(losses) >= _TRIALS_FOR_A_LOSS
            # The first loss may cost next to nothing, so a trial without any says little.
            telling = len(losses) > 1 or (abs(excess) < _FAR and 0 not in losses)
            if rival and rival.beats(hope) and telling:
                return hope
            if near and setting.loss == wanted:
                return hope
            self.measure(setting)

    def _next_loss(self, pair: Setting, losses: list[float]) -> tuple[float, Measure]:
        """Where the limit seems to lie, and the trial that came nearest. It renews the slopes."""
        places = np.log(np.add(losses, _LOSS_OFFSET))
        excesses, merits = np.array([self._measure(pair._replace(loss=each)) for each in losses]).T
        nearest, *others = np.argsort(np.abs(excesses))
        for other in others:
            run, rise = places[nearest] - places[other], excesses[other] - excesses[nearest]
            if abs(run) > 0.03:  # Closer trials differ only by noise.
                self._slope = max(self.sign * rise / run, 0.02)
                self._exchange = max((merits[other] - merits[nearest]) / rise, 0) if rise else 0
                break
        place = places[nearest] + np.clip(self.sign * excesses[nearest] / self._slope, -2, 2)
        # A step that overshoots a trial on the far side of the limit stops halfway to it.
        for far in places[excesses * excesses[nearest] < 0]:
            if (place - far) * (places[nearest] - far) <= 0:
                place = (places[nearest] + far) / 2
        return math.exp(place) - _LOSS_OFFSET, Measure(excesses[nearest], merits[nearest])
