"""The dendrogram: built once, and cut as often as wanted."""

import numpy as np

from imgseg.clustering.merging.graph import Merges, number_clusters
from imgseg.clustering.segmentation import Segmentation
from imgseg.features.segments import look_up
from imgseg.io.image import Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OptionError, check_number
from imgseg.runtime.jit import kernel


class Dendrogram:
    """The record of merging the quad-tree's `leaves` down to one cluster.

    `heights` has the height of each merge, in order and non-decreasing. `auto_height` is where
    the linkage's automatic rule cuts.
    """

    def __init__(self, image: Image, leaves: Segmentation, merges: Merges, auto_height: float):
        self._image = image
        self._pairs = merges.pairs
        self.leaves = leaves
        self.heights: Array = np.maximum.accumulate(merges.heights)
        self.auto_height = auto_height

    def cut(self, k: int | str = "auto", *, height: float | None = None) -> Segmentation:
        """The partition into `k` regions, or that after every merge up to `height`.

        With neither, the linkage's automatic rule decides. Coarser cuts nest finer ones, and
        there are never more regions than leaves.
        """
        leaves = self.leaves
        numbers = np.zeros(leaves.n_segments + 1, np.int32)
        count = number_clusters(self._pairs[: self._merges_before(k, height)], numbers[1:])
        numbers[1:] += 1
        return Segmentation(self._image, look_up(numbers, leaves.labels), count)

    def _merges_before(self, k: int | str, height: float | None) -> int:
        check_cut(k, height)
        if k != "auto":
            return max(self.leaves.n_segments - int(k), 0)
        limit = self.auto_height if height is None else height
        return int(np.searchsorted(self.heights, limit, "right"))

    def linkage_matrix(self, k: int | None = None) -> Array:
        """SciPy's (n−1)×4 format, in which observation i is the leaf with label i + 1.

        With `k`, only the merges above `cut(k)`, whose regions are then the observations.
        """
        first = 0 if k is None else self._merges_before(k, None)
        numbers = np.empty(self.leaves.n_segments, np.int32)
        count = number_clusters(self._pairs[:first], numbers)
        matrix = np.empty((len(self._pairs) - first, 4))
        matrix[:, 2] = self.heights[first:]
        _number_nodes(numbers[self._pairs[first:]], np.arange(count), np.ones(count), matrix)
        return matrix


def check_cut(k: int | str, height: float | None) -> None:
    if k != "auto":
        check_number("k", k, 1, whole=True)
    if height is not None:
        check_number("the cut height", height, 0)
        if k != "auto":
            raise OptionError("cut by count (-k) or by height (--cut), not both")


@kernel
def _number_nodes(pairs: Array, nodes: Array, sizes: Array, matrix: Array) -> None:
    for merge in range(len(pairs)):
        keeper, absorbed = pairs[merge, 0], pairs[merge, 1]
        sizes[keeper] += sizes[absorbed]
        matrix[merge, 0] = min(nodes[keeper], nodes[absorbed])
        matrix[merge, 1] = max(nodes[keeper], nodes[absorbed])
        matrix[merge, 3] = sizes[keeper]
        nodes[keeper] = len(nodes) + merge
