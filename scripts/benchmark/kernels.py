"""The quad-tree, k-means and the scores, warm and in this process."""

from collections.abc import Iterator
from functools import partial

import faiss
import numpy as np
import PIL.Image
from skimage.measure import regionprops_table
from skimage.segmentation import expand_labels
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score

import imgseg
from imgseg.runtime.arrays import Array
from scripts.benchmark.measuring import Figure, race, timed
from scripts.data import bsds, mosaic, pngs, rgb


def measure() -> Iterator[Figure]:
    pixels = rgb(mosaic())
    imgseg.quadtree(pixels, 16)
    ours, peer = race(lambda: imgseg.quadtree(pixels, 16), lambda: PIL.Image.open(mosaic()).load())
    shown = f"{{:.2f}}× ({ours * 1000:.0f} ms)"
    yield Figure(
        "QTD labels of the mosaic, time against Pillow's decoding", ours / peer, shown, None, 1
    )
    yield from _silhouette()
    yield _agreement()
    for name in ("kodak", "photos"):
        for k, bar in ((16, 20), (256, 100)):
            times = np.array([_kmeans(rgb(path), k) for path in pngs(name)])
            ours, scikit, by_faiss, gain = times.mean(axis=0)
            work, shown = f"k-means, {name}, k = {k}:", f"{{:.0f}}× ({ours * 1000:.0f} ms)"
            yield Figure(f"{work} speed against scikit-learn", scikit / ours, shown, bar)
            yield Figure(f"{work} PSNR against scikit-learn", gain, "{:+.3f} dB", -0.05)
            yield Figure(f"{work} speed against faiss", by_faiss / ours, "{:.1f}×", 2)


def _kmeans(pixels: Array, k: int) -> tuple[float, float, float, float]:
    points = pixels.reshape(-1, 3).astype(np.float32)

    def by_faiss() -> None:
        model = faiss.Kmeans(3, k)
        model.train(points)
        model.assign(points)

    result = imgseg.kmeans(pixels, k)
    [ours] = race(lambda: imgseg.kmeans(pixels, k), rounds=3)
    [faiss_seconds] = race(by_faiss, rounds=1)
    model = KMeans(k, n_init=1, random_state=0)
    scikit = timed(lambda: model.fit(points))
    our_error = np.square(result.centers[result.labels.ravel() - 1] - points).sum()
    their_error = np.square(model.cluster_centers_[model.labels_] - points).sum(dtype=float)
    # Where both are exact but for rounding, neither gains.
    floor = 1e-3 * points.size
    return (
        ours,
        scikit,
        faiss_seconds,
        10 * np.log10(max(their_error, floor) / max(our_error, floor)),
    )


def _silhouette() -> Iterator[Figure]:
    ours = theirs = gap = 0.0
    for path in pngs("kodak")[4::9]:
        crop = rgb(path)[100:260, 200:400]
        labels = imgseg.kmeans(crop, 16).labels
        exact = partial(imgseg.silhouette, crop, labels, exact=True)
        value, points, values = exact().value, crop.reshape(-1, 3).astype(float), []
        ours += race(exact)[0]
        theirs += timed(
            lambda p=points, at=labels, to=values: to.append(silhouette_score(p, at.flat))
        )
        gap = max(gap, abs(value - values[0]))
    work = "Exact silhouette, three 160×200 crops:"
    yield Figure(f"{work} speed against scikit-learn", theirs / ours, "{:.0f}×", 300)
    yield Figure(f"{work} largest difference", gap, "{:.0e}", None, 1e-6)


def _agreement() -> Figure:
    pixels, truths = bsds("val")[0]
    labels, truth = imgseg.kmeans(pixels, 8).labels, truths[0]
    ours, theirs = race(
        lambda: imgseg.agreement(labels, truth),
        lambda: adjusted_rand_score(truth.ravel(), labels.ravel()),
        rounds=21,
    )
    return Figure(
        "`agreement`, 481×321, speed against `adjusted_rand_score`", theirs / ours, "{:.0f}×", 10
    )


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
    yield Figure("Measuring 5,000 objects, speed against regionprops_table", peer / ours, shown, 5)
