"""Reading and writing GeoJSON, in map coordinates for GDAL and QGIS, or in pixels for QuPath."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from imgseg.annotations.class_map import ClassMap
from imgseg.annotations.geometry import Changes, as_polygons, report, signed_area, window_of
from imgseg.annotations.model import (
    IMGSEG_KEY,
    AnnotatedImage,
    AnnotatedObject,
    AnnotationRequest,
    AnnotationSummary,
    ClassLabel,
    Coordinates,
    Entry,
    Part,
    Polygon,
    Stroke,
    as_points,
    flatten,
    normalise_name,
    pairs_of,
)
from imgseg.annotations.rasterise import mask_of, object_numbers
from imgseg.core.geotags import Transform
from imgseg.core.image import Image
from imgseg.core.label_map import VOID, LabelMap
from imgseg.core.metadata import Metadata, system_of
from imgseg.core.window import Window
from imgseg.io.label_maps import label_colours
from imgseg.labels.contours import Rings, find_contours, to_geometries
from imgseg.labels.measurements import Columns, measurement_table
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

if TYPE_CHECKING:
    from pyproj import CRS

_TITLE = "GeoJSON"
_GEOMETRIES = ("Point", "LineString", "Polygon")
_TYPES = (*_GEOMETRIES, *(f"Multi{each}" for each in _GEOMETRIES), "GeometryCollection")
# The properties that can hold a class, in lower case. Of each list, the first present counts.
_NUMBER_KEYS = ("class_id", "classid", "classvalue", "category_id")
_CLASS_KEYS = (
    *("classification", "class", "class_name", "classname", "category", "label"),
    *("dn", "raster_val", "value"),  # From GDAL's and rasterio's polygonisers.
)
# These properties give a feature's structure. Any others are attributes, which are carried over to
# other formats.
_STRUCTURE = frozenset({*_NUMBER_KEYS, "classification", "class", "label", "childobjects"})
_PEN_RADIUS = 0.5  # Lines and points are drawn one pixel wide.
_UNCLASSIFIED = ClassLabel("unclassified", None)
_LONGITUDE_LATITUDE = "OGC:CRS84"  # This is the default of RFC 7946.
# These are the ways in which a coordinate system can make PROJ open a file, which is refused.
_NAMES_A_FILE = re.compile(r"(init|grids|file)\s*=(?!@null\s|epsg:)|parameterfile|_grids", re.I)
_IN_PIXELS, _NEGATED_ROWS = Transform(1, 0, 0, 0, 1, 0), Transform(1, 0, 0, 0, -1, 0)
# With more objects than this, they are written as QuPath detections, since annotations are slow.
_MAX_QUPATH_ANNOTATIONS = 1000


class _Primitive(NamedTuple):
    """A single Point, LineString or Polygon."""

    type: str
    lines: list[Array]  # A polygon's rings, or the one line or point.


class _Feature(NamedTuple):
    """A GeoJSON feature, with its geometry flattened into primitives."""

    properties: dict[str, Any]  # Keys are in lower case, and empty values are left out.
    parts: list[_Primitive]
    given: Entry  # The properties as the file has them.
    plane: tuple[int, int]  # The time point and the z slice that QuPath drew it on.


class GeoJsonFile:
    """A parsed GeoJSON file, whose features can be placed on any image that they overlap."""

    title = _TITLE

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
        self._imgseg_header, self._crs = top.get(IMGSEG_KEY), _parse_crs_name(top.get("crs"))
        self._from_qupath = not self._crs and any(map(_is_qupath, entries))
        self._features = [each for each in _parse_features(entries) if each.parts]
        self._boxes = np.reshape([_bounding_box(each.parts) for each in self._features], (-1, 4))
        # One file may serve thousands of tiles, so whatever needs every feature is computed once,
        # here.
        self._keys = {key for each in self._features for key in each.properties}
        self._planes = {each.plane for each in self._features} - {(0, 0)}
        self._in_degrees = bool((np.abs(self._boxes) <= [360, 90] * 2).all())
        self._by_left = np.argsort(self._boxes[:, 0])
        self._lefts = self._boxes[self._by_left, 0]
        self._reach = np.maximum.accumulate(self._boxes[self._by_left, 2])
        tops, bottoms = self._boxes[:, 1], self._boxes[:, 3]
        self._below_zero = bool(
            len(tops) and tops.min() < 0 and (tops + bottoms if self._crs else bottoms).max() <= 0
        )
        self._classes: dict[str | None, frozenset[ClassLabel]] = {}

    def summary(self, class_key: str | None) -> AnnotationSummary:
        is_own = bool(self._imgseg_header)
        if class_key not in self._classes:
            classes = {_class_label(each.properties, class_key) for each in self._features}
            self._classes[class_key] = frozenset(
                each for each in classes if each.name or not is_own
            )
        return AnnotationSummary(
            self._classes[class_key], [], from_imgseg=is_own, has_frames=bool(self._planes)
        )

    def read(self, request: AnnotationRequest) -> AnnotatedImage:
        header = self._imgseg_header
        size = request.size or (header and (int(header["height"]), int(header["width"])))
        if not size:
            return AnnotatedImage([], (), self.title)
        self._check_key(request.class_key)
        to_map = self._to_map(request)
        to_pixels = to_map.inverse()
        features = self._reprojected(request, to_map, size)
        if features is None:
            features = self._near(to_map, size)
        if self._features and not features:
            notice("none of the GeoJSON's shapes lies in the picture")
        elif missing := len(self._features) - len(features):
            notice(
                f"{missing:,} of the GeoJSON's {len(self._features):,} shapes lie outside the "
                "picture"
            )
        plane = self._plane(request.frame)
        objects = [
            self._object(each, to_pixels, request.class_key)
            for each in features
            if each.plane == plane
        ]
        # An export in pixels fits only an image of the size that it records.
        if header and not header.get("transform"):
            size = int(header["height"]), int(header["width"])
        has_classes = bool(not header or request.class_key or "class" in self._keys)
        picture = header and header.get("picture")
        return AnnotatedImage(objects, size, self.title, picture and str(picture), has_classes)

    def _object(
        self, feature: _Feature, to_pixels: Transform, class_key: str | None
    ) -> AnnotatedObject:
        """Convert a feature to an annotated object in pixel coordinates.

        Measurements that imgseg wrote into the feature are not kept as attributes.
        """
        header = self._imgseg_header
        attributes = {
            key: value
            for key, value in feature.given.items()
            if value is not None and key.lower() not in _STRUCTURE
            if not header or key in header.get("attributes", ())
        }
        return AnnotatedObject(
            _class_label(feature.properties, class_key),
            [_in_pixels(each, to_pixels) for each in feature.parts],
            attributes,
            _as_integer(feature.properties.get("label")),
        )

    def _plane(self, frame: int | None) -> tuple[int, int]:
        """Return the time point and z slice of a stack's frame, as QuPath numbers them.

        If all the shapes lie on the first plane, they apply to every frame.
        """
        if not self._planes:
            return 0, 0
        has_times, has_slices = (any(axis) for axis in zip(*self._planes, strict=True))
        if has_times and has_slices:
            raise InputError(
                "has shapes on several z slices and time points; "
                "export a single slice or time point"
            )
        if frame is None:
            raise InputError("has shapes on several planes of a stack; pick one with `frame=N`")
        return (frame, 0) if has_times else (0, frame)

    def _near(self, to_map: Transform, size: tuple[int, ...]) -> list[_Feature]:
        """Return the features whose bounding boxes overlap the image.

        The boxes are sorted by x, so only those near the image's range of x are tested.
        """
        x, _ = to_map.apply(*np.meshgrid([0, size[1]], [0, size[0]]))
        strip = slice(self._reach.searchsorted(x.min()), self._lefts.searchsorted(x.max(), "right"))
        near = np.sort(self._by_left[strip])
        near = near[_overlaps(self._boxes[near], to_map.inverse(), size)]
        return [self._features[at] for at in near]

    def _check_key(self, key: str | None) -> None:
        """Raise an error if the user named a class property that no feature has."""
        if key and self._features and key.lower() not in self._keys:
            others = ", ".join(list(self._features[0].properties)[:10]) or "none"
            raise InputError(f"no feature has the property {key!r}; the first has {others}")

    def _to_map(self, request: AnnotationRequest) -> Transform:
        """Return the transform from the image's pixels to the coordinates of the features.

        Features that need reprojecting are the exception: this gives the image's own map
        coordinates.
        """
        transform = request.metadata.transform
        own = self._imgseg_header and self._imgseg_header.get("transform")
        if not own and (self._imgseg_header or self._from_qupath):
            return _IN_PIXELS
        if transform:
            return transform
        if own:
            return Transform(*as_points(np.reshape(own, (3, 2))).ravel().tolist())
        if self._below_zero:
            notice(
                "the GeoJSON has negative y, as QGIS writes for a plain picture, "
                "so -y was read as the row"
            )
            return _NEGATED_ROWS
        if self._crs:
            raise InputError(f"is in {self._crs[:60]}, but the picture is not georeferenced")
        return _IN_PIXELS

    def _reprojected(
        self, request: AnnotationRequest, to_map: Transform, size: tuple[int, ...]
    ) -> list[_Feature] | None:
        """Return the features near the image, reprojected into the image's coordinate system.

        Returns None if the coordinates are to be used as they stand.
        """
        crs = request.metadata.crs
        if not (self._features and crs and to_map == request.metadata.transform):
            return None
        if not self._crs and (self._imgseg_header or not self._in_degrees):
            return None
        from imgseg.core.crs import describe_crs, parse_crs
        from imgseg.io.geo.projections import can_reproject

        name = self._crs or _LONGITUDE_LATITUDE
        if name == crs.urn:
            return None
        if _NAMES_A_FILE.search(name) or (source := parse_crs(name)) is None:
            raise InputError(f"its coordinate system {name[:60]!r} is unknown; give an EPSG code")
        source, target = source.to_2d(), system_of(request.metadata.geotags)
        if source == target or (crs.epsg and describe_crs(source).epsg == crs.epsg):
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
        # The coordinates look like degrees, but belong to a small local grid.
        if self._near(to_map, size):
            notice(
                "the GeoJSON lies outside the picture if read as degrees, "
                "so it was read in the map's unit"
            )
        return None


def _overlaps(boxes: Array, to_pixels: Transform, size: tuple[int, ...]) -> Array:
    """Return a mask of the bounding boxes that overlap the image."""
    x, y = to_pixels.apply(boxes[:, [0, 0, 2, 2]], boxes[:, [1, 3, 1, 3]])
    near: Array = (x.max(axis=1) >= 0) & (x.min(axis=1) <= size[1])
    near &= (y.max(axis=1) >= 0) & (y.min(axis=1) <= size[0])
    return near


def _reproject(
    features: list[_Feature],
    boxes: Array,
    source: "CRS",
    target: "CRS",
    to_map: Transform,
    size: tuple[int, ...],
) -> list[_Feature]:
    """Reproject the vertices of the features near the image. As in GDAL, edges stay straight."""
    from imgseg.io.geo.projections import overlapping, reproject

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
            "reprojected curves; to follow the curves, add vertices with ogr2ogr -segmentize"
        )

    moved_lines = iter(np.split(moved.T, ends[:-1]))
    features = [
        each._replace(
            parts=[_Primitive(kind, [next(moved_lines) for _ in old]) for kind, old in each.parts]
        )
        for each in features
    ]
    boxes = np.array([_bounding_box(each.parts) for each in features])
    if undefined := np.isnan(boxes).any(axis=1).sum():
        notice(
            f"{undefined:,} of the GeoJSON's shapes reach beyond where the picture's projection "
            "is defined, and were left out; clip them with ogr2ogr -clipsrc"
        )
    return [features[at] for at in np.flatnonzero(_overlaps(boxes, to_pixels, size))]


def _parse_crs_name(crs: Any) -> str | None:
    """Return the name of the coordinate system in a file's `crs` member, if there is one."""
    properties = (crs or {}).get("properties", {})
    return f"EPSG:{properties['code']}" if "code" in properties else properties.get("name")


def _is_qupath(entry: Any) -> bool:
    """Return whether a feature was written by QuPath, whose coordinates are always pixels."""
    by_id = re.fullmatch(r"Path\w+Object", str(entry.get("id")))
    return bool(by_id or {"objectType", "object_type"} & set(entry.get("properties") or ()))


def _parse_features(entries: Iterable[Any]) -> Iterator[_Feature]:
    """Yield each feature, followed by those that QuPath has nested in it as its children."""
    for entry in entries:
        geometry = entry["geometry"] if entry["type"] == "Feature" else entry
        given = entry.get("properties") or {}
        properties = {key.lower(): value for key, value in given.items() if value not in (None, "")}
        plane = (geometry or {}).get("plane") or {}
        time_and_slice = int(plane.get("t", 0)), int(plane.get("z", 0))
        yield _Feature(properties, list(_primitives(geometry)), given, time_and_slice)
        yield from _parse_features(properties.get("childobjects", ()))


def _class_label(properties: dict[str, Any], class_key: str | None) -> ClassLabel:
    """Return a feature's class, from the property `class_key` or else from a customary one."""
    number_keys, class_keys = (
        ((), [class_key.lower()]) if class_key else (_NUMBER_KEYS, _CLASS_KEYS)
    )
    number = next((_as_integer(properties[key]) for key in number_keys if key in properties), None)
    name = next((properties[key] for key in class_keys if key in properties), None)
    # QuPath stores a dictionary, in which a derived class has a list of names.
    if isinstance(name, dict):
        name = name.get("name") or ": ".join(map(str, name.get("names") or ())) or None
    if name is not None and _as_integer(name) is None:
        return ClassLabel(normalise_name(name), number)
    # A class may be called "7" and have another number, but `label` is an object's own number.
    if (
        number is not None
        and not class_key
        and _as_integer(properties.get("class")) not in (None, number)
    ):
        return ClassLabel(normalise_name(properties["class"]), number)
    number = _as_integer(name) if number is None else number
    return _UNCLASSIFIED if number is None else ClassLabel(None, number)


def _as_integer(value: object) -> int | None:
    """Return the integer that a value such as 3, 3.0 or "3" stands for, or else None."""
    match = re.fullmatch(r"(-?\d+)(\.0*)?", str(value))
    return int(match[1]) if match else None


def _primitives(geometry: Any) -> Iterator[_Primitive]:
    """Yield each point, line and polygon of a geometry, which may be a collection."""
    if geometry is None:
        return
    if (geometry_type := geometry["type"]) not in _TYPES:
        raise ValueError(f"{geometry_type!r} is not a type of geometry")
    if geometry_type == "GeometryCollection":
        for each in geometry["geometries"]:
            yield from _primitives(each)
        return
    single = geometry_type.removeprefix("Multi")
    for coordinates in (
        [geometry["coordinates"]] if geometry_type == single else geometry["coordinates"]
    ):
        nested = {"Point": [[coordinates]], "LineString": [coordinates], "Polygon": coordinates}
        if lines := [points for points in map(as_points, nested[single]) if len(points)]:
            yield _Primitive(single, lines)


def _bounding_box(parts: list[_Primitive]) -> list[float]:
    points = np.concatenate([line for part in parts for line in part.lines])
    return [*points.min(axis=0), *points.max(axis=0)]


def _in_pixels(primitive: _Primitive, to_pixels: Transform) -> Part:
    lines = primitive.lines
    if to_pixels != _IN_PIXELS:
        lines = [as_points(np.column_stack(to_pixels.apply(*each.T))) for each in lines]
    if primitive.type != "Polygon":
        return Stroke(flatten(lines[0]), _PEN_RADIUS, snaps=True)
    rings = map(flatten, lines)
    return Polygon(
        [ring[:-2] if len(ring) > 2 and ring[:2] == ring[-2:] else ring for ring in rings]
    )


def encode_geojson(
    label_map: LabelMap, metadata: Metadata, image: Image | None, simplify: float
) -> bytes:
    """Return a GeoJSON file with a feature for each label, whose properties are its measurements.

    If `metadata` is georeferenced, coordinates are on the map, for QGIS. Otherwise they are pixels,
    and the features have the properties that QuPath reads. `image` adds intensity statistics.
    """
    table = measurement_table(label_map.labels, image, metadata, label_map.window)
    features = _traced(label_map, find_contours(label_map.labels, simplify), table, metadata)
    return _encode(features, len(table["label"]), label_map.labels.shape, metadata, {})


def encode_features(
    label_map: LabelMap, table: Columns, window: Window, metadata: Metadata, count: int
) -> list[str]:
    """Return a line of GeoJSON for each label in one window of a picture that has `count` labels.

    `table` has their measurements, and `metadata` is that of the whole picture.
    """
    rings = find_contours(label_map.labels, 0)
    rings = rings._replace(points=rings.points + np.array(window[:2], np.int32))
    return _feature_lines(_traced(label_map, rings, table, metadata), count, metadata)


def _traced(
    label_map: LabelMap, rings: Rings, table: Columns, metadata: Metadata
) -> Iterator["_OutputFeature"]:
    shapes = to_geometries(rings, metadata.transform)
    for row in _entries(table):
        category = label_map.class_number_and_name(row["label"]) if label_map.has_classes else None
        yield _OutputFeature(shapes[row["label"]], row, category, {})


def encode_geojson_objects(
    annotated: AnnotatedImage,
    class_map: ClassMap,
    metadata: Metadata,
    image: Image | None,
    simplify: float,
) -> bytes:
    """Return a GeoJSON file with a feature for each annotated object, and its measurements.

    Coordinates are on the map if `metadata` is georeferenced, and otherwise in pixels.
    """
    changes, objects = Changes(), annotated.objects
    classes = [class_map.identify(each.category) for each in objects]
    labels = object_numbers(objects, [number for number, _ in classes])
    rows, features = _measure_objects(annotated, image, metadata), []
    for each, row, label, category in zip(objects, rows, labels, classes, strict=True):
        geometry = _geometry(each.parts, annotated, metadata.transform, simplify, changes)
        if geometry is None:
            changes["cannot hold objects without a geometry, so they are left out"] += 1
            continue
        row["label"] = None if label == VOID else label
        attributes = {k: v for k, v in each.attributes.items() if k.lower() not in _STRUCTURE}
        named = category if annotated.has_classes else None
        features.append(_OutputFeature(geometry, row, named, attributes))
    report(changes, _TITLE)
    keys = sorted({key for each in features for key in each.attributes})
    header = {
        "picture": annotated.picture and PurePosixPath(annotated.picture).name,
        "attributes": keys,
    }
    return _encode(features, len(features), annotated.size, metadata, header)


class _OutputFeature(NamedTuple):
    """The geometry and the properties of one GeoJSON feature that is to be written."""

    geometry: Entry
    measurements: Entry
    category: tuple[int, str] | None  # The number and the name of its class, if it has one.
    attributes: Entry


def _entries(table: Columns) -> Iterator[Entry]:
    """Yield each row of a table of measurements."""
    for values in zip(*(column.tolist() for column in table.values()), strict=True):
        yield {key: _finite_or_none(value) for key, value in zip(table, values, strict=True)}


def _measure_objects(
    annotated: AnnotatedImage, image: Image | None, metadata: Metadata
) -> list[Entry]:
    """Measure each object whole, by drawing those that overlap on separate label maps."""
    rows: list[Entry] = [{"label": None, "area": 0} for _ in annotated.objects]
    waiting = [(at, mask_of(each.parts, annotated)) for at, each in enumerate(annotated.objects)]
    while waiting:
        canvas, deferred = np.zeros(annotated.size, np.int32), []
        for at, mask in waiting:
            window = canvas[window_of(mask)]
            if window[mask.pixels].any():
                deferred.append((at, mask))
            else:
                window[mask.pixels] = at + 1
        for row in _entries(measurement_table(canvas, image, metadata)):
            rows[row["label"] - 1] = row
        waiting = deferred
    return rows


def _geometry(
    parts: Sequence[Part],
    annotated: AnnotatedImage,
    transform: Transform | None,
    simplify: float,
    changes: Changes,
) -> Entry | None:
    """Return an object's parts as one GeoJSON geometry, or None if it has none.

    Outer rings run counterclockwise and holes clockwise, as RFC 7946 asks.
    """

    def placed(coordinates: Coordinates) -> Array:
        points = pairs_of(coordinates)
        return np.column_stack(transform.apply(*points.T)) if transform else points

    def closed(ring: Coordinates, is_outer: bool) -> Any:
        is_positive = (signed_area(ring) >= 0) != bool(transform and transform.determinant < 0)
        return placed([*ring, *ring[:2]])[:: 1 if is_positive == is_outer else -1].tolist()

    by_type: dict[str, list[Any]] = {}
    for part in parts:
        if isinstance(part, Stroke) and not part.is_circle:
            line = placed(part.points).tolist()
            kind, coordinates = ("LineString", line) if len(line) > 1 else ("Point", line[0])
            by_type.setdefault(kind, []).append(coordinates)
            continue
        for polygon in as_polygons(part, annotated, simplify, changes):
            if len(polygon.rings[0]) > 4:
                rings = [closed(ring, at == 0) for at, ring in enumerate(polygon.rings)]
                by_type.setdefault("Polygon", []).append(rings)
    geometries = [
        {"type": f"Multi{kind}", "coordinates": each}
        if len(each) > 1
        else {"type": kind, "coordinates": each[0]}
        for kind, each in by_type.items()
    ]
    if len(geometries) > 1:
        return {"type": "GeometryCollection", "geometries": geometries}
    return next(iter(geometries), None)


def _encode(
    features: Iterable[_OutputFeature],
    count: int,
    size: tuple[int, ...],
    metadata: Metadata,
    header: Entry,
) -> bytes:
    """Encode `count` features as a GeoJSON FeatureCollection for an image of `size` (H, W).

    `header` is added to the top-level "imgseg" member, which records that size.
    """
    opening, closing = enclosing_text(size, metadata, header)
    # Each feature gets a line, as in GDAL's output.
    return (opening + ",\n".join(_feature_lines(features, count, metadata)) + closing).encode()


def enclosing_text(size: tuple[int, ...], metadata: Metadata, header: Entry) -> tuple[str, str]:
    """Return the text of a FeatureCollection that comes before its features, and after them."""
    transform = metadata.transform
    head: Entry = {"type": "FeatureCollection"}
    if transform and (name := _name_crs(metadata)):
        head["crs"] = {"type": "name", "properties": {"name": name}}
    elif transform:
        notice("the picture's coordinate system is unknown, so the GeoJSON names none")
    elif metadata.geotags:
        notice("control points do not place a picture on the map, so the GeoJSON is in pixels")
    head[IMGSEG_KEY] = {"width": size[1], "height": size[0], "transform": transform, **header}
    return f'{json.dumps(head)[:-1]}, "features": [\n', "\n]}\n"


def _feature_lines(features: Iterable[_OutputFeature], count: int, metadata: Metadata) -> list[str]:
    transform = metadata.transform
    object_type = "annotation" if count <= _MAX_QUPATH_ANNOTATIONS else "detection"
    colours, lines = label_colours()[1:].tolist(), []
    for geometry, row, category, attributes in features:
        properties = dict(row)
        if category:
            number, name = category
            properties |= {"class_id": None if number == VOID else number, "class": name}
        if not transform:
            numbers = {key: value for key, value in row.items() if type(value) in (int, float)}
            properties |= {"objectType": object_type, "measurements": numbers}
        if category and not transform:
            properties["classification"] = {"name": name, "color": colours[(number - 1) % 255]}
        feature = {"type": "Feature", "properties": properties | attributes, "geometry": geometry}
        lines.append(json.dumps(feature, separators=(",", ":"), check_circular=False))
    return lines


def _name_crs(metadata: Metadata) -> str | None:
    """Return the URN of the image's coordinate system, or else its WKT, which GDAL also reads."""
    if metadata.crs and metadata.crs.urn:
        return metadata.crs.urn
    system = system_of(metadata.geotags)
    return system.to_wkt() if system else None


def _finite_or_none(value: Any) -> Any:
    """Replace NaN and infinity, which JSON cannot hold, by None."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
