"""The `geojson` export."""

from imgseg.annotations.geojson import encode_geojson
from imgseg.batch.exports.subject import Subject


def encode(subject: Subject, file_format: str, simplify: float) -> bytes:
    image = subject.study.source if subject.study else None
    return encode_geojson(subject.outlined(), subject.metadata, image, simplify)
