"""Making the result follow a point that the models overruled, as more than a single pixel."""

from functools import partial

import numpy as np
import scipy

from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.hints import Hints, at
from imgseg.segmentation.cutout.inputs import Inputs, surroundings
from imgseg.segmentation.cutout.nearest import nearest_marks
from imgseg.segmentation.cutout.pixels import SUREST
from imgseg.segmentation.cutout.regions import Regions

# A point may take its cluster at this height with it. Larger ones did more harm than good on BSDS
# train, since they often hold both object and background.
_HEIGHT = 0.05
_WELL_INSIDE = 0.85  # A point means a thing if this share of its surroundings lies in it.
_LEAST_LEFT = 0.1  # Of the object. A point to drop does not mean all of it.


def insist_on_regions(odds: Array, regions: Regions, inputs: Inputs, hints: Hints) -> None:
    """Turn over the piece or cluster that an overruled point is well inside, unless opposed."""
    labels, areas = regions.labels, regions.areas
    for sign, points, others in ((-1, hints.drop, hints.keep), (1, hints.keep, hints.drop)):
        owners, firsts = np.unique(at(labels, points), return_index=True)
        for owner, around in zip(owners, surroundings(labels, points[firsts]), strict=True):
            wrong = sign * odds < 0
            if wrong[around].mean() <= 0.5:
                continue
            cluster = regions.distances[0, owner] < _HEIGHT
            for thing in [cluster] if sign > 0 else [_piece(regions, wrong, owner), cluster]:
                if sign > 0:
                    is_modest = (thing * areas) @ inputs.inside[:, 0] > 0.8 * (thing @ areas)
                else:
                    is_modest = (wrong & ~thing) @ areas > _LEAST_LEFT * (wrong @ areas)
                is_meant = thing[around].mean() > _WELL_INSIDE
                if is_modest and is_meant and not thing[at(labels, others)].any():
                    odds[thing] = sign * SUREST
                    break


def _piece(regions: Regions, members: Array, start: int) -> Array:
    """The regions that can be reached from `start` through `members`."""
    own = np.arange(len(members))
    members, links = members | (own == start), np.zeros((len(own), len(own)), bool)
    first, slot = np.nonzero(regions.shares)
    links[first, regions.neighbours[first, slot]] = True
    _, pieces = scipy.sparse.csgraph.connected_components(
        links & np.outer(members, members), directed=False
    )
    reached: Array = pieces == pieces[start]
    return reached


def insist_on_pixels(odds: Array, labels: Array, colours: Array, hints: Hints) -> None:
    """Where a point has not been followed, hand it the like pixels around it in its region.

    A region that holds points of both kinds is shared out among them.
    """
    if not len(points := np.vstack([hints.keep, hints.drop])):
        return
    signs, owners = np.repeat([1, -1], [len(hints.keep), len(hints.drop)]), at(labels, points)
    # The point's own odds were imposed, so ask the pixels around it.
    ignored = signs * at(scipy.ndimage.uniform_filter(np.sign(odds), 3), points) < 0
    contested = np.intersect1d(owners[signs > 0], owners[signs < 0])
    chosen = np.isin(owners, contested) | ignored
    if chosen.any():
        places, nearest, distances = nearest_marks(
            labels, partial(at, colours.transpose(1, 2, 0)), points[chosen]
        )
        follows = (distances < 1) | np.isin(at(labels, places), contested)
        odds[*places[follows].T[::-1]] = SUREST * signs[chosen][nearest[follows]]
