"""The distances between feature vectors that users can choose by name.

Each is a Minkowski norm after a change of coordinates. For the Mahalanobis distance that change is
the whitening in `points.py`.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OptionError
from imgseg.runtime.threads import BAND_PIXELS, spans

_ORDERS = {
    "euclidean": 2,
    "cityblock": 1,
    "chebyshev": math.inf,
    "mahalanobis": 2,
    "correlation": 2,
}
_NEGLIGIBLE = 1e-12  # Relative to the largest value, this is rounding error.
# Above this order the norm equals Chebyshev's to 7 digits, and powers lose all precision.
_MAX_ORDER = 1e8


class Distance(NamedTuple):
    """A named distance, computed as a Minkowski norm of the difference between embedded points."""

    name: str
    order: float  # The p of the Minkowski norm.

    @property
    def has_mean_centre(self) -> bool:
        """Whether the mean minimises the summed squared distance, as k-means and Ward assume."""
        return self.order == 2 and not self.squared

    @property
    def squared(self) -> bool:
        """Whether the distance is the square of the norm between `embed`ded points."""
        return self.name == "correlation"

    def embed(self, points: Array) -> Array:
        """Transform n×D points to coordinates in which the norm measures this distance.

        Only the correlation distance changes them: it centres and normalises each point.
        """
        if not self.squared:
            return points
        centred = points - points.mean(axis=1, keepdims=True)
        # A constant vector has no correlation, so it is put at distance 1 from any varying one.
        centred[np.ptp(points, axis=1) <= _NEGLIGIBLE * np.abs(points).max(axis=1)] = 1
        unit: Array = centred / np.linalg.norm(centred, axis=1, keepdims=True)
        return unit / math.sqrt(2)

    def lengths(self, differences: Array) -> Array:
        """Convert n×D differences between embedded points to n distances."""
        # Dividing by the largest difference keeps the powers from overflowing.
        scale = 1 if self.order in (1, 2, math.inf) else np.abs(differences).max(axis=1) + 1e-300
        norms: Array = np.linalg.norm((differences.T / scale).T, self.order, axis=1) * scale
        return norms**2 if self.squared else norms

    def spread(self, points: Array, weights: Array) -> float:
        """Return the root mean square distance of weighted points from their mean."""
        embedded = self.embed(points)
        middle = np.einsum("n,nd->d", weights, embedded) / weights.sum()
        parts = spans(len(points), BAND_PIXELS)
        squares = sum(
            (self.lengths(embedded[at] - middle) ** 2 * weights[at]).sum() for at in parts
        )
        return math.sqrt(squares / weights.sum())

    def require_mean_centre(self, method: str) -> None:
        """Raise an error if this distance does not suit `method`, whose centres are means."""
        if not self.has_mean_centre:
            raise OptionError(
                f"{method} uses means, which are not the best centres under the {self.name} "
                "distance; use euclidean or mahalanobis"
            )


def parse_distance(text: str) -> Distance:
    """Return the distance for a name such as "euclidean" or "minkowski:3"."""
    if text in _ORDERS:
        return Distance(text, float(_ORDERS[text]))
    name, _, order = str(text).partition(":")
    with suppress(ValueError):
        if name == "minkowski" and float(order) >= 1:
            return Distance(name, math.inf if float(order) > _MAX_ORDER else float(order))
    raise OptionError(
        f"distance must be one of {', '.join(_ORDERS)} or minkowski:P with P ≥ 1, not {text!r}"
    )
