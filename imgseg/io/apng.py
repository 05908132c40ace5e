"""Animated PNG. Each frame is decoded as a file of its own, so that it keeps its depth."""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from imgseg.io.chunks import Chunk, join_chunks, split_chunks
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


def read_frames(data: bytes, indices: bool = False) -> list[Frame]:
    """A picture for viewers that show no animation, if there is one, counts as frame 0.

    With `indices`, each entry of the palette is replaced by the grey of its index.
    """
    head, *chunks = split_chunks(data)
    shared: list[Chunk] = []
    frames: list[Frame] = []

    def start(control: Control) -> None:
        size = struct.pack(">II", control.width, control.height)
        frames.append(Frame(control, [Chunk(b"IHDR", size + head.data[8:]), *shared]))

    for name, body in chunks:
        if name == b"PLTE" and indices:
            body = np.arange(len(body) // 3, dtype=np.uint8).repeat(3).tobytes()
        if name == b"fcTL":
            start(Control(*_CONTROL.unpack(body)))
        elif name in (b"IDAT", b"fdAT"):
            if not frames:
                start(Control(*struct.unpack_from(">II", head.data)))
            frames[-1].chunks.append(Chunk(b"IDAT", body if name == b"IDAT" else body[4:]))
        elif name in (b"PLTE", b"tRNS"):
            shared.append(Chunk(name, body))
            if frames:  # These may come between the first frame's control and its pixels.
                frames[-1].chunks.append(shared[-1])
    claimed = int.from_bytes(dict(chunks)[b"acTL"][:4])
    check_frames(claimed)
    if len(frames) < claimed:
        raise truncated(f"it has {len(frames)} of its {claimed} frames")
    return frames


def screens(
    header: Header, frames: list[Frame], decode: Callable[[bytes], Array]
) -> Iterator[Array]:
    """The H×W×C screen after each frame. Copy it to keep it."""
    screen = None
    for control, chunks in frames:
        width, height, left, top = control[:4]
        if left + width > header.width or top + height > header.height:
            raise damaged("a frame lies outside the picture")
        pixels = decode(join_chunks(chunks)).reshape(height, width, -1)
        if screen is None:
            screen = np.zeros((header.height, header.width, pixels.shape[2]), pixels.dtype)
        area = screen[top : top + height, left : left + width]
        before = area.copy() if control.disposal == _RESTORE else 0
        has_alpha = pixels.shape[2] in (2, 4)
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
