"""A scene is a picture that is read by windows, together with its mask and its chosen bands.

It serves both a window of a picture that is over the limit on pixels, and a run tile by tile.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from imgseg.annotations.class_map import ClassMap
from imgseg.annotations.files import holds_annotations, read_annotations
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
from imgseg.annotations.rasterise import bounds, rasterise
from imgseg.core.image import Image
from imgseg.core.label_map import is_void
from imgseg.core.metadata import Metadata, PixelSize
from imgseg.core.window import Window
from imgseg.features.selection import Bands, with_bands
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import is_source, reading
from imgseg.io.rasters import Raster, is_zarr, open_raster
from imgseg.io.read import as_image
from imgseg.runtime.arrays import Array, locked
from imgseg.runtime.errors import InputError, check_same_size
from imgseg.runtime.notices import collect_notices
from imgseg.runtime.threads import spans

_SCAN_SIDE = 2048  # A mask is searched for its bounding box in squares of this side.


@dataclass(frozen=True)
class Scene:
    """The `window` of a raster. The methods take parts in pixels from that window's corner."""

    raster: Raster
    window: Window
    metadata: Metadata  # That of the window.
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
        image = as_image(self.raster.read(self.in_raster(part)))
        locked(image.pixels)
        metadata = replace(image.metadata, calibration=self.metadata.calibration)
        return replace(image, metadata=metadata)

    def kept(self, part: Window) -> Array | None:
        """Read the mask of a part, if there is a mask."""
        return _marked(self.mask.read(self.in_raster(part))) if self.mask else None

    def image(self, part: Window) -> Image | None:
        """Read what a method sees of a part, or return None if that has no valid pixel."""
        kept = self.kept(part)
        if kept is not None and not kept.any():
            return None
        image = with_bands(self.source(part), self.bands)
        image = image if kept is None else image.within(kept)
        return image if image.valid is None or image.valid.any() else None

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
            f"the {role} must be a label map here, and not shapes; draw it with imgseg export"
        )
    size = picture.width, picture.height
    raster = open_raster(source, options)
    if size in raster.sizes[1:]:
        return open_raster(source, options, raster.sizes.index(size))
    check_same_size(f"the {role}", (raster.height, raster.width), "the image", size[::-1])
    return raster


def open_mask(source: Any, picture: Raster, name: str | None, max_pixels: int) -> Raster:
    """Open a mask, which may be shapes. Those are in the pixels of level 0, or on the map."""
    if not is_annotations(source):
        return open_beside(source, "mask", picture, ReadOptions(None, max_pixels, numbers=True))
    full, size = picture.sizes[0], (picture.width, picture.height)
    on_map = picture.metadata.transform is not None
    grid = size if on_map else full
    # The limit on pixels does not apply, since the shapes are only ever drawn on a window.
    request = AnnotationRequest(name, grid[::-1], picture.metadata, max_pixels=sys.maxsize)
    with reading(source) as file:
        annotated, class_map = read_annotations(file, source, request, ClassMap())
    parts = (part for each in annotated.objects for part in each.parts)
    if any(isinstance(part, Bitmap | RunLengths) for part in parts):
        raise InputError("a mask of a large picture is a label map or polygons, not run lengths")
    zoom = size[0] / grid[0], size[1] / grid[1]
    boxes = np.reshape([bounds(each.parts, grid[1]) for each in annotated.objects], (-1, 4))
    draw = partial(_draw_window, annotated, class_map, boxes * np.tile(zoom, 2), zoom)
    return Raster(*size, Metadata(), Image(np.zeros((1, 1), bool)), draw, [size])


def _draw_window(
    annotated: AnnotatedImage,
    class_map: ClassMap,
    boxes: Array,
    zoom: tuple[float, float],
    window: Window,
) -> Image:
    """Draw the shapes whose `boxes` reach a window, as a mask of that window."""
    reach = window.widened(1)
    near = ((boxes[:, :2] <= reach[2:]) & (boxes[:, 2:] >= reach[:2])).all(axis=1)
    if not near.any():
        return Image(np.zeros((window.height, window.width), np.uint8))
    objects = [
        each._replace(parts=[_moved(part, zoom, window) for part in each.parts])
        for each in map(annotated.objects.__getitem__, np.flatnonzero(near).tolist())
    ]
    local = annotated._replace(objects=objects, size=(window.height, window.width))
    with collect_notices():  # A shape that misses this window is nothing to report.
        labels = rasterise(local, class_map, None).labels
    return Image(np.logical_and(labels, ~is_void(labels)))


def _moved(part: Part, zoom: tuple[float, float], window: Window) -> Part:
    def move(points: Sequence[float]) -> list[float]:
        return list((np.reshape(points, (-1, 2)) * zoom - window[:2]).flat)

    if isinstance(part, Polygon):
        return Polygon([move(ring) for ring in part.rings])
    if isinstance(part, Box):
        return Box(*move(part))
    assert isinstance(part, Stroke)
    return part._replace(points=move(part.points), radius=part.radius * math.sqrt(math.prod(zoom)))
