"""The best colours, dither and loss for a limit, as far as a few trials can tell.

Settings are comparable only where each just meets the limit. So each pair of colours and dither
gets the loss that does so, and the search climbs from the pair that is usually best.
"""

import math
from collections.abc import Callable

import numpy as np

from imgseg.compression.palette.census import Census
from imgseg.compression.palette.compressor import Setting
from imgseg.compression.palette.limit import MOST_LOSS, Choice, Freedom, Limit

# In a photo, all the colours are usually best down to a share of the size that this loss gives.
# Below it, the colours go as a power of the size.
_USUAL_LOSS, _ALL_COLOURS_DOWN_TO, _COLOURS_BY_SIZE = 50, 0.8, 1.3
# The usual dither, by slopes for each edge. In texture it adds few bytes, and in haze many.
_DITHER_BY_SLOPES = (0.2, 1, 5, 10), (0.85, 0.6, 0.6, 0.3)
# Between these shares of that size, since a tiny file cannot pay for it.
_DITHER_FADES = 0.14, 0.26
# For one size, the loss goes as this power of the colours, and grows by this share of the dither.
_LOSS_BY_COLOURS, _LOSS_BY_DITHER = 0.3, 0.9
_FAR = 0.25  # A first guess that is this much too large has the wrong number of colours.
_SOME_LOSS = 25
_FLAT_LOSS = 70  # A flat picture is usually best near this.
# With fewer slopes for each edge, texture hides bands: fewer colours cost less than more loss.
_TEXTURED, _MUCH_LOSS = 2, 100
_FULL_DEPTHS = (2, 4, 16)  # The most colours at each bit depth. Just above each, a file jumps.
_ALIKE = 1.5  # If a neighbour's merit is this close, what lies between is no better.
_FINEST_STEP = 1.1  # Between numbers of colours.


class Frontier:
    """`spent` tells when it is time to settle for what has been found.

    `sampled` trials see only some rows: they are cheap, but their sizes can be far off.
    """

    def __init__(
        self,
        limit: Limit,
        freedom: Freedom,
        census: Census,
        spent: Callable[[], bool],
        sampled: bool,
    ) -> None:
        self._limit, self._freedom, self._spent, self._sampled = limit, freedom, spent, sampled
        self._flat = census.is_mostly_flat  # Then fewer colours save more than loss does.
        self._slopes = census.slopes.sum() / (census.edges.sum() + 1)

    def first_guess(self) -> Setting:
        freedom = self._freedom
        usual = 0 if self._flat else float(np.interp(self._slopes, *_DITHER_BY_SLOPES))
        dither = freedom.dither(usual)
        if self._flat or freedom.loss is not None:
            # Loss makes trials dear, and can ruin a small picture with too few left to mend it.
            free_loss = _FLAT_LOSS if self._sampled or self._limit.sign < 0 else 0
            loss = free_loss if freedom.loss is None else freedom.loss
            start = Setting(freedom.colours(freedom.most / 3), loss, dither)
            return self._limit.by_colours(start, freedom, roughly=self._sampled).setting
        excess = self._limit.measure(Setting(freedom.most, _USUAL_LOSS, dither)).excess
        share = math.exp(np.clip(-self._limit.sign * excess, -2, 2))
        dither = freedom.dither(usual * float(np.interp(share, _DITHER_FADES, (0, 1))))
        halvings = round(-_COLOURS_BY_SIZE * math.log2(share / _ALL_COLOURS_DOWN_TO))
        k = freedom.colours(freedom.most / 2**halvings)
        loss = _USUAL_LOSS / share * (k / freedom.most) ** _LOSS_BY_COLOURS
        if self._smears_texture(loss):
            k, loss = freedom.colours(k / 2), loss * 0.5**_LOSS_BY_COLOURS
        return Setting(k, min(loss, MOST_LOSS), dither)

    def climb(self, start: Setting) -> Setting:
        too_large = self._limit.sign * self._limit.measure(start).excess
        if self._flat and self._sampled:  # Now that an attempt has corrected the sizes.
            start = self._limit.by_colours(start, self._freedom, roughly=True).setting
        elif too_large > _FAR and 0 < start.loss < MOST_LOSS and self._freedom.loss is None:
            # Loss has saved less than it usually does, so fewer colours must do more.
            k = self._freedom.colours(start.k * max(math.exp(-3.5 * too_large), 0.3))
            start = Setting(k, start.loss * 0.6, start.dither)
        best = self._at_limit(start)
        if self._freedom.loss is None:
            if not best.met and best.setting.dither:  # Give up dither before colours.
                best = self._at_limit(best.setting._replace(dither=self._freedom.dither(0)))
            best = self._best_colours(best)
        return self._best_dither(best).setting

    def closer(self, setting: Setting) -> Setting:
        """Much the same setting, brought to the limit as the trials now have it."""
        choice = self._at_limit(setting)
        return choice.setting if choice.met else self.climb(setting)

    def _smears_texture(self, loss: float) -> bool:
        """Only the eye minds: under a limit on PSNR it is never so."""
        textured = self._slopes < _TEXTURED and not self._flat
        return self._limit.sign > 0 and textured and loss > _MUCH_LOSS

    def _at_limit(self, guess: Setting, rival: Choice | None = None) -> Choice:
        """By the loss, or by the colours where the loss is fixed or has nothing left to give."""
        if self._freedom.loss is None and not (guess.loss == 0 and rival is None):
            choice = self._limit.by_loss(guess, rival)
            if choice.setting.loss > 0 or not choice.met or (rival and rival.beats(choice, _ALIKE)):
                return choice
            guess = choice.setting
        choice = self._limit.by_colours(guess, self._freedom)
        if self._freedom.loss is None and (
            not choice.met or choice.setting.k == self._freedom.fewest
        ):
            return max(choice, self._limit.by_loss(choice.setting))
        return choice

    def _best_colours(self, best: Choice) -> Choice:
        """Walk in steps of a factor, and then of its roots while the choice still matters."""
        step = 1.5 if self._flat else 2
        way = -1 if self._smears_texture(best.setting.loss) else 1
        while step >= _FINEST_STEP:
            way, alike = (way if best.met else -self._limit.sign), False
            # With no loss left to give back, fewer colours can only be worse.
            for direction in (way, -way) if best.setting.loss or not best.met else (1,):
                if best.met and self._spent():
                    return best
                other = self._with_colours(best, step**direction)
                if other.beats(best):
                    best, way = other, direction
                    break
                alike |= other is not best and not best.beats(other, _ALIKE)
            else:
                step = 0 if alike and best.met else step**0.5
        return best

    def _with_colours(self, best: Choice, factor: float) -> Choice:
        old, loss, dither = best.setting
        k = (math.ceil if factor > 1 else math.floor)(old * factor)
        ahead = (full for full in _FULL_DEPTHS if (full - old) * (k - old) > 0)
        k = self._freedom.colours(next((full for full in ahead if 2 / 3 < k / full < 3 / 2), k))
        if k == old:
            return best
        power = 1 if self._flat else _LOSS_BY_COLOURS
        loss = min(max(loss, _SOME_LOSS) * (k / old) ** power, MOST_LOSS)
        return self._at_limit(Setting(k, loss, dither), best)

    def _best_dither(self, best: Choice) -> Choice:
        """Step down from the present dither while that helps, or else up."""
        start, dithers = best, self._freedom.dithers
        place = dithers.index(best.setting.dither)
        for others in (dithers[:place][::-1], dithers[place + 1 :]):
            for dither in others if best is start else ():
                if best.met and self._spent():
                    return best
                k, loss, old = best.setting
                if self._freedom.loss is None:
                    growth = 1 + _LOSS_BY_DITHER * (dither - (old or 0))
                    loss = min(max(loss, _SOME_LOSS) * growth, MOST_LOSS)
                other = self._at_limit(Setting(k, loss, dither), best)
                if not other.beats(best):
                    break
                best = other
        return best
