"""GeoJSON: in map coordinates from GDAL and QGIS, or in pixels from QuPath."""

import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from imgseg.annotations.drawing import as_points, fill, stroke
from imgseg.annotations.sheet import OWN_KEY, Kind, Picture, Shape, Sheet, plain
from imgseg.io.georeferencing import Transform, system_of
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

if TYPE_CHECKING:
    from pyproj import CRS

_GEOMETRIES = ("Point", "LineString", "Polygon")
_TYPES = (*_GEOMETRIES, *(f"Multi{each}" for each in _GEOMETRIES), "GeometryCollection")
# The properties that can hold a class, in lower case. Of each list, the first present counts.
_NUMBER_KEYS = ("class_id", "classid", "classvalue", "category_id")
_CLASS_KEYS = (
    *("classification", "class", "class_name", "classname", "category", "label"),
    *("dn", "raster_val", "value"),  # From GDAL's and rasterio's polygonisers.
)
_UNCLASSIFIED = Kind("unclassified", None)
_LONGITUDE_LATITUDE = "OGC:CRS84"  # What RFC 7946 prescribes.
# The ways in which a coordinate system can make PROJ open a file.
_NAMES_A_FILE = re.compile(r"(init|grids|file)\s*=(?!@null\s|epsg:)|parameterfile|_grids", re.I)
_IN_PIXELS, _BELOW_THE_AXIS = Transform(1, 0, 0, 0, 1, 0), Transform(1, 0, 0, 0, -1, 0)


class _Part(NamedTuple):
    type: str
    lines: list[Array]  # A polygon's rings, or the one line or point.


class _Feature(NamedTuple):
    properties: dict[str, Any]  # Those that have a value, by their names in lower case.
    parts: list[_Part]


class GeoJson:
    title, is_data_set = "GeoJSON", False

    @staticmethod
    def recognises(content: Any) -> bool:
        # QuPath writes a bare list of features, unless it is asked for a collection.
        return all(
            isinstance(each, dict) and each.get("type") in ("FeatureCollection", "Feature", *_TYPES)
            for each in (content[:1] if isinstance(content, list) else [content])
        )

    def __init__(self, content: Any) -> None:
        top = content if isinstance(content, dict) else {}
        entries = top["features"] if top.get("type") == "FeatureCollection" else content
        entries = entries if isinstance(entries, list) else [entries]
        self._own, self._crs = top.get(OWN_KEY), _crs_name(top.get("crs"))
        self._from_qupath = not self._crs and any(map(_is_qupath, entries))
        self._features = [each for each in map(_feature, entries) if each.parts]
        self._boxes = np.array([_box(each.parts) for each in self._features]).reshape(-1, 4)

    def kinds(self, class_key: str | None) -> set[Kind]:
        kinds = {_kind(each.properties, class_key) for each in self._features}
        return {kind for kind in kinds if kind.name or not self._own}

    def pictures(self) -> list[str]:
        return []

    def sheet(self, picture: Picture) -> Sheet:
        size = picture.size or (self._own and (int(self._own["height"]), int(self._own["width"])))
        if not size:
            return Sheet([], None)
        self._check_key(picture.class_key)
        to_map = self._to_map(picture)
        to_pixels = to_map.inverse()
        features = self._reprojected(picture, to_map, size)
        if features is None:
            features = _within(self._features, self._boxes, to_pixels, size)
        if self._features and not features:
            notice("none of the GeoJSON's shapes lies in the picture")
        elif missing := len(self._features) - len(features):
            notice(
                f"the picture misses {missing:,} of the GeoJSON's {len(self._features):,} shapes"
            )
        shapes = [
            Shape(
                _kind(properties, picture.class_key),
                partial(_draw, parts, to_pixels),
                label=_whole(properties.get("label")),
            )
            for properties, parts in features
        ]
        if self._own and not self._own.get("transform"):  # In pixels, it fits one size only.
            size = int(self._own["height"]), int(self._own["width"])
        return Sheet(shapes, size)

    def _check_key(self, key: str | None) -> None:
        if key and self._features and all(key.lower() not in f.properties for f in self._features):
            others = ", ".join(list(self._features[0].properties)[:10]) or "none"
            raise InputError(f"no feature has the property {key!r}; the first has {others}")

    def _to_map(self, picture: Picture) -> Transform:
        transform = picture.metadata.transform
        own = self._own and self._own.get("transform")
        if not own and (self._own or self._from_qupath):
            return _IN_PIXELS
        if transform:
            return transform
        if own:
            return Transform(*as_points(np.reshape(own, (3, 2))).ravel().tolist())
        tops, bottoms = self._boxes[:, 1], self._boxes[:, 3]
        if len(tops) and tops.min() < 0 and (tops + bottoms if self._crs else bottoms).max() <= 0:
            notice("the GeoJSON was read as QGIS lays out a plain picture, with y as minus the row")
            return _BELOW_THE_AXIS
        if self._crs:
            raise InputError(f"is in {self._crs[:60]}, but the picture has no place on the map")
        return _IN_PIXELS

    def _reprojected(
        self, picture: Picture, to_map: Transform, size: tuple[int, ...]
    ) -> list[_Feature] | None:
        """The features near the picture, in its system. None if they need no reprojecting."""
        crs = picture.metadata.crs
        if not (self._features and crs and to_map == picture.metadata.transform):
            return None
        in_degrees = (np.abs(self._boxes) <= [360, 90] * 2).all()
        if not self._crs and (self._own or not in_degrees):
            return None
        from imgseg.io.projections import can_reproject, describe, parse

        name = self._crs or _LONGITUDE_LATITUDE
        if name == crs.urn:
            return None
        if _NAMES_A_FILE.search(name) or (source := parse(name)) is None:
            raise InputError(f"its coordinate system {name[:60]!r} is unknown; give an EPSG code")
        source, target = source.to_2d(), system_of(picture.metadata.geotags)
        if source == target or (crs.epsg and describe(source).epsg == crs.epsg):
            return None
        if target is None or not can_reproject(source, target):
            notice(
                f"the picture's coordinate system cannot be related to {source.name}, "
                "so the GeoJSON's coordinates were taken to be the picture's"
            )
            return None
        moved = _reproject(self._features, self._boxes, source, target, to_map, size)
        if moved or self._crs or crs.geographic:
            return moved
        if _within(self._features, self._boxes, to_map.inverse(), size):  # A small local grid.
            notice("the GeoJSON misses the picture in degrees, so it was read in the map's unit")
        return None


def _within(
    features: list[_Feature], boxes: Array, to_pixels: Transform, size: tuple[int, ...]
) -> list[_Feature]:
    """Those whose boxes meet the picture."""
    x, y = to_pixels.apply(boxes[:, [0, 0, 2, 2]], boxes[:, [1, 3, 1, 3]])
    near = (x.max(axis=1) >= 0) & (x.min(axis=1) <= size[1])
    near &= (y.max(axis=1) >= 0) & (y.min(axis=1) <= size[0])
    return [features[at] for at in np.flatnonzero(near)]


def _reproject(
    features: list[_Feature],
    boxes: Array,
    source: "CRS",
    target: "CRS",
    to_map: Transform,
    size: tuple[int, ...],
) -> list[_Feature]:
    """Move the vertices of the features near the picture. As in GDAL, edges stay straight."""
    from imgseg.io.projections import overlapping, reproject

    # Shapes on the far side of the globe are dropped first, since a projection can tear them
    # apart so that they seem to cover the picture.
    x, y = to_map.apply(*np.meshgrid([0, size[1]], [0, size[0]]))
    near = overlapping(boxes, source, (x.min(), y.min(), x.max(), y.max()), target)
    features = [features[at] for at in np.flatnonzero(near)]
    lines = [line for each in features for part in each.parts for line in part.lines]
    if not lines:
        return []
    points, ends = np.concatenate(lines), np.cumsum([len(line) for line in lines])
    moved = np.array(reproject(source, target, *points.T))

    # How far the middle of each edge lands from the straight line between its ends, in pixels.
    to_pixels = to_map.inverse()
    middles = np.array(
        to_pixels.apply(*reproject(source, target, *(points[1:] + points[:-1]).T / 2))
    )
    corners = np.array(to_pixels.apply(*moved))
    chord, offset = np.diff(corners), middles - corners[:, :-1]
    along = (chord * offset).sum(axis=0) / np.maximum((chord * chord).sum(axis=0), 1e-12)
    bends = np.hypot(*(offset - along.clip(0, 1) * chord))
    bends[ends[:-1] - 1] = 0  # These pairs of points join one line to the next.
    if (worst := np.nanmax(bends, initial=0)) > 1:
        notice(
            f"the GeoJSON's long edges were drawn straight, up to {worst:,.0f} px from their "
            "course in its own system; to follow that, add vertices with ogr2ogr -segmentize"
        )

    pieces = iter(np.split(moved.T, ends[:-1]))
    features = [
        _Feature(properties, [_Part(form, [next(pieces) for _ in old]) for form, old in parts])
        for properties, parts in features
    ]
    boxes = np.array([_box(each.parts) for each in features])
    if undefined := np.isnan(boxes).any(axis=1).sum():
        notice(
            f"{undefined:,} of the GeoJSON's shapes reach beyond where the picture's projection "
            "is defined, and were left out; clip them with ogr2ogr -clipsrc"
        )
    return _within(features, boxes, to_pixels, size)


def _crs_name(crs: Any) -> str | None:
    properties = (crs or {}).get("properties", {})
    return f"EPSG:{properties['code']}" if "code" in properties else properties.get("name")


def _is_qupath(entry: Any) -> bool:
    by_id = re.fullmatch(r"Path\w+Object", str(entry.get("id")))
    return bool(by_id or {"objectType", "object_type"} & set(entry.get("properties") or ()))


def _feature(entry: Any) -> _Feature:
    geometry = entry["geometry"] if entry["type"] == "Feature" else entry
    given = entry.get("properties") or {}
    properties = {key.lower(): value for key, value in given.items() if value not in (None, "")}
    return _Feature(properties, list(_parts(geometry)))


def _kind(properties: dict[str, Any], class_key: str | None) -> Kind:
    number_keys, class_keys = (
        ((), [class_key.lower()]) if class_key else (_NUMBER_KEYS, _CLASS_KEYS)
    )
    number = next((_whole(properties[key]) for key in number_keys if key in properties), None)
    name = next((properties[key] for key in class_keys if key in properties), None)
    if isinstance(name, dict):  # QuPath's, where a derived class has a list of names.
        name = name.get("name") or ": ".join(map(str, name.get("names") or ())) or None
    if name is not None and _whole(name) is None:
        return Kind(plain(name), number)
    number = _whole(name) if number is None else number
    return _UNCLASSIFIED if number is None else Kind(None, number)


def _whole(value: object) -> int | None:
    match = re.fullmatch(r"(-?\d+)(\.0*)?", str(value))
    return int(match[1]) if match else None


def _parts(geometry: Any) -> Iterator[_Part]:
    if geometry is None:
        return
    if (form := geometry["type"]) not in _TYPES:
        raise ValueError(f"{form!r} is no type of geometry")
    if form == "GeometryCollection":
        for each in geometry["geometries"]:
            yield from _parts(each)
        return
    single = form.removeprefix("Multi")
    for coordinates in [geometry["coordinates"]] if form == single else geometry["coordinates"]:
        nested = {"Point": [[coordinates]], "LineString": [coordinates], "Polygon": coordinates}
        if lines := [points for points in map(as_points, nested[single]) if len(points)]:
            yield _Part(single, lines)


def _box(parts: list[_Part]) -> list[float]:
    points = np.concatenate([line for part in parts for line in part.lines])
    return [*points.min(axis=0), *points.max(axis=0)]


def _draw(parts: list[_Part], to_pixels: Transform, canvas: Array, value: int) -> None:
    for form, lines in parts:
        if to_pixels != _IN_PIXELS:
            lines = [as_points(np.column_stack(to_pixels.apply(*each.T))) for each in lines]
        if form == "Polygon":
            fill(lines, canvas, value)
        else:  # One pixel wide, through the pixels that hold its points.
            stroke(np.floor(lines[0]) + 0.5, 0.5, canvas, value)
