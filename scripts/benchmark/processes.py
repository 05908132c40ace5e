"""Whole processes: start-up, memory, and growth with the size of the picture."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import PIL.Image

from scripts.benchmark.measuring import IMGSEG, Cost, Figure, race_commands, run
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
_MEMORY_BARS = {"`qtd`": 15, "`kmeans`": 25, "`merge`": 100, "`merge --linkage ward`": 100}


def measure() -> Iterator[Figure]:
    Path("trivial.py").write_text(_TRIVIAL)
    trivial, segment = (sys.executable, "trivial.py"), (*IMGSEG, "segment", _ASTRONAUT, "-d", "out")
    race_commands(trivial, segment, rounds=1)
    before, helping, warm = race_commands(trivial, (*IMGSEG, "--help"), segment, rounds=7)
    first = run(*segment, NUMBA_CACHE_DIR="cold")
    for work, cost, bar in (
        ("`--help`", helping, 0.25),
        ("`segment`, 512×512", warm, 1.5),
        ("The first run", first, 20),
    ):
        shown = f"{{:.2f}}× ({cost.seconds:.2f} s)"
        yield Figure(
            f"{work}, time against one trivial kernel",
            cost.seconds / before.seconds,
            shown,
            None,
            bar,
        )
    for name, bar in _MEMORY_BARS.items():
        cost = _over_idle(name, mosaic())
        shown = f"{{:.1f}} bytes a pixel ({cost.seconds:.1f} s)"
        yield Figure(
            f"{name}, 12 megapixels, memory over idle", cost.memory / 12e6, shown, None, bar
        )
    sweep = (*IMGSEG, "compare", mosaic(), "--no-silhouette")
    many, few, one = race_commands(
        sweep, (*sweep, "-t", "1%,48%"), (*IMGSEG, *_WORKS["`qtd`"], mosaic())
    )
    work, shown = "`compare`, 12 thresholds on the mosaic,", f"{{:.2f}}× ({many.seconds:.1f} s)"
    yield Figure(
        f"{work} time against one `segment` with no exports",
        many.seconds / one.seconds,
        shown,
        None,
        3,
    )
    yield Figure(
        f"{work} memory against 2 thresholds", many.memory / few.memory, "{:.2f}×", None, 1.1
    )


def measure_scaling() -> Iterator[Figure]:
    pixels = rgb(mosaic())
    # Mirrored copies, so that the larger picture is as detailed as the smaller.
    large = np.pad(pixels, ((0, 7000), (0, 8000), (0, 0)), "symmetric")
    noise = np.random.default_rng(0).integers(0, 256, pixels.shape, np.uint8)
    for name, content in (("12", pixels), ("120", large), ("noise", noise)):
        PIL.Image.fromarray(content).save(f"{name}.png", compress_level=1)
    del large
    for name in _WORKS:
        small, big, noisy = (
            _over_idle(name, Path(f"{each}.png")) for each in ("12", "120", "noise")
        )
        work = f"{name}, 120 against 12 megapixels,"
        shown = f"{{:.2f}}× ({big.seconds:.0f} s)"
        yield Figure(f"{work} time a pixel", big.seconds / small.seconds / 10, shown, None, 1.3)
        yield Figure(f"{work} memory a pixel", big.memory / small.memory / 10, "{:.2f}×", None, 1.3)
        shown = f"{noisy.seconds:.1f} s, {noisy.memory / 12e6:.0f} bytes a pixel"
        yield Figure(f"{name}, 12 megapixels of noise", None, shown)


def _over_idle(name: str, path: Path) -> Cost:
    """Less what the same command takes on a tiny picture."""
    PIL.Image.open(_ASTRONAUT).resize((64, 64)).save("tiny.png")
    idle = race_commands((*IMGSEG, *_WORKS[name], "tiny.png"), rounds=3)[0]
    busy = run(*IMGSEG, *_WORKS[name], path)
    if busy.seconds < 40:
        busy = race_commands((*IMGSEG, *_WORKS[name], path))[0]
    return Cost(busy.seconds - idle.seconds, busy.memory - idle.memory)
