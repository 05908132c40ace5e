"""Label maps and ground-truth masks, in and out."""

import colorsys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from imgseg.io.colour import white_level
from imgseg.io.files import PathLike, Source, reading, write_files
from imgseg.io.formats import format_of, formats
from imgseg.io.image import Image, ImageLike, Metadata
from imgseg.io.indexed import encode_indexed
from imgseg.io.label_map import VOID as VOID
from imgseg.io.label_map import LabelMap
from imgseg.io.limits import Request
from imgseg.io.png import QUICK_LEVEL, encode_png
from imgseg.io.read import as_image, as_stored, decode, recognise
from imgseg.io.shapes.legend import Names, given_legend
from imgseg.io.shapes.recognition import READ_AS, is_json
from imgseg.io.shapes.sheet import Picture
from imgseg.io.write import announce_dropped, encode_image
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import LOSSLESS_FORMATS, MAX_PIXELS
from imgseg.runtime.errors import InputError, OutputError, check_choice
from imgseg.runtime.notices import notice

MAX_PNG_LABEL = 2**24 - 1
# The band of our own TIFFs. They declare nodata 0, but 0 reads back as it does from a PNG.
_OWN_BAND = ("imgseg labels",)
_GOLDEN_RATIO = 0.618034  # Steps of this size keep neighbouring labels' hues far apart.
_MOST_MASK_VALUES = 1 << 16  # More than smoothing makes: this is a fine segmentation.
_STRAY_SHARE = 0.1  # Of the pixels at boundaries. The slivers of an exact mask are fewer.


def read_labels(
    source: Source,
    *,
    frame: int | None = None,
    max_pixels: int = MAX_PIXELS,
    read_as: str | None = None,
    names: Names | None = None,
    class_key: str | None = None,
    image: ImageLike | None = None,
    image_name: PathLike | None = None,
) -> Array:
    """Read a label map or a mask from any tool as the numbers that it stores, or draw annotations.

    A palette image gives its indices, and a colour is R + 256 G + 65536 B.

    Parameters
    ----------
    source : path or bytes
        Any file that `read_image` takes, a MATLAB file, or JSON from labelme, COCO or GeoJSON.
    frame : int, optional
        Which picture of an animation or a stack, from 0. Such a file needs it.
    max_pixels : int
        A file whose header claims more is refused before it is decoded.
    read_as : {"classes", "objects"}, optional
        Whether annotations get the number of their class, as they do by default, or one each.
        "objects" also gives each piece of a mask of one value its own number.
    names : path, list of str or dict, optional
        The classes in order, from 1, or from 0 if the first is "background"; or their numbers by
        name. By default the names in all the folder's annotations are numbered in sorted order.
    class_key : str, optional
        The property of GeoJSON's features that holds their class, if it is none of the usual ones.
    image : array, Pillow image or Image, optional
        The picture that was annotated, from which GeoJSON takes its size and its place on the map.
    image_name : path, optional
        Which picture of a COCO file, if it has several.

    Returns
    -------
    ndarray of integers
        H×W, or T×H×W for the T segmentations of a BSDS `.mat` file. If pixels are NaN, nodata or
        under GDAL's mask, it is a masked array, and `agreement` leaves them out of a truth. What
        `write_labels` wrote is never masked.

    Examples
    --------
    >>> read_labels(b"P2 4 1 3  0 1 2 3")
    array([[0, 1, 2, 3]], dtype=uint8)
    >>> box = b'{"shapes": [{"label": "cat", "shape_type": "rectangle", "points": [[1,0], [3,1]]}]}'
    >>> read_labels(box, names=["dog", "cat"], image=np.zeros((1, 4)))
    array([[0, 2, 2, 0]], dtype=int32)
    """
    if read_as is not None:
        check_choice("`read_as`", read_as, READ_AS)
    legend = None if names is None else given_legend(names)
    name = None if image_name is None else str(image_name)
    picture = Picture(name, max_pixels=max_pixels, class_key=class_key)
    if image is not None:
        stored = as_stored(image)
        picture = picture._replace(size=stored.pixels.shape[:2], metadata=stored.metadata)
    with reading(source) as file:
        if is_json(file, source):
            from imgseg.io.shapes.maps import draw_annotations

            labels = draw_annotations(file, source, picture, legend, read_as).labels
        else:
            labels = _decode_labels(file, Request(frame, max_pixels, numbers=True), source)[0]
            if read_as != "objects":
                return labels
            labels = LabelMap(as_labels(labels)).parted().labels
    void = labels == VOID
    return np.ma.masked_array(np.where(void, 0, labels), void) if void.any() else labels


def read_label_map(source: Source, max_pixels: int = MAX_PIXELS) -> tuple[Array, Metadata]:
    """One H×W map, with `VOID` where it is missing, and its place on the map and pixel size."""
    with reading(source) as file:
        labels, metadata = _decode_labels(file, Request(None, max_pixels, numbers=True), source)
        return _only(as_labels(labels)), metadata.placement()


def read_mask(source: Source, max_pixels: int = MAX_PIXELS) -> Array:
    """H×W, true where the stored number is not 0, and the pixel is not transparent or missing."""
    request = Request(None, max_pixels, numbers=True)
    with reading(source) as file:
        if decode_masks := recognise(file).decode_masks:
            stored = shown = Image(_only(decode_masks(file, request)))
        else:
            stored = decode(file, request, source)
            shown = decode(file, Request(None, max_pixels), source)  # A palette has the opacity.
    marked: Array = np.any(stored.samples[..., : stored.bands], axis=2)
    return marked if shown.valid is None else marked & shown.valid


def _only(masks: Array) -> Array:
    if masks.ndim == 3 and len(masks) > 1:
        raise InputError(f"holds {len(masks)} segmentations; pass it as `truth` instead")
    return masks.reshape(masks.shape[-2:])


def read_truths(source: Source, max_pixels: int = MAX_PIXELS, voids: Sequence[bytes] = ()) -> Array:
    """Masks that people made, as T×H×W, with a notice if they look smoothed.

    The label is `VOID` where it is missing, and where the mask shows one of the RGB `voids`.
    """
    with reading(source) as file:
        stored, _ = _decode_labels(file, Request(None, max_pixels, numbers=True), source)
        if stored.ndim == 3:
            return as_labels(stored)
        shown = as_image(decode(file, Request(None, max_pixels), source)) if voids else None
    truth, void = np.ma.filled(stored, 0), np.ma.getmaskarray(stored)
    # A grey mask that an editor saved as RGB keeps its grey values, so that they can be ignored.
    if truth.max() <= MAX_PNG_LABEL and not (truth % np.int32(0x010101)).any():
        truth = truth // np.int32(0x010101)
    if strays := _count_strays(truth):
        notice(
            f"the truth has {strays:,} stray values, as JPEG or anti-aliasing leaves; "
            "each is scored as a region of its own"
        )
    if shown is not None:
        for colour in voids:
            wanted = np.frombuffer(colour, np.uint8) * (white_level(shown.samples.dtype) / 255)
            void = void | (shown.samples[..., : shown.bands] == wanted).all(axis=2)
    return as_labels(np.ma.masked_array(truth, void))[np.newaxis]


def _decode_labels(file: BinaryIO, request: Request, origin: Source) -> tuple[Array, Metadata]:
    if decode_masks := recognise(file).decode_masks:
        masks = decode_masks(file, request)
        return _whole(masks, np.isfinite(masks)), Metadata()
    image = decode(file, request, origin)
    colour = image.samples[..., : image.bands]
    if image.bands == 1:
        numbers = colour[..., 0]
    elif image.bands == 3 and colour.dtype in (np.uint8, np.uint16):
        base = 1 << 8 * colour.itemsize
        numbers = colour @ np.array([1, base, base * base], np.int64)
    else:
        raise InputError(f"has {image.bands} bands of {colour.dtype}; a mask is grey or RGB")
    nodata = None if image.metadata.band_names == _OWN_BAND else image.nodata
    labels = _whole(numbers, Image(colour, nodata=nodata, mask=image.mask).valid)
    return _with_opacity(labels, image.samples[..., -1]) if image.alpha else labels, image.metadata


def _whole(numbers: Array, present: Array | None) -> Array:
    """Integers, masked where they are not present. What is no integer there becomes `VOID`."""
    if present is None or present.all():
        return as_labels(numbers)
    if numbers.dtype.kind == "f":
        numbers = np.where(present | _is_whole(numbers), numbers, np.float64(VOID))
    return np.ma.masked_array(as_labels(numbers), ~present)


def _is_whole(floats: Array) -> Array:
    """Where they are integers that int64 holds."""
    whole: Array = (np.abs(floats) <= np.float64(-VOID)) & (floats == np.rint(floats))
    return whole


def _with_opacity(labels: Array, alpha: Array) -> Array:
    """Opaque colours keep their numbers, and all that is invisible is one label.

    That is its own number if it has just one, which nothing visible shares.
    """
    opacity = (alpha * 255 if alpha.dtype.kind == "f" else alpha).astype(np.int64)
    if (opacity == opacity[0, 0]).all():
        return labels
    numbers, invisible = np.ma.getdata(labels), opacity == 0
    fade = (opacity.max() - opacity) * max(int(numbers.max()) + 1, MAX_PNG_LABEL + 1)
    if np.array_equal(numbers == numbers.flat[invisible.argmax()], invisible):
        fade[invisible] = 0
    else:
        fade[invisible] -= numbers[invisible]
    return labels + fade if fade.any() else labels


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


def as_labels(labels: ArrayLike) -> Array:
    """An array of integers. Floats are accepted if they are whole. What is masked is `VOID`."""
    if isinstance(labels, list | tuple) and any(map(np.ma.is_masked, labels)):
        return np.stack([as_labels(each).astype(np.int64) for each in labels])
    if isinstance(labels, np.ma.MaskedArray) and np.ma.is_masked(labels):
        return np.where(labels.mask, np.int64(VOID), as_labels(labels.filled(0)).astype(np.int64))
    array = np.asarray(labels)
    if array.dtype.kind == "b":
        return array.astype(np.uint8)
    if array.dtype.kind == "f" and _is_whole(array).all():
        return array.astype(np.int64)
    if array.dtype.kind not in "ui":
        raise InputError(f"labels must be whole numbers, and these {array.dtype} values are not")
    return array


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
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_labels(f"{folder}/labels.png", [[0, 1, 2]], grey=True)
    ...     read_labels(f"{folder}/labels.png")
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
        named = replace(image.metadata, band_names=_OWN_BAND)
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
