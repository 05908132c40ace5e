"""Writing a label map, so that any tool reads its numbers back."""

import colorsys
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from imgseg.core.image import Image, ImageLike, Metadata
from imgseg.core.label_map import as_labels
from imgseg.io.files import PathLike, write_files
from imgseg.io.formats import format_of, formats
from imgseg.io.indexed import encode_indexed
from imgseg.io.png import QUICK_LEVEL, encode_png
from imgseg.io.read import as_stored
from imgseg.io.write import announce_dropped, encode_image
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import LOSSLESS_FORMATS
from imgseg.runtime.errors import InputError, OutputError

MAX_PNG_LABEL = 2**24 - 1
# The band of our own TIFFs. They declare nodata 0, but 0 reads back as it does from a PNG.
OWN_BAND = ("imgseg labels",)
_GOLDEN_RATIO = 0.618034  # Steps of this size keep neighbouring labels' hues far apart.


def write_labels(
    path: PathLike, labels: ArrayLike, *, grey: bool = False, image: ImageLike | None = None
) -> None:
    """Write a label map, so that `read_labels` gives it back.

    Parameters
    ----------
    path : path
        A `.png` is indexed, with visible colours, up to label 255; 16-bit grey up to 65,535; and
        RGB with id = R + 256 G + 65536 B beyond. A `.tif` declares nodata 0. `.npy` is the array.
    labels : Segmentation or H×W array of integers
        Of a masked array, the numbers under the mask are written too.
    grey : bool
        Write a PNG as plain grey. It looks black, but OpenCV and scikit-image load it as numbers,
        where they would load an indexed PNG as colours.
    image : Image, optional
        The picture that was labelled. A `.tif` takes its place on the map and its pixel size.

    Examples
    --------
    >>> import tempfile, imgseg
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_labels(f"{folder}/labels.png", [[0, 1, 2]], grey=True)
    ...     imgseg.read_labels(f"{folder}/labels.png")
    array([[0, 1, 2]], dtype=uint8)
    """
    target, numbers, metadata = Path(path), as_labels(np.asarray(labels)), Metadata()
    if image is not None:
        picture = as_stored(image)
        if numbers.shape != (grid := picture.pixels.shape[:2]):
            raise InputError(f"`labels` has the shape {numbers.shape}, but `image` has {grid}")
        metadata = picture.metadata
    write_files({target: encode_labels(numbers, format_of(target), metadata, grey=grey)})


def natural_label_format(highest: int, metadata: Metadata) -> str:
    """PNG, unless only TIFF holds the labels, their place on the map or their pixel size."""
    return "tif" if highest > MAX_PNG_LABEL or metadata.geotags or metadata.calibration else "png"


def encode_labels(
    labels: Array, file_format: str, metadata: Metadata, *, grey: bool = False
) -> bytes:
    """`metadata` is that of the image that was labelled."""
    if labels.ndim != 2 or labels.size == 0:
        raise InputError(f"a label map is H×W, but this is {labels.shape}")
    if file_format not in LOSSLESS_FORMATS:
        raise OutputError(f"labels cannot be written as .{file_format}; use .png, .tif or .npy")
    low, high = int(labels.min()), int(labels.max())
    image = Image(labels, metadata=metadata.placement())
    if file_format == "tif":
        pixels = labels.astype(np.min_scalar_type(high)) if low >= 0 else labels
        named = replace(image.metadata, band_names=OWN_BAND)
        return encode_image(Image(pixels, nodata=0, metadata=named), file_format)
    if file_format != "png":
        return encode_image(image, file_format)
    most = 65535 if grey else MAX_PNG_LABEL
    if low < 0 or high > most:
        raise OutputError(f"this PNG holds labels 0 to {most:,} only; use .tif or .npy")
    announce_dropped(image, file_format, formats()[file_format].holds)
    if high <= 255 and not grey:
        indices = labels.astype(np.uint8)
        return encode_indexed(indices, label_colours(), image.metadata, "png", QUICK_LEVEL)
    if high <= 65535:
        return encode_png(replace(image, pixels=labels.astype(np.min_scalar_type(high))))
    digits = labels.astype("<u4", order="C").view(np.uint8).reshape(*labels.shape, 4)
    return encode_png(replace(image, pixels=digits[..., :3]))


def label_colours() -> Array:
    """All 256, so that every label map is 8 bits deep, which any tool reads as it is."""
    colours = [
        colorsys.hsv_to_rgb(label * _GOLDEN_RATIO % 1, 0.8 - label % 2 * 0.3, 255 - label % 3 * 45)
        for label in range(255)
    ]
    return np.array([(0, 0, 0), *colours]).astype(np.uint8)
