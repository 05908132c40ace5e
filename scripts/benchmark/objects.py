"""How well `objects` finds the nuclei that people outline, and drawn objects, and how fast."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
import skimage.data
import skimage.measure
from scipy import ndimage
from skimage import feature, filters, segmentation

from imgseg import object_scores, objects, read_image
from imgseg.runtime.arrays import Array
from scripts.benchmark.measuring import Figure, race, run
from scripts.benchmark.nuisances import with_mottle, with_noise, with_scale_bar, with_speck
from scripts.data import pngs
from scripts.training.objects.nuclei import KINDS, nuclei
from scripts.training.objects.scenes import draw_objects

_BARS = {"fluorescent": (0.88, 6), "brightfield": (0.66, None)}  # F1, and the count's error in %.
_UNSEEN_SEEDS = range(10_000, 10_100)  # Fitting draws its scenes from seeds below 8000.
_NUISANCES = {"a bright speck": with_speck, "mottle": with_mottle, "a scale bar": with_scale_bar}
_COUNT = "import imgseg, numpy, sys; imgseg.objects(numpy.load(sys.argv[1]))"


def measure() -> Iterator[Figure]:
    for kind in KINDS:
        pairs = nuclei(kind, "test")
        name = f"{len(pairs)} {kind} micrographs"
        f1, error = _scores(objects, pairs)
        yield Figure(f"{name}: F1", f1, "{:.3f}", _BARS[kind][0])
        yield Figure(f"{name}: median error of the count", error, "{:.1f}%", None, _BARS[kind][1])
        theirs, error = _scores(watershed_script, pairs)
        shown = f"{{:+.3f}} (it has {theirs:.3f}, and an error of {error:.1f}%)"
        yield Figure(f"{name}: F1 above the scikit-image script", f1 - theirs, shown, 0.04)
        enlarged = _scores(objects, map(_enlarged, pairs))[0]
        yield Figure(f"{name}, enlarged 3×: change in F1", enlarged - f1, "{:+.3f}", -0.03)
    count = objects(skimage.data.coins()).n_segments
    yield Figure("scikit-image's `coins`: count", count, "{}", 24, 24)
    surfaces = [np.asarray(PIL.Image.open(path).convert("L")) for path in pngs("photos")]
    scenes = [draw_objects(seed, surfaces) for seed in _UNSEEN_SEEDS]
    shown = f"{{:.3f}} (the script has {_scores(watershed_script, scenes)[0]:.3f})"
    yield Figure(f"{len(scenes)} drawn scenes: F1", _scores(objects, scenes)[0], shown)


def measure_stability() -> Iterator[Figure]:
    random = np.random.default_rng(0)
    pairs = nuclei("fluorescent", "test")
    name, clean = f"{len(pairs)} fluorescent micrographs", _scores(objects, pairs)[0]
    for nuisance, spoil in _NUISANCES.items():
        f1 = _scores(objects, ((spoil(random, *pair), pair[1]) for pair in pairs))[0]
        yield Figure(f"{name} with {nuisance}: change in F1", f1 - clean, "{:+.3f}", -0.03)
    counts = np.array(
        [[objects(with_noise(random, *pair)).n_segments for _ in range(2)] for pair in pairs]
    )
    steady = 100 * np.mean(np.ptp(counts, axis=1) <= 0.05 * counts.mean(axis=1))
    yield Figure(f"{name}, two noisy copies: counts within 5%", steady, "{:.1f}% of fields", 95)
    for path in pngs("lab/embryo"):
        count = objects(read_image(path)).n_segments
        yield Figure(f"Four nuclei in a mottled embryo, {path.stem}: count", count, "{}", 3, 5)


def measure_speed() -> Iterator[Figure]:
    for kind in KINDS:
        images = [pixels for pixels, _ in nuclei(kind, "test")]
        times = [race(partial(objects, a), partial(watershed_script, a), rounds=3) for a in images]
        ours, theirs = np.mean(times, axis=0)
        shown = f"{{:.1f}}× ({ours * 1000:.0f} ms)"
        yield Figure(f"A {kind} micrograph, speed against the script", theirs / ours, shown, 1)
    field = large_field()
    tenths = [tile for half in np.vsplit(field, 2) for tile in np.hsplit(half, 5)]
    whole, parts = race(partial(objects, field), lambda: list(map(objects, tenths)), rounds=3)
    shown = f"{{:.1f}}× ({whole:.1f} s)"
    work = "A 12-megapixel field"
    yield Figure(
        f"{work}, time against the mean of its tenths", 10 * whole / parts, shown, None, 12
    )
    np.save("field.npy", field)
    memory = run(sys.executable, "-c", _COUNT, "field.npy").memory / field.size
    yield Figure(f"{work}, the whole process's memory", memory, "{:.0f} bytes a pixel", None, 60)


def large_field() -> Array:
    """4000×3000, tiled with the small fluorescent micrographs, whose nuclei are small too."""
    tiles = [pixels for pixels, _ in nuclei("fluorescent", "test") if pixels.shape == (256, 256)]
    tiles = [tile - np.minimum(tile, np.median(tile).astype(tile.dtype)) for tile in tiles]
    rows = [[tiles[(16 * y + x) % len(tiles)] for x in range(16)] for y in range(12)]
    return np.block(rows)[:3000, :4000].copy()


def watershed_script(pixels: Array) -> Array:
    """The best scikit-image script that we found, with its numbers chosen as ours were.

    Like `objects`, it is told neither the polarity nor the size.
    """
    grey = filters.gaussian(pixels.mean(axis=2) if pixels.ndim == 3 else pixels, 1)
    grey = ndimage.white_tophat(-grey if grey.mean() < np.median(grey) else grey, 61)
    level = 0.9 * filters.threshold_otsu(grey) + 0.1 * np.median(grey)
    mask = ndimage.binary_fill_holes(grey > level)
    pieces, count = skimage.measure.label(mask, return_num=True)
    distance = ndimage.distance_transform_edt(mask)
    radius = np.median(ndimage.maximum(distance[mask], pieces[mask], np.arange(1, count + 1)))
    spacing = max(3, round(0.8 * radius))
    peaks = feature.peak_local_max(filters.gaussian(distance, 1.3), spacing, exclude_border=False)
    markers = np.zeros(mask.shape, np.int32)
    markers[*peaks.T] = np.arange(1, len(peaks) + 1)
    labels = segmentation.watershed(-distance, markers, mask=mask)
    large = np.bincount(labels.ravel()) >= max(10, 0.15 * np.pi * radius**2)
    return labels * large[labels]


def _scores(
    method: Callable[[Array], Any], pairs: Iterable[tuple[Array, Array]]
) -> tuple[float, float]:
    """The mean F1, and the median error of the count in percent."""
    f1s, errors = [], []
    for pixels, truth in pairs:
        labels = np.asarray(method(pixels))
        scores = object_scores(labels, truth)
        count = np.count_nonzero(np.bincount(labels.ravel())[1:])
        f1s.append(scores.object_f1)
        errors.append(100 * abs(count / scores.true_objects - 1))
    return float(np.mean(f1s)), float(np.median(errors))


def _enlarged(pair: tuple[Array, Array]) -> tuple[Array, Array]:
    pixels, truth = pair
    size = (3 * pixels.shape[1], 3 * pixels.shape[0])
    picture = PIL.Image.fromarray(pixels).resize(size, PIL.Image.Resampling.BICUBIC)
    return np.asarray(picture), truth.repeat(3, axis=0).repeat(3, axis=1)
