"""Reading and writing the JSON of labelme, and of tools that follow it, such as AnyLabeling."""

import base64
import io
import json
import math
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np

from imgseg.annotations.model import (
    IMGSEG_KEY,
    AnnotatedImage,
    AnnotationRequest,
    ClassLabel,
    Shape,
    normalise_name,
    normalise_path,
)
from imgseg.annotations.rasterise import as_points, draw_polyline, fill_polygon
from imgseg.core.label_map import DEFAULT_CLASS, LabelMap
from imgseg.io.decoding import ReadOptions
from imgseg.io.read import decode
from imgseg.labels.contours import find_contours, slit_polygons
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

_PEN_RADIUS = 5  # labelme's own masks have lines and points of this radius.
_VERSION = "5.5.0"  # The release of labelme whose layout is written.


class LabelmeFile:
    """A parsed labelme file, which annotates one image."""

    title, is_data_set = "labelme", False

    @staticmethod
    def recognises(content: Any) -> bool:
        return isinstance(content, dict) and "shapes" in content

    def __init__(self, content: Any) -> None:
        self._content = content
        if not isinstance(content["shapes"], list):
            raise ValueError("its shapes are not a list")
        self._classes = [_class_label(normalise_name(each["label"])) for each in content["shapes"]]
        self._from_imgseg = IMGSEG_KEY in content
        self._has_classes = not self._from_imgseg or any(
            category.name != DEFAULT_CLASS for category in self._classes
        )

    def classes(self, class_key: str | None) -> set[ClassLabel]:
        # An export saved among the ground truths must not change their class numbers.
        if self._from_imgseg:
            return {
                category for category in self._classes if category.name not in (None, DEFAULT_CLASS)
            }
        return set(self._classes)

    def pictures(self) -> list[str]:
        return [normalise_path(path)] if (path := self._content.get("imagePath")) else []

    def read(self, request: AnnotationRequest) -> AnnotatedImage:
        content, options, shapes = self._content, ReadOptions(None, request.max_pixels), []
        for category, shape in zip(self._classes, content["shapes"], strict=True):
            group = shape.get("group_id")
            label = group if self._from_imgseg and isinstance(group, int) else None
            shapes.append(Shape(category, partial(_draw, shape, options), group, label))
        size: tuple[int, ...] | None = None
        if content.get("imageHeight") and content.get("imageWidth"):
            size = int(content["imageHeight"]), int(content["imageWidth"])
        elif content.get("imageData"):
            size = _decode_embedded(content["imageData"], options).shape[:2]
        return AnnotatedImage(shapes, size, next(iter(self.pictures()), None), self._has_classes)


def _class_label(label: str) -> ClassLabel:
    """Interpret a shape's label as a class number if it is a positive integer, or else a name."""
    return (
        ClassLabel(None, int(label))
        if label.isdecimal() and int(label)
        else ClassLabel(label, None)
    )


def _decode_embedded(text: str, options: ReadOptions) -> Array:
    """Decode an image that is embedded in the JSON as base64."""
    return decode(io.BytesIO(base64.b64decode(text)), options).samples


def _draw(shape: Any, options: ReadOptions, canvas: Array, value: int) -> None:
    """Draw one shape of any of labelme's types."""
    shape_type, points = shape.get("shape_type") or "polygon", as_points(shape["points"])
    if not len(points):
        return
    if shape_type == "rectangle" and len(points) == 2:
        (x0, y0), (x1, y1) = points
        fill_polygon([np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])], canvas, value)
    elif shape_type in ("polygon", "rectangle", "oriented_rectangle", "rotation", "quadrilateral"):
        fill_polygon([points], canvas, value)
    elif shape_type == "circle":
        draw_polyline(points[:1], math.dist(points[0], points[-1]), canvas, value)
    elif shape_type in ("line", "linestrip"):
        draw_polyline(points, _PEN_RADIUS, canvas, value)
    elif shape_type in ("point", "points"):
        for point in points:
            draw_polyline(point[np.newaxis], _PEN_RADIUS, canvas, value)
    elif shape_type == "mask":
        left, top = map(int, points.min(axis=0))
        inside = _decode_embedded(shape["mask"], options)[max(-top, 0) :, max(-left, 0) :, 0] != 0
        window = canvas[max(top, 0) :, max(left, 0) :][: inside.shape[0], : inside.shape[1]]
        window[inside[: window.shape[0], : window.shape[1]]] = value
    else:
        raise InputError(
            f"imgseg cannot draw a shape of the type {shape_type!r}; make it a polygon"
        )


def encode_labelme(label_map: LabelMap, image_path: str, simplify: float) -> bytes:
    """Return a labelme file with a polygon for each connected component of the label map.

    The components of one object share a group id. `image_path` is relative to the folder of the
    JSON file, which is where labelme looks for the image.
    """
    shapes = [
        {
            "label": label_map.class_number_and_name(label)[1],
            "points": points.astype(float).tolist(),
            "group_id": None if label_map.by_class else label,
            "description": "",
            "shape_type": "polygon",
            "flags": {},
            "mask": None,
        }
        for label, points in slit_polygons(find_contours(label_map.labels, simplify))
    ]
    content = {
        "version": _VERSION,
        "flags": {},
        "shapes": shapes,
        "imagePath": PurePath(image_path).as_posix(),
        "imageData": None,
        "imageHeight": label_map.labels.shape[0],
        "imageWidth": label_map.labels.shape[1],
        IMGSEG_KEY: {},
    }
    return f"{json.dumps(content, check_circular=False)}\n".encode()
