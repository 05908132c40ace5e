"""Reading a file, an array or a Pillow image as an image, a stack or an animation.

A file's decoder is chosen from its content, and never from its name.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import PIL.Image

from imgseg.core.animation import Animation, Frame
from imgseg.core.image import Image, ImageLike, from_array
from imgseg.core.stack import Stack
from imgseg.io.colour import look_up_colours, to_srgb
from imgseg.io.decoding import MAX_PIXELS, ReadOptions, SeveralFramesError
from imgseg.io.files import Source, is_source, read_bytes, reading
from imgseg.io.formats import FORMATS, SIGNATURE_BYTES, FileFormat
from imgseg.io.geo.sidecars import with_sidecars
from imgseg.io.orientation import upright
from imgseg.io.pillow import from_pillow, pillow_animation
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

_FLOAT_RANGE = 1e-100, 1e100  # Outside this range, sums of squares underflow or overflow.

for _library in ("imagecodecs", "tifffile"):  # Without a handler, their warnings reach stderr.
    logging.getLogger(_library).addHandler(logging.NullHandler())


def read_image(
    source: Source, *, frame: int | None = None, max_pixels: int = MAX_PIXELS, stored: bool = False
) -> Image:
    """Read an image file upright and at its full bit depth, with its metadata.

    Parameters
    ----------
    source : path or bytes
        The format is recognised from the content. A world file beside a path is read too.
    frame : int, optional
        The frame to read, counted from 0. It is required for an animation or a stack.
    max_pixels : int
        A file whose header claims more is refused before it is decoded.
    stored : bool
        Do not convert CMYK, or a TIFF's class numbers with their colour table, to RGB. This suits
        an image that is passed on to `encode_qtd` or `write_image`.

    Returns
    -------
    Image
        `np.asarray` gives its pixels. Its `metadata` has `transform`, `crs` and `pixel_size`.

    Examples
    --------
    >>> np.asarray(read_image(b"P2 3 1 255  0 128 255"))
    array([[  0, 128, 255]], dtype=uint8)
    """
    image = read_stored(source, ReadOptions(frame, max_pixels))
    return image if stored else as_image(image)


def read_stack(source: Source, *, max_pixels: int = MAX_PIXELS) -> Stack:
    """Read every frame of a TIFF or a .qtd file, as stored. A plain image is a stack of one.

    Parameters
    ----------
    source : path or bytes
    max_pixels : int
        A file whose header claims more in one frame, or over 20 times as many in all, is refused.

    Returns
    -------
    Stack
        It has `frames` and `axes`. `encode_qtd` and `write_image` take it.

    Examples
    --------
    >>> import imgseg
    >>> read_stack(imgseg.encode_qtd(Stack(np.ones((3, 4, 5)), [("Z", 3, 0.5, "µm")]))).axes
    (Axis(name='Z', length=3, spacing=0.5, unit='µm'),)
    """
    picture = read_whole(source, ReadOptions(None, max_pixels))
    return picture if isinstance(picture, Stack) else Stack([picture])


def read_whole(source: Source, options: ReadOptions, origin: Source | None = None) -> Image | Stack:
    """Read a file as an image or, unless `options` picks a frame, as the stack that it holds.

    The colours stay as stored, and `origin` is as for `read_stored`.
    """
    with reading(source) as file:
        reader = recognise(file).decode_stack
        stack = reader(file, options) if reader and options.frame is None else None
        if stack is None:
            return decode(file, options, origin or source)
        first = with_sidecars(stack.frames[0], origin or source, options)
        return Stack([first, *stack.frames[1:]], stack.axes)


def read_stored(source: Source, options: ReadOptions, origin: Source | None = None) -> Image:
    """Read an image upright, without converting its colours.

    If `source` is bytes, `origin` may give the path they came from, to find its sidecar files.
    """
    with reading(source) as file:
        return decode(file, options, origin or source)


def decode(file: BinaryIO, options: ReadOptions, origin: Source = b"") -> Image:
    """Decode an open file to an upright image, with the sidecar files beside the path `origin`."""
    row = recognise(file)
    if row.decode is None:
        raise InputError(f"a {row.title} file holds masks, not a picture; use it as a truth")
    image, orientation = row.decode(file, options)
    return upright(with_sidecars(image, origin, options), orientation)


def read_animation(data: bytes, options: ReadOptions) -> Animation | None:
    """Open a file's bytes as an animation. Return None for a still, or if a frame is picked."""
    with reading(data) as file:
        reader = recognise(file).read_animation
        animation = reader(data, options) if reader and options.frame is None else None
    if animation is None:
        return None
    options.check_total_size(animation.width, animation.height, animation.count)

    def iter_frames() -> Iterator[Frame]:
        with reading(data):  # Damage may only come to light in a later frame.
            yield from animation.iter_frames()

    return replace(animation, iter_frames=iter_frames)


def recognise(file: BinaryIO) -> FileFormat:
    """Identify a file's format from its first bytes, and rewind the file."""
    file.seek(0)
    start = file.read(SIGNATURE_BYTES)
    file.seek(0)
    for row in FORMATS.values():
        if re.match(row.signature, start, re.DOTALL):
            return row
    if not start:
        raise InputError("the file is empty; get a complete copy")
    *titles, last = (row.title for row in FORMATS.values() if row.decode)
    raise InputError(f"not an image that imgseg reads; use {', '.join(titles)} or {last}")


def as_animation(image: object) -> Animation | None:
    """Return a caller's input as an animation, or None if it is not one.

    It accepts an animated file's path or bytes, or an animated Pillow image at its first frame.
    """
    if isinstance(image, PIL.Image.Image):
        animation = pillow_animation(image) if image.tell() == 0 else None
        if animation:
            ReadOptions().check_total_size(animation.width, animation.height, animation.count)
        return animation
    return read_animation(read_bytes(image), ReadOptions()) if is_source(image) else None


@contextmanager
def remedy_for_frames(reader: str) -> Iterator[None]:
    """Say which function takes `frame`, in any error from the block that asks for a frame.

    This is for public functions that accept a path but have no such argument themselves.
    """
    try:
        yield
    except InputError as error:
        if isinstance(error.__cause__, SeveralFramesError):
            raise InputError(f"{error} in {reader}") from error
        raise


def as_whole(image: ImageLike) -> Image | Stack:
    """Convert a caller's file, array or image to an `Image` or a `Stack`, in its stored colours."""
    if is_source(image):
        with remedy_for_frames("imgseg.read_image"):
            return read_whole(image, ReadOptions())
    return image if isinstance(image, Stack) else as_stored(image)


def as_stored(image: ImageLike) -> Image:
    """Convert a caller's file, array or Pillow image to an `Image`, keeping its stored colours."""
    if isinstance(image, Image):
        return image
    if isinstance(image, Stack):
        raise InputError("expected an image, not a stack; pass one of its `frames`")
    if isinstance(image, PIL.Image.Image):
        if getattr(image, "is_animated", False) and image.format != "MPO":
            notice(f"only frame {image.tell()} of this {image.format}'s frames is used")
        return upright(*from_pillow(image))
    if is_source(image):
        with remedy_for_frames("imgseg.read_image"):
            return read_stored(image, ReadOptions())
    if np.ma.is_masked(image):
        raise InputError(
            "the mask of a masked array is not read; pass array.astype(float).filled(np.nan)"
        )
    return from_array(np.asarray(image))


def as_image(image: ImageLike) -> Image:
    """Convert a caller's input to an `Image`, turning CMYK and colour tables into RGB."""
    stored = look_up_colours(as_stored(image))
    if stored.samples.dtype == np.float64:
        _check_magnitude(stored)
    return to_srgb(stored) if stored.cmyk else stored


def _check_magnitude(image: Image) -> None:
    """Refuse float64 samples that are too large or too small to be squared and summed."""
    kept = True if image.valid is None else image.valid[..., np.newaxis]
    size = max(image.samples.max(initial=0, where=kept), -image.samples.min(initial=0, where=kept))
    if size and not _FLOAT_RANGE[0] <= size <= _FLOAT_RANGE[1]:
        raise InputError(f"samples as extreme as {size:.3g} cannot be measured; rescale them")
