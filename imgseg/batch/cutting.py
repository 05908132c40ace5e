"""The job of the `cutout` command: find one image's object, and score it against a ground truth."""

import numpy as np

from imgseg.batch.jobs import Row
from imgseg.core.label_map import VOID, LabelMap
from imgseg.metrics.contingency import LabelPair
from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.foreground import find_object
from imgseg.segmentation.cutout.hints import Hints, bounding_box
from imgseg.segmentation.pipeline import Pipeline, Scoring


def cut_out(pipeline: Pipeline, hints: Hints, linkage: str) -> tuple[Array, Row]:
    """Find the object that the user's box and points indicate, and score it against any truth.

    Returns an H×W uint8 map that is 1 on the object, and the fields that --json prints.
    """
    image = pipeline.image
    labels = find_object(image, hints, linkage).view(np.uint8)
    row: Row = {"width": image.width, "height": image.height, "linkage": linkage}
    row.update(area=int(np.count_nonzero(labels)), box=list(bounding_box(labels)))
    if pipeline.truth is not None:
        evaluation = pipeline.scoring.against(LabelMap(labels), pipeline.truth, image.valid)
        pairs = evaluation.pairs("objects")
        scores, objects = zip(*map(_true_object, pairs), strict=True)
        row["iou"] = float(np.mean(scores))
        if families := pipeline.scoring.families:
            truth = LabelMap(np.stack(objects))
            row.update(Scoring(families=families).scores(LabelMap(labels), truth))
    return labels, row


def _true_object(pair: LabelPair) -> tuple[float, Array]:
    """Choose the ground truth's object, and return its IoU with the result and its label map.

    The object is either all non-zero pixels together or a single region, whichever matches better.
    Its map is 1 on the object, 0 elsewhere, and `VOID` where nothing is scored.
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
