"""Polygons and class scores against rasterio and scikit-learn, memory, and converting COCO."""

import json
import sys
import tracemalloc
from collections.abc import Iterator
from functools import partial
from itertools import count as count_from
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.features import rasterize, shapes
from sklearn.metrics import jaccard_score

import imgseg
from imgseg.runtime.arrays import Array
from scripts.benchmark.figures import (
    SYNTHETIC,
    TUNED,
    Bar,
    Figure,
    Files,
    at_least,
    at_most,
    bars,
)
from scripts.benchmark.measuring import IMGSEG, race, run, timed
from scripts.data import data_folder, mosaic, rgb

_LOAD_AND_DUMP = """
import json, sys
with open(sys.argv[1]) as source, open(sys.argv[2], "w") as target:
    target.write(json.dumps(json.load(source)))
"""


def measure() -> Iterator[Figure]:
    labels, files = _pieces()[:1000, :1500], Files(1, TUNED)
    exact = imgseg.polygons(labels)
    drawn = rasterize([(geometry, label) for label, geometry in exact.items()], labels.shape)
    work = f"Polygons of {len(exact):,} components: pixels that differ when rasterio draws them"
    yield Figure(work, (drawn != labels).sum(), "{}", files, Bar(0, 0))
    before, after = (
        [shapely.geometry.shape(geometry) for geometry in each.values()]
        for each in (exact, imgseg.polygons(labels, 1))
    )
    invalid = np.count_nonzero(~shapely.is_valid(before + after))
    work = "The same, exact and at `--simplify 1`: geometries that shapely finds invalid"
    yield Figure(work, invalid, "{}", files, Bar(0, 0))
    gap = abs(shapely.area(after).sum() - labels.size)
    yield Figure("The same at `--simplify 1`: area gained or lost", gap, "{:g}", files, Bar(0, 0))
    share = shapely.get_num_coordinates(after).sum() / shapely.get_num_coordinates(before).sum()
    yield Figure("The same at `--simplify 1`: vertices left", share, "{:.0%}", files)
    folder = data_folder() / "annotations"
    same = [
        imgseg.read_labels(path) == imgseg.read_labels(folder / "voc" / f"{path.stem}.png")
        for path in sorted(folder.glob("labelme/*.json"))
    ]
    work = "labelme files: pixels that agree with Pillow's polygons"
    yield Figure(work, np.mean(same), "{:.1%}", Files(len(same), TUNED))
    small, large = _object_memory(10_000), _object_memory(100_000)
    shown = f"{{:.1f}}× ({large / 1e6:.0f} MB)"
    work = "`object_scores`, 100,000 objects against 100,000: memory against a tenth of them"
    yield Figure(work, large / small, shown, Files(1, SYNTHETIC), at_most(11))


def measure_speed() -> Iterator[Figure]:
    labels, files = _pieces(), Files(1, TUNED)
    imgseg.polygons(labels[:9, :9], 1)
    tenths = [tile.copy() for half in np.vsplit(labels, 2) for tile in np.hsplit(half, 5)]
    ours, theirs, simplified, parts = race(
        partial(imgseg.polygons, labels),
        lambda: list(shapes(labels)),
        partial(imgseg.polygons, labels, 1),
        lambda: list(map(imgseg.polygons, tenths)),
        rounds=3,
    )
    work = f"`polygons`, {labels.max():,} components: speed against rasterio's `shapes`"
    yield Figure(work, theirs / ours, f"{{:.1f}}× ({ours:.1f} s)", files, at_least(1))
    shown = f"{{:.1f}}× ({simplified:.1f} s)"
    yield Figure("The same with `simplify=1`", theirs / simplified, shown, files)
    work = "The same, exact: time against the mean of its tenths"
    yield Figure(work, 10 * ours / parts, "{:.1f}×", files, at_most(14.5), at_most(12))
    found, truth = (each.astype(np.uint8) for each in (labels % 21, np.roll(labels, 3, 1) % 21))
    imgseg.class_scores(found[:9], truth[:9])
    [ours] = race(partial(imgseg.class_scores, found, truth))
    theirs = timed(partial(jaccard_score, truth.ravel(), found.ravel(), average=None))
    work = "`class_scores`, 21 classes in 12 megapixels: speed against `jaccard_score`"
    yield Figure(work, theirs / ours, f"{{:.0f}}× ({ours * 1000:.0f} ms)", files, at_least(10))


def measure_conversions() -> Iterator[Figure]:
    """Time whole processes, so that each side pays for starting Python and importing."""
    Path("small.json").write_text(json.dumps(synthetic_coco(5_000)))
    Path("large.json").write_text(json.dumps(synthetic_coco(15_000)))
    folders, files = count_from(), Files(1, SYNTHETIC)

    def to_coco(source: str) -> None:
        run(*IMGSEG, "export", source, "-q", "-o", "copy.json")

    def to_yolo(source: str) -> None:
        run(*IMGSEG, "export", source, "-q", "--export", "yolo", "-d", str(next(folders)))

    peer, coco, yolo = race(
        partial(run, sys.executable, "-c", _LOAD_AND_DUMP, "small.json", "copy.json"),
        partial(to_coco, "small.json"),
        partial(to_yolo, "small.json"),
        rounds=3,
    )
    for name, convert, seconds, time_fallback, growth_fallback in (
        ("COCO", to_coco, coco, None, at_most(3.65)),
        ("YOLO", to_yolo, yolo, at_most(4.4), None),
    ):
        work, shown = f"COCO to {name}: time against `json`", f"{{:.1f}}× ({seconds:.1f} s)"
        yield Figure(work, seconds / peer, shown, files, *bars(at_most(3), time_fallback))
        work = "The same: time for three times as many pictures"
        growth = timed(partial(convert, "large.json")) / seconds
        yield Figure(work, growth, "{:.1f}×", files, *bars(at_most(3.5), growth_fallback))


def synthetic_coco(pictures: int) -> dict[str, Any]:
    """Make a data set of 640×480 pictures, with 7.2 annotations for each and 80 classes.

    A polygon has 8 to 40 vertices. One object in ten has two parts, and one in a hundred is a crowd
    in run lengths.
    """
    random, annotations = np.random.default_rng(0), []
    for number in range(1, pictures * 36 // 5 + 1):
        (x, y), radius = random.uniform([80, 80], [480, 400]), random.uniform(5, 60)
        segmentation: Any = []
        for shift in (0, 90) if number % 10 == 1 else (0,):
            angles = np.sort(random.uniform(0, 2 * np.pi, random.integers(8, 41)))
            ring = np.column_stack([np.cos(angles), np.sin(angles)]) * radius + (x + shift, y)
            segmentation.append(ring.round(2).ravel().tolist())
        if is_crowd := number % 100 == 0:
            disc = np.hypot(*np.ogrid[-x : 640 - x, -y : 480 - y])[:640, :480] < radius
            changes = np.flatnonzero(np.diff(disc.ravel())) + 1
            counts = np.diff(changes, prepend=0, append=disc.size)
            segmentation = {"counts": counts.tolist(), "size": [480, 640]}
        annotations.append(
            {
                "segmentation": segmentation,
                "area": np.pi * radius**2,
                "iscrowd": int(is_crowd),
                "image_id": int(random.integers(pictures)),
                "bbox": np.round([x - radius, y - radius, 2 * radius, 2 * radius], 2).tolist(),
                "category_id": int(random.integers(1, 81)),
                "id": number,
            }
        )
    return {
        "images": [
            {"id": n, "file_name": f"{n:012}.jpg", "width": 640, "height": 480}
            for n in range(pictures)
        ],
        "annotations": annotations,
        "categories": [{"id": n, "name": f"class {n}"} for n in range(1, 81)],
    }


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
