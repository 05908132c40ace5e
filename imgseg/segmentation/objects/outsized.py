"""Adding objects that are too large for the scale at which the others were found."""

import numpy as np

from imgseg.labels.segments import look_up, segment_means
from imgseg.runtime.arrays import Array


def add_outsized(labels: Array, sure: Array, large: Array) -> None:
    """Add to `labels` the `large` objects in which no sure one lies, numbered after the rest.

    Item i of `sure` is of label i + 1. A large object replaces the doubtful ones in it, which are
    its fragments.
    """
    marked = (large > 0).view(np.uint8)[..., np.newaxis]  # As bytes, it needs no further kernel.
    covered = segment_means(marked, labels, len(sure))[0][:, 0] > 0.5
    inside = look_up(np.append(False, covered), labels) & (large > 0)
    inner, outer = labels[inside], large[inside]
    refused = np.zeros(large.max() + 1, bool)
    refused[0] = refused[outer[sure[inner - 1]]] = True
    fragments = np.zeros(len(sure) + 1, bool)
    fragments[inner[~refused[outer] & ~sure[inner - 1]]] = True
    labels[look_up(fragments, labels)] = 0
    free = (labels == 0) & ~look_up(refused, large)
    labels[free] = large[free] + len(sure)
