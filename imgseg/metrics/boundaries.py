"""The boundary F-measure, computed over all the labels of a map together.

The boundaries and the tolerance are those of the DAVIS benchmark (Perazzi et al., 2016). DAVIS
scores each object separately and averages, so the two agree only for one object on a background.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.labels.segments import boundaries
from imgseg.metrics.contingency import Ignore, LabelPair, checked_pairs
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

_TOLERANCE = 0.008  # Boundaries match within this share of the image's diagonal.


class BoundaryScores(NamedTuple):
    """The scores that `boundary_scores` returns."""

    boundary_f: float  # The harmonic mean of the two below.
    boundary_precision: float  # The share of the found boundary that is near a true one.
    boundary_recall: float  # The share of the true boundary that is near a found one.


def boundary_scores(
    labels: Any, truth: Any, ignore: Ignore = None, *, where: ArrayLike | None = None
) -> BoundaryScores:
    """Score how closely the boundaries of `labels` follow those of `truth`.

    A boundary pixel is matched if the other map has one within 0.8% of the image's diagonal.

    Parameters
    ----------
    labels : Segmentation, path or H×W integers
        A boundary runs wherever the number changes.
    truth : path or H×W integers
        With a stack or list of truths, each score is their mean. Masked pixels are not scored.
    ignore : int or list of int, optional
        Do not score the pixels where the truth has such a value. In both maps, a pixel that is
        not scored takes the label of the nearest one that is.
    where : path or H×W bool, optional
        Score only the pixels where this is true.

    Returns
    -------
    BoundaryScores

    Examples
    --------
    >>> boundary_scores([[1, 1, 2, 2, 2, 2, 3]], [[4, 4, 4, 5, 5, 5, 5]])
    BoundaryScores(boundary_f=0.6666666666666666, boundary_precision=0.5, boundary_recall=1.0)
    """
    return boundary_scores_of_pairs(checked_pairs(labels, truth, ignore, where))


def boundary_scores_of_pairs(pairs: Sequence[LabelPair]) -> BoundaryScores:
    """Return the boundary scores of a label map, averaged over its ground truths."""
    return BoundaryScores(*np.mean([_score_pair(pair) for pair in pairs], axis=0).tolist())


def _score_pair(pair: LabelPair) -> BoundaryScores:
    if pair.labels.ndim != 2:
        raise InputError(f"boundaries need an H×W label map, but this is {pair.labels.shape}")
    radius = math.ceil(_TOLERANCE * math.hypot(*pair.labels.shape))
    if pair.kept is None:
        found, true = _boundary(pair.labels), _boundary(pair.truth)
    else:
        from scipy.ndimage import distance_transform_edt

        # A rim of ignored pixels, as in PASCAL VOC, has the true boundary somewhere inside it.
        distances, nearest = distance_transform_edt(~pair.kept, return_indices=True)
        filled = (each[tuple(nearest)] for each in (pair.labels, pair.truth))
        found, true = (_boundary(each) & (distances <= radius) for each in filled)
    precision, recall = _share_near(found, true, radius), _share_near(true, found, radius)
    mean = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return BoundaryScores(mean, precision, recall)


def _boundary(labels: Array) -> Array:
    """Mark the pixels whose neighbour to the right, below or below right has another label."""
    edges = boundaries(labels)
    edges[:-1, :-1] |= labels[:-1, :-1] != labels[1:, 1:]
    return edges


def _share_near(edges: Array, others: Array, radius: int) -> float:
    """Return the share of the pixels of `edges` that have a pixel of `others` within `radius`.

    The disc is searched one row at a time, nearest first. A pixel drops out once it has a match.
    """
    y, x = edges.nonzero()
    total, (height, width) = len(y), edges.shape
    # This counts, in each row, the pixels of `others` to the left of each column.
    before = np.zeros((height, width + 1), np.int32)
    np.cumsum(others, axis=1, out=before[:, 1:])
    for down in sorted(range(-radius, radius + 1), key=abs):
        reach = math.isqrt(radius**2 - down**2)
        # Clipping is harmless: it gives a nearer row, which has already been searched more widely.
        rows = (y + down).clip(0, height - 1)
        left, right = (x - reach).clip(min=0), (x + reach + 1).clip(max=width)
        alone = before[rows, left] == before[rows, right]
        y, x = y[alone], x[alone]
    return (total - len(y)) / total if total else 1.0
