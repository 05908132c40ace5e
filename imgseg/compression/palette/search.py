"""The best settings that meet a limit on size or quality."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from imgseg.compression.palette.compressor import Compressed, Compressor, Indexed, Setting
from imgseg.compression.palette.frontier import Frontier
from imgseg.compression.palette.limit import MERIT_PER_SIZE, Freedom, Limit, Measure
from imgseg.compression.palette.options import PaletteOptions
from imgseg.compression.palette.trials import Trials
from imgseg.runtime.notices import notice

_DITHERS = (0, 0.3, 0.6, 0.85)
_ORDERED_DITHERS = (0, 0.5, 1)
_SIZE_PER_DB = 0.23  # A decibel more takes about a quarter more bytes.
_QUICK_DEFLATE = -0.08  # A file is about this much smaller than its trial says.
_MARGIN = 0.008  # The aim is this far inside the limit, so that most attempts meet it,
_CLOSE = 0.025  # and one that comes this close ends the search.
_ATTEMPTS, _ROUGHLY = 3, 0.06  # After so many on the whole picture, this is close enough.
_MOST_ATTEMPTS = 6
# In trials of the whole picture, so that a search takes about five plain compressions. More is
# affordable where they need no SSIMULACRA2, or where a flat picture's deflate outweighs them.
_WORK, _MORE_WORK = 4.5, 6.5
_LAST_LOSS = 400  # With the fewest colours, when nothing else fits.
_FEW_COLOURS = 16  # Below this, a picture looks like a poster.


def within_limits(compressor: Compressor, options: PaletteOptions) -> Compressed:
    search = _Search(compressor, options)
    result = search.best()
    options.check_met(result.data, result.psnr)
    if result.k == search.freedom.most:
        return result._replace(k=options.k)
    if options.min_psnr is None and result.k < _FEW_COLOURS:
        notice(f"only {result.k} colours fit; raise `max_bytes`, or scale the picture down")
    return result


class _Attempt(NamedTuple):
    """A setting tried on the whole picture. Its file is made only if the limit is on that."""

    setting: Setting
    picture: Indexed
    data: bytes | None
    excess: float


class _Search:
    """Trials on a sample choose a setting, and attempts on the whole picture correct the trials."""

    def __init__(self, compressor: Compressor, options: PaletteOptions) -> None:
        self._compressor, self._options = compressor, options
        self._by_psnr = options.min_psnr is not None
        self._trials = Trials(compressor, self._by_psnr)
        self.freedom = _freedom(compressor, options)
        # What an attempt's excess is over its trial's, as last seen.
        self._bias = 0.0 if self._by_psnr else _QUICK_DEFLATE
        self._margin = _MARGIN

    def best(self) -> Compressed:
        """The best result that meets the limit, or else the one that comes nearest."""
        setting, picture, data, _ = self._best_attempt()
        return self._compressor.finish(picture, setting, data)

    def _best_attempt(self) -> _Attempt:
        fewest, most, dithers, loss = self.freedom
        if not self._by_psnr and self._trials.is_exact(most):
            exact = self._attempt(Setting(most, 0, 0))
            if exact.excess <= 0:
                return exact
        if met := [attempt for attempt in self._attempts() if attempt.excess <= 0]:
            if met[-1].excess > -_CLOSE:
                return met[-1]
            return max(met, key=lambda attempt: self._measure(attempt.setting).merit)
        if self._by_psnr:
            return self._attempt(Setting(most, loss or 0, dithers[0]))
        return self._attempt(Setting(fewest, _LAST_LOSS if loss is None else loss, dithers[0]))

    def _attempts(self) -> Iterator[_Attempt]:
        """The first corrects the trials for the climb, and the others close in on the limit."""
        trials, census = self._trials, self._compressor.census
        limit = Limit(self._measure, not self._by_psnr, census.flat_share)
        work = _MORE_WORK if self._by_psnr or census.is_mostly_flat else _WORK
        frontier = Frontier(limit, self.freedom, census, lambda: trials.work > work, trials.sampled)
        setting = frontier.first_guess()
        tried: dict[Setting, float] = {}
        for count in range(1, _MOST_ATTEMPTS + 1):
            if setting not in tried:
                yield (attempt := self._attempt(setting))
                tried[setting] = attempt.excess
            elif tried[setting] <= 0:
                return
            if count > 1 and -(_CLOSE if count < _ATTEMPTS else _ROUGHLY) < tried[setting] <= 0:
                return
            self._margin *= 2 if count > _ATTEMPTS else 1
            self._bias += tried[setting] + self._margin - limit.measure(setting).excess
            setting = frontier.climb(setting) if count == 1 else frontier.closer(setting)

    def _attempt(self, setting: Setting) -> _Attempt:
        picture = self._trials.whole_picture(setting)
        if self._by_psnr:
            return _Attempt(setting, picture, None, self._excess(0, self._compressor.psnr(picture)))
        data = self._compressor.encode(picture)
        return _Attempt(setting, picture, data, self._excess(len(data), 0))

    def _measure(self, setting: Setting) -> Measure:
        size, quality = self._trials.run(setting)
        merit = -MERIT_PER_SIZE * math.log(size) if self._by_psnr else quality
        return Measure(self._excess(size, quality) + self._bias + self._margin, merit)

    def _excess(self, size: float, psnr: float) -> float:
        if self._options.min_psnr is not None:
            return _SIZE_PER_DB * (self._options.min_psnr - min(psnr, 200))
        return math.log(size / (self._options.max_bytes or 1))


def _freedom(compressor: Compressor, options: PaletteOptions) -> Freedom:
    """What the caller fixed stays fixed."""
    most = max(min(options.k, compressor.distinct), 2)
    fewest = most if options.palette is not None else min(compressor.fewest, most)
    ordered, by_psnr = options.dither_pattern == "ordered", options.min_psnr is not None
    dithers: tuple[float, ...] = _ORDERED_DITHERS if ordered else _DITHERS
    speckles = compressor.undithered and (options.palette is not None or compressor.framed)
    if options.dither is not None or by_psnr or speckles:  # Dither only costs PSNR.
        dithers = (options.dither or 0,)
    return Freedom(fewest, most, dithers, 0 if ordered else options.loss)
