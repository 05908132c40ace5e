"""Translating between GeoTIFF keys and pyproj's coordinate reference systems.

pyproj reads EPSG codes and well-known text (WKT), but not GeoTIFF's keys, so those are translated
here. Their numbers come from the OGC GeoTIFF standard, version 1.1.

Import this module inside the function that needs it, because importing pyproj is slow.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pyproj import CRS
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

from imgseg.core.geotags import (
    ESRI_WKT,
    KEY_DIRECTORY,
    KEY_NUMBERS,
    KEY_TEXTS,
    PIXEL_IS_AREA,
    PIXEL_IS_POINT,
    TIFF_ASCII,
    TIFF_SHORT,
    USER_DEFINED,
    Crs,
    GeoKey,
    GeoTags,
    ModelType,
    raster_origin,
    without_tags,
)

Keys = Mapping[int, Any]

_WGS84 = "EPSG:4326"
# PROJ's name for each of GeoTIFF's projection methods.
_METHODS = {
    1: "tmerc", 3: "omerc +no_uoff", 7: "merc", 8: "lcc", 9: "lcc", 10: "laea", 11: "aea",
    12: "aeqd", 13: "eqdc", 14: "stere", 15: "stere", 16: "sterea", 17: "eqc", 18: "cass",
    19: "gnom", 20: "mill", 21: "ortho", 22: "poly", 23: "robin", 24: "sinu", 25: "vandg",
    26: "nzmg", 28: "cea", 9815: "omerc",
}  # fmt: skip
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
# The short name of each common unit, by its length in metres.
_UNIT_NAMES = {1.0: "m", 1000.0: "km", 0.3048: "ft", 1200 / 3937: "us-ft"}
_SAME_DEFINITION = 90  # PROJ's confidence in a match that differs only in how names are spelled.


@lru_cache(64)
def parse_crs(text: str) -> CRS | None:
    """Parse an authority code, a URN or any dialect of WKT. Return None if PROJ cannot."""
    try:
        system = CRS(text)
    except (ProjError, ValueError):
        return None
    # GeoJSON's CRS84 is EPSG:4326 with its axes swapped, but PROJ may choose another datum shift
    # for it, which puts shapes about a metre from where GDAL draws them.
    return CRS(_WGS84) if system.equals(_WGS84, ignore_axis_order=True) else system


def describe_crs(system: CRS) -> Crs:
    """Summarise the horizontal part of a pyproj system as its EPSG code and unit."""
    # `to_2d` makes PROJ forget that ESRI's WKT has no axis order, so it is called only if needed.
    if len(system.axis_info) > 2:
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
def crs_from_keys(entries: tuple[tuple[int, Any], ...]) -> tuple[Crs, CRS | None]:
    """Return the coordinate system in GeoTIFF (key, value) pairs, as a summary and for pyproj.

    The pyproj system is None if the keys do not fully define a projection.
    """
    keys = dict(entries)
    geographic = keys.get(GeoKey.MODEL) == ModelType.GEOGRAPHIC or (
        not {GeoKey.MODEL, GeoKey.PROJECTED_CRS} & set(keys) and GeoKey.GEODETIC_CRS in keys
    )
    code = _code(keys, GeoKey.GEODETIC_CRS if geographic else GeoKey.PROJECTED_CRS)
    metres = None if geographic else _metres(keys)
    with suppress(ProjError, LookupError, TypeError, ValueError):
        _, has_wkt, wkt = str(keys.get(GeoKey.PROJECTED_CITATION, "")).partition(ESRI_WKT)
        if has_wkt and not code:
            system = CRS(wkt.rstrip("|"))
        else:
            system = _geographic(keys) if geographic else _projected(keys, metres)
            if GeoKey.TO_WGS84 in keys and not code and system.geodetic_crs:
                shift = ToWGS84Transformation(system.geodetic_crs, *keys[GeoKey.TO_WGS84])
                system = CRS(BoundCRS(system, _WGS84, shift))
        return describe_crs(system), system.to_2d()
    if geographic:  # No datum is stated, so assume WGS 84. Sizes differ little between datums.
        return Crs(code, True, "degree", None), parse_crs(_WGS84)
    return Crs(code, False, _unit_name(metres) if metres else None, metres), None


def with_crs(tags: GeoTags, text: str) -> GeoTags | None:
    """Return GeoTIFF tags with their coordinate system replaced by the one that `text` describes.

    `text` is an authority code or well-known text. The result is None if it cannot be parsed.
    """
    if (system := parse_crs(text)) is None or len(system.axis_info) < 2:
        return None
    crs = describe_crs(system)
    # An entry is (0, 1, value), or else the tag that holds the value, its length and its offset.
    keys = {GeoKey.RASTER_TYPE: (0, 1, PIXEL_IS_POINT if raster_origin(tags) else PIXEL_IS_AREA)}
    texts: GeoTags = ()
    if crs.epsg and crs.epsg < USER_DEFINED and not system.is_compound:
        keys[GeoKey.MODEL] = 0, 1, ModelType.GEOGRAPHIC if crs.geographic else ModelType.PROJECTED
        keys[GeoKey.GEODETIC_CRS if crs.geographic else GeoKey.PROJECTED_CRS] = 0, 1, crs.epsg
    else:
        citation = f"{ESRI_WKT}{text if text.endswith(']') else system.to_wkt()}|"
        texts = ((KEY_TEXTS, TIFF_ASCII, citation),)
        keys[GeoKey.MODEL] = 0, 1, USER_DEFINED
        keys[GeoKey.PROJECTED_CITATION] = KEY_TEXTS, len(citation.encode()), 0
    directory = (1, 1, 0, len(keys), *(int(n) for key in sorted(keys) for n in (key, *keys[key])))
    return (
        *without_tags(tags, KEY_DIRECTORY, KEY_NUMBERS, KEY_TEXTS),
        (KEY_DIRECTORY, TIFF_SHORT, directory),
        *texts,
    )


def _code(keys: Keys, key: int) -> int | None:
    """Return the EPSG code that a key holds, or None if it is absent or user-defined."""
    code = keys.get(key)
    return code if isinstance(code, int) and 0 < code < USER_DEFINED else None


def _metres(keys: Keys) -> float | None:
    """Return the length in metres of the map's unit, or None if the GeoTIFF keys omit it.

    GeoTIFF 1.1 omits the unit where the EPSG code implies it.
    """
    code = str(keys.get(GeoKey.LINEAR_UNIT))
    units = get_units_map("EPSG", "linear").values()
    size = next((u.conv_factor for u in units if u.code == code), keys.get(GeoKey.LINEAR_UNIT_SIZE))
    return size if isinstance(size, float) and 0 < size < math.inf else None


def _unit_name(metres: float) -> str | None:
    return next((name for size, name in _UNIT_NAMES.items() if math.isclose(size, metres)), None)


def _geographic(keys: Keys) -> CRS:
    """Build a geographic CRS from GeoTIFF keys: an EPSG code, or else a datum or an ellipsoid."""
    if code := _code(keys, GeoKey.GEODETIC_CRS):
        return CRS.from_epsg(code)
    if code := _code(keys, GeoKey.DATUM):
        return CRS(GeographicCRS(datum=Datum.from_epsg(code)))
    if code := _code(keys, GeoKey.ELLIPSOID):
        ellipsoid = Ellipsoid.from_epsg(code)
        shape = {"a": ellipsoid.semi_major_metre, "b": ellipsoid.semi_minor_metre}
    elif keys.get(GeoKey.INVERSE_FLATTENING):
        shape = {"a": keys[GeoKey.SEMI_MAJOR], "rf": keys[GeoKey.INVERSE_FLATTENING]}
    else:
        shape = {
            "a": keys[GeoKey.SEMI_MAJOR],
            "b": keys.get(GeoKey.SEMI_MINOR, keys[GeoKey.SEMI_MAJOR]),
        }
    numbers = {name: float(value) for name, value in shape.items()}
    return CRS({"proj": "longlat", "pm": float(keys.get(GeoKey.PRIME_MERIDIAN, 0)), **numbers})


def _projected(keys: Keys, metres: float | None) -> CRS:
    """Build a projected CRS from GeoTIFF keys. `metres` is its unit's length, if they state it."""
    if code := _code(keys, GeoKey.PROJECTED_CRS):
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
    """Build the projection of a user-defined system, from its EPSG code or its parameters."""
    if code := _code(keys, GeoKey.PROJECTION):
        return CoordinateOperation.from_epsg(code)
    method = keys[GeoKey.METHOD]
    values = {
        name: float(keys[present[0]]) * (metres if name in ("x_0", "y_0") else 1)
        for name, candidates in _PARAMETERS.items()
        if (present := [key for key in candidates if key in keys])
    }
    if method == _LAMBERT_ONE_PARALLEL:
        values["lat_1"] = values["lat_0"]
    elif method == _POLAR_STEREOGRAPHIC and abs(latitude := values["lat_0"]) != 90:
        values |= {"lat_ts": latitude, "lat_0": math.copysign(90, latitude)}
    parameters = " ".join(f"+{name}={value!r}" for name, value in values.items())
    return CRS(f"+proj={_METHODS[method]} {parameters}").coordinate_operation
