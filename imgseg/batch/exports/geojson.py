"""GeoJSON: on the map for QGIS if the picture has a place, or else in pixels for QuPath."""

import json
import math
from typing import Any

from imgseg.annotations.sheet import OWN_KEY
from imgseg.batch.exports.subject import Subject
from imgseg.core.metadata import Metadata
from imgseg.io.georeferencing import system_of
from imgseg.io.labels import label_colours
from imgseg.labels.geometries import geometries, rings_of
from imgseg.labels.measurements import measurements
from imgseg.runtime.notices import notice

_MOST_ANNOTATIONS = 1000  # QuPath is slow with more, and quick with detections.


def encode(subject: Subject, file_format: str, simplify: float) -> bytes:
    outlined, metadata = subject.outlined(), subject.metadata
    (height, width), transform = outlined.labels.shape, metadata.transform
    shapes = geometries(rings_of(outlined.labels, simplify), transform)
    table = measurements(outlined.labels, subject.study.source if subject.study else None, metadata)
    head: dict[str, Any] = {"type": "FeatureCollection"}
    if transform and (name := _crs_name(metadata)):
        head["crs"] = {"type": "name", "properties": {"name": name}}
    elif transform:
        notice("the picture's coordinate system is unknown, so the GeoJSON names none")
    elif metadata.geotags:
        notice("control points do not place a picture on the map, so the GeoJSON is in pixels")
    head[OWN_KEY] = {"width": width, "height": height, "transform": transform}
    object_type = "annotation" if len(shapes) <= _MOST_ANNOTATIONS else "detection"
    colours, lines = label_colours()[1:].tolist(), []
    for values in zip(*(column.tolist() for column in table.values()), strict=True):
        row = {key: _known(value) for key, value in zip(table, values, strict=True)}
        properties, (number, name) = dict(row), outlined.kind(row["label"])
        if outlined.has_classes:
            properties |= {"class_id": number, "class": name}
        if not transform:
            numbers = {key: value for key, value in row.items() if type(value) in (int, float)}
            properties |= {"objectType": object_type, "measurements": numbers}
        if outlined.has_classes and not transform:
            properties["classification"] = {"name": name, "color": colours[(number - 1) % 255]}
        feature = {"type": "Feature", "properties": properties, "geometry": shapes[row["label"]]}
        lines.append(json.dumps(feature, separators=(",", ":"), check_circular=False))
    features = ",\n".join(lines)  # One on each line, as GDAL writes them.
    return f'{json.dumps(head)[:-1]}, "features": [\n{features}\n]}}\n'.encode()


def _crs_name(metadata: Metadata) -> str | None:
    """The system's URN, or else its well-known text, which GDAL reads in the same place."""
    if metadata.crs and metadata.crs.urn:
        return metadata.crs.urn
    system = system_of(metadata.geotags)
    return system.to_wkt() if system else None


def _known(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
