"""A .qtd file to an image or a stack. Only the tiles of the wanted frames are read."""

from dataclasses import replace
from typing import BinaryIO

import numpy as np

from imgseg.compression.qtd import container
from imgseg.compression.qtd.container import SAMPLE_TYPES, Contents, Place
from imgseg.compression.qtd.tiles import decode_tile, decode_version_1
from imgseg.core.image import Decoded, Image
from imgseg.core.stack import Stack
from imgseg.io.indices import as_indices
from imgseg.io.limits import Request
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import parallel_map


def decode_frame(file: BinaryIO, request: Request) -> Decoded:
    contents, bounds = container.read_contents(file, request)
    frame = request.pick_frame(contents.frames)
    first = frame - frame % contents.header.tile_depth
    request.check_clip(contents.header.width, contents.header.height, frame + 1 - first)
    samples = _decode(file, contents, bounds, range(first, frame + 1))
    image = _image(samples[0] if frame == first else samples[-1].copy(), contents)
    if request.numbers:
        image = as_indices(image)
        image = replace(image, metadata=replace(image.metadata, colour_table=()))
    return Decoded(image)


def decode_stack(file: BinaryIO, request: Request) -> Stack | None:
    """None if the file holds an image."""
    contents, bounds = container.read_contents(file, request)
    if not contents.axes:
        return None
    request.check_clip(contents.header.width, contents.header.height, contents.frames)
    samples = _decode(file, contents, bounds, range(contents.frames))
    return Stack((_image(frame, contents) for frame in samples), contents.axes)


def _decode(file: BinaryIO, contents: Contents, bounds: list[int], wanted: range) -> Array:
    """Frames × H × W × C. The wanted frames start with the first of a tile."""
    header = contents.header
    shape = (len(wanted), header.height, header.width, header.channels)
    samples = np.empty(shape, SAMPLE_TYPES[header.sample_type])

    def restore(task: tuple[Place, bytes]) -> None:
        (frames, rows, columns), data = task
        part = samples[frames.start - wanted.start : frames.stop - wanted.start, rows, columns]
        if header.version == 1:
            decode_version_1(data, part[0], header.bands, contents.max_error, contents.nodata)
        else:
            decode_tile(data, part, header.bands, whole=frames.stop <= wanted.stop)

    tasks = [
        (place, container.read_tile(file, header, *bounds[number : number + 2]))
        for number, place in enumerate(contents.tiles())
        if place[0].start in wanted
    ]
    parallel_map(restore, tasks)
    return samples


def _image(samples: Array, contents: Contents) -> Image:
    flags, nodata, metadata = contents.header.flags, contents.nodata, contents.metadata
    pixels = samples[..., 0] if flags & container.NO_CHANNEL_AXIS else samples
    alpha, cmyk = bool(flags & container.ALPHA), bool(flags & container.CMYK)
    if contents.masked and alpha:
        pixels = samples[..., :-1] if samples.shape[2] > 2 else samples[..., 0]
        return Image(pixels, False, nodata, cmyk, metadata, samples[..., -1] != 0)
    return Image(pixels, alpha, nodata, cmyk, metadata)
