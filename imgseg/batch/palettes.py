"""The jobs that count colours, for `palette` and for a shared palette."""

from pathlib import Path

from imgseg.batch.compressing import picture_row
from imgseg.batch.jobs import Job, Product, Row
from imgseg.compression.palette.census import Census, census_of_clip, census_of_image
from imgseg.compression.palette.choose import palette_of_census
from imgseg.io.files import read_bytes
from imgseg.io.limits import Request
from imgseg.io.palettes import encode_palette, hex_codes
from imgseg.io.read import as_image, read_clip, read_stored
from imgseg.runtime.notices import notice


def census_of(request: Request, job: Job) -> Product:
    return Product([], extra=_census(request, job)[1])


def list_colours(k: int, request: Request, job: Job) -> Product:
    size, census = _census(request, job)
    [row], files, _ = list_census(k, census, job)
    return Product([size | row], files)


def list_census(k: int, census: Census, job: Job) -> Product:
    colours, shares = palette_of_census(census, k, alpha=False)
    if len(colours) < k:
        notice(f"only {len(colours)} of {k} colours: there are no other main colours")
    name = Path(job.relative).stem
    files = {
        target: encode_palette(colours, shares, name, target.file_format)
        for target in job.targets.values()
    }
    return Product([{"k": k, "colors": hex_codes(colours), "shares": shares.tolist()}], files)


def _census(request: Request, job: Job) -> tuple[Row, Census]:
    data = read_bytes(job.source())
    if clip := read_clip(data, request):
        return picture_row(clip), census_of_clip(clip)
    image = as_image(read_stored(data, request, job.source()))
    return picture_row(image), census_of_image(image)
