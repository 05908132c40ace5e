"""A table of the size, shape, place and brightness of every label."""

from typing import Any

import numpy as np

from imgseg.core.image import Image, ImageLike, Metadata
from imgseg.core.label_map import as_labels
from imgseg.features.selection import plain_band_names
from imgseg.io.georeferencing import system_of
from imgseg.io.read import as_image
from imgseg.labels.region_properties import Shapes, runs_of, shapes_of, statistics_of
from imgseg.labels.segments import renumbered
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import check_same_size
from imgseg.runtime.notices import notice

Columns = dict[str, Array]


def measure(labels: Any, image: ImageLike | None = None) -> Columns:
    """Measure each label other than 0. The values are those of scikit-image's `regionprops`.

    Parameters
    ----------
    labels : Segmentation or H×W integers
        From any tool. The numbers need not be consecutive.
    image : array, Pillow image or Image, optional
        Adds each band's mean, deviation, least and greatest sample. If it carries a pixel size or
        a place on the map, that adds physical sizes and map coordinates.

    Returns
    -------
    dict of arrays
        The columns of the `regions` export, with a row for each label in rising order, ready for
        `pandas.DataFrame`.

    Examples
    --------
    >>> table = measure([[0, 7, 7], [2, 0, 7]], np.array([[0, 3, 6], [5, 0, 9]]))
    >>> table["label"], table["area"], table["mean_grey"]
    (array([2, 7]), array([1, 3]), array([5., 6.]))
    """
    picture = None if image is None else as_image(image)
    return measurements(as_labels(labels), picture, picture.metadata if picture else Metadata())


def measurements(labels: Array, image: Image | None, metadata: Metadata) -> Columns:
    numbers, names = renumbered(labels)
    runs = runs_of(numbers, len(names))
    shapes = shapes_of(numbers, runs)
    x, y, width, height = shapes.box.T
    table: Columns = {"label": names, "area": shapes.area, "x": x, "y": y}
    table.update(width=width, height=height)
    table["centroid_x"], table["centroid_y"] = shapes.centroid.T
    spreads: Columns = {}
    if image is not None:
        check_same_size("the label map", labels.shape, "the image", (image.height, image.width))
        channels = plain_band_names(image) + ["alpha"] * image.alpha
        values = statistics_of(image.samples, image.valid, runs)
        for kind, rows in zip(("mean", "std", "min", "max"), values, strict=True):
            columns = {f"{kind}_{name}": row for name, row in zip(channels, rows, strict=True)}
            (table if kind == "mean" else spreads).update(columns)
    table |= _sizes(shapes, np.eye(2))
    major, minor = table["major_axis"], table["minor_axis"]
    table["area"] = shapes.area
    table["eccentricity"] = np.sqrt(1 - (minor / np.where(major, major, 1)) ** 2) * (major > 0)
    table["solidity"] = shapes.area / shapes.convex_area
    at_far_side = (y + height == labels.shape[0]) | (x + width == labels.shape[1])
    table["touches_border"] = (x == 0) | (y == 0) | at_far_side
    return table | spreads | _in_the_world(numbers, shapes, metadata)


def _sizes(shapes: Shapes, steps: Array, scales: Array | None = None) -> Columns:
    """`steps` is 2×2, or n×2×2. Its columns are one pixel across and one down, in the new unit.

    Where pixels differ in size within a segment, `scales` has their mean width, height and area.
    """
    (a, b), (c, d) = np.moveaxis(steps, (-2, -1), (0, 1))
    xx, xy, yy = shapes.covariance.T
    # The covariance in the new unit, whose eigenvalues give the axes.
    uu, vv = a * a * xx + 2 * a * b * xy + b * b * yy, c * c * xx + 2 * c * d * xy + d * d * yy
    uv = a * c * xx + (a * d + b * c) * xy + b * d * yy
    middle, half_gap = (uu + vv) / 2, np.hypot((uu - vv) / 2, uv)
    uniform = np.hypot(a, c), np.hypot(b, d), np.abs(a * d - b * c)
    across, down, pixel_area = uniform if scales is None else scales
    stretches = across, down, np.hypot(across, down) / np.sqrt(2)
    area = shapes.area * pixel_area
    return {
        "area": area,
        "perimeter": sum(map(np.multiply, shapes.outline.T, stretches)),
        "equivalent_diameter": np.sqrt(4 * area / np.pi),
        "major_axis": 4 * np.sqrt(middle + half_gap),
        "minor_axis": 4 * np.sqrt(np.maximum(middle - half_gap, 0)),
    }


def _in_the_world(numbers: Array, shapes: Shapes, metadata: Metadata) -> Columns:
    transform, size, places = metadata.transform, metadata.pixel_size, {}
    x, y = shapes.centroid.T + 0.5
    if transform:
        places["map_x"], places["map_y"] = transform.apply(x, y)
        steps = np.array([[transform.a, transform.b], [transform.d, transform.e]])
    elif size:
        steps = np.diag([size.width, size.height])
    if not (size and size.unit):
        return places
    unit, scales = size.unit, None
    if transform and (crs := metadata.crs):
        if (system := system_of(metadata.geotags)) is None:
            notice("the map's projection is unknown, so sizes are on the map and not on the ground")
        elif system.is_geographic or system.is_projected:  # A local grid is already true to scale.
            from imgseg.labels.ground import Ground

            ground = Ground(system, transform, crs.metres or 1)
            steps, scales = ground.steps(x, y), ground.mean_scales(numbers, len(x))
            unit = "m" if crs.geographic else unit
    sizes = {f"physical_{name}": column for name, column in _sizes(shapes, steps, scales).items()}
    return {"unit": np.full(len(shapes.area), unit), **sizes, **places}
