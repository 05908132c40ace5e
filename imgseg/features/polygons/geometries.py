"""A label map as GeoJSON geometries."""

from itertools import islice, pairwise
from typing import Any

import numpy as np

from imgseg.features.polygons.simplifying import simplified
from imgseg.features.polygons.tracing import Rings, trace
from imgseg.features.segments import renumbered
from imgseg.io.georeferencing import Transform
from imgseg.io.image import ImageLike
from imgseg.io.labels import as_labels
from imgseg.io.read import as_stored
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import check_number, check_same_size

Geometry = dict[str, Any]


def polygons(
    labels: Any, simplify: float = 0, *, image: ImageLike | None = None
) -> dict[int, Geometry]:
    """Outline each label other than 0, along the edges of its pixels.

    Parameters
    ----------
    labels : Segmentation or H×W integers
        From any tool. Pixel (0, 0) is the square from (0, 0) to (1, 1).
    simplify : float
        How many pixels an outline may move. More gives fewer vertices, and 0 is exact. Neighbours
        keep sharing their borders, and no piece or hole is lost.
    image : Image, optional
        The picture that was labelled. If it has a place on the map, so have the polygons.

    Returns
    -------
    dict
        For each label in rising order, a valid GeoJSON Polygon, or a MultiPolygon if it is in
        several pieces, ready for `shapely.geometry.shape`.

    Examples
    --------
    >>> polygons([[0, 7]])
    {7: {'type': 'Polygon', 'coordinates': [[(1, 0), (2, 0), (2, 1), (1, 1), (1, 0)]]}}
    """
    numbers, transform = as_labels(labels), None
    if image is not None:
        picture = as_stored(image)
        check_same_size("the label map", numbers.shape, "the image", picture.pixels.shape[:2])
        transform = picture.metadata.transform
    return geometries(rings_of(numbers, simplify), transform)


def rings_of(labels: Array, simplify: float) -> Rings:
    check_number("`simplify`", simplify, 0)
    numbers, names = renumbered(labels)
    if simplify:  # The background takes part, so that no gap in it is closed.
        rings = simplified(trace(numbers + 1), labels.shape, simplify)
        rings = rings._replace(labels=rings.labels - 1).take(np.flatnonzero(rings.labels > 1))
    else:
        rings = trace(numbers)
    return rings._replace(labels=names[rings.labels - 1])


def geometries(rings: Rings, transform: Transform | None) -> dict[int, Geometry]:
    """Outlines run counterclockwise and holes clockwise, as RFC 7946 asks, with y taken as up."""
    x, y = (np.insert(each, rings.starts[1:], each[rings.starts[:-1]]) for each in rings.points.T)
    if transform:
        x, y = transform.apply(x, y)
    # One list of all the points would be gone through by every garbage collection.
    points = zip(x.data, y.data, strict=True)
    closed = [list(islice(points, count + 1)) for count in np.diff(rings.starts).tolist()]
    for ring in closed if transform and transform.determinant < 0 else ():
        ring.reverse()
    firsts = np.flatnonzero(rings.outer)
    pieces: dict[int, list[Any]] = {}
    spans = pairwise([*firsts.tolist(), len(closed)])
    for label, (start, stop) in zip(rings.labels[firsts].tolist(), spans, strict=True):
        pieces.setdefault(label, []).append(closed[start:stop])
    return {
        label: {"type": "MultiPolygon", "coordinates": parts}
        if len(parts) > 1
        else {"type": "Polygon", "coordinates": parts[0]}
        for label, parts in pieces.items()
    }
