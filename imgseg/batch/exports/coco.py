"""The `coco` export."""

from pathlib import PurePath

from imgseg.annotations.coco import CocoImage, coco_image, encode_coco
from imgseg.batch.exports.subject import Subject
from imgseg.runtime.notices import notice

gather = encode_coco


def encode(subject: Subject, file_format: str, simplify: float) -> bytes:
    return encode_coco([part(subject, simplify)])


def part(subject: Subject, simplify: float) -> CocoImage:
    if not (subject.study or (subject.read and subject.read.picture)):
        notice("COCO names the label map as the picture; give `image` to name the picture itself")
    name = PurePath(subject.job.relative).with_name(subject.picture_path.name).as_posix()
    return coco_image(subject.outlined(), name, simplify)
