"""Sharing a region out among the marks in it, where the regions are too coarse for the hints."""

from collections.abc import Callable

import numpy as np
import scipy

from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.hints import at

# Each of these makes a distance of 1.
_REACH = 0.04  # Of the picture's side.
_COLOUR_GAP = 0.3  # Between opponent colours.
_APART = 1e6  # Puts marks in other regions out of reach.


def nearest_marks(
    labels: Array, colours_at: Callable[[Array], Array], marks: Array
) -> tuple[Array, Array, Array]:
    """The points of the regions that hold `marks`, each one's nearest mark, and its distance.

    Nearness is in place and in colour, and `colours_at` gives the n×3 colours of n points.
    """

    def described(points: Array) -> Array:
        shades = colours_at(points) / _COLOUR_GAP
        places = points / (_REACH * labels.size**0.5)
        return np.column_stack([places, shades, _APART * at(labels, points)])

    points = np.argwhere(np.isin(labels, at(labels, marks)))[:, ::-1]
    distances, nearest = scipy.spatial.KDTree(described(marks)).query(described(points))
    return points, nearest, distances
