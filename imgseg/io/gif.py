"""Reading and writing GIF, still or animated.

Pillow decodes each frame on its own, and the frames are composited here as a browser does it. The
writer takes pixels that `imgseg.compression` has already compressed.
"""

import io
import re
import struct
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import islice
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL.GifImagePlugin import GifImageFile

from imgseg.core.animation import STAMP_CHUNK, Animation, DeltaFrame, Frame, rgba_frame
from imgseg.core.image import Decoded, Image
from imgseg.core.metadata import Chunk
from imgseg.io.decoding import ReadOptions, check_frames_so_far, damaged, truncated
from imgseg.io.pillow import gif_plays
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OutputError
from imgseg.runtime.notices import notice

_SCREEN_END = 13  # The length of the header and the logical screen descriptor.
_EXTENSION, _FRAME, _END, _CONTROL = 0x21, 0x2C, 0x3B, 0xF9
_HAS_TABLE, _8_BIT_PRIMARIES = 0x80, 0x70  # Flags of the logical screen descriptor.
# Disposal methods, which say what happens to a frame before the next is drawn.
_KEEP, _CLEAR, _RESTORE = 1, 2, 3
_ALSO_RESTORE = 4  # Some encoders set the wrong bit for _RESTORE, and browsers accept it.

_MAX_UINT16 = 65535  # The largest side, delay or loop count that a GIF can store.
_KEPT_EXTENSIONS = (b"!\xfe", b"!\xff")  # The starts of comment and application extensions.
_STAMP_EXTENSION = b"!\xff\x0bIMGSEG  1.0"
_LOOPING = re.compile(rb"!\xff\x0b(?:NETSCAPE2\.0|ANIMEXTS1\.0)\x03\x01(..)", re.DOTALL)


class GifFrame(NamedTuple):
    """One stored frame of a GIF, with its pixels still compressed."""

    left: int
    top: int
    width: int
    height: int
    control: bytes  # The graphic control extension (flags, delay, transparent index), or zeros.
    body: memoryview  # Flags, the frame's own colour table, and its pixels.

    @property
    def disposal(self) -> int:
        method = self.control[0] >> 2 & 7
        return _RESTORE if method == _ALSO_RESTORE else method

    @property
    def transparent(self) -> int | None:
        return self.control[3] if self.control[0] & 1 else None


class GifBlocks(NamedTuple):
    """A GIF file, split into its frames and extension blocks."""

    frames: list[GifFrame]
    extensions: list[memoryview]  # Every extension, whole, except the graphic control extensions.
    warning: str  # Why the frames may be incomplete, or "" if the file is well formed.


def decode_gif(file: BinaryIO, options: ReadOptions) -> Decoded:
    """Decode one frame of a GIF, composited over the frames before it."""
    data = file.read()
    options.check_size(*struct.unpack_from("<HH", data, 6))
    frames, _, warning = _split_blocks(data)
    if not frames:
        raise damaged("it has no frame")
    wanted = options.pick_frame(len(frames))
    if warning:
        notice(warning)
    canvas = next(islice(_composite(data, frames, options), wanted, None))
    if options.numbers:
        return Decoded(Image(canvas[..., 0].copy()))
    # Pillow reads a GIF whose palette is the grey ramp as greyscale, and this does the same.
    grey = all(_open_frame(data, frame).mode == "L" for frame in frames[: wanted + 1])
    alpha = frames[0].transparent is not None or not canvas[..., 3].all()
    pixels = canvas.take(([0] if grey else [0, 1, 2]) + [3] * alpha, axis=2)
    return Decoded(Image(pixels[..., 0] if pixels.shape[2] == 1 else pixels, alpha))


def _split_blocks(data: bytes) -> GifBlocks:
    """Split the file into its blocks, without decoding any pixels."""
    frames: list[GifFrame] = []
    extensions, warning, control = [], "", bytes(4)
    stray = False
    view, position = memoryview(data), _SCREEN_END + _table_bytes(data[10])
    while position < len(data) and data[position] != _END:
        start = position
        if data[start] == _FRAME:
            check_frames_so_far(len(frames) + 1)
            left, top, width, height, flags = struct.unpack_from("<x4HB", data, start)
            position = _skip_blocks(data, start + 11 + _table_bytes(flags))
            frames.append(GifFrame(left, top, width, height, control, view[start + 9 : position]))
            control = bytes(4)
            if stray:
                warning = "the GIF has stray bytes before a frame, at which some viewers stop"
        elif data[start] == _EXTENSION:
            position = _skip_blocks(data, start + 2)
            if data[start + 1] == _CONTROL:
                control = data[start:position][3:7].ljust(4, b"\0")
            else:
                extensions.append(view[start:position])
        else:
            position, stray = position + 1, True
    if position >= len(data):
        warning = "the GIF has no end marker, so it may have been cut short"
    elif data[position + 1 : position + 2] in (bytes([_EXTENSION]), bytes([_FRAME])):
        warning = "the GIF has further blocks after its end marker, which are not read"
    return GifBlocks(frames, extensions, warning)


def _canvas_size(data: bytes, frames: list[GifFrame], options: ReadOptions) -> tuple[int, int]:
    """Return the width and height of a GIF's canvas, after checking them against the size limit."""
    width, height = struct.unpack_from("<HH", data, 6)
    if frames[0].left == frames[0].top == 0:  # Some encoders state too small a screen, or none.
        width, height = max(width, frames[0].width), max(height, frames[0].height)
    options.check_size(width, height)
    return width, height


def _composite(data: bytes, frames: list[GifFrame], options: ReadOptions) -> Iterator[Array]:
    """Yield the RGBA canvas after each frame is drawn. The array is reused, so copy it to keep it.

    If `options` asks for the stored numbers, the red channel holds the palette index.
    """
    width, height = _canvas_size(data, frames, options)
    background = (frames[0].transparent or 0) * options.numbers
    canvas = np.full((height, width), background, "<u4")
    for frame in frames:
        area = canvas[frame.top : frame.top + frame.height, frame.left : frame.left + frame.width]
        before = area.copy() if frame.disposal == _RESTORE else background
        if area.size:
            options.check_size(frame.width, frame.height)
            _draw(_open_frame(data, frame), area, frame.transparent, options.numbers)
        yield canvas.view(np.uint8).reshape(height, width, 4)
        if frame.disposal in (_CLEAR, _RESTORE):
            area[:] = before


def _draw(picture: GifImageFile, area: Array, transparent: int | None, numbers: bool) -> None:
    """Draw a frame on its area of the canvas, whose RGBA pixels are packed as 32-bit integers."""
    indices = np.asarray(picture)[: area.shape[0], : area.shape[1]]
    colours = np.array((not numbers and picture.getpalette()) or np.arange(256).repeat(3))
    table = np.zeros((256, 4), np.uint8)
    table[: len(colours) // 3, :3], table[:, 3] = colours.reshape(-1, 3), 255
    if transparent is None:
        area[:] = table.view("<u4").take(indices)
    else:
        table[transparent, 3] = 0
        drawn = (indices != transparent) | (area < 1 << 24)
        np.copyto(area, table.view("<u4").take(indices), where=drawn)


def _open_frame(data: bytes, frame: GifFrame) -> GifImageFile:
    """Open one frame with Pillow, by wrapping it as an opaque GIF of its own."""
    size = struct.pack("<HH", frame.width, frame.height)
    head = data[:6] + size + data[10 : _SCREEN_END + _table_bytes(data[10])]
    return GifImageFile(io.BytesIO(head + b",\0\0\0\0" + size + frame.body + b";"))


def _table_bytes(flags: int) -> int:
    """Return the length in bytes of the colour table that a flags byte declares."""
    return 6 << (flags & 7) if flags & _HAS_TABLE else 0


def _skip_blocks(data: bytes, position: int) -> int:
    """Return the position after the chain of data sub-blocks that starts at `position`."""
    while position < len(data):
        if data[position] == 0:
            return position + 1
        position += data[position] + 1
    raise truncated()


def read_gif_animation(data: bytes, options: ReadOptions) -> Animation | None:
    """Open a GIF as an animation, or return None if it has only one frame."""
    frames, extensions, warning = _split_blocks(data)
    if len(frames) < 2:
        return None

    def iter_frames() -> Iterator[Frame]:
        for frame, canvas in zip(frames, _composite(data, frames, options), strict=True):
            delay = Fraction(int.from_bytes(frame.control[1:3], "little"), 100)
            yield rgba_frame(canvas, delay)

    repeats, ancillary = None, []
    for block in (bytes(each) for each in extensions if each[:2] in _KEPT_EXTENSIONS):
        if looping := _LOOPING.match(block):
            repeats = int.from_bytes(looping[1], "little")
        elif block.startswith(_STAMP_EXTENSION):
            ancillary.append(Chunk(STAMP_CHUNK, block[len(_STAMP_EXTENSION) + 1 : -1]))
        else:
            ancillary.append(Chunk(b"", block))
    width, height = _canvas_size(data, frames, options)
    plays = gif_plays(repeats)
    return Animation(
        "gif", width, height, len(frames), plays, iter_frames, ancillary=ancillary, caveat=warning
    )


def write_gif_animation(
    animation: Animation, palette: Array, deltas: Sequence[DeltaFrame]
) -> bytes:
    """Build a GIF from delta frames whose pixels are already compressed with LZW."""
    if max(animation.width, animation.height) > _MAX_UINT16:
        raise OutputError(f".gif holds at most {_MAX_UINT16:,} pixels a side; use .png")
    sharing = [delta for delta in deltas if delta.palette is None]
    flags, table = _colour_table(palette if sharing else palette[:1], sharing)
    screen = struct.pack("<HHBxx", animation.width, animation.height, flags | _8_BIT_PRIMARIES)
    parts = [b"GIF89a", screen, table]
    if animation.plays != 1:  # GIF counts the repeats after the first play, and 0 means for ever.
        repeats = min(max(animation.plays - 1, 0), _MAX_UINT16)
        parts += [b"!\xff\x0bNETSCAPE2.0\x03\x01", struct.pack("<Hx", repeats)]
    for name, data in animation.ancillary:
        parts.append(
            _STAMP_EXTENSION + bytes([len(data)]) + data + b"\0" if name == STAMP_CHUNK else data
        )
    for delta in deltas:
        has_index = delta.transparent is not None
        if has_index or animation.count > 1:
            control = (_CLEAR if delta.clears else _KEEP) << 2 | has_index
            delay = min(round(100 * delta.delay), _MAX_UINT16)
            parts += [b"!\xf9\x04", struct.pack("<BHBx", control, delay, delta.transparent or 0)]
        flags, table = (0, b"") if delta.palette is None else _colour_table(delta.palette, [delta])
        parts += [b",", struct.pack("<4HB", *delta[:4], flags), table, delta.data]
    return b"".join([*parts, b";"])


def _colour_table(palette: Array, users: Sequence[DeltaFrame]) -> tuple[int, bytes]:
    """Return the flags and bytes of a colour table, padded to include every transparent index."""
    highest = max([len(palette) - 1, 1, *(delta.transparent or 0 for delta in users)])
    depth = highest.bit_length()
    return _HAS_TABLE | depth - 1, palette[:, :3].tobytes().ljust(3 << depth, b"\0")
