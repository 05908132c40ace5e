"""Animated PNG. Each frame is decoded as a file of its own, so that it keeps its depth."""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from imgseg.io.chunks import SIGNATURE, Chunk, join_chunks, split_chunks
from imgseg.io.colour import cast_samples, white_level
from imgseg.io.limits import check_frames, damaged, truncated
from imgseg.io.png import Header
from imgseg.runtime.arrays import Array

_CONTROL = struct.Struct(">4xIIIIHHBB")
_CLEAR, _RESTORE = 1, 2  # What becomes of a frame before the next is drawn.


class Control(NamedTuple):
    """An fcTL chunk."""

    width: int
    height: int
    left: int = 0
    top: int = 0
    delay: int = 0
    delay_units: int = 0  # In a second.
    disposal: int = _CLEAR
    blended: int = False


class Frame(NamedTuple):
    control: Control
    chunks: list[Chunk]  # Those of a still PNG.


def claimed_frames(data: bytes) -> int:
    """The count in the acTL chunk. It is 0 if no such chunk comes before the pixels."""
    position = len(SIGNATURE)
    while position + 12 <= len(data):
        length, name, count = struct.unpack_from(">I4sI", data, position)
        if name == b"acTL":
            check_frames(count)
            return int(count)
        if name == b"IDAT":
            break
        position += length + 12
    return 0


def read_frames(data: bytes, indices: bool = False) -> tuple[list[Frame], str]:
    """The frames that a browser plays, and a sentence on any other picture that the file holds.

    With `indices`, each entry of the palette is replaced by the grey of its index.
    """
    claimed = claimed_frames(data)
    head, *chunks = split_chunks(data)
    unplayed = ""
    shared: list[Chunk] = []
    frames: list[Frame] = []

    def start(control: Control) -> None:
        size = struct.pack(">II", control.width, control.height)
        frames.append(Frame(control, [Chunk(b"IHDR", size + head.data[8:]), *shared]))

    for name, body in chunks:
        if name == b"PLTE" and indices:
            body = np.arange(len(body) // 3, dtype=np.uint8).repeat(3).tobytes()
        if name == b"fcTL":
            if len(frames) == max(claimed, 1):
                unplayed = "the PNG holds frames that it does not declare, which are not read"
                break
            start(Control(*_CONTROL.unpack(body)))
        elif name == b"IDAT" and claimed and not frames:
            unplayed = "the APNG has a separate default image, which is left out of its frames"
        elif name in (b"IDAT", b"fdAT"):
            if not frames:
                start(Control(*struct.unpack_from(">II", head.data)))
            frames[-1].chunks.append(Chunk(b"IDAT", body if name == b"IDAT" else body[4:]))
        elif name in (b"PLTE", b"tRNS"):
            shared.append(Chunk(name, body))
            if frames:  # These may come between the first frame's control and its pixels.
                frames[-1].chunks.append(shared[-1])
    if len(frames) < claimed:
        raise truncated(f"it has {len(frames)} of its {claimed} frames")
    return frames, unplayed


def screens(
    header: Header, frames: list[Frame], decode: Callable[[bytes], Array]
) -> Iterator[Array]:
    """The H×W×C screen after each frame. Copy it to keep it.

    The last channel is always alpha, since a cleared area is transparent even in an opaque file.
    """
    screen = None
    for control, chunks in frames:
        width, height, left, top = control[:4]
        if left + width > header.width or top + height > header.height:
            raise damaged("a frame lies outside the picture")
        pixels = decode(join_chunks(chunks)).reshape(height, width, -1)
        has_alpha = pixels.shape[2] in (2, 4)
        if not has_alpha:
            pixels = np.dstack([pixels, np.full_like(pixels[..., :1], white_level(pixels.dtype))])
        if screen is None:
            screen = np.zeros((header.height, header.width, pixels.shape[2]), pixels.dtype)
        area = screen[top : top + height, left : left + width]
        before = area.copy() if control.disposal == _RESTORE else 0
        area[:] = _over(pixels, area) if control.blended and has_alpha else pixels
        yield screen
        if control.disposal in (_CLEAR, _RESTORE):
            area[:] = before


def _over(upper: Array, lower: Array) -> Array:
    white = white_level(upper.dtype)
    top = upper[..., -1:] / white
    through = lower[..., -1:] / white * (1 - top)
    opacity = top + through
    colour = (upper[..., :-1] * top + lower[..., :-1] * through) / np.where(opacity, opacity, 1)
    mixed = cast_samples(np.dstack([colour, opacity * white]), upper.dtype)
    return np.where(through, mixed, upper)
