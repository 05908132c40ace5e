"""Reading and writing the JSON of labelme, and of tools that follow it, such as AnyLabeling."""

import base64
import io
import json
import math
from collections.abc import Hashable, Iterator, Mapping
from itertools import count
from pathlib import PurePath
from typing import Any

import numpy as np

from imgseg.annotations.class_map import ClassMap
from imgseg.annotations.geometry import Changes, as_polygons, report, single_ring
from imgseg.annotations.model import (
    IMGSEG_KEY,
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
    Polygon,
    Stroke,
    as_points,
    flatten,
    normalise_name,
    normalise_path,
    pairs_of,
)
from imgseg.core.image import Image
from imgseg.core.label_map import DEFAULT_CLASS, LabelMap
from imgseg.io.decoding import ReadOptions
from imgseg.io.read import decode
from imgseg.io.write import encode_image
from imgseg.labels.contours import find_contours, slit_polygons
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

_TITLE = "labelme"
_PEN_RADIUS = 5  # labelme's own masks have lines and points of this radius.
_VERSION = "5.5.0"  # The release of labelme whose layout is written.
# A shape's other keys are attributes, which are carried over to other formats.
_STRUCTURE = frozenset({"label", "points", "group_id", "shape_type", "mask"})
# labelme writes these for attributes that are unset.
_EMPTY: tuple[object, ...] = (None, "", {}, [])


class LabelmeFile:
    """A parsed labelme file, which annotates one image."""

    title = _TITLE

    @staticmethod
    def recognises(content: Any) -> bool:
        return isinstance(content, dict) and "shapes" in content

    def __init__(self, content: Any) -> None:
        self._content = content
        if not isinstance(content["shapes"], list):
            raise ValueError("its shapes are not a list")
        self._classes = [_class_label(normalise_name(each["label"])) for each in content["shapes"]]
        self._picture = normalise_path(path) if (path := content.get("imagePath")) else None
        self._from_imgseg = IMGSEG_KEY in content
        self._has_classes = not self._from_imgseg or any(
            category.name != DEFAULT_CLASS for category in self._classes
        )

    def summary(self, class_key: str | None) -> AnnotationSummary:
        # An export saved among the ground truths must not change their class numbers.
        classes = frozenset(self._classes if self._has_classes else ())
        pictures = [self._picture] if self._picture else []
        return AnnotationSummary(classes, pictures, from_imgseg=self._from_imgseg)

    def read(self, request: AnnotationRequest) -> AnnotatedImage:
        content, options = self._content, ReadOptions(None, request.max_pixels)
        # Shapes with the same label and group id are one object.
        groups: dict[Hashable, list[int]] = {}
        for at, (category, shape) in enumerate(zip(self._classes, content["shapes"], strict=True)):
            group = shape.get("group_id")
            groups.setdefault(at if group is None else (category, group), []).append(at)
        objects = [self._object(positions, options) for positions in groups.values()]
        size: tuple[int, ...] = ()
        if content.get("imageHeight") and content.get("imageWidth"):
            size = int(content["imageHeight"]), int(content["imageWidth"])
        elif content.get("imageData"):
            size = _decode_embedded(content["imageData"], options).shape[:2]
        native = {key: content[key] for key in ("flags", "imageData") if content.get(key)}
        return AnnotatedImage(
            objects, size, self.title, self._picture, self._has_classes, native=native
        )

    def _object(self, positions: list[int], options: ReadOptions) -> AnnotatedObject:
        """Read one object from the shapes with these indices in the file's list of shapes."""
        shapes = self._content["shapes"]
        layers = [(at, part) for at in positions for part in _parts(shapes[at], options)]
        attributes = {
            key: value
            for at in reversed(positions)
            for key, value in shapes[at].items()
            if key not in _STRUCTURE and value not in _EMPTY
        }
        group = shapes[positions[0]].get("group_id")
        return AnnotatedObject(
            self._classes[positions[0]],
            [part for _, part in layers],
            attributes,
            label=group if self._from_imgseg and isinstance(group, int) else None,
            native={"group_id": group},
            depths=[at for at, _ in layers],
        )


def _class_label(label: str) -> ClassLabel:
    """Interpret a shape's label as a class number if it is a positive integer, or else a name."""
    is_number = label.isdecimal() and int(label)
    return ClassLabel(None, int(label)) if is_number else ClassLabel(label, None)


def _decode_embedded(text: str, options: ReadOptions) -> Array:
    """Decode an image that is embedded in the JSON as base64."""
    return decode(io.BytesIO(base64.b64decode(text)), options).samples


def _parts(shape: Entry, options: ReadOptions) -> list[Part]:
    """Return the geometry of one shape of any of labelme's types."""
    shape_type, points = shape.get("shape_type") or "polygon", as_points(shape["points"])
    if not len(points):
        return []
    if shape_type == "rectangle" and len(points) == 2:
        return [Box(*points.min(axis=0).tolist(), *points.max(axis=0).tolist())]
    if shape_type in ("polygon", "rectangle", "oriented_rectangle", "rotation", "quadrilateral"):
        return [Polygon([flatten(points)])]
    if shape_type == "circle":
        return [Stroke(flatten(points[0]), math.dist(points[0], points[-1]), is_circle=True)]
    if shape_type in ("line", "linestrip"):
        return [Stroke(flatten(points), _PEN_RADIUS)]
    if shape_type in ("point", "points"):
        return [Stroke(point, _PEN_RADIUS) for point in points.tolist()]
    if shape_type == "mask":
        left, top = map(int, points.min(axis=0))
        return [Bitmap(left, top, _decode_embedded(shape["mask"], options)[..., 0] != 0)]
    raise InputError(f"imgseg cannot draw a shape of the type {shape_type!r}; make it a polygon")


def encode_labelme_objects(
    annotated: AnnotatedImage, class_map: ClassMap, image_path: str, simplify: float
) -> bytes:
    """Return a labelme file with a shape for each part of each object.

    `image_path` is relative to the folder of the JSON file, where labelme looks for the image.
    """
    changes, from_labelme = Changes(), annotated.source == _TITLE
    objects, layers = annotated.objects, []
    groups = [each.native.get("group_id") if from_labelme else each.label for each in objects]
    if not from_labelme and len(set(groups)) < len(groups):  # They would join distinct objects.
        groups = [None] * len(groups)
    taken = {group for group in groups if isinstance(group, int)}
    free = (number for number in count(1) if number not in taken)
    for position, (each, group) in enumerate(zip(objects, groups, strict=True)):
        name = class_map.identify(each.category)[1]
        shapes = [
            (each.depths[at] if each.depths else position, shape)
            for at, part in enumerate(each.parts)
            for shape in _shapes(part, annotated, simplify, changes)
        ]
        if not shapes:
            changes["cannot hold objects without a geometry, so they are left out"] += 1
        if group is None and len(shapes) > 1:
            group = next(free)
        layers += [(depth, _entry(name, group, shape, each.attributes)) for depth, shape in shapes]
    report(changes, _TITLE)
    entries = [entry for _, entry in sorted(layers, key=lambda layer: layer[0])]
    return _encode(entries, annotated.size, image_path, annotated.native if from_labelme else {})


def _shapes(
    part: Part, annotated: AnnotatedImage, simplify: float, changes: Changes
) -> Iterator[Entry]:
    """Convert one polygon, box, stroke or mask to labelme shapes, with their types and points."""
    if isinstance(part, Box):
        yield _shape("rectangle", part)
    elif isinstance(part, Stroke) and part.is_circle:
        x, y = part.points
        yield _shape("circle", [x, y, x + part.radius, y])
    elif isinstance(part, Stroke):
        yield _shape({2: "point", 4: "line"}.get(len(part.points), "linestrip"), part.points)
    elif isinstance(part, Bitmap):
        (left, top, pixels), (height, width) = part, part.pixels.shape
        mask = base64.b64encode(encode_image(Image(pixels * np.uint8(255)), "png")).decode()
        yield _shape("mask", [left, top, left + width - 1, top + height - 1]) | {"mask": mask}
    else:
        for polygon in as_polygons(part, annotated, simplify, changes):
            if len(polygon.rings) > 1:
                changes["has no holes, so they are joined to their outlines by slits"] += 1
            yield _shape("polygon", single_ring([polygon]))


def _shape(shape_type: str, points: Coordinates) -> Entry:
    return {"points": pairs_of(points).tolist(), "shape_type": shape_type}


def _entry(name: str, group: object, shape: Entry, attributes: Mapping[str, Any]) -> Entry:
    """Return a shape in labelme's layout. labelme preserves the keys that it does not know."""
    kept = {key: value for key, value in attributes.items() if key not in _STRUCTURE}
    entry = {"label": name, "points": None, "group_id": group, "description": ""}
    return entry | {"shape_type": None, "flags": {}, "mask": None, **kept, **shape}


def encode_labelme(label_map: LabelMap, image_path: str, simplify: float) -> bytes:
    """Return a labelme file with a polygon for each connected component of the label map.

    The components of one object share a group id.
    """
    entries = [
        _entry(
            label_map.class_number_and_name(label)[1],
            None if label_map.by_class else label,
            {"points": points.astype(float).tolist(), "shape_type": "polygon"},
            {},
        )
        for label, points in slit_polygons(find_contours(label_map.labels, simplify))
    ]
    return _encode(entries, label_map.labels.shape, image_path, {})


def _encode(
    shapes: list[Entry], size: tuple[int, ...], image_path: str, native: Mapping[str, Any]
) -> bytes:
    content = {
        "version": _VERSION,
        "flags": {},
        "shapes": shapes,
        "imagePath": PurePath(image_path).as_posix(),
        "imageData": None,
        "imageHeight": size[0],
        "imageWidth": size[1],
        IMGSEG_KEY: {},
        **native,
    }
    return f"{json.dumps(content, check_circular=False)}\n".encode()
