"""The dendrogram: the record of all merges, which is built once and can be cut many times."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.core.image import Image
from imgseg.labels.segments import look_up
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OptionError, check_number
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import cached
from imgseg.segmentation.merging.markers import MARKER_REGIONS, grow_markers
from imgseg.segmentation.merging.region_graph import Merges, number_clusters
from imgseg.segmentation.merging.superpixels import INNER_HEIGHT
from imgseg.segmentation.result import Segmentation


class _Hierarchy(NamedTuple):
    """A starting partition, and the merges that lead from it to a single cluster."""

    regions: Segmentation
    pairs: Array
    heights: Array

    @classmethod
    def of(cls, regions: Segmentation, merges: Merges) -> "_Hierarchy":
        """Make the heights non-decreasing, so that every cut is a prefix of the merges."""
        return cls(regions, merges.pairs, np.maximum.accumulate(merges.heights))


class Dendrogram:
    """The record of merging the quad-tree's leaves down to one cluster. `dendrogram` makes one.

    Attributes
    ----------
    leaves : Segmentation
        The finest cut. With a learned linkage, a leaf that a smoothed outline crosses is divided.
    heights : ndarray of float
        The height of each merge, in order and non-decreasing.
    auto_height : float
        The height at which `cut` cuts by default.

    Examples
    --------
    >>> from imgseg import dendrogram
    >>> tree = dendrogram(np.array([[0, 10, 40, 100]]), linkage="single", threshold=0)
    >>> tree.leaves.n_segments, tree.heights.round(3)
    (4, array([10., 30., 60.]))
    """

    def __init__(
        self,
        image: Image,
        leaves: Segmentation,
        merges: Merges,
        auto_height: float,
        refine: Callable[[], tuple[Array, Merges]] | None = None,
    ):
        # If `refine` is given, `leaves` are only superpixels, and `refine` returns the labels and
        # merges of the true leaves. It is called on demand, since most cuts lie far above them.
        self._image, self._coarse, self._refine = image, _Hierarchy.of(leaves, merges), refine
        self.auto_height = auto_height

    @cached
    def _complete(self) -> _Hierarchy:
        if self._refine is None:
            return self._coarse
        labels, merges = self._refine()
        return _Hierarchy.of(Segmentation(self._image, labels, len(merges.pairs) + 1), merges)

    @property
    def leaves(self) -> Segmentation:
        return self._complete.regions

    @property
    def heights(self) -> Array:
        return self._complete.heights

    def cut(
        self,
        k: int | str = "auto",
        *,
        height: float | None = None,
        markers: ArrayLike | None = None,
    ) -> Segmentation:
        """Return the regions at one level of the tree. A finer cut subdivides a coarser one.

        Parameters
        ----------
        k : int or "auto"
            The number of regions, though never more than there are leaves. With "auto" and no
            `height`, the cut is at `auto_height`.
        height : float, optional
            Make every merge up to this height. Higher gives fewer regions.
        markers : path or H×W array of int, optional
            Scribbles, with 0 where nothing is marked. Instead of a level, the result is their
            classes, grown over the picture.

        Returns
        -------
        Segmentation
            Regions are numbered from 1, in the reading order of their first pixels. Classes
            keep their numbers.

        Examples
        --------
        >>> from imgseg import dendrogram
        >>> tree = dendrogram(np.array([[0, 10, 40, 100]]), linkage="single", threshold=0)
        >>> tree.cut(2).labels
        array([[1, 1, 1, 2]], dtype=int32)
        >>> tree.cut(height=20).labels
        array([[1, 1, 2, 3]], dtype=int32)
        >>> tree.cut(markers=[[7, 0, 0, 3]]).labels
        array([[7, 7, 7, 3]], dtype=int32)
        """
        if markers is not None:
            check_cut(k, height, markers)
            count = max(count_flat_zones(self, MARKER_REGIONS), 1)
            matrix = self.linkage_matrix(count)
            return grow_markers(self.cut(count), matrix, self.auto_height, markers)
        hierarchy, merged = self._locate(k, height)
        numbers = np.zeros(hierarchy.regions.n_segments + 1, np.int32)
        count = number_clusters(hierarchy.pairs[:merged], numbers[1:])
        numbers[1:] += 1
        return Segmentation(self._image, look_up(numbers, hierarchy.regions.labels), count)

    def linkage_matrix(self, k: int | None = None) -> Array:
        """Return the merges in the format of `scipy.cluster.hierarchy`.

        Parameters
        ----------
        k : int, optional
            Give only the merges above `cut(k)`, whose regions then stand for the leaves.

        Returns
        -------
        ndarray of shape (n − 1, 4)
            Observation i is the leaf with label i + 1.

        Examples
        --------
        >>> from imgseg import dendrogram
        >>> tree = dendrogram(np.array([[0, 10, 40, 100]]), linkage="single", threshold=0)
        >>> tree.linkage_matrix(3).round(3)
        array([[ 0.,  1., 30.,  2.],
               [ 2.,  3., 60.,  3.]])
        """
        hierarchy, merged = (self._complete, 0) if k is None else self._locate(k, None)
        numbers = np.empty(hierarchy.regions.n_segments, np.int32)
        count = number_clusters(hierarchy.pairs[:merged], numbers)
        matrix = np.empty((len(hierarchy.pairs) - merged, 4))
        matrix[:, 2] = hierarchy.heights[merged:]
        _number_nodes(numbers[hierarchy.pairs[merged:]], np.arange(count), np.ones(count), matrix)
        return matrix

    def _locate(self, k: int | str, height: float | None) -> tuple[_Hierarchy, int]:
        """Return a hierarchy, and how many of its merges give `k` regions or reach `height`.

        The hierarchy of superpixels is used if it is fine enough, since extending it to the
        quad-tree's leaves is slow.
        """
        check_cut(k, height)
        if k != "auto":
            is_coarse = int(k) <= self._coarse.regions.n_segments
            hierarchy = self._coarse if is_coarse else self._complete
            return hierarchy, max(hierarchy.regions.n_segments - int(k), 0)
        limit = self.auto_height if height is None else height
        hierarchy = self._coarse if limit >= INNER_HEIGHT else self._complete
        return hierarchy, int(np.searchsorted(hierarchy.heights, limit, "right"))


def count_flat_zones(tree: Dendrogram, limit: int) -> int:
    """Count the tree's flat zones (connected patches of one colour), stopping at `limit`."""
    hierarchy, _ = tree._locate(limit, None)
    return min(hierarchy.regions.n_segments - int(np.count_nonzero(hierarchy.heights == 0)), limit)


def check_cut(k: int | str, height: float | None, markers: object = None) -> None:
    """Raise an error unless at most one of count, height and markers is given, and it is valid."""
    if markers is not None and (k != "auto" or height is not None):
        raise OptionError(
            "`markers` decides the segments, so it cannot be combined with `k` or `cut`"
        )
    if k != "auto":
        check_number("k", k, 1, whole=True)
    if height is not None:
        check_number("the cut height", height, 0)
        if k != "auto":
            raise OptionError("cut by count (`k`) or by height (`cut`), not both")


@kernel
def _number_nodes(pairs: Array, nodes: Array, sizes: Array, matrix: Array) -> None:
    """Fill in columns 0, 1 and 3 of a SciPy linkage matrix.

    They hold the node numbers of the two clusters of each merge, and the size of their union.
    """
    for merge in range(len(pairs)):
        survivor, absorbed = pairs[merge, 0], pairs[merge, 1]
        sizes[survivor] += sizes[absorbed]
        matrix[merge, 0] = min(nodes[survivor], nodes[absorbed])
        matrix[merge, 1] = max(nodes[survivor], nodes[absorbed])
        matrix[merge, 3] = sizes[survivor]
        nodes[survivor] = len(nodes) + merge
