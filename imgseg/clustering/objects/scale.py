"""Finding the scale of a picture's objects, and finding them at that scale.

The network knows objects of about 4 to 45 pixels across. It was fitted to find nothing in a
picture that is far too large or too small for it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from imgseg.clustering.objects.network import predict
from imgseg.clustering.objects.outlines import resample
from imgseg.clustering.objects.planes import shrink
from imgseg.clustering.objects.polarity import are_bright
from imgseg.clustering.objects.watershed import Found, find_hills
from imgseg.runtime.arrays import Array

_BEST = 19  # The diameter to which larger objects are shrunk.
_NEAR_ENOUGH = 1.15  # Resampling blurs, so a smaller change is not made.
_TINY = 9  # Smaller objects are parted better at twice their size.
_SMALLEST_FIELD = 20
_CLEAR = (7, 28)  # Diameters that are measured well. Any object has one in two of the copies.
_DOUBT = 0.5  # An object with a lower peak has no say in the scale.
_POWER = 0.5
_SHARP = 2


class Sighting(NamedTuple):
    """What the network finds in a copy that is smaller by `factor`."""

    factor: float
    found: Found
    odds: Array


def find_labels(planes: Array, diameter: float | None, only_bright: bool) -> Array:
    """H×W labels of objects of about that diameter, or of whichever one is typical."""
    factor = factor_for(diameter or typical_diameter(list(survey(planes, only_bright))))
    seen = look(planes, factor, only_bright)
    # At half size, tiny objects are missed or run together.
    if diameter is None and factor == 1 and typical_diameter([seen]) < _TINY:
        seen = look(planes, factor_for(0), only_bright)
    return resample(seen.found.labels, seen.odds, planes.shape[1:])


def factor_for(diameter: float) -> float:
    if diameter < _TINY:
        return 0.5
    return diameter / _BEST if diameter > _NEAR_ENOUGH * _BEST else 1


def look(planes: Array, factor: float, only_bright: bool) -> Sighting:
    small = shrink(planes, max(factor, 1))
    odds, heights = predict(small, zoom=2 if factor < 1 else 1)
    found = find_hills(heights)
    if only_bright:
        labels = resample(found.labels, odds, small.shape[1:])
        found = found.only(are_bright(labels, len(found.areas), small[0]))
    return Sighting(factor, found, odds)


def survey(planes: Array, only_bright: bool) -> Iterator[Sighting]:
    """Copies of a half, a quarter and so on of the size, which cost a third of the whole."""
    factor = 1
    while min(planes.shape[1:]) >= 2 * _SMALLEST_FIELD:
        planes, factor = shrink(planes, 2), 2 * factor
        yield look(planes, 1, only_bright)._replace(factor=factor)


def typical_diameter(sightings: Sequence[Sighting]) -> float:
    """The median diameter of all that was seen. Surer and larger objects have more say."""
    sizes, votes = [np.full(1, _BEST)], [np.full(1, 1e-9)]
    for each in sightings:
        seen, peaks = each.found.diameters, each.found.peaks
        clear = (seen >= _CLEAR[0]) | (each is sightings[0])
        clear &= (seen < _CLEAR[1]) | (each is sightings[-1])
        sizes.append(seen * each.factor)
        votes.append(clear * np.maximum(peaks - _DOUBT, 0) ** _SHARP * sizes[-1] ** _POWER)
    weights = np.concatenate(votes)
    return float(np.quantile(np.concatenate(sizes), 0.5, weights=weights, method="inverted_cdf"))
