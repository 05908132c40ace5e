"""COCO's instance annotations, drawn pixel for pixel as pycocotools draws them."""

from collections import defaultdict
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from imgseg.annotations.drawing import as_points, fill
from imgseg.annotations.legend import is_background
from imgseg.annotations.recognition import stem_of
from imgseg.annotations.run_lengths import counts_of_text, draw_runs
from imgseg.annotations.sheet import NO_CLASS, Kind, Picture, Shape, Sheet, plain, plain_path
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, check_same_size
from imgseg.runtime.notices import notice


class Coco:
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
        names = {int(each["id"]): plain(each["name"]) for each in content.get("categories", ())}
        used = {int(each["category_id"]) for each in content["annotations"]}
        self._shifted = 0 in used and not is_background(names.get(0))
        self._kinds = {n: Kind(names.get(n), n + self._shifted) for n in sorted({*names, *used})}

    def kinds(self, class_key: str | None) -> set[Kind]:
        return set(self._kinds.values())

    def pictures(self) -> list[str]:
        return [str(_path(image)) for image in self._images]

    def sheet(self, picture: Picture) -> Sheet:
        image = self._find(picture)
        if self._shifted:
            notice(
                "a COCO category has the id 0, which is the background; each class is its id + 1"
            )
        shapes = [
            Shape(self._kinds[int(each["category_id"])], partial(_draw, each), None, _label(each))
            for each in self._by_image.get(str(image["id"]), ())
        ]
        has_classes = any(each.label is None or each.kind.name != NO_CLASS for each in shapes)
        size = (int(image["height"]), int(image["width"])) if image.get("width") else None
        return Sheet(shapes, size, str(_path(image)), has_classes)

    def _find(self, picture: Picture) -> Any:
        """The image of the same stem. Of several, that whose folders and extension agree best."""
        if len(self._images) == 1 and picture.alone:
            return self._images[0]
        if picture.name is None:
            raise InputError(f"holds {len(self._images):,} images; pick one with `image_name`")
        wanted = PurePosixPath(plain_path(picture.name))

        def likeness(image: Any) -> tuple[int, bool]:
            path = _path(image)
            same = [a == b for a, b in zip(path.parts[-2::-1], wanted.parts[-2::-1], strict=False)]
            return [*same, False].index(False), path.name == wanted.name

        found = sorted(self._by_stem.get(stem_of(wanted), ()), key=likeness, reverse=True)
        if not found:
            raise InputError(f"lists no image named {wanted.name}; the names must match")
        if len(found) > 1 and likeness(found[0]) == likeness(found[1]):
            raise InputError(f"both {_path(found[0])} and {_path(found[1])} match {wanted.name}")
        return found[0]


def _path(image: Any) -> PurePosixPath:
    return PurePosixPath(plain_path(image["file_name"]))


def _label(annotation: Any) -> int | None:
    return label if isinstance(label := annotation.get("label"), int) else None


def _draw(annotation: Any, canvas: Array, value: int) -> None:
    segmentation = annotation.get("segmentation")
    if isinstance(segmentation, dict):
        size, counts = tuple(map(int, segmentation["size"])), segmentation["counts"]
        check_same_size("a mask", size, "its image", canvas.shape)
        lengths = counts_of_text(counts) if isinstance(counts, str) else np.array(counts, np.int64)
        draw_runs(lengths, canvas, value)
        return
    if not segmentation or segmentation == [[]]:  # As CVAT and Roboflow write a rectangle.
        x, y, width, height = annotation["bbox"]
        segmentation = [[x, y, x, y + height, x + width, y + height, x + width, y]]
    for polygon in segmentation if isinstance(segmentation[0], list) else [segmentation]:
        points = as_points(np.reshape(polygon[: len(polygon) // 2 * 2], (-1, 2)))
        fill([points], canvas, value, as_coco=True)
