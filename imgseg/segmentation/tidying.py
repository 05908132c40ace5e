"""What can follow any method: parting its classes into pieces, and clearing away small ones."""

from imgseg.labels.components import connected_pieces, without_small_pieces
from imgseg.labels.segments import renumbered
from imgseg.segmentation.result import Segmentation


def tidied(result: Segmentation, connected: bool = False, min_area: int = 1) -> Segmentation:
    labels, count, fixed = result.labels, result.n_segments, result.fixed
    if min_area > 1:
        labels = without_small_pieces(labels, min_area, drop=result.background)
    if connected:
        (labels, count), fixed = connected_pieces(labels), False
    elif not fixed:
        labels, names = renumbered(labels)
        count = len(names)
    tidy = Segmentation(result.image, labels, count, background=result.background, fixed=fixed)
    tidy.model = result.model
    return tidy
