"""Our deflate encoder alone, against libdeflate and Zopfli on the same scanlines."""

import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np

import imgseg
from imgseg.compression.entropy.deflate import deflate_at, deflate_runs
from imgseg.compression.palette.encoder import EncoderSetting, StillEncoder
from imgseg.compression.palette.options import COLORS, EFFORT, LOSS, PaletteOptions
from imgseg.io.png.writing import libdeflate
from imgseg.runtime.arrays import Array
from scripts.benchmark.figures import (
    TUNED,
    Figure,
    Files,
    at_most,
)
from scripts.benchmark.palette import icons
from scripts.data import pngs

_BASELINE = "libdeflate 12"
_ENCODERS: dict[str, Callable[[Array], bytes]] = {
    **{f"libdeflate {level}": partial(libdeflate, level=level) for level in (9, 10, 12)},
    "Zopfli, 1 iteration": lambda lines: imagecodecs.zopfli_encode(
        lines.tobytes(), numiterations=1
    ),
    "ours, 1 pass": partial(deflate_runs, passes=1),
    "ours, 2 passes": partial(deflate_runs, passes=2),
    "the default choice": partial(deflate_at, EFFORT),
}


def measure() -> Iterator[Figure]:
    deflate_runs(np.eye(64, dtype=np.uint8), 1)  # This loads the kernels.
    for name, paths in (
        ("Kodak photos", pngs("kodak")[::8]),
        ("Screenshots", pngs("screens")),
        ("Oxygen icons", icons("oxygen/base/256x256")[::50]),
    ):
        costs = {encoder: np.zeros(2) for encoder in _ENCODERS}
        for lines in map(_scanlines, paths):
            for encoder, compress in _ENCODERS.items():
                costs[encoder] += _bytes_and_seconds(compress, lines)
        baseline, files = costs.pop(_BASELINE), Files(len(paths), TUNED)
        for encoder, cost in costs.items():
            size, seconds = cost / baseline
            shown = f"{{:.3f}}× the bytes in {seconds:.2f}× the time ({cost[1]:.2f} s)"
            must_win = name == "Screenshots" and encoder.startswith("ours")
            yield Figure(f"{name}: {encoder}", size, shown, files, at_most(1) if must_win else None)


def _scanlines(path: Path) -> Array:
    """Return the filtered scanlines that `compress` deflates for this file at its defaults."""
    encoder = StillEncoder(imgseg.read_image(path), PaletteOptions(), "png")
    picture = encoder.remap(encoder.fit(COLORS), EncoderSetting(COLORS, LOSS, None))
    captured = []

    def capture(lines: Array) -> bytes:
        captured.append(lines)
        return b""

    encoder.deflate = capture
    encoder.encode(picture)
    return captured[0]


def _bytes_and_seconds(compress: Callable[[Array], bytes], lines: Array) -> tuple[int, float]:
    started = time.process_time()
    stream = compress(lines)
    seconds = time.process_time() - started
    if zlib.decompress(stream) != lines.tobytes():
        raise RuntimeError("a deflate stream does not decode to its scanlines")
    return len(stream), seconds
