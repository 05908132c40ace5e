"""GIF. Pillow decodes each frame alone, and they are put together here as a browser does it."""

import io
import struct
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL.GifImagePlugin import GifImageFile

from imgseg.core.animation import check_frames_so_far
from imgseg.core.image import Decoded, Image
from imgseg.io.formats import Format
from imgseg.io.limits import Request, damaged, truncated
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice
from imgseg.runtime.options import late

_SCREEN_END = 13
_EXTENSION, _FRAME, _END, _CONTROL = 0x21, 0x2C, 0x3B, 0xF9
_HAS_TABLE = 0x80
_CLEAR, _RESTORE = 2, 3  # What becomes of a frame before the next is drawn.
_ALSO_RESTORE = 4  # Some encoders set the wrong bit for _RESTORE, and browsers accept it.


class Frame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    control: bytes  # Flags, delay and transparent index, or zeros.
    body: memoryview  # Flags, the frame's own colour table, and its pixels.

    @property
    def disposal(self) -> int:
        method = self.control[0] >> 2 & 7
        return _RESTORE if method == _ALSO_RESTORE else method

    @property
    def transparent(self) -> int | None:
        return self.control[3] if self.control[0] & 1 else None


class Contents(NamedTuple):
    frames: list[Frame]
    extensions: list[memoryview]  # All but the frames' controls, each from its introducing byte.
    flaw: str  # Why these frames may not be all that was meant to be shown, or "".


def _decode(file: BinaryIO, request: Request) -> Decoded:
    data = file.read()
    request.check_size(*struct.unpack_from("<HH", data, 6))
    frames, _, flaw = read_contents(data)
    if not frames:
        raise damaged("it has no frame")
    wanted = request.pick_frame(len(frames))
    if flaw:
        notice(flaw)
    screen = next(islice(screens(data, frames, request), wanted, None))
    if request.numbers:
        return Decoded(Image(screen[..., 0].copy()))
    # Pillow reads a table of the greys in order as grey, and so must this.
    grey = all(_open(data, frame).mode == "L" for frame in frames[: wanted + 1])
    alpha = frames[0].transparent is not None or not screen[..., 3].all()
    pixels = screen.take(([0] if grey else [0, 1, 2]) + [3] * alpha, axis=2)
    return Decoded(Image(pixels[..., 0] if pixels.shape[2] == 1 else pixels, alpha))


def read_contents(data: bytes) -> Contents:
    """Split the file into its blocks, without decoding any pixels."""
    frames: list[Frame] = []
    extensions, flaw, control = [], "", bytes(4)
    stray = False
    view, position = memoryview(data), _SCREEN_END + _table_bytes(data[10])
    while position < len(data) and data[position] != _END:
        start = position
        if data[start] == _FRAME:
            check_frames_so_far(len(frames) + 1)
            left, top, width, height, flags = struct.unpack_from("<x4HB", data, start)
            position = _skip_blocks(data, start + 11 + _table_bytes(flags))
            frames.append(Frame(left, top, width, height, control, view[start + 9 : position]))
            control = bytes(4)
            if stray:
                flaw = "the GIF has stray bytes before a frame, at which some viewers stop"
        elif data[start] == _EXTENSION:
            position = _skip_blocks(data, start + 2)
            if data[start + 1] == _CONTROL:
                control = data[start:position][3:7].ljust(4, b"\0")
            else:
                extensions.append(view[start:position])
        else:
            position, stray = position + 1, True
    if position >= len(data):
        flaw = "the GIF has no end marker, so it may have been cut short"
    elif data[position + 1 : position + 2] in (bytes([_EXTENSION]), bytes([_FRAME])):
        flaw = "the GIF has further blocks after its end marker, which are not read"
    return Contents(frames, extensions, flaw)


def screen_size(data: bytes, frames: list[Frame], request: Request) -> tuple[int, int]:
    """The width and the height, if `request` allows them."""
    width, height = struct.unpack_from("<HH", data, 6)
    if frames[0].left == frames[0].top == 0:  # Some encoders state too small a screen, or none.
        width, height = max(width, frames[0].width), max(height, frames[0].height)
    request.check_size(width, height)
    return width, height


def screens(data: bytes, frames: list[Frame], request: Request) -> Iterator[Array]:
    """The RGBA screen after each frame, with the index as red if `request` asks for numbers.

    Copy it to keep it.
    """
    width, height = screen_size(data, frames, request)
    background = (frames[0].transparent or 0) * request.numbers
    screen = np.full((height, width), background, "<u4")
    for frame in frames:
        area = screen[frame.top : frame.top + frame.height, frame.left : frame.left + frame.width]
        before = area.copy() if frame.disposal == _RESTORE else background
        if area.size:
            request.check_size(frame.width, frame.height)
            _draw(_open(data, frame), area, frame.transparent, request.numbers)
        yield screen.view(np.uint8).reshape(height, width, 4)
        if frame.disposal in (_CLEAR, _RESTORE):
            area[:] = before


def _draw(picture: GifImageFile, area: Array, transparent: int | None, numbers: bool) -> None:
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


def _open(data: bytes, frame: Frame) -> GifImageFile:
    """The frame as an opaque file of its own."""
    size = struct.pack("<HH", frame.width, frame.height)
    head = data[:6] + size + data[10 : _SCREEN_END + _table_bytes(data[10])]
    return GifImageFile(io.BytesIO(head + b",\0\0\0\0" + size + frame.body + b";"))


def _table_bytes(flags: int) -> int:
    return 6 << (flags & 7) if flags & _HAS_TABLE else 0


def _skip_blocks(data: bytes, position: int) -> int:
    while position < len(data):
        if data[position] == 0:
            return position + 1
        position += data[position] + 1
    raise truncated()


FORMATS = (
    Format(
        "GIF",
        ("gif",),
        b"GIF8[79]a",
        _decode,
        read_clip=late("imgseg.io.gif_clips:read_clip"),
        write_clip=late("imgseg.io.gif_clips:write_clip"),
    ),
)
