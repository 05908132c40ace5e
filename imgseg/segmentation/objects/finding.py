"""Objects on a background, each with a label of its own.

Choose it to count or measure cells, grains, beads, seeds or coins. Its cost follows the number
of pixels, and is less where the objects are large.
"""

import numpy as np
import scipy

from imgseg.core.image import ImageLike
from imgseg.io.read import as_image
from imgseg.labels.segments import look_up
from imgseg.runtime.arrays import Array
from imgseg.segmentation.objects.method import check_options
from imgseg.segmentation.objects.planes import leans_dark, to_planes
from imgseg.segmentation.objects.scale import find_labels
from imgseg.segmentation.result import Segmentation


def objects(
    image: ImageLike,
    polarity: str = "auto",
    diameter: float | str = "auto",
    *,
    drop_border: bool = False,
) -> Segmentation:
    """Find the objects on a background, and part those that touch.

    Parameters
    ----------
    image : Image, array or Pillow image
        Grey, colour or any number of bands, of any sample type.
    polarity : {"auto", "bright", "dark"}
        Keep only the objects that are brighter, or darker, than the background near them.
        "auto" keeps both kinds.
    diameter : float or "auto"
        The width in pixels of a typical object. A smaller one finds finer things and parts more;
        a larger one passes over specks and joins more. "auto" measures it.
    drop_border : bool
        Leave out the objects that may be cut off: those that touch the image's edge, or pixels
        that are left out.

    Returns
    -------
    Segmentation
        The background is 0, and `n_segments` is the count. Objects are numbered from the top.

    Examples
    --------
    >>> y, x = np.mgrid[:60, :90]
    >>> touching = (np.hypot(y - 30, x - 30) < 15) | (np.hypot(y - 30, x - 57) < 15)
    >>> objects(touching).n_segments
    2
    """
    check_options({"polarity": polarity, "diameter": diameter})
    picture = as_image(image)
    valid = picture.valid
    if valid is not None and not valid.any():
        return Segmentation(picture, np.zeros(valid.shape, np.int32), 0, background=True)
    planes = to_planes(picture)
    # The network does best with bright objects. This way a negative also gives the same labels.
    if polarity == "dark" or (polarity == "auto" and leans_dark(planes[0])):
        planes[0] *= -1
    size = None if diameter == "auto" else float(diameter)
    labels = find_labels(planes, size, only_bright=polarity != "auto")
    if valid is not None:
        labels *= valid
    dropped = _cut_off(labels, valid) if drop_border else np.empty(0, int)
    return Segmentation(picture, *_numbered_from_top(labels, dropped), background=True)


def _cut_off(labels: Array, valid: Array | None) -> Array:
    edges = [labels[0], labels[-1], labels[:, 0], labels[:, -1]]
    if valid is not None:
        edges.append(labels[scipy.ndimage.binary_dilation(~valid) & valid])
    return np.concatenate(edges)


def _numbered_from_top(labels: Array, dropped: Array) -> tuple[Array, int]:
    """The labels from 1 without gaps, in the order of their first pixels, and their count."""
    starts = np.diff(labels, axis=1, prepend=np.int32(0)) != 0
    present, firsts = np.unique(labels[starts], return_index=True)
    in_order = present[np.argsort(firsts)]
    kept = in_order[(in_order > 0) & ~np.isin(in_order, dropped)]
    numbers = np.zeros(present.max(initial=0) + 1, np.int32)
    numbers[kept] = np.arange(1, len(kept) + 1)
    return look_up(numbers, labels, out=labels), len(kept)
