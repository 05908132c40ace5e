"""Colour conversions that belong to files: CMYK, Lab, profiles, colour tables and alpha."""

from contextlib import suppress
from dataclasses import replace

import imagecodecs
import numpy as np

from imgseg.core.image import Image
from imgseg.io.profiles import colour_space_of, is_hdr, profile_of
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice

_SPACES = {1: "gray", 3: "rgb", 4: "cmyk"}  # By the number of bands.
_D50 = np.array([0.96422, 1, 0.82521], np.float32)
_D50_TO_SRGB = np.array(  # From XYZ to linear sRGB, with Bradford's adaptation of the white.
    [[3.13386, -1.61687, -0.49061], [-0.97877, 1.91614, 0.03345], [0.07195, -0.22899, 1.40524]],
    np.float32,
)


def white_level(dtype: np.dtype) -> float:
    """The sample value that stands for full brightness or opacity."""
    return float(np.iinfo(dtype).max) if dtype.kind in "ui" else 1.0


def to_srgb(image: Image) -> Image:
    """Convert CMYK, and apply a profile or PNG's colour chunks. Depth and alpha stay."""
    if is_hdr(image.metadata):
        notice("HDR colour was dropped, so the picture will look dull; convert it to SDR first")
    profile = profile_of(image.metadata, image.bands)
    plain = replace(image.metadata, icc_profile=None, png_colour=())
    colour, alpha = np.split(image.samples, [image.bands], axis=2)
    converted = _apply_profile(colour, profile) if profile else None
    if converted is None and image.cmyk:
        converted = _mix_inks(colour)
    if converted is None:
        return image if plain == image.metadata else replace(image, metadata=plain)
    if converted.shape != colour.shape:
        plain = plain.placement()
    # Nodata and NaN were converted with the rest, so a mask takes over from them.
    mask = image.mask if image.nodata is None and colour.dtype.kind != "f" else image.valid
    return Image(np.dstack([converted, alpha]), image.alpha, metadata=plain, mask=mask)


def _apply_profile(colour: Array, profile: bytes) -> Array | None:
    """RGB of the same type, or None and a notice."""
    if colour.dtype not in (np.uint8, np.uint16):
        white = white_level(colour.dtype)
        if not ((colour < 0) | (colour > white)).any():
            levels = cast_samples(np.nan_to_num(colour) * (65535 / white), np.dtype(np.uint16))
            rgb = _apply_profile(levels, profile)
            return None if rgb is None else cast_samples(rgb * (white / 65535), colour.dtype)
    elif (space := colour_space_of(profile)) == _SPACES.get(colour.shape[2]):
        with suppress(imagecodecs.CmsError):
            return imagecodecs.cms_transform(
                np.ascontiguousarray(colour[..., 0] if space == "gray" else colour),
                profile,
                imagecodecs.cms_profile("srgb"),
                colorspace=space,
                planar=False,
                outcolorspace="rgb",
            )
    notice("the ICC profile is unusable for these samples, and was dropped")
    return None


def _mix_inks(cmyk: Array) -> Array:
    white = white_level(cmyk.dtype)
    paper = 1 - cmyk.astype(np.float32) / white
    return cast_samples(paper[..., :3] * paper[..., 3:] * white, cmyk.dtype)


def lab_to_srgb(lab: Array, dtype: np.dtype) -> Array:
    """From L* of 0 to 100, a* and b*, under the D50 white of TIFF and ICC."""
    roots = (lab[..., :1] + 16) / 116 + lab[..., [1, 1, 2]] * np.array([1 / 500, 0, -1 / 200], "f4")
    xyz = np.where(roots > 6 / 29, roots**3, 3 * (6 / 29) ** 2 * (roots - 4 / 29)) * _D50
    light = (xyz @ _D50_TO_SRGB.T).clip(0, 1)
    levels = np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)
    return cast_samples(levels * white_level(dtype), dtype)


def look_up_colours(image: Image) -> Image:
    """Class numbers as their colours. Nodata becomes transparent."""
    metadata = image.metadata
    if not metadata.colour_table:
        return image
    numbers, rest = image.samples[..., 0], image.samples[..., 1:]
    if rest.dtype != np.uint8:
        rest = cast_samples(rest * (255 / white_level(rest.dtype)), np.dtype(np.uint8))
    table = np.array([*metadata.colour_table, (0, 0, 0)], np.uint8)  # Past its end is black.
    colours = table.take(numbers, axis=0, mode="clip")
    pixels, alpha = np.dstack([colours, rest]), image.alpha
    if image.nodata is not None:
        if not alpha:
            pixels, alpha = np.dstack([pixels, np.full(numbers.shape, 255, np.uint8)]), True
        pixels[numbers == image.nodata, -1] = 0
    shown = replace(metadata.placement(), icc_profile=metadata.icc_profile)
    return Image(pixels, alpha, metadata=shown, mask=image.mask)


def mask_as_alpha(image: Image) -> Image:
    """For a format that can leave pixels out only by making them transparent."""
    if image.mask is None:
        return image
    colour, alpha = np.split(image.samples, [image.bands], axis=2)
    opacity = alpha[..., 0] if image.alpha else colour.dtype.type(white_level(colour.dtype))
    return replace(image, pixels=np.dstack([colour, opacity * image.mask]), alpha=True, mask=None)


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
