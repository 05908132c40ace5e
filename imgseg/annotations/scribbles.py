"""Reading scribbles as a paint program saves them, with transparency and soft edges."""

from dataclasses import replace

import numpy as np

from imgseg.annotations.files import draw_annotations, holds_annotations, read_labels
from imgseg.annotations.model import DROP, KEEP, AnnotationRequest
from imgseg.core.image import Image
from imgseg.core.label_map import VOID, as_labels
from imgseg.io.colour import PACKED_GREY, packed_colours
from imgseg.io.decoding import MAX_PIXELS, ReadOptions
from imgseg.io.files import Source, reading
from imgseg.io.read import decode, recognise
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

_CUTOUT_COLOURS = {0xFFFFFF: KEEP, 0x00FF00: KEEP, 0x0000FF: DROP}  # Red is the lowest byte.
_NEIGHBOURHOOD = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)]
# If a larger share of the pixels is marked, the strokes were probably saved on white or the photo.
_MAX_MARKED_SHARE = 0.95
# If fewer values than this look like blends at a soft brush's edge, they may be real classes that
# were drawn thin and touching.
_MIN_BLENDS = 4


def read_markers(
    source: Source, *, sides: bool = False, max_pixels: int = MAX_PIXELS, frame: int | None = None
) -> Array:
    """Read painted scribbles as an array to pass as `markers`.

    Transparent pixels are unmarked, and so are the blended colours along the edge of a soft brush.

    Parameters
    ----------
    source : path or bytes
        A picture in a lossless format, or annotations.
    sides : bool
        Read them as hints for `cutout`: green and white become 1 (keep), and red becomes 2 (drop).
    max_pixels : int
        A file whose header claims more is refused before it is decoded.
    frame : int, optional
        The frame to read, counted from 0. It is required for an animation or a stack.

    Returns
    -------
    ndarray of integers, H×W
        Class numbers as `read_labels` gives them, with 0 where nothing is marked. Scribbles all in
        grey give their grey values, even if they were saved as RGB.

    Examples
    --------
    >>> read_markers(b"P3 3 1 255  0 0 0  1 1 1  2 2 2")
    array([[0, 1, 2]])
    """
    with reading(source) as file:
        if holds_annotations(file, source):
            request = AnnotationRequest(max_pixels=max_pixels, as_markers=True, frame=frame)
            return np.maximum(draw_annotations(file, source, request, None, None).labels, 0)
        file_format = recognise(file)
        if file_format.title == "JPEG":
            raise InputError("JPEG blurs the classes of `markers`; save the scribbles as PNG")
        options = ReadOptions(frame, max_pixels)
        shown = None if file_format.decode_masks else decode(file, options, source)
    numbers = as_labels(read_labels(source, frame=frame, max_pixels=max_pixels)).astype(np.int64)
    numbers[numbers == VOID] = 0
    if shown is not None:
        numbers = _painted_classes(numbers, shown, sides)
    if not sides and np.count_nonzero(numbers) > _MAX_MARKED_SHARE * numbers.size:
        notice(
            "`markers` marks nearly every pixel; if these are scribbles, save their layer alone, "
            "on black or transparency"
        )
    return _without_blends(numbers.reshape(numbers.shape[-2:]) if len(numbers) == 1 else numbers)


def _painted_classes(numbers: Array, shown: Image, sides: bool) -> Array:
    """Turn the labels of a painted picture into classes, in view of its colours and opacity.

    `numbers` are as `read_labels` gives them, and `shown` is the same file as a viewer shows it.
    """
    if shown.bands == 3 and shown.dtype == np.uint16:  # A colour is one class at either depth.
        shown = replace(shown, pixels=np.rint(shown.samples / 257).astype(np.uint8))
        numbers = np.where(numbers != 0, packed_colours(shown.samples[..., :3]), np.int64(0))
    if shown.alpha:
        # `read_labels` encodes opacity above the 24 bits of colour. Those bits are dropped, so that
        # a brush's pressure does not make new classes.
        numbers %= 1 << 24
        painted = _is_painted(shown)
        if not painted.all() and not numbers[painted].all():
            notice("black in `markers` is 0, which marks nothing; scribble in another colour")
        numbers *= painted
    if shown.bands != 3:
        return numbers
    if not (numbers % PACKED_GREY).any():
        return numbers // PACKED_GREY
    return _keep_or_drop(numbers, shown) if sides else numbers


def _is_painted(shown: Image) -> Array:
    """Return a mask of the pixels that have more than half of the picture's highest opacity."""
    opacity = shown.samples[..., -1]
    painted: Array = opacity > opacity.max() / 2
    return painted


def _keep_or_drop(numbers: Array, shown: Image) -> Array:
    """Turn the green, white and red of a colour picture into `KEEP` and `DROP`.

    `numbers` are its labels: packed colours, or the indices of a palette image. A palette image
    that shows none of those colours keeps its indices.
    """
    colours = packed_colours(shown.samples[..., :3]).astype(np.int64)
    if shown.alpha:
        colours *= _is_painted(shown)
    if (numbers != colours).any():
        if not np.isin(colours, list(_CUTOUT_COLOURS)).any():
            return numbers
        numbers = colours
    # The faint edge of a red brush has the lowest numbers, which must not be read as keep or drop.
    numbers[numbers <= DROP] = 0
    matches = [numbers == colour for colour in _CUTOUT_COLOURS]
    return np.select(matches, list(_CUTOUT_COLOURS.values()), numbers)


def _without_blends(numbers: Array) -> Array:
    """Unmark the values that a soft brush leaves along the edges of its strokes.

    A value is taken to be such a blend if nearly all of its pixels touch another marked value.
    """
    if numbers.ndim != 2:
        return numbers
    padded, (y, x) = np.pad(numbers, 1), np.nonzero(numbers)
    values = numbers[y, x]
    alone = np.ones(len(values), bool)
    for down, across in _NEIGHBOURHOOD:
        beside = padded[y + 1 + down, x + 1 + across]
        alone &= (beside == values) | (beside == 0)
    distinct, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    solid = np.bincount(inverse, alone, len(distinct)) > counts / 20
    if solid.any() and (blends := np.count_nonzero(~solid)) >= _MIN_BLENDS:
        notice(
            f"{blends:,} values of `markers` are only the edges of a soft brush, and were ignored"
        )
        numbers[y, x] = values * solid[inverse]
    return numbers
