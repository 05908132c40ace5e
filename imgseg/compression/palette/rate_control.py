"""Rate control: searches for the colours, loss and dither that best meet a limit on size or PSNR.

Under `max_bytes` the objective is SSIMULACRA2, and under `min_psnr` it is a small file. The search
is a heuristic in four layers, from the inside out. `SampleTrials` estimates a setting's size and
quality from a sample of rows. `ConstraintSolver` varies the loss or the colours until the estimate
just meets the limit. `HillClimber` compares such settings across colours and dither. `_RateSearch`
encodes the whole picture, corrects the estimates' bias, and repeats up to six times. The constants
were tuned by hand on the pictures of the benchmark.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.encoder import (
    CompressedFile,
    EncoderSetting,
    IndexedImage,
    StillEncoder,
)
from imgseg.compression.palette.histogram import WeightedHistogram
from imgseg.compression.palette.mapping import AnalysedPixels
from imgseg.compression.palette.options import PaletteOptions
from imgseg.compression.palette.perception import over_grey
from imgseg.core.image import Image
from imgseg.labels.segments import look_up
from imgseg.metrics.fidelity import fidelity
from imgseg.metrics.ssimulacra2 import XybPyramid, ssimulacra2, xyb_pyramid
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice

# The height of a sampled strip: two rows at SSIMULACRA2's coarsest scale, or a line of text.
_STRIP_ROWS = 32
# A sample has this scale times the picture's pixels to this power, which is a tenth of 12
# megapixels.
_SAMPLE_SCALE, _SAMPLE_POWER = 6, 0.75
_FEWEST_PIXELS = 350_000  # A smaller sample's errors are as large as the gains being sought.
# A flat picture's rows mostly copy those above, so its bytes are few and each strip's start adds
# many. It gets this many times the pixels, in strips this many times as tall.
_MORE_IF_FLAT = 4
_FEWEST_STRIPS = 4
_QUICK_LEVEL = 9
_WITHOUT_PARSE = 0.35  # The share of its time that a trial takes with no loss and no dither.

_MOST_LOSS = 160  # Past this a picture smears, and fewer colours look better at any score.
# Under a limit on PSNR, the objective is minus this times the logarithm of the size, so one point
# is 1.4% of the bytes.
_OBJECTIVE_PER_SIZE = 70
_LOSS_OFFSET = 20  # File size is modelled as a power of the loss plus this offset.
_SIZE_BY_COLOURS = 0.3  # File size is also modelled as this power of the number of colours.
_NEAR = 0.06  # Within this violation, the objective at the limit is extrapolated linearly.
_FAR = 0.2  # Beyond this violation, one trial is too little to reject a candidate.
_SLACK = 0.015  # A result this far inside the limit is not worth computing another palette.
_TRIALS_FOR_A_LOSS = 4

# A photo is usually best with all its colours while the budget is at least 0.8 of its size at the
# usual loss. Below that, the number of colours follows a power of the budget.
_USUAL_LOSS, _ALL_COLOURS_DOWN_TO, _COLOURS_BY_SIZE = 50, 0.8, 1.3
# The starting dither, by the ratio of gradients to edges. Dither adds few bytes to texture and many
# to haze.
_DITHER_BY_SMOOTHNESS = (0.2, 1, 5, 10), (0.85, 0.6, 0.6, 0.3)
# Dither fades out between these shares of the usual size, since a tiny file cannot afford it.
_DITHER_FADES = 0.14, 0.26
# At equal size, the loss follows this power of the colours, and grows by this share of the dither.
_LOSS_BY_COLOURS, _LOSS_BY_DITHER = 0.3, 0.9
_FAR_TOO_LARGE = 0.25  # A first guess that is this much too large has the wrong number of colours.
_SOME_LOSS = 25
_FLAT_LOSS = 70  # A flat picture is usually best near this loss.
# Below this ratio of gradients to edges, texture hides banding, so past this loss it is better to
# drop colours.
_TEXTURED, _MUCH_LOSS = 2, 100
_FULL_DEPTHS = (2, 4, 16)  # The most colours at each bit depth. Just above each, a file jumps.
_ALIKE = 1.5  # If a neighbouring setting's objective is this close, none between them is tried.
_FINEST_STEP = 1.1  # The smallest ratio between two numbers of colours that are tried.

_DITHERS = (0, 0.3, 0.6, 0.85)
_ORDERED_DITHERS = (0, 0.5, 1)
_SIZE_PER_DB = 0.23  # A decibel more takes about a quarter more bytes.
_QUICK_DEFLATE = -0.08  # A file is about this much smaller than its trial says.
_MARGIN = 0.008  # The search aims this far inside the limit, so that most attempts meet it.
_CLOSE = 0.025  # An attempt that meets the limit this closely ends the search.
_ATTEMPTS, _ROUGHLY = 3, 0.06  # After this many attempts, this distance is close enough.
_MOST_ATTEMPTS = 6
# The budget of work, in trials of the whole picture, so that a search takes about five plain
# compressions. More is affordable without SSIMULACRA2, or where deflate takes most of the time.
_WORK, _MORE_WORK = 4.5, 6.5
_LAST_LOSS = 400  # The loss that is tried with the fewest colours when nothing else fits.
_FEW_COLOURS = 16  # Below this, a picture looks like a poster.


class TrialResult(NamedTuple):
    """The estimated size and quality of the whole picture at one setting."""

    size: float  # In bytes.
    quality: float  # PSNR or SSIMULACRA2.


class SampleTrials:
    """Estimates the result of a setting by encoding a sample of the picture's rows.

    Quality is PSNR if `by_psnr` is true. Otherwise it is SSIMULACRA2, which for a transparent
    picture is averaged over black and white backgrounds.
    """

    def __init__(self, encoder: StillEncoder, by_psnr: bool) -> None:
        self._encoder, whole = encoder, encoder.pixels
        height, width = whole.histogram_rows.shape
        rows = _sample_rows(height, width, flat=encoder.histogram.is_mostly_flat)
        self._share = len(rows) / len(whole.histogram_rows)
        self.sampled = self._share < 1
        self._sample = AnalysedPixels(*(array[rows] for array in whole)) if self.sampled else None
        colours, _, index = self._sample or whole
        self._on_grey = Image(over_grey(colours)) if by_psnr else None
        self._originals = [] if by_psnr else _views(encoder.histogram.colours, index)
        self.fit, self.run = cache(encoder.fit), cache(self._run)
        self.whole_picture = lru_cache(1)(self._remap)
        self.work = 0.0  # The work done so far, in units of one trial of the whole picture.

    def is_exact(self, k: int) -> bool:
        return self._encoder.distinct <= k and self.fit(k).exact

    def _remap(self, setting: EncoderSetting, rows: AnalysedPixels | None = None) -> IndexedImage:
        return self._encoder.remap(self.fit(setting.k), setting, rows)

    def _run(self, setting: EncoderSetting) -> TrialResult:
        self.work += self._share * (1 if setting.loss or setting.dither else _WITHOUT_PARSE)
        picture = (
            self._remap(setting, self._sample) if self._sample else self.whole_picture(setting)
        )
        size = len(self._encoder.encode(picture, _QUICK_LEVEL))
        # The header and the palette do not grow with the picture.
        header = self._encoder.header_bytes(picture.palette)
        return TrialResult(header + max(size - header, 1) / self._share, self._quality(picture))

    def _quality(self, picture: IndexedImage) -> float:
        if self._on_grey is not None:
            shown = look_up(over_grey(picture.palette), picture.indices)
            return fidelity(self._on_grey, shown, 255).psnr
        pairs = zip(self._originals, _views(picture.palette, picture.indices), strict=True)
        return float(np.mean([ssimulacra2(*pair) for pair in pairs]))


def _sample_rows(height: int, width: int, flat: bool = False) -> Array:
    """Return the rows of strips spread evenly down the picture, or every row of a small one."""
    more = _MORE_IF_FLAT if flat else 1
    pixels = max(_SAMPLE_SCALE * (height * width) ** _SAMPLE_POWER, more * _FEWEST_PIXELS)
    rows = more * _STRIP_ROWS
    strips = max(math.ceil(pixels / width / rows), _FEWEST_STRIPS)
    if 1.3 * strips * rows > height:
        return np.arange(height)
    tops = (np.arange(strips) + 0.5) * height / strips - rows / 2
    return np.ravel(tops.astype(int)[:, np.newaxis] // 8 * 8 + np.arange(rows))


def _views(colours: Array, index: Array) -> list[XybPyramid]:
    levels = (0, 255) if colours.shape[1] == 4 else (0,)
    return [xyb_pyramid(over_grey(colours, level), index) for level in levels]


class Estimate(NamedTuple):
    """What a trial predicts for one setting."""

    violation: float  # The logarithm of a ratio of sizes. It is positive if the limit is missed.
    objective: float  # More is better, and a difference of 1 is just noticeable.


class SearchCandidate(NamedTuple):
    """A setting and its rank. Any that meets the limit ranks above all that miss it."""

    met: bool  # Whether it meets the limit.
    objective: float  # If the limit is missed, this is minus the violation.
    setting: EncoderSetting

    def beats(self, other: "SearchCandidate", by: float = 0) -> bool:
        return (self.met, self.objective) > (other.met, other.objective + by)


class SearchBounds(NamedTuple):
    """The range of settings that the search may try."""

    fewest: int  # The fewest and the most colours.
    most: int
    dithers: tuple[float, ...]  # The allowed dither strengths, in ascending order.
    loss: float | None  # The loss that the user fixed, or None if the search may vary it.

    def colours(self, k: float) -> int:
        return min(max(round(k), self.fewest), self.most)

    def dither(self, wanted: float) -> float:
        return min(self.dithers, key=lambda each: abs(each - wanted))


class ConstraintSolver:
    """Varies one parameter of a setting until the setting just meets the limit.

    `measure` estimates a setting, and its bias may be corrected between calls. The limit is on file
    size if `on_size` is true, and otherwise on PSNR.
    """

    def __init__(
        self, measure: Callable[[EncoderSetting], Estimate], on_size: bool, flat_share: float
    ) -> None:
        self._measure, self._tried = measure, defaultdict[tuple[int, float | None], set[float]](set)
        self.sign = 1 if on_size else -1  # The sign of the change in violation as the file grows.
        # The latest estimates of two slopes: of the violation against the logarithm of the loss,
        # and of the objective against the violation.
        self._slope, self._exchange = 1.1 - 0.9 * flat_share, 0.0

    def measure(self, setting: EncoderSetting) -> Estimate:
        self._tried[setting.k, setting.dither].add(setting.loss)
        return self._measure(setting)

    def as_it_is(self, setting: EncoderSetting) -> SearchCandidate:
        """Rank a setting without adjusting it."""
        violation, objective = self.measure(setting)
        return (
            SearchCandidate(True, objective, setting)
            if violation <= 0
            else SearchCandidate(False, -violation, setting)
        )

    def by_colours(
        self, guess: EncoderSetting, bounds: SearchBounds, roughly: bool = False
    ) -> SearchCandidate:
        """Find the best number of colours at this loss and dither, by shrinking a bracket.

        With `roughly`, the first number that comes near the limit is accepted, on either side of
        it.
        """
        low, high, k, best = bounds.fewest, bounds.most, guess.k, self.as_it_is(guess)
        while low <= high:
            candidate = self.as_it_is(guess._replace(k=k))
            violation = self.measure(candidate.setting).violation
            if roughly and abs(violation) < _NEAR:
                return candidate
            best = candidate if candidate.beats(best) else best
            if -_SLACK < violation <= 0:
                break
            low, high = (low, k - 1) if candidate.met != (self.sign > 0) else (k + 1, high)
            wanted = k * math.exp(np.clip(-self.sign * violation / _SIZE_BY_COLOURS, -2, 2))
            wanted = min(wanted, bounds.most)
            k = round(wanted if low - 1 < wanted < high + 1 else math.sqrt(low * high))
            k = min(max(k, low), high)
        return best

    def by_loss(
        self, guess: EncoderSetting, rival: SearchCandidate | None = None
    ) -> SearchCandidate:
        """Find the loss that just meets the limit with these colours and dither, by the secant
        method.

        The search stops early once it is clear that `rival` is better.
        """
        losses = self._tried[guess.k, guess.dither]
        if not losses:
            self.measure(guess)
        while True:
            wanted, (violation, objective) = self._next_loss(guess, sorted(losses))
            setting = guess._replace(loss=min(max(wanted, 0), _MOST_LOSS))
            if setting.loss in losses:
                return self.as_it_is(setting)
            usual = 0.9 * (100 - objective) if self.sign > 0 else _OBJECTIVE_PER_SIZE
            predicted = SearchCandidate(
                True, objective - (self._exchange or usual) * violation, setting
            )
            near = abs(violation) < _NEAR or len(losses) >= _TRIALS_FOR_A_LOSS
            # The first loss may cost next to nothing, so a trial without any says little.
            telling = len(losses) > 1 or (abs(violation) < _FAR and 0 not in losses)
            if rival and rival.beats(predicted) and telling:
                return predicted
            if near and setting.loss == wanted:
                return predicted
            self.measure(setting)

    def _next_loss(self, pair: EncoderSetting, losses: list[float]) -> tuple[float, Estimate]:
        """Predict the loss that meets the limit, and return it with the estimate that came nearest.

        It also updates the two slopes from the trials so far.
        """
        places = np.log(np.add(losses, _LOSS_OFFSET))
        violations, objectives = np.array(
            [self._measure(pair._replace(loss=each)) for each in losses]
        ).T
        nearest, *others = np.argsort(np.abs(violations))
        for other in others:
            run, rise = places[nearest] - places[other], violations[other] - violations[nearest]
            if abs(run) > 0.03:  # Closer trials differ only by noise.
                self._slope = max(self.sign * rise / run, 0.02)
                self._exchange = (
                    max((objectives[other] - objectives[nearest]) / rise, 0) if rise else 0
                )
                break
        place = places[nearest] + np.clip(self.sign * violations[nearest] / self._slope, -2, 2)
        # A step that overshoots a trial on the far side of the limit stops halfway to it.
        for far in places[violations * violations[nearest] < 0]:
            if (place - far) * (places[nearest] - far) <= 0:
                place = (places[nearest] + far) / 2
        return math.exp(place) - _LOSS_OFFSET, Estimate(violations[nearest], objectives[nearest])


class HillClimber:
    """Searches the number of colours and the dither, bringing each candidate to the limit by its
    loss.

    `spent` returns true once the budget of work is used up. `sampled` says that trials see only
    some rows, which makes them cheap but their sizes unreliable.
    """

    def __init__(
        self,
        solver: ConstraintSolver,
        bounds: SearchBounds,
        histogram: WeightedHistogram,
        spent: Callable[[], bool],
        sampled: bool,
    ) -> None:
        self._solver, self._bounds, self._spent, self._sampled = solver, bounds, spent, sampled
        self._flat = histogram.is_mostly_flat  # Then fewer colours save more than loss does.
        self._smoothness = histogram.gradient_counts.sum() / (histogram.edge_counts.sum() + 1)

    def first_guess(self) -> EncoderSetting:
        """Return the setting that is usually best for this kind of picture and this limit."""
        bounds = self._bounds
        usual = 0 if self._flat else float(np.interp(self._smoothness, *_DITHER_BY_SMOOTHNESS))
        dither = bounds.dither(usual)
        if self._flat or bounds.loss is not None:
            # Loss makes trials slow, and a small picture has too few trials to recover from a poor
            # start.
            free_loss = _FLAT_LOSS if self._sampled or self._solver.sign < 0 else 0
            loss = free_loss if bounds.loss is None else bounds.loss
            start = EncoderSetting(bounds.colours(bounds.most / 3), loss, dither)
            return self._solver.by_colours(start, bounds, roughly=self._sampled).setting
        violation = self._solver.measure(EncoderSetting(bounds.most, _USUAL_LOSS, dither)).violation
        share = math.exp(np.clip(-self._solver.sign * violation, -2, 2))
        dither = bounds.dither(usual * float(np.interp(share, _DITHER_FADES, (0, 1))))
        halvings = round(-_COLOURS_BY_SIZE * math.log2(share / _ALL_COLOURS_DOWN_TO))
        k = bounds.colours(bounds.most / 2**halvings)
        loss = _USUAL_LOSS / share * (k / bounds.most) ** _LOSS_BY_COLOURS
        if self._smears_texture(loss):
            k, loss = bounds.colours(k / 2), loss * 0.5**_LOSS_BY_COLOURS
        return EncoderSetting(k, min(loss, _MOST_LOSS), dither)

    def climb(self, start: EncoderSetting) -> EncoderSetting:
        """Improve the number of colours and then the dither, from a starting setting."""
        too_large = self._solver.sign * self._solver.measure(start).violation
        if self._flat and self._sampled:  # An attempt on the whole picture has corrected the sizes.
            start = self._solver.by_colours(start, self._bounds, roughly=True).setting
        elif (
            too_large > _FAR_TOO_LARGE and 0 < start.loss < _MOST_LOSS and self._bounds.loss is None
        ):
            # Loss has saved less than it usually does, so fewer colours must do more.
            k = self._bounds.colours(start.k * max(math.exp(-3.5 * too_large), 0.3))
            start = EncoderSetting(k, start.loss * 0.6, start.dither)
        best = self._at_limit(start)
        if self._bounds.loss is None:
            if not best.met and best.setting.dither:  # Give up dither before colours.
                best = self._at_limit(best.setting._replace(dither=self._bounds.dither(0)))
            best = self._best_colours(best)
        return self._best_dither(best).setting

    def closer(self, setting: EncoderSetting) -> EncoderSetting:
        """Bring a setting back to the limit after the estimates have been corrected."""
        candidate = self._at_limit(setting)
        return candidate.setting if candidate.met else self.climb(setting)

    def _smears_texture(self, loss: float) -> bool:
        """Whether this loss would visibly smear a textured photo. That never matters under a PSNR
        limit.
        """
        textured = self._smoothness < _TEXTURED and not self._flat
        return self._solver.sign > 0 and textured and loss > _MUCH_LOSS

    def _at_limit(
        self, guess: EncoderSetting, rival: SearchCandidate | None = None
    ) -> SearchCandidate:
        """Bring a setting to the limit by its loss, or by colours if the loss is fixed or 0."""
        if self._bounds.loss is None and not (guess.loss == 0 and rival is None):
            candidate = self._solver.by_loss(guess, rival)
            if (
                candidate.setting.loss > 0
                or not candidate.met
                or (rival and rival.beats(candidate, _ALIKE))
            ):
                return candidate
            guess = candidate.setting
        candidate = self._solver.by_colours(guess, self._bounds)
        if self._bounds.loss is None and (
            not candidate.met or candidate.setting.k == self._bounds.fewest
        ):
            return max(candidate, self._solver.by_loss(candidate.setting))
        return candidate

    def _best_colours(self, best: SearchCandidate) -> SearchCandidate:
        """Multiply or divide the number of colours by a step while that helps, then refine the
        step.
        """
        step = 1.5 if self._flat else 2
        way = -1 if self._smears_texture(best.setting.loss) else 1
        while step >= _FINEST_STEP:
            way, alike = (way if best.met else -self._solver.sign), False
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

    def _with_colours(self, best: SearchCandidate, factor: float) -> SearchCandidate:
        old, loss, dither = best.setting
        k = (math.ceil if factor > 1 else math.floor)(old * factor)
        ahead = (full for full in _FULL_DEPTHS if (full - old) * (k - old) > 0)
        k = self._bounds.colours(next((full for full in ahead if 2 / 3 < k / full < 3 / 2), k))
        if k == old:
            return best
        power = 1 if self._flat else _LOSS_BY_COLOURS
        loss = min(max(loss, _SOME_LOSS) * (k / old) ** power, _MOST_LOSS)
        return self._at_limit(EncoderSetting(k, loss, dither), best)

    def _best_dither(self, best: SearchCandidate) -> SearchCandidate:
        """Step down from the present dither while that helps, or else up."""
        start, dithers = best, self._bounds.dithers
        place = dithers.index(best.setting.dither)
        for others in (dithers[:place][::-1], dithers[place + 1 :]):
            for dither in others if best is start else ():
                if best.met and self._spent():
                    return best
                k, loss, old = best.setting
                if self._bounds.loss is None:
                    growth = 1 + _LOSS_BY_DITHER * (dither - (old or 0))
                    loss = min(max(loss, _SOME_LOSS) * growth, _MOST_LOSS)
                other = self._at_limit(EncoderSetting(k, loss, dither), best)
                if not other.beats(best):
                    break
                best = other
        return best


def encode_still(encoder: StillEncoder, options: PaletteOptions) -> CompressedFile:
    """Encode a picture at the options' setting or, under a limit, at the best that meets it."""
    if options.limited:
        return _encode_within_limits(encoder, options)
    loss = options.effective_loss(encoder.histogram.is_flat_art)
    return encoder.encode_at(options.k, loss, options.dither)


def _encode_within_limits(encoder: StillEncoder, options: PaletteOptions) -> CompressedFile:
    """Search for the best file that meets the limits, and raise `OutputError` if there is none."""
    search = _RateSearch(encoder, options)
    result = search.best()
    options.check_met(result.data, result.psnr)
    if result.k == search.bounds.most:
        return result._replace(k=options.k)
    if options.min_psnr is None and result.k < _FEW_COLOURS:
        notice(f"only {result.k} colours fit; raise `max_bytes`, or scale the picture down")
    return result


class _Attempt(NamedTuple):
    """A setting tried on the whole picture. `data` is encoded only if the limit is on file size."""

    setting: EncoderSetting
    picture: IndexedImage
    data: bytes | None
    violation: float


class _RateSearch:
    """Chooses settings by trials on a sample, and corrects their bias by attempts on the whole
    picture.
    """

    def __init__(self, encoder: StillEncoder, options: PaletteOptions) -> None:
        self._encoder, self._options = encoder, options
        self._by_psnr = options.min_psnr is not None
        self._trials = SampleTrials(encoder, self._by_psnr)
        self.bounds = _search_bounds(encoder, options)
        # The latest difference between an attempt's violation and its trial's.
        self._bias = 0.0 if self._by_psnr else _QUICK_DEFLATE
        self._margin = _MARGIN

    def best(self) -> CompressedFile:
        """Return the best result that meets the limit, or else the one that comes nearest."""
        setting, picture, data, _ = self._best_attempt()
        return self._encoder.finish(picture, setting, data)

    def _best_attempt(self) -> _Attempt:
        fewest, most, dithers, loss = self.bounds
        if not self._by_psnr and self._trials.is_exact(most):
            exact = self._attempt(EncoderSetting(most, 0, 0))
            if exact.violation <= 0:
                return exact
        if met := [attempt for attempt in self._attempts() if attempt.violation <= 0]:
            if met[-1].violation > -_CLOSE:
                return met[-1]
            return max(met, key=lambda attempt: self._measure(attempt.setting).objective)
        if self._by_psnr:
            return self._attempt(EncoderSetting(most, loss or 0, dithers[0]))
        return self._attempt(
            EncoderSetting(fewest, _LAST_LOSS if loss is None else loss, dithers[0])
        )

    def _attempts(self) -> Iterator[_Attempt]:
        """Yield attempts. The first calibrates the trials, and the later ones close in on the
        limit.
        """
        trials, histogram = self._trials, self._encoder.histogram
        solver = ConstraintSolver(self._measure, not self._by_psnr, histogram.flat_share)
        work = _MORE_WORK if self._by_psnr or histogram.is_mostly_flat else _WORK
        climber = HillClimber(
            solver, self.bounds, histogram, lambda: trials.work > work, trials.sampled
        )
        setting = climber.first_guess()
        tried: dict[EncoderSetting, float] = {}
        for count in range(1, _MOST_ATTEMPTS + 1):
            if setting not in tried:
                yield (attempt := self._attempt(setting))
                tried[setting] = attempt.violation
            elif tried[setting] <= 0:
                return
            if count > 1 and -(_CLOSE if count < _ATTEMPTS else _ROUGHLY) < tried[setting] <= 0:
                return
            self._margin *= 2 if count > _ATTEMPTS else 1
            self._bias += tried[setting] + self._margin - solver.measure(setting).violation
            setting = climber.climb(setting) if count == 1 else climber.closer(setting)

    def _attempt(self, setting: EncoderSetting) -> _Attempt:
        picture = self._trials.whole_picture(setting)
        if self._by_psnr:
            return _Attempt(setting, picture, None, self._violation(0, self._encoder.psnr(picture)))
        data = self._encoder.encode(picture)
        return _Attempt(setting, picture, data, self._violation(len(data), 0))

    def _measure(self, setting: EncoderSetting) -> Estimate:
        size, quality = self._trials.run(setting)
        objective = -_OBJECTIVE_PER_SIZE * math.log(size) if self._by_psnr else quality
        return Estimate(self._violation(size, quality) + self._bias + self._margin, objective)

    def _violation(self, size: float, psnr: float) -> float:
        if self._options.min_psnr is not None:
            return _SIZE_PER_DB * (self._options.min_psnr - min(psnr, 200))
        return math.log(size / (self._options.max_bytes or 1))


def _search_bounds(encoder: StillEncoder, options: PaletteOptions) -> SearchBounds:
    """Work out which settings the search may try. Whatever the caller fixed stays fixed."""
    most = max(min(options.k, encoder.distinct), 2)
    fewest = most if options.palette is not None else min(encoder.fewest, most)
    ordered, by_psnr = options.dither_pattern == "ordered", options.min_psnr is not None
    dithers: tuple[float, ...] = _ORDERED_DITHERS if ordered else _DITHERS
    if options.dither is not None or by_psnr or encoder.dither_does_harm:  # Dither only costs PSNR.
        dithers = (options.dither or 0,)
    return SearchBounds(fewest, most, dithers, 0 if ordered else options.loss)
