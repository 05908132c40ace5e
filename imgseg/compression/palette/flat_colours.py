"""Finds the flat colours that a logo was drawn with, among the blends of its anti-aliased edges.

k-means takes a blend for a colour like any other, so edges take entries or drag them off the flat
colours. Here a flat colour is a sharp peak of the histogram, and a blend lies on the line between
two of them. A picture that is not explained in this way, such as a photo, has no flat colours.
"""

from itertools import combinations

import numpy as np

from imgseg.compression.palette.census import NEARLY_OPAQUE, Census, without_alpha
from imgseg.runtime.arrays import Array

_MOST_COLOURS = 16
_FEWEST_PIXELS = 8  # Of a flat colour.
_ROUNDING = 2  # Colours no further apart than this are one colour, rounded two ways.
_NOISE = 14  # Resampling moves a colour this far in RGB,
_OVERSHOOT = 0.15  # and ringing carries a blend this share of its line past either end.
# A peak has at least this share of the pixels within the noise of it. Ringing spreads a thin
# stroke's peak more than a fill's.
_FILL_PEAK, _STROKE_PEAK = 0.1, 0.03
_LEAST_FILLED = 0.5  # The share of a logo's pixels that are within the noise of a flat colour.
_MOST_UNEXPLAINED = 0.005  # Where three colours meet, a few pixels lie on no line.
_EDGES_PER_BLEND = 0.7  # With fewer sharp steps for each pixel, blends are a gradient or a shadow.
_FAINT_ALPHA = 16  # Below this, alpha may be only the ringing beside an edge.


def flat_colours(census: Census) -> Census:
    """The census of a logo's flat colours, without alpha. Any other picture gives an empty one."""
    if census.colours.shape[1] == 4:
        # Premultiplying has rounded away the hue of faint pixels, so they are left out.
        alpha = census.colours[:, 3]
        census = without_alpha(census.only(alpha >= min(_FAINT_ALPHA, alpha.max())))
    return census.only(_flat_rows(census))


def solid_flat_rows(census: Census) -> Array:
    """The census rows of a logo's flat colours, if its transparency is only in its edges."""
    if census.colours.shape[1] == 3:
        return _flat_rows(census)
    alpha = census.colours[:, 3]
    solid = alpha >= NEARLY_OPAQUE
    if not (solid.any() and _lie_on_edges(census, (alpha >= _FAINT_ALPHA) & ~solid)):
        return np.empty(0, np.intp)
    # No solid pixel of a hairline may have its exact colour, so the nearest one stands for it.
    rows = np.flatnonzero(solid)
    rows = rows[np.argsort(-census.counts[rows], kind="stable")]
    points = census.colours[rows, :3].astype(np.float32)
    nearest = [
        np.square(points - each).sum(axis=1).argmin() for each in flat_colours(census).colours
    ]
    return np.unique(rows[nearest])


def _flat_rows(census: Census) -> Array:
    """The rows of a logo's flat colours, in a census without alpha. Other pictures have none."""
    counts, total, none = census.counts, census.counts.sum(), np.empty(0, np.intp)
    if np.sort(counts)[-_MOST_COLOURS:].sum() < _FILL_PEAK * _LEAST_FILLED * total:
        return none
    points = census.colours.astype(np.float32)
    fills = np.flatnonzero(census.flats > _FEWEST_PIXELS)
    if len(fills) > 4 * _MOST_COLOURS:  # These are the steps of a gradient.
        return none
    rows: list[int] = []
    for row in fills[np.argsort(-counts[fills], kind="stable")].tolist():
        is_new = not _are_near(points[[row]], points[rows], _ROUNDING)[0]
        if is_new and counts[row] >= _FILL_PEAK * _around(points, counts, row):
            rows.append(row)
    wide = len(rows)
    if wide > _MOST_COLOURS:
        return none
    # A thin stroke has no flat area, so it is found as the commonest colour that is no blend.
    left = np.flatnonzero(~_are_blends(points, points[rows]))
    while len(left) and len(rows) < _MOST_COLOURS:
        row = int(left[counts[left].argmax()])
        if counts[row] < max(_STROKE_PEAK * _around(points, counts, row), _FEWEST_PIXELS):
            break
        rows.append(row)
        left = left[~_are_blends(points[left], points[rows])]
    for row in rows[wide:]:  # A blend along a straight edge can be commoner than its stroke.
        others = [other for other in rows if other != row]
        rows = others if _are_blends(points[[row]], points[others])[0] else rows
    is_logo = (
        counts[left].sum() <= _MOST_UNEXPLAINED * total
        and counts[_are_near(points, points[rows])].sum() >= _LEAST_FILLED * total
        and _lie_on_edges(census, ~_are_near(points, points[rows], _ROUNDING))
    )
    return np.array(rows, np.intp) if is_logo else none


def _lie_on_edges(census: Census, which: Array) -> bool:
    return bool(census.edges[which].sum() >= _EDGES_PER_BLEND * census.counts[which].sum())


def _around(points: Array, counts: Array, row: int) -> float:
    """How many pixels are within the noise of a row's colour."""
    return float(counts[_are_near(points, points[[row]])].sum())


def _are_near(points: Array, colours: Array, reach: float = _NOISE) -> Array:
    near = np.zeros(len(points), bool)
    for colour in colours:
        near |= np.square(points - colour).sum(axis=1) <= reach**2
    return near


def _are_blends(points: Array, colours: Array) -> Array:
    """Whether each point is, within the noise, one of the colours or a mix of two."""
    blends = _are_near(points, colours)
    # Beside transparency, ringing in premultiplied colour shows as a brighter shade.
    brighter = [(colour, colour * (1 + _OVERSHOOT)) for colour in colours if colour.any()]
    for start, end in [*combinations(colours, 2), *brighter]:
        offsets, line = points[~blends] - start, end - start
        shares = np.clip(offsets @ line / (line @ line), -_OVERSHOOT, 1 + _OVERSHOOT)
        blends[~blends] = np.square(offsets - np.outer(shares, line)).sum(axis=1) <= _NOISE**2
    return blends
