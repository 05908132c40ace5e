"""Writing YOLO segmentation labels.

Each line is a class index, counted from 0, and then the x and y of each vertex of one polygon, as
fractions of the image's width and height.
"""

from imgseg.core.label_map import LabelMap
from imgseg.labels.contours import find_contours, slit_polygons
from imgseg.runtime.errors import OutputError


def encode_yolo(label_map: LabelMap, simplify: float) -> bytes:
    """Return a YOLO label file with a line for each connected component of the label map."""
    lines = []
    size = label_map.labels.shape[::-1]
    # Enough decimals are written to be within a hundredth of a pixel.
    template = f" %.{max(6, len(str(max(size))) + 2)}f"
    for label, points in slit_polygons(find_contours(label_map.labels, simplify)):
        if (number := label_map.class_number_and_name(label)[0]) < 1:
            raise OutputError(f"YOLO has no place for class {number}; number the classes from 1")
        coordinates = tuple((points / size).ravel().tolist())
        lines.append(f"{number - 1}{template * len(coordinates) % coordinates}\n")
    return "".join(lines).encode()
