"""How well `objects` finds the nuclei that people outline, and drawn objects, and how fast."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import PIL.Image
import skimage.data
import skimage.measure
from scipy import ndimage
from skimage import feature, filters, segmentation

from imgseg import object_scores, objects, read_image
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import collect_notices
from scripts.benchmark.figures import (
    NEW_SEEDS,
    TUNED,
    VALIDATION,
    Bar,
    Figure,
    Files,
    at_least,
    at_most,
    bars,
    listed,
)
from scripts.benchmark.measuring import race, run
from scripts.benchmark.nuisances import with_mottle, with_noise, with_scale_bar, with_speck
from scripts.benchmark.training import lab
from scripts.data import pngs
from scripts.training.objects.nuclei import KINDS, nuclei
from scripts.training.objects.scenes import draw_objects

_UNSEEN_SEEDS = range(10_000, 10_100)  # Fitting draws its scenes from seeds below 8000.
_NUISANCES = {"a bright speck": with_speck, "mottle": with_mottle, "a scale bar": with_scale_bar}
_COUNT = "import imgseg, numpy, sys; imgseg.objects(numpy.load(sys.argv[1]))"
_F1_FLOORS = {"fluorescent": at_least(0.88), "brightfield": at_least(0.66)}
_COUNT_BARS = {"fluorescent": (at_most(6),), "brightfield": ()}  # In percent.
_NAMES = {"fluorescent": "Fluorescent nuclei", "brightfield": "Bright-field nuclei"}


def measure() -> Iterator[Figure]:
    for kind in KINDS:
        pairs = _test_pairs(kind)
        files = Files(len(pairs), VALIDATION)
        (f1, error), (their_f1, their_error) = _clean_scores(kind), _scores(watershed_script, pairs)
        yield Figure(f"{_NAMES[kind]}: F1", f1, "{:.3f}", files, _F1_FLOORS[kind])
        shown = f"{{:+.3f}} (the script {their_f1:.3f})"
        yield Figure("The same: F1 over the script's", f1 - their_f1, shown, files, at_least(0.04))
        shown = f"{{:.1f}}% (the script {their_error:.1f}%)"
        yield Figure("The same: median error of the count", error, shown, files, *_COUNT_BARS[kind])
        change = _scores(objects, map(_enlarged, pairs))[0] - f1
        work = "The same, enlarged 3×: change in F1"
        yield Figure(work, change, "{:+.3f}", files, at_least(-0.03))
    count = objects(skimage.data.coins()).n_segments
    yield Figure("scikit-image's `coins`: count", count, "{}", Files(1, VALIDATION), Bar(24, 24))
    surfaces = [np.asarray(PIL.Image.open(path).convert("L")) for path in pngs("photos")]
    scenes = [draw_objects(seed, surfaces) for seed in _UNSEEN_SEEDS]
    shown = f"{{:.3f}} (the script {_scores(watershed_script, scenes)[0]:.3f})"
    files = Files(len(scenes), NEW_SEEDS)
    yield Figure("Drawn scenes: F1", _scores(objects, scenes)[0], shown, files)


def measure_stability() -> Iterator[Figure]:
    random, pairs = np.random.default_rng(0), _test_pairs("fluorescent")
    files, clean = Files(len(pairs), VALIDATION), _clean_scores("fluorescent")[0]
    for nuisance, spoil in _NUISANCES.items():
        f1 = _scores(objects, ((spoil(random, *pair), pair[1]) for pair in pairs))[0]
        work = f"Fluorescent nuclei with {nuisance}: change in F1"
        limits = bars(at_least(-0.03), at_least(-0.035) if spoil is with_mottle else None)
        yield Figure(work, f1 - clean, "{:+.3f}", files, *limits)
    counts = np.array(
        [[objects(with_noise(random, *pair)).n_segments for _ in range(2)] for pair in pairs]
    )
    steady = 100 * np.mean(np.ptp(counts, axis=1) <= 0.05 * counts.mean(axis=1))
    work = "Fields in which two noisy copies have counts within 5%"
    yield Figure(work, steady, "{:.1f}%", files, at_least(93), at_least(95))
    frames = [read_image(path) for path in pngs("lab/embryo")]
    for flag, diameter in (("", "auto"), (", with `--diameter 100`", 100)):
        counts = [objects(frame, diameter=diameter).n_segments for frame in frames]
        furthest = max(counts, key=lambda count: abs(count - 4))
        work = f"Four nuclei among an embryo's granules{flag}: count in each frame"
        yield Figure(work, furthest, listed(counts, "d"), Files(len(frames), VALIDATION), Bar(3, 5))
    yield from _notice_figures()


def _notice_figures() -> Iterator[Figure]:
    """Count the poor and the good results on which `objects` says that it is unsure."""
    pairs = [pair for kind in KINDS for pair in _test_pairs(kind)]
    for name in ("alloy", "axons", "pebbles"):
        pairs += zip(*lab(name, "test", "objects"), strict=True)
    f1s, warned = np.empty(len(pairs)), np.empty(len(pairs), bool)
    for at, (pixels, truth) in enumerate(pairs):
        with collect_notices() as notices:
            f1s[at] = object_scores(objects(pixels).labels, truth).object_f1
        warned[at] = bool(notices)
    groups = ("under 0.5", f1s < 0.5, at_least(80)), ("over 0.8", f1s > 0.8, at_most(5))
    for name, chosen, floor in groups:
        work = f"Results with an F1 {name} on which the model says that it is unsure"
        files = Files(int(chosen.sum()), VALIDATION)
        yield Figure(work, 100 * warned[chosen].mean(), "{:.0f}%", files, floor)


def measure_speed() -> Iterator[Figure]:
    for kind in KINDS:
        images = [pixels for pixels, _ in _test_pairs(kind)]
        times = [race(partial(objects, a), partial(watershed_script, a), rounds=3) for a in images]
        ours, theirs = np.mean(times, axis=0)
        work, files = f"{_NAMES[kind]}: speed against the script", Files(len(images), VALIDATION)
        shown = f"{{:.2f}}× ({ours * 1000:.0f} ms)"
        yield Figure(work, theirs / ours, shown, files, at_least(1))
    field, files = large_field(), Files(1, TUNED)
    tenths = [tile for half in np.vsplit(field, 2) for tile in np.hsplit(half, 5)]
    whole, parts = race(partial(objects, field), lambda: list(map(objects, tenths)), rounds=3)
    work = "A 12-megapixel field: time against the mean of its tenths"
    shown = f"{{:.1f}}× ({whole:.1f} s)"
    yield Figure(work, 10 * whole / parts, shown, files, at_most(12))
    np.save("field.npy", field)
    memory = run(sys.executable, "-c", _COUNT, "field.npy").memory / field.size
    work = "The same: the whole process's memory"
    yield Figure(work, memory, "{:.0f} bytes a pixel", files, at_most(60))


@cache
def _test_pairs(kind: str) -> list[tuple[Array, Array]]:
    return nuclei(kind, "test")


@cache
def _clean_scores(kind: str) -> tuple[float, float]:
    return _scores(objects, _test_pairs(kind))


def large_field() -> Array:
    """4000×3000, tiled with the small fluorescent micrographs, whose nuclei are small too."""
    tiles = [pixels for pixels, _ in _test_pairs("fluorescent") if pixels.shape == (256, 256)]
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
