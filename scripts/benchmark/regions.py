"""How well merging finds the regions that people draw, and how fast."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
from scipy.ndimage import distance_transform_edt
from skimage.metrics import contingency_table
from skimage.segmentation import felzenszwalb, slic

import imgseg
from imgseg.labels.segments import boundaries
from imgseg.runtime.arrays import Array
from imgseg.segmentation.merging.linkages import CLASSIC_LINKAGES
from scripts.benchmark.figures import (
    NEW_SEEDS,
    TUNED,
    VALIDATION,
    Bar,
    Figure,
    Files,
    at_least,
    at_most,
)
from scripts.benchmark.measuring import IMGSEG, race, run
from scripts.data import bsds, mosaic, rgb
from scripts.scenes import draw_scene

_FELZENSZWALB = partial(felzenszwalb, scale=300, sigma=1.2, min_size=1000)
_UNSEEN_SEEDS = range(5000, 5050)  # Fitting draws its scenes from seeds below 1000.
_SEMANTIC = partial(imgseg.merge, linkage="semantic")
_SUPERPIXELS = partial(imgseg.merge, k=300, linkage="ward", space="lab", spatial=3)
_SLIC = partial(slic, n_segments=400)  # It makes about a quarter fewer than it is asked for.
_RAGGED_LENGTH = 3310  # The mean on val of the same linkage without smoothing, as first released.
_SCORES = ("ARI", "Rand index", "variation of information", "covering")
_LEARNED_BARS = (
    (at_least(0.578), at_least(0.595)),  # Rounding alone can move a mean ARI by 0.005.
    (at_least(0.81),),
    (at_most(1.58),),
    (at_least(0.6),),
)
_SEMANTIC_BARS = ((at_least(0.635),), (at_least(0.845),), (at_most(1.32),), (at_least(0.675),))


def measure() -> Iterator[Figure]:
    photos = bsds("val")
    results, files = [imgseg.merge(pixels) for pixels, _ in photos], Files(len(photos), VALIDATION)
    scores = _mean_agreement(results, photos)
    yield from _score_figures(scores, files, _LEARNED_BARS)
    length = np.mean([_outline_length(result.labels) for result in results])
    work = "BSDS500 val: length of the outlines against unsmoothed ones"
    shown = f"{{:.2f}}× ({length:,.0f} pixel edges)"
    yield Figure(work, length / _RAGGED_LENGTH, shown, files, at_most(0.85))
    change = _scores(imgseg.merge, map(_enlarged, photos))[0] - scores[0]
    work = "BSDS500 val enlarged 4×: change in ARI"
    yield Figure(work, change, "{:+.3f}", files, at_least(-0.03))
    yield from _drawing_figures(imgseg.merge)


def measure_semantic() -> Iterator[Figure]:
    photos = bsds("val")
    files = Files(len(photos), VALIDATION)
    yield from _score_figures(_scores(_SEMANTIC, photos), files, _SEMANTIC_BARS)
    yield from _drawing_figures(_SEMANTIC)


def measure_superpixels() -> Iterator[Figure]:
    photos, recalls = bsds("val"), []
    files = Files(len(photos), TUNED)
    for name, method in (
        ("`--linkage ward --space lab --spatial 3 -k 300`", _SUPERPIXELS),
        ("scikit-image's `slic(n_segments=400)`", _SLIC),
    ):
        rows = [_superpixel_scores(np.asarray(method(pixels)), truths) for pixels, truths in photos]
        count, recall, accuracy, length = np.mean(rows, axis=0)
        recalls.append(recall)
        shown = f"Recall {{:.3f}}, accuracy {accuracy:.3f}; "
        shown += f"{count:.0f} superpixels with outlines of {length:,.0f} pixel edges"
        yield Figure(name, recall, shown, files)
    yield Figure("Recall over `slic`'s", recalls[0] - recalls[1], "{:+.3f}", files, at_least(0))


def measure_speed() -> Iterator[Figure]:
    methods = (imgseg.merge, _FELZENSZWALB, _SEMANTIC, _SUPERPIXELS, _SLIC)
    photos = [pixels for pixels, _ in bsds("val")[::10]]
    times = [race(*(partial(each, pixels) for each in methods), rounds=3) for pixels in photos]
    ours, theirs, semantic, ward, slic_time = np.mean(times, axis=0)
    ratio = partial(_ratio, Files(len(photos), VALIDATION))
    yield ratio("A photo: speed against `felzenszwalb`", theirs / ours, ours, at_least(2.6))
    work = "A photo, semantic: time against the default linkage"
    yield ratio(work, semantic / ours, semantic, at_most(15))
    yield ratio("A photo, Ward's superpixels: time against `slic`", ward / slic_time, ward)

    large, ratio = rgb(mosaic()), partial(_ratio, Files(1, TUNED))
    tenths = [tile for half in np.vsplit(large, 2) for tile in np.hsplit(half, 5)]
    whole, parts, whole_semantic = race(
        partial(imgseg.merge, large),
        lambda: list(map(imgseg.merge, tenths)),
        partial(_SEMANTIC, large),
        rounds=3,
    )
    work = "The mosaic: time against the mean of its tenths"
    yield ratio(work, 10 * whole / parts, whole, at_most(12))
    added, work = whole_semantic - whole, "The time that semantic adds: the mosaic against a photo"
    yield ratio(work, added / (semantic - ours), added, at_most(2.25), at_most(1.5))
    command = (*IMGSEG, "segment", mosaic(), "--linkage", "semantic", "--export", "none")
    memory = run(*command, "--no-silhouette").memory / 1e6
    yield Figure(
        "The mosaic, semantic: memory", memory, "{:.0f} MB", Files(1, TUNED), at_most(1000)
    )
    imgseg.merge(tenths[0], linkage="ward")  # This loads the kernels.
    ward, peer = race(
        partial(imgseg.merge, large, linkage="ward"), partial(_FELZENSZWALB, tenths[0]), rounds=1
    )
    work = "The mosaic, Ward: time against `felzenszwalb` on a tenth of it"
    yield ratio(work, ward / peer, ward, at_most(1.5))


def measure_linkages() -> Iterator[Figure]:
    photos = bsds("val")
    rivals = {
        "scikit-image's `felzenszwalb(image, 300, 1.2, 1000)`": _FELZENSZWALB,
        "`--linkage ward --space lab`": partial(imgseg.merge, linkage="ward", space="lab"),
        **{f"`--linkage {each}`": partial(imgseg.merge, linkage=each) for each in CLASSIC_LINKAGES},
        "`-m kmeans`": imgseg.kmeans,
    }
    for name, method in rivals.items():
        ari, rand, variation, covering = _scores(method, photos)
        shown = f"ARI {{:.3f}}, Rand {rand:.3f}, VI {variation:.2f}, covering {covering:.3f}"
        yield Figure(name, ari, shown, Files(len(photos), TUNED))


def _ratio(files: Files, work: str, ratio: float, seconds: float, *limits: Bar) -> Figure:
    return Figure(work, ratio, f"{{:.1f}}× ({seconds:.2g} s)", files, *limits)


def _score_figures(
    scores: Array, files: Files, limits: Iterable[tuple[Bar, ...]]
) -> Iterator[Figure]:
    for name, score, each in zip(_SCORES, scores, limits, strict=True):
        yield Figure(f"BSDS500 val: {name}", score, "{:.3f}", files, *each)


def _drawing_figures(method: Callable[[Array], Any]) -> Iterator[Figure]:
    for work, noise, floor in (
        ("Drawings of flat shapes: ARI", 0, 0.99),
        ("The same under Gaussian noise of σ 10: ARI", 10, 0.95),
    ):
        drawn = _scores(method, (draw_scene(seed, noise) for seed in _UNSEEN_SEEDS))[0]
        yield Figure(work, drawn, "{:.4f}", Files(len(_UNSEEN_SEEDS), NEW_SEEDS), at_least(floor))


def _outline_length(labels: Array) -> int:
    """The number of pixel edges between two regions."""
    return sum(np.count_nonzero(np.diff(labels, axis=axis)) for axis in (0, 1))


def _superpixel_scores(labels: Array, truths: Array) -> tuple[float, ...]:
    """The count, boundary recall, accuracy and outline length.

    Recall is the share of true boundary pixels within 2 of an outline. Accuracy is the share of
    pixels that are right if each superpixel takes its best true region.
    """
    near = distance_transform_edt(~boundaries(labels)) <= 2
    recall = np.mean([near[boundaries(truth)].mean() for truth in truths])
    best = [contingency_table(labels, truth).max(axis=1).sum() for truth in truths]
    return labels.max(), recall, np.mean(best) / labels.size, _outline_length(labels)


def _mean_agreement(results: list[Any], photos: list[tuple[Array, Array]]) -> Array:
    pairs = zip(results, photos, strict=True)
    return np.mean([imgseg.agreement(result, truths) for result, (_, truths) in pairs], axis=0)


def _scores(method: Callable[[Array], Any], pairs: Iterable[tuple[Array, Array]]) -> Array:
    return np.mean([imgseg.agreement(method(pixels), truths) for pixels, truths in pairs], axis=0)


def _enlarged(photo: tuple[Array, Array]) -> tuple[Array, Array]:
    pixels, truths = photo
    size = (4 * pixels.shape[1], 4 * pixels.shape[0])
    picture = PIL.Image.fromarray(pixels).resize(size, PIL.Image.Resampling.BICUBIC)
    return np.asarray(picture), truths.repeat(4, axis=1).repeat(4, axis=2)
