"""Animated PNG: its frames as they are shown, and a file around pixels that are already coded."""

import struct
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import count

import imagecodecs

from imgseg.core.animation import STAMP, Clip, Patch, Screen, screen_of, upright_clip
from imgseg.io import apng, png
from imgseg.io.chunks import Chunk, join_chunks, split_chunks
from imgseg.io.indexed import bit_depth
from imgseg.io.limits import Request
from imgseg.io.notes import without_orientation
from imgseg.io.png_decoding import metadata_of, orientation_of
from imgseg.runtime.arrays import Array

_MOST = 65535  # Of either part of a delay.


def read_clip(data: bytes, request: Request) -> Clip | None:
    claimed = apng.claimed_frames(data)
    header, chunks = png.read_header(data), png.read_chunks(data)
    if b"acTL" not in chunks:
        return None
    request.check_size(header.width, header.height)
    frames, unplayed = apng.read_frames(data)
    if claimed < 2 and not unplayed and STAMP not in chunks:
        return None

    def screens() -> Iterator[Screen]:
        shown = apng.screens(header, frames, imagecodecs.png_decode)
        for (control, _), screen in zip(frames, shown, strict=True):
            yield screen_of(screen, Fraction(control.delay, control.delay_units or 100))

    notes = without_orientation(
        each for each in split_chunks(data) if each.safe_to_copy or each.name == STAMP
    )
    plays, metadata = int.from_bytes(chunks[b"acTL"][4:8]), metadata_of(chunks)
    clip = Clip("png", *header[:2], len(frames), plays, screens, metadata, notes, unplayed)
    return upright_clip(clip, orientation_of(data, chunks))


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
