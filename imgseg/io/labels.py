"""Label maps and ground-truth masks, in and out."""

import colorsys
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from imgseg.io.colour import white_level
from imgseg.io.files import PathLike, Source, reading, write_files
from imgseg.io.formats import format_of
from imgseg.io.image import Image, Metadata
from imgseg.io.indexed import encode_indexed
from imgseg.io.limits import Request
from imgseg.io.png import QUICK_LEVEL, encode_png
from imgseg.io.read import decode, read_image
from imgseg.io.write import encode_image
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import LOSSLESS_FORMATS, MAX_PIXELS
from imgseg.runtime.errors import InputError, OutputError
from imgseg.runtime.notices import notice

MAX_PNG_LABEL = 2**24 - 1
VOID = -(2**62)  # No mask has this label of its own.
_GOLDEN_RATIO = 0.618034  # Steps of this size keep neighbouring labels' hues far apart.
_MOST_MASK_VALUES = 1 << 16  # More than smoothing makes: this is a fine segmentation.
_STRAY_SHARE = 0.1  # Of the pixels at boundaries. The slivers of an exact mask are fewer.


def read_labels(source: Source, *, frame: int | None = None, max_pixels: int = MAX_PIXELS) -> Array:
    """Read a label map or a mask from any tool, as H×W integers.

    A palette image gives its indices, and a colour is R + 256 G + 65536 B. A BSDS `.mat` file
    gives all its segmentations as T×H×W, which `agreement` takes as it is.
    """
    request = Request(frame, max_pixels)
    with reading(source) as file:
        is_matlab = file.read(6) == b"MATLAB"
        file.seek(0)
        if is_matlab:
            from imgseg.io.matlab import decode_matlab  # SciPy is slow to import.

            return as_labels(decode_matlab(file, request))
        return _labels_of(decode(file, request, indices=True))


def read_truths(source: Source, max_pixels: int = MAX_PIXELS, void: bytes | None = None) -> Array:
    """Masks that people made, as T×H×W, with a notice if they look smoothed.

    Where a mask shows the RGB colour `void`, however it is stored, its label is `VOID`.
    """
    truths = read_labels(source, max_pixels=max_pixels)
    if truths.ndim == 3:
        return truths
    # A grey mask that an editor saved as RGB keeps its grey values, for --ignore.
    if truths.max() <= MAX_PNG_LABEL and not (truths % np.int32(0x010101)).any():
        truths = truths // np.int32(0x010101)
    if strays := _count_strays(truths):
        notice(
            f"the truth has {strays:,} stray values, as JPEG or anti-aliasing leaves; "
            "each is scored as a region of its own"
        )
    if void is not None:
        shown = read_image(source, max_pixels=max_pixels)
        wanted = np.frombuffer(void, np.uint8) * (white_level(shown.samples.dtype) / 255)
        matches = (shown.samples[..., : shown.bands] == wanted).all(axis=2)
        truths = np.where(matches, np.int64(VOID), truths)
    return truths[np.newaxis]


def _count_strays(mask: Array) -> int:
    """How many values nowhere fill a 3×3 square, if they are many and line the boundaries."""
    across = (mask[:, :-2] == mask[:, 1:-1]) & (mask[:, 2:] == mask[:, 1:-1])
    down = (mask[:-2] == mask[1:-1]) & (mask[2:] == mask[1:-1])
    inside = across[:-2] & across[1:-1] & across[2:] & down[:, 1:-1]
    solid, borders = np.unique(mask[1:-1, 1:-1][inside]), mask[1:-1, 1:-1][~inside]
    stray_pixels = borders[~np.isin(borders, solid)]
    strays = len(np.unique(stray_pixels))
    widespread = stray_pixels.size > _STRAY_SHARE * borders.size
    return strays if widespread and 0 < len(solid) < strays < _MOST_MASK_VALUES else 0


def _labels_of(image: Image) -> Array:
    samples = image.samples
    if image.bands == 1:
        labels = as_labels(samples[..., 0])
    elif image.bands == 3 and samples.dtype in (np.uint8, np.uint16):
        base = 1 << 8 * samples.itemsize
        labels = samples[..., :3] @ np.array([1, base, base * base], np.int64)
    else:
        raise InputError(f"has {image.bands} bands of {samples.dtype}; a mask is grey or RGB")
    if image.alpha and (samples[..., -1] != samples[0, 0, -1]).any():
        # Opaque colours keep their numbers, and all that is invisible is one label.
        opacity = samples[..., -1].astype(np.int64)
        fade = (opacity.max() - opacity) * max(int(labels.max()) + 1, MAX_PNG_LABEL + 1)
        labels = np.where(opacity == 0, 0, labels) + fade
    return labels


def as_labels(labels: ArrayLike) -> Array:
    """An array of integers. Floats are accepted if they are whole."""
    array = np.asarray(labels)
    if array.dtype.kind == "b":
        return array.astype(np.uint8)
    if array.dtype.kind == "f" and np.isfinite(array).all() and (array == np.rint(array)).all():
        return array.astype(np.int64)
    if array.dtype.kind not in "ui":
        raise InputError(f"labels must be whole numbers, and these {array.dtype} values are not")
    return array


def write_labels(path: PathLike, labels: ArrayLike) -> None:
    """Write H×W labels as `.png`, `.tif` or `.npy`, so that `read_labels` gives them back.

    A PNG is indexed, with visible colours, up to label 255; 16-bit grey up to 65,535; and RGB
    with id = R + 256 G + 65536 B beyond.
    """
    target = Path(path)
    write_files({target: encode_labels(as_labels(labels), format_of(target), Metadata())})


def encode_labels(labels: Array, file_format: str, metadata: Metadata) -> bytes:
    if labels.ndim != 2 or labels.size == 0:
        raise InputError(f"a label map is H×W, but this is {labels.shape}")
    if file_format not in LOSSLESS_FORMATS:
        raise OutputError(f"labels cannot be written as .{file_format}; use .png, .tif or .npy")
    low, high = int(labels.min()), int(labels.max())
    placement = Metadata(dpi=metadata.dpi, geotags=metadata.geotags)
    if file_format == "tif" and low >= 0:
        labels = labels.astype(np.min_scalar_type(high))
    if file_format != "png":
        return encode_image(Image(labels, metadata=placement), file_format)
    if low < 0 or high > MAX_PNG_LABEL:
        raise OutputError(f"PNG holds labels 0 to {MAX_PNG_LABEL:,} only; use .tif or .npy")
    if high <= 255:
        return encode_indexed(labels.astype("u1"), _label_colours(), placement, "png", QUICK_LEVEL)
    if high <= 65535:
        return encode_png(Image(labels.astype(np.uint16), metadata=placement))
    digits = labels.astype("<u4", order="C").view(np.uint8).reshape(*labels.shape, 4)
    return encode_png(Image(digits[..., :3], metadata=placement))


def _label_colours() -> Array:
    """All 256, so that every label map is 8 bits deep, which any tool reads as it is."""
    colours = [
        colorsys.hsv_to_rgb(label * _GOLDEN_RATIO % 1, 0.8 - label % 2 * 0.3, 255 - label % 3 * 45)
        for label in range(255)
    ]
    return np.array([(0, 0, 0), *colours]).astype(np.uint8)
