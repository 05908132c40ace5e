"""Palette compression of files: when to keep the original, and one palette for many."""

from collections.abc import Iterable
from functools import reduce

from imgseg.compression.palette.census import Census, add_censuses, census_of_image
from imgseg.compression.palette.choose import choose_palette
from imgseg.compression.palette.search import PaletteOptions, compress_image
from imgseg.io import png
from imgseg.io.files import read_bytes
from imgseg.io.limits import Request
from imgseg.io.read import as_image, read_stored
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice
from imgseg.scoring.fidelity import finite
from imgseg.workflows.jobs import Job, Product, Row, sizes_row


def compress_by_palette(
    options: PaletteOptions, request: Request, in_place: bool, job: Job
) -> Product:
    original, target = read_bytes(job.source()), job.targets["image"]
    image = as_image(read_stored(original, request))
    shallow_png = original.startswith(png.SIGNATURE) and image.samples.itemsize == 1
    if in_place and not shallow_png:
        raise InputError("--in-place takes only PNGs of up to 8 bits; write a new file with -d")
    data, psnr, k = compress_image(image, options, target.file_format)
    files = {target: data}
    if len(data) >= len(original):
        sizes = f"{len(data):,} bytes against {len(original):,}"
        unchanged = finite(psnr) is None and options.palette is None and request.frame is None
        if in_place or (unchanged and shallow_png and target.file_format == "png"):
            notice(f"cannot be made smaller ({sizes}), so the original is kept")
            data, psnr = original, float("inf")
            files = {} if in_place else {target: original}
        elif len(data) > len(original):
            notice(f"the result is larger than the input: {sizes}")
    row: Row = {"width": image.width, "height": image.height, "method": "palette"}
    row.update(k=k, psnr=finite(psnr), **sizes_row(len(original), len(data)))
    return Product([row], files)


def census_of(request: Request, job: Job) -> Product:
    return Product([], extra=census_of_image(read_stored(job.source(), request)))


def shared_palette(censuses: Iterable[Census], k: int) -> Array | None:
    """None if no file could be read. Each then fails in its turn, with its own message."""
    remaining = iter(censuses)
    first = next(remaining, None)
    return None if first is None else choose_palette(reduce(add_censuses, remaining, first), k)
