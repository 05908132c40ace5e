"""The jobs of `compress -m palette` and `palette`."""

from pathlib import Path

from imgseg.compression.palette.census import Census, census_of_image
from imgseg.compression.palette.choose import Palette, palette, palette_of_census
from imgseg.compression.palette.files import Original, compress_file, compress_in_place
from imgseg.compression.palette.options import PaletteOptions
from imgseg.io.files import read_bytes, reason_to_leave
from imgseg.io.limits import Request
from imgseg.io.palettes import encode_palette, hex_codes
from imgseg.io.read import as_image, read_stored
from imgseg.runtime.notices import notice
from imgseg.scoring.fidelity import finite
from imgseg.workflows.jobs import Job, Product, Row, sizes_row


def compress_by_palette(
    options: PaletteOptions, request: Request, in_place: bool, job: Job
) -> Product:
    data, target = read_bytes(job.source()), job.targets["image"]
    image = as_image(read_stored(data, request, origin=job.source()))
    original = Original(job.name, data, image, whole=request.frame is None)
    if not in_place:
        result = compress_file(original, options, target.file_format)
    elif reason := reason_to_leave(job.locate(job.name)):
        notice(f"the original is kept, since {reason}")
        result = original.unchanged(options)
    else:
        result = compress_in_place(original, options)
    row: Row = {"width": image.width, "height": image.height, "method": "palette"}
    row.update(k=result.k, psnr=finite(result.psnr), **sizes_row(len(data), len(result.data)))
    return Product([row], {} if in_place and result.data == data else {target: result.data})


def census_of(request: Request, job: Job) -> Product:
    return Product([], extra=census_of_image(read_stored(job.source(), request)))


def list_colours(k: int, request: Request, job: Job) -> Product:
    image = read_stored(job.source(), request)
    [row], files, _ = _listing(k, palette(image, k), job)
    return Product([{"width": image.width, "height": image.height, **row}], files)


def list_census(k: int, census: Census, job: Job) -> Product:
    return _listing(k, palette_of_census(census, k, alpha=False), job)


def _listing(k: int, found: Palette, job: Job) -> Product:
    colours, shares = found
    if len(colours) < k:
        notice(f"only {len(colours)} of {k} colours: there are no more")
    name = Path(job.relative).stem
    files = {
        target: encode_palette(colours, shares, name, target.file_format)
        for target in job.targets.values()
    }
    return Product([{"k": k, "colors": hex_codes(colours), "shares": shares.tolist()}], files)
