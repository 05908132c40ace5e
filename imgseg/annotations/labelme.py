"""The JSON of labelme, and of the tools that follow it, such as AnyLabeling."""

import base64
import io
import math
from functools import partial
from typing import Any

import numpy as np

from imgseg.annotations.drawing import as_points, fill, stroke
from imgseg.annotations.sheet import (
    NO_CLASS,
    OWN_KEY,
    Kind,
    Picture,
    Shape,
    Sheet,
    plain,
    plain_path,
)
from imgseg.io.limits import Request
from imgseg.io.read import decode
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

_PEN_RADIUS = 5  # labelme's own masks have lines and points of this size.


class Labelme:
    title, is_data_set = "labelme", False

    @staticmethod
    def recognises(content: Any) -> bool:
        return isinstance(content, dict) and "shapes" in content

    def __init__(self, content: Any) -> None:
        self._content = content
        if not isinstance(content["shapes"], list):
            raise ValueError("its shapes are not a list")
        self._kinds = [_kind(plain(each["label"])) for each in content["shapes"]]
        self._is_own = OWN_KEY in content
        self._has_classes = not self._is_own or any(kind.name != NO_CLASS for kind in self._kinds)

    def kinds(self, class_key: str | None) -> set[Kind]:
        if self._is_own:  # An export that lands among the truths must not renumber them.
            return {kind for kind in self._kinds if kind.name not in (None, NO_CLASS)}
        return set(self._kinds)

    def pictures(self) -> list[str]:
        return [plain_path(path)] if (path := self._content.get("imagePath")) else []

    def sheet(self, picture: Picture) -> Sheet:
        content, request, shapes = self._content, Request(None, picture.max_pixels), []
        for kind, shape in zip(self._kinds, content["shapes"], strict=True):
            group = shape.get("group_id")
            label = group if self._is_own and isinstance(group, int) else None
            shapes.append(Shape(kind, partial(_draw, shape, request), group, label))
        size: tuple[int, ...] | None = None
        if content.get("imageHeight") and content.get("imageWidth"):
            size = int(content["imageHeight"]), int(content["imageWidth"])
        elif content.get("imageData"):
            size = _embedded(content["imageData"], request).shape[:2]
        return Sheet(shapes, size, next(iter(self.pictures()), None), self._has_classes)


def _kind(label: str) -> Kind:
    """A label that is a number is that class, except that something drawn is not class 0."""
    return Kind(None, int(label)) if label.isdecimal() and int(label) else Kind(label, None)


def _embedded(text: str, request: Request) -> Array:
    return decode(io.BytesIO(base64.b64decode(text)), request).samples


def _draw(shape: Any, request: Request, canvas: Array, value: int) -> None:
    form, points = shape.get("shape_type") or "polygon", as_points(shape["points"])
    if not len(points):
        return
    if form == "rectangle" and len(points) == 2:
        (x0, y0), (x1, y1) = points
        fill([np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])], canvas, value)
    elif form in ("polygon", "rectangle", "oriented_rectangle", "rotation", "quadrilateral"):
        fill([points], canvas, value)
    elif form == "circle":
        stroke(points[:1], math.dist(points[0], points[-1]), canvas, value)
    elif form in ("line", "linestrip"):
        stroke(points, _PEN_RADIUS, canvas, value)
    elif form in ("point", "points"):
        for point in points:
            stroke(point[np.newaxis], _PEN_RADIUS, canvas, value)
    elif form == "mask":
        left, top = map(int, points.min(axis=0))
        inside = _embedded(shape["mask"], request)[max(-top, 0) :, max(-left, 0) :, 0] != 0
        window = canvas[max(top, 0) :, max(left, 0) :][: inside.shape[0], : inside.shape[1]]
        window[inside[: window.shape[0], : window.shape[1]]] = value
    else:
        raise InputError(f"imgseg cannot draw a shape of the type {form!r}; make it a polygon")
