"""Polygons and class scores against rasterio and scikit-learn, memory, and converting COCO."""

import json
import sys
import tempfile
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
from scripts.benchmark.measuring import IMGSEG, Figure, race, run
from scripts.data import data_folder, mosaic, rgb

_LOAD_AND_DUMP = """
import json, sys
with open(sys.argv[1]) as source, open(sys.argv[2], "w") as target:
    target.write(json.dumps(json.load(source)))
"""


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


def measure_conversions() -> Iterator[Figure]:
    """Time whole processes, so that each side pays for starting Python and importing."""
    with tempfile.TemporaryDirectory() as name:
        folder, fresh = Path(name), count_from()
        small, large, copy = folder / "small.json", folder / "large.json", folder / "copy.json"
        small.write_text(json.dumps(synthetic_coco(5_000)))
        large.write_text(json.dumps(synthetic_coco(15_000)))

        def to_coco(source: Path) -> None:
            run(*IMGSEG, "export", source, "-q", "-o", copy)

        def to_yolo(source: Path) -> None:
            run(
                *IMGSEG, "export", source, "-q", "--export", "yolo", "-d", folder / str(next(fresh))
            )

        peer, *ours = race(
            partial(run, sys.executable, "-c", _LOAD_AND_DUMP, small, copy),
            *(partial(convert, each) for convert in (to_coco, to_yolo) for each in (small, large)),
            rounds=3,
        )
    for title, (seconds, tripled) in (("COCO", ours[:2]), ("YOLO", ours[2:])):
        work = f"COCO to {title}, 5,000 pictures and 36,000 annotations: time against `json`"
        yield Figure(work, seconds / peer, f"{{:.1f}}× ({seconds:.1f} s)", None, 3)
        yield Figure(
            "The same: time for three times as many", tripled / seconds, "{:.1f}×", None, 3.5
        )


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
