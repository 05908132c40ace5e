"""A picture's place on the map, as GeoTIFF's tags state it and as GDAL reads them."""

from typing import Any, NamedTuple

from imgseg.runtime.notices import notice

GeoTag = tuple[int, int, str | tuple[float, ...]]  # A TIFF tag's code, type and value.
GeoTags = tuple[GeoTag, ...]

_SCALE, _TIE_POINTS, _MATRIX = 33550, 33922, 34264
_KEYS, _KEY_NUMBERS, _KEY_TEXTS = 34735, 34736, 34737
_RPC = 50844  # A satellite's camera model.
GEO_TAGS = (_SCALE, _TIE_POINTS, _MATRIX, _KEYS, _KEY_NUMBERS, _KEY_TEXTS, _RPC)
_ASCII, _SHORT, _DOUBLE = 2, 3, 12  # TIFF types.

# Entries of the key directory, and some of their values.
_MODEL, _RASTER_TYPE, _GEOGRAPHIC_CODE, _ANGULAR_UNIT = 1024, 1025, 2048, 2054
_PROJECTED_CODE, _PROJECTED_TEXT, _LINEAR_UNIT, _LINEAR_UNIT_SIZE = 3072, 3073, 3076, 3077
_PROJECTED, _GEOGRAPHIC, _PIXEL_IS_POINT, _USER_DEFINED = 1, 2, 2, 32767
_METRE, _DEGREE = 9001, 9102
_LINEAR_UNITS = {
    _METRE: ("m", 1.0),
    9002: ("ft", 0.3048),
    9003: ("us-ft", 1200 / 3937),
    9036: ("km", 1000.0),
}
_ANGULAR_UNITS = {9101: "radian", _DEGREE: "degree", 9105: "grad", 9122: "degree"}
# GeoTIFF 1.1 leaves the unit to the EPSG code. These are in metres: UTM on WGS 84, ETRS89 and
# NAD83, Web Mercator, and the grids of Europe, the USA, Britain, France and the poles.
_CODES_IN_METRES = frozenset(
    [*range(32601, 32662), *range(32701, 32762), *range(25828, 25839), *range(26901, 26924)]
) | {3857, 3035, 5070, 27700, 2154, 3031, 3413}


class Transform(NamedTuple):
    """From pixels to the map: X = a x + b y + c, and Y = d x + e y + f.

    Pixel (0, 0) is the square from (0, 0) to (1, 1). The order is that of rasterio's `Affine`.
    """

    a: float
    b: float
    c: float
    d: float
    e: float
    f: float

    def apply(self, x: Any, y: Any) -> tuple[Any, Any]:
        """The map's X and Y, of numbers or arrays."""
        return self.a * x + self.b * y + self.c, self.d * x + self.e * y + self.f

    @property
    def determinant(self) -> float:
        """A pixel's area on the map. It is negative for a picture with north at the top."""
        return self.a * self.e - self.b * self.d

    def after(self, first: "Transform") -> "Transform":
        """The transform that applies `first`, and then this one."""
        a, b, _, d, e, _ = self
        c, f = self.apply(first.c, first.f)
        across = a * first.a + b * first.d, a * first.b + b * first.e
        down = d * first.a + e * first.d, d * first.b + e * first.e
        return Transform(*across, c, *down, f)

    def inverse(self) -> "Transform":
        a, b, d, e = (each / self.determinant for each in (self.e, -self.b, -self.d, self.a))
        return Transform(a, b, -a * self.c - b * self.f, d, e, -d * self.c - e * self.f)


def shift(pixels: float) -> Transform:
    """A move to the right and down."""
    return Transform(1, 0, pixels, 0, 1, pixels)


class Crs(NamedTuple):
    """A coordinate system."""

    epsg: int | None  # None for one that is defined by its parameters.
    geographic: bool  # Whether X and Y are longitude and latitude.
    unit: str | None  # Such as "m", "us-ft" or "degree". None if the file does not say.
    metres: float | None  # In one unit, if that is a length.

    @property
    def urn(self) -> str | None:
        """The name that GDAL gives it in GeoJSON."""
        if self.epsg == 4326:  # This name says that longitude comes first.
            return "urn:ogc:def:crs:OGC:1.3:CRS84"
        return None if self.epsg is None else f"urn:ogc:def:crs:EPSG::{self.epsg}"


def transform_of(tags: GeoTags) -> Transform | None:
    """None if there is no place on the map, or only control points or a camera model."""
    scale, ties, matrix = (_numbers(tags, code) for code in (_SCALE, _TIE_POINTS, _MATRIX))
    if len(scale) >= 2 and scale[0] and scale[1] and len(ties) >= 6:
        across, down = scale[0], -abs(scale[1])  # GDAL takes a negative scale for a slip.
        found = Transform(across, 0, ties[3] - ties[0] * across, 0, down, ties[4] - ties[1] * down)
    elif len(matrix) == 16:
        found = Transform(*(matrix[at] for at in (0, 1, 3, 4, 5, 7)))
    else:
        return None
    return found.after(shift(-_origin(tags)))


def crs_of(tags: GeoTags) -> Crs | None:
    keys = _keys(tags)
    geographic = keys.get(_MODEL) == _GEOGRAPHIC or (
        not {_MODEL, _PROJECTED_CODE} & set(keys) and _GEOGRAPHIC_CODE in keys
    )
    code = int(keys.get(_GEOGRAPHIC_CODE if geographic else _PROJECTED_CODE, 0))
    epsg = code if 0 < code < _USER_DEFINED else None
    if geographic:
        return Crs(epsg, True, _ANGULAR_UNITS.get(int(keys.get(_ANGULAR_UNIT, _DEGREE))), None)
    if not {_MODEL, _PROJECTED_CODE, _LINEAR_UNIT} & set(keys):
        return None
    unit = int(keys.get(_LINEAR_UNIT, _METRE if epsg in _CODES_IN_METRES else 0))
    return Crs(epsg, False, *_LINEAR_UNITS.get(unit, (None, keys.get(_LINEAR_UNIT_SIZE))))


def with_transform(tags: GeoTags, transform: Transform) -> GeoTags:
    """The tags with this place on the map, in the same coordinate system."""
    a, b, c, d, e, f = map(float, transform.after(shift(_origin(tags))))
    placing: GeoTags = ((_MATRIX, _DOUBLE, (a, b, 0, c, d, e, 0, f, *[0] * 7, 1)),)
    if b == d == 0 and a > 0 > e:  # More programs read this form.
        placing = (_SCALE, _DOUBLE, (a, -e, 0)), (_TIE_POINTS, _DOUBLE, (0, 0, 0, c, f, 0))
    return placing + _without(tags, _SCALE, _TIE_POINTS, _MATRIX)


def with_crs(tags: GeoTags, crs: Crs, wkt: str) -> GeoTags:
    """The tags with this coordinate system. One with no EPSG code is stored as its `wkt`."""
    keys = {_RASTER_TYPE: (0, 1, int(_keys(tags).get(_RASTER_TYPE, 1)))}
    texts: GeoTags = ()
    if crs.epsg and crs.epsg < _USER_DEFINED:
        keys[_MODEL] = 0, 1, _GEOGRAPHIC if crs.geographic else _PROJECTED
        keys[_GEOGRAPHIC_CODE if crs.geographic else _PROJECTED_CODE] = 0, 1, crs.epsg
    else:  # ArcGIS stores it so, and GDAL reads that.
        text = f"ESRI PE String = {wkt}|"
        texts = ((_KEY_TEXTS, _ASCII, text),)
        keys[_MODEL] = 0, 1, _USER_DEFINED
        keys[_PROJECTED_TEXT] = _KEY_TEXTS, len(text.encode()), 0
    for code, (_, metres) in _LINEAR_UNITS.items():
        if crs.metres and abs(crs.metres / metres - 1) < 1e-9:
            keys[_LINEAR_UNIT] = 0, 1, code
    directory = (1, 1, 0, len(keys), *(n for key in sorted(keys) for n in (key, *keys[key])))
    return (*_without(tags, _KEYS, _KEY_NUMBERS, _KEY_TEXTS), (_KEYS, _SHORT, directory), *texts)


def rearranged(tags: GeoTags, to_old: Transform) -> GeoTags:
    """The tags for pixels that were turned or flipped. `to_old` gives where each came from."""
    if _numbers(tags, _RPC):
        notice("the RPC camera model does not fit the upright picture, and was dropped")
        tags = _without(tags, _RPC)
    if transform := transform_of(tags):
        return with_transform(tags, transform.after(to_old))
    if not (ties := list(_numbers(tags, _TIE_POINTS))):
        return tags
    to_new = shift(-_origin(tags)).after(to_old.inverse()).after(shift(_origin(tags)))
    for at in range(0, len(ties) - 1, 6):
        ties[at : at + 2] = to_new.apply(*ties[at : at + 2])
    return ((_TIE_POINTS, _DOUBLE, tuple(ties)), *_without(tags, _TIE_POINTS))


def _origin(tags: GeoTags) -> float:
    """How far inside the first pixel the tags put (0, 0): at its corner, or at its centre."""
    return 0.5 if _keys(tags).get(_RASTER_TYPE) == _PIXEL_IS_POINT else 0.0


def _keys(tags: GeoTags) -> dict[int, float]:
    """The entries of the key directory that are numbers."""
    directory, numbers = list(map(int, _numbers(tags, _KEYS))), _numbers(tags, _KEY_NUMBERS)
    keys: dict[int, float] = {}
    for at in range(4, len(directory) - 3, 4):
        key, home, _, value = directory[at : at + 4]
        if home == 0:
            keys[key] = value
        elif home == _KEY_NUMBERS and value < len(numbers):
            keys[key] = numbers[value]
    return keys


def _numbers(tags: GeoTags, wanted: int) -> tuple[float, ...]:
    found = (value for code, _, value in tags if code == wanted and not isinstance(value, str))
    return next(found, ())


def _without(tags: GeoTags, *codes: int) -> GeoTags:
    return tuple(tag for tag in tags if tag[0] not in codes)
