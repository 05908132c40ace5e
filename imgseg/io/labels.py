"""Reading label maps, masks and truths from any tool, as the numbers that they store."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from imgseg.annotations.legend import Names, given_legend
from imgseg.annotations.recognition import READ_AS, is_json
from imgseg.annotations.sheet import Picture
from imgseg.core.image import Image, ImageLike, Metadata
from imgseg.core.label_map import VOID as VOID
from imgseg.core.label_map import LabelMap, is_void, is_whole
from imgseg.core.label_map import as_labels as as_labels
from imgseg.io.colour import white_level
from imgseg.io.files import PathLike, Source, reading
from imgseg.io.label_writing import MAX_PNG_LABEL, OWN_BAND
from imgseg.io.label_writing import encode_labels as encode_labels
from imgseg.io.label_writing import label_colours as label_colours
from imgseg.io.label_writing import natural_label_format as natural_label_format
from imgseg.io.limits import Request, SeveralFramesError
from imgseg.io.read import as_image, as_stored, decode, recognise
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import MAX_PIXELS
from imgseg.runtime.errors import InputError, check_choice
from imgseg.runtime.notices import notice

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
            from imgseg.annotations.maps import draw_annotations

            labels = draw_annotations(file, source, picture, legend, read_as).labels
        else:
            labels = _decode_labels(file, Request(frame, max_pixels, numbers=True), source)[0]
            if read_as != "objects":
                return labels
            labels = LabelMap(as_labels(labels)).parted().labels
    void = is_void(labels)
    return np.ma.masked_array(np.where(void, 0, labels), void) if void.any() else labels


def has_frames(source: Source, max_pixels: int = MAX_PIXELS) -> bool:
    """Whether the file is a stack or an animation, of which one frame has to be picked."""
    with reading(source) as file:
        if is_json(file, source) or recognise(file).decode_masks:
            return False
        try:
            decode(file, Request(None, max_pixels, numbers=True), source)
        except SeveralFramesError:
            return True
    return False


def read_label_map(
    source: Source, max_pixels: int = MAX_PIXELS, frame: int | None = None
) -> tuple[Array, Metadata]:
    """One H×W map, with `VOID` where it is missing, and its place on the map and pixel size."""
    with reading(source) as file:
        labels, metadata = _decode_labels(file, Request(frame, max_pixels, numbers=True), source)
        return _only(as_labels(labels)), metadata.placement()


def read_mask(source: Source, max_pixels: int = MAX_PIXELS, frame: int | None = None) -> Array:
    """H×W, true where the stored number is not 0, and the pixel is not transparent or missing."""
    request = Request(frame, max_pixels, numbers=True)
    with reading(source) as file:
        if decode_masks := recognise(file).decode_masks:
            stored = shown = Image(_only(decode_masks(file, request)))
        else:
            stored = decode(file, request, source)
            shown = decode(file, Request(frame, max_pixels), source)  # A palette has the opacity.
    marked: Array = np.any(stored.samples[..., : stored.bands], axis=2)
    return marked if shown.valid is None else marked & shown.valid


def _only(masks: Array) -> Array:
    if masks.ndim == 3 and len(masks) > 1:
        raise InputError(f"holds {len(masks)} segmentations; pass it as `truth` instead")
    return masks.reshape(masks.shape[-2:])


def read_truths(
    source: Source,
    max_pixels: int = MAX_PIXELS,
    voids: Sequence[bytes] = (),
    frame: int | None = None,
) -> Array:
    """Masks that people made, as T×H×W, with a notice if they look smoothed.

    The label is `VOID` where it is missing, and where the mask shows one of the RGB `voids`.
    """
    with reading(source) as file:
        stored, _ = _decode_labels(file, Request(frame, max_pixels, numbers=True), source)
        if stored.ndim == 3:
            return as_labels(stored)
        shown = as_image(decode(file, Request(frame, max_pixels), source)) if voids else None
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
        raise InputError(f"is a {image.bands}-band image of {colour.dtype}; a mask is grey or RGB")
    nodata = None if image.metadata.band_names == OWN_BAND else image.nodata
    labels = _whole(numbers, Image(colour, nodata=nodata, mask=image.mask).valid)
    return _with_opacity(labels, image.samples[..., -1]) if image.alpha else labels, image.metadata


def _whole(numbers: Array, present: Array | None) -> Array:
    """Integers, masked where they are not present. What is no integer there becomes `VOID`."""
    if present is None or present.all():
        return as_labels(numbers)
    if numbers.dtype.kind == "f":
        usable = present | is_whole(numbers)
        numbers = np.where(usable, as_labels(np.where(usable, numbers, 0)), np.int64(VOID))
    return np.ma.masked_array(as_labels(numbers), ~present)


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
