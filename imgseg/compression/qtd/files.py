"""Compressing an image file to .qtd, and measuring what that lost.

This is the work of `imgseg compress -m qtd` on one file. It reads the file whole, with all its
frames and metadata, and encodes it exactly as `encode_qtd` does.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imgseg.compression.qtd.bounds import absolute_bound, measured_range
from imgseg.compression.qtd.codec import encode_within
from imgseg.core.image import Image
from imgseg.core.stack import Stack, frames_of, with_uniform_masks
from imgseg.io.colour import remember_indices
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import Source, read_bytes
from imgseg.io.png.reading import has_indices
from imgseg.io.read import read_stored, read_whole
from imgseg.metrics.fidelity import fidelity
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import row_bands


class QtdFileResult(NamedTuple):
    """The .qtd bytes for an image file, with the figures that the command reports."""

    data: bytes
    original: Image | Stack
    original_bytes: int
    max_error: float  # This is the bound that was used, in sample units.
    psnr: float
    largest_error: float


def compress_to_qtd(
    source: Source, request: ReadOptions, max_error: float | str, max_bytes: int | None
) -> QtdFileResult:
    """Read an image file, encode it as .qtd, and measure the error.

    `max_error` and `max_bytes` mean what they do in `encode_qtd`.
    """
    original = read_bytes(source)
    picture = read_whole(original, request, origin=source)
    if (
        isinstance(picture, Image)
        and has_indices(original)
        and max_bytes is None
        and not absolute_bound(max_error, [picture])
    ):
        # A palette image may be a label map, so a lossless copy keeps its indices too.
        numbers = read_stored(original, replace(request, numbers=True))
        picture = remember_indices(picture, numbers.pixels)
    data, bound, decoded = encode_within(picture, max_error, max_bytes)
    if len(data) > len(original):
        notice(
            f"the result is larger than the input: {len(data):,} bytes against {len(original):,}"
        )
    tall = _join_vertically(frames_of(picture))
    decoded = decoded.reshape(tall.samples.shape)
    psnr, _ = fidelity(_without_outliers(tall) if bound else tall, decoded)
    largest_error = _largest_error(tall.samples, decoded)
    return QtdFileResult(data, picture, len(original), bound, psnr, largest_error)


def _join_vertically(frames: tuple[Image, ...]) -> Image:
    """Join the frames of a stack into one tall image, so that they can be measured together."""
    if len(frames) == 1:
        return frames[0]
    masks = [frame.mask for frame in with_uniform_masks(frames) if frame.mask is not None]
    pixels = np.concatenate([frame.pixels for frame in frames])
    return replace(frames[0], pixels=pixels, mask=np.concatenate(masks) if masks else None)


def _without_outliers(image: Image) -> Image:
    """Mask the pixels that hold outliers, such as an undeclared fill value.

    Otherwise an outlier would set the peak of the PSNR, and make any error look small.
    """
    low, high, outliers = measured_range([image])
    if not outliers.size:
        return image
    bands = image.samples[..., : image.bands]
    inside = np.asarray(((bands >= low) & (bands <= high)).all(axis=2))
    # If a whole band lies far from the others, no pixel would be left to measure.
    return image.within(inside) if inside.any() else image


def _largest_error(samples: Array, decoded: Array) -> float:
    """Return the largest error of any sample, even in a pixel that is transparent or partly NaN."""
    wide = np.float32 if samples.itemsize < 4 else np.float64
    with np.errstate(invalid="ignore"):
        errors = (
            np.abs(np.subtract(samples[rows], decoded[rows], dtype=wide))
            for rows in row_bands(samples.shape)
        )
        return max(float(np.fmax.reduce(each, axis=None, initial=0)) for each in errors)
