"""Reading and writing label maps, masks and ground truths that are stored as images.

Files from any tool are read as the numbers that they store, and files are written so that any tool
reads the same numbers back. Annotations in JSON are rasterised by `imgseg.annotations`.
"""

import colorsys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from numpy.typing import ArrayLike

from imgseg.core.image import Image, ImageLike
from imgseg.core.label_map import VOID, as_labels, is_whole
from imgseg.core.metadata import Metadata
from imgseg.core.stack import Stack, frames_of
from imgseg.io.colour import PACKED_GREY, white_level
from imgseg.io.decoding import MAX_PIXELS, ReadOptions
from imgseg.io.files import PathLike, Source, is_source, reading, write_files
from imgseg.io.formats import FORMATS, LOSSLESS_FORMATS, format_of
from imgseg.io.png.writing import QUICK_LEVEL, encode_indexed, encode_png
from imgseg.io.read import as_image, as_whole, decode, recognise, remedy_for_frames
from imgseg.io.write import announce_dropped, encode_image
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, OutputError
from imgseg.runtime.notices import notice

MAX_PNG_LABEL = 2**24 - 1  # The highest label that fits in 8-bit RGB.
# This band name marks the label TIFFs that imgseg writes. They declare nodata 0 for GIS programs,
# but their 0 is read back as background rather than as missing, as it is from a PNG.
_OWN_BAND = ("imgseg labels",)
_GOLDEN_RATIO = 0.618034  # Steps of this size keep neighbouring labels' hues far apart.
# A mask with this many stray values (see `_count_stray_values`) is taken to be a fine
# segmentation, and not a smoothed mask.
_MAX_STRAY_VALUES = 1 << 16
# A mask looks smoothed if stray values fill more than this fraction of its boundary pixels.
_STRAY_SHARE = 0.1


def read_label_map(
    source: Source, max_pixels: int = MAX_PIXELS, frame: int | None = None
) -> tuple[Array, Metadata]:
    """Read one H×W label map, and its georeferencing and pixel size. Missing pixels are `VOID`."""
    with reading(source) as file:
        labels, metadata = decode_labels(file, ReadOptions(frame, max_pixels, numbers=True), source)
        return _single_map(as_labels(labels)), metadata.placement()


def read_mask(source: Source, max_pixels: int = MAX_PIXELS, frame: int | None = None) -> Array:
    """Read an H×W mask that is true where a pixel is not 0, not transparent and not missing."""
    options = ReadOptions(frame, max_pixels, numbers=True)
    with reading(source) as file:
        if decode_masks := recognise(file).decode_masks:
            stored = shown = Image(_single_map(decode_masks(file, options)))
        else:
            stored = decode(file, options, source)
            # The file is decoded again as a viewer shows it, to apply a palette's transparency.
            shown = decode(file, ReadOptions(frame, max_pixels), source)
    marked: Array = np.any(stored.samples[..., : stored.bands], axis=2)
    return marked if shown.valid is None else marked & shown.valid


def as_label_array(labels: ArrayLike | Source) -> Array:
    """Convert a caller's label map, which may be a file, to an array of integers."""
    if not is_source(labels):
        return as_labels(cast(ArrayLike, labels))
    with remedy_for_frames("imgseg.read_labels"):
        return read_label_map(labels)[0]


def as_mask(mask: ArrayLike | Source) -> Array:
    """Convert a caller's mask, which may be a file, to booleans. Missing pixels are false."""
    if not is_source(mask):
        return np.asarray(np.nan_to_num(np.ma.filled(cast(ArrayLike, mask), 0)) != 0)
    with remedy_for_frames("imgseg.read_labels"):
        return read_mask(mask)


def _single_map(masks: Array) -> Array:
    """Return the one H×W map in `masks`, or raise an error if the file holds several."""
    if masks.ndim == 3 and len(masks) > 1:
        raise InputError(f"holds {len(masks)} segmentations; pass it as `truth` instead")
    return masks.reshape(masks.shape[-2:])


def read_truths(
    source: Source,
    max_pixels: int = MAX_PIXELS,
    voids: Sequence[bytes] = (),
    frame: int | None = None,
) -> Array:
    """Read a ground truth as T×H×W labels, with one map for each annotator.

    Pixels that are missing, or that show one of the RGB colours in `voids`, are `VOID`. A notice is
    given if the mask seems to have been blurred by JPEG or anti-aliasing.
    """
    with reading(source) as file:
        stored, _ = decode_labels(file, ReadOptions(frame, max_pixels, numbers=True), source)
        if stored.ndim == 3:
            return as_labels(stored)
        shown = as_image(decode(file, ReadOptions(frame, max_pixels), source)) if voids else None
    truth, void = np.ma.filled(stored, 0), np.ma.getmaskarray(stored)
    # A grey mask that an editor saved as RGB keeps its grey values, so that they can be ignored.
    if truth.max() <= MAX_PNG_LABEL and not (truth % np.int32(PACKED_GREY)).any():
        truth = truth // np.int32(PACKED_GREY)
    if strays := _count_stray_values(truth):
        notice(
            f"the truth has {strays:,} stray values, probably from JPEG or anti-aliasing; "
            "each is scored as a region of its own"
        )
    if shown is not None:
        for colour in voids:
            wanted = np.frombuffer(colour, np.uint8) * (white_level(shown.samples.dtype) / 255)
            void = void | (shown.samples[..., : shown.bands] == wanted).all(axis=2)
    return as_labels(np.ma.masked_array(truth, void))[np.newaxis]


def decode_labels(file: BinaryIO, options: ReadOptions, origin: Source) -> tuple[Array, Metadata]:
    """Decode the numbers that a label file stores, as an array masked where they are missing.

    A palette image gives its indices, and an 8-bit colour gives R + 256 G + 65536 B.
    """
    if decode_masks := recognise(file).decode_masks:
        masks = decode_masks(file, options)
        return _masked_integers(masks, np.isfinite(masks)), Metadata()
    image = decode(file, options, origin)
    return labels_of_image(image), image.metadata


def labels_of_image(image: Image) -> Array:
    """Return the numbers that a decoded label file stores, masked where they are missing."""
    colour = image.samples[..., : image.bands]
    if image.bands == 1:
        numbers = colour[..., 0]
    elif image.bands == 3 and colour.dtype in (np.uint8, np.uint16):
        base = 1 << 8 * colour.itemsize
        numbers = colour @ np.array([1, base, base * base], np.int64)
    else:
        raise InputError(f"is a {image.bands}-band image of {colour.dtype}; a mask is grey or RGB")
    nodata = None if image.metadata.band_names == _OWN_BAND else image.nodata
    labels = _masked_integers(numbers, Image(colour, nodata=nodata, mask=image.mask).valid)
    return _with_opacity(labels, image.samples[..., -1]) if image.alpha else labels


def _masked_integers(numbers: Array, present: Array | None) -> Array:
    """Convert samples to integers, masked where `present` is false. A masked NaN becomes `VOID`."""
    if present is None or present.all():
        return as_labels(numbers)
    if numbers.dtype.kind == "f":
        usable = present | is_whole(numbers)
        numbers = np.where(usable, as_labels(np.where(usable, numbers, 0)), np.int64(VOID))
    return np.ma.masked_array(as_labels(numbers), ~present)


def _with_opacity(labels: Array, alpha: Array) -> Array:
    """Make labels that differ only in opacity distinct, leaving the most opaque ones unchanged.

    All fully transparent pixels become one label. They keep their stored number if they all have
    the same one and no visible pixel shares it.
    """
    opacity = (alpha * 255 if alpha.dtype.kind == "f" else alpha).astype(np.int64)
    if (opacity == opacity[0, 0]).all():
        return labels
    numbers, invisible = np.ma.getdata(labels), opacity == 0
    # Each step of opacity is worth more than any label, so no two combinations get the same sum.
    offsets = (opacity.max() - opacity) * max(int(numbers.max()) + 1, MAX_PNG_LABEL + 1)
    if np.array_equal(numbers == numbers.flat[invisible.argmax()], invisible):
        offsets[invisible] = 0
    else:
        offsets[invisible] -= numbers[invisible]
    return labels + offsets if offsets.any() else labels


def _count_stray_values(mask: Array) -> int:
    """Count the values that smoothing seems to have left along a mask's boundaries.

    A value is stray if it nowhere fills a 3×3 square. The count is 0 unless such values outnumber
    the others and cover much of the boundaries.
    """
    across = (mask[:, :-2] == mask[:, 1:-1]) & (mask[:, 2:] == mask[:, 1:-1])
    down = (mask[:-2] == mask[1:-1]) & (mask[2:] == mask[1:-1])
    inside = across[:-2] & across[1:-1] & across[2:] & down[:, 1:-1]
    solid, borders = np.unique(mask[1:-1, 1:-1][inside]), mask[1:-1, 1:-1][~inside]
    stray_pixels = borders[~np.isin(borders, solid)]
    strays = len(np.unique(stray_pixels))
    widespread = stray_pixels.size > _STRAY_SHARE * borders.size
    return strays if widespread and 0 < len(solid) < strays < _MAX_STRAY_VALUES else 0


def write_labels(
    path: PathLike, labels: ArrayLike, *, grey: bool = False, image: ImageLike | None = None
) -> None:
    """Write a label map, so that `read_labels` gives it back.

    Parameters
    ----------
    path : path
        A `.png` is indexed, with visible colours, up to label 255; 16-bit grey up to 65,535; and
        RGB with id = R + 256 G + 65536 B beyond. A `.tif` declares nodata 0. `.npy` is the array.
    labels : Segmentation, path or H×W array of integers
        The mask of a masked array is ignored, so the numbers under it are written too.
    grey : bool
        Write a PNG as plain grey. It looks black, but OpenCV and scikit-image load it as numbers,
        where they would load an indexed PNG as colours.
    image : Image, optional
        The picture that was labelled. A `.tif` takes its georeferencing and its pixel size.
        If it is a stack, `labels` has a map for each frame, and the `.tif` takes its axes too.

    Examples
    --------
    >>> import tempfile, imgseg
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_labels(f"{folder}/labels.png", [[0, 1, 2]], grey=True)
    ...     imgseg.read_labels(f"{folder}/labels.png")
    array([[0, 1, 2]], dtype=uint8)
    """
    target, metadata = Path(path), Metadata()
    numbers = as_label_array(labels if is_source(labels) else np.asarray(labels))
    if image is not None:
        picture = as_whole(image)
        first = frames_of(picture)[0]
        shape, metadata = first.shape[:2], first.metadata
        if isinstance(picture, Stack):
            shape = len(picture.frames), *shape
        if numbers.shape != shape:
            raise InputError(f"`labels` has the shape {numbers.shape}, but `image` has {shape}")
        if isinstance(picture, Stack):
            frames = (tiff_labels(each, metadata) for each in _narrowed(numbers))
            write_files({target: encode_image(Stack(frames, picture.axes), format_of(target))})
            return
    write_files({target: encode_labels(numbers, format_of(target), metadata, grey=grey)})


def _narrowed(labels: Array) -> Array:
    """Convert labels to the smallest unsigned type that holds them, unless any is negative."""
    return labels.astype(np.min_scalar_type(int(labels.max()))) if labels.min() >= 0 else labels


def tiff_labels(labels: Array, metadata: Metadata) -> Image:
    """Return labels as the image that a label TIFF holds."""
    return Image(labels, nodata=0, metadata=replace(metadata.placement(), band_names=_OWN_BAND))


def natural_label_format(highest: int, metadata: Metadata) -> str:
    """Return "png", or "tif" if only TIFF can hold the labels, georeferencing or pixel size."""
    return "tif" if highest > MAX_PNG_LABEL or metadata.geotags or metadata.calibration else "png"


def encode_labels(
    labels: Array, file_format: str, metadata: Metadata, *, grey: bool = False
) -> bytes:
    """Return the bytes of a label map's file. `metadata` is that of the image that was labelled."""
    if labels.ndim != 2 or labels.size == 0:
        raise InputError(f"a label map is H×W, but this is {labels.shape}")
    if file_format not in LOSSLESS_FORMATS:
        raise OutputError(f"labels cannot be written as .{file_format}; use .png, .tif or .npy")
    if file_format == "tif":
        return encode_image(tiff_labels(_narrowed(labels), metadata), file_format)
    image = Image(labels, metadata=metadata.placement())
    if file_format != "png":
        return encode_image(image, file_format)
    low, high = int(labels.min()), int(labels.max())
    limit = 65535 if grey else MAX_PNG_LABEL
    if low < 0 or high > limit:
        raise OutputError(f"this PNG holds labels 0 to {limit:,} only; use .tif or .npy")
    announce_dropped(image, file_format, FORMATS[file_format].holds)
    if high <= 255 and not grey:
        indices = labels.astype(np.uint8)
        return encode_indexed(indices, label_colours(), image.metadata, "png", QUICK_LEVEL)
    if high <= 65535:
        return encode_png(replace(image, pixels=labels.astype(np.min_scalar_type(high))))
    digits = labels.astype("<u4", order="C").view(np.uint8).reshape(*labels.shape, 4)
    return encode_png(replace(image, pixels=digits[..., :3]))


def label_colours() -> Array:
    """Return the 256×3 palette of label PNGs: black for 0, and contrasting colours for the rest.

    The whole palette is always written, so that the PNG has 8 bits per pixel, which any tool reads
    unchanged.
    """
    colours = [
        colorsys.hsv_to_rgb(label * _GOLDEN_RATIO % 1, 0.8 - label % 2 * 0.3, 255 - label % 3 * 45)
        for label in range(255)
    ]
    return np.array([(0, 0, 0), *colours]).astype(np.uint8)
