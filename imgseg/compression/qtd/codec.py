"""Compression with a guaranteed bound on every sample's error.

Choose it for measurements, scans and maps. Tiles are independent, so threads share the work.
"""

from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from imgseg.compression.qtd import container
from imgseg.compression.qtd.container import SAMPLE_TYPES, TILE_UNIT, Contents, Header
from imgseg.compression.qtd.layout import Rules
from imgseg.compression.qtd.predictor import table_of_turns
from imgseg.compression.qtd.tiles import decode_tile, encode_tile
from imgseg.io.colour import mask_as_alpha
from imgseg.io.files import Source, reading
from imgseg.io.image import Image, ImageLike
from imgseg.io.limits import Request
from imgseg.io.read import as_stored
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import MAX_PIXELS
from imgseg.runtime.errors import InputError, OptionError, OutputError, check_number
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import parallel_map

_TILE_SAMPLES = 3 << 18  # Enough to pay for a tile's weights and for learning its models.
_WIDEST_TILE = 1024
_LARGEST_ERROR = 65535


class Encoded(NamedTuple):
    data: bytes
    max_error: int
    decoded: Array  # The samples that decoding will give.


def encode_qtd(image: ImageLike, max_error: int = 0, *, max_bytes: int | None = None) -> bytes:
    """The bytes of a .qtd file in which no sample is over `max_error` from the original.

    Alpha, nodata and class numbers are always exact, and the image's metadata is kept.

    Parameters
    ----------
    image : Image, Pillow image or array
        Integers of 8 or 16 bits, in any number of channels.
    max_error : int
        In sample units. 0 is lossless, and a larger bound gives a smaller file.
    max_bytes : int, optional
        Instead of `max_error`: use the smallest bound that fits in this size.

    Returns
    -------
    bytes

    Examples
    --------
    >>> np.asarray(decode_qtd(encode_qtd(np.array([[7, 300]], np.int16))))
    array([[  7, 300]], dtype=int16)
    """
    return encode_within(as_stored(image), max_error, max_bytes).data


def decode_qtd(source: Source, *, max_pixels: int = MAX_PIXELS) -> Image:
    """The image in a .qtd file, as it was stored.

    Parameters
    ----------
    source : path or bytes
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
        contents = container.unpack(file.read(), Request(None, max_pixels))
        header, nodata, metadata, masked, tiles = contents
        dtype = SAMPLE_TYPES[header.sample_type]
        samples = np.empty((header.height, header.width, header.channels), dtype)
        rules = _rules(header, nodata)

        def restore(task: tuple[tuple[slice, slice], bytes]) -> None:
            place, data = task
            values = decode_tile(data, samples[place].shape, rules)
            _unsigned(samples)[place] = _shifted(values, dtype)

        parallel_map(restore, zip(header.tiles(), tiles, strict=True))
    pixels = samples[..., 0] if header.flags & container.NO_CHANNEL_AXIS else samples
    alpha, cmyk = bool(header.flags & container.ALPHA), bool(header.flags & container.CMYK)
    if masked and alpha:
        pixels = samples[..., :-1] if header.channels > 2 else samples[..., 0]
        return Image(pixels, False, nodata, cmyk, metadata, samples[..., -1] != 0)
    return Image(pixels, alpha, nodata, cmyk, metadata)


def check_limits(max_error: int, max_bytes: int | None) -> None:
    check_number("max_error", max_error, 0, _LARGEST_ERROR, whole=True)
    check_number("max_bytes", max_bytes or 0, 0)
    if max_error and max_bytes is not None:
        raise OptionError("give `max_error` or `max_bytes`, not both")


def encode_within(image: Image, max_error: int, max_bytes: int | None) -> Encoded:
    check_limits(max_error, max_bytes)
    if image.samples.dtype not in SAMPLE_TYPES:
        raise InputError(f".qtd holds 8- and 16-bit integers, not {image.pixels.dtype}; convert it")
    if image.channels + (image.mask is not None) > container.MAX_CHANNELS:
        raise InputError(f".qtd holds up to {container.MAX_CHANNELS} channels; split the image")
    encode = lru_cache(1)(lambda bound: _encode(image, int(bound)))
    loosest = 256**image.samples.itemsize - 1
    if image.metadata.colour_table:  # A number that is near a class's is another class.
        if max_error:
            notice("class numbers are stored exactly, so `max_error` has no effect")
        max_error = loosest = 0
    if max_bytes is None:
        return encode(max_error)

    def fits(bound: int) -> bool:
        return len(encode(bound).data) <= max_bytes

    # Small bounds are the usual answer, so double up to one that fits and then halve the gap.
    too_small, bound = -1, 0
    while not fits(bound):
        if bound == loosest:
            raise OutputError(
                f"the smallest reachable is {len(encode(bound).data):,} bytes; raise `max_bytes`"
            )
        too_small, bound = bound, 2 * bound + 1
    bound = bisect_left(range(bound), True, too_small + 1, key=fits)
    return encode(bound)


def _encode(given: Image, max_error: int) -> Encoded:
    image = mask_as_alpha(given)
    samples, decoded = image.samples, np.empty_like(image.samples)
    flags = container.ALPHA * image.alpha + container.CMYK * image.cmyk
    header = Header(
        SAMPLE_TYPES.index(samples.dtype),
        flags + container.NO_CHANNEL_AXIS * (image.pixels.ndim == 2),
        image.channels,
        image.width,
        image.height,
        max_error,
        *_tile_size(image),
    )
    rules = _rules(header, image.nodata)

    def encode(place: tuple[slice, slice]) -> bytes:
        data, values = encode_tile(_shifted(_unsigned(samples[place]), samples.dtype), rules)
        _unsigned(decoded)[place] = _shifted(values, samples.dtype)
        return data

    tiles = parallel_map(encode, header.tiles())
    masked = image.alpha and not given.alpha
    data = container.pack(Contents(header, image.nodata, image.metadata, masked, tiles))
    return Encoded(data, max_error, np.ascontiguousarray(decoded[..., : given.channels]))


def _tile_size(image: Image) -> tuple[int, int]:
    """Sides that divide the image about evenly."""

    def even_side(length: int, longest: int) -> int:
        parts = -(-length // max(longest // TILE_UNIT * TILE_UNIT, TILE_UNIT))
        return -(-length // (parts * TILE_UNIT)) * TILE_UNIT

    pixels = _TILE_SAMPLES // max(image.channels, 3)
    width = even_side(image.width, min(_WIDEST_TILE, pixels // TILE_UNIT))
    return width, even_side(image.height, pixels // width)


def _rules(header: Header, nodata: float | None) -> Rules:
    limits = np.iinfo(SAMPLE_TYPES[header.sample_type])
    kept = -1
    if nodata is not None and float(nodata).is_integer() and limits.min <= nodata <= limits.max:
        kept = int(nodata) - limits.min
    alpha = header.flags & container.ALPHA
    bands, order = header.channels - alpha, list(range(header.channels))
    if bands >= 3:
        order[:2] = 1, 0  # Green goes first: it predicts red and blue best.
    errors, nodatas = [header.max_error] * bands + [0] * alpha, [kept] * bands + [-1] * alpha
    return Rules(table_of_turns(order, errors, nodatas), limits.max - limits.min)


def _shifted(samples: Array, dtype: np.dtype) -> Array:
    """Signed samples as unsigned ones in the same order, or back again, by flipping the top bit."""
    return samples ^ -int(np.iinfo(dtype).min) if dtype.kind == "i" else samples


def _unsigned(samples: Array) -> Array:
    return samples.view(f"u{samples.itemsize}")
