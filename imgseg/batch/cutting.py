"""One image's object is cut out, and scored."""

import numpy as np

from imgseg.batch.jobs import Row
from imgseg.core.label_map import LabelMap
from imgseg.io.labels import VOID
from imgseg.metrics.pairs import Pair
from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.finding import find_object
from imgseg.segmentation.cutout.hints import Hints
from imgseg.segmentation.cutout.window import bounds
from imgseg.segmentation.pipeline import Scoring, Study


def cut_out(study: Study, hints: Hints, linkage: str) -> tuple[Array, Row]:
    """The labels, which are 1 on the object, and the row of results."""
    image = study.image
    labels = find_object(image, hints, linkage).view(np.uint8)
    row: Row = {"width": image.width, "height": image.height, "linkage": linkage}
    row.update(area=int(np.count_nonzero(labels)), box=list(bounds(labels)))
    if study.truth is not None:
        pairs = study.scoring.against(LabelMap(labels), study.truth, image.valid).pairs("objects")
        scores, objects = zip(*map(_true_object, pairs), strict=True)
        row["iou"] = float(np.mean(scores))
        if families := study.scoring.families:
            truth = LabelMap(np.stack(objects))
            row.update(Scoring(families=families).scores(LabelMap(labels), truth))
    return labels, row


def _true_object(pair: Pair) -> tuple[float, Array]:
    """The IoU with the true object, and that object as 1, with `VOID` where nothing is scored.

    It is all that is not 0, or one of the truth's regions if that fits better.
    """
    segment, region, overlap = pair.table
    found, shared, areas = (
        overlap[segment == 1].sum(),
        overlap * (segment == 1),
        pair.table.areas()[1],
    )
    each = shared / (found + areas - shared)
    each[region == 0] *= 0
    together = shared[region != 0].sum() / max(overlap[(segment == 1) | (region != 0)].sum(), 1)
    truth = pair.truth != 0 if together >= each.max() else pair.truth == region[each.argmax()]
    scored = True if pair.kept is None else pair.kept
    return max(together, each.max()), np.where(scored, truth, np.int64(VOID))
