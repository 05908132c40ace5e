"""EXIF and TIFF orientation, applied to arrays so that every decoder shares it."""

from dataclasses import replace

import numpy as np

from imgseg.io.image import Image

ORIENTATION_TAG = 274


def upright(image: Image, orientation: object) -> Image:
    """Undo orientation 2 to 8. Any other value leaves the image as it is stored."""
    if orientation not in range(2, 9):
        return image
    pixels, metadata = image.pixels, image.metadata
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
        metadata = replace(metadata, dpi=metadata.dpi and metadata.dpi[::-1])
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return replace(image, pixels=np.ascontiguousarray(pixels), metadata=metadata)
