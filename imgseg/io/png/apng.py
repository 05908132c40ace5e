"""Reading and writing animated PNG (APNG).

Each frame is decoded as a PNG file of its own and composited here, so that it keeps its depth.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import count
from typing import NamedTuple

import imagecodecs
import numpy as np

from imgseg.core.animation import STAMP_CHUNK, Animation, DeltaFrame, Frame, rgba_frame
from imgseg.core.metadata import Chunk
from imgseg.core.stack import check_frames
from imgseg.io.colour import cast_samples, white_level
from imgseg.io.decoding import ReadOptions, damaged, truncated
from imgseg.io.orientation import upright_animation
from imgseg.io.png.ancillary import png_orientation, without_orientation
from imgseg.io.png.chunks import (
    INDEXED,
    PngHeader,
    assemble_png,
    bit_depth,
    chunks_by_name,
    join_chunks,
    png_metadata,
    read_header,
    split_chunks,
    walk_chunks,
)
from imgseg.runtime.arrays import Array

_CONTROL = struct.Struct(">4xIIIIHHBB")
_CLEAR, _RESTORE = 1, 2  # Disposal methods: what happens to a frame before the next is drawn.

_MAX_DELAY_TERM = 65535  # The largest numerator or denominator of a delay.


class FrameControl(NamedTuple):
    """The fields of an fcTL chunk, which places and times one frame."""

    width: int
    height: int
    left: int = 0
    top: int = 0
    delay: int = 0
    delay_units: int = 0  # The delay is `delay / delay_units` seconds.
    disposal: int = _CLEAR
    blended: int = False


class ApngFrame(NamedTuple):
    """One stored frame of an APNG."""

    control: FrameControl
    chunks: list[Chunk]  # The chunks of a still PNG that shows only this frame.


def claimed_frames(data: bytes) -> int:
    """Return the number of frames that acTL declares, or 0 if no acTL precedes the pixels."""
    for name, body, _ in walk_chunks(data):
        if name == b"acTL":
            claimed = int.from_bytes(body[:4])
            check_frames(claimed)
            return claimed
        if name == b"IDAT":
            break
    return 0


def split_apng(data: bytes, indices: bool = False) -> tuple[list[ApngFrame], str]:
    """Split an APNG into the frames that a browser plays, each with the chunks of a still PNG.

    The second result is a warning if the file holds other pictures too, and is otherwise empty.
    With `indices`, each palette entry is replaced by the grey level that equals its index.
    """
    claimed = claimed_frames(data)
    head, *chunks = split_chunks(data)
    warning = ""
    shared: list[Chunk] = []
    frames: list[ApngFrame] = []

    def start(control: FrameControl) -> None:
        size = struct.pack(">II", control.width, control.height)
        frames.append(ApngFrame(control, [Chunk(b"IHDR", size + head.data[8:]), *shared]))

    for name, body in chunks:
        if name == b"PLTE" and indices:
            body = np.arange(len(body) // 3, dtype=np.uint8).repeat(3).tobytes()
        if name == b"fcTL":
            if len(frames) == max(claimed, 1):
                warning = "the PNG holds frames that it does not declare, which are not read"
                break
            start(FrameControl(*_CONTROL.unpack(body)))
        elif name == b"IDAT" and claimed and not frames:
            warning = "the APNG has a separate default image, which is left out of its frames"
        elif name in (b"IDAT", b"fdAT"):
            if not frames:
                start(FrameControl(*struct.unpack_from(">II", head.data)))
            frames[-1].chunks.append(Chunk(b"IDAT", body if name == b"IDAT" else body[4:]))
        elif name in (b"PLTE", b"tRNS"):
            shared.append(Chunk(name, body))
            if frames:  # These may come between the first frame's control and its pixels.
                frames[-1].chunks.append(shared[-1])
    if len(frames) < claimed:
        raise truncated(f"it has {len(frames)} of its {claimed} frames")
    return frames, warning


def composite_apng(
    header: PngHeader, frames: list[ApngFrame], decode: Callable[[bytes], Array]
) -> Iterator[Array]:
    """Yield the H×W×C canvas after each frame is drawn. The array is reused, so copy it to keep it.

    The last channel is always alpha, since a cleared area is transparent even in an opaque file.
    """
    canvas = None
    for control, chunks in frames:
        width, height, left, top = control[:4]
        if left + width > header.width or top + height > header.height:
            raise damaged("a frame lies outside the picture")
        pixels = decode(join_chunks(chunks)).reshape(height, width, -1)
        has_alpha = pixels.shape[2] in (2, 4)
        if not has_alpha:
            pixels = np.dstack([pixels, np.full_like(pixels[..., :1], white_level(pixels.dtype))])
        if canvas is None:
            canvas = np.zeros((header.height, header.width, pixels.shape[2]), pixels.dtype)
        area = canvas[top : top + height, left : left + width]
        before = area.copy() if control.disposal == _RESTORE else 0
        area[:] = _over(pixels, area) if control.blended and has_alpha else pixels
        yield canvas
        if control.disposal in (_CLEAR, _RESTORE):
            area[:] = before


def _over(upper: Array, lower: Array) -> Array:
    """Composite `upper` over `lower` with the Porter-Duff "over" operator, in straight alpha."""
    white = white_level(upper.dtype)
    top = upper[..., -1:] / white
    through = lower[..., -1:] / white * (1 - top)
    opacity = top + through
    colour = (upper[..., :-1] * top + lower[..., :-1] * through) / np.where(opacity, opacity, 1)
    mixed = cast_samples(np.dstack([colour, opacity * white]), upper.dtype)
    return np.where(through, mixed, upper)


def read_apng_animation(data: bytes, options: ReadOptions) -> Animation | None:
    """Open a PNG as an animation, or return None if it is a still image."""
    claimed = claimed_frames(data)
    header, chunks = read_header(data), chunks_by_name(data)
    if b"acTL" not in chunks:
        return None
    options.check_size(header.width, header.height)
    frames, warning = split_apng(data)
    if claimed < 2 and not warning and STAMP_CHUNK not in chunks:
        return None

    def iter_frames() -> Iterator[Frame]:
        shown = composite_apng(header, frames, imagecodecs.png_decode)
        for (control, _), canvas in zip(frames, shown, strict=True):
            yield rgba_frame(canvas, Fraction(control.delay, control.delay_units or 100))

    ancillary = without_orientation(
        each for each in split_chunks(data) if each.safe_to_copy or each.name == STAMP_CHUNK
    )
    plays, metadata = int.from_bytes(chunks[b"acTL"][4:8]), png_metadata(chunks)
    animation = Animation(
        "png", *header[:2], len(frames), plays, iter_frames, metadata, ancillary, warning
    )
    return upright_animation(animation, png_orientation(data, chunks))


def write_apng_animation(
    animation: Animation, palette: Array, deltas: Sequence[DeltaFrame]
) -> bytes:
    """Build an indexed APNG from delta frames whose pixels are already compressed."""
    header = PngHeader(animation.width, animation.height, bit_depth(len(palette)), INDEXED)
    *chunks, _ = split_chunks(assemble_png(header, b"\0", animation.metadata, palette))
    names = {chunk.name for chunk in chunks}
    chunks += [chunk for chunk in animation.ancillary if chunk.name not in names]
    chunks.append(Chunk(b"acTL", struct.pack(">II", len(deltas), animation.plays)))
    numbers = count()
    for delta in deltas:
        delay = min(delta.delay, Fraction(_MAX_DELAY_TERM))
        delay = delay.limit_denominator(_MAX_DELAY_TERM // (int(delay) + 1) or 1)
        place = delta.width, delta.height, delta.left, delta.top
        timing = delay.numerator, delay.denominator, delta.clears, delta.transparent is not None
        chunks.append(Chunk(b"fcTL", struct.pack(">5I2H2B", next(numbers), *place, *timing)))
        if delta is deltas[0]:
            chunks.append(Chunk(b"IDAT", delta.data))
        else:
            chunks.append(Chunk(b"fdAT", next(numbers).to_bytes(4) + delta.data))
    return join_chunks(chunks)
