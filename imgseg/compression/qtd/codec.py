"""The .qtd codec, which compresses with a guaranteed bound on the error of every sample.

Choose it for measurements, scans and maps. An image is cut into independent tiles, so threads share
the work, and reading one frame of a stack decodes only the tiles that hold it.
"""

from bisect import bisect_left
from dataclasses import replace
from functools import lru_cache
from typing import BinaryIO, NamedTuple

import numpy as np

from imgseg.compression.qtd import container
from imgseg.compression.qtd.bounds import absolute_bound, candidate_bounds, check_limits
from imgseg.compression.qtd.container import (
    SAMPLE_TYPES,
    TILE_UNIT,
    QtdContents,
    QtdHeader,
    TileSlices,
)
from imgseg.compression.qtd.tiles import decode_tile, decode_version_1, encode_tile
from imgseg.core.image import Decoded, Image, ImageLike
from imgseg.core.stack import Axis, Stack, frames_of, with_uniform_masks
from imgseg.io.colour import as_indices, mask_as_alpha
from imgseg.io.decoding import MAX_PIXELS, ReadOptions
from imgseg.io.files import Source, reading
from imgseg.io.read import as_whole
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, OutputError
from imgseg.runtime.notices import notice
from imgseg.runtime.options import byte_count
from imgseg.runtime.threads import parallel_map

# A tile has about this many samples per frame, which is enough to pay for storing its weights and
# training its models.
_TILE_SAMPLES = 3 << 18
_WIDEST_TILE = 1024
# A tile holds up to this many frames. Decoding one needs all before it in its tile.
_TILE_DEPTH = 8


class QtdEncoding(NamedTuple):
    """The bytes of a .qtd file, the error bound that was used, and the samples that they hold."""

    data: bytes
    max_error: float
    # These are the samples that `data` decodes to, frames × H × W × C. There are no frames unless
    # they were asked for.
    decoded: Array


def encode_qtd(
    image: ImageLike, max_error: float | str = 0, *, max_bytes: int | str | None = None
) -> bytes:
    """Encode an image as a .qtd file in which no sample changes by more than `max_error`.

    Zeros, NaN, infinities, nodata, alpha and class numbers are always exact, the mean error is
    under a twentieth of the bound, and the image's metadata is kept.

    Parameters
    ----------
    image : path, Image, Stack, Pillow image or array
        Floats, or integers of up to 32 bits, in any number of channels.
    max_error : float or str
        The bound in sample units, or a percentage such as "0.1%" of the samples' range. That
        range leaves out outliers, such as an undeclared fill value. A bound of 0 keeps every bit,
        and a larger one gives a smaller file.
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
    picture = as_whole(image)
    return encode_within(picture, max_error, byte_count(max_bytes), decode=False).data


def decode_qtd(source: Source, *, frame: int | None = None, max_pixels: int = MAX_PIXELS) -> Image:
    """Decode the image in a .qtd file, with the sample type and metadata that it was stored with.

    Parameters
    ----------
    source : path or bytes
    frame : int, optional
        The frame to decode, counted from 0. It is required for a stack. To decode every frame,
        use `read_stack`.
    max_pixels : int
        A file whose header claims more pixels than this is refused before it is decoded.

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
        return decode_frame(file, ReadOptions(frame, max_pixels)).image


def encode_within(
    picture: Image | Stack, max_error: float | str, max_bytes: int | None, *, decode: bool = True
) -> QtdEncoding:
    """Encode an image or a stack as .qtd, within either an error bound or a size in bytes.

    The limits are those of `encode_qtd`. The result also holds the bound that was used and, if
    `decode` is true, the samples that the file decodes to.
    """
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
    # Class numbers must stay exact, because a nearby number is another class.
    has_classes = bool(first.metadata.colour_table)
    if max_bytes is None:
        bound = absolute_bound(max_error, frames)
        if bound and has_classes:
            notice("class numbers are stored exactly, so `max_error` has no effect")
        return _encode_at_bound(picture, 0 if has_classes else bound, decode)
    bound_at, last = (int, 0) if has_classes else candidate_bounds(frames)
    encode = lru_cache(1)(lambda rank: _encode_at_bound(picture, bound_at(int(rank)), decode))

    def fits(rank: int) -> bool:
        return len(encode(rank).data) <= max_bytes

    # The answer is usually a small bound, so the rank is doubled until it fits, and then bisected.
    too_small, rank = -1, 0
    while not fits(rank):
        if rank == last:
            raise OutputError(
                f"the smallest reachable is {len(encode(rank).data):,} bytes; raise `max_bytes`"
            )
        too_small, rank = rank, min(2 * rank + 1, last)
    return encode(bisect_left(range(rank), True, too_small + 1, key=fits))


def _encode_at_bound(picture: Image | Stack, bound: float, decode: bool) -> QtdEncoding:
    """Cut an image or a stack into tiles, and encode them with a bound in sample units."""
    given = with_uniform_masks(frames_of(picture))
    frames = [mask_as_alpha(frame) for frame in given]
    first = frames[0]
    # `Image.samples` widens float16 to float32, but the file keeps the original type.
    is_float16 = given[0].pixels.dtype.newbyteorder("=") == np.float16
    dtype = "f2" if is_float16 else first.samples.dtype
    decoded = np.empty((len(frames) if decode else 0, *first.samples.shape), dtype)
    flags = container.ALPHA * first.alpha + container.CMYK * first.cmyk
    width, height = _tile_size(first)
    deepest = container.MAX_TILE_SAMPLES // (width * height * first.channels)
    header = QtdHeader(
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
    contents = QtdContents(
        header, bound, nodata, first.metadata, first.alpha > given[0].alpha, axes
    )

    def encode(place: TileSlices) -> bytes:
        samples = np.array([frame.pixels[place[1:]] for frame in frames[place[0]]], decoded.dtype)
        samples = samples.reshape(*samples.shape[:3], -1)
        return encode_tile(samples, decoded[place] if decode else None, header.bands, bound, nodata)

    data = container.pack(contents, parallel_map(encode, contents.tiles()))
    return QtdEncoding(data, bound, decoded[..., : given[0].channels])


def _tile_size(image: Image) -> tuple[int, int]:
    """Choose a width and a height of tile that divide the image into nearly equal parts."""

    def even_side(length: int, longest: int) -> int:
        parts = -(-length // max(longest // TILE_UNIT * TILE_UNIT, TILE_UNIT))
        return -(-length // (parts * TILE_UNIT)) * TILE_UNIT

    pixels = _TILE_SAMPLES // max(image.channels, 3)
    width = even_side(image.width, min(_WIDEST_TILE, pixels // TILE_UNIT))
    return width, even_side(image.height, pixels // width)


def decode_frame(file: BinaryIO, request: ReadOptions) -> Decoded:
    """Decode the one frame that `request` asks for, reading only the tiles that hold it."""
    contents, offsets = container.read_contents(file, request)
    frame = request.pick_frame(contents.frames)
    first = frame - frame % contents.header.tile_depth
    request.check_total_size(contents.header.width, contents.header.height, frame + 1 - first)
    samples = _decode_frames(file, contents, offsets, range(first, frame + 1))
    image = _image(samples[0] if frame == first else samples[-1].copy(), contents)
    if request.numbers:
        image = as_indices(image)
        image = replace(image, metadata=replace(image.metadata, colour_table=()))
    return Decoded(image)


def decode_stack(file: BinaryIO, request: ReadOptions) -> Stack | None:
    """Decode every frame of a stack. Returns None if the file holds a single image."""
    contents, offsets = container.read_contents(file, request)
    if not contents.axes:
        return None
    request.check_total_size(contents.header.width, contents.header.height, contents.frames)
    samples = _decode_frames(file, contents, offsets, range(contents.frames))
    return Stack((_image(frame, contents) for frame in samples), contents.axes)


def read_axes(file: BinaryIO, request: ReadOptions) -> tuple[Axis, ...]:
    """Return the axes of a stack without decoding it. A single image has none."""
    return tuple(container.read_contents(file, request)[0].axes)


def decode_whole(file: BinaryIO, request: ReadOptions) -> Image | Stack:
    """Decode a .qtd file's whole image or stack, or only `request.frame` if that is given."""
    stack = decode_stack(file, request) if request.frame is None else None
    return stack or decode_frame(file, request).image


def _decode_frames(
    file: BinaryIO, contents: QtdContents, offsets: list[int], wanted: range
) -> Array:
    """Decode the `wanted` frames to an array of frames × H × W × C.

    The first of them must be the first frame of its tile.
    """
    header = contents.header
    shape = (len(wanted), header.height, header.width, header.channels)
    samples = np.empty(shape, SAMPLE_TYPES[header.sample_type])

    def restore(task: tuple[TileSlices, bytes]) -> None:
        (frames, rows, columns), data = task
        part = samples[frames.start - wanted.start : frames.stop - wanted.start, rows, columns]
        if header.version == 1:
            decode_version_1(data, part[0], header.bands, contents.max_error, contents.nodata)
        else:
            decode_tile(data, part, header.bands, whole=frames.stop <= wanted.stop)

    tasks = [
        (place, container.read_tile(file, header, *offsets[number : number + 2]))
        for number, place in enumerate(contents.tiles())
        if place[0].start in wanted
    ]
    parallel_map(restore, tasks)
    return samples


def _image(samples: Array, contents: QtdContents) -> Image:
    """Wrap one frame's decoded samples in an `Image` with the file's metadata and mask."""
    flags, nodata, metadata = contents.header.flags, contents.nodata, contents.metadata
    pixels = samples[..., 0] if flags & container.NO_CHANNEL_AXIS else samples
    alpha, cmyk = bool(flags & container.ALPHA), bool(flags & container.CMYK)
    if contents.masked and alpha:
        pixels = samples[..., :-1] if samples.shape[2] > 2 else samples[..., 0]
        return Image(pixels, False, nodata, cmyk, metadata, samples[..., -1] != 0)
    return Image(pixels, alpha, nodata, cmyk, metadata)
