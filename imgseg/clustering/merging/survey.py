"""What a fitted linkage knows of a picture before it merges, for methods that build on that."""

import math
from typing import NamedTuple

from imgseg.clustering.merging.cues import AREA, LENGTH
from imgseg.clustering.merging.hot_pixels import mended_pyramid
from imgseg.clustering.merging.learned import Superpixels, find_superpixels
from imgseg.clustering.merging.model import Model, model_for
from imgseg.clustering.merging.pairs import pair_odds
from imgseg.io.image import Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import LEAF_THRESHOLD


class Survey(NamedTuple):
    """Superpixel i, counted from 0, has the label i + 1."""

    labels: Array  # H×W int32. 0 is left out, and labels above `count` are islands with no edge.
    count: int  # type: ignore[assignment]
    edges: Array  # E×2 int32: each pair of superpixels that touch.
    odds: Array  # For each edge, the log odds that its two sides are different objects.
    lengths: Array  # For each edge, its length in pixels.
    features: Array  # count×F: each superpixel's mean semantic features. Without them, F is 0.
    superpixels: Superpixels  # With the sums and cues that the model reads.
    model: Model


def survey(image: Image, linkage: str = "learned") -> Survey:
    """The picture's superpixels, at most 600. It must have a pixel that is not left out."""
    model = model_for(image, linkage)
    _, pyramid = mended_pyramid(image, classic=False)
    superpixels = find_superpixels(pyramid, pyramid.segment(LEAF_THRESHOLD), model)
    labels, graph, _ = superpixels
    return Survey(
        labels=labels,
        count=len(graph.regions),
        edges=graph.edges,
        odds=pair_odds(graph, model.perceptron),
        lengths=graph.boundaries[:, LENGTH] * math.sqrt(labels.size),
        features=graph.features / graph.regions[:, AREA : AREA + 1],
        superpixels=superpixels,
        model=model,
    )
