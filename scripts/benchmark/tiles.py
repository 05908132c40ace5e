"""Large pictures: the memory, time, agreement and scaling of `segment --tiled`.

IMGSEG_MEGAPIXELS sets the size of the largest picture. It is 200 by default, and the floors on
memory hold for 2000. Times are taken at that size or 100, whichever is smaller.
"""

import itertools
import os
import threading
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image
import tifffile
from distributed import LocalCluster

import imgseg
from scripts.benchmark.figures import TUNED, Figure, Files, at_least, at_most
from scripts.benchmark.measuring import IMGSEG, Cost, run, timed
from scripts.data import data_folder

_SIDE = 512  # The side of a tile in the pictures that are made here.
_METHODS = {
    "qtd": ("photos", "-m qtd"),
    "kmeans": ("photos", "-m kmeans"),
    "kmeans --connected": ("photos", "-m kmeans --connected"),
    "objects": ("nuclei", "-m objects"),
    "objects --diameter 31": ("nuclei", "-m objects --diameter 31"),  # This one is resampled.
    "model": ("nuclei", "--model model.npz"),
}
_RESAMPLED = "objects --diameter 31"  # This is no method of its own, so it stops at 200 megapixels.
_ONE = Files(1, TUNED)


def _largest() -> float:
    return float(os.environ.get("IMGSEG_MEGAPIXELS", 200))


@cache
def _patches(kind: str) -> list[np.ndarray]:
    """Return squares of the Kodak photos, or of mirrored fluorescent nuclei."""
    if kind == "photos":
        paths = sorted((data_folder() / "kodak").glob("*.png"))
        return [np.asarray(PIL.Image.open(each).convert("RGB"))[:_SIDE, :_SIDE] for each in paths]
    paths = sorted((data_folder() / "nuclei" / "images").rglob("*.png"))
    greys = (np.asarray(PIL.Image.open(each).convert("L")) for each in paths)
    dark = (each for each in greys if each.shape == (256, 256) and np.median(each) < 20)
    return [np.pad(each, (0, _SIDE - 256), "symmetric") for each in itertools.islice(dark, 24)]


def mosaic(kind: str, megapixels: float) -> str:
    """Write a square, tiled, deflated TIFF of patches in a seeded order, and return its path."""
    path, patches = f"{kind}-{megapixels:g}.tif", _patches(kind)
    if Path(path).exists():
        return path
    across = round(megapixels**0.5 * 1000 / _SIDE)
    encoded = [bytes(imagecodecs.deflate_encode(np.ascontiguousarray(each))) for each in patches]
    chosen = np.random.default_rng(0).integers(len(patches), size=across**2)
    shape = (across * _SIDE, across * _SIDE, *patches[0].shape[2:])
    layout = {"shape": shape, "dtype": "u1", "tile": (_SIDE, _SIDE), "compression": "zlib"}
    tifffile.imwrite(path, (encoded[each] for each in chosen), bigtiff=True, **layout)
    return path


def train_model() -> None:
    """Train a model of two classes on a threshold of some nuclei. Its quality does not matter."""
    pictures = _patches("nuclei")[:3]
    imgseg.train(pictures, [1 + (each > 30) for each in pictures], steps=30).save("model.npz")


def segment(path: str, flags: str, output: str = "labels.tif") -> Cost:
    return run(*IMGSEG, "segment", path, *flags.split(), "--no-silhouette", "-o", output)


def measure_memory() -> Iterator[Figure]:
    train_model()
    for name, (kind, flags) in _METHODS.items():
        size = min(_largest(), 200) if name == _RESAMPLED else _largest()
        # The first run compiles the kernels, which takes memory of its own.
        _, small, large = (
            segment(mosaic(kind, each), f"{flags} --tiled") for each in (1, size / 10, size)
        )
        work = f"`{name}`, {size:,g} megapixels: memory"
        yield Figure(work, large.memory / 1e6, "{:.0f} MB", _ONE, at_most(1500))
        work = "The same against a tenth of the pixels"
        yield Figure(work, large.memory / small.memory, "{:.2f}×", _ONE, at_most(1.3))


def measure_speed() -> Iterator[Figure]:
    train_model()
    size = min(_largest(), 100)
    for name, (kind, flags) in _METHODS.items():
        for more in ("", " --tiled"):
            segment(mosaic(kind, 1), flags + more)
        path = mosaic(kind, size)
        whole, tiled = segment(path, flags, "whole.tif"), segment(path, f"{flags} --tiled")
        work = f"`{name}`, {size:g} megapixels: time by tiles against in memory"
        shown = f"{{:.2f}}× ({tiled.seconds:.1f} s, and {tiled.cpu_seconds:.0f} s of CPU time)"
        yield Figure(work, tiled.seconds / whole.seconds, shown, _ONE, at_most(1.5))
        yield from agreement("The same", name)


def agreement(title: str, name: str) -> Iterator[Figure]:
    """Compare labels.tif with whole.tif. Objects may be numbered differently."""
    ours, theirs = imgseg.read_labels("labels.tif"), imgseg.read_labels("whole.tif")
    work = f"{title}: equal pixels"
    if not name.startswith("objects"):
        floor = at_least(99.9 if name == "model" else 100)
        yield Figure(work, 100 * np.mean(ours == theirs), "{:.3f}%", _ONE, floor)
        return
    pairs, areas = np.unique(ours.astype(np.int64) << 32 | theirs, return_counts=True)
    best = np.zeros(int(ours.max()) + 1, np.int64)
    np.maximum.at(best, pairs >> 32, areas * ((pairs >> 32 > 0) == (pairs & 2**32 - 1 > 0)))
    yield Figure(work, 100 * best.sum() / ours.size, "{:.3f}%", _ONE, at_least(99.9))
    f1 = imgseg.object_scores(ours, theirs).object_f1
    yield Figure(f"{title}: F1 of the objects", f1, "{:.4f}", _ONE, at_least(0.99))


def measure_cluster() -> Iterator[Figure]:
    size, seconds = min(_largest(), 200), []
    path = mosaic("photos", size)
    for workers in (1, 2):
        options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
        with LocalCluster(n_workers=workers, **options) as cluster:
            run_on = partial(imgseg.segment_tiled, path, scheduler=cluster.scheduler_address)
            run_on("labels.tif", window=(0, 0, 2100, 2100))  # The workers load their kernels.
            started = time.process_time()
            seconds.append(timed(partial(run_on, "whole.tif")))
            own_seconds = time.process_time() - started
            if workers == 2:
                killer = threading.Timer(seconds[1] / 3, os.kill, (cluster.workers[0].pid, 9))
                killer.start()
                run_on("labels.tif")
                if killer.is_alive():
                    killer.cancel()
                    raise RuntimeError("the run ended before a worker was killed")
    title = f"`qtd` by tiles, {size:g} megapixels"
    work, speed = f"{title}: speed of two Dask workers against one", seconds[0] / seconds[1]
    yield Figure(work, speed, f"{{:.2f}}× ({seconds[1]:.1f} s)", _ONE, at_least(1.5), at_least(1.7))
    work = "The same: CPU time of the command and the scheduler, against one worker's time"
    yield Figure(
        work, 100 * own_seconds / seconds[0], f"{{:.1f}}% ({own_seconds:.2f} s)", _ONE, at_most(15)
    )
    yield from agreement("The same with a worker killed during the run", "qtd")
