"""Normalising, weighting and whitening features, fitted once so that other images can follow."""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array

_NEGLIGIBLE = 1e-12  # Relative to the largest variance, this is rounding error.


class Scaling(NamedTuple):
    """Three steps, in order. None skips one."""

    normalizing: tuple[Array, Array] | None = None  # What to subtract, and to divide by.
    emphasis: list[float] | None = None  # A factor for each feature.
    whitening: tuple[Array, Array] | None = None  # What to subtract, and a matrix to multiply by.

    def apply(self, values: Array) -> Array:
        if self.normalizing:
            values = (values - self.normalizing[0]) / self.normalizing[1]
        if self.emphasis:
            values = values * self.emphasis
        if self.whitening:
            values = (values - self.whitening[0]) @ self.whitening[1]
        return values


def normalizing(values: Array, weights: Array, method: str) -> tuple[Array, Array]:
    """Takes each column to 0…1 ("minmax"), or to mean 0 and deviation 1 ("zscore")."""
    spread = np.ptp(values, axis=0)
    varies = spread > 1e-9 * np.abs(values).max()  # A grey picture's chroma is rounding error.
    if method == "minmax":
        origin = values.min(axis=0)
    else:
        origin = np.average(values, axis=0, weights=weights)
        spread = np.sqrt(np.average((values - origin) ** 2, axis=0, weights=weights))
    return origin, np.where(varies, spread, np.inf)


def whitening(values: Array, weights: Array) -> tuple[Array, Array]:
    """Makes Euclidean distance Mahalanobis's. Constant directions drop out."""
    origin = np.average(values, axis=0, weights=weights)
    centred = values - origin
    covariance = np.einsum("n,ni,nj->ij", weights, centred, centred) / max(weights.sum() - 1, 1)
    variances, axes = np.linalg.eigh(covariance)
    kept = variances > _NEGLIGIBLE * variances.max()
    return origin, axes[:, kept] / np.sqrt(variances[kept]) if kept.any() else np.eye(len(origin))
