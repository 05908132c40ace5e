"""Palette compression within a limit, against a grid of its own settings and against pngquant.

Every figure comes from the held-out half of its data set.
"""

import io
import subprocess
from bisect import bisect_left
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
from matplotlib.figure import Figure as Plot

import imgseg
from imgseg.compression.palette.encoder import EncoderSetting, StillEncoder
from imgseg.compression.palette.options import PaletteOptions
from imgseg.compression.palette.rate_control import QualityMeter
from imgseg.features.histogram import distinct_colours
from scripts.benchmark.looks import Judge
from scripts.benchmark.measuring import Figure, race
from scripts.benchmark.palette import icons
from scripts.data import held_out, mosaic, pngs

SHARES = (0.7, 0.4, 0.2)  # Of a file's size at the default settings.
PSNR_DROPS = (2, 6)  # From its PSNR at those.
QUALITIES = (80, 70, 50)
_COLOURS = (256, 128, 64, 32, 16, 8, 4, 2)
_SCREEN_COLOURS = (256, 128, 96, 64, 48, 32, 24, 16, 12, 8, 6, 4, 3, 2)
_DITHERS, _SCREEN_DITHERS = (0.6, 0.3, 0.9, 0), (0, 0.6)
_LOSSES = range(0, 101, 10)
_BEHIND = 4  # In points of the score, or percent of the bytes.
_PLOT_SHARES = (0.1, 0.14, 0.2, 0.28, 0.4, 0.55, 0.7, 1, 1.3, 1.7)


class Point(NamedTuple):
    size: int
    score: float
    psnr: float


class Grid:
    """One picture over a grid of settings, less those beyond ones that are clearly behind."""

    def __init__(self, path: Path) -> None:
        self._encoder = StillEncoder(imgseg.read_image(path), PaletteOptions(), "png")
        self._fit, self.points = cache(self._encoder.fit), {}
        self._meter = QualityMeter(*_decoded(path.read_bytes()))
        screen = path.parent.name == "screens"
        self._colours = _SCREEN_COLOURS if screen else _COLOURS
        self._dithers = _SCREEN_DITHERS if screen else _DITHERS

    def at(self, k: int, loss: float, dither: float | None) -> Point:
        if (setting := EncoderSetting(k, loss, dither)) not in self.points:
            picture = self._encoder.remap(self._fit(k), setting)
            data, psnr = self._encoder.encode(picture), self._encoder.psnr(picture)
            self.points[setting] = Point(len(data), self.score(data), min(psnr, 99))
        return self.points[setting]

    def score(self, file: bytes) -> float:
        """The SSIMULACRA2 of a file as Pillow decodes it."""
        return self._meter.score(*_decoded(file))

    def best_score(self, budget: int) -> float:
        """NaN if nothing fits."""
        return self._best(self._dithers, _LOSSES, lambda p: p.size <= budget, lambda p: p.score)

    def least_size(self, psnr: float = 0, score: float = -np.inf) -> float:
        """NaN if nothing reaches both."""
        in_percent = self._best(
            (0,) if psnr else self._dithers,
            _LOSSES[::-1],
            lambda p: p.psnr >= psnr and p.score >= score,
            lambda p: -100 * np.log(p.size),
        )
        return np.exp(-in_percent / 100)

    def _best(self, dithers: tuple, losses: range, meets: Callable, merit: Callable) -> float:
        """For each dither, the colours go outwards from the best so far until they fall behind."""
        best, first, place = -np.inf, 0, len(losses) // 2
        for dither in dithers:
            start, start_place = first, place
            for rows in (range(start, len(self._colours)), range(start - 1, -1, -1)):
                at = start_place
                for row in rows:
                    line = partial(self.at, self._colours[row], dither=dither)
                    at = _first_to_meet(
                        lambda at, line=line: meets(line(losses[at])), at, len(losses)
                    )
                    if at == len(losses):
                        continue
                    value = merit(line(losses[at]))
                    if value > best:
                        best, first, place = value, row, at
                    if value < best - _BEHIND:
                        break
        return max((merit(each) for each in self.points.values() if meets(each)), default=np.nan)


def _first_to_meet(meets: Callable[[int], bool], at: int, count: int) -> int:
    """By walking from `at`. It is `count` if none does."""
    at = min(at, count - 1)
    while at < count and not meets(at):
        at += 1
    while 0 < at < count and meets(at - 1):
        at -= 1
    return at


def _decoded(file: bytes) -> tuple[np.ndarray, np.ndarray]:
    found = distinct_colours(np.asarray(PIL.Image.open(io.BytesIO(file)).convert("RGBA")))
    return found.colours, found.rows


def picture_sets() -> dict[str, list[Path]]:
    """Samples of the held-out pictures. A grid over a large screenshot would take many minutes."""
    return {
        "sprites": held_out(pngs("sprites"))[::2],
        "icons": held_out(icons("oxygen/base/256x256"))[::40],
        "photos": held_out(pngs("photos")),
        "kodak": held_out(pngs("kodak"))[::4],
        "screens": held_out(pngs("screens"))[:1],
    }


def measure() -> Iterator[Figure]:
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name, paths in picture_sets().items():
            yield from figures(name, list(pool.map(contest, paths)))
        curves = np.array(list(pool.map(curve, held_out(pngs("photos")))))
    yield from curve_figures(curves)


def measure_speed() -> Iterator[Figure]:
    for name, paths in (
        ("Kodak", held_out(pngs("kodak"))[::4]),
        ("Screens", held_out(pngs("screens"))),
        ("The mosaic", [mosaic()]),
    ):
        images = [imgseg.read_image(path) for path in paths]
        budgets = [int(0.4 * len(imgseg.compress(image))) for image in images]
        imgseg.compress(images[0].pixels[:200, :200], max_bytes=2000)  # Loads every kernel.
        plain, by_size, by_psnr, by_quality = race(
            partial(_compress_all, images, [{}] * len(images)),
            partial(_compress_all, images, [{"max_bytes": budget} for budget in budgets]),
            partial(_compress_all, images, [{"min_psnr": 32}] * len(images)),
            partial(_compress_all, images, [{"quality": 60}] * len(images)),
            rounds=1,
        )
        for limit, seconds, bar in (
            ("max_bytes", by_size, 6),
            ("min_psnr", by_psnr, 6),
            ("quality", by_quality, None),
        ):
            shown = f"{{:.1f}}× ({seconds / len(images):.1f} s a file)"
            yield Figure(f"{name}, {limit}, time over no limit", seconds / plain, shown, None, bar)


class Contest(NamedTuple):
    """How the search did on one picture, for each limit. NaN marks a limit out of reach."""

    gains: list[float]  # For each share, our score less the grid's best.
    psnr_sizes: list[float]  # For each drop, our bytes over the grid's fewest.
    quality_sizes: list[float]  # The same for each quality.
    overshoots: list[float]  # For each quality, how far our score is above it.


def contest(path: Path) -> Contest:
    grid, image, result = Grid(path), imgseg.read_image(path), Contest([], [], [], [])
    default = grid.at(256, 30, None)
    for budget in (int(share * default.size) for share in SHARES):
        best = grid.best_score(budget)
        ours = np.nan if np.isnan(best) else grid.score(imgseg.compress(image, max_bytes=budget))
        result.gains.append(ours - best)
    for psnr in (min(default.psnr, 50) - drop for drop in PSNR_DROPS):
        result.psnr_sizes.append(len(imgseg.compress(image, min_psnr=psnr)) / grid.least_size(psnr))
    for quality in QUALITIES:
        least = grid.least_size(score=quality)
        file = None if np.isnan(least) else imgseg.compress(image, quality=quality)
        result.quality_sizes.append(len(file) / least if file else np.nan)
        result.overshoots.append(grid.score(file) - quality if file else np.nan)
    return result


def figures(name: str, contests: list[Contest]) -> Iterator[Figure]:
    gains, psnr_sizes, quality_sizes, overshoots = map(np.array, zip(*contests, strict=True))
    name = f"{name} ({len(contests)})"
    for share, gaps in zip(SHARES, gains.T, strict=True):
        if not np.isnan(gaps).all():
            work = f"{name} at {share:.0%}, SSIMULACRA2 over the grid's:"
            yield Figure(f"{work} mean", np.nanmean(gaps), "{:+.1f}", -1)
            yield Figure(f"{work} worst file", np.nanmin(gaps), "{:+.1f}", -4)
    for limit, ratios, bar in (("min_psnr", psnr_sizes, 1.03), ("quality", quality_sizes, 1.05)):
        work = f"{name}, {limit}, bytes over the grid's: worst"
        yield Figure(
            work, np.nanmax(ratios), f"{{:.3f}}× (mean {np.nanmean(ratios):.3f}×)", None, bar
        )
    work = f"{name}, quality, score over the target:"
    yield Figure(f"{work} least", np.nanmin(overshoots), "{:+.2f}", -0.5)
    yield Figure(f"{work} median", np.nanmedian(overshoots), "{:+.2f}", None, 2)


def curve(path: Path) -> list[tuple[float, float, float]]:
    """For each budget: its bits a pixel, our score, and the best of pngquant's that fit."""
    original, image = path.read_bytes(), imgseg.read_image(path)
    judge, default, rows = Judge(original), len(imgseg.compress(image)), []

    @cache
    def pngquant(k: int, *flags: str) -> bytes:
        return subprocess.check_output(["pngquant", *flags, str(k), "-"], input=original)

    for budget in (int(share * default) for share in _PLOT_SHARES):
        scores = []
        for flags in ((), ("--nofs",)):
            too_large = partial(lambda k, *more: len(pngquant(k, *flags)) > budget)  # noqa: B023
            k = bisect_left(range(2, 257), True, key=too_large) + 1
            scores += [judge.score(pngquant(k, *flags))] if k >= 2 else []
        ours = judge.score(imgseg.compress(image, max_bytes=budget))
        rows.append((8 * budget / (image.width * image.height), ours, max(scores, default=np.nan)))
    return rows


def curve_figures(curves: np.ndarray) -> Iterator[Figure]:
    for share in SHARES:
        _, ours, theirs = curves[:, _PLOT_SHARES.index(share)].T
        shown = f"{{:+.1f}} (pngquant {np.nanmean(theirs):.1f})"
        work = f"photos at {share:.0%}, SSIMULACRA2 over pngquant's best"
        yield Figure(work, np.nanmean(ours - theirs), shown, 30)
    fall = max(-np.diff(curves[..., 1]).min(), 0)
    yield Figure("photos, the most that a larger budget loses", fall, "{:.1f}", None, 1)


def plot(curves: np.ndarray) -> Plot:
    figure = Plot(figsize=(7, 4), layout="constrained")
    axes, (bits, ours, theirs) = figure.subplots(), curves.mean(axis=0).T
    axes.plot(bits, ours, "o-", label="imgseg compress --max-bytes")
    axes.plot(bits, theirs, "s-", label="pngquant, best colours and dither that fit")
    axes.set(
        xlabel="Budget in bits a pixel", ylabel="SSIMULACRA2, mean of 4 photos", xlim=(0, None)
    )
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    return figure


def _compress_all(images: list[imgseg.Image], options: list[dict[str, float]]) -> None:
    for image, limit in zip(images, options, strict=True):
        imgseg.compress(image, **limit)


if __name__ == "__main__":
    drawn = plot(np.array([curve(path) for path in held_out(pngs("photos"))]))
    drawn.savefig("docs/palette-budgets.png", dpi=110)
