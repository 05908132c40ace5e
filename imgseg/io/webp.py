"""Reading and writing WebP, still or animated.

Pillow decodes and encodes the pixels. The container of an animation is assembled here, because
Pillow cannot write frames that are already encoded.
"""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import PIL.Image

from imgseg.core.animation import PROFILE_IGNORED, STAMP_CHUNK, WEBP_PROFILE, Animation, DeltaFrame
from imgseg.core.image import Decoded, Image
from imgseg.core.metadata import Chunk
from imgseg.io.colour import mask_as_alpha, profile_of
from imgseg.io.decoding import ReadOptions, check_frames_so_far
from imgseg.io.orientation import pillow_orientation
from imgseg.io.pillow import decode_picture, pillow_animation, save_with_pillow
from imgseg.io.png.ancillary import pillow_options, read_ancillary_chunks, without_orientation
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

if TYPE_CHECKING:
    from PIL.WebPImagePlugin import WebPImageFile


_HAS_ALPHA, _IS_ANIMATED = 0x10, 0x02
_REPLACES = 0x02  # The flag of a frame that replaces the canvas instead of blending with it.
_CHUNK_FLAGS = {WEBP_PROFILE: 0x20, b"EXIF": 0x08, b"XMP ": 0x04, STAMP_CHUNK: 0}
_RIFF_HEADER = 12
_FLAGS = 20  # Where the flags of the VP8X chunk lie in the file.


def decode_webp(file: BinaryIO, options: ReadOptions) -> Decoded:
    """Decode a still WebP, or one frame of an animated one."""
    from PIL.WebPImagePlugin import WebPImageFile

    data = file.read()
    try:
        if _is_animated(data):
            return _decode_frame(data, options)
        return decode_picture(WebPImageFile(io.BytesIO(data)), options)
    except PIL.Image.DecompressionBombError:  # Pillow 13 checks this even in the plug-in.
        raise InputError("too large for Pillow's WebP decoder, whatever `max_pixels` is") from None


def encode_webp(image: Image) -> bytes:
    """Encode an image as a lossless WebP."""
    samples = mask_as_alpha(image).samples
    picture = PIL.Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)
    profile = profile_of(image.metadata, 3)
    return save_with_pillow(picture, "webp", lossless=True, exact=True, icc_profile=profile)


def _is_animated(data: bytes) -> bool:
    """Tell whether a WebP is stored as an animation, even one with a single frame."""
    has_flags = data[_RIFF_HEADER:16] == b"VP8X" and len(data) > _FLAGS
    return has_flags and bool(data[_FLAGS] & _IS_ANIMATED)


def _decode_frame(data: bytes, options: ReadOptions) -> Decoded:
    """Decode one composited frame. It has alpha if the file declares it or a pixel needs it."""
    picture, ancillary = _open_animation(data, options)
    picture.seek(options.pick_frame(picture.n_frames))
    if WEBP_PROFILE in dict(ancillary):
        notice(PROFILE_IGNORED)
    pixels = np.asarray(picture)
    alpha = bool(data[_FLAGS] & _HAS_ALPHA or pixels[..., 3].min() < 255)
    image = Image(pixels if alpha else np.ascontiguousarray(pixels[..., :3]), alpha)
    return Decoded(image, pillow_orientation(picture))


def read_webp_animation(data: bytes, options: ReadOptions) -> Animation | None:
    """Open a WebP as an animation, or return None if it is a still image."""
    if not _is_animated(data):
        return None
    picture, ancillary = _open_animation(data, options)
    animation, caveat = pillow_animation(picture, min_frames=1), ""
    if pillow_orientation(picture) in range(2, 9):
        caveat = "the WebP has an orientation, which imgseg applies but Chromium ignores"
        upright = pillow_options(without_orientation(read_ancillary_chunks(data)), "webp")
        ancillary = [
            Chunk(name, upright.get(name.decode().strip().lower(), old)) for name, old in ancillary
        ]
    return animation and replace(animation, ancillary=ancillary, caveat=caveat)


def _open_animation(data: bytes, options: ReadOptions) -> tuple["WebPImageFile", list[Chunk]]:
    """Open an animated WebP with Pillow as RGBA, and return it with its ancillary chunks."""
    from PIL.WebPImagePlugin import WebPImageFile

    options.check_size(*(int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27)))
    ancillary, count = [], 0
    for chunk in _chunks(data):
        count += chunk.name == b"ANMF"
        check_frames_so_far(count)
        if chunk.name in _CHUNK_FLAGS:
            ancillary.append(chunk)
    # Unless the flag for alpha is set, Pillow gives black for what is cleared or was never drawn.
    flagged = data[:_FLAGS] + bytes([data[_FLAGS] | _HAS_ALPHA]) + data[_FLAGS + 1 :]
    return WebPImageFile(io.BytesIO(flagged)), ancillary


def _chunks(data: bytes) -> Iterator[Chunk]:
    position = _RIFF_HEADER
    while position < len(data):
        size = int.from_bytes(data[position + 4 : position + 8], "little")
        yield Chunk(data[position : position + 4], data[position + 8 : position + 8 + size])
        position += 8 + size + size % 2


def write_webp_animation(
    animation: Animation, palette: Array, deltas: Sequence[DeltaFrame]
) -> bytes:
    """Build an animated WebP from delta frames that are already encoded.

    The data of each must be a simple lossless WebP file, and its left and top must be even.
    """
    ancillary = dict(animation.ancillary)
    flags = _IS_ANIMATED | _HAS_ALPHA | sum(_CHUNK_FLAGS[name] for name in ancillary)
    size = _uint24(animation.width - 1, animation.height - 1)
    parts = [_chunk(b"VP8X", bytes([flags, 0, 0, 0]) + size)]
    if WEBP_PROFILE in ancillary:  # The profile must precede the frames. Other chunks follow them.
        parts.append(_chunk(WEBP_PROFILE, ancillary.pop(WEBP_PROFILE)))
    parts.append(_chunk(b"ANIM", bytes(4) + min(animation.plays, 65535).to_bytes(2, "little")))
    clock = Fraction(0)  # Each frame's end is rounded, so that rounding errors do not add up.
    for delta in deltas:
        milliseconds = min(round(1000 * (clock + delta.delay)) - round(1000 * clock), 2**24 - 1)
        clock += delta.delay
        place = _uint24(delta.left // 2, delta.top // 2, delta.width - 1, delta.height - 1)
        mode = bytes([_REPLACES * (delta.transparent is None) | delta.clears])
        picture = delta.data[_RIFF_HEADER:]
        parts.append(_chunk(b"ANMF", place + _uint24(milliseconds) + mode + picture))
    parts += [_chunk(*chunk) for chunk in ancillary.items()]
    return _chunk(b"RIFF", b"".join([b"WEBP", *parts]))


def _uint24(*values: int) -> bytes:
    """Pack values as the 24-bit little-endian integers that WebP uses."""
    return b"".join(value.to_bytes(3, "little") for value in values)


def _chunk(name: bytes, data: bytes) -> bytes:
    return name + len(data).to_bytes(4, "little") + data + bytes(len(data) % 2)
