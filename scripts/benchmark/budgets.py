"""Palette compression within a limit, against a grid of its own settings and against pngquant."""

import subprocess
from bisect import bisect_left
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure as Plot

import imgseg
from imgseg.compression.palette.encoder import StillEncoder
from imgseg.compression.palette.options import PaletteOptions
from scripts.benchmark.looks import Judge
from scripts.benchmark.measuring import Figure, race
from scripts.data import mosaic, pngs

SHARES = (0.7, 0.4, 0.2)  # Of a file's size at the default settings.
PSNR_DROPS = (2, 6)  # From its PSNR at those.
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
        self._encoder.fit = cache(self._encoder.fit)
        self._judge, self.points = Judge(path.read_bytes()), {}
        screen = path.parent.name == "screens"
        self._colours = _SCREEN_COLOURS if screen else _COLOURS
        self._dithers = _SCREEN_DITHERS if screen else _DITHERS

    def at(self, k: int, loss: float, dither: float | None) -> Point:
        if (key := (k, loss, dither)) not in self.points:
            data, psnr, *_ = self._encoder.encode_at(*key)
            self.points[key] = Point(len(data), self._judge.score(data), min(psnr, 99))
        return self.points[key]

    def best_score(self, budget: int) -> float | None:
        """None if nothing fits."""
        return self._best(self._dithers, _LOSSES, lambda p: p.size <= budget, lambda p: p.score)

    def least_size(self, psnr: float) -> float:
        in_percent = self._best(
            (0,), _LOSSES[::-1], lambda p: p.psnr >= psnr, lambda p: -100 * np.log(p.size)
        )
        return round(np.exp(-in_percent / 100))

    def _best(
        self, dithers: tuple, losses: range, meets: Callable, merit: Callable
    ) -> float | None:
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
        return max((merit(each) for each in self.points.values() if meets(each)), default=None)


def _first_to_meet(meets: Callable[[int], bool], at: int, count: int) -> int:
    """By walking from `at`. It is `count` if none does."""
    at = min(at, count - 1)
    while at < count and not meets(at):
        at += 1
    while 0 < at < count and meets(at - 1):
        at -= 1
    return at


def measure() -> Iterator[Figure]:
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name in ("kodak", "photos", "screens"):
            yield from figures(name, list(pool.map(_contest, pngs(name))))
        curves = np.array(list(pool.map(curve, pngs("photos"))))
    yield from curve_figures(curves)


def measure_speed() -> Iterator[Figure]:
    for name, paths in (
        ("Kodak", pngs("kodak")[::8]),
        ("Screens", pngs("screens")[1:3]),
        ("The mosaic", [mosaic()]),
    ):
        images = [imgseg.read_image(path) for path in paths]
        budgets = [int(0.4 * len(imgseg.compress(image))) for image in images]
        imgseg.compress(images[0].pixels[:200, :200], max_bytes=2000)  # Loads every kernel.
        plain, by_size, by_psnr = race(
            partial(_compress_all, images, [{}] * len(images)),
            partial(_compress_all, images, [{"max_bytes": budget} for budget in budgets]),
            partial(_compress_all, images, [{"min_psnr": 32}] * len(images)),
            rounds=1,
        )
        for limit, seconds in (("max_bytes", by_size), ("min_psnr", by_psnr)):
            shown = f"{{:.1f}}× ({seconds / len(images):.1f} s a file)"
            yield Figure(f"{name}, {limit}, time over no limit", seconds / plain, shown, None, 6)


def figures(name: str, contests: list[list[tuple[float, float]]]) -> Iterator[Figure]:
    """Each contest holds our result and the grid's for every share, and then for every drop."""
    results = np.array(contests, float).transpose(1, 2, 0)
    for share, (ours, grid) in zip(SHARES, results, strict=False):
        gaps, work = (
            (ours - grid)[~np.isnan(grid)],
            f"{name} at {share:.0%}, SSIMULACRA2 over the grid's:",
        )
        shown = f"{{:+.1f}} ({ours[~np.isnan(grid)].mean():.1f}, {len(gaps)} files)"
        yield Figure(f"{work} mean", gaps.mean(), shown, -1)
        yield Figure(f"{work} worst file", gaps.min(), "{:+.1f}", -4)
    ratios = results[len(SHARES) :, 0] / results[len(SHARES) :, 1]
    shown = f"{{:.3f}}× (mean {ratios.mean():.3f}×)"
    yield Figure(f"{name}, min_psnr, bytes over the grid's: worst", ratios.max(), shown, None, 1.03)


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
        xlabel="Budget in bits a pixel", ylabel="SSIMULACRA2, mean of 8 photos", xlim=(0, None)
    )
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    return figure


def limits(grid: Grid) -> list[dict[str, float]]:
    default = grid.at(256, 30, None)
    sizes = [{"max_bytes": int(share * default.size)} for share in SHARES]
    return sizes + [{"min_psnr": min(default.psnr, 50) - drop} for drop in PSNR_DROPS]


def _contest(path: Path) -> list[tuple[float, float]]:
    grid, image, judge = Grid(path), imgseg.read_image(path), Judge(path.read_bytes())
    results = []
    for limit in limits(grid):
        if "min_psnr" in limit:
            results.append(
                (len(imgseg.compress(image, **limit)), grid.least_size(limit["min_psnr"]))
            )
        elif (best := grid.best_score(limit["max_bytes"])) is None:
            results.append((np.nan, np.nan))
        else:
            results.append((judge.score(imgseg.compress(image, **limit)), best))
    return results


def _compress_all(images: list[imgseg.Image], options: list[dict[str, float]]) -> None:
    for image, limit in zip(images, options, strict=True):
        imgseg.compress(image, **limit)


if __name__ == "__main__":
    drawn = plot(np.array([curve(path) for path in pngs("photos")]))
    drawn.savefig("docs/palette-budgets.png", dpi=110)
