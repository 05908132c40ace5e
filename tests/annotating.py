"""Makers of annotations."""

import json
from pathlib import Path


def write_json(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))
    return Path(path)


def labelme(*shapes, size=(32, 32), picture=None):
    return {"shapes": shapes, "imageHeight": size[0], "imageWidth": size[1], "imagePath": picture}


def box(label, left, top, right, bottom, **more):
    points = [[left, top], [right, bottom]]
    return {"label": label, "shape_type": "rectangle", "points": points, **more}
