"""Reading scribbles as a paint program saves them."""

import numpy as np

from imgseg.annotations.recognition import is_json
from imgseg.annotations.sheet import Picture
from imgseg.io.files import Source, reading
from imgseg.io.labels import VOID, as_labels, read_labels
from imgseg.io.limits import Request
from imgseg.io.read import decode, recognise
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import MAX_PIXELS
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice
from imgseg.segmentation.cutout.hints import DROP, KEEP

_GREY = 0x010101
_SIDES = {0xFFFFFF: KEEP, 0x00FF00: KEEP, 0x0000FF: DROP}  # Red is the lowest byte.
_AROUND = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)]
_MOSTLY = 0.95  # Of the pixels. More are marked where strokes were saved on white, or on the photo.
_LEAST_BLENDS = 4  # Fewer values than this may be classes that were drawn thin and touching.


def read_markers(
    source: Source, *, sides: bool = False, max_pixels: int = MAX_PIXELS, frame: int | None = None
) -> Array:
    """Read scribbles, for `markers`.

    What is transparent is unmarked, and so are the blends along the edge of a soft brush.

    Parameters
    ----------
    source : path or bytes
        A picture in a lossless format, or annotations.
    sides : bool
        Read them for `cutout`: green and white are 1, to keep, and red is 2, to drop.
    max_pixels : int
        A file whose header claims more is refused before it is decoded.
    frame : int, optional
        Which picture of an animation or a stack, from 0. Such a file needs it.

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
        if is_json(file, source):
            from imgseg.annotations.maps import draw_annotations

            picture = Picture(max_pixels=max_pixels, as_markers=True)
            return np.maximum(draw_annotations(file, source, picture, None, None).labels, 0)
        row = recognise(file)
        if row.title == "JPEG":
            raise InputError("JPEG blurs the classes of `markers`; save the scribbles as PNG")
        shown = None if row.decode_masks else decode(file, Request(frame, max_pixels), source)
    numbers = as_labels(read_labels(source, frame=frame, max_pixels=max_pixels)).astype(np.int64)
    numbers[numbers == VOID] = 0
    if shown is not None and shown.alpha:
        opacity = shown.samples[..., -1]
        # Labels count opacity above the colour's own bits, which a brush's pressure must not do.
        numbers %= 1 << 24
        painted = opacity > opacity.max() / 2
        if not painted.all() and not numbers[painted].all():
            notice("black in `markers` is 0, which marks nothing; scribble in another colour")
        numbers *= painted
    if shown is not None and shown.bands == 3 and not (numbers % _GREY).any():
        numbers //= _GREY
    elif shown is not None and shown.bands == 3 and sides:
        # The faint edge of a red brush has the lowest numbers, and must not pass for a side.
        numbers[numbers <= DROP] = 0
        numbers = np.select([numbers == colour for colour in _SIDES], [*_SIDES.values()], numbers)
    if not sides and np.count_nonzero(numbers) > _MOSTLY * numbers.size:
        notice(
            "`markers` marks nearly every pixel; if these are scribbles, save their layer alone, "
            "on black or transparency"
        )
    return _without_blends(numbers.reshape(numbers.shape[-2:]) if len(numbers) == 1 else numbers)


def _without_blends(numbers: Array) -> Array:
    """A blend is a value that only ever lies beside another, and is rare."""
    if numbers.ndim != 2:
        return numbers
    padded, (y, x) = np.pad(numbers, 1), np.nonzero(numbers)
    values = numbers[y, x]
    alone = np.ones(len(values), bool)
    for down, across in _AROUND:
        beside = padded[y + 1 + down, x + 1 + across]
        alone &= (beside == values) | (beside == 0)
    names, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    solid = np.bincount(places, alone, len(names)) > counts / 20
    if solid.any() and (blends := np.count_nonzero(~solid)) >= _LEAST_BLENDS:
        notice(
            f"{blends:,} values of `markers` are only the edges of a soft brush, and were ignored"
        )
        numbers[y, x] = values * solid[places]
    return numbers
