"""A scene is a picture that is read one window at a time, with its mask and its chosen bands.

Scenes are used for a window of a picture that has too many pixels to read whole, and by `--tiled`.
"""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from imgseg.annotations.class_map import ClassMap
from imgseg.annotations.files import has_frames, holds_annotations, read_annotations
from imgseg.annotations.model import (
    AnnotatedImage,
    AnnotationRequest,
    Bitmap,
    Box,
    Part,
    Polygon,
    RunLengths,
    Stroke,
)
from imgseg.annotations.rasterise import bounds, object_numbers, rasterise
from imgseg.core.image import Image
from imgseg.core.label_map import LabelMap, as_labels, is_void
from imgseg.core.metadata import Metadata, PixelSize
from imgseg.core.window import Window
from imgseg.features.selection import Bands, with_bands
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import is_source, reading
from imgseg.io.label_maps import labels_of_image
from imgseg.io.rasters import Raster, at_size, is_zarr, open_raster
from imgseg.io.read import as_image
from imgseg.runtime.arrays import Array, locked
from imgseg.runtime.errors import InputError, check_same_size
from imgseg.runtime.notices import collect_notices
from imgseg.runtime.threads import spans

_SCAN_SIDE = 2048  # A mask is searched for its bounding box in squares of this side.


@dataclass(frozen=True)
class Scene:
    """The `window` of a raster. A `part` is given in pixels from that window's top left corner."""

    raster: Raster
    window: Window
    metadata: Metadata  # This places the window on the map, and not the whole raster.
    mask: Raster | None = None
    bands: Bands | None = None

    @classmethod
    def of(
        cls,
        raster: Raster,
        window: Window | None = None,
        mask: Raster | None = None,
        bands: Bands | None = None,
        pixel_size: PixelSize | None = None,
    ) -> "Scene":
        window = window.clipped(raster.width, raster.height) if window else raster.whole
        metadata = window.moved(raster.metadata).with_pixel_size(pixel_size)
        return cls(raster, window, metadata, mask, bands)

    @property
    def whole(self) -> Window:
        return self.window.relative_to(self.window)

    @property
    def blank(self) -> Image:
        """A picture of one pixel, with the sample type and all the bands of `source`."""
        return replace(as_image(self.raster.blank), metadata=self.metadata)

    def in_raster(self, part: Window) -> Window:
        """Return a part in the pixels of the raster."""
        return part.relative_to(self.raster.whole.relative_to(self.window))

    def source(self, part: Window) -> Image:
        """Read a part with all its bands, and without the mask."""
        return self._as_source(self.raster.read(self.in_raster(part)))

    def source_within(self, window: Window | None, mask: Array | None) -> Image:
        """Read the whole scene, with only the pixels that are in a window and under a mask."""
        wanted = np.zeros((self.window.height, self.window.width), bool)
        if mask is not None:
            check_same_size("the mask", mask.shape, "the image", wanted.shape)
        inside = (window or self.whole).slices
        wanted[inside] = True if mask is None else mask[inside]
        return self._as_source(self.raster.read_only(self.window, wanted))

    def _as_source(self, stored: Image) -> Image:
        image = as_image(stored)
        locked(image.pixels)
        metadata = replace(image.metadata, calibration=self.metadata.calibration)
        return replace(image, metadata=metadata)

    def kept(self, part: Window) -> Array | None:
        """Read the mask of a part, if there is a mask."""
        return _marked(self.mask.read(self.in_raster(part))) if self.mask else None

    def image(self, part: Window) -> Image | None:
        """Read what a method sees of a part, or return None if that has no valid pixel."""
        if self._is_missing(part):
            return None
        kept = self.kept(part)
        if kept is not None and not kept.any():
            return None
        image = with_bands(self.source(part), self.bands)
        if image.nodata is not None and _holds_only(image.pixels, image.nodata):
            return None  # This test is ten times as fast as finding the valid pixels.
        image = image if kept is None else image.within(kept)
        return image if image.valid is None or image.valid.any() else None

    def _is_missing(self, part: Window) -> bool:
        """Whether a sparse file leaves a part out, and what it leaves out is not valid."""
        if not (self.raster.is_absent and self.raster.is_absent(self.in_raster(part))):
            return False
        corner = self.source(Window(part.x0, part.y0, part.x0 + 1, part.y0 + 1))
        return replace(corner, mask=None).valid is not None

    def masked_box(self) -> Window:
        """Return the bounding box, in the raster, of the pixels that the mask keeps."""
        rows, columns = np.zeros(self.window.height, bool), np.zeros(self.window.width, bool)
        for down in spans(len(rows), _SCAN_SIDE):
            for across in spans(len(columns), _SCAN_SIDE):
                kept = self.kept(Window(across.start, down.start, across.stop, down.stop))
                assert kept is not None
                rows[down] |= kept.any(axis=1)
                columns[across] |= kept.any(axis=0)
        if not rows.any():
            raise InputError("the mask keeps no pixel of the picture")
        y, x = np.flatnonzero(rows).tolist(), np.flatnonzero(columns).tolist()
        return self.in_raster(Window(x[0], y[0], x[-1] + 1, y[-1] + 1))


def _holds_only(pixels: Array, value: float) -> bool:
    test = np.isnan if math.isnan(value) else partial(np.equal, value)
    return bool(test(pixels[0]).all() and test(pixels).all())


def _marked(image: Image) -> Array:
    marked: Array = np.any(image.samples[..., : image.bands], axis=2)
    return marked if image.valid is None else marked & image.valid


def is_annotations(source: Any) -> bool:
    if not is_source(source) or is_zarr(source):
        return False
    with reading(source) as file:
        return holds_annotations(file, source)


def open_beside(source: Any, role: str, picture: Raster, options: ReadOptions) -> Raster:
    """Open a mask, a truth or markers on the picture's grid, at the level that has its size."""
    if is_annotations(source):
        raise InputError(
            f"for a level or a part of a picture, the {role} must be a label map and not shapes; "
            "convert it with imgseg export"
        )
    is_file = is_source(source) and not is_zarr(source)
    if options.frame is not None and not (is_file and has_frames(source, options.max_pixels)):
        options = replace(options, frame=None)  # One map serves every frame.
    size = picture.width, picture.height
    raster = open_raster(source, options)
    if size in raster.sizes[1:]:
        return open_raster(source, options, raster.sizes.index(size))
    check_same_size(f"the {role}", (raster.height, raster.width), "the image", size[::-1])
    return raster


class LabelRaster(NamedTuple):
    """A label map, or annotations, of which one window at a time is read or drawn."""

    read: Callable[[Window], LabelMap]
    names: Mapping[int, str]  # The name of each class number.
    by_class: bool = False  # Whether the user asked for annotations to be numbered by class.


def open_truth(
    source: Any,
    picture: Raster,
    request: AnnotationRequest,
    class_map: ClassMap,
    read_as: str | None,
) -> LabelRaster:
    """Open a ground truth, which is a label map of one band, or shapes."""
    if is_annotations(source):
        return _open_shapes(source, picture, request, class_map, read_as)
    raster = open_beside(
        source, "truth", picture, ReadOptions(request.frame, request.max_pixels, numbers=True)
    )
    if raster.blank.channels > 1:
        raise InputError("with `tiled`, the truth must be shapes, or one band of label numbers")
    if read_as == "objects":
        raise InputError("with `tiled`, `read_as` cannot split a mask; give each object a number")
    return LabelRaster(partial(_read_labels, raster), class_map.names() if class_map.given else {})


def _read_labels(raster: Raster, window: Window) -> LabelMap:
    return LabelMap(as_labels(labels_of_image(raster.read(window))))


def open_mask(source: Any, picture: Raster, name: str | None, options: ReadOptions) -> Raster:
    """Open a mask, which may be shapes."""
    if not is_annotations(source):
        return open_beside(source, "mask", picture, replace(options, numbers=True))
    shapes = _open_shapes(source, picture, AnnotationRequest(name), ClassMap(), None)
    size, blank = (picture.width, picture.height), Image(np.zeros((1, 1), bool))
    return Raster(*size, Metadata(), blank, partial(_draw_mask, shapes), [size])


def _draw_mask(shapes: LabelRaster, window: Window) -> Image:
    labels = shapes.read(window).labels
    return Image(np.logical_and(labels, ~is_void(labels)))


def _open_shapes(
    source: Any,
    picture: Raster,
    request: AnnotationRequest,
    class_map: ClassMap,
    read_as: str | None,
) -> LabelRaster:
    """Read annotations, whose coordinates are on the map or in the pixels of level 0."""
    size = picture.width, picture.height
    grid = picture.sizes[0]
    metadata = at_size(picture.metadata, size, grid)
    # The limit on pixels does not apply, since the shapes are only ever drawn on a window.
    request = request._replace(size=grid[::-1], metadata=metadata, max_pixels=sys.maxsize)
    with reading(source) as file:
        annotated, class_map = read_annotations(file, source, request, class_map)
    objects = annotated.objects
    if any(isinstance(part, Bitmap | RunLengths) for each in objects for part in each.parts):
        raise InputError(
            "masks in annotations cannot be read in parts; give polygons or a label map"
        )
    if not annotated.has_classes:
        class_map = ClassMap().including({each.category for each in objects})
    # The objects are numbered here, so that each has the same number in every window.
    numbers = object_numbers(objects, [class_map.number(each.category) for each in objects])
    annotated = annotated._replace(
        objects=[each._replace(label=n) for each, n in zip(objects, numbers, strict=True)]
    )
    zoom = size[0] / grid[0], size[1] / grid[1]
    boxes = np.reshape([bounds(each.parts, grid[1]) for each in objects], (-1, 4))
    draw = partial(_draw_window, annotated, class_map, read_as, boxes * np.tile(zoom, 2), zoom)
    return LabelRaster(
        draw, class_map.names() if annotated.has_classes else {}, read_as == "classes"
    )


def _draw_window(
    annotated: AnnotatedImage,
    class_map: ClassMap,
    read_as: str | None,
    boxes: Array,
    zoom: tuple[float, float],
    window: Window,
) -> LabelMap:
    """Draw the shapes whose `boxes` reach a window, as a label map of that window."""
    reach = window.widened(1)
    near = ((boxes[:, :2] <= reach[2:]) & (boxes[:, 2:] >= reach[:2])).all(axis=1)
    if not near.any():
        empty = np.zeros((window.height, window.width), np.uint8)
        return LabelMap(empty, views={"classes": empty, "objects": empty})
    objects = [
        each._replace(parts=[_moved(part, zoom, window) for part in each.parts])
        for each in map(annotated.objects.__getitem__, np.flatnonzero(near).tolist())
    ]
    local = annotated._replace(objects=objects, size=(window.height, window.width))
    with collect_notices():  # A shape that misses this window is not worth a notice.
        return rasterise(local, class_map, read_as)


def _moved(part: Part, zoom: tuple[float, float], window: Window) -> Part:
    def move(points: Sequence[float]) -> list[float]:
        return list((np.reshape(points, (-1, 2)) * zoom - window[:2]).flat)

    if isinstance(part, Polygon):
        return Polygon([move(ring) for ring in part.rings])
    if isinstance(part, Box):
        return Box(*move(part))
    assert isinstance(part, Stroke)
    return part._replace(points=move(part.points), radius=part.radius * math.sqrt(math.prod(zoom)))
