"""Animated PNG: its frames as they are shown, and a file around pixels that are already coded."""

import struct
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import count

import imagecodecs
import numpy as np

from imgseg.io import apng, png
from imgseg.io.chunks import Chunk, join_chunks, split_chunks
from imgseg.io.clips import STAMP, Clip, Patch, Screen, screen_of
from imgseg.io.indexed import bit_depth
from imgseg.io.limits import Request
from imgseg.io.png_decoding import metadata_of
from imgseg.runtime.arrays import Array

_MOST = 65535  # Of either part of a delay.


def read_clip(data: bytes, request: Request) -> Clip | None:
    header, chunks = png.read_header(data), png.read_chunks(data)
    if b"acTL" not in chunks:
        return None
    request.check_size(header.width, header.height)
    frames = apng.read_frames(data)
    stored = split_chunks(data)
    names = [chunk.name for chunk in stored]
    if len(frames) < 2:
        return None
    if b"fcTL" not in names[: names.index(b"IDAT")]:  # That picture is for other viewers.
        frames = frames[1:]

    def screens() -> Iterator[Screen]:
        shown = apng.screens(header, frames, _with_alpha)
        for (control, _), screen in zip(frames, shown, strict=True):
            yield screen_of(screen, Fraction(control.delay, control.delay_units or 100))

    notes = [each for each in stored if each.safe_to_copy or each.name == STAMP]
    plays = int.from_bytes(chunks[b"acTL"][4:8])
    return Clip("png", *header[:2], len(frames), plays, screens, metadata_of(chunks), notes)


def _with_alpha(file: bytes) -> Array:
    """What a frame clears is transparent, even in a file without alpha."""
    pixels = np.atleast_3d(imagecodecs.png_decode(file))
    opaque = np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max)
    return np.dstack([pixels, opaque]) if pixels.shape[2] % 2 else pixels


def write_clip(clip: Clip, palette: Array, patches: Sequence[Patch]) -> bytes:
    header = png.Header(clip.width, clip.height, bit_depth(len(palette)), png.INDEXED)
    *chunks, _ = split_chunks(png.assemble(header, b"\0", clip.metadata, palette))
    names = {chunk.name for chunk in chunks}
    chunks += [note for note in clip.notes if note.name not in names]
    chunks.append(Chunk(b"acTL", struct.pack(">II", len(patches), clip.plays)))
    numbers = count()
    for patch in patches:
        delay = min(patch.delay, Fraction(_MOST))
        delay = delay.limit_denominator(_MOST // (int(delay) + 1) or 1)
        place = patch.width, patch.height, patch.left, patch.top
        timing = delay.numerator, delay.denominator, patch.clears, patch.transparent is not None
        chunks.append(Chunk(b"fcTL", struct.pack(">5I2H2B", next(numbers), *place, *timing)))
        if patch is patches[0]:
            chunks.append(Chunk(b"IDAT", patch.data))
        else:
            chunks.append(Chunk(b"fdAT", next(numbers).to_bytes(4) + patch.data))
    return join_chunks(chunks)
