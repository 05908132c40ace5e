"""The label map, the overlay and the mean picture."""

from imgseg.batch.exports.subject import Subject
from imgseg.io.derived import as_mean, as_overlay
from imgseg.io.labels import encode_labels, natural_label_format
from imgseg.io.write import encode_image, natural_format
from imgseg.labels.overlays import draw_overlay


def labels(subject: Subject, file_format: str, grey: bool) -> bytes:
    if grey:
        subject.check_scribbled_classes("`grey`")
    return encode_labels(subject.labels(), file_format, subject.metadata, grey=grey)


def labels_format(subject: Subject) -> str:
    return natural_label_format(int(subject.labels().max()), subject.metadata)


def overlay(subject: Subject, file_format: str, fill: bool, numbers: bool) -> bytes:
    pixels = draw_overlay(subject.image, subject.labels(), fill, numbers)
    return encode_image(as_overlay(subject.image, pixels, file_format), file_format)


def mean(subject: Subject, file_format: str) -> bytes:
    segmentation = subject.segmentation()
    return encode_image(as_mean(segmentation.image, segmentation.mean_image()), file_format)


def mean_format(subject: Subject) -> str:
    return natural_format(subject.image)
