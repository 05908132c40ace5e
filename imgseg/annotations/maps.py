"""From a file of annotations to a label map, numbered both as classes and as objects."""

from collections.abc import Hashable, Sequence
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import numpy as np

from imgseg.annotations.documents import checking, kinds_in, load
from imgseg.annotations.legend import IGNORED, Legend
from imgseg.annotations.sheet import Kind, Picture, Shape
from imgseg.core.label_map import VOID, LabelMap
from imgseg.io.files import Source
from imgseg.io.limits import Request
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, check_same_size
from imgseg.runtime.notices import notice


def draw_annotations(
    file: BinaryIO, source: Source, picture: Picture, legend: Legend | None, read_as: str | None
) -> LabelMap:
    """Without a `legend`, classes are numbered with those of the file's folder."""
    path = Path(source) if not isinstance(source, bytes) and Path(source).is_file() else None
    document = load(file, path, picture.max_pixels)
    with checking(document.title):
        sheet = document.sheet(picture)
        if (size := sheet.size or picture.size) is None:
            raise InputError(f"this {document.title} does not give its picture's size; add `image`")
        if min(size) < 1:
            raise ValueError(f"its picture is {size[1]}×{size[0]}")
        Request(None, picture.max_pixels).check_size(size[1], size[0])
        check_same_size("what was annotated", size, "the picture", picture.size or size)
        kinds = {shape.kind for shape in sheet.shapes if shape.kind.name != IGNORED}
        if not sheet.has_classes:
            legend = Legend.of(kinds)
        elif legend is None or not legend.given:
            legend = _completed(legend, kinds | document.kinds(picture.class_key), path, picture)
        legend = legend.for_markers(kinds) if picture.as_markers else legend
        canvas, firsts = _draw(sheet.shapes, size)
        classes = [
            VOID if each.kind.name == IGNORED else legend.number(each.kind) for each in firsts
        ]
        objects = _object_numbers(firsts, classes)
        views = {"classes": _painted(classes, canvas), "objects": _painted(objects, canvas)}
    return LabelMap(
        views[read_as or ("classes" if sheet.has_classes else "objects")],
        picture.metadata.placement(),
        views,
        dict(zip(objects, classes, strict=True)) if sheet.has_classes else {},
        legend.names(kinds) if sheet.has_classes else {},
        sheet.picture and PurePosixPath(sheet.picture).name,
        read_as == "classes",
    )


def _completed(
    legend: Legend | None, kinds: set[Kind], path: Path | None, picture: Picture
) -> Legend:
    if legend is not None:
        known = {Kind(*each) for each in legend.numbers.items()}
        unknown = {kind for kind in kinds if kind.name not in legend.numbers}
        is_new = any(kind.number is None and kind.name != IGNORED for kind in unknown)
        return Legend.of(known | unknown) if is_new else legend
    if path and any(kind.number is None for kind in kinds):
        kinds = kinds | kinds_in(path.parent.glob("*"), picture.max_pixels, picture.class_key)
    return Legend.of(kinds)


def _draw(shapes: Sequence[Shape], size: tuple[int, ...]) -> tuple[Array, list[Shape]]:
    """Each object's pixels as its place in the file, from 1, and each object's first shape."""
    canvas, firsts = np.zeros(size, np.int32), []
    places: dict[Hashable, int] = {}
    for index, shape in enumerate(shapes):
        key = index if shape.group is None else (shape.kind, shape.group)
        if key not in places:
            firsts.append(shape)
            places[key] = len(firsts)
        shape.draw(canvas, places[key])
    drawn = np.zeros(len(firsts) + 1, bool)
    drawn[canvas] = True
    if missing := np.count_nonzero(~drawn[1:]):
        notice(
            f"no pixel is drawn for {missing:,} of {len(firsts):,} annotated shapes: "
            "too small, outside the picture, or covered by later ones"
        )
    return canvas, firsts


def _object_numbers(firsts: Sequence[Shape], classes: Sequence[int]) -> list[int]:
    """The file's own if they are all different, or else from 1. Background is no object."""
    real = [at for at, number in enumerate(classes) if number not in (0, VOID)]
    labels = [firsts[at].label or 0 for at in real]
    if len(set(labels) - {0}) < len(labels):
        labels = list(range(1, len(real) + 1))
    numbers = dict(zip(real, labels, strict=True))
    return [numbers.get(at, number) for at, number in enumerate(classes)]


def _painted(numbers: Sequence[int], canvas: Array) -> Array:
    if max(numbers, default=0) >= 2**63:
        unsigned = [VOID % 2**64 if number == VOID else number for number in numbers]
        return np.array([0, *unsigned], np.uint64).take(canvas)
    table = np.array([0, *numbers], np.int64)
    small = table.astype(np.int32)
    painted: Array = (small if np.array_equal(small, table) else table)[canvas]
    return painted
