"""Any file or array to an `Image`. This is the one place that chooses a decoder."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import PIL.Image

from imgseg.core.animation import Clip, Screen, pillow_clip
from imgseg.core.image import Image, ImageLike
from imgseg.core.stack import Stack
from imgseg.io.colour import look_up_colours, to_srgb
from imgseg.io.files import Source, reading
from imgseg.io.formats import SIGNATURE_BYTES, Format, formats
from imgseg.io.limits import Request
from imgseg.io.npy import from_array
from imgseg.io.orientation import upright
from imgseg.io.pillow import from_pillow
from imgseg.io.sidecars import with_sidecars
from imgseg.runtime.defaults import MAX_PIXELS
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

_FLOAT_SIZES = 1e-100, 1e100  # Beyond these, sums of squares vanish or overflow.

for _library in ("imagecodecs", "tifffile"):  # Without a handler, their warnings reach stderr.
    logging.getLogger(_library).addHandler(logging.NullHandler())
formats()  # Now, since a fork during an import in another thread would leave the child waiting.


def read_image(
    source: Source, *, frame: int | None = None, max_pixels: int = MAX_PIXELS, stored: bool = False
) -> Image:
    """Read an image: upright, at full depth, and with what makes its samples mean something.

    Parameters
    ----------
    source : path or bytes
        The content chooses the decoder, not the name. A world file beside a path is read too.
    frame : int, optional
        Which picture of an animation or a stack, from 0. Such a file needs it.
    max_pixels : int
        A file whose header claims more is refused before it is decoded.
    stored : bool
        Keep CMYK as inks, and a TIFF's class numbers as numbers with their colour table, for
        `encode_qtd` or `write_image`. Otherwise both become RGB.

    Returns
    -------
    Image
        `np.asarray` gives its pixels. Its `metadata` has `transform`, `crs` and `pixel_size`.

    Examples
    --------
    >>> np.asarray(read_image(b"P2 3 1 255  0 128 255"))
    array([[  0, 128, 255]], dtype=uint8)
    """
    image = read_stored(source, Request(frame, max_pixels))
    return image if stored else as_image(image)


def read_stack(source: Source, *, max_pixels: int = MAX_PIXELS) -> Stack:
    """Read every frame of a TIFF or a .qtd file, as stored. A plain image is a stack of one.

    Parameters
    ----------
    source : path or bytes
    max_pixels : int
        A file whose header claims more in a frame, or far more in all, is refused.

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
    picture = read_whole(source, Request(None, max_pixels))
    return picture if isinstance(picture, Stack) else Stack([picture])


def read_whole(source: Source, request: Request, origin: Source | None = None) -> Image | Stack:
    """As `read_stored`, but a stack of which `request` picks no frame comes whole."""
    with reading(source) as file:
        reader = recognise(file).decode_stack
        stack = reader(file, request) if reader and request.frame is None else None
        if stack is None:
            return decode(file, request, origin or source)
        first = with_sidecars(stack.frames[0], origin or source, request)
        return Stack([first, *stack.frames[1:]], stack.axes)


def read_stored(source: Source, request: Request, origin: Source | None = None) -> Image:
    """Read an image upright, with no colour conversion. `origin` is where bytes were read from."""
    with reading(source) as file:
        return decode(file, request, origin or source)


def decode(file: BinaryIO, request: Request, origin: Source = b"") -> Image:
    """Upright. If `origin` is the path of `file`, its world file and the like are read too."""
    row = recognise(file)
    if row.decode is None:
        raise InputError(f"a {row.title} file holds masks, not a picture; use it as a truth")
    image, orientation = row.decode(file, request)
    return upright(with_sidecars(image, origin, request), orientation)


def read_clip(data: bytes, request: Request) -> Clip | None:
    """All the frames, if this is an animation and `request` picks none of them."""
    with reading(data) as file:
        reader = recognise(file).read_clip
        clip = reader(data, request) if reader and request.frame is None else None
    if clip is None:
        return None
    request.check_clip(clip.width, clip.height, clip.count)

    def screens() -> Iterator[Screen]:
        with reading(data):  # Damage can show in any frame.
            yield from clip.screens()

    return replace(clip, screens=screens)


def recognise(file: BinaryIO) -> Format:
    """The format of a file's content, whatever its name. The file is left at its start."""
    file.seek(0)
    start = file.read(SIGNATURE_BYTES)
    file.seek(0)
    for row in formats().values():
        if re.match(row.signature, start, re.DOTALL):
            return row
    if not start:
        raise InputError("the file is empty; get a complete copy")
    *titles, last = (row.title for row in formats().values() if row.decode)
    raise InputError(f"not an image that imgseg reads; use {', '.join(titles)} or {last}")


def as_clip(image: object) -> Clip | None:
    """The frames of an animated file's bytes, or of a Pillow image that is at its first frame."""
    if isinstance(image, PIL.Image.Image):
        clip = pillow_clip(image) if image.tell() == 0 else None
        if clip:
            Request().check_clip(clip.width, clip.height, clip.count)
        return clip
    return read_clip(image, Request()) if isinstance(image, bytes) else None


def as_stored(image: ImageLike) -> Image:
    """Wrap what a caller passed."""
    if isinstance(image, Image):
        return image
    if isinstance(image, Stack):
        raise InputError("expected an image, not a stack; pass one of its `frames`")
    if isinstance(image, PIL.Image.Image):
        if getattr(image, "is_animated", False) and image.format != "MPO":
            notice(f"only frame {image.tell()} of this {image.format}'s frames is used")
        return upright(*from_pillow(image))
    if isinstance(image, str | bytes) or hasattr(image, "__fspath__"):
        raise InputError("expected pixels, not a file; open it with imgseg.read_image first")
    if np.ma.is_masked(image):
        raise InputError("an array's mask is not read; pass array.astype(float).filled(np.nan)")
    return from_array(np.asarray(image))


def as_image(image: ImageLike) -> Image:
    """As `as_stored`, with CMYK and class numbers turned into colour."""
    stored = look_up_colours(as_stored(image))
    if stored.samples.dtype == np.float64:
        _check_magnitude(stored)
    return to_srgb(stored) if stored.cmyk else stored


def _check_magnitude(image: Image) -> None:
    kept = True if image.valid is None else image.valid[..., np.newaxis]
    size = max(image.samples.max(initial=0, where=kept), -image.samples.min(initial=0, where=kept))
    if size and not _FLOAT_SIZES[0] <= size <= _FLOAT_SIZES[1]:
        raise InputError(f"samples as extreme as {size:.3g} cannot be measured; rescale them")
