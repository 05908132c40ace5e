"""Animated WebP: its frames as they are shown, and a file around pixels that are already coded."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL.WebPImagePlugin import WebPImageFile

from imgseg.core.animation import (
    PROFILE_IGNORED,
    STAMP,
    WEBP_PROFILE,
    Clip,
    Patch,
    check_frames_so_far,
    pillow_clip,
    pillow_orientation,
)
from imgseg.core.image import Decoded, Image
from imgseg.io.chunks import Chunk
from imgseg.io.limits import Request
from imgseg.io.notes import pillow_options, read_notes, without_orientation
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice

_HAS_ALPHA, _IS_ANIMATED = 0x10, 0x02
_REPLACES = 0x02  # A frame is not laid over the screen.
_NOTE_FLAGS = {WEBP_PROFILE: 0x20, b"EXIF": 0x08, b"XMP ": 0x04, STAMP: 0}
_RIFF_HEADER = 12
_FLAGS = 20  # Where the flags of the VP8X chunk lie in the file.


def is_animated(data: bytes) -> bool:
    """Whether it is stored as an animation, even of one frame."""
    return (
        data[_RIFF_HEADER:16] == b"VP8X" and len(data) > _FLAGS and data[_FLAGS] & _IS_ANIMATED > 0
    )


def decode_frame(data: bytes, request: Request) -> Decoded:
    """The screen at the frame that `request` picks. It has alpha if the file or the screen has."""
    picture, notes = _open(data, request)
    picture.seek(request.pick_frame(picture.n_frames))
    if WEBP_PROFILE in dict(notes):
        notice(PROFILE_IGNORED)
    pixels = np.asarray(picture)
    alpha = bool(data[_FLAGS] & _HAS_ALPHA or pixels[..., 3].min() < 255)
    image = Image(pixels if alpha else np.ascontiguousarray(pixels[..., :3]), alpha)
    return Decoded(image, pillow_orientation(picture))


def read_clip(data: bytes, request: Request) -> Clip | None:
    if not is_animated(data):
        return None
    picture, notes = _open(data, request)
    clip, caveat = pillow_clip(picture, fewest=1), ""
    if pillow_orientation(picture) in range(2, 9):
        caveat = "the WebP has an orientation, which imgseg applies but Chromium ignores"
        upright = pillow_options(without_orientation(read_notes(data)), "webp")
        notes = [
            Chunk(name, upright.get(name.decode().strip().lower(), old)) for name, old in notes
        ]
    return clip and replace(clip, notes=notes, caveat=caveat)


def _open(data: bytes, request: Request) -> tuple[WebPImageFile, list[Chunk]]:
    """The file as an RGBA Pillow image, and its notes."""
    request.check_size(*(int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27)))
    notes, count = [], 0
    for chunk in _chunks(data):
        count += chunk.name == b"ANMF"
        check_frames_so_far(count)
        if chunk.name in _NOTE_FLAGS:
            notes.append(chunk)
    # Unless the flag for alpha is set, Pillow gives black for what is cleared or was never drawn.
    flagged = data[:_FLAGS] + bytes([data[_FLAGS] | _HAS_ALPHA]) + data[_FLAGS + 1 :]
    return WebPImageFile(io.BytesIO(flagged)), notes


def _chunks(data: bytes) -> Iterator[Chunk]:
    position = _RIFF_HEADER
    while position < len(data):
        size = int.from_bytes(data[position + 4 : position + 8], "little")
        yield Chunk(data[position : position + 4], data[position + 8 : position + 8 + size])
        position += 8 + size + size % 2


def write_clip(clip: Clip, palette: Array, patches: Sequence[Patch]) -> bytes:
    """Each patch's data is a plain lossless WebP file, at an even place."""
    notes = dict(clip.notes)
    flags = _IS_ANIMATED | _HAS_ALPHA | sum(_NOTE_FLAGS[name] for name in notes)
    parts = [_chunk(b"VP8X", bytes([flags, 0, 0, 0]) + _numbers(clip.width - 1, clip.height - 1))]
    if WEBP_PROFILE in notes:  # It must come before the frames, and the other notes after them.
        parts.append(_chunk(WEBP_PROFILE, notes.pop(WEBP_PROFILE)))
    parts.append(_chunk(b"ANIM", bytes(4) + min(clip.plays, 65535).to_bytes(2, "little")))
    clock = 0 * patches[0].delay
    for patch in patches:
        milliseconds = min(round(1000 * (clock + patch.delay)) - round(1000 * clock), 2**24 - 1)
        clock += patch.delay
        place = _numbers(patch.left // 2, patch.top // 2, patch.width - 1, patch.height - 1)
        mode = bytes([_REPLACES * (patch.transparent is None) | patch.clears])
        picture = patch.data[_RIFF_HEADER:]
        parts.append(_chunk(b"ANMF", place + _numbers(milliseconds) + mode + picture))
    return _chunk(b"RIFF", b"".join([b"WEBP", *parts, *(_chunk(*note) for note in notes.items())]))


def _numbers(*values: int) -> bytes:
    return b"".join(value.to_bytes(3, "little") for value in values)


def _chunk(name: bytes, data: bytes) -> bytes:
    return name + len(data).to_bytes(4, "little") + data + bytes(len(data) % 2)
