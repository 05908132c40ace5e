"""Palette compression within a limit, against a grid of its own settings and against pngquant.

The pictures come from the held-out half of each set. Only the screenshot has been used for tuning.
"""

import io
import subprocess
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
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
from scripts.benchmark.figures import (
    HELD_OUT,
    PARTLY,
    TUNED,
    Figure,
    Files,
    at_least,
    at_most,
    bars,
    listed,
    lowest,
)
from scripts.benchmark.looks import Judge
from scripts.benchmark.measuring import process_pool, race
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
# These are the floors of the cases that miss their goals, by set and share of the bytes or by set.
_MEAN_FLOORS = {("`photos`", 0.4): -1.6, ("`screens`", 0.4): -3.5, ("`screens`", 0.2): -3.9}
_WORST_FLOORS = {("`photos`", 0.4): -4.3, ("`photos`", 0.2): -6.1}
_PSNR_FLOORS = {
    "`photos`": at_most(1.17),
    "Oxygen icons": at_most(1.07),
    "`screens`": at_most(1.08),
}
_QUALITY_FLOORS = {"`photos`": at_most(1.06), "`screens`": at_most(1.12)}
_OVERSHOOT_FLOORS = {"`screens`": at_most(8)}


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
        "`kodak`": held_out(pngs("kodak"))[::4],
        "`photos`": held_out(pngs("photos")),
        "Oxygen icons": held_out(icons("oxygen/base/256x256"))[::40],
        "`sprites`": held_out(pngs("sprites"))[::2],
        "`screens`": held_out(pngs("screens"))[:1],
    }


def measure() -> Iterator[Figure]:
    with process_pool() as pool:
        yield from curve_figures(np.array(list(pool.map(curve, held_out(pngs("photos"))))))
        contests = {name: list(pool.map(contest, paths)) for name, paths in picture_sets().items()}
    yield from budget_figures(contests)
    yield from target_figures(contests)


def measure_speed() -> Iterator[Figure]:
    for name, paths, tuning in (
        ("`kodak`", held_out(pngs("kodak"))[::4], HELD_OUT),
        ("`screens`", held_out(pngs("screens")), PARTLY),
        ("The mosaic", [mosaic()], TUNED),
    ):
        images = [imgseg.read_image(path) for path in paths]
        budgets = [int(0.4 * len(imgseg.compress(image))) for image in images]
        for limit in ({"max_bytes": 2000}, {"min_psnr": 32}, {"quality": 60}):
            imgseg.compress(images[0].pixels[:256, :256], **limit)  # This loads the kernels.
        plain, by_size, by_psnr, by_quality = race(
            partial(_compress_all, images, [{}] * len(images)),
            partial(_compress_all, images, [{"max_bytes": budget} for budget in budgets]),
            partial(_compress_all, images, [{"min_psnr": 32}] * len(images)),
            partial(_compress_all, images, [{"quality": 60}] * len(images)),
            rounds=1,
        )
        size_bars = bars(at_most(6), at_most(6.4) if name == "`screens`" else None)
        for flag, seconds, limits in (
            ("`--max-bytes` at 40%", by_size, size_bars),
            ("`--min-psnr 32`", by_psnr, [at_most(6)]),
            ("`--quality 60`", by_quality, []),
        ):
            work = f"{name}, {flag}: time against no limit"
            shown = f"{{:.1f}}× ({seconds / len(images):.1f} s a file)"
            yield Figure(work, seconds / plain, shown, Files(len(paths), tuning), *limits)


class Contest(NamedTuple):
    """How the search did on one picture, at each limit that some setting of the grid meets."""

    gains: dict[float, float]  # By share, our score less the grid's best.
    psnr_sizes: list[float]  # For each drop, our bytes over the grid's fewest.
    quality_sizes: list[float]  # The same for each quality.
    overshoots: list[float]  # For each quality, how far our score is above it.


def contest(path: Path) -> Contest:
    grid, image, result = Grid(path), imgseg.read_image(path), Contest({}, [], [], [])
    default = grid.at(256, 30, None)
    for share in SHARES:
        budget = int(share * default.size)
        if not np.isnan(best := grid.best_score(budget)):
            result.gains[share] = grid.score(imgseg.compress(image, max_bytes=budget)) - best
    for psnr in (min(default.psnr, 50) - drop for drop in PSNR_DROPS):
        if not np.isnan(least := grid.least_size(psnr)):
            result.psnr_sizes.append(len(imgseg.compress(image, min_psnr=psnr)) / least)
    for quality in QUALITIES:
        if not np.isnan(least := grid.least_size(score=quality)):
            file = imgseg.compress(image, quality=quality)
            result.quality_sizes.append(len(file) / least)
            result.overshoots.append(grid.score(file) - quality)
    return result


def budget_figures(contests: dict[str, list[Contest]]) -> Iterator[Figure]:
    """Compare `--max-bytes` with the grid. Cases that meet their goal share a row."""
    gains = {
        (name, share): found
        for name, files in contests.items()
        for share in SHARES
        if (found := [each.gains[share] for each in files if share in each.gains])
    }
    for name, results in contests.items():
        by_floor = defaultdict(list)
        for share in (share for share in SHARES if (name, share) in gains):
            by_floor[_MEAN_FLOORS.get((name, share))].append(share)
        for floor, shares in by_floor.items():
            means = [np.mean(gains[name, share]) for share in shares]
            work = f"{name} at {listed(shares, '.0%')}: mean score over the grid's best"
            limits = bars(at_least(-1), None if floor is None else at_least(floor))
            files = _files(name, len(results))
            yield Figure(work, np.min(means), listed(means, "+.1f"), files, *limits)
    others = {}
    for (name, share), values in gains.items():
        case, files = f"{name} at {share:.0%}", _files(name, len(values))
        if (floor := _WORST_FLOORS.get((name, share))) is None:
            others[case] = np.min(values)
        else:
            work = f"{case}: the worst file's score over the grid's best"
            yield Figure(work, np.min(values), "{:+.1f}", files, at_least(floor), at_least(-4))
    (case, value), files = lowest(others), Files(sum(map(len, contests.values())), PARTLY)
    work = "Every other set and budget: the worst file's score over the grid's best"
    yield Figure(work, value, f"{{:+.1f}} ({case})", files, at_least(-4))


def target_figures(contests: dict[str, list[Contest]]) -> Iterator[Figure]:
    """Compare `--min-psnr` and `--quality` with the grid."""
    all_overshoots = []
    for name, results in contests.items():
        files = _files(name, len(results))
        _, *columns = zip(*results, strict=True)
        psnr_sizes, quality_sizes, overshoots = map(np.concatenate, columns)
        for flag, ratios, limits in (
            ("--min-psnr", psnr_sizes, bars(at_most(1.03), _PSNR_FLOORS.get(name))),
            ("--quality", quality_sizes, bars(at_most(1.05), _QUALITY_FLOORS.get(name))),
        ):
            work = f"{name}, `{flag}`: bytes against the grid's fewest, at worst"
            yield Figure(
                work, ratios.max(), f"{{:.3f}}× (mean {ratios.mean():.3f}×)", files, *limits
            )
        work = f"{name}, `--quality`: median score over the target"
        limits = bars(at_most(2), _OVERSHOOT_FLOORS.get(name))
        yield Figure(work, np.median(overshoots), "{:+.1f}", files, *limits)
        all_overshoots.extend(overshoots)
    work = "Every set, `--quality`: least score over the target"
    files = Files(sum(map(len, contests.values())), PARTLY)
    yield Figure(work, np.min(all_overshoots), "{:+.2f}", files, at_least(-0.5))


def _files(name: str, count: int) -> Files:
    """The ladder with little loss was added after the search had failed on the screenshot."""
    return Files(count, TUNED if name == "`screens`" else HELD_OUT)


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
        points = curves[:, _PLOT_SHARES.index(share)]
        _, ours, theirs = points[~np.isnan(points[:, 2])].T  # pngquant may have nothing that fits.
        work = f"`photos` at {share:.0%}: score over pngquant's best"
        shown = f"{{:+.1f}} ({ours.mean():.1f} against {theirs.mean():.1f})"
        limits = bars(at_least(30), at_least(23.5) if share == 0.7 else None)
        yield Figure(work, np.mean(ours - theirs), shown, Files(len(ours), HELD_OUT), *limits)
    fall = np.maximum(-np.diff(curves[..., 1]).min(), 0)
    work = "`photos`, ten budgets from 10% to 170%: the most score that a larger budget loses"
    yield Figure(work, fall, "{:.1f}", Files(len(curves), HELD_OUT), at_most(1))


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
