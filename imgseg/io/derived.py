"""Pictures made from an image, each with as much of its metadata as is still true of it."""

from dataclasses import replace

import numpy as np

from imgseg.core.image import Image
from imgseg.core.metadata import Metadata
from imgseg.io.colour import to_srgb
from imgseg.io.formats import Fact, formats
from imgseg.io.profiles import colour_space_of, profile_of
from imgseg.io.write import announce_dropped
from imgseg.runtime.arrays import Array

_FLOAT_STEP = 2e-6  # GDAL takes a float within a few parts in ten million of nodata for nodata.


def as_mean(image: Image, pixels: Array) -> Image:
    """`pixels` are means in the image's units. One that equals nodata by chance is moved off it."""
    mean = replace(image, pixels=pixels)
    if image.nodata is None or not np.isfinite(image.nodata):
        return mean
    nodata, whole = image.nodata, mean.samples.dtype.kind != "f"
    step = 1 if whole else max(abs(nodata) * _FLOAT_STEP, float(np.finfo(np.float32).tiny))
    near = (mean.samples > nodata - step / 2) & (mean.samples < nodata + step / 2)
    lost = (near | (mean.samples == nodata)) & (image.samples != nodata)
    lost[..., image.bands :] = False
    if image.valid is not None:
        lost &= image.valid[..., np.newaxis]
    if not lost.any():
        return mean
    moved = mean.samples.copy()
    moved[lost] = nodata + np.where(image.samples[lost] > nodata, step, -step)
    return replace(mean, pixels=moved.reshape(pixels.shape))


def as_overlay(image: Image, pixels: Array, file_format: str) -> Image:
    """`pixels` show the image in 8-bit RGB or RGBA. They are for the eye, so no loss is told."""
    holds, source = formats()[file_format].holds, image.metadata
    metadata = source.placement() if Fact.GEOREFERENCING in holds else Metadata(dpi=source.dpi)
    if Fact.TRANSPARENCY not in holds:
        pixels = pixels[..., :3]
    if colour_space_of(source.icc_profile) == "gray":
        ramp = Image(np.arange(256, dtype=np.uint8)[np.newaxis], metadata=source)
        pixels = np.dstack([to_srgb(ramp).samples[0, :, 0][pixels[..., :3]], pixels[..., 3:]])
    elif image.bands in (1, 3):
        metadata = replace(metadata, icc_profile=source.icc_profile, png_colour=source.png_colour)
    return Image(pixels, pixels.shape[2] == 4, metadata=metadata)


def for_palette(image: Image, file_format: str, srgb: bool = False) -> Image:
    """The image as a palette file can show it, with a notice for what that file drops.

    Colours become sRGB if `srgb` asks for it, or if the file could not say what they mean.
    """
    # A palette is RGB, so a grey profile does not suit it. GIF holds no profile at all.
    if srgb or file_format == "gif" or colour_space_of(image.metadata.icc_profile) == "gray":
        image = to_srgb(image)
    source = image.metadata
    holds = {Fact.NODATA, Fact.TRANSPARENCY, Fact.COLOUR_PROFILE}  # Nodata becomes transparent.
    holds |= {Fact.HDR} if file_format == "png" else set()
    announce_dropped(image, file_format, holds, keeper="qtd")  # `compress` writes no TIFF.
    profile = source.icc_profile if file_format == "png" else profile_of(source, 3)
    return replace(image, metadata=Metadata(profile, source.png_colour, source.dpi))
