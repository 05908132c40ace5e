"""Whole processes: start-up, memory, and growth with the size of the picture."""

import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import PIL.Image

from scripts.benchmark.figures import (
    SYNTHETIC,
    TUNED,
    Figure,
    Files,
    at_most,
    bars,
)
from scripts.benchmark.measuring import IMGSEG, Cost, race_commands, run
from scripts.data import mosaic, rgb

_ASTRONAUT = Path(__file__).parents[2] / "images" / "astronaut.png"
_TRIVIAL = "import numba\n@numba.njit(cache=True)\ndef add(x): return x + 1\nadd(1)\n"
_BARE = ("--export", "none", "--no-silhouette")
_WORKS = {
    "`qtd`": ("segment", "-m", "qtd", "-t", "16", *_BARE),
    "`kmeans`": ("segment", "-m", "kmeans", *_BARE),
    "`merge`": ("segment", *_BARE),
    "`merge --linkage ward`": ("segment", "--linkage", "ward", *_BARE),
    "`compress`": ("compress", "-o", "out.png"),
    "`compress -m qtd`": ("compress", "-m", "qtd", "--max-error", "2", "-o", "out.qtd"),
}
_MEMORY_FLOORS = {"`qtd`": 15, "`kmeans`": 25, "`merge`": 100, "`merge --linkage ward`": 100}
_ONE = Files(1, TUNED)


def measure() -> Iterator[Figure]:
    Path("trivial.py").write_text(_TRIVIAL)
    trivial, segment = (sys.executable, "trivial.py"), (*IMGSEG, "segment", _ASTRONAUT, "-d", "out")
    race_commands(trivial, segment, rounds=1)
    peer, main_help, segment_help, later = race_commands(
        trivial, (*IMGSEG, "--help"), (*IMGSEG, "segment", "--help"), segment, rounds=7
    )
    first = run(*segment, NUMBA_CACHE_DIR=str(Path("cold").resolve()))
    for name, cost, files, floor, goal in (
        ("`--help`", main_help, Files(0, "no data"), at_most(0.25), None),
        ("`segment --help`", segment_help, Files(0, "no data"), at_most(0.38), at_most(0.25)),
        ("`segment` on a 512×512 photo", later, _ONE, at_most(1.5), None),
        ("The first such run, which compiles", first, _ONE, at_most(20), None),
    ):
        work, shown = f"{name}: time against a trivial kernel", f"{{:.2f}}× ({cost.seconds:.2f} s)"
        yield Figure(work, cost.seconds / peer.seconds, shown, files, floor, goal)
    for name, floor in _MEMORY_FLOORS.items():
        cost = _over_idle(name, mosaic())
        work, shown = f"{name} on the mosaic: bytes a pixel", f"{{:.1f}} (in {cost.seconds:.1f} s)"
        yield Figure(work, cost.memory / 12e6, shown, _ONE, at_most(floor))
    sweep = (*IMGSEG, "compare", mosaic(), "--no-silhouette")
    many, few, one = race_commands(
        sweep, (*sweep, "-t", "1%,48%"), (*IMGSEG, *_WORKS["`qtd`"], mosaic())
    )
    work = "`compare`, 12 thresholds on the mosaic: time against one `segment -m qtd`"
    shown = f"{{:.2f}}× ({many.seconds:.1f} s)"
    yield Figure(work, many.seconds / one.seconds, shown, _ONE, at_most(3))
    work = "The same: memory against 2 thresholds"
    yield Figure(work, many.memory / few.memory, "{:.2f}×", _ONE, at_most(1.1))


def measure_scaling() -> Iterator[Figure]:
    pixels = rgb(mosaic())
    # Mirrored copies, so that the larger picture is as detailed as the smaller.
    large = np.pad(pixels, ((0, 7000), (0, 8000), (0, 0)), "symmetric")
    noise = np.random.default_rng(0).integers(0, 256, pixels.shape, np.uint8)
    for name, content in (("12", pixels), ("120", large), ("noise", noise)):
        PIL.Image.fromarray(content).save(f"{name}.png", compress_level=1)
    del large
    for name in _WORKS:
        small = _over_idle(name, Path("12.png"), rounds=3)
        big, noisy = _over_idle(name, Path("120.png")), _over_idle(name, Path("noise.png"))
        work, shown = f"{name}, 120 against 12 megapixels", f"{{:.2f}}× ({big.seconds:.0f} s)"
        limits = bars(at_most(1.3), at_most(1.63) if "ward" in name else None)
        growth = big.seconds / small.seconds / 10
        yield Figure(f"{work}: time a pixel", growth, shown, _ONE, *limits)
        growth = big.memory / small.memory / 10
        yield Figure(f"{work}: memory a pixel", growth, "{:.2f}×", _ONE, at_most(1.3))
        shown = f"{{:.1f}} s, {noisy.memory / 12e6:.0f} bytes a pixel"
        yield Figure(f"{name}, 12 megapixels of noise", noisy.seconds, shown, Files(1, SYNTHETIC))


def _over_idle(name: str, path: Path, rounds: int = 1) -> Cost:
    """Return the cost of a command, less what it takes on a tiny picture."""
    idle = _idle(name)
    [busy] = race_commands((*IMGSEG, *_WORKS[name], path), rounds=rounds)
    return Cost(*np.subtract(busy, idle))


@cache
def _idle(name: str) -> Cost:
    """Return the cost on a tiny picture, after a larger one has had all the kernels compiled."""
    PIL.Image.open(_ASTRONAUT).resize((64, 64)).save("tiny.png")
    PIL.Image.open(_ASTRONAUT).resize((1536, 1536)).save("larger.png", compress_level=1)
    run(*IMGSEG, *_WORKS[name], "larger.png")
    return race_commands((*IMGSEG, *_WORKS[name], "tiny.png"))[0]
