"""The transparent picture of an object, and its mask. The object is whatever has a label."""

from dataclasses import dataclass, field

import numpy as np

from imgseg.batch.exports.subject import Subject
from imgseg.core.image import Image
from imgseg.io.write import encode_image, natural_format
from imgseg.segmentation.cutout.hints import Hints
from imgseg.segmentation.cutout.matting import make_matte


@dataclass(frozen=True)
class HintedSubject(Subject):
    hints: Hints = field(default_factory=Hints)  # The soft edge obeys them too.


def cutout(subject: Subject, file_format: str, crop: bool) -> bytes:
    hints = subject.hints if isinstance(subject, HintedSubject) else Hints()
    return encode_image(make_matte(subject.image, subject.labels() != 0, hints, crop), file_format)


def cutout_format(subject: Subject) -> str:
    return natural_format(subject.image)


def mask(subject: Subject, file_format: str) -> bytes:
    pixels = (subject.labels() != 0) * np.uint8(255)
    return encode_image(Image(pixels, metadata=subject.metadata.placement()), file_format)
