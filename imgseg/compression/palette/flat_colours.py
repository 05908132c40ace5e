"""Finds the flat colours that a logo was drawn with, among the blends of its anti-aliased edges.

k-means treats a blend like any other colour, so edges take entries or drag them off the flat
colours. Here a flat colour is a sharp peak of the histogram, and a blend lies on the line between
two of them. A picture that is not explained in this way, such as a photo, has no flat colours.
"""

from itertools import combinations

import numpy as np

from imgseg.compression.palette.histogram import NEARLY_OPAQUE, WeightedHistogram, without_alpha
from imgseg.runtime.arrays import Array

_MOST_COLOURS = 16
_FEWEST_PIXELS = 8  # A flat colour has at least this many pixels.
_ROUNDING = 2  # Colours no further apart than this are one colour, rounded two ways.
_NOISE = 14  # Resampling can move a colour this far in RGB.
# Ringing can carry a blend past either of its two colours, by this share of their distance.
_OVERSHOOT = 0.15
# A flat colour has at least this share of all the pixels within `_NOISE` of it. The share is lower
# for a thin stroke than for a fill, because ringing spreads its peak more.
_FILL_PEAK, _STROKE_PEAK = 0.1, 0.03
_LEAST_FILLED = 0.5  # At least this share of a logo's pixels lies within `_NOISE` of a flat colour.
# This share of the pixels may be no blend of two colours, as happens where three colours meet.
_MOST_UNEXPLAINED = 0.005
# Blends with fewer edges per pixel than this belong to a gradient or a shadow, not to
# anti-aliasing.
_EDGES_PER_BLEND = 0.7
_FAINT_ALPHA = 16  # Below this, alpha may be only the ringing beside an edge.


def flat_colours(histogram: WeightedHistogram) -> WeightedHistogram:
    """Return the histogram of a logo's flat colours, without alpha. Other pictures have none."""
    if histogram.colours.shape[1] == 4:
        # Premultiplying has rounded away the hue of faint pixels, so they are left out.
        alpha = histogram.colours[:, 3]
        histogram = without_alpha(histogram.only(alpha >= min(_FAINT_ALPHA, alpha.max())))
    return histogram.only(_flat_rows(histogram))


def solid_flat_rows(histogram: WeightedHistogram) -> Array:
    """Return the indices in the histogram of the opaque colours that a logo was drawn with.

    There are none if the picture is no logo, or is translucent anywhere but along its edges.
    """
    if histogram.colours.shape[1] == 3:
        return _flat_rows(histogram)
    alpha = histogram.colours[:, 3]
    solid = alpha >= NEARLY_OPAQUE
    if not (solid.any() and _lie_on_edges(histogram, (alpha >= _FAINT_ALPHA) & ~solid)):
        return np.empty(0, np.intp)
    # A thin line may have no solid pixel of its exact colour, so the nearest solid colour is taken.
    rows = np.flatnonzero(solid)
    rows = rows[np.argsort(-histogram.counts[rows], kind="stable")]
    points = histogram.colours[rows, :3].astype(np.float32)
    nearest = [
        np.square(points - each).sum(axis=1).argmin() for each in flat_colours(histogram).colours
    ]
    return np.unique(rows[nearest])


def _flat_rows(histogram: WeightedHistogram) -> Array:
    """Return the indices of a logo's flat colours in an RGB histogram. Other pictures have none."""
    counts, total, none = histogram.counts, histogram.counts.sum(), np.empty(0, np.intp)
    # This quick test rules out photos, whose commonest colours cover too few pixels.
    if np.sort(counts)[-_MOST_COLOURS:].sum() < _FILL_PEAK * _LEAST_FILLED * total:
        return none
    points = histogram.colours.astype(np.float32)
    fills = np.flatnonzero(histogram.flat_counts > _FEWEST_PIXELS)
    if len(fills) > 4 * _MOST_COLOURS:  # These are the steps of a gradient.
        return none
    rows: list[int] = []
    for row in fills[np.argsort(-counts[fills], kind="stable")].tolist():
        is_new = not _are_near(points[[row]], points[rows], _ROUNDING)[0]
        if is_new and counts[row] >= _FILL_PEAK * _count_near(points, counts, row):
            rows.append(row)
    fill_count = len(rows)
    if fill_count > _MOST_COLOURS:
        return none
    # A thin stroke has no flat area, so it is found as the commonest colour that is no blend.
    left = np.flatnonzero(~_are_blends(points, points[rows]))
    while len(left) and len(rows) < _MOST_COLOURS:
        row = int(left[counts[left].argmax()])
        if counts[row] < max(_STROKE_PEAK * _count_near(points, counts, row), _FEWEST_PIXELS):
            break
        rows.append(row)
        left = left[~_are_blends(points[left], points[rows])]
    # A blend along a straight edge can be commoner than its stroke, so it may have been taken too.
    for row in rows[fill_count:]:
        others = [other for other in rows if other != row]
        rows = others if _are_blends(points[[row]], points[others])[0] else rows
    is_logo = (
        counts[left].sum() <= _MOST_UNEXPLAINED * total
        and counts[_are_near(points, points[rows])].sum() >= _LEAST_FILLED * total
        and _lie_on_edges(histogram, ~_are_near(points, points[rows], _ROUNDING))
    )
    return np.array(rows, np.intp) if is_logo else none


def _lie_on_edges(histogram: WeightedHistogram, which: Array) -> bool:
    """Whether the pixels of the selected colours lie mostly on sharp edges."""
    return bool(
        histogram.edge_counts[which].sum() >= _EDGES_PER_BLEND * histogram.counts[which].sum()
    )


def _count_near(points: Array, counts: Array, row: int) -> float:
    """Count the pixels whose colour differs from `points[row]` by no more than resampling noise."""
    return float(counts[_are_near(points, points[[row]])].sum())


def _are_near(points: Array, colours: Array, reach: float = _NOISE) -> Array:
    """Whether each of the n×3 `points` is within the RGB distance `reach` of any of `colours`."""
    near = np.zeros(len(points), bool)
    for colour in colours:
        near |= np.square(points - colour).sum(axis=1) <= reach**2
    return near


def _are_blends(points: Array, colours: Array) -> Array:
    """Whether each of the n×3 `points` is near one of `colours`, or near a mix of two of them."""
    blends = _are_near(points, colours)
    # Beside transparency, ringing in premultiplied colour shows as a brighter shade.
    brighter = [(colour, colour * (1 + _OVERSHOOT)) for colour in colours if colour.any()]
    for start, end in [*combinations(colours, 2), *brighter]:
        offsets, line = points[~blends] - start, end - start
        shares = np.clip(offsets @ line / (line @ line), -_OVERSHOOT, 1 + _OVERSHOOT)
        blends[~blends] = np.square(offsets - np.outer(shares, line)).sum(axis=1) <= _NOISE**2
    return blends
