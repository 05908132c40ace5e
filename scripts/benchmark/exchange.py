"""Polygons and class scores against rasterio and scikit-learn, and memory with many objects."""

import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np
import shapely
from rasterio.features import rasterize, shapes
from sklearn.metrics import jaccard_score

import imgseg
from imgseg.runtime.arrays import Array
from scripts.benchmark.measuring import Figure, race
from scripts.data import data_folder, mosaic, rgb


def measure() -> Iterator[Figure]:
    labels = _pieces()[:1000, :1500]
    exact = imgseg.polygons(labels)
    drawn = rasterize([(geometry, label) for label, geometry in exact.items()], labels.shape)
    work = f"An eighth of the mosaic, in {len(exact):,} pieces"
    yield Figure(
        f"{work}: pixels that rasterio draws otherwise", (drawn != labels).sum(), "{}", None, 0
    )
    before, after = (
        [shapely.geometry.shape(geometry) for geometry in each.values()]
        for each in (exact, imgseg.polygons(labels, 1))
    )
    invalid = np.count_nonzero(~shapely.is_valid(before + after))
    yield Figure(
        "The same, exact and at `--simplify 1`: invalid geometries", invalid, "{}", None, 0
    )
    gap = abs(shapely.area(after).sum() - labels.size)
    yield Figure("The same at `--simplify 1`: area gained or lost", gap, "{:g}", None, 0)
    share = shapely.get_num_coordinates(after).sum() / shapely.get_num_coordinates(before).sum()
    yield Figure("The same at `--simplify 1`: vertices left", share, "{:.0%}")
    folder = data_folder() / "annotations"
    same = [
        imgseg.read_labels(path) == imgseg.read_labels(folder / "voc" / f"{path.stem}.png")
        for path in sorted(folder.glob("labelme/*.json"))
    ]
    yield Figure("labelme files: pixels as Pillow draws them", np.mean(same), "{:.1%}")
    small, large = _object_memory(10_000), _object_memory(100_000)
    shown = f"{{:.1f}}× ({large / 1e6:.0f} MB)"
    work = "`object_scores`, 100,000 objects against 100,000: memory against a tenth of them"
    yield Figure(work, large / small, shown, None, 11)


def measure_speed() -> Iterator[Figure]:
    labels = _pieces()
    imgseg.polygons(labels[:9, :9], 1)
    tenths = [tile.copy() for half in np.vsplit(labels, 2) for tile in np.hsplit(half, 5)]
    ours, theirs, simplified, parts = race(
        partial(imgseg.polygons, labels),
        lambda: list(shapes(labels)),
        partial(imgseg.polygons, labels, 1),
        lambda: list(map(imgseg.polygons, tenths)),
        rounds=3,
    )
    work = f"`polygons`, the mosaic's {labels.max():,} pieces: speed against rasterio's `shapes`"
    yield Figure(work, theirs / ours, f"{{:.1f}}× ({ours:.1f} s)", 1)
    yield Figure(
        "The same with `simplify=1`", theirs / simplified, f"{{:.1f}}× ({simplified:.1f} s)"
    )
    yield Figure(
        "The same, exact: time against the mean of its tenths",
        10 * ours / parts,
        "{:.1f}×",
        None,
        12,
    )
    found, truth = (each.astype(np.uint8) for each in (labels % 21, np.roll(labels, 3, 1) % 21))
    imgseg.class_scores(found[:9], truth[:9])
    ours, theirs = race(
        partial(imgseg.class_scores, found, truth),
        partial(jaccard_score, truth.ravel(), found.ravel(), average=None),
        rounds=3,
    )
    work = "`class_scores`, 21 classes in 12 megapixels: speed against `jaccard_score`"
    yield Figure(work, theirs / ours, f"{{:.0f}}× ({ours * 1000:.0f} ms)", 10)


def _pieces() -> Array:
    return imgseg.segment(rgb(mosaic()), "kmeans", k=8, connected=True).labels


def _object_memory(count: int) -> int:
    """Peak bytes for squares of 100 pixels, against the same moved by a pixel."""
    truth = np.arange(1, count + 1, dtype=np.int32).reshape(100, -1).repeat(10, 0).repeat(10, 1)
    found = np.roll(truth, (1, 1), (0, 1))
    imgseg.object_scores(found[:9, :9], truth[:9, :9])
    tracemalloc.start()
    imgseg.object_scores(found, truth)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak
