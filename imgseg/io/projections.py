"""Coordinate reference systems, through pyproj. Import this module late, since pyproj is slow.

pyproj reads EPSG codes and well-known text (WKT), but not GeoTIFF's keys, so those are translated
here. Their numbers are from the OGC GeoTIFF standard, version 1.1. In every system X is the
easting or longitude and Y the northing or latitude, as in GeoTIFF and GeoJSON.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import numpy as np
from pyproj import CRS, Transformer, network
from pyproj.crs import (  # type: ignore[attr-defined]
    BoundCRS,
    CoordinateOperation,
    Datum,
    Ellipsoid,
    GeographicCRS,
    ProjectedCRS,
)
from pyproj.crs.coordinate_operation import ToWGS84Transformation
from pyproj.database import get_units_map
from pyproj.exceptions import ProjError

from imgseg.io.georeferencing import ESRI_WKT, USER_DEFINED, Crs, Key, Model
from imgseg.runtime.arrays import Array

Keys = Mapping[int, Any]
Bounds = tuple[float, float, float, float]  # Left, bottom, right and top.

# PROJ's name for each of GeoTIFF's projection methods.
_METHODS = {
    **{1: "tmerc", 3: "omerc +no_uoff", 7: "merc", 8: "lcc", 9: "lcc", 10: "laea", 11: "aea"},
    **{12: "aeqd", 13: "eqdc", 14: "stere", 15: "stere", 16: "sterea", 17: "eqc", 18: "cass"},
    **{19: "gnom", 20: "mill", 21: "ortho", 22: "poly", 23: "robin", 24: "sinu", 25: "vandg"},
    **{26: "nzmg", 28: "cea", 9815: "omerc"},
}
_LAMBERT_ONE_PARALLEL, _POLAR_STEREOGRAPHIC = 9, 15
# The keys that can hold each of PROJ's parameters. PROJ ignores those that a method has no use for.
_PARAMETERS = {
    "lat_0": (3081, 3085, 3089),
    "lon_0": (3095, 3080, 3084, 3088),
    "lonc": (3088,),
    "lat_1": (3078,),
    "lat_ts": (3078,),
    "lat_2": (3079,),
    "x_0": (3082, 3086, 3090),
    "y_0": (3083, 3087, 3091),
    "k_0": (3092, 3093),
    "alpha": (3094,),
    "gamma": (3096,),
}
_UNIT_NAMES = {1.0: "m", 1000.0: "km", 0.3048: "ft", 1200 / 3937: "us-ft"}  # By length in metres.
_SAME_DEFINITION = 90  # PROJ's confidence in a match that differs only in how names are spelled.


@lru_cache(64)
def parse(text: str) -> CRS | None:
    """The system that a code, a URN or WKT of any dialect describes. None if PROJ cannot tell."""
    try:
        return CRS(text)
    except (ProjError, ValueError):
        return None


def describe(system: CRS) -> Crs:
    """The EPSG code and the unit of a system's horizontal part."""
    if len(system.axis_info) > 2:  # Converting makes PROJ forget that ESRI's WKT has no axis order.
        system = system.to_2d()
    system = (system.source_crs if system.is_bound else None) or system
    stated = system.to_json_dict().get("id", {})
    is_stated = stated.get("authority") == "EPSG" and isinstance(stated["code"], int)
    epsg = stated["code"] if is_stated else system.to_epsg(_SAME_DEFINITION)
    axis = system.axis_info[0]
    if system.is_geographic:
        return Crs(epsg, True, axis.unit_name.lower(), None)
    metres = axis.unit_conversion_factor
    return Crs(epsg, False, _unit_name(metres) or axis.unit_name, metres)


@lru_cache(64)
def from_keys(entries: tuple[tuple[int, Any], ...]) -> tuple[Crs, CRS | None]:
    """What GeoTIFF's keys say of their system, and the system itself if they define it fully."""
    keys = dict(entries)
    geographic = keys.get(Key.MODEL) == Model.GEOGRAPHIC or (
        not {Key.MODEL, Key.PROJECTED_CRS} & set(keys) and Key.GEODETIC_CRS in keys
    )
    code = _code(keys, Key.GEODETIC_CRS if geographic else Key.PROJECTED_CRS)
    metres = None if geographic else _metres(keys)
    with suppress(ProjError, LookupError, TypeError, ValueError):
        _, has_wkt, wkt = str(keys.get(Key.PROJECTED_CITATION, "")).partition(ESRI_WKT)
        if has_wkt and not code:
            system = CRS(wkt.rstrip("|"))
        else:
            system = _geographic(keys) if geographic else _projected(keys, metres)
            if Key.TO_WGS84 in keys and not code and system.geodetic_crs:
                shift = ToWGS84Transformation(system.geodetic_crs, *keys[Key.TO_WGS84])
                system = CRS(BoundCRS(system, "EPSG:4326", shift))
        return describe(system), system.to_2d()
    if geographic:  # No datum is stated. Sizes on any of the Earth's differ little from WGS 84's.
        return Crs(code, True, "degree", None), parse("EPSG:4326")
    return Crs(code, False, _unit_name(metres) if metres else None, metres), None


def _code(keys: Keys, key: int) -> int | None:
    code = keys.get(key)
    return code if isinstance(code, int) and 0 < code < USER_DEFINED else None


def _metres(keys: Keys) -> float | None:
    """The length of the linear unit. GeoTIFF 1.1 omits it where the EPSG code implies it."""
    code = str(keys.get(Key.LINEAR_UNIT))
    units = get_units_map("EPSG", "linear").values()
    size = next((u.conv_factor for u in units if u.code == code), keys.get(Key.LINEAR_UNIT_SIZE))
    return size if isinstance(size, float) and 0 < size < math.inf else None


def _unit_name(metres: float) -> str | None:
    return next((name for size, name in _UNIT_NAMES.items() if math.isclose(size, metres)), None)


def _geographic(keys: Keys) -> CRS:
    if code := _code(keys, Key.GEODETIC_CRS):
        return CRS.from_epsg(code)
    if code := _code(keys, Key.DATUM):
        return CRS(GeographicCRS(datum=Datum.from_epsg(code)))
    if code := _code(keys, Key.ELLIPSOID):
        ellipsoid = Ellipsoid.from_epsg(code)
        shape = {"a": ellipsoid.semi_major_metre, "b": ellipsoid.semi_minor_metre}
    elif keys.get(Key.INVERSE_FLATTENING):
        shape = {"a": keys[Key.SEMI_MAJOR], "rf": keys[Key.INVERSE_FLATTENING]}
    else:
        shape = {"a": keys[Key.SEMI_MAJOR], "b": keys.get(Key.SEMI_MINOR, keys[Key.SEMI_MAJOR])}
    numbers = {name: float(value) for name, value in shape.items()}
    return CRS({"proj": "longlat", "pm": float(keys.get(Key.PRIME_MERIDIAN, 0)), **numbers})


def _projected(keys: Keys, metres: float | None) -> CRS:
    if code := _code(keys, Key.PROJECTED_CRS):
        system = CRS.from_epsg(code).to_2d()
    else:
        conversion = _conversion(keys, metres or 1)
        system = CRS(ProjectedCRS(conversion, geodetic_crs=_geographic(keys)))
    if metres is None or math.isclose(metres, system.axis_info[0].unit_conversion_factor):
        return system
    # As in GDAL, the file's own unit overrides that of its EPSG code.
    definition = system.to_json_dict()
    definition.pop("id", None)
    for axis in definition["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": f"{metres:g} m", "conversion_factor": metres}
    return CRS.from_json_dict(definition)


def _conversion(keys: Keys, metres: float) -> CoordinateOperation | None:
    """The projection of a user-defined system, from its EPSG code or its method and parameters."""
    if code := _code(keys, Key.PROJECTION):
        return CoordinateOperation.from_epsg(code)
    method = keys[Key.METHOD]
    values = {
        name: float(keys[present[0]]) * (metres if name in ("x_0", "y_0") else 1)
        for name, homes in _PARAMETERS.items()
        if (present := [key for key in homes if key in keys])
    }
    if method == _LAMBERT_ONE_PARALLEL:
        values["lat_1"] = values["lat_0"]
    elif method == _POLAR_STEREOGRAPHIC and abs(latitude := values["lat_0"]) != 90:
        values |= {"lat_ts": latitude, "lat_0": math.copysign(90, latitude)}
    parameters = " ".join(f"+{name}={value!r}" for name, value in values.items())
    return CRS(f"+proj={_METHODS[method]} {parameters}").coordinate_operation


@contextmanager
def _offline() -> Iterator[None]:
    """PROJ downloads datum grids if PROJ_NETWORK or the calling program allows it. Forbid that."""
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
    """False for a local grid with no tie to the Earth, or for systems of different planets."""
    with _offline(), suppress(ProjError):
        return bool(_transformer(source, target))
    return False


def reproject(source: CRS, target: CRS, x: Array, y: Array) -> tuple[Array, Array]:
    """Points in another system. They are NaN where either system is undefined."""
    with _offline():
        # pyproj would take an array of one point for a scalar, which NumPy deprecates.
        xs, ys = (np.append(each, [np.nan] * 2) for each in (x, y))
        moved = np.array(_transformer(source, target).transform(xs, ys))[:, :-2]
    moved[:, ~np.isfinite(moved).all(axis=0)] = np.nan
    return moved[0].reshape(x.shape), moved[1].reshape(y.shape)


def overlapping(boxes: Array, source: CRS, bounds: Bounds, target: CRS) -> Array:
    """Which of the n×4 bounds `boxes` in `source` may meet `bounds` in `target`."""
    with _offline():
        try:
            found = _transformer(target, source).transform_bounds(*bounds, densify_pts=100)
        except ProjError:
            found = (math.nan,) * 4
        corners = reproject(target, source, *np.meshgrid(bounds[::2], bounds[1::2]))
    if not (np.isfinite(found).all() and np.isfinite(corners).all()):
        return np.ones(len(boxes), bool)  # The bounds reach off the globe, so they say nothing.
    left, bottom, right, top = found
    turn = math.tau / source.axis_info[0].unit_conversion_factor if source.is_geographic else 0
    right += turn * (right < left)  # It crosses the antimeridian.
    margin = max(right - left, top - bottom) / 10
    meets = [
        (boxes[:, 2] + shift >= left - margin) & (boxes[:, 0] + shift <= right + margin)
        for shift in (-turn, 0, turn)
    ]
    near: Array = (boxes[:, 3] >= bottom - margin) & (boxes[:, 1] <= top + margin)
    near &= np.any(meets, axis=0)
    return near


def geocentric(system: CRS, x: Array, y: Array) -> Array:
    """Points of a map as ...×3 Cartesian metres, on the surface of the system's own ellipsoid."""
    base, ellipsoid = system.geodetic_crs, system.ellipsoid
    assert base is not None and ellipsoid is not None
    radians = base.axis_info[0].unit_conversion_factor
    longitude, latitude = (radians * each for each in reproject(system, base, x, y))
    squash = (ellipsoid.semi_minor_metre / ellipsoid.semi_major_metre) ** 2
    sine, cosine = np.sin(latitude), np.cos(latitude)
    radius = ellipsoid.semi_major_metre / np.sqrt(cosine**2 + squash * sine**2)
    directions = cosine * np.cos(longitude), cosine * np.sin(longitude), squash * sine
    return np.stack([radius * each for each in directions], axis=-1)
