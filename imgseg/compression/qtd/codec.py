"""Compression with a guaranteed bound on every sample's error.

Choose it for measurements, scans and maps. Tiles are independent, so threads share the work.
"""

from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from imgseg.compression.qtd import container
from imgseg.compression.qtd.bounds import bound_of, check_limits, rising_bounds
from imgseg.compression.qtd.container import SAMPLE_TYPES, TILE_UNIT, Contents, Header, Place
from imgseg.compression.qtd.decoding import decode_frame
from imgseg.compression.qtd.tiles import encode_tile
from imgseg.core.image import Image, ImageLike
from imgseg.core.stack import Stack, frames_of, masked_alike
from imgseg.io.colour import mask_as_alpha
from imgseg.io.files import Source, reading
from imgseg.io.limits import Request
from imgseg.io.read import as_stored
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import MAX_PIXELS
from imgseg.runtime.errors import InputError, OutputError
from imgseg.runtime.notices import notice
from imgseg.runtime.options import byte_count
from imgseg.runtime.threads import parallel_map

_TILE_SAMPLES = 3 << 18  # Of a frame. Enough to pay for weights and for learning the models.
_WIDEST_TILE = 1024
_TILE_DEPTH = 8  # A frame needs those before it in its tile, so seven at most.


class Encoded(NamedTuple):
    data: bytes
    max_error: float
    decoded: Array  # The samples that decoding will give, frames × H × W × C.


def encode_qtd(
    image: ImageLike, max_error: float | str = 0, *, max_bytes: int | str | None = None
) -> bytes:
    """The bytes of a .qtd file in which no sample is over `max_error` from the original.

    Zeros, NaN, infinities, nodata, alpha and class numbers are always exact, the mean error is
    under a twentieth of the bound, and the image's metadata is kept.

    Parameters
    ----------
    image : Image, Stack, Pillow image or array
        Floats, or integers of up to 32 bits, in any number of channels.
    max_error : float or str
        In sample units, or as in "0.1%" of the range from the least sample to the greatest,
        without outliers such as an undeclared fill value.
        0 keeps every bit, and a larger bound gives a smaller file.
    max_bytes : int or str, optional
        Instead of `max_error`: use the smallest bound that fits this size, such as "200KB".

    Returns
    -------
    bytes

    Examples
    --------
    >>> np.asarray(decode_qtd(encode_qtd(np.array([[7, 300]], np.int16))))
    array([[  7, 300]], dtype=int16)
    """
    picture = image if isinstance(image, Stack) else as_stored(image)
    return encode_within(picture, max_error, byte_count(max_bytes)).data


def decode_qtd(source: Source, *, frame: int | None = None, max_pixels: int = MAX_PIXELS) -> Image:
    """The image in a .qtd file, as it was stored.

    Parameters
    ----------
    source : path or bytes
    frame : int, optional
        Which picture of a stack, from 0. A stack needs it; `read_stack` gives them all.
    max_pixels : int
        A file whose header claims more is refused before it is decoded.

    Returns
    -------
    Image
        `np.asarray` gives its pixels, and `write_image` saves it with its metadata.

    Examples
    --------
    >>> decode_qtd(encode_qtd(Image(np.array([[7, 0]], np.uint8), nodata=0))).nodata
    0.0
    """
    with reading(source) as file:
        return decode_frame(file, Request(frame, max_pixels)).image


def encode_within(picture: Image | Stack, max_error: float | str, max_bytes: int | None) -> Encoded:
    check_limits(max_error, max_bytes)
    frames = frames_of(picture)
    first = frames[0]
    if first.samples.dtype not in SAMPLE_TYPES or first.pixels.itemsize > first.samples.itemsize:
        raise InputError(
            f".qtd holds integers of up to 32 bits and floats of up to 64, not {first.pixels.dtype}"
            "; convert it"
        )
    if first.channels + any(each.mask is not None for each in frames) > container.MAX_CHANNELS:
        raise InputError(f".qtd holds up to {container.MAX_CHANNELS} channels; split the image")
    has_classes = bool(first.metadata.colour_table)  # A number near a class's is another class.
    if max_bytes is None:
        bound = bound_of(max_error, frames)
        if bound and has_classes:
            notice("class numbers are stored exactly, so `max_error` has no effect")
        return _encode(picture, 0 if has_classes else bound)
    bound_at, last = (int, 0) if has_classes else rising_bounds(frames)
    encode = lru_cache(1)(lambda rank: _encode(picture, bound_at(int(rank))))

    def fits(rank: int) -> bool:
        return len(encode(rank).data) <= max_bytes

    # Small bounds are the usual answer, so double up to one that fits and then halve the gap.
    too_small, rank = -1, 0
    while not fits(rank):
        if rank == last:
            raise OutputError(
                f"the smallest reachable is {len(encode(rank).data):,} bytes; raise `max_bytes`"
            )
        too_small, rank = rank, min(2 * rank + 1, last)
    return encode(bisect_left(range(rank), True, too_small + 1, key=fits))


def _encode(picture: Image | Stack, bound: float) -> Encoded:
    given = masked_alike(frames_of(picture))
    frames = [mask_as_alpha(frame) for frame in given]
    first = frames[0]
    halves = given[0].pixels.dtype.newbyteorder("=") == np.float16  # `samples` widens them.
    decoded = np.empty((len(frames), *first.samples.shape), "f2" if halves else first.samples.dtype)
    flags = container.ALPHA * first.alpha + container.CMYK * first.cmyk
    width, height = _tile_size(first)
    deepest = container.MAX_TILE_SAMPLES // (width * height * first.channels)
    header = Header(
        container.VERSION,
        SAMPLE_TYPES.index(decoded.dtype),
        flags + container.NO_CHANNEL_AXIS * (first.pixels.ndim == 2),
        first.channels,
        first.width,
        first.height,
        min(_TILE_DEPTH, len(frames), deepest),
        width,
        height,
    )
    nodata = None if first.nodata is None else float(first.nodata)
    axes = picture.axes if isinstance(picture, Stack) else ()
    contents = Contents(header, bound, nodata, first.metadata, first.alpha > given[0].alpha, axes)

    def encode(place: Place) -> bytes:
        samples = np.array([frame.pixels[place[1:]] for frame in frames[place[0]]], decoded.dtype)
        part = decoded[place]
        return encode_tile(samples.reshape(part.shape), part, header.bands, bound, nodata)

    data = container.pack(contents, parallel_map(encode, contents.tiles()))
    return Encoded(data, bound, decoded[..., : given[0].channels])


def _tile_size(image: Image) -> tuple[int, int]:
    """Sides that divide the image about evenly."""

    def even_side(length: int, longest: int) -> int:
        parts = -(-length // max(longest // TILE_UNIT * TILE_UNIT, TILE_UNIT))
        return -(-length // (parts * TILE_UNIT)) * TILE_UNIT

    pixels = _TILE_SAMPLES // max(image.channels, 3)
    width = even_side(image.width, min(_WIDEST_TILE, pixels // TILE_UNIT))
    return width, even_side(image.height, pixels // width)
