"""Reading and writing COCO instance annotations, with their run-length encoding.

Shapes are drawn pixel for pixel as pycocotools draws them. Run lengths go down the columns of the
image, and begin with a run of background.
"""

import json
from collections import defaultdict
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from imgseg.annotations.class_map import is_background
from imgseg.annotations.model import (
    AnnotatedImage,
    AnnotationRequest,
    ClassLabel,
    Shape,
    normalise_name,
    normalise_path,
)
from imgseg.annotations.rasterise import as_points, fill_polygon
from imgseg.core.label_map import DEFAULT_CLASS, LabelMap
from imgseg.io.formats import stem_of
from imgseg.labels.contours import Rings, find_contours
from imgseg.labels.region_properties import find_runs
from imgseg.labels.segments import relabel_sequential
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, check_same_size
from imgseg.runtime.notices import notice

Entry = dict[str, Any]  # One JSON object, such as an image or an annotation.

# The text form of run lengths has five bits of a count in each character, lowest first.
_BITS = 5
_MORE = 32  # This bit says that another character of the same count follows.
_SIGN = 16  # In a count's last character, this bit says that it is negative.
_FIRST_LETTER = 48  # This is added to make each character printable.
_MAX_LETTERS = 12  # No image has a run that needs more characters than this.


class CocoFile:
    """A parsed COCO file, with its annotations indexed by image.

    A class's number is its category id. If a category other than the background has the id 0, all
    the ids are raised by 1.
    """

    title, is_data_set = "COCO", True

    @staticmethod
    def recognises(content: Any) -> bool:
        return isinstance(content, dict) and {"images", "annotations"} <= content.keys()

    def __init__(self, content: Any) -> None:
        self._images = content["images"]
        self._by_stem, self._by_image = defaultdict(list), defaultdict(list)
        for image in self._images:
            self._by_stem[stem_of(_path(image))].append(image)
        for annotation in content["annotations"]:
            if "segments_info" in annotation:
                raise InputError("COCO's panoptic JSON holds no shapes; use the PNGs beside it")
            self._by_image[str(annotation["image_id"])].append(annotation)
        names = {
            int(each["id"]): normalise_name(each["name"]) for each in content.get("categories", ())
        }
        used = {int(each["category_id"]) for each in content["annotations"]}
        self._shifted = 0 in used and not is_background(names.get(0))
        self._classes = {
            n: ClassLabel(names.get(n), n + self._shifted) for n in sorted({*names, *used})
        }

    def classes(self, class_key: str | None) -> set[ClassLabel]:
        return set(self._classes.values())

    def pictures(self) -> list[str]:
        return [str(_path(image)) for image in self._images]

    def read(self, request: AnnotationRequest) -> AnnotatedImage:
        image = self._find_image(request)
        if self._shifted:
            notice(
                "a COCO category has the id 0, which is the background; each class is its id + 1"
            )
        shapes = [
            Shape(
                self._classes[int(each["category_id"])],
                partial(_draw, each),
                None,
                _object_label(each),
            )
            for each in self._by_image.get(str(image["id"]), ())
        ]
        has_classes = any(
            each.label is None or each.category.name != DEFAULT_CLASS for each in shapes
        )
        size = (int(image["height"]), int(image["width"])) if image.get("width") else None
        return AnnotatedImage(shapes, size, str(_path(image)), has_classes)

    def _find_image(self, request: AnnotationRequest) -> Any:
        """Return the entry of the requested image, matched by the stem of its file name.

        If several have that stem, the one whose folders and extension agree best is chosen.
        """
        if len(self._images) == 1 and request.alone:
            return self._images[0]
        if request.name is None:
            raise InputError(f"holds {len(self._images):,} images; pick one with `image_name`")
        wanted = PurePosixPath(normalise_path(request.name))

        def similarity(image: Any) -> tuple[int, bool]:
            path = _path(image)
            same = [a == b for a, b in zip(path.parts[-2::-1], wanted.parts[-2::-1], strict=False)]
            return [*same, False].index(False), path.name == wanted.name

        found = sorted(self._by_stem.get(stem_of(wanted), ()), key=similarity, reverse=True)
        if not found:
            raise InputError(f"lists no image named {wanted.name}; the names must match")
        if len(found) > 1 and similarity(found[0]) == similarity(found[1]):
            raise InputError(f"both {_path(found[0])} and {_path(found[1])} match {wanted.name}")
        return found[0]


def _path(image: Any) -> PurePosixPath:
    return PurePosixPath(normalise_path(image["file_name"]))


def _object_label(annotation: Any) -> int | None:
    """Return the label that imgseg's export recorded for an annotation, if there is one."""
    return label if isinstance(label := annotation.get("label"), int) else None


def _draw(annotation: Any, canvas: Array, value: int) -> None:
    """Draw one annotation from its run lengths, its polygons or, if it has neither, its box."""
    segmentation = annotation.get("segmentation")
    if isinstance(segmentation, dict):
        size, counts = tuple(map(int, segmentation["size"])), segmentation["counts"]
        check_same_size("a mask", size, "its image", canvas.shape)
        lengths = (
            decode_run_lengths(counts) if isinstance(counts, str) else np.array(counts, np.int64)
        )
        _draw_runs(lengths, canvas, value)
        return
    if not segmentation or segmentation == [[]]:  # CVAT and Roboflow write a box this way.
        x, y, width, height = annotation["bbox"]
        segmentation = [[x, y, x, y + height, x + width, y + height, x + width, y]]
    for polygon in segmentation if isinstance(segmentation[0], list) else [segmentation]:
        points = as_points(np.reshape(polygon[: len(polygon) // 2 * 2], (-1, 2)))
        fill_polygon([points], canvas, value, as_coco=True)


class CocoImage(NamedTuple):
    """One image's share of a COCO file, before ids are assigned."""

    image: Entry
    annotations: list[Entry]
    categories: dict[int, str]


def coco_image(label_map: LabelMap, file_name: str, simplify: float) -> CocoImage:
    """Trace a label map into COCO annotations, one for each label. `file_name` names its image."""
    numbers, labels = relabel_sequential(label_map.labels)
    shapes = _segmentations(find_contours(numbers, simplify), numbers, redrawn=simplify > 0)
    categories = {number: name for number, name in label_map.names.items() if number > 0}
    annotations = []
    for label, shape in zip(labels.tolist(), shapes, strict=True):
        number, categories[number] = label_map.class_number_and_name(label)
        annotations.append({"category_id": number, "label": label, "iscrowd": 0, **shape})
    image = {"file_name": file_name, "height": numbers.shape[0], "width": numbers.shape[1]}
    return CocoImage(image, annotations, categories)


def encode_coco(images: list[CocoImage]) -> bytes:
    """Return one COCO file that holds the annotations of all these images.

    Ids count from 1, since COCO's evaluation takes 0 to mean that there is no match.
    """
    names = {number: name for each in images for number, name in each.categories.items()}
    names = names or {1: DEFAULT_CLASS}
    entries = [(at, entry) for at, each in enumerate(images, 1) for entry in each.annotations]
    content = {
        "info": {"description": "Made by imgseg"},
        "licenses": [],
        "categories": [{"id": n, "name": names[n], "supercategory": ""} for n in sorted(names)],
        "images": [{"id": at, **each.image} for at, each in enumerate(images, 1)],
        "annotations": [
            {"id": number, "image_id": at, **entry} for number, (at, entry) in enumerate(entries, 1)
        ],
    }
    return f"{json.dumps(content, separators=(',', ':'), check_circular=False)}\n".encode()


def _segmentations(rings: Rings, numbers: Array, *, redrawn: bool) -> list[Entry]:
    """Return the `segmentation`, `area` and `bbox` of each label of a map that is numbered from 1.

    COCO's polygons cannot have holes, so a label with holes is written as run lengths. With
    `redrawn`, those are taken from the simplified rings rather than from the map.
    """
    if not len(rings.labels):
        return []
    spans = rings.by_label()
    firsts = rings.starts[[span.start for span in spans.values()]]
    (x, y), (next_x, next_y) = rings.points.T, rings.points[rings.following()].T.astype(np.int64)
    areas = (np.add.reduceat(x * next_y - next_x * y, firsts) / 2).tolist()
    low, high = (each.reduceat(rings.points, firsts) for each in (np.minimum, np.maximum))
    boxes, starts = np.hstack([low, high - low]).tolist(), rings.starts.tolist()
    with_holes = set(rings.labels[~rings.outer].tolist())
    if with_holes:
        runs = find_runs((_redraw(rings, numbers.shape) if redrawn else numbers).T, len(spans))
    shapes = []
    for (label, span), area, box in zip(spans.items(), areas, boxes, strict=True):
        segmentation: Any
        if label in with_holes:
            counts = _run_counts(
                runs.extents[runs.starts[label - 1] : runs.starts[label]], numbers.shape
            )
            segmentation = {"size": numbers.shape, "counts": encode_run_lengths(counts)}
            area = float(counts[1::2].sum())
        else:
            own = range(span.start, span.stop)
            segmentation = [rings.points[starts[n] : starts[n + 1]].ravel().tolist() for n in own]
        shapes.append({"area": area, "bbox": box, "segmentation": segmentation})
    return shapes


def _redraw(rings: Rings, size: tuple[int, ...]) -> Array:
    """Rasterise rings as pycocotools does, so that run-length masks fit between the polygons."""
    canvas, points = np.zeros(size, np.int32), np.split(rings.points, rings.starts[1:-1])
    firsts = np.flatnonzero(rings.outer).tolist()
    for first, stop in zip(firsts, [*firsts[1:], None], strict=True):
        fill_polygon(points[first:stop], canvas, int(rings.labels[first]), as_coco=True)
    return canvas


def _run_counts(runs: Array, size: tuple[int, ...]) -> Array:
    """Convert a label's vertical runs to COCO's alternating counts of background and foreground.

    Each row of `runs` is the column, the first y, and the y after the last.
    """
    changes = (runs[:, :1].astype(np.int64) * size[0] + runs[:, 1:]).ravel()
    # A run that ends a column may go on in the next.
    places, times = np.unique(changes, return_counts=True)
    counts: Array = np.diff(places[times == 1], prepend=0, append=size[0] * size[1])
    return counts if counts[-1] else counts[:-1]


def encode_run_lengths(counts: Array) -> str:
    """Encode run lengths as COCO's compressed string.

    Each count after the third is stored as its difference from the count two before it.
    """
    values = counts.astype(np.int64)
    values[3:] -= counts[1:-2]
    size = int(np.abs(values).max()).bit_length() // _BITS + 1
    rests = values[:, np.newaxis] >> _BITS * np.arange(size)
    more = (rests < -_SIGN) | (rests >= _SIGN)
    written = np.column_stack([np.ones(len(values), bool), more[:, :-1]])
    letters = (rests % _MORE + _MORE * more + _FIRST_LETTER)[written]
    return str(letters.astype(np.uint8).tobytes().decode())


def decode_run_lengths(text: str) -> Array:
    """Decode COCO's compressed string into run lengths."""
    letters = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - _FIRST_LETTER
    if not len(letters) or letters[-1] >= _MORE or ((letters < 0) | (letters >= 2 * _MORE)).any():
        raise ValueError("run lengths are cut short, or have a stray letter")
    lasts = np.flatnonzero(letters < _MORE)
    sizes = np.diff(lasts, prepend=-1)
    if sizes.max() > _MAX_LETTERS:
        raise ValueError("a run is longer than any picture")
    digits, firsts = letters % _MORE, lasts - sizes + 1
    digits[lasts] -= _MORE * (digits[lasts] >= _SIGN)
    places = np.arange(len(letters)) - np.repeat(firsts, sizes)
    counts: Array = np.add.reduceat(digits << _BITS * places, firsts)
    counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
    return counts


def _draw_runs(counts: Array, canvas: Array, value: int) -> None:
    """Set the foreground pixels of a run-length mask to `value`."""
    if counts.min() < 0 or counts.max() > canvas.size or counts.sum() != canvas.size:
        raise ValueError(f"run lengths do not add up to the picture's {canvas.size:,} pixels")
    # Only the columns that the shape reaches are unpacked.
    height, inner = len(canvas), counts[1 : len(counts) // 2 * 2]
    left, before = divmod(int(counts[0]), height)
    lengths = np.array([before, *inner.tolist(), -(before + int(inner.sum())) % height])
    inside = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(-1, height).T
    canvas[:, left : left + inside.shape[1]][inside] = value
