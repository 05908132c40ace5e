"""The `labelme` export."""

import os

from imgseg.annotations.labelme import encode_labelme
from imgseg.batch.exports.subject import Subject
from imgseg.batch.jobs import STREAM


def encode(subject: Subject, file_format: str, simplify: float) -> bytes:
    job = subject.job
    picture, target = job.locate(str(subject.picture_path)), job.targets["labelme"].path
    path = picture.name if target == STREAM else os.path.relpath(picture, job.locate(target).parent)
    return encode_labelme(subject.outlined(), path, simplify)
