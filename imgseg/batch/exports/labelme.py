"""labelme's JSON, with a polygon for each piece. The pieces of an object share a group id."""

import json
import os
from pathlib import Path

from imgseg.annotations.sheet import OWN_KEY
from imgseg.batch.exports.subject import Subject
from imgseg.batch.jobs import STREAM
from imgseg.labels.geometries import rings_of
from imgseg.labels.slits import slit_polygons

_VERSION = "5.5.0"  # Of labelme, whose layout this is.


def encode(subject: Subject, file_format: str, simplify: float) -> bytes:
    outlined, job = subject.outlined(), subject.job
    shapes = [
        {
            "label": outlined.kind(label)[1],
            "points": points.astype(float).tolist(),
            "group_id": None if outlined.by_class else label,
            "description": "",
            "shape_type": "polygon",
            "flags": {},
            "mask": None,
        }
        for label, points in slit_polygons(rings_of(outlined.labels, simplify))
    ]
    # labelme looks for the picture from the folder of the JSON file.
    picture, target = job.locate(str(subject.picture_path)), job.targets["labelme"].path
    path = picture.name if target == STREAM else os.path.relpath(picture, job.locate(target).parent)
    content = {
        "version": _VERSION,
        "flags": {},
        "shapes": shapes,
        "imagePath": Path(path).as_posix(),
        "imageData": None,
        "imageHeight": outlined.labels.shape[0],
        "imageWidth": outlined.labels.shape[1],
        OWN_KEY: {},
    }
    return f"{json.dumps(content, check_circular=False)}\n".encode()
