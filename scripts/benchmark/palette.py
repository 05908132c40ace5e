"""Palette compression against pngquant, default against default."""

import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import oxipng
import PIL.Image

import imgseg
from imgseg.compression.palette.damage import DamageCheck
from scripts.benchmark.looks import Judge
from scripts.benchmark.measuring import IMGSEG, Figure, race, race_commands
from scripts.benchmark.web_assets import draw_web_assets
from scripts.data import mosaic, pngs

_ICONS = Path("/usr/share/icons")
_WEB_BAR = 0.88


def measure() -> Iterator[Figure]:
    sets = [("kodak", pngs("kodak"), 256, 0.7), ("photos", pngs("photos"), 256, 0.7)]
    sets += [(name, paths, 256, _WEB_BAR) for name, paths in web_sets().items()]
    sets.append(("Oxygen icons", icons("oxygen/base/256x256"), 256, 0.85))
    sets += [(name, pngs(name), k, None) for k in (64, 16) for name in ("kodak", "photos")]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name, paths, k, bar in sets:
            yield from figures(name, k, bar, list(pool.map(partial(contest, k), paths)))


def web_sets() -> dict[str, list[Path]]:
    return {
        "screens": pngs("screens"),
        **draw_web_assets(Path.cwd()),
        "sprites": pngs("sprites"),
        "Adwaita icons": icons("Adwaita/512x512")[::3],
        "small Oxygen icons": icons("oxygen/base/64x64")[::10],
    }


def icons(folder: str) -> list[Path]:
    return [path for path in sorted((_ICONS / folder).rglob("*.png")) if not path.is_symlink()]


def figures(name: str, k: int, bar: float | None, contests: list[list[float]]) -> Iterator[Figure]:
    ours, theirs, optimised, psnr_gain, score, *gains = np.mean(contests, axis=0)
    work, barred = f"{name} ({len(contests)}), {k} colours:", bar is not None
    yield Figure(f"{work} bytes", ours / theirs, "{:.3f}×", None, bar)
    yield Figure(f"{work} bytes after oxipng", ours / optimised, "{:.3f}×", None, 1)
    shown = f"{{:+.2f}} (black, grey, white: {', '.join(f'{g:+.2f}' for g in gains)}; {score:.1f})"
    yield Figure(f"{work} SSIMULACRA2", min(gains), shown, 0)
    yield Figure(f"{work} PSNR", psnr_gain, "{:+.2f} dB", -2 if barred else None)


def measure_speed() -> Iterator[Figure]:
    Path("kodak").mkdir()
    kodak = [shutil.copy(path, "kodak") for path in pngs("kodak")]
    PIL.Image.open(mosaic()).save("mosaic.png")
    PIL.Image.open(kodak[0]).resize((64, 64)).save("tiny.png")
    [idle] = race_commands((*IMGSEG, "compress", "tiny.png", "-d", "out"))
    for work, paths, bar in (
        ("One Kodak file", kodak[:1], 2.8),
        ("All 24", kodak, 0.5),
        ("The mosaic", ["mosaic.png"], 0.75),
    ):
        ours, theirs = race_commands(
            (*IMGSEG, "compress", *paths, "-d", "out"), ("pngquant", "-f", *paths)
        )
        shown = f"{{:.2f}}× ({ours.seconds:.1f} s)"
        yield Figure(
            f"{work}, whole process, time", ours.seconds / theirs.seconds, shown, None, bar
        )
    yield Figure(
        "The mosaic, memory over idle",
        (ours.memory - idle.memory) / 12e6,
        "{:.1f} bytes a pixel",
        None,
        40,
    )
    ratio = Path("out/mosaic.png").stat().st_size / Path("mosaic-fs8.png").stat().st_size
    yield Figure("The mosaic, bytes", ratio, "{:.3f}×")
    yield safety_net_share(pngs("kodak")[0])


def safety_net_share(path: Path) -> Figure:
    pixels = np.asarray(PIL.Image.open(path))
    check, whole = race(
        lambda: DamageCheck(256, 0).compare(pixels, pixels), lambda: imgseg.compress(pixels)
    )
    return Figure(
        "One Kodak file, the safety net's share of time", check / whole, "{:.1%}", None, 0.05
    )


def contest(k: int, path: Path) -> list[float]:
    original = path.read_bytes()
    ours = imgseg.compress(imgseg.read_image(original), k)
    theirs = subprocess.check_output(["pngquant", str(k), "-"], input=original)
    sizes = map(len, (ours, theirs, oxipng.optimize_from_memory(theirs)))
    judge = Judge(original)
    scores = judge.scores(ours)
    gains = scores - judge.scores(theirs)
    return [*sizes, judge.psnr(ours) - judge.psnr(theirs), scores.mean(), *gains]
