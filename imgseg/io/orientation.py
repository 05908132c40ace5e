"""EXIF and TIFF orientation, applied to arrays so that every decoder shares it."""

from dataclasses import replace

import numpy as np

from imgseg.core.image import Image
from imgseg.core.metadata import Metadata, PixelSize
from imgseg.io.georeferencing import Transform, rearranged
from imgseg.runtime.arrays import Array

ORIENTATION_TAG = 274
_TRANSPOSED, _MIRRORED, _UPSIDE_DOWN = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)


def upright(image: Image, orientation: object) -> Image:
    """Undo orientation 2 to 8. Any other value leaves the image as it is stored."""
    if orientation not in range(2, 9):
        return image
    pixels = _turned(image.pixels, orientation)
    mask = None if image.mask is None else _turned(image.mask, orientation)
    metadata = _turned_metadata(image.metadata, orientation, *pixels.shape[:2])
    return replace(image, pixels=pixels, metadata=metadata, mask=mask)


def _turned(array: Array, orientation: object) -> Array:
    if orientation in _TRANSPOSED:
        array = array.swapaxes(0, 1)
    if orientation in _MIRRORED:
        array = array[:, ::-1]
    if orientation in _UPSIDE_DOWN:
        array = array[::-1]
    return np.ascontiguousarray(array)


def _turned_metadata(metadata: Metadata, orientation: object, height: int, width: int) -> Metadata:
    """Every pixel keeps its place on the map, and its size."""
    across = (-1, 0, width) if orientation in _MIRRORED else (1, 0, 0)
    down = (0, -1, height) if orientation in _UPSIDE_DOWN else (0, 1, 0)
    if orientation in _TRANSPOSED:
        across, down = down, across
        size = metadata.calibration
        metadata = replace(
            metadata,
            dpi=metadata.dpi and metadata.dpi[::-1],
            calibration=size and PixelSize(size.height, size.width, size.unit),
        )
    return replace(metadata, geotags=rearranged(metadata.geotags, Transform(*across, *down)))
