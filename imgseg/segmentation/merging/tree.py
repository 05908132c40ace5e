"""The dendrogram: built once, and cut as often as wanted."""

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
from imgseg.segmentation.merging.graph import Merges, number_clusters
from imgseg.segmentation.merging.superpixels import INNER_HEIGHT
from imgseg.segmentation.result import Segmentation


class _Tier(NamedTuple):
    """A partition, and the merges from there down to one cluster."""

    parts: Segmentation
    pairs: Array
    heights: Array

    @classmethod
    def of(cls, parts: Segmentation, merges: Merges) -> "_Tier":
        return cls(parts, merges.pairs, np.maximum.accumulate(merges.heights))


class Dendrogram:
    """The record of merging the quad-tree's leaves down to one cluster. `dendrogram` makes one.

    Attributes
    ----------
    leaves : Segmentation
        The finest cut. With a fitted linkage, a leaf is divided where a smoothed outline crosses.
    heights : ndarray of float
        The height of each merge, in order and non-decreasing.
    auto_height : float
        Where the linkage's automatic rule cuts.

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
        divide: Callable[[], tuple[Array, Merges]] | None = None,
    ):
        # With `divide`, these leaves are only superpixels, and it gives the labels and merges of
        # the true ones. That is put off until someone asks, since most cuts lie far above them.
        self._image, self._top, self._divide = image, _Tier.of(leaves, merges), divide
        self.auto_height = auto_height

    @cached
    def _whole(self) -> _Tier:
        if self._divide is None:
            return self._top
        labels, merges = self._divide()
        return _Tier.of(Segmentation(self._image, labels, len(merges.pairs) + 1), merges)

    @property
    def leaves(self) -> Segmentation:
        return self._whole.parts

    @property
    def heights(self) -> Array:
        return self._whole.heights

    def cut(
        self,
        k: int | str = "auto",
        *,
        height: float | None = None,
        markers: ArrayLike | None = None,
    ) -> Segmentation:
        """The regions at one level of the tree. Coarser cuts nest finer ones.

        Parameters
        ----------
        k : int or "auto"
            The number of regions, though never more than there are leaves. With "auto" and no
            `height`, the cut is at `auto_height`.
        height : float, optional
            Make every merge up to this height. Higher gives fewer regions.
        markers : H×W array of int, optional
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
            from imgseg.segmentation.merging.markers import grow_markers

            check_cut(k, height, markers)
            return grow_markers(self, markers)
        tier, made = self._locate(k, height)
        numbers = np.zeros(tier.parts.n_segments + 1, np.int32)
        count = number_clusters(tier.pairs[:made], numbers[1:])
        numbers[1:] += 1
        return Segmentation(self._image, look_up(numbers, tier.parts.labels), count)

    def linkage_matrix(self, k: int | None = None) -> Array:
        """The merges in the format of `scipy.cluster.hierarchy`.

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
        tier, made = (self._whole, 0) if k is None else self._locate(k, None)
        numbers = np.empty(tier.parts.n_segments, np.int32)
        count = number_clusters(tier.pairs[:made], numbers)
        matrix = np.empty((len(tier.pairs) - made, 4))
        matrix[:, 2] = tier.heights[made:]
        _number_nodes(numbers[tier.pairs[made:]], np.arange(count), np.ones(count), matrix)
        return matrix

    def _locate(self, k: int | str, height: float | None) -> tuple[_Tier, int]:
        """The tier that holds this cut, and how many of its merges come before it."""
        check_cut(k, height)
        if k != "auto":
            tier = self._top if int(k) <= self._top.parts.n_segments else self._whole
            return tier, max(tier.parts.n_segments - int(k), 0)
        limit = self.auto_height if height is None else height
        tier = self._top if limit >= INNER_HEIGHT else self._whole
        return tier, int(np.searchsorted(tier.heights, limit, "right"))


def count_patches(tree: Dendrogram, enough: int) -> int:
    """How many regions the tree has without dividing a patch of one colour, up to `enough`."""
    tier, _ = tree._locate(enough, None)
    return min(tier.parts.n_segments - int(np.count_nonzero(tier.heights == 0)), enough)


def check_cut(k: int | str, height: float | None, markers: object = None) -> None:
    if markers is not None and (k != "auto" or height is not None):
        raise OptionError("`markers` decides the segments, so it goes with neither `k` nor `cut`")
    if k != "auto":
        check_number("k", k, 1, whole=True)
    if height is not None:
        check_number("the cut height", height, 0)
        if k != "auto":
            raise OptionError("cut by count (`k`) or by height (`cut`), not both")


@kernel
def _number_nodes(pairs: Array, nodes: Array, sizes: Array, matrix: Array) -> None:
    """Fill in SciPy's numbers for the two sides of each merge, and the size of their union."""
    for merge in range(len(pairs)):
        keeper, absorbed = pairs[merge, 0], pairs[merge, 1]
        sizes[keeper] += sizes[absorbed]
        matrix[merge, 0] = min(nodes[keeper], nodes[absorbed])
        matrix[merge, 1] = max(nodes[keeper], nodes[absorbed])
        matrix[merge, 3] = sizes[keeper]
        nodes[keeper] = len(nodes) + merge
