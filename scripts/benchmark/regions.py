"""How well merging finds the regions that people draw, and how fast."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
from skimage.segmentation import felzenszwalb

import imgseg
from imgseg.clustering.merging.linkages import CLASSIC_LINKAGES
from imgseg.runtime.arrays import Array
from scripts.benchmark.measuring import Figure, race
from scripts.data import bsds, mosaic, rgb
from scripts.scenes import draw_scene

_FELZENSZWALB = partial(felzenszwalb, scale=300, sigma=1.2, min_size=1000)
_UNSEEN_SEEDS = range(5000, 5050)  # Fitting draws its scenes from seeds below 1000.


def measure() -> Iterator[Figure]:
    photos = bsds("val")
    ari, rand_index, variation, covering = _scores(imgseg.merge, photos)
    yield Figure("BSDS500 val: ARI", ari, "{:.3f}", 0.55)
    yield Figure("BSDS500 val: Rand index", rand_index, "{:.3f}", 0.81)
    yield Figure("BSDS500 val: variation of information", variation, "{:.3f}", None, 1.58)
    yield Figure("BSDS500 val: covering", covering, "{:.3f}", 0.6)
    enlarged = _scores(imgseg.merge, map(_enlarged, photos))[0]
    yield Figure("The same, enlarged 4×: change in ARI", enlarged - ari, "{:+.3f}", -0.03)
    for noise, bar in ((0, 0.99), (10, 0.95)):
        drawn = _scores(imgseg.merge, (draw_scene(seed, noise) for seed in _UNSEEN_SEEDS))[0]
        yield Figure(f"50 drawings under noise of σ {noise}: ARI", drawn, "{:.4f}", bar)
    times = [
        race(partial(imgseg.merge, a), partial(_FELZENSZWALB, a), rounds=3) for a, _ in photos[::5]
    ]
    ours, theirs = np.mean(times, axis=0)
    shown = f"{{:.1f}}× ({ours * 1000:.0f} ms)"
    yield Figure("A BSDS photo, speed against `felzenszwalb`", theirs / ours, shown, 2)
    large = rgb(mosaic())
    tenths = [tile for half in np.vsplit(large, 2) for tile in np.hsplit(half, 5)]
    whole, parts = race(
        partial(imgseg.merge, large), lambda: list(map(imgseg.merge, tenths)), rounds=9
    )
    shown = f"{{:.1f}}× ({whole:.1f} s)"
    yield Figure(
        "The mosaic, time against the mean of its tenths", 10 * whole / parts, shown, None, 12
    )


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


def _scores(method: Callable[[Array], Any], pairs: Iterable[tuple[Array, Array]]) -> Array:
    return np.mean([imgseg.agreement(method(pixels), truths) for pixels, truths in pairs], axis=0)


def _enlarged(photo: tuple[Array, Array]) -> tuple[Array, Array]:
    pixels, truths = photo
    size = (4 * pixels.shape[1], 4 * pixels.shape[0])
    picture = PIL.Image.fromarray(pixels).resize(size, PIL.Image.Resampling.BICUBIC)
    return np.asarray(picture), truths.repeat(4, axis=1).repeat(4, axis=2)
