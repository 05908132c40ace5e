"""Deciding which metadata an output keeps, for mean images, overlays and palette images."""

from dataclasses import replace

import numpy as np

from imgseg.core.image import Image
from imgseg.core.metadata import Metadata
from imgseg.io.colour import colour_space_of, profile_of, to_srgb
from imgseg.io.formats import FORMATS, Capability
from imgseg.io.write import announce_dropped
from imgseg.runtime.arrays import Array

# GDAL treats a float within a few parts in ten million of the nodata value as nodata. A relative
# step of this size is enough to get clear of that.
_FLOAT_STEP = 2e-6


def as_mean(image: Image, pixels: Array) -> Image:
    """Wrap `pixels`, which hold the mean of each segment, with the metadata of `image`.

    A mean that happens to equal the nodata value is nudged away from it, so that it stays valid.
    """
    mean = replace(image, pixels=pixels)
    if image.nodata is None or not np.isfinite(image.nodata):
        return mean
    nodata, is_float = image.nodata, mean.samples.dtype.kind == "f"
    step = max(abs(nodata) * _FLOAT_STEP, float(np.finfo(np.float32).tiny)) if is_float else 1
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
    """Wrap an 8-bit RGB or RGBA rendering of `image` with the metadata that still applies to it.

    An overlay is only for viewing, so whatever `file_format` cannot hold is dropped silently.
    """
    holds, source = FORMATS[file_format].holds, image.metadata
    metadata = (
        source.placement() if Capability.GEOREFERENCING in holds else Metadata(dpi=source.dpi)
    )
    if Capability.TRANSPARENCY not in holds:
        pixels = pixels[..., :3]
    if colour_space_of(source.icc_profile) == "gray":  # RGB cannot carry it, so it is applied.
        ramp = Image(np.arange(256, dtype=np.uint8)[np.newaxis], metadata=source)
        pixels = np.dstack([to_srgb(ramp).samples[0, :, 0][pixels[..., :3]], pixels[..., 3:]])
    elif image.bands in (1, 3):
        metadata = replace(metadata, icc_profile=source.icc_profile, png_colour=source.png_colour)
    return Image(pixels, pixels.shape[2] == 4, metadata=metadata)


def for_palette(image: Image, file_format: str, srgb: bool = False) -> Image:
    """Prepare an image to be saved with a palette, with a notice of the metadata that is lost.

    Colours are converted to sRGB if `srgb` is set, or if the format cannot hold their profile.
    """
    # A palette is RGB, so a grey profile does not suit it. GIF holds no profile at all.
    if srgb or file_format == "gif" or colour_space_of(image.metadata.icc_profile) == "gray":
        image = to_srgb(image)
    source = image.metadata
    # Nodata counts as kept, because it becomes transparent.
    holds = {Capability.NODATA, Capability.TRANSPARENCY, Capability.COLOUR_PROFILE}
    holds |= {Capability.HDR} if file_format == "png" else set()
    # `compress` cannot write TIFF, so the notice recommends .qtd.
    announce_dropped(image, file_format, holds, alternative="qtd")
    profile = source.icc_profile if file_format == "png" else profile_of(source, 3)
    return replace(image, metadata=Metadata(profile, source.png_colour, source.dpi))
