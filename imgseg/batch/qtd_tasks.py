"""The tasks that `compress -m qtd` and `decompress` run on each file of a batch."""

import os

from imgseg.batch.jobs import Job, JobResult, Row, sizes_row
from imgseg.compression.qtd.codec import decode_whole
from imgseg.compression.qtd.files import compress_to_qtd
from imgseg.core.image import Image
from imgseg.core.stack import Stack, frames_of
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import reading
from imgseg.io.write import encode_image, natural_format
from imgseg.metrics.fidelity import finite_or_none


def compress_qtd_task(
    max_error: float | str, max_bytes: int | None, request: ReadOptions, job: Job
) -> JobResult:
    """Compress one image file to .qtd, and report its size and its error."""
    result = compress_to_qtd(job.source(), request, max_error, max_bytes)
    row = _dimensions(result.original) | {
        "method": "qtd",
        "max_error": result.max_error,
        "psnr": finite_or_none(result.psnr),
        "largest_error": result.largest_error,
    }
    row |= sizes_row(result.original_bytes, len(result.data))
    return JobResult([row], {job.targets["image"]: result.data})


def decompress_task(request: ReadOptions, job: Job) -> JobResult:
    """Decode one .qtd file. The default output is PNG, or TIFF if a PNG cannot hold the image."""
    target = job.targets["image"]
    with reading(job.source()) as file:
        picture = decode_whole(file, request)
        compressed_bytes = file.seek(0, os.SEEK_END)
    if isinstance(picture, Stack) or natural_format(picture) == "tif":
        target = target.as_tiff()
    data = encode_image(picture, target.file_format)
    return JobResult(
        [_dimensions(picture) | sizes_row(compressed_bytes, len(data))], {target: data}
    )


def _dimensions(picture: Image | Stack) -> Row:
    frames = frames_of(picture)
    row: Row = {"width": frames[0].width, "height": frames[0].height}
    return row | {"frames": len(frames)} if isinstance(picture, Stack) else row
