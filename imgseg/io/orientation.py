"""Applying an EXIF or TIFF orientation to an image or an animation, and to its metadata."""

import struct
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import PIL.Image

from imgseg.core.animation import Animation, Frame
from imgseg.core.geotags import Transform, rearranged
from imgseg.core.image import Image
from imgseg.core.metadata import Metadata, PixelSize
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice

ORIENTATION_TAG = 274
# The EXIF orientations that need each of three steps, which are applied in this order.
TRANSPOSED, _MIRRORED, _UPSIDE_DOWN = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)


def upright(image: Image, orientation: object) -> Image:
    """Rotate or flip an image as EXIF orientation 2 to 8 says. Other values change nothing."""
    if orientation not in range(2, 9):
        return image
    pixels = _reorient(image.pixels, orientation)
    mask = None if image.mask is None else _reorient(image.mask, orientation)
    metadata = _reorient_metadata(image.metadata, orientation, *pixels.shape[:2])
    return replace(image, pixels=pixels, metadata=metadata, mask=mask)


def _reorient(array: Array, orientation: object) -> Array:
    if orientation in TRANSPOSED:
        array = array.swapaxes(0, 1)
    if orientation in _MIRRORED:
        array = array[:, ::-1]
    if orientation in _UPSIDE_DOWN:
        array = array[::-1]
    return np.ascontiguousarray(array)


def _reorient_metadata(
    metadata: Metadata, orientation: object, height: int, width: int
) -> Metadata:
    """Update the metadata of a reoriented image, so that each pixel keeps its place and size."""
    across = (-1, 0, width) if orientation in _MIRRORED else (1, 0, 0)
    down = (0, -1, height) if orientation in _UPSIDE_DOWN else (0, 1, 0)
    if orientation in TRANSPOSED:
        across, down = down, across
        size = metadata.calibration
        metadata = replace(
            metadata,
            dpi=metadata.dpi and metadata.dpi[::-1],
            calibration=size and PixelSize(size.height, size.width, size.unit),
        )
    return replace(metadata, geotags=rearranged(metadata.geotags, Transform(*across, *down)))


def upright_animation(animation: Animation, orientation: object) -> Animation:
    """Rotate or flip every frame as an EXIF orientation says.

    The caller must reset the orientation in the ancillary chunks, or viewers would apply it again.
    """
    if orientation not in range(2, 9):
        return animation

    def iter_frames() -> Iterator[Frame]:
        for frame in animation.iter_frames():
            turned = upright(Image(frame.pixels, alpha=True), orientation)
            yield frame._replace(pixels=turned.pixels)

    pixels = np.zeros((animation.height, animation.width), np.uint8)
    blank = upright(Image(pixels, metadata=animation.metadata), orientation)
    return replace(
        animation,
        width=blank.width,
        height=blank.height,
        iter_frames=iter_frames,
        metadata=blank.metadata,
    )


def pillow_orientation(picture: PIL.Image.Image) -> object:
    """Return a Pillow image's EXIF orientation, or None with a notice if its EXIF is malformed.

    Viewers still show a picture with malformed EXIF, so it is no reason to refuse the file.
    """
    try:
        return picture.getexif().get(ORIENTATION_TAG)
    except (ValueError, struct.error, SyntaxError):
        notice("the EXIF is malformed, so its orientation was ignored")
        return None
