"""Animated GIF: its frames as they are shown, and a file around pixels that are already coded."""

import re
import struct
from collections.abc import Iterator, Sequence
from fractions import Fraction

from imgseg.core.animation import STAMP, Clip, Patch, Screen, gif_plays, screen_of
from imgseg.io import gif
from imgseg.io.chunks import Chunk
from imgseg.io.limits import Request
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OutputError

_MOST = 65535  # Of a side, a delay and a count of loops.
_STAYS, _CLEARS = 1, 2
_NOTES = (b"!\xfe", b"!\xff")  # Comments, and the extensions of applications.
_STAMPED = b"!\xff\x0bIMGSEG  1.0"
_LOOPING = re.compile(rb"!\xff\x0b(?:NETSCAPE2\.0|ANIMEXTS1\.0)\x03\x01(..)", re.DOTALL)


def read_clip(data: bytes, request: Request) -> Clip | None:
    frames, extensions, flaw = gif.read_contents(data)
    if len(frames) < 2:
        return None

    def screens() -> Iterator[Screen]:
        for frame, screen in zip(frames, gif.screens(data, frames, request), strict=True):
            delay = Fraction(int.from_bytes(frame.control[1:3], "little"), 100)
            yield screen_of(screen, delay)

    repeats, notes = None, []
    for block in (bytes(each) for each in extensions if each[:2] in _NOTES):
        if looping := _LOOPING.match(block):
            repeats = int.from_bytes(looping[1], "little")
        elif block.startswith(_STAMPED):
            notes.append(Chunk(STAMP, block[len(_STAMPED) + 1 : -1]))
        else:
            notes.append(Chunk(b"", block))
    width, height = gif.screen_size(data, frames, request)
    plays = gif_plays(repeats)
    return Clip("gif", width, height, len(frames), plays, screens, notes=notes, caveat=flaw)


def write_clip(clip: Clip, palette: Array, patches: Sequence[Patch]) -> bytes:
    if max(clip.width, clip.height) > _MOST:
        raise OutputError(f".gif holds {_MOST:,} pixels a side; use .png")
    sharing = [patch for patch in patches if patch.palette is None]
    flags, table = _table(palette if sharing else palette[:1], sharing)
    parts = [b"GIF89a", struct.pack("<HHBxx", clip.width, clip.height, flags | 0x70), table]
    if clip.plays != 1:  # The count is of repeats, where 0 stands for ever.
        repeats = min(max(clip.plays - 1, 0), _MOST)
        parts += [b"!\xff\x0bNETSCAPE2.0\x03\x01", struct.pack("<Hx", repeats)]
    for name, note in clip.notes:
        parts.append(_STAMPED + bytes([len(note)]) + note + b"\0" if name == STAMP else note)
    for patch in patches:
        has_index = patch.transparent is not None
        if has_index or clip.count > 1:
            control = (_CLEARS if patch.clears else _STAYS) << 2 | has_index
            delay = min(round(100 * patch.delay), _MOST)
            parts += [b"!\xf9\x04", struct.pack("<BHBx", control, delay, patch.transparent or 0)]
        flags, table = (0, b"") if patch.palette is None else _table(patch.palette, [patch])
        parts += [b",", struct.pack("<4HB", *patch[:4], flags), table, patch.data]
    return b"".join([*parts, b";"])


def _table(palette: Array, users: Sequence[Patch]) -> tuple[int, bytes]:
    """The flags and the bytes of a colour table, which also holds every transparent index."""
    highest = max([len(palette) - 1, 1, *(patch.transparent or 0 for patch in users)])
    depth = highest.bit_length()
    return 0x80 | depth - 1, palette[:, :3].tobytes().ljust(3 << depth, b"\0")
