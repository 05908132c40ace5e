"""Files into .qtd and out again."""

from dataclasses import replace

from imgseg.compression.qtd.codec import decode_qtd, encode_within
from imgseg.io.files import read_bytes
from imgseg.io.image import Image
from imgseg.io.indices import has_indices, remember_indices
from imgseg.io.limits import Request
from imgseg.io.read import read_stored
from imgseg.io.write import encode_image, natural_format
from imgseg.runtime.notices import notice
from imgseg.scoring.fidelity import fidelity, finite
from imgseg.workflows.jobs import Job, Product, Row, sizes_row


def compress_by_quadtree(
    max_error: int, max_bytes: int | None, request: Request, job: Job
) -> Product:
    original = read_bytes(job.source())
    image = read_stored(original, request, origin=job.source())
    if has_indices(original) and not max_error and max_bytes is None:
        numbers = read_stored(original, replace(request, numbers=True))
        image = remember_indices(image, numbers.pixels)
    data, bound, decoded = encode_within(image, max_error, max_bytes)
    if len(data) > len(original):
        notice(
            f"the result is larger than the input: {len(data):,} bytes against {len(original):,}"
        )
    psnr, _ = fidelity(image, decoded)
    _, largest_error = fidelity(Image(image.samples), decoded, 1)  # Under alpha 0 too.
    row: Row = {"width": image.width, "height": image.height, "method": "qtd", "max_error": bound}
    row |= {"psnr": finite(psnr), "largest_error": largest_error}
    return Product([row | sizes_row(len(original), len(data))], {job.targets["image"]: data})


def restore(request: Request, job: Job) -> Product:
    packed, target = read_bytes(job.source()), job.targets["image"]
    image = decode_qtd(packed, max_pixels=request.max_pixels)
    if natural_format(image) == "tif":
        target = target.as_tiff()
    data = encode_image(image, target.file_format)
    row = {"width": image.width, "height": image.height, **sizes_row(len(packed), len(data))}
    return Product([row], {target: data})
