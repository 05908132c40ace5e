"""A label map as GeoJSON geometries."""

from itertools import islice
from typing import Any

import numpy as np

from imgseg.core.image import ImageLike
from imgseg.core.label_map import as_labels
from imgseg.io.georeferencing import Transform
from imgseg.io.read import as_stored
from imgseg.labels.contours import Rings, trace
from imgseg.labels.segments import renumbered
from imgseg.labels.simplification import simplified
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
    {7: {'type': 'Polygon', 'coordinates': (((1, 0), (2, 0), (2, 1), (1, 1), (1, 0)),)}}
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
    # The garbage collector soon leaves tuples alone, but would go through lists again and again.
    points = zip(x.data, y.data, strict=True)
    step = -1 if transform and transform.determinant < 0 else 1
    closed = (tuple(islice(points, count + 1))[::step] for count in np.diff(rings.starts).tolist())
    firsts = np.flatnonzero(rings.outer)
    sizes = np.diff(firsts, append=len(rings.outer)).tolist()
    pieces = (tuple(islice(closed, size)) for size in sizes)
    labels, counts = np.unique(rings.labels[firsts], return_counts=True)
    return {
        label: {"type": "MultiPolygon", "coordinates": tuple(islice(pieces, count))}
        if count > 1
        else {"type": "Polygon", "coordinates": next(pieces)}
        for label, count in zip(labels.tolist(), counts.tolist(), strict=True)
    }
