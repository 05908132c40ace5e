"""Reading and writing COCO instance annotations, with their run-length encoding.

Shapes are drawn pixel for pixel as pycocotools draws them. Run lengths go down the columns of the
image, and begin with a run of background. They are written as lists, since `frPyObjects`, which
training code calls on every segmentation, does not take the compressed text.
"""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgseg.annotations.class_map import ClassMap, is_background
from imgseg.annotations.geometry import Changes, area_and_box, as_polygons, foreground, report
from imgseg.annotations.model import (
    MAX_COORDINATE,
    AnnotatedImage,
    AnnotatedObject,
    AnnotationRequest,
    AnnotationSummary,
    Bitmap,
    Box,
    ClassLabel,
    Coordinates,
    Entry,
    Part,
    PictureIndex,
    Polygon,
    RunLengths,
    as_points,
    flatten,
    normalise_name,
    normalise_path,
    pairs_of,
)
from imgseg.annotations.rasterise import COCO_TITLE, fill_polygon, mask_of
from imgseg.core.label_map import DEFAULT_CLASS, LabelMap
from imgseg.labels.contours import Rings, find_contours
from imgseg.labels.region_properties import find_runs
from imgseg.labels.segments import relabel_sequential
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, check_same_size
from imgseg.runtime.notices import notice

_OWN_INFO = {"description": "Made by imgseg"}
_LISTS = ("images", "annotations", "categories")
# An annotation's other keys are attributes, which are carried over to other formats.
_STRUCTURE = frozenset({"id", "image_id", "category_id", "segmentation", "bbox", "area", "label"})

# The text form of run lengths has five bits of a count in each character, lowest first.
_BITS = 5
_MORE = 32  # This bit says that another character of the same count follows.
_SIGN = 16  # In a count's last character, this bit says that it is negative.
_FIRST_LETTER = 48  # This is added to make each character printable.
_MAX_LETTERS = 12  # No image has a run that needs more characters than this.


class CocoFile:
    """A parsed COCO file, with its annotations indexed by image."""

    title = COCO_TITLE

    @staticmethod
    def recognises(content: Any) -> bool:
        first = content[0] if isinstance(content, list) and content else None
        if isinstance(first, dict) and {"image_id", "category_id"} <= first.keys():
            raise InputError(
                "is a COCO results list, which has detections but no images or classes; "
                "score it with pycocotools (COCO.loadRes and COCOeval)"
            )
        return isinstance(content, dict) and {"images", "annotations"} <= content.keys()

    def __init__(self, content: Any) -> None:
        self._images, annotations = content["images"], content["annotations"]
        self._header = {key: value for key, value in content.items() if key not in _LISTS}
        self._index = PictureIndex([normalise_path(each["file_name"]) for each in self._images])
        self._notices: list[str] = []
        self._annotations = self._group_by_image(annotations)
        used = {int(each) for each in {each["category_id"] for each in annotations}}
        self._read_categories(content.get("categories") or (), used)
        self._boxes_only = all(map(_is_box, annotations))

    def _group_by_image(self, annotations: Sequence[Entry]) -> list[list[Entry]]:
        """Return the annotations of each image in turn."""
        by_id = defaultdict(list)
        for annotation in annotations:
            if "segments_info" in annotation:
                raise InputError("COCO's panoptic JSON holds no shapes; use the PNGs beside it")
            by_id[_id(annotation["image_id"])].append(annotation)
        owners: dict[object, str] = {}
        for image, path in zip(self._images, self._index.paths, strict=True):
            if (key := _id(image["id"])) in owners:
                raise InputError(f"{owners[key]} and {path} both have the id {key}; renumber one")
            owners[key] = path
        groups = [by_id.pop(key, []) for key in owners]
        if by_id:
            self._notices.append(
                f"{sum(map(len, by_id.values())):,} of the annotations belong to no listed image, "
                f"such as those with the image_id {next(iter(by_id))}, and were left out"
            )
        return groups

    def _read_categories(self, categories: Sequence[Entry], used: set[int]) -> None:
        """Give each category its id as its number, or its id plus 1 if the id 0 is a real class."""
        entries: dict[int, Entry] = {}
        for entry in categories:
            if entries.setdefault(int(entry["id"]), entry)["name"] != entry["name"]:
                raise InputError(f"two categories have the id {entry['id']}; renumber one")
        names = {key: normalise_name(entry["name"]) for key, entry in entries.items()}
        # Roboflow lists the parent of all its categories under the id 0.
        parents = {
            normalise_name(entry.get(key))
            for number, entry in entries.items()
            for key in ("name", "supercategory")
            if number
        }
        if 0 not in used and names.get(0) in parents:
            del names[0]
        shift = int((0 in names or 0 in used) and not is_background(names.get(0)))
        if shift:
            self._notices.append(
                "a COCO category has the id 0, which is the background, so each class is its id + 1"
            )
        if len(set(names.values())) < len(names):
            self._notices.append("COCO categories that have the same name were read as one class")
        self._classes = {n: ClassLabel(names.get(n), n + shift) for n in sorted({*names, *used})}
        self._declared = {self._classes[number]: entries[number] for number in names}

    def summary(self, class_key: str | None) -> AnnotationSummary:
        return AnnotationSummary(
            frozenset(self._classes.values()),
            self._index.paths,
            is_data_set=True,
            from_imgseg=self._header.get("info") == _OWN_INFO,
            notices=self._notices,
        )

    def read(self, request: AnnotationRequest) -> AnnotatedImage:
        position = self._index.find(request)
        for text in self._notices if request.position is None else ():
            notice(text)
        image = self._images[position]
        size = (int(image["height"]), int(image["width"])) if image.get("width") else ()
        objects = [
            self._object(each, size or request.size or ()) for each in self._annotations[position]
        ]
        has_classes = any(
            each.label is None or each.category.name != DEFAULT_CLASS for each in objects
        )
        return AnnotatedImage(
            objects,
            size,
            self.title,
            self._index.paths[position],
            has_classes,
            self._declared,
            image,
            self._header,
            self._boxes_only,
        )

    def _object(self, annotation: Entry, size: tuple[int, ...]) -> AnnotatedObject:
        """Read one annotation from its run lengths, its polygons or, if it has neither, its box."""
        segmentation = annotation.get("segmentation")
        parts: list[Part] = []
        if isinstance(segmentation, dict):
            parts.append(_run_lengths(segmentation, size))
        elif not _is_box(annotation):
            assert segmentation
            rings = segmentation if isinstance(segmentation[0], list) else [segmentation]
            parts += [Polygon([_coordinates(ring)]) for ring in rings if len(ring) > 1]
        elif "keypoints" not in annotation or "bbox" in annotation:
            part, annotation = _box(annotation)
            parts.append(part)
        label = annotation.get("label")  # imgseg's exports give each object's number in this key.
        return AnnotatedObject(
            self._classes[int(annotation["category_id"])],
            parts,
            {key: value for key, value in annotation.items() if key not in _STRUCTURE},
            label if isinstance(label, int) else None,
            annotation,
        )


def _id(value: Any) -> object:
    """Return an id in a form in which 1, 1.0 and "1" are equal."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _is_box(annotation: Entry) -> bool:
    """Return whether an annotation has only a box, as CVAT and Roboflow write one."""
    return annotation.get("segmentation") in (None, [], [[]])


def _coordinates(values: Sequence[Any]) -> Coordinates:
    """Return a list from JSON as coordinates, without copying it if it holds ordinary numbers."""
    try:  # `hypot` checks the type and the size of every number in one quick call.
        if len(values) % 2 == 0 and math.hypot(*values) < MAX_COORDINATE:
            return values
    except TypeError:  # Some tools write numbers as text.
        pass
    return flatten(as_points(np.reshape(values[: len(values) // 2 * 2], (-1, 2))))


def _box(annotation: Entry) -> tuple[Part, Entry]:
    """Return an annotation's box, and a copy of the annotation that agrees with it.

    CVAT gives a box's rotation about its centre in degrees, clockwise. Such a box becomes a
    polygon, and the copy loses its `bbox` and rotation.
    """
    if len(annotation["bbox"]) != 4:
        raise ValueError("a bbox must be x, y, width and height")
    x, y, width, height = _coordinates(annotation["bbox"])
    box, attributes = Box(x, y, x + width, y + height), annotation.get("attributes")
    if not (isinstance(attributes, dict) and float(attributes.get("rotation") or 0)):
        return box, annotation | {"bbox": [x, y, width, height]}
    angle, centre = math.radians(float(attributes["rotation"])), (x + width / 2, y + height / 2)
    cos, sin = math.cos(angle), math.sin(angle)
    corners = (pairs_of(box.corners) - centre) @ [[cos, sin], [-sin, cos]] + centre
    rest = {key: value for key, value in attributes.items() if key != "rotation"}
    polygon = Polygon([flatten(as_points(corners).round(4))])
    return polygon, annotation | {"bbox": None, "attributes": rest}


def _run_lengths(segmentation: Entry, size: tuple[int, ...]) -> RunLengths:
    own_size, stored = tuple(map(int, segmentation["size"])), segmentation["counts"]
    check_same_size("a mask", own_size, "its image", size or own_size)
    counts = decode_run_lengths(stored) if isinstance(stored, str) else np.array(stored, np.int64)
    pixels = math.prod(own_size)
    if counts.min() < 0 or counts.max() > pixels or counts.sum() != pixels:
        raise ValueError(f"run lengths do not add up to the picture's {pixels:,} pixels")
    return RunLengths(counts)


def decode_run_lengths(text: str) -> Array:
    """Decode COCO's compressed string into run lengths."""
    letters = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - _FIRST_LETTER
    if not len(letters) or letters[-1] >= _MORE or ((letters < 0) | (letters >= 2 * _MORE)).any():
        raise ValueError("run lengths are cut short, or have a stray letter")
    lasts = np.flatnonzero(letters < _MORE)
    sizes = np.diff(lasts, prepend=-1)
    if sizes.max() > _MAX_LETTERS:
        raise ValueError("a run length is larger than any picture")
    digits, firsts = letters % _MORE, lasts - sizes + 1
    digits[lasts] -= _MORE * (digits[lasts] >= _SIGN)
    places = np.arange(len(letters)) - np.repeat(firsts, sizes)
    counts: Array = np.add.reduceat(digits << _BITS * places, firsts)
    # From the fourth on, each count is stored as its difference from the count two before it.
    counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
    return counts


class CocoImage(NamedTuple):
    """One image's entry and annotations in a COCO file. Its ids may clash with other images'."""

    image: Entry
    annotations: list[Entry]
    categories: Mapping[int, str]  # The names of the classes that it uses.
    # The classes that the input file lists, each with its extra JSON keys, and the map that numbers
    # them.
    declared: Mapping[ClassLabel, Entry] = {}
    class_map: ClassMap = ClassMap()
    header: Mapping[str, Any] = {}


def coco_objects(
    annotated: AnnotatedImage, class_map: ClassMap, file_name: str, simplify: float
) -> CocoImage:
    """Convert annotated objects to COCO annotations, one for each. `file_name` names the image."""
    changes, from_coco = Changes(), annotated.source == COCO_TITLE
    annotations, categories = [], {}
    for each in annotated.objects if from_coco else foreground(annotated, class_map, changes):
        number, categories[number] = class_map.identify(each.category)
        stated = each.native if from_coco else {}
        entry = {"iscrowd": 0, **each.attributes, **stated, "category_id": number}
        if each.label is not None:
            entry["label"] = each.label
        if not from_coco:  # An attribute of this name must not pass for the annotation's id.
            entry.pop("id", None)
        # What a COCO file says of an object's area and box is kept, since it is scored by them.
        measured = bool(stated.get("bbox")) and "area" in stated and not simplify
        entry |= _geometry(each.parts, annotated, simplify, measured, changes)
        annotations.append(entry)
    report(changes, COCO_TITLE)
    height, width = annotated.size
    image = {"file_name": file_name, "height": height, "width": width}
    if from_coco:
        image = {**annotated.native, **image}
    header = annotated.header if from_coco else {}
    return CocoImage(image, annotations, categories, annotated.declared, class_map, header)


def _geometry(
    parts: Sequence[Part],
    annotated: AnnotatedImage,
    simplify: float,
    measured: bool,
    changes: Changes,
) -> Entry:
    """Return the `segmentation`, `area` and `bbox` of an object's COCO annotation.

    `measured` says that the input file gave an area and a box, which are then left out here unless
    the geometry has to change.
    """
    if measured and len(parts) == 1 and isinstance(parts[0], Polygon):  # This is the usual case.
        return {"segmentation": parts[0].rings}
    if any(isinstance(part, Bitmap | RunLengths) for part in parts):
        return _mask_geometry(parts, annotated, measured)
    polygons = [each for part in parts for each in as_polygons(part, annotated, simplify, changes)]
    if any(len(each.rings) > 1 for each in polygons):
        changes["polygons have no holes, so objects with holes are written as masks"] += 1
        return _mask_geometry(polygons, annotated, measured=False)
    # pycocotools would take a polygon of two vertices for a box.
    rings = [each.rings[0] for each in polygons if len(each.rings[0]) > 4]
    if len(rings) < len(polygons):
        changes["cannot hold polygons of fewer than three vertices, so they are left out"] += 1
    is_box = len(parts) == 1 and isinstance(parts[0], Box)
    stays_box = is_box and (annotated.boxes_only or annotated.source == COCO_TITLE)
    geometry: Entry = {"segmentation": [] if stays_box else rings}
    if not measured:
        geometry["area"], geometry["bbox"] = area_and_box(polygons, annotated.size[0])
    return geometry


def _mask_geometry(parts: Sequence[Part], annotated: AnnotatedImage, measured: bool) -> Entry:
    if measured and isinstance(parts[0], RunLengths):
        return {"segmentation": {"size": annotated.size, "counts": parts[0].counts.tolist()}}
    left, top, pixels = mask_of(parts, annotated)
    columns, rows = np.nonzero(np.diff(pixels.T, axis=1, prepend=False, append=False))
    runs = np.column_stack([columns[::2] + left, rows.reshape(-1, 2) + top])
    counts = _run_counts(runs, annotated.size)
    return {
        "segmentation": {"size": annotated.size, "counts": counts.tolist()},
        "area": float(counts[1::2].sum()),
        "bbox": [left, top, *pixels.shape[::-1]],
    }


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


def encode_coco(images: Sequence[CocoImage]) -> bytes:
    """Return one COCO file that holds the annotations of all these images.

    Images and annotations keep their ids if those are distinct. Otherwise they count from 1, since
    COCO's evaluation takes 0 to mean that there is no match.
    """
    categories = _join_categories(images)
    pictures = _with_ids([each.image for each in images], zero_is_valid=True)
    annotations = []
    for each, picture in zip(images, pictures, strict=True):
        ids = {number: categories[name]["id"] for number, name in each.categories.items()}
        annotations += [
            entry | {"image_id": picture["id"], "category_id": ids[entry["category_id"]]}
            for entry in each.annotations
        ]
    content: Entry = {"info": _OWN_INFO, "licenses": []}
    if all(each.header == images[0].header for each in images):
        content |= images[0].header
    content |= {
        "categories": sorted(categories.values(), key=lambda entry: entry["id"]),
        "images": pictures,
        "annotations": _with_ids(annotations, zero_is_valid=False),
    }
    return f"{json.dumps(content, separators=(',', ':'), check_circular=False)}\n".encode()


def _join_categories(images: Sequence[CocoImage]) -> dict[str, Entry]:
    """Return COCO's category entries by name, for all classes that the images use or declare."""
    listed: dict[str, tuple[int, Entry]] = {}
    # The images of one file share one list, which need not be gone through for each of them.
    for each in {id(each.declared): each for each in images}.values():
        for category, entry in each.declared.items():
            if category.name in each.class_map.numbers:
                number, name = each.class_map.identify(category)
                listed.setdefault(name, (number, entry))
    for each in images:
        given = each.class_map.numbers if each.class_map.given and each is images[0] else {}
        for number, name in (*each.categories.items(), *((n, k) for k, n in given.items() if n)):
            listed.setdefault(name, (number, {}))
    listed = listed or {DEFAULT_CLASS: (1, {})}
    # If a label map and annotations give one number to two classes, the later gets a free number.
    ids = ClassMap.from_files({name: [ClassLabel(name, n)] for name, (n, _) in listed.items()})
    return {
        name: {"supercategory": "", **entry, "id": ids.numbers[name], "name": name}
        for name, (_, entry) in listed.items()
    }


def _with_ids(entries: list[Entry], *, zero_is_valid: bool) -> list[Entry]:
    """Return COCO images or annotations as they are if their ids are distinct, or renumbered.

    The new ids count from 1.
    """
    ids = {each.get("id") for each in entries} - ({None} if zero_is_valid else {None, 0})
    if len(ids) == len(entries):
        return entries
    return [{"id": 0, **each} | {"id": number} for number, each in enumerate(entries, 1)]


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
            own_runs = runs.extents[runs.starts[label - 1] : runs.starts[label]]
            counts = _run_counts(own_runs, numbers.shape)
            segmentation = {"size": numbers.shape, "counts": counts.tolist()}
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
