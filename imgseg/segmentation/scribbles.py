"""Scribbles as `merge` and `cutout` both use them: checking them, and finding the nearest mark.

A mark is one scribbled pixel. Where a region holds marks of different classes, its pixels are
shared out among them by distance in position and colour.
"""

from collections.abc import Callable, Mapping

import numpy as np
import scipy
from numpy.typing import ArrayLike

from imgseg.annotations.scribbles import read_markers
from imgseg.core.image import Image
from imgseg.core.label_map import as_labels, is_void
from imgseg.io.files import is_source
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, check_same_size
from imgseg.runtime.notices import notice

# The distance from a pixel to a mark is measured in these two units.
_POSITION_UNIT = 0.04  # This is a share of the image's side.
_COLOUR_UNIT = 0.3  # This is a distance between opponent colours.
_REGION_SEPARATION = 1e6  # This puts the marks of other regions out of reach.
_MOST_LISTED = 10  # A notice names at most this many classes.


def values_at(values: Array, points: Array) -> Array:
    """Return the entries of an H×W array at n×2 points, which are given as (x, y)."""
    found: Array = values[points[:, 1], points[:, 0]]
    return found


def as_markers(markers: ArrayLike, image: Image, sides: bool = False) -> Array:
    """Check scribbles against their image, and return them as H×W class numbers.

    The result is 0 wherever nothing is marked or the image's pixel is not valid. A file is read
    by `read_markers`, which explains `sides`.
    """
    numbers = usable_markers(markers, image, {}, sides)
    if not numbers.any():
        raise InputError(
            "`markers` marks nothing; scribble on the picture with values other than 0"
        )
    return numbers


def usable_markers(
    markers: ArrayLike, image: Image, names: Mapping[int, str], sides: bool = False
) -> Array:
    """Return scribbles as H×W class numbers, with 0 on masked, nodata and transparent pixels.

    A notice lists any class that was scribbled only on such pixels, by its entry in `names`.
    """
    numbers = read_markers(markers, sides=sides) if is_source(markers) else as_labels(markers)
    if numbers.ndim != 2:
        raise InputError(f"`markers` must be H×W class numbers, but its shape is {numbers.shape}")
    check_same_size("`markers`", numbers.shape, "the image", (image.height, image.width))
    numbers = np.where(is_void(numbers), 0, numbers)
    if image.valid is None:
        return numbers
    kept, marked = numbers * image.valid, numbers != 0
    lost = np.setdiff1d(numbers[marked], kept[marked]).tolist()
    if lost:
        listed = ", ".join(names.get(number, str(number)) for number in lost[:_MOST_LISTED])
        notice(
            f"the result lacks class {listed}{', ...' * (len(lost) > _MOST_LISTED)}: `markers` has "
            "it only on pixels that are left out (nodata, masked or outside the window)"
        )
    return kept


def nearest_marks(
    labels: Array, colours_at: Callable[[Array], Array], marks: Array
) -> tuple[Array, Array, Array]:
    """Find the nearest marked pixel for every pixel of the regions that contain `marks`.

    Distance combines position and colour, and only marks in the same region count. `colours_at`
    returns the n×3 colours of n points. The result is the pixels' (x, y) coordinates, the index of
    each one's nearest mark, and its distance.
    """

    def coordinates(points: Array) -> Array:
        colours = colours_at(points) / _COLOUR_UNIT
        places = points / (_POSITION_UNIT * labels.size**0.5)
        return np.column_stack([places, colours, _REGION_SEPARATION * values_at(labels, points)])

    points = np.argwhere(np.isin(labels, values_at(labels, marks)))[:, ::-1]
    tree = scipy.spatial.KDTree(coordinates(marks))
    distances, nearest = tree.query(coordinates(points))
    return points, nearest, distances
