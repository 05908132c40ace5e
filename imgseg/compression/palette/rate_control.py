"""Rate control: finds the colours, loss and dither that meet a limit on size, PSNR or quality.

One search serves all three limits, for stills and for animations. Each kind of picture has a
ladder of settings, on which the colours fall and the loss rises in the proportion that usually
suits it. The search walks along that ladder until it is near the limit, and then keeps the colours
and varies the loss until it is on the limit. Every trial encodes the whole picture, so the result
is known to meet the limit. Under `quality` it tries the other kinds' ladders too. Under `min_psnr`,
and for a drawing that is left with few colours, it tries one with little loss. The best is kept.

The ladders were fitted to a grid of settings on the tuning half of the benchmark's pictures.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from imgseg.compression.palette.encoder import (
    CompressedFile,
    EncoderSetting,
    IndexedImage,
    StillEncoder,
)
from imgseg.compression.palette.histogram import WeightedHistogram
from imgseg.compression.palette.options import LARGE_PIXELS, PaletteOptions
from imgseg.compression.palette.perception import over_grey
from imgseg.metrics.ssimulacra2 import ssimulacra2, xyb_pyramid
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OutputError
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import cached

# A rung is one setting on a ladder. Each makes a photo's file about this share smaller than the
# one before.
_RUNG = 0.02
# The losses that are tried, one rung apart. A photo's size is about inversely proportional to the
# loss plus 20.
_LOSSES = (np.geomspace(20, 420, 153) - 20).round(1).tolist()


class Ladder(NamedTuple):
    """A path through the settings for one kind of picture, from many colours to few.

    It gives the loss and the dither at 4, 16, 64 and 256 colours, which are interpolated in
    between.
    """

    losses: tuple[float, ...]
    dithers: tuple[float, ...]
    loss_step: float = _RUNG  # The share of the size that the next of `_LOSSES` usually saves.


# Dither adds few bytes to texture, which also hides a small palette. In smooth areas it adds many,
# and it is better to keep the colours and raise the loss.
LADDERS = {
    "textured": Ladder((160, 100, 50, 25), (0.4, 0.8, 0.8, 0.8)),
    "ordinary": Ladder((160, 120, 80, 50), (0.2, 0.5, 0.55, 0.6)),
    "smooth": Ladder((160, 150, 100, 75), (0, 0.3, 0.35, 0.45)),
    "flat": Ladder((160, 90, 45, 15), (0, 0.2, 0.3, 0.4), loss_step=0.005),
}
# With few colours, a high loss can erase a drawing's text and thin lines altogether. It is then
# often better to give up more colours instead. That can also hold for PSNR, which counts the errors
# of a high loss in full, even where texture hides them.
_LOW_LOSS_LADDER = Ladder((30, 30, 30, 15), (0, 0, 0, 0))
# A photo counts as smooth if it has fewer edges per pixel than the first of these, and as textured
# if it has more than the second.
_SMOOTH_EDGES, _TEXTURED_EDGES = 0.35, 0.8

_MOST_LOSS = 160  # Past this a picture smears, so more is used only when the colours have run out.
# How far inside the limit a result may be, as a share of its size, after choosing the colours and
# after choosing the loss.
_NEAR, _ON_THE_LIMIT = 0.1, 0.025
_SIZE_PER_DB = 0.15  # A decibel more takes about this share more bytes.
_SECANT_STEPS = 4  # If this many steps have not arrived, the curve has a jump, so the rest bisect.
_FEW_COLOURS = 16  # Below this, a picture looks like a poster.


class TrialEncoding(Protocol):
    """The result of encoding the whole picture at one setting."""

    @property
    def data(self) -> bytes: ...
    @property
    def psnr(self) -> float: ...
    @property
    def quality(self) -> float | None: ...


class SearchSpace(NamedTuple):
    """What the search needs to know of a picture."""

    kind: str  # The key of its ladder.
    pixels: int  # The number of pixels in all its frames.
    distinct: int  # The number of its colours.
    fewest: int  # The fewest colours that it can be given.
    dither: bool  # Whether the search may use dither.


def picture_kind(histogram: WeightedHistogram) -> str:
    """Classify a still picture as "flat", "smooth", "ordinary" or "textured"."""
    if histogram.is_drawn:
        return "flat"
    edges = histogram.edge_counts.sum() / histogram.counts.sum()
    if edges < _SMOOTH_EDGES:
        return "smooth"
    return "textured" if edges > _TEXTURED_EDGES else "ordinary"


def search(
    trial: Callable[[EncoderSetting], TrialEncoding], space: SearchSpace, options: PaletteOptions
) -> EncoderSetting:
    """Find the colours, loss and dither that best meet the limits on size, PSNR and quality.

    `trial` encodes the picture at a setting. It is called repeatedly with the same settings, so it
    should cache its results. Raises `OutputError` if no setting meets the limits.
    """
    # The sign of the margins that meet the limit. A floor on PSNR or quality is met by larger
    # files, and a limit on size by smaller ones.
    sign = 1 if options.has_floor else -1
    start, loss_step = 0, LADDERS[space.kind].loss_step

    def margin(setting: EncoderSetting) -> float:
        return _size_margin(trial(setting), options)

    def objective(setting: EncoderSetting) -> tuple[float, ...]:
        result = trial(setting)
        return (-len(result.data),) if options.has_floor else (result.quality or 0, result.psnr)

    def search_ladder(ladder: Ladder) -> list[EncoderSetting]:
        """Choose the colours, starting where the last ladder ended, and then the loss."""
        nonlocal start
        rungs = _rungs(ladder, space, options)
        if options.fixed_loss is not None:
            return _secant_search(rungs, 0, margin, sign * _ON_THE_LIMIT)
        settings = []
        for near in _secant_search(rungs, start, margin, sign * _NEAR):
            most_loss = math.inf if near.k == rungs[-1].k else _MOST_LOSS
            by_loss = [near._replace(loss=loss) for loss in _LOSSES if loss <= most_loss]
            at, start = by_loss.index(near), rungs.index(near)
            settings += _secant_search(by_loss, at, margin, sign * _ON_THE_LIMIT, loss_step)
        return settings

    is_small = space.pixels <= LARGE_PIXELS
    thorough = is_small and options.quality is not None
    kinds = dict.fromkeys([space.kind, *(LADDERS if thorough else ())])
    found = [setting for kind in kinds for setting in search_ladder(LADDERS[kind])]
    may_lose_lines = space.kind == "flat" and found[-1].k < _FEW_COLOURS
    if may_lose_lines or (is_small and options.min_psnr is not None):
        found += search_ladder(_LOW_LOSS_LADDER)
    met = [setting for setting in found if sign * margin(setting) >= 0]
    best = max(met, key=objective) if met else min(found, key=lambda setting: abs(margin(setting)))
    _check_met(trial(best), options)
    return best


def _check_met(result: TrialEncoding, options: PaletteOptions) -> None:
    """Raise `OutputError` if the best result still misses a limit."""
    if options.min_psnr is not None and result.psnr < options.min_psnr:
        raise OutputError(f"the best reachable is {result.psnr:.2f} dB; lower `min_psnr`")
    if options.quality is not None and (score := result.quality or 0) < options.quality:
        reachable = math.floor(10 * score) / 10
        raise OutputError(f"the best reachable is a score of {reachable}; lower `quality`")
    if not options.allows(result.data):
        remedy = "raise `max_bytes`"
        remedy += " or lower `quality`" if options.quality is not None else ""
        remedy += " or lower `min_psnr`" if options.min_psnr is not None else ""
        remedy += " or use a smaller palette" if options.palette is not None else ""
        raise OutputError(f"the smallest reachable is {len(result.data):,} bytes; {remedy}")


def _rungs(ladder: Ladder, space: SearchSpace, options: PaletteOptions) -> list[EncoderSetting]:
    """List a ladder's settings from the largest file to the smallest.

    A loss, dither or palette that the user gave is the same in all of them. With few colours, one
    fewer saves many bytes, so such a setting is repeated to make the size fall evenly along the
    list.
    """
    most = min(options.k, space.distinct)
    counts = [options.k]
    if options.palette is None and most > space.fewest:
        # The size falls about with the square root of the number of colours.
        steps = math.ceil(math.log(most / space.fewest) / (2 * _RUNG))
        counts += np.geomspace(most, space.fewest, steps + 1)[1:].round().tolist()
    # Dither can only lower the PSNR.
    dithers = space.dither and (options.min_psnr is None or options.quality is not None)

    def rung(k: int) -> EncoderSetting:
        place = math.log2(min(k, most))
        loss = _LOSSES[bisect_right(_LOSSES, np.interp(place, (2, 4, 6, 8), ladder.losses)) - 1]
        dither = float(np.interp(place, (2, 4, 6, 8), ladder.dithers))
        return EncoderSetting(
            int(k) if k < most else options.k,
            loss if options.fixed_loss is None else options.fixed_loss,
            dither * dithers if options.dither is None else options.dither,
        )

    rungs = [rung(k) for k in counts]
    return [*rungs, rungs[-1]._replace(dither=options.dither or 0)]


def _size_margin(result: TrialEncoding, options: PaletteOptions) -> float:
    """Estimate log(a result's size / the size of a file that is exactly on the limit).

    The sign is exact. The value only has to guide the next step.
    """
    margins = []
    if options.min_psnr is not None:
        margins.append(_SIZE_PER_DB * (result.psnr - options.min_psnr))
    if options.quality is not None:
        assert result.quality is not None
        # The size is about inversely proportional to the points that are missing from 100.
        margins.append(math.log((101 - options.quality) / (101 - result.quality)))
    return min(1, *margins) if margins else math.log(len(result.data) / (options.max_bytes or 1))


def _secant_search(
    rungs: Sequence[EncoderSetting],
    at: int,
    margin: Callable[[EncoderSetting], float],
    tolerance: float,
    step: float = _RUNG,
) -> list[EncoderSetting]:
    """Search a list of settings for one that just meets the limit, by the secant method.

    `rungs` runs from the largest file to the smallest, and the search starts at index `at`.
    `margin` gives a setting's `_size_margin`, and `step` is a first guess of how much that falls
    from one setting to the next.

    Returns one setting whose margin is between 0 and `tolerance`. Failing that, it returns the two
    on either side of that interval, or else the nearer end of the list.
    """
    larger, smaller = -1, len(rungs)  # The nearest rungs known to be above and below the aim.
    tried: list[tuple[int, float]] = []
    while smaller - larger > 1:
        at = min(max(at, larger + 1), smaller - 1)
        error = margin(rungs[at]) - tolerance / 2
        if abs(error) <= abs(tolerance) / 2:
            return [rungs[at]]
        first = rungs.index(rungs[at])
        last = first + rungs.count(rungs[at]) - 1
        larger, smaller = (last, smaller) if error > 0 else (larger, first)
        slope = (tried[-1][1] - error) / (at - tried[-1][0]) if tried else step
        tried.append((at, error))
        at += round(error / slope if slope > 0 else math.copysign(len(rungs), error))
        bracketed = larger >= 0 and smaller < len(rungs)
        if bracketed and (len(tried) > _SECANT_STEPS or not larger <= at <= smaller):
            at = (larger + smaller) // 2
    return list(rungs[max(larger, 0) : smaller + 1])


class QualityMeter:
    """Measures SSIMULACRA2 against one original. Pictures are given as colours and H×W indices.

    The background of a transparent picture is unknown, so it gets the worse of its scores over
    black and over white.
    """

    def __init__(self, colours: Array, indices: Array) -> None:
        levels = (0, 255) if (colours[:, 3:] < 255).any() else (0,)
        self._originals = {
            level: xyb_pyramid(over_grey(colours, level), indices) for level in levels
        }

    def score(self, colours: Array, indices: Array) -> float:
        return min(
            ssimulacra2(original, xyb_pyramid(over_grey(colours, level), indices))
            for level, original in self._originals.items()
        )


class _StillTrial:
    """A remapped still picture, whose file and scores are each computed when first asked for."""

    def __init__(
        self, picture: IndexedImage, encoder: StillEncoder, meter: Callable[[], QualityMeter]
    ) -> None:
        self.picture, self._encoder, self._meter = picture, encoder, meter

    @cached
    def data(self) -> bytes:
        return self._encoder.encode(self.picture)

    @cached
    def psnr(self) -> float:
        return self._encoder.psnr(self.picture)

    @cached
    def quality(self) -> float:
        return self._meter().score(self.picture.palette, self.picture.indices)


def encode_still(encoder: StillEncoder, options: PaletteOptions) -> CompressedFile:
    """Compress a still picture, searching for the best setting under any size or quality limit."""
    histogram, indices = encoder.histogram, encoder.pixels.histogram_rows
    meter = cache(lambda: QualityMeter(histogram.colours, indices))
    fit = lru_cache(2)(encoder.fit)

    @cache
    def remapped(setting: EncoderSetting) -> _StillTrial:
        return _StillTrial(encoder.remap(fit(setting.k), setting), encoder, meter)

    def trial(setting: EncoderSetting) -> _StillTrial:
        # Loss and dither do not change a picture that has all its colours.
        exact = encoder.distinct <= setting.k and fit(setting.k).exact
        return remapped(EncoderSetting(setting.k, 0, 0) if exact else setting)

    if options.limited:
        kind, dither = picture_kind(histogram), not encoder.dither_does_harm
        space = SearchSpace(kind, indices.size, encoder.distinct, encoder.fewest, dither)
        setting = search(trial, space, options)
        if not options.has_floor and setting.k < min(_FEW_COLOURS, options.k):
            notice(f"only {setting.k} colours fit; raise `max_bytes`, or scale the picture down")
        best = trial(setting)
    else:
        loss = options.effective_loss(histogram.is_flat_art)
        setting = EncoderSetting(options.k, loss, options.dither)
        best = _StillTrial(encoder.remap_at(setting), encoder, meter)
    result = encoder.finish(best.picture, setting, best.data)
    return result._replace(quality=best.quality) if options.reports_quality else result
