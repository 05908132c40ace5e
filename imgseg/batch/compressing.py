"""The job of `compress -m palette`."""

import math
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from imgseg.batch.jobs import STREAM, Job, Product, Row, sizes_row
from imgseg.compression.palette.compressor import Compressed, vetted
from imgseg.compression.palette.files import (
    ONLY_SHALLOW_PNGS,
    Original,
    compress_file,
    compress_in_place,
)
from imgseg.compression.palette.options import PaletteOptions
from imgseg.core.animation import Clip
from imgseg.core.image import Image
from imgseg.io import png
from imgseg.io.files import read_bytes, reason_to_leave
from imgseg.io.limits import Request
from imgseg.io.read import as_image, read_clip, read_stored, recognise
from imgseg.metrics.fidelity import finite
from imgseg.runtime.errors import ImgsegError, InputError
from imgseg.runtime.notices import notice


def compress_by_palette(
    options: PaletteOptions, request: Request, in_place: bool, job: Job
) -> Product:
    data, target = read_bytes(job.source()), job.targets["image"]
    if in_place and data.startswith(png.SIGNATURE) and png.read_header(data).depth > 8:
        raise InputError(ONLY_SHALLOW_PNGS)  # An animation too would lose its depth for good.
    reason = in_place and reason_to_leave(job.locate(job.name))
    picture = read_clip(data, request) or as_image(read_stored(data, request, job.source()))
    if in_place and isinstance(picture, Image) and recognise(BytesIO(data)).title == "GIF":
        reason = reason or "a still GIF is best made a PNG"
    if reason:
        notice(f"the original is kept, since {reason}")
        result = Compressed(data, math.inf, options.k)
    elif isinstance(picture, Image):
        original = Original(job.name, data, picture, whole=request.frame is None)
        if picture.pixels.dtype.kind in "fi" or picture.metadata.transform:
            notice('a palette keeps only the look of this data; `method="qtd"` keeps its values')
        if in_place:
            result = compress_in_place(original, options)
        else:
            result = compress_file(original, options, target.file_format)
    else:
        result = _compress_clip(picture, data, options, None if in_place else target.file_format)
    result = vetted(result, replaces=data if in_place else None)
    row: Row = {**picture_row(picture), "method": "palette"}
    row.update(k=result.k, psnr=finite(result.psnr), **sizes_row(len(data), len(result.data)))
    return Product([row], {} if in_place and result.data == data else {target: result.data})


def picture_row(picture: Image | Clip) -> Row:
    frames = {"frames": picture.count} if isinstance(picture, Clip) else {}
    return {"width": picture.width, "height": picture.height, **frames}


def animated_format(request: Request, job: Job) -> str | None:
    """The format of an input that is an animation, which its output has by default."""
    with suppress(ImgsegError):  # The job fails in its turn, with this message.
        if job.name == STREAM or (job.input_format in ("gif", "webp") and Path(job.name).is_file()):
            clip = read_clip(read_bytes(job.source()), request)
            return clip.file_format if clip else None
    return None


def _compress_clip(
    clip: Clip, data: bytes, options: PaletteOptions, file_format: str | None
) -> Compressed:
    from imgseg.compression.animation.files import compress_clip, compress_clip_in_place

    if file_format is None:
        return compress_clip_in_place(clip, data, options)
    return compress_clip(clip, data, options, file_format)
