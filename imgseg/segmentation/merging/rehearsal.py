"""The fitted linkages' later stages and their scores, on three pixels. See `runtime.precompile`."""

import numpy as np

from imgseg.core.image import Image
from imgseg.metrics.fidelity import fidelity
from imgseg.metrics.silhouette import silhouette
from imgseg.segmentation.merging.cues import BOUNDARY_COLUMNS, REGION_COLUMNS, Cues, RegionGraph
from imgseg.segmentation.merging.model import load_model
from imgseg.segmentation.merging.outlines import smooth_outlines
from imgseg.segmentation.merging.pairs import merge_by_model
from imgseg.segmentation.merging.pieces import carry_merges, find_pieces


def rehearse() -> None:
    """The slowest to compile, and then backwards from the last, to meet the real run halfway."""
    pixels, labels = np.eye(3, dtype=np.uint8)[np.newaxis], np.array([[1, 1, 2]], np.int32)
    graph = RegionGraph(
        regions=np.ones((2, REGION_COLUMNS), np.float32),
        edges=np.array([[0, 1]], np.int32),
        boundaries=np.ones((1, BOUNDARY_COLUMNS), np.float32),
        features=np.empty((2, 0), np.float32),
        space_ends=np.empty(0, np.int64),
    )
    merges = merge_by_model(graph, load_model().perceptron)
    silhouette(pixels, labels)
    fidelity(Image(pixels), pixels)
    carry_merges(merges, np.ones(2), labels, np.arange(2, dtype=np.int32))
    find_pieces(labels)
    planes = np.zeros((3, 1, 3), np.float32)
    smooth_outlines(Image(pixels), 255.0, Cues(planes, planes, 1), labels, 2, merges)
