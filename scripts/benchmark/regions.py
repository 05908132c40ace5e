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
from scripts.benchmark.measuring import IMGSEG, Figure, race, run
from scripts.data import bsds, mosaic, rgb
from scripts.scenes import draw_scene

_FELZENSZWALB = partial(felzenszwalb, scale=300, sigma=1.2, min_size=1000)
_UNSEEN_SEEDS = range(5000, 5050)  # Fitting draws its scenes from seeds below 1000.
_SEMANTIC = partial(imgseg.merge, linkage="semantic")
_SUPERPIXELS = partial(imgseg.merge, k=300, linkage="ward", space="lab", spatial=3)
_SLIC = partial(slic, n_segments=400)  # It makes about a quarter fewer than it is asked for.
_RAGGED_LENGTH = 3310  # The mean on val of the same linkage without smoothing, as first released.
_SCORES = ("ARI", "Rand index", "variation of information", "covering")


def measure() -> Iterator[Figure]:
    photos = bsds("val")
    results = [imgseg.merge(pixels) for pixels, _ in photos]
    scores = _mean_agreement(results, photos)
    yield from _score_figures("BSDS500 val", scores, (0.595, 0.81, 1.58, 0.6))
    length = np.mean([_outline_length(result.labels) for result in results])
    shown = f"{{:.2f}}× ({length:,.0f} pixels)"
    yield Figure("Outline length, against unsmoothed", length / _RAGGED_LENGTH, shown, None, 0.85)
    change = _scores(imgseg.merge, map(_enlarged, photos))[0] - scores[0]
    yield Figure("The same photos enlarged 4×: change in ARI", change, "{:+.3f}", -0.03)
    yield from _drawing_figures(imgseg.merge)


def measure_semantic() -> Iterator[Figure]:
    scores = _scores(_SEMANTIC, bsds("val"))
    yield from _score_figures("BSDS500 val, semantic", scores, (0.635, 0.845, 1.32, 0.675))
    yield from _drawing_figures(_SEMANTIC)


def measure_superpixels() -> Iterator[Figure]:
    photos, figures = bsds("val"), {}
    for name, method in (("Ward", _SUPERPIXELS), ("`slic`", _SLIC)):
        rows = [_superpixel_scores(np.asarray(method(pixels)), truths) for pixels, truths in photos]
        figures[name] = np.mean(rows, axis=0)
        shown = "{:.0f} superpixels, recall {:.3f}, accuracy {:.3f}, outlines {:,.0f} pixels"
        yield Figure(f"BSDS500 val: {name}", None, shown.format(*figures[name]))
    gain = figures["Ward"][1] - figures["`slic`"][1]
    yield Figure("Boundary recall, over `slic`", gain, "{:+.3f}", 0)


def measure_speed() -> Iterator[Figure]:
    methods = (imgseg.merge, _FELZENSZWALB, _SEMANTIC, _SUPERPIXELS, _SLIC)
    photos = [pixels for pixels, _ in bsds("val")[::10]]
    times = [race(*(partial(each, pixels) for each in methods), rounds=3) for pixels in photos]
    ours, theirs, semantic, ward, slic_time = np.mean(times, axis=0)
    yield _ratio("A BSDS photo, speed against `felzenszwalb`", theirs / ours, ours, 2.6, None)
    yield _ratio("Semantic, time against the default's", semantic / ours, semantic, None, 15)
    yield _ratio("Ward's superpixels, time against `slic`", ward / slic_time, ward, None, None)

    large = rgb(mosaic())
    tenths = [tile for half in np.vsplit(large, 2) for tile in np.hsplit(half, 5)]
    whole, parts, whole_semantic = race(
        partial(imgseg.merge, large),
        lambda: list(map(imgseg.merge, tenths)),
        partial(_SEMANTIC, large),
    )
    yield _ratio("The mosaic, time against a tenth's", 10 * whole / parts, whole, None, 12)
    added = whole_semantic - whole
    growth = added / (semantic - ours)
    yield _ratio("Time that semantic adds, mosaic against photo", growth, added, None, 1.5)
    command = (*IMGSEG, "segment", mosaic(), "--linkage", "semantic", "--export", "none")
    memory = run(*command, "--no-silhouette").memory / 1e6
    yield Figure("Semantic on the mosaic, memory", memory, "{:.0f} MB", None, 1000)
    ward, peer = race(
        partial(imgseg.merge, large, linkage="ward"), partial(_FELZENSZWALB, tenths[0]), rounds=3
    )
    work = "Ward on the mosaic, time against `felzenszwalb` on a tenth"
    yield _ratio(work, ward / peer, ward, None, 1.5)


def measure_linkages() -> Iterator[Figure]:
    photos = bsds("val")
    rivals = {
        f"`--linkage {each}`": partial(imgseg.merge, linkage=each) for each in CLASSIC_LINKAGES
    }
    rivals["`--linkage ward --space lab`"] = partial(imgseg.merge, linkage="ward", space="lab")
    rivals["`-m kmeans`"] = imgseg.kmeans
    rivals["scikit-image `felzenszwalb(300, 1.2, 1000)`"] = _FELZENSZWALB
    for name, method in rivals.items():
        shown = "ARI {:.3f}, Rand {:.3f}, VI {:.2f}, covering {:.3f}".format(
            *_scores(method, photos)
        )
        yield Figure(f"BSDS500 val: {name}", None, shown)


def _ratio(work: str, ratio: float, seconds: float, *bars: float | None) -> Figure:
    return Figure(work, ratio, f"{{:.1f}}× ({seconds:.3g} s)", *bars)


def _score_figures(work: str, scores: Array, bars: tuple[float, ...]) -> Iterator[Figure]:
    for name, score, bar in zip(_SCORES, scores, bars, strict=True):
        limits = (None, bar) if name.startswith("variation") else (bar, None)
        yield Figure(f"{work}: {name}", score, "{:.3f}", *limits)


def _drawing_figures(method: Callable[[Array], Any]) -> Iterator[Figure]:
    for noise, bar in ((0, 0.99), (10, 0.95)):
        drawn = _scores(method, (draw_scene(seed, noise) for seed in _UNSEEN_SEEDS))[0]
        yield Figure(f"50 drawings under noise of σ {noise}: ARI", drawn, "{:.4f}", bar)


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
