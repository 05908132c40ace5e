"""Animated WebP: its frames as they are shown, and a file around pixels that are already coded."""

import io
from collections.abc import Sequence
from dataclasses import replace

from PIL.WebPImagePlugin import WebPImageFile

from imgseg.io.chunks import Chunk
from imgseg.io.clips import STAMP, Clip, Patch, pillow_clip
from imgseg.io.limits import Request
from imgseg.io.profiles import profile_of
from imgseg.runtime.arrays import Array

_HAS_PROFILE, _HAS_ALPHA, _IS_ANIMATED = 0x20, 0x10, 0x02
_REPLACES = 0x02  # A frame is not laid over the screen.
_NOTE_FLAGS = {b"EXIF": 0x08, b"XMP ": 0x04, STAMP: 0}
_RIFF_HEADER = 12


def read_clip(data: bytes, request: Request) -> Clip | None:
    if data[_RIFF_HEADER:16] != b"VP8X" or not data[20] & _IS_ANIMATED:
        return None
    request.check_size(*(int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27)))
    clip = pillow_clip(WebPImageFile(io.BytesIO(data)))
    notes, position = [], _RIFF_HEADER
    while position < len(data):
        size = int.from_bytes(data[position + 4 : position + 8], "little")
        if (name := data[position : position + 4]) in _NOTE_FLAGS:
            notes.append(Chunk(name, data[position + 8 : position + 8 + size]))
        position += 8 + size + size % 2
    return clip and replace(clip, notes=notes)


def write_clip(clip: Clip, palette: Array, patches: Sequence[Patch]) -> bytes:
    """Each patch's data is a plain lossless WebP file, at an even place."""
    profile = profile_of(clip.metadata, 3)
    flags = _IS_ANIMATED | _HAS_ALPHA | _HAS_PROFILE * bool(profile)
    flags |= sum(_NOTE_FLAGS[name] for name in dict(clip.notes))
    parts = [_chunk(b"VP8X", bytes([flags, 0, 0, 0]) + _numbers(clip.width - 1, clip.height - 1))]
    parts += [_chunk(b"ICCP", profile)] if profile else []
    parts.append(_chunk(b"ANIM", bytes(4) + min(clip.plays, 65535).to_bytes(2, "little")))
    clock = 0 * patches[0].delay
    for patch in patches:
        milliseconds = min(round(1000 * (clock + patch.delay)) - round(1000 * clock), 2**24 - 1)
        clock += patch.delay
        place = _numbers(patch.left // 2, patch.top // 2, patch.width - 1, patch.height - 1)
        mode = bytes([_REPLACES * (patch.transparent is None) | patch.clears])
        picture = patch.data[_RIFF_HEADER:]
        parts.append(_chunk(b"ANMF", place + _numbers(milliseconds) + mode + picture))
    return _chunk(b"RIFF", b"".join([b"WEBP", *parts, *(_chunk(*note) for note in clip.notes)]))


def _numbers(*values: int) -> bytes:
    return b"".join(value.to_bytes(3, "little") for value in values)


def _chunk(name: bytes, data: bytes) -> bytes:
    return name + len(data).to_bytes(4, "little") + data + bytes(len(data) % 2)
