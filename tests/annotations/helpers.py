"""Helpers that make and read small annotation files."""

import json
from pathlib import Path

import numpy as np
import pytest
import shapely

from imgseg import read_labels

SIZE = HEIGHT, WIDTH = 24, 31
BLANK = np.zeros(SIZE, np.uint8)


def write_json(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))
    return Path(path)


def labelme(*shapes, size=(32, 32), picture=None):
    return {"shapes": shapes, "imageHeight": size[0], "imageWidth": size[1], "imagePath": picture}


def box(label, left, top, right, bottom, **more):
    points = [[left, top], [right, bottom]]
    return {"label": label, "shape_type": "rectangle", "points": points, **more}


def read(content, **options):
    return read_labels(json.dumps(content).encode(), **options)


def data_set(*segmentations, names=("a.png",), **more):
    images = [
        {"id": 7 + n, "file_name": name, "height": HEIGHT, "width": WIDTH}
        for n, name in enumerate(names)
    ]
    annotations = [
        {"image_id": 7 + n % len(names), "category_id": 3, "segmentation": each, **more}
        for n, each in enumerate(segmentations)
    ]
    return {"images": images, "annotations": annotations, "categories": [{"id": 3, "name": "cat"}]}


def feature(geometry, **properties):
    mapped = shapely.geometry.mapping(geometry)
    return {"type": "Feature", "geometry": mapped, "properties": properties}


def collection(*features, **more):
    return {"type": "FeatureCollection", "features": features, **more}


def load(path):
    return json.loads(Path(path).read_text(), parse_constant=pytest.fail)


def square(left):
    return [[left, 1, left + 6, 1, left + 6, 7, left, 7]]


def coco_file(categories, *shapes, name="a.png"):
    """One picture. Each shape is a category's id and a segmentation."""
    content = data_set(*(segmentation for _, segmentation in shapes), names=[name])
    for annotation, (number, _) in zip(content["annotations"], shapes, strict=True):
        annotation["category_id"] = number
    return content | {"categories": [{"id": n, "name": each} for n, each in categories.items()]}
