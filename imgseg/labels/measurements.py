"""The table of each label's size, shape, position and intensity.

Sizes are given in pixels, and also in physical units when the image has a pixel size. For a
georeferenced image they are true sizes on the ground, corrected for the projection's distortion.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from imgseg.core.geotags import Transform
from imgseg.core.image import Image, ImageLike
from imgseg.core.label_map import LabelMap, as_labels
from imgseg.core.metadata import Metadata, PixelSize, system_of
from imgseg.core.window import Window
from imgseg.features.selection import plain_band_names
from imgseg.io.files import is_source
from imgseg.io.label_maps import read_label_map
from imgseg.io.read import as_image
from imgseg.labels.region_properties import (
    RegionShapes,
    find_runs,
    measure_intensities,
    measure_shapes,
)
from imgseg.labels.segments import relabel_sequential
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import check_same_size
from imgseg.runtime.notices import notice

if TYPE_CHECKING:
    from pyproj import CRS

Columns = dict[str, Array]

# The step of the central differences, in metres. It is far above the rounding error of coordinates,
# and far below the Earth's radius.
_DIFFERENCE_STEP = 10.0
# If the scale varies by less than this fraction over the image, each region is measured with the
# scale at its centroid.
_UNIFORM_SCALE = 1e-3
# Otherwise the scale is interpolated on a grid of this many exact values in each direction.
_GRID_NODES = 257
# At this relative change between grid nodes, interpolation would err by about 0.1%.
_MAX_NODE_CHANGE = 0.05


def measure(
    labels: Any,
    image: ImageLike | None = None,
    *,
    pixel_size: str | None = None,
    names: Mapping[int, str] | None = None,
) -> Columns:
    """Measure each label other than 0. The values are those of scikit-image's `regionprops`.

    Parameters
    ----------
    labels : Segmentation, path or H×W integers
        A label map from any tool. The numbers need not be consecutive.
    image : path, array, Pillow image or Image, optional
        Adds each band's mean, standard deviation, minimum and maximum. If it has a pixel size
        or is georeferenced, that adds physical sizes and map coordinates.
    pixel_size : str, optional
        Such as "0.5um", or "0.5x0.8um" for a width and a height. It adds physical sizes, and
        replaces the image's own pixel size unless the image is georeferenced.
    names : dict of int to str, optional
        The name of each class number. For an array, this also says that its labels are classes.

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
    label_map, picture = as_measurable(labels, image, pixel_size, names)
    return regions_table(label_map, picture, label_map.metadata)


def as_measurable(
    labels: Any, image: ImageLike | None, pixel_size: str | None, names: Mapping[int, str] | None
) -> tuple[LabelMap, Image | None]:
    """Convert the arguments of `measure` to an image, and a label map with the image's metadata."""
    if is_source(labels):  # The file can give the pixel size and the place on the map.
        label_map = LabelMap(*read_label_map(labels))
    elif hasattr(labels, "label_map"):
        label_map = labels.label_map()._replace(metadata=Metadata())
    else:
        label_map = LabelMap(as_labels(labels))
    if names is not None:
        by_class = label_map.by_class or not label_map.has_classes
        label_map = label_map._replace(names=names, by_class=by_class)
    picture = None if image is None else as_image(image)
    size = None if pixel_size is None else PixelSize.parse(pixel_size)
    metadata = (picture.metadata if picture else label_map.metadata).with_pixel_size(size)
    return label_map._replace(metadata=metadata), picture


def regions_table(label_map: LabelMap, image: Image | None, metadata: Metadata) -> Columns:
    """Return columns of each label's measurements, and of its class if the map has classes."""
    table = measurement_table(label_map.labels, image, metadata, label_map.window)
    return table | class_columns(label_map, table["label"])


def class_columns(label_map: LabelMap, labels: Array) -> Columns:
    """Return the number and the name of each label's class, or nothing if there are no classes."""
    if not label_map.has_classes:
        return {}
    classes = [label_map.class_number_and_name(label) for label in labels.tolist()]
    kind = labels.dtype if label_map.by_class else np.int64
    return {
        "class_id": np.array([number for number, _ in classes], kind),
        "class": np.array([name for _, name in classes], str),
    }


def measurement_table(
    labels: Array, image: Image | None, metadata: Metadata, window: Window | None = None
) -> Columns:
    """Return columns of measurements, with a row for each label other than 0.

    `image` adds intensity statistics, and `metadata` adds physical sizes and map coordinates. The
    edge of `window` counts as the border, since it cuts objects as the picture's edge does.
    """
    numbers, ids = relabel_sequential(labels)
    runs = find_runs(numbers, len(ids))
    intensities = None
    if image is not None:
        check_same_size("the label map", labels.shape, "the image", (image.height, image.width))
        intensities = measure_intensities(image.samples, image.valid, runs)
    shapes, border = measure_shapes(numbers, runs), window or Window(0, 0, *labels.shape[::-1])
    return tabulate_regions(ids, shapes, intensities, image, metadata, border, numbers)


def tabulate_regions(
    ids: Array,
    shapes: RegionShapes,
    intensities: Array | None,
    image: Image | None,
    metadata: Metadata,
    border: Window,
    numbers: Array | None = None,
) -> Columns:
    """Turn the regions' geometry and intensities into columns. `image` only names the channels.

    `numbers` is the regions' label map, from 1. Without it, the ground scale of a whole region is
    taken to be that at its centroid.
    """
    x, y, width, height = shapes.box.T
    table: Columns = {"label": ids, "area": shapes.area, "x": x, "y": y}
    table.update(width=width, height=height)
    table["centroid_x"], table["centroid_y"] = shapes.centroid.T
    spreads: Columns = {}  # The statistics other than the mean, which come after the shape.
    if image is not None and intensities is not None:
        channels = plain_band_names(image) + ["alpha"] * image.alpha
        for kind, rows in zip(("mean", "std", "min", "max"), intensities, strict=True):
            columns = {f"{kind}_{name}": row for name, row in zip(channels, rows, strict=True)}
            (table if kind == "mean" else spreads).update(columns)
    table |= _size_columns(shapes, np.eye(2))
    major, minor = table["major_axis"], table["minor_axis"]
    table["area"] = shapes.area  # A count of pixels stays an integer.
    table["eccentricity"] = np.sqrt(1 - (minor / np.where(major, major, 1)) ** 2) * (major > 0)
    table["solidity"] = shapes.area / shapes.convex_area
    x0, y0, x1, y1 = border
    table["touches_border"] = (x == x0) | (y == y0) | (x + width == x1) | (y + height == y1)
    return table | spreads | _physical_columns(numbers, shapes, metadata)


def _size_columns(shapes: RegionShapes, jacobian: Array, scales: Array | None = None) -> Columns:
    """Return each region's area, perimeter, diameter and axis lengths in some unit of length.

    `jacobian` is 2×2, or n×2×2 with one matrix for each region. Its columns are the steps of one
    pixel across and one pixel down, in that unit. Where the size of a pixel varies within a region,
    `scales` gives its mean width, height and area.
    """
    (a, b), (c, d) = np.moveaxis(jacobian, (-2, -1), (0, 1))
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
        "perimeter": sum(map(np.multiply, shapes.perimeter.T, stretches)),
        "equivalent_diameter": np.sqrt(4 * area / np.pi),
        "major_axis": 4 * np.sqrt(middle + half_gap),
        "minor_axis": 4 * np.sqrt(np.maximum(middle - half_gap, 0)),
    }


def _physical_columns(numbers: Array | None, shapes: RegionShapes, metadata: Metadata) -> Columns:
    """Return the columns of physical sizes and map coordinates, as far as the metadata allows."""
    transform, size, places = metadata.transform, metadata.pixel_size, {}
    x, y = shapes.centroid.T + 0.5
    if transform:
        places["map_x"], places["map_y"] = transform.apply(x, y)
        jacobian = np.array([[transform.a, transform.b], [transform.d, transform.e]])
    elif size:
        jacobian = np.diag([size.width, size.height])
    if not (size and size.unit):
        return places
    unit, scales = size.unit, None
    if transform and (crs := metadata.crs):
        if (system := system_of(metadata.geotags)) is None:
            notice("the map's projection is unknown, so sizes are on the map and not on the ground")
        elif system.is_geographic or system.is_projected:  # A local grid is already true to scale.
            ground = _GroundScale(system, transform, crs.metres or 1)
            jacobian = ground.jacobian(x, y)
            scales = None if numbers is None else ground.mean_scales(numbers, len(x))
            unit = "m" if crs.geographic else unit
    sizes = {
        f"physical_{name}": column
        for name, column in _size_columns(shapes, jacobian, scales).items()
    }
    return {"unit": np.full(len(shapes.area), unit), **sizes, **places}


class _GroundScale(NamedTuple):
    """The true size on the ground of the pixels of a georeferenced image.

    A projection stretches the ground by an amount that varies from place to place: at 60° N, a
    square metre of Web Mercator covers a quarter of one. The local scale is found by placing points
    on either side of a pixel's centre on the ellipsoid, which works alike for every projection and
    for degrees.
    """

    system: "CRS"
    transform: Transform
    metres: float  # The length of the results' unit, in metres.

    def jacobian(self, x: Array, y: Array) -> Array:
        """Return, for each point, a 2×2 matrix that maps a step in pixels to a step on the ground.

        The matrices are rotated so that a step across lies along the first axis, which changes no
        length or area.
        """
        across, down = self._tangent(x, y, 1, 0), self._tangent(x, y, 0, 1)
        width = np.linalg.norm(across, axis=-1)
        shear = (across * down).sum(axis=-1) / np.maximum(width, np.finfo(float).tiny)
        height = np.sqrt(np.maximum((down * down).sum(axis=-1) - shear**2, 0))
        return np.stack([width, shear, 0 * width, height], axis=-1).reshape(*x.shape, 2, 2)

    def mean_scales(self, numbers: Array, count: int) -> Array | None:
        """Return the mean ground size of a pixel in each region, or None if the scale is uniform.

        The regions are labelled 1 to `count`, and the result is 3×count. Its rows are the pixel's
        width along the region's upper and lower edges, its height along the left and right edges,
        and its area over the whole region.
        """
        height, width = numbers.shape
        probe = self._scales(*np.meshgrid(np.linspace(0, width, 5), np.linspace(0, height, 5)))
        if (np.ptp(probe, axis=(1, 2)) < _UNIFORM_SCALE * probe.min(axis=(1, 2))).all():
            return None
        columns, rows = (
            np.linspace(0, n - 1, min(n, _GRID_NODES)).round() for n in (width, height)
        )
        nodes = self._scales(*np.meshgrid(columns + 0.5, rows + 0.5))
        for axis in (0, 1):
            change = np.abs(np.diff(nodes[2], axis=axis, prepend=nodes[2].take([0], axis)))
            nodes[2][change > _MAX_NODE_CHANGE * nodes[2]] = np.nan
        x, padded = np.arange(width), np.pad(numbers, 1)
        sums, weights = np.zeros((2, 3, count + 1))
        for node, (top, bottom) in enumerate(pairwise([*map(int, rows), height])):
            upper, lower = (
                np.array([np.interp(x, columns, each) for each in nodes[:, at]])[:, np.newaxis]
                for at in (node, min(node + 1, len(rows) - 1))
            )
            share = np.linspace(0, 1, bottom - top, endpoint=False)[:, np.newaxis]
            scales = upper + share * (lower - upper)
            strip, around = numbers[top:bottom], padded[top : bottom + 2]
            # Beside a grid node that is off the globe, or where the scale changes too fast to
            # interpolate, each pixel is measured exactly.
            y_at, x_at = np.nonzero(np.isnan(scales[2]) & (strip > 0))
            if len(y_at):
                scales[:, y_at, x_at] = self._scales(x_at + 0.5, y_at + top + 0.5)
            horizontal = (strip != around[:-2, 1:-1]) | (strip != around[2:, 1:-1])
            vertical = (strip != around[1:-1, :-2]) | (strip != around[1:-1, 2:])
            for row, chosen in enumerate((horizontal, vertical, strip > 0)):
                np.add.at(sums[row], owners := strip[chosen], scales[row][chosen])
                np.add.at(weights[row], owners, 1.0)
        means: Array = sums[:, 1:] / weights[:, 1:]
        return means

    def _scales(self, x: Array, y: Array) -> Array:
        """Return the ground width, height and area of a pixel at each point, as 3×... values."""
        (width, shear), (_, height) = np.moveaxis(self.jacobian(x, y), (-2, -1), (0, 1))
        return np.array([width, np.hypot(shear, height), width * height])

    def _tangent(self, x: Array, y: Array, dx: int, dy: int) -> Array:
        """Return the geocentric vector of a step of (dx, dy) pixels, by central differences."""
        from imgseg.io.geo.projections import geocentric

        a, b, _, d, e, _ = self.transform
        unit = self.system.axis_info[0].unit_conversion_factor  # In metres or radians.
        if self.system.is_geographic and self.system.ellipsoid:
            unit *= self.system.ellipsoid.semi_major_metre
        step = _DIFFERENCE_STEP / (unit * np.hypot(a * dx + b * dy, d * dx + e * dy))
        before, after = (
            geocentric(self.system, *self.transform.apply(x + each * dx, y + each * dy))
            for each in (-step, step)
        )
        tangent: Array = (after - before) / (2 * step * self.metres)
        return tangent
