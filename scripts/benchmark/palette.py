"""Palette compression against pngquant, default against default."""

import io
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
from ssimulacra2 import compute_ssimulacra2

import imgseg
from scripts.benchmark.measuring import IMGSEG, Figure, race_commands
from scripts.data import mosaic, pngs

_ICONS = Path("/usr/share/icons/oxygen/base/256x256")
_LIGHT_GREY = (220, 220, 220, 255)
_PSNR_CAP = 55


def measure() -> Iterator[Figure]:
    icons = [path for path in sorted(_ICONS.rglob("*.png")) if not path.is_symlink()]
    sets = [
        (name, pngs(name), 256, bar)
        for name, bar in (("kodak", 0.7), ("photos", 0.7), ("screens", 0.9))
    ]
    sets.append((f"{len(icons)} Oxygen icons", icons, 256, 0.85))
    sets += [(name, pngs(name), k, None) for k in (64, 16) for name in ("kodak", "photos")]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name, paths, k, bar in sets:
            ratio, optimised, score, psnr, gain, psnr_gain = _totals(
                list(pool.map(partial(_contest, k), paths))
            )
            work, shown = f"{name}, {k} colours:", f"{{:.3f}}× ({optimised:.3f}× after oxipng)"
            if bar is None:
                shown += f"; SSIMULACRA2 {gain:+.1f}; PSNR {psnr_gain:+.1f} dB"
            yield Figure(f"{work} bytes", ratio, shown, None, bar)
            if bar is not None:
                yield Figure(f"{work} SSIMULACRA2", gain, f"{{:+.2f}} ({score:.1f})", 0)
                yield Figure(f"{work} PSNR", psnr_gain, f"{{:+.2f}} dB ({psnr:.1f})", -2)


def measure_speed() -> Iterator[Figure]:
    Path("kodak").mkdir()
    kodak = [shutil.copy(path, "kodak") for path in pngs("kodak")]
    PIL.Image.open(mosaic()).save("mosaic.png")
    PIL.Image.open(kodak[0]).resize((64, 64)).save("tiny.png")
    [idle] = race_commands((*IMGSEG, "compress", "tiny.png", "-d", "out"))
    for work, paths, bar in (
        ("One Kodak file", kodak[:1], None),
        ("All 24", kodak, 1),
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


def _totals(results: list[list[float]]) -> tuple[float, ...]:
    ours, theirs, optimised, score, psnr, their_score, their_psnr = np.mean(results, axis=0)
    return ours / theirs, ours / optimised, score, psnr, score - their_score, psnr - their_psnr


def _contest(k: int, path: Path) -> list[float]:
    original = path.read_bytes()
    ours = imgseg.compress(imgseg.read_image(original), k)
    theirs = subprocess.check_output(["pngquant", str(k), "-"], input=original)
    optimised = oxipng.optimize_from_memory(theirs)
    return [
        *map(len, (ours, theirs, optimised)),
        *_quality(original, ours),
        *_quality(original, theirs),
    ]


def _quality(original: bytes, result: bytes) -> tuple[float, float]:
    """SSIMULACRA2 and PSNR, over light grey."""
    files, arrays = [io.BytesIO(), io.BytesIO()], []
    for data, file in zip((original, result), files, strict=True):
        picture = PIL.Image.open(io.BytesIO(data)).convert("RGBA")
        backdrop = PIL.Image.new("RGBA", picture.size, _LIGHT_GREY)
        flat = PIL.Image.alpha_composite(backdrop, picture).convert("RGB")
        flat.save(file, "bmp")
        arrays.append(np.asarray(flat, np.float32))
    error = np.square(arrays[0] - arrays[1]).mean(dtype=float)
    psnr = min(10 * np.log10(255**2 / error), _PSNR_CAP) if error else _PSNR_CAP
    return compute_ssimulacra2(*files), psnr
