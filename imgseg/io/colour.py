"""Colour conversions that belong to files: CMYK, ICC profiles and premultiplied alpha."""

import io
from dataclasses import replace

import numpy as np
import PIL.Image

from imgseg.io.image import Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice


def white_level(dtype: np.dtype) -> float:
    """The sample value that stands for full brightness or opacity."""
    return float(np.iinfo(dtype).max) if dtype.kind in "ui" else 1.0


def to_srgb(image: Image) -> Image:
    """Convert CMYK, and apply the ICC profile of an 8-bit image. Alpha is kept as it is."""
    profile = image.metadata.icc_profile
    managed = profile is not None and image.samples.dtype == np.uint8 and image.bands in (1, 3, 4)
    if not (image.cmyk or managed):
        return image
    colour, alpha = np.split(image.samples, [image.bands], axis=2)
    converted = _apply_profile(colour, profile) if profile and managed else None
    if converted is None and not image.cmyk:
        return image
    if converted is None:
        if profile and not managed:
            notice("a CMYK profile is applied to 8-bit samples only; colours are approximate")
        converted = _mix_inks(colour)
    metadata = replace(image.metadata, icc_profile=None, png_colour=())
    return Image(np.dstack([converted, alpha]), image.alpha, metadata=metadata)


def _apply_profile(colour: Array, profile: bytes) -> Array | None:
    from PIL import ImageCms

    height, width, bands = colour.shape
    mode = {1: "L", 3: "RGB", 4: "CMYK"}[bands]
    source = PIL.Image.frombytes(mode, (width, height), colour.tobytes())
    try:
        srgb = ImageCms.createProfile("sRGB")
        result = ImageCms.profileToProfile(source, io.BytesIO(profile), srgb, outputMode="RGB")
    except ImageCms.PyCMSError:
        notice("the ICC profile is unusable and was ignored")
        return None
    return np.asarray(result)


def _mix_inks(cmyk: Array) -> Array:
    white = white_level(cmyk.dtype)
    paper = 1 - cmyk.astype(np.float32) / white
    return cast_samples(paper[..., :3] * paper[..., 3:] * white, cmyk.dtype)


def unpremultiply(pixels: Array) -> Array:
    white = white_level(pixels.dtype)
    opacity = pixels[..., -1:].astype(np.float32) / white
    colour = pixels[..., :-1] / np.where(opacity > 0, opacity, 1)
    return np.dstack([cast_samples(colour, pixels.dtype), pixels[..., -1:]])


def cast_samples(values: Array, dtype: np.dtype) -> Array:
    """Floats as `dtype`, rounded and clipped if that holds integers."""
    if dtype.kind == "f":
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    clipped: Array = np.clip(np.rint(values), limits.min, limits.max)
    return clipped.astype(dtype)
