"""Reading and writing GeoJSON, in map coordinates for GDAL and QGIS, or in pixels for QuPath."""

import json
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
    Primitive,
    Shape,
    Stroke,
    as_points,
    normalise_name,
    pairs_of,
)
from imgseg.annotations.rasterise import mask_of, object_numbers
from imgseg.core.geotags import IDENTITY, Transform
from imgseg.core.image import Image
from imgseg.core.label_map import VOID, LabelMap
from imgseg.core.metadata import Metadata, system_of
from imgseg.io.label_maps import label_colours
from imgseg.labels.contours import Rings, find_contours, to_geometries
from imgseg.labels.measurements import Columns, measurement_table
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

if TYPE_CHECKING:  # Only the reader needs this module, so it is imported where it is used.
    from imgseg.annotations.placement import MapGrid

_TITLE = "GeoJSON"
_GEOMETRIES = ("Point", "LineString", "Polygon")
_TYPES = (*_GEOMETRIES, *(f"Multi{each}" for each in _GEOMETRIES), "GeometryCollection")
# The properties that can hold a class, in lower case. Of each list, the first present counts.
_NUMBER_KEYS = ("class_id", "classid", "classvalue", "category_id")
_CLASS_KEYS = (
    *("classification", "class", "class_name", "classname", "category", "label"),
    *("dn", "raster_val", "value"),  # From GDAL's and rasterio's polygonisers.
)
# A feature's other properties are attributes, which are carried over to other formats.
_STRUCTURE = frozenset({*_NUMBER_KEYS, "classification", "class", "label", "childobjects"})
_UNCLASSIFIED = ClassLabel("unclassified", None)
_LONGITUDE_LATITUDE = "OGC:CRS84"  # The default system of RFC 7946.
# A coordinate system that matches this would make PROJ open a file, so it is refused.
_NAMES_A_FILE = re.compile(r"(init|grids|file)\s*=(?!@null\s|epsg:)|parameterfile|_grids", re.I)
_NEGATED_ROWS = Transform(1, 0, 0, 0, -1, 0)
# More objects than this are written as detections, since QuPath is slow with many annotations.
_MAX_QUPATH_ANNOTATIONS = 1000


class _Feature(NamedTuple):
    """A GeoJSON feature, with its geometry flattened into primitives."""

    properties: dict[str, Any]  # Keys are in lower case, and empty values are left out.
    shape: Shape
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
        from imgseg.annotations.placement import ShapeIndex

        top = content if isinstance(content, dict) else {}
        entries = top["features"] if top.get("type") == "FeatureCollection" else content
        entries = entries if isinstance(entries, list) else [entries]
        self._imgseg_header, self._crs = top.get(IMGSEG_KEY), _parse_crs_name(top.get("crs"))
        self._from_qupath = not self._crs and any(map(_is_qupath, entries))
        self._features = [each for each in _parse_features(entries) if each.shape]
        # One file may serve thousands of tiles, so whatever needs every feature is computed here.
        self._index = ShapeIndex([each.shape for each in self._features])
        self._keys = {key for each in self._features for key in each.properties}
        self._planes = {each.plane for each in self._features} - {(0, 0)}
        self._in_degrees = bool((np.abs(self._index.boxes) <= [360, 90] * 2).all())
        # QGIS draws a plain picture below y = 0, and names a system for the shapes on it. With that
        # hint, it is enough that the middle of each shape lies there.
        lows, highs = self._index.boxes[:, 1], self._index.boxes[:, 3]
        deciding = (lows + highs) / 2 if self._crs else highs
        self._below_zero = bool((lows < 0).any() and (deciding <= 0).all())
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
        grid, shapes = self._place(request, size)
        total = len(self._features)
        if total and not shapes:
            notice("none of the GeoJSON's shapes lies in the picture")
        elif missing := total - len(shapes):
            notice(f"{missing:,} of the GeoJSON's {total:,} shapes lie outside the picture")
        plane = self._plane(request.frame)
        objects = [
            self._object(self._features[at], grid.in_pixels(shape), request.class_key)
            for at, shape in shapes.items()
            if self._features[at].plane == plane
        ]
        # An export in pixels fits only an image of the size that it records.
        if header and not header.get("transform"):
            size = int(header["height"]), int(header["width"])
        has_classes = bool(not header or request.class_key or "class" in self._keys)
        picture = header and header.get("picture")
        return AnnotatedImage(objects, size, self.title, picture and str(picture), has_classes)

    def _object(
        self, feature: _Feature, parts: Sequence[Part], class_key: str | None
    ) -> AnnotatedObject:
        """Convert a feature to an annotated object, given its geometry in pixels.

        Measurements that imgseg wrote into the feature are not kept as attributes.
        """
        header = self._imgseg_header
        attributes = {
            key: value
            for key, value in feature.given.items()
            if value is not None and key.lower() not in _STRUCTURE
            if not header or key in header.get("attributes", ())
        }
        category = _class_label(feature.properties, class_key)
        label = _as_integer(feature.properties.get("label"))
        return AnnotatedObject(category, parts, attributes, label)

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

    def _check_key(self, key: str | None) -> None:
        """Raise an error if the user named a class property that no feature has."""
        if key and self._features and key.lower() not in self._keys:
            others = ", ".join(list(self._features[0].properties)[:10]) or "none"
            raise InputError(f"no feature has the property {key!r}; the first has {others}")

    def _place(
        self, request: AnnotationRequest, size: tuple[int, ...]
    ) -> tuple["MapGrid", dict[int, Shape]]:
        """Return the picture's grid, and the shapes that overlap it in that grid's coordinates."""
        from imgseg.annotations.placement import MapGrid

        metadata, grid = request.metadata, MapGrid(self._to_map(request), size)
        may_be_degrees = self._in_degrees and not self._imgseg_header
        crs = metadata.crs if self._features and grid.to_map == metadata.transform else None
        if crs is None:
            return grid, self._index.on(grid)
        from imgseg.core.crs import describe_crs, parse_crs
        from imgseg.io.geo.projections import can_reproject, full_turn

        target = system_of(metadata.geotags)
        grid = grid._replace(turn=full_turn(target) if target else 0)
        as_given = self._index.on(grid)
        name = self._crs or (_LONGITUDE_LATITUDE if may_be_degrees else None)
        if name is None or name == crs.urn:
            return grid, as_given
        if _NAMES_A_FILE.search(name) or (source := parse_crs(name)) is None:
            raise InputError(f"its coordinate system {name[:60]!r} is unknown; give an EPSG code")
        source = source.to_2d()
        if source == target or (crs.epsg and describe_crs(source).epsg == crs.epsg):
            return grid, as_given
        if target is None or not can_reproject(source, target):
            notice(
                f"the picture's coordinate system cannot be related to {source.name}, "
                "so the GeoJSON's coordinates were taken to be the picture's"
            )
            return grid, as_given
        moved = self._index.reprojected_on(grid, source, target)
        if moved or self._crs or crs.geographic or not as_given:
            return grid, moved
        # The coordinates look like degrees, but belong to a small local grid.
        notice(
            "the GeoJSON lies outside the picture if read as degrees, "
            "so it was read in the map's unit"
        )
        return grid, as_given

    @property
    def in_pixels(self) -> bool:
        """Whether the file says that its coordinates are pixels, even if the picture is a map."""
        recorded = self._imgseg_header and self._imgseg_header.get("transform")
        return not recorded and bool(self._imgseg_header or self._from_qupath)

    def _to_map(self, request: AnnotationRequest) -> Transform:
        """Return the transform from the picture's pixels to the coordinates of the features.

        If the features have to be reprojected, it leads to the picture's own map coordinates.
        """
        if self.in_pixels:
            return IDENTITY
        if transform := request.metadata.transform:
            return transform
        if recorded := self._imgseg_header and self._imgseg_header.get("transform"):
            return Transform(*as_points(np.reshape(recorded, (3, 2))).ravel().tolist())
        if self._below_zero:
            notice(
                "the GeoJSON has negative y, as QGIS writes for a plain picture, "
                "so -y was read as the row"
            )
            return _NEGATED_ROWS
        if self._crs:
            raise InputError(f"is in {self._crs[:60]}, but the picture is not georeferenced")
        return IDENTITY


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
    # A class may be named "7" and have another number. Only `class` can say so, because a number in
    # `label` is the object's own.
    numeric_name = None if class_key else _as_integer(properties.get("class"))
    if number is not None and numeric_name not in (None, number):
        return ClassLabel(normalise_name(properties["class"]), number)
    number = _as_integer(name) if number is None else number
    return _UNCLASSIFIED if number is None else ClassLabel(None, number)


def _as_integer(value: object) -> int | None:
    """Return the integer that a value such as 3, 3.0 or "3" stands for, or else None."""
    match = re.fullmatch(r"(-?\d+)(\.0*)?", str(value))
    return int(match[1]) if match else None


def _primitives(geometry: Any) -> Iterator[Primitive]:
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
    members = [geometry["coordinates"]] if geometry_type == single else geometry["coordinates"]
    for coordinates in members:
        nested = {"Point": [[coordinates]], "LineString": [coordinates], "Polygon": coordinates}
        if lines := [points for points in map(as_points, nested[single]) if len(points)]:
            yield Primitive(lines, is_polygon=single == "Polygon")


class _OutputFeature(NamedTuple):
    """The geometry and the properties of one GeoJSON feature that is to be written."""

    geometry: Entry
    measurements: Entry
    category: tuple[int, str] | None  # The number and the name of its class, if it has one.
    attributes: Entry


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
    label_map: LabelMap, table: Columns, rings: Rings, metadata: Metadata, count: int
) -> list[str]:
    """Return a line of GeoJSON for each row of `table`, from a picture that has `count` labels.

    `label_map` only gives their classes, and `metadata` is that of the whole picture.
    """
    return _feature_lines(_traced(label_map, rings, table, metadata), count, metadata)


def _traced(
    label_map: LabelMap, rings: Rings, table: Columns, metadata: Metadata
) -> Iterator[_OutputFeature]:
    """Yield a feature for each row of measurements, with the outline of that row's label."""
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


def _entries(table: Columns) -> Iterator[Entry]:
    """Yield each row of a table of measurements. JSON cannot hold NaN, so that becomes None."""
    columns = (
        np.ma.masked_invalid(each) if each.dtype.kind == "f" else each for each in table.values()
    )
    for values in zip(*(each.tolist() for each in columns), strict=True):
        yield dict(zip(table, values, strict=True))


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
