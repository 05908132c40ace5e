"""Georeferencing as GeoTIFF tags: the key directory, and the transform from pixels to the map.

`Metadata` keeps these tags verbatim, whatever format they came from, so that nothing is lost when
they are written again. Where the standard is ambiguous, they are read as GDAL reads them.
"""

from enum import IntEnum
from typing import Any, NamedTuple

from imgseg.runtime.notices import notice

GeoTag = tuple[int, int, str | tuple[float, ...]]  # A TIFF tag's code, type and value.
GeoTags = tuple[GeoTag, ...]

_SCALE, _TIE_POINTS, _MATRIX = 33550, 33922, 34264
KEY_DIRECTORY, KEY_NUMBERS, KEY_TEXTS = 34735, 34736, 34737
_RPC = 50844  # Rational polynomial coefficients, which model a satellite's camera.
_RPC_ROW, _RPC_COLUMN = 2, 3  # Where that tag holds the pixel on which the model is centred.
GEO_TAGS = (_SCALE, _TIE_POINTS, _MATRIX, KEY_DIRECTORY, KEY_NUMBERS, KEY_TEXTS, _RPC)
TIFF_ASCII, TIFF_SHORT, TIFF_DOUBLE = 2, 3, 12  # TIFF types.

PIXEL_IS_AREA, PIXEL_IS_POINT = 1, 2  # The values of the raster type key.
USER_DEFINED = 32767  # The value that stands in place of an EPSG code for a custom definition.
# ArcGIS writes well-known text into a citation after this prefix, and GDAL reads it there.
ESRI_WKT = "ESRI PE String = "


class GeoKey(IntEnum):
    """The keys of GeoTIFF's key directory that imgseg uses."""

    MODEL, RASTER_TYPE = 1024, 1025
    GEODETIC_CRS, DATUM, ELLIPSOID, SEMI_MAJOR, SEMI_MINOR = 2048, 2050, 2056, 2057, 2058
    INVERSE_FLATTENING, PRIME_MERIDIAN, TO_WGS84 = 2059, 2061, 2062
    PROJECTED_CRS, PROJECTED_CITATION, PROJECTION, METHOD = 3072, 3073, 3074, 3075
    LINEAR_UNIT, LINEAR_UNIT_SIZE = 3076, 3077


class ModelType(IntEnum):
    """The values of GeoTIFF's model type key."""

    PROJECTED, GEOGRAPHIC = 1, 2


class Transform(NamedTuple):
    """An affine transform from pixel to map coordinates: X = a x + b y + c, Y = d x + e y + f.

    Pixel (0, 0) is the square from (0, 0) to (1, 1). The order is that of rasterio's `Affine`.
    """

    a: float
    b: float
    c: float
    d: float
    e: float
    f: float

    def apply(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Return the map coordinates of pixel coordinates, which may be numbers or arrays."""
        return self.a * x + self.b * y + self.c, self.d * x + self.e * y + self.f

    @property
    def determinant(self) -> float:
        """The signed area of a pixel on the map, which is negative if north is at the top."""
        return self.a * self.e - self.b * self.d

    def after(self, first: "Transform") -> "Transform":
        """Return the transform that applies `first`, and then this one."""
        a, b, _, d, e, _ = self
        c, f = self.apply(first.c, first.f)
        across = a * first.a + b * first.d, a * first.b + b * first.e
        down = d * first.a + e * first.d, d * first.b + e * first.e
        return Transform(*across, c, *down, f)

    def inverse(self) -> "Transform":
        a, b, d, e = (each / self.determinant for each in (self.e, -self.b, -self.d, self.a))
        return Transform(a, b, -a * self.c - b * self.f, d, e, -d * self.c - e * self.f)


IDENTITY = Transform(1, 0, 0, 0, 1, 0)


def shift(pixels: float) -> Transform:
    """Return the transform that moves points right and down by this many pixels."""
    return Transform(1, 0, pixels, 0, 1, pixels)


class Crs(NamedTuple):
    """A summary of a horizontal coordinate reference system."""

    epsg: int | None  # None if the system is defined by its parameters instead of a code.
    geographic: bool  # Whether X and Y are longitude and latitude.
    unit: str | None  # Such as "m", "us-ft" or "degree". None if the file does not say.
    metres: float | None  # The length of the unit in metres, or None if it is an angle or unknown.

    @property
    def urn(self) -> str | None:
        """The URN by which GDAL names this system in GeoJSON, if it has an EPSG code."""
        if self.epsg == 4326:  # This URN specifies that longitude comes first.
            return "urn:ogc:def:crs:OGC:1.3:CRS84"
        return None if self.epsg is None else f"urn:ogc:def:crs:EPSG::{self.epsg}"


def transform_of(tags: GeoTags) -> Transform | None:
    """Return the affine transform that GeoTIFF tags define.

    The result is None if they define none, or give only control points or a camera model.
    """
    scale, ties, matrix = (_tag_values(tags, code) for code in (_SCALE, _TIE_POINTS, _MATRIX))
    if len(scale) >= 2 and scale[0] and scale[1] and len(ties) >= 6:
        across, down = scale[0], -abs(scale[1])  # Like GDAL, treat a negative scale as a mistake.
        found = Transform(across, 0, ties[3] - ties[0] * across, 0, down, ties[4] - ties[1] * down)
    elif len(matrix) == 16:
        found = Transform(*(matrix[at] for at in (0, 1, 3, 4, 5, 7)))
    else:
        return None
    return found.after(shift(-raster_origin(tags)))


def with_transform(tags: GeoTags, transform: Transform) -> GeoTags:
    """Return GeoTIFF tags with a new pixel-to-map transform, and the same coordinate system."""
    a, b, c, d, e, f = map(float, transform.after(shift(raster_origin(tags))))
    placing: GeoTags = ((_MATRIX, TIFF_DOUBLE, (a, b, 0, c, d, e, 0, f, *[0] * 7, 1)),)
    if b == d == 0 and a > 0 > e:  # More programs read a scale and a tie point than a matrix.
        placing = (_SCALE, TIFF_DOUBLE, (a, -e, 0)), (_TIE_POINTS, TIFF_DOUBLE, (0, 0, 0, c, f, 0))
    return placing + without_tags(tags, _SCALE, _TIE_POINTS, _MATRIX)


def rearranged(tags: GeoTags, to_old: Transform) -> GeoTags:
    """Update GeoTIFF tags for an image that was rotated, flipped, resized or cropped.

    `to_old` maps the new pixel coordinates to the old ones.
    """
    if model := list(_tag_values(tags, _RPC)):
        tags = without_tags(tags, _RPC)
        is_crop = to_old == (1, 0, to_old.c, 0, 1, to_old.f)
        if is_crop and len(model) > _RPC_COLUMN:
            model[_RPC_ROW] -= to_old.f
            model[_RPC_COLUMN] -= to_old.c
            tags += ((_RPC, TIFF_DOUBLE, tuple(model)),)
        else:
            notice("the RPC camera model was dropped, since the picture is rotated or resized")
    if transform := transform_of(tags):
        return with_transform(tags, transform.after(to_old))
    if not (ties := list(_tag_values(tags, _TIE_POINTS))):
        return tags
    to_new = shift(-raster_origin(tags)).after(to_old.inverse()).after(shift(raster_origin(tags)))
    for at in range(0, len(ties) - 1, 6):
        ties[at : at + 2] = to_new.apply(*ties[at : at + 2])
    return ((_TIE_POINTS, TIFF_DOUBLE, tuple(ties)), *without_tags(tags, _TIE_POINTS))


def raster_origin(tags: GeoTags) -> float:
    """Return 0 if GeoTIFF tags put (0, 0) at the first pixel's corner, or 0.5 if at its centre."""
    return 0.5 if geo_keys(tags).get(GeoKey.RASTER_TYPE) == PIXEL_IS_POINT else 0.0


def geo_keys(tags: GeoTags) -> dict[int, Any]:
    """Parse GeoTIFF's key directory. Each value is a code, a number, a tuple or a string."""
    directory = list(map(int, _tag_values(tags, KEY_DIRECTORY)))
    numbers = _tag_values(tags, KEY_NUMBERS)
    texts = next((str(value) for code, _, value in tags if code == KEY_TEXTS), "").encode()
    keys: dict[int, Any] = {}
    for at in range(4, len(directory) - 3, 4):
        key, tag, count, value = directory[at : at + 4]
        if tag == 0:  # The value is in the directory. Otherwise it is an offset into that tag.
            keys[key] = value
        elif tag == KEY_NUMBERS and (found := tuple(map(float, numbers[value : value + count]))):
            keys[key] = found if count > 1 else found[0]
        elif tag == KEY_TEXTS:
            keys[key] = texts[value : value + count].decode(errors="replace")
    return keys


def _tag_values(tags: GeoTags, wanted: int) -> tuple[float, ...]:
    found = (value for code, _, value in tags if code == wanted and not isinstance(value, str))
    return next(found, ())


def without_tags(tags: GeoTags, *codes: int) -> GeoTags:
    return tuple(tag for tag in tags if tag[0] not in codes)
