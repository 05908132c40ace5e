"""The batch job of `compress -m palette`: compresses one input and builds its result row."""

import math
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from imgseg.batch.jobs import STREAM, Job, JobResult, Row, sizes_row
from imgseg.compression.compress import compress_picture
from imgseg.compression.palette.encoder import CompressedFile
from imgseg.compression.palette.files import ONLY_8_BIT_PNGS
from imgseg.compression.palette.options import PaletteOptions
from imgseg.core.animation import Animation
from imgseg.core.image import Image
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import read_bytes, reason_not_to_replace
from imgseg.io.png.chunks import SIGNATURE, read_header
from imgseg.io.read import as_image, read_animation, read_stored, recognise
from imgseg.metrics.fidelity import finite_or_none
from imgseg.runtime.errors import ImgsegError, InputError
from imgseg.runtime.notices import notice


def compress_by_palette(
    options: PaletteOptions, request: ReadOptions, in_place: bool, job: Job
) -> JobResult:
    """Compress one input. In place, a file that is left as it is has no output to write."""
    data, target = read_bytes(job.source()), job.targets["image"]
    if in_place and data.startswith(SIGNATURE) and read_header(data).depth > 8:
        raise InputError(ONLY_8_BIT_PNGS)  # An animation too would lose its depth for good.
    reason = in_place and reason_not_to_replace(job.locate(job.name))
    picture = read_animation(data, request) or as_image(read_stored(data, request, job.source()))
    if in_place and isinstance(picture, Image) and recognise(BytesIO(data)).title == "GIF":
        reason = reason or "a still GIF is best made a PNG"
    if reason:
        notice(f"the original is kept, since {reason}")
        result = CompressedFile(data, math.inf, options.k)
    else:
        if isinstance(picture, Image) and _holds_measurements(picture):
            notice('a palette keeps only the look of this data; `method="qtd"` keeps its values')
        file_format, whole = None if in_place else target.file_format, request.frame is None
        result = compress_picture(
            picture, options, file_format, data=data, name=job.name, whole=whole, in_place=in_place
        )
    row: Row = {**picture_row(picture), "method": "palette"}
    row.update(
        k=result.k, psnr=finite_or_none(result.psnr), **sizes_row(len(data), len(result.data))
    )
    return JobResult([row], {} if in_place and result.data == data else {target: result.data})


def picture_row(picture: Image | Animation) -> Row:
    """Return the result fields that give a picture's size, and an animation's number of frames."""
    frames = {"frames": picture.count} if isinstance(picture, Animation) else {}
    return {"width": picture.width, "height": picture.height, **frames}


def animated_format(request: ReadOptions, job: Job) -> str | None:
    """Return an animated input's own format, which is its output's default, or None for a still."""
    with suppress(ImgsegError):  # The job itself reports this error later.
        if job.name == STREAM or (job.input_format in ("gif", "webp") and Path(job.name).is_file()):
            animation = read_animation(read_bytes(job.source()), request)
            return animation.file_format if animation else None
    return None


def _holds_measurements(image: Image) -> bool:
    """Whether the samples are probably data and not colours: signed, float or georeferenced."""
    return image.pixels.dtype.kind in "fi" or bool(image.metadata.transform)
