"""Transforming points and bounds between coordinate reference systems, with pyproj.

X is always the easting or longitude and Y the northing or latitude, as in GeoTIFF and GeoJSON.
Import this module inside the function that needs it, because importing pyproj is slow.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

import numpy as np
from pyproj import CRS, Transformer, network
from pyproj.exceptions import ProjError

from imgseg.runtime.arrays import Array

Bounds = tuple[float, float, float, float]  # Left, bottom, right and top.


@contextmanager
def _offline() -> Iterator[None]:
    """Stop PROJ from downloading datum grids within the block, even if PROJ_NETWORK allows it."""
    allowed = network.is_network_enabled()  # type: ignore[attr-defined]
    network.set_network_enabled(False)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        network.set_network_enabled(allowed)  # type: ignore[attr-defined]


@lru_cache(16)
def _transformer(source: CRS, target: CRS) -> Transformer:
    return Transformer.from_crs(source, target, always_xy=True)


def can_reproject(source: CRS, target: CRS) -> bool:
    """Tell whether PROJ can transform between two systems.

    It cannot for a local grid that is not tied to the Earth, or between different planets.
    """
    with _offline(), suppress(ProjError):
        return bool(_transformer(source, target))
    return False


def reproject(source: CRS, target: CRS, x: Array, y: Array) -> tuple[Array, Array]:
    """Transform points to another system. A point is NaN where either system is undefined."""
    with _offline():
        # pyproj would take an array of one point for a scalar, which NumPy deprecates.
        xs, ys = (np.append(each, [np.nan] * 2) for each in (x, y))
        moved = np.array(_transformer(source, target).transform(xs, ys))[:, :-2]
    moved[:, ~np.isfinite(moved).all(axis=0)] = np.nan
    return moved[0].reshape(x.shape), moved[1].reshape(y.shape)


def full_turn(system: CRS) -> float:
    """Return the range of longitudes in the system's unit, such as 360, or 0 if it is projected."""
    if not system.is_geographic:
        return 0
    return round(math.tau / system.axis_info[0].unit_conversion_factor, 6)


def overlapping(boxes: Array, source: CRS, bounds: Bounds, target: CRS) -> Array:
    """Tell which of the n×4 `boxes`, in the system `source`, may overlap `bounds` in `target`.

    The test is generous, so that no box that does overlap is missed.
    """
    with _offline():
        try:
            found = _transformer(target, source).transform_bounds(*bounds, densify_pts=100)
        except ProjError:
            found = (math.nan,) * 4
        corners = reproject(target, source, *np.meshgrid(bounds[::2], bounds[1::2]))
    if not (np.isfinite(found).all() and np.isfinite(corners).all()):
        # The bounds reach off the globe, so no box can be ruled out.
        return np.ones(len(boxes), bool)
    left, bottom, right, top = found
    turn = full_turn(source)
    right += turn * (right < left)  # The bounds may cross the antimeridian.
    margin = max(right - left, top - bottom) / 10
    meets = [
        (boxes[:, 2] + shift >= left - margin) & (boxes[:, 0] + shift <= right + margin)
        for shift in (-turn, 0, turn)
    ]
    near: Array = (boxes[:, 3] >= bottom - margin) & (boxes[:, 1] <= top + margin)
    near &= np.any(meets, axis=0)
    return near


def geocentric(system: CRS, x: Array, y: Array) -> Array:
    """Convert map coordinates to Earth-centred X, Y and Z in metres, along a new last axis.

    The points lie on the surface of the system's own ellipsoid.
    """
    base, ellipsoid = system.geodetic_crs, system.ellipsoid
    assert base is not None and ellipsoid is not None
    radians = base.axis_info[0].unit_conversion_factor
    longitude, latitude = (radians * each for each in reproject(system, base, x, y))
    squash = (ellipsoid.semi_minor_metre / ellipsoid.semi_major_metre) ** 2
    sine, cosine = np.sin(latitude), np.cos(latitude)
    radius = ellipsoid.semi_major_metre / np.sqrt(cosine**2 + squash * sine**2)
    directions = cosine * np.cos(longitude), cosine * np.sin(longitude), squash * sine
    return np.stack([radius * each for each in directions], axis=-1)
