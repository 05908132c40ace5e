"""YOLO's segmentation labels: a line for each piece, with its class from 0 and its outline."""

from imgseg.batch.exports.subject import Subject
from imgseg.labels.geometries import rings_of
from imgseg.labels.slits import slit_polygons
from imgseg.runtime.errors import OutputError


def encode(subject: Subject, file_format: str, simplify: float) -> bytes:
    subject.check_scribbled_classes("YOLO")
    outlined, lines = subject.outlined(), []
    size = outlined.labels.shape[::-1]
    form = f" %.{max(6, len(str(max(size))) + 2)}f"  # Within a hundredth of a pixel.
    for label, points in slit_polygons(rings_of(outlined.labels, simplify)):
        if (number := outlined.kind(label)[0]) < 1:
            raise OutputError(f"YOLO has no place for class {number}; number the classes from 1")
        shares = tuple((points / size).ravel().tolist())
        lines.append(f"{number - 1}{form * len(shares) % shares}\n")
    return "".join(lines).encode()
