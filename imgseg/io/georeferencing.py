"""A picture's place on the map, as GeoTIFF's tags state it and as GDAL reads them."""

from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from imgseg.runtime.notices import notice

if TYPE_CHECKING:
    from pyproj import CRS

GeoTag = tuple[int, int, str | tuple[float, ...]]  # A TIFF tag's code, type and value.
GeoTags = tuple[GeoTag, ...]

_SCALE, _TIE_POINTS, _MATRIX = 33550, 33922, 34264
_KEYS, _KEY_NUMBERS, _KEY_TEXTS = 34735, 34736, 34737
_RPC = 50844  # A satellite's camera model.
GEO_TAGS = (_SCALE, _TIE_POINTS, _MATRIX, _KEYS, _KEY_NUMBERS, _KEY_TEXTS, _RPC)
_ASCII, _SHORT, _DOUBLE = 2, 3, 12  # TIFF types.

_PIXEL_IS_POINT = 2
USER_DEFINED = 32767  # In place of an EPSG code.
ESRI_WKT = "ESRI PE String = "  # ArcGIS puts well-known text in a citation, and GDAL reads that.


class Key(IntEnum):
    """Entries of GeoTIFF's key directory."""

    MODEL, RASTER_TYPE = 1024, 1025
    GEODETIC_CRS, DATUM, ELLIPSOID, SEMI_MAJOR, SEMI_MINOR = 2048, 2050, 2056, 2057, 2058
    INVERSE_FLATTENING, PRIME_MERIDIAN, TO_WGS84 = 2059, 2061, 2062
    PROJECTED_CRS, PROJECTED_CITATION, PROJECTION, METHOD = 3072, 3073, 3074, 3075
    LINEAR_UNIT, LINEAR_UNIT_SIZE = 3076, 3077


class Model(IntEnum):
    PROJECTED, GEOGRAPHIC = 1, 2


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
    """A coordinate system, without any vertical part."""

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
    return _coordinate_system(tags)[0]


def system_of(tags: GeoTags) -> "CRS | None":
    """The horizontal system as pyproj has it. None unless the tags define it fully."""
    return _coordinate_system(tags)[1]


def _coordinate_system(tags: GeoTags) -> "tuple[Crs | None, CRS | None]":
    keys = _keys(tags)
    if not {Key.MODEL, Key.GEODETIC_CRS, Key.PROJECTED_CRS, Key.LINEAR_UNIT} & set(keys):
        return None, None
    from imgseg.io.projections import from_keys

    return from_keys(tuple(keys.items()))


def with_transform(tags: GeoTags, transform: Transform) -> GeoTags:
    """The tags with this place on the map, in the same coordinate system."""
    a, b, c, d, e, f = map(float, transform.after(shift(_origin(tags))))
    placing: GeoTags = ((_MATRIX, _DOUBLE, (a, b, 0, c, d, e, 0, f, *[0] * 7, 1)),)
    if b == d == 0 and a > 0 > e:  # More programs read this form.
        placing = (_SCALE, _DOUBLE, (a, -e, 0)), (_TIE_POINTS, _DOUBLE, (0, 0, 0, c, f, 0))
    return placing + _without(tags, _SCALE, _TIE_POINTS, _MATRIX)


def with_crs(tags: GeoTags, text: str) -> GeoTags | None:
    """The tags with the system that a code or well-known text gives. None if it gives none."""
    from imgseg.io.projections import describe, parse

    if (system := parse(text)) is None or len(system.axis_info) < 2:
        return None
    crs = describe(system)
    keys = {Key.RASTER_TYPE: (0, 1, _PIXEL_IS_POINT if _origin(tags) else 1)}
    texts: GeoTags = ()
    if crs.epsg and crs.epsg < USER_DEFINED and not system.is_compound:
        keys[Key.MODEL] = 0, 1, Model.GEOGRAPHIC if crs.geographic else Model.PROJECTED
        keys[Key.GEODETIC_CRS if crs.geographic else Key.PROJECTED_CRS] = 0, 1, crs.epsg
    else:
        citation = f"{ESRI_WKT}{text if text.endswith(']') else system.to_wkt()}|"
        texts = ((_KEY_TEXTS, _ASCII, citation),)
        keys[Key.MODEL] = 0, 1, USER_DEFINED
        keys[Key.PROJECTED_CITATION] = _KEY_TEXTS, len(citation.encode()), 0
    directory = (1, 1, 0, len(keys), *(int(n) for key in sorted(keys) for n in (key, *keys[key])))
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
    return 0.5 if _keys(tags).get(Key.RASTER_TYPE) == _PIXEL_IS_POINT else 0.0


def _keys(tags: GeoTags) -> dict[int, Any]:
    """The entries of the key directory: each is a code, a number, several numbers or a text."""
    directory, numbers = list(map(int, _numbers(tags, _KEYS))), _numbers(tags, _KEY_NUMBERS)
    texts = next((str(value) for code, _, value in tags if code == _KEY_TEXTS), "").encode()
    keys: dict[int, Any] = {}
    for at in range(4, len(directory) - 3, 4):
        key, home, count, value = directory[at : at + 4]
        if home == 0:
            keys[key] = value
        elif home == _KEY_NUMBERS and (found := tuple(map(float, numbers[value : value + count]))):
            keys[key] = found if count > 1 else found[0]
        elif home == _KEY_TEXTS:
            keys[key] = texts[value : value + count].decode(errors="replace")
    return keys


def _numbers(tags: GeoTags, wanted: int) -> tuple[float, ...]:
    found = (value for code, _, value in tags if code == wanted and not isinstance(value, str))
    return next(found, ())


def _without(tags: GeoTags, *codes: int) -> GeoTags:
    return tuple(tag for tag in tags if tag[0] not in codes)
