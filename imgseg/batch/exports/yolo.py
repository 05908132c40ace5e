"""The `yolo` export."""

from imgseg.annotations.yolo import encode_yolo
from imgseg.batch.exports.subject import Subject


def encode(subject: Subject, file_format: str, simplify: float) -> bytes:
    subject.check_scribbled_classes("YOLO")
    return encode_yolo(subject.outlined(), simplify)
