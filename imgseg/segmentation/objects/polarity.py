"""Which objects are brighter than what lies around them."""

import numpy as np
import scipy

from imgseg.labels.segments import segment_means
from imgseg.runtime.arrays import Array

_SURROUNDINGS = 7  # The side of a square that reaches past an object's blurred edge.


def are_bright(labels: Array, count: int, plane: Array) -> Array:
    """For the labels 1…count, whether each is brighter in `plane` than the background near it."""
    values = plane[..., np.newaxis]
    around = scipy.ndimage.maximum_filter(labels, _SURROUNDINGS) * (labels == 0)
    outside, sizes = segment_means(values, around, count)
    if sizes.any():  # One that is walled in by others is set against their background.
        outside[sizes == 0] = np.average(outside[:, 0], weights=sizes)
    brighter: Array = segment_means(values, labels, count)[0] > outside
    return brighter[:, 0]
