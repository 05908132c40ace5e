"""Files into .qtd and out again."""

import os
from dataclasses import replace

import numpy as np

from imgseg.batch.jobs import Job, Product, Row, sizes_row
from imgseg.compression.qtd.bounds import bound_of, measured_range
from imgseg.compression.qtd.codec import encode_within
from imgseg.compression.qtd.decoding import decode_frame, decode_stack
from imgseg.core.image import Image
from imgseg.core.stack import Stack, frames_of, masked_alike
from imgseg.io.files import read_bytes, reading
from imgseg.io.indices import has_indices, remember_indices
from imgseg.io.limits import Request
from imgseg.io.read import read_stored, read_whole
from imgseg.io.write import encode_image, natural_format
from imgseg.metrics.fidelity import fidelity, finite
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import row_bands


def compress_by_quadtree(
    max_error: float | str, max_bytes: int | None, request: Request, job: Job
) -> Product:
    original = read_bytes(job.source())
    picture = read_whole(original, request, origin=job.source())
    if (
        isinstance(picture, Image)
        and has_indices(original)
        and max_bytes is None
        and not bound_of(max_error, [picture])
    ):
        numbers = read_stored(original, replace(request, numbers=True))
        picture = remember_indices(picture, numbers.pixels)
    data, bound, decoded = encode_within(picture, max_error, max_bytes)
    if len(data) > len(original):
        notice(
            f"the result is larger than the input: {len(data):,} bytes against {len(original):,}"
        )
    tall = _one_above_another(frames_of(picture))
    decoded = decoded.reshape(tall.samples.shape)
    psnr, _ = fidelity(_without_outliers(tall) if bound else tall, decoded)
    row = _sides(picture) | {"method": "qtd", "max_error": bound, "psnr": finite(psnr)}
    row["largest_error"] = _largest_error(tall.samples, decoded)
    return Product([row | sizes_row(len(original), len(data))], {job.targets["image"]: data})


def restore(request: Request, job: Job) -> Product:
    target = job.targets["image"]
    with reading(job.source()) as file:
        stack = decode_stack(file, request) if request.frame is None else None
        picture = stack or decode_frame(file, request).image
        packed = file.seek(0, os.SEEK_END)
    if isinstance(picture, Stack) or natural_format(picture) == "tif":
        target = target.as_tiff()
    data = encode_image(picture, target.file_format)
    return Product([_sides(picture) | sizes_row(packed, len(data))], {target: data})


def _sides(picture: Image | Stack) -> Row:
    frames = frames_of(picture)
    row: Row = {"width": frames[0].width, "height": frames[0].height}
    return row | {"frames": len(frames)} if isinstance(picture, Stack) else row


def _one_above_another(frames: tuple[Image, ...]) -> Image:
    if len(frames) == 1:
        return frames[0]
    masks = [frame.mask for frame in masked_alike(frames) if frame.mask is not None]
    pixels = np.concatenate([frame.pixels for frame in frames])
    return replace(frames[0], pixels=pixels, mask=np.concatenate(masks) if masks else None)


def _without_outliers(image: Image) -> Image:
    """An undeclared fill value would be PSNR's peak, and make any error look small."""
    low, high, outliers = measured_range([image])
    if not outliers.size:
        return image
    bands = image.samples[..., : image.bands]
    inside = np.asarray(((bands >= low) & (bands <= high)).all(axis=2))
    # If a whole band lies far from the others, no pixel would be left to measure.
    return image.within(inside) if inside.any() else image


def _largest_error(samples: Array, decoded: Array) -> float:
    """Over every sample, even under alpha 0 or beside a NaN in another band."""
    wide = np.float32 if samples.itemsize < 4 else np.float64
    with np.errstate(invalid="ignore"):
        errors = (
            np.abs(np.subtract(samples[rows], decoded[rows], dtype=wide))
            for rows in row_bands(samples.shape)
        )
        return max(float(np.fmax.reduce(each, axis=None, initial=0)) for each in errors)
