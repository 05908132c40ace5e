"""The quad-tree, k-means and the scores, warm and in this process."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import product

import faiss
import numpy as np
import PIL.Image
from skimage.measure import regionprops_table
from skimage.segmentation import expand_labels
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score

import imgseg
from imgseg.runtime.arrays import Array
from scripts.benchmark.figures import (
    SYNTHETIC,
    TUNED,
    Figure,
    Files,
    at_least,
    at_most,
    bars,
)
from scripts.benchmark.measuring import race, timed
from scripts.data import bsds, mosaic, pngs, rgb


def measure() -> Iterator[Figure]:
    pixels = rgb(mosaic())
    imgseg.quadtree(pixels, 16)
    ours, peer = race(lambda: imgseg.quadtree(pixels, 16), lambda: PIL.Image.open(mosaic()).load())
    work = "QTD labels of the mosaic at threshold 16: time against Pillow decoding that JPEG"
    yield Figure(
        work, ours / peer, f"{{:.2f}}× ({ours * 1000:.0f} ms)", Files(1, TUNED), at_most(1)
    )
    yield from _silhouette()
    yield _agreement()
    for name, k in product(("kodak", "photos"), (16, 256)):
        yield from _kmeans_figures(name, k)


def _kmeans_figures(name: str, k: int) -> Iterator[Figure]:
    pictures, work = [rgb(path) for path in pngs(name)], f"k-means, `{name}`, k = {k}"
    imgseg.kmeans(pictures[0], k)
    ours = np.array([race(partial(imgseg.kmeans, each, k), rounds=3)[0] for each in pictures])
    theirs = np.array([timed(partial(_by_faiss, _points(each), k)) for each in pictures])
    shown, files = f"{{:.1f}}× ({ours.mean() * 1000:.0f} ms)", Files(len(pictures), TUNED)
    limits = bars(at_least(2), at_least(1.5) if (name, k) == ("photos", 16) else None)
    yield Figure(f"{work}: speed against faiss", theirs.sum() / ours.sum(), shown, files, *limits)
    # At 256 clusters scikit-learn takes many seconds a picture, so it gets a sample of them.
    step = 1 if k == 16 else {"kodak": 4, "photos": 2}[name]
    theirs, gains = np.transpose([_against_scikit_learn(each, k) for each in pictures[::step]])
    speed, files = theirs.sum() / ours[::step].sum(), Files(len(gains), TUNED)
    floor = at_least(20 if k == 16 else 100)
    yield Figure("The same: speed against scikit-learn", speed, "{:.0f}×", files, floor)
    work = "The same: PSNR over scikit-learn's"
    yield Figure(work, gains.mean(), "{:+.3f} dB", files, at_least(-0.05))


def _by_faiss(points: Array, k: int) -> None:
    model = faiss.Kmeans(3, k)
    model.train(points)
    model.assign(points)


def _against_scikit_learn(pixels: Array, k: int) -> tuple[float, float]:
    """Return scikit-learn's seconds, and our PSNR less its PSNR."""
    points, result = _points(pixels), imgseg.kmeans(pixels, k)
    model = KMeans(k, n_init=1, random_state=0)
    seconds = timed(lambda: model.fit(points))
    our_error = np.square(result.centers[result.labels.ravel() - 1] - points).sum()
    their_error = np.square(model.cluster_centers_[model.labels_] - points).sum(dtype=float)
    # Where both are exact but for rounding, neither gains.
    least = 1e-3 * points.size
    return seconds, 10 * np.log10(np.maximum(their_error, least) / np.maximum(our_error, least))


def _points(pixels: Array) -> Array:
    return pixels.reshape(-1, 3).astype(np.float32)


def _silhouette() -> Iterator[Figure]:
    ours, theirs, gaps = 0.0, 0.0, []
    for path in pngs("kodak")[4::9]:
        crop = rgb(path)[100:260, 200:400]
        labels = imgseg.kmeans(crop, 16).labels
        exact = partial(imgseg.silhouette, crop, labels, exact=True)
        value, points = exact().value, crop.reshape(-1, 3).astype(float)
        ours += race(exact)[0]
        started = time.perf_counter()
        gaps.append(abs(value - silhouette_score(points, labels.ravel())))
        theirs += time.perf_counter() - started
    work = "Exact silhouette of 160×200 Kodak crops, 16 clusters: speed against `silhouette_score`"
    files = Files(len(gaps), TUNED)
    yield Figure(work, theirs / ours, "{:,.0f}×", files, at_least(300))
    yield Figure("The same: largest difference", np.max(gaps), "{:.0e}", files, at_most(1e-6))


def _agreement() -> Figure:
    pixels, truths = bsds("val")[0]
    labels, truth = imgseg.kmeans(pixels, 8).labels, truths[0]
    ours, theirs = race(
        lambda: imgseg.agreement(labels, truth),
        lambda: adjusted_rand_score(truth.ravel(), labels.ravel()),
        rounds=21,
    )
    work = "All four agreement scores, 481×321: speed against `adjusted_rand_score`"
    return Figure(work, theirs / ours, "{:.0f}×", Files(1, TUNED), at_least(10))


def measure_regions() -> Iterator[Figure]:
    """Every column of `measure`, on about 5,000 touching blobs."""
    random = np.random.default_rng(0)
    labels = np.zeros((2000, 2000), np.int32)
    labels.flat[random.choice(labels.size, 5000, replace=False)] = np.arange(1, 5001)
    labels = expand_labels(labels, 11)
    pixels = random.integers(0, 256, (*labels.shape, 3), np.uint8)
    names = "label area bbox centroid perimeter equivalent_diameter_area axis_major_length "
    names += "axis_minor_length eccentricity solidity "
    names += "intensity_mean intensity_std intensity_min intensity_max"
    imgseg.measure(labels, pixels)
    [ours] = race(lambda: imgseg.measure(labels, pixels))
    peer = timed(lambda: regionprops_table(labels, pixels, names.split()))
    shown = f"{{:.0f}}× ({1000 * ours:.0f} ms)"
    work = "`measure` on 5,000 objects: speed against `regionprops_table`"
    yield Figure(work, peer / ours, shown, Files(1, SYNTHETIC), at_least(5))
