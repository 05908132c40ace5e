"""COCO's instance annotations, for one image or for a whole run."""

import json
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from imgseg.annotations.drawing import fill
from imgseg.annotations.run_lengths import counts_as_text
from imgseg.annotations.sheet import NO_CLASS
from imgseg.batch.exports.subject import Subject
from imgseg.labels.contours import Rings
from imgseg.labels.geometries import rings_of
from imgseg.labels.region_properties import runs_of
from imgseg.labels.segments import renumbered
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice

Entry = dict[str, Any]


class Part(NamedTuple):
    image: Entry
    annotations: list[Entry]
    categories: dict[int, str]


def encode(subject: Subject, file_format: str, simplify: float) -> bytes:
    return gather([part(subject, simplify)])


def part(subject: Subject, simplify: float) -> Part:
    outlined = subject.outlined()
    numbers, labels = renumbered(outlined.labels)
    shapes = _shapes(rings_of(numbers, simplify), numbers, redrawn=simplify > 0)
    categories = {number: name for number, name in outlined.names.items() if number > 0}
    annotations = []
    for label, shape in zip(labels.tolist(), shapes, strict=True):
        number, categories[number] = outlined.kind(label)
        annotations.append({"category_id": number, "label": label, "iscrowd": 0, **shape})
    if not (subject.study or (subject.read and subject.read.picture)):
        notice("COCO names the label map as the picture; give `image` to name the picture itself")
    name = PurePath(subject.job.relative).with_name(subject.picture_path.name).as_posix()
    image = {"file_name": name, "height": numbers.shape[0], "width": numbers.shape[1]}
    return Part(image, annotations, categories)


def gather(parts: list[Part]) -> bytes:
    """Ids count from 1, since COCO's evaluation takes 0 for no match."""
    names = {number: name for each in parts for number, name in each.categories.items()}
    names = names or {1: NO_CLASS}
    entries = [(at, entry) for at, each in enumerate(parts, 1) for entry in each.annotations]
    content = {
        "info": {"description": "Made by imgseg"},
        "licenses": [],
        "categories": [{"id": n, "name": names[n], "supercategory": ""} for n in sorted(names)],
        "images": [{"id": at, **each.image} for at, each in enumerate(parts, 1)],
        "annotations": [
            {"id": number, "image_id": at, **entry} for number, (at, entry) in enumerate(entries, 1)
        ],
    }
    return f"{json.dumps(content, separators=(',', ':'), check_circular=False)}\n".encode()


def _shapes(rings: Rings, numbers: Array, *, redrawn: bool) -> list[Entry]:
    """The segmentation, area and box of each of the labels from 1."""
    if not len(rings.labels):
        return []
    spans = rings.by_label()
    firsts = rings.starts[[span.start for span in spans.values()]]
    (x, y), (next_x, next_y) = rings.points.T, rings.points[rings.following()].T.astype(np.int64)
    areas = (np.add.reduceat(x * next_y - next_x * y, firsts) / 2).tolist()
    low, high = (each.reduceat(rings.points, firsts) for each in (np.minimum, np.maximum))
    boxes, starts = np.hstack([low, high - low]).tolist(), rings.starts.tolist()
    holed = set(rings.labels[~rings.outer].tolist())
    if holed:
        runs = runs_of((_drawn(rings, numbers.shape) if redrawn else numbers).T, len(spans))
    shapes = []
    for (label, span), area, box in zip(spans.items(), areas, boxes, strict=True):
        segmentation: Any
        if label in holed:
            counts = _counts(
                runs.places[runs.starts[label - 1] : runs.starts[label]], numbers.shape
            )
            segmentation = {"size": numbers.shape, "counts": counts_as_text(counts)}
            area = float(counts[1::2].sum())
        else:
            own = range(span.start, span.stop)
            segmentation = [rings.points[starts[n] : starts[n + 1]].ravel().tolist() for n in own]
        shapes.append({"area": area, "bbox": box, "segmentation": segmentation})
    return shapes


def _drawn(rings: Rings, size: tuple[int, ...]) -> Array:
    """As pycocotools will draw the polygons, so that run lengths fit in exactly between them."""
    canvas, points = np.zeros(size, np.int32), np.split(rings.points, rings.starts[1:-1])
    firsts = np.flatnonzero(rings.outer).tolist()
    for first, stop in zip(firsts, [*firsts[1:], None], strict=True):
        fill(points[first:stop], canvas, int(rings.labels[first]), as_coco=True)
    return canvas


def _counts(runs: Array, size: tuple[int, ...]) -> Array:
    """From runs down the columns, as x, the first y and the y after the last."""
    changes = (runs[:, :1].astype(np.int64) * size[0] + runs[:, 1:]).ravel()
    # A run that ends a column may go on in the next.
    places, times = np.unique(changes, return_counts=True)
    counts: Array = np.diff(places[times == 1], prepend=0, append=size[0] * size[1])
    return counts if counts[-1] else counts[:-1]
