"""Distances by name. Each is a Minkowski norm after a change of coordinates."""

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
_HIGHEST_ORDER = 1e8  # Beyond, the norm is Chebyshev's to 7 digits, and powers lose all of theirs.


class Distance(NamedTuple):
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
        """n×D points in the coordinates where the norm measures this distance."""
        if not self.squared:
            return points
        centred = points - points.mean(axis=1, keepdims=True)
        # A constant vector has no correlation. Put it at 1 from all others and 0 from its like.
        centred[np.ptp(points, axis=1) <= _NEGLIGIBLE * np.abs(points).max(axis=1)] = 1
        unit: Array = centred / np.linalg.norm(centred, axis=1, keepdims=True)
        return unit / math.sqrt(2)

    def lengths(self, gaps: Array) -> Array:
        """The distances that n×D differences of `embed`ded points stand for."""
        # Relative to the largest gap, no power overflows.
        scale = 1 if self.order in (1, 2, math.inf) else np.abs(gaps).max(axis=1) + 1e-300
        norms: Array = np.linalg.norm((gaps.T / scale).T, self.order, axis=1) * scale
        return norms**2 if self.squared else norms

    def spread(self, points: Array, weights: Array) -> float:
        """The root mean square distance of weighted points from their mean."""
        embedded = self.embed(points)
        middle = np.einsum("n,nd->d", weights, embedded) / weights.sum()
        parts = spans(len(points), BAND_PIXELS)
        squares = sum(
            (self.lengths(embedded[at] - middle) ** 2 * weights[at]).sum() for at in parts
        )
        return math.sqrt(squares / weights.sum())

    def require_mean_centre(self, method: str) -> None:
        if not self.has_mean_centre:
            raise OptionError(
                f"{method} moves means, which are not the centres under the {self.name} distance; "
                "use euclidean or mahalanobis"
            )


def parse_distance(text: str) -> Distance:
    if text in _ORDERS:
        return Distance(text, float(_ORDERS[text]))
    name, _, order = str(text).partition(":")
    with suppress(ValueError):
        if name == "minkowski" and float(order) >= 1:
            return Distance(name, math.inf if float(order) > _HIGHEST_ORDER else float(order))
    raise OptionError(
        f"distance must be one of {', '.join(_ORDERS)} or minkowski:P with P ≥ 1, not {text!r}"
    )
