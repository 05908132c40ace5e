"""Palette compression as jobs: one file's, and one palette for many."""

import os
import stat
from pathlib import Path

from imgseg.compression.palette.census import census_of_image
from imgseg.compression.palette.files import Original, compress_file, compress_in_place
from imgseg.compression.palette.options import PaletteOptions
from imgseg.io.files import read_bytes
from imgseg.io.limits import Request
from imgseg.io.read import as_image, read_stored
from imgseg.runtime.notices import notice
from imgseg.scoring.fidelity import finite
from imgseg.workflows.jobs import Job, Product, Row, sizes_row


def compress_by_palette(
    options: PaletteOptions, request: Request, in_place: bool, job: Job
) -> Product:
    data, target = read_bytes(job.source()), job.targets["image"]
    image = as_image(read_stored(data, request))
    original = Original(job.name, data, image, whole=request.frame is None)
    if not in_place:
        result = compress_file(original, options, target.file_format)
    elif reason := _reason_to_leave(job.locate(job.name)):
        notice(f"{reason}, so the original is kept")
        result = original.unchanged(options)
    else:
        result = compress_in_place(original, options)
    row: Row = {"width": image.width, "height": image.height, "method": "palette"}
    row.update(k=result.k, psnr=finite(result.psnr), **sizes_row(len(data), len(result.data)))
    return Product([row], {} if in_place and result.data == data else {target: result.data})


def _reason_to_leave(path: Path) -> str | None:
    """A file is replaced by renaming, which splits a hard link and needs no right to write it."""
    status = path.stat()
    if status.st_nlink > 1:
        return "has another hard link"
    writable = status.st_mode & stat.S_IWUSR and os.access(path, os.W_OK)  # Root has any access.
    return None if writable else "is read-only"


def census_of(request: Request, job: Job) -> Product:
    return Product([], extra=census_of_image(read_stored(job.source(), request)))
