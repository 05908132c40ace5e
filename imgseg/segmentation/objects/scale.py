"""Finding the scale of a picture's objects, and finding them at that scale.

The network knows objects of about 4 to 45 pixels across. It was fitted to find nothing in a
picture that is far too large or too small for it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.segmentation.objects.network import predict
from imgseg.segmentation.objects.outlines import resample
from imgseg.segmentation.objects.outsized import add_outsized
from imgseg.segmentation.objects.planes import shrink
from imgseg.segmentation.objects.polarity import are_bright
from imgseg.segmentation.objects.watershed import Found, find_hills

# Diameters, as the network sees them.
_TINY = 10  # Smaller objects are parted better at twice their size.
_BEST = 19  # Larger objects are shrunk to this.
_CLEAR = (7, 28)  # These are measured well. An object has one in two of the survey's copies.
_OUTSIZED = 36  # Larger objects may be missed, or come out in fragments.

_NEAR_ENOUGH = 1.15  # Resampling blurs, so the size is not changed by less.
_FAR_OFF = 1.4  # An error of scale that is worth a second look.
_SMALLEST_FIELD = 20
# The least dip that parts two hills. The passes between small objects are blurred, so shallow.
_DIP, _SHALLOW_DIP = 0.22, 0.13
_DOUBT = 0.66  # An object with a lower peak has no say in the scale.
_SURE = 0.8
_LEAST_BEND = 0.3  # The second difference at an edge, as a share of the whole range.


class Sighting(NamedTuple):
    """What the network finds in a copy that is smaller by `factor`."""

    factor: float
    found: Found
    odds: Array

    def labels(self, shape: tuple[int, ...]) -> Array:
        return resample(self.found.labels, self.odds, shape)


def find_labels(planes: Array, diameter: float | None, only_bright: bool) -> Array:
    """H×W labels of objects of about that diameter, or else of whatever size they have."""
    shape = planes.shape[1:]
    if diameter is not None:
        return _look(planes, _factor_for(diameter), only_bright).labels(shape)
    afar = list(_survey(planes, only_bright))
    seen = _look(planes, _factor_for(_typical_diameter(afar)), only_bright)
    # From afar, small objects are missed or run together, so the estimate tends to be too high.
    closer = _factor_for(_typical_diameter([seen]))
    if closer * _FAR_OFF < seen.factor and len(seen.found.areas):
        seen = _look(planes, closer, only_bright)
    labels, sure = seen.labels(shape), seen.found.peaks >= _SURE
    for each in afar:
        sizes = each.found.diameters
        wanted = (sizes * each.factor > _OUTSIZED * seen.factor) & (each.found.peaks >= _SURE)
        wanted &= (sizes > _OUTSIZED / 3) & (sizes < _OUTSIZED)
        if wanted.any():
            add_outsized(labels, sure, resample(each.found.only(wanted).labels, each.odds, shape))
            sure = np.append(sure, wanted[wanted])
    return labels


def _factor_for(diameter: float) -> float:
    if diameter < _TINY:
        return 0.5
    return diameter / _BEST if diameter > _NEAR_ENOUGH * _BEST else 1


def _look(planes: Array, factor: float, only_bright: bool, dip: float = _DIP) -> Sighting:
    small = shrink(planes, max(factor, 1))
    odds, heights = predict(small, zoom=2 if factor < 1 else 1)
    found = find_hills(heights, _SHALLOW_DIP if factor < 1 else dip)
    if 0 < found.peaks.max(initial=0) < _SURE and _is_smooth(small):
        found = found.only(found.peaks >= _SURE)
    if only_bright:
        labels = resample(found.labels, odds, small.shape[1:])
        found = found.only(are_bright(labels, len(found.areas), small[0]))
    return Sighting(factor, found, odds)


def _is_smooth(planes: Array) -> bool:
    """Whether the planes have no edge. From afar, the swells of uneven light look like objects."""
    bend = max(np.abs(np.diff(planes, 2, axis)).max(initial=0) for axis in (1, 2))
    return bool(bend < _LEAST_BEND * np.ptp(planes))


def _survey(planes: Array, only_bright: bool) -> Iterator[Sighting]:
    """Copies of a half, a quarter and so on of the size, which cost a third of the whole."""
    factor = 1
    while min(planes.shape[1:]) >= 2 * _SMALLEST_FIELD:
        planes, factor = shrink(planes, 2), 2 * factor
        yield _look(planes, 1, only_bright, _SHALLOW_DIP)._replace(factor=factor)


def _typical_diameter(sightings: Sequence[Sighting]) -> float:
    """The median diameter of all that was seen. Surer and larger objects have more say.

    Where sizes differ widely it is less, since large objects can be added later and small ones not.
    """
    sizes, votes = [np.full(1, _BEST)], [np.full(1, 1e-9)]
    for each in sightings:
        seen, peaks = each.found.diameters, each.found.peaks
        clear = (seen >= _CLEAR[0]) | (each is sightings[0])
        clear &= (seen < _CLEAR[1]) | (each is sightings[-1])
        sizes.append(seen * each.factor)
        votes.append(clear * np.maximum(peaks - _DOUBT, 0) ** 2 * np.cbrt(sizes[-1]))
    small, median = np.quantile(
        np.concatenate(sizes), (0.15, 0.5), weights=np.concatenate(votes), method="inverted_cdf"
    )
    return float(min(median, small * _BEST / _CLEAR[0]))
