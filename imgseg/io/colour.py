"""Colour management: ICC profiles, CMYK, Lab, colour tables and alpha.

Profiles are applied and built by Little CMS, through imagecodecs. The colour spaces in which pixels
are clustered are in `imgseg.features`.
"""

import struct
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import imagecodecs
import numpy as np

from imgseg.core.image import Image
from imgseg.core.metadata import Metadata
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice

_SPACES = {1: "gray", 3: "rgb", 4: "cmyk"}  # The ICC colour space for each number of bands.
_D50 = np.array([0.96422, 1, 0.82521], np.float32)
_D50_TO_SRGB = np.array(  # From XYZ to linear sRGB, with Bradford's adaptation of the white.
    [[3.13386, -1.61687, -0.49061], [-0.97877, 1.91614, 0.03345], [0.07195, -0.22899, 1.40524]],
    np.float32,
)

# The chromaticities (x, y) of white, red, green and blue, by the ITU-T H.273 code that cICP uses.
_D65 = (0.3127, 0.3290)
_SRGB_PRIMARIES, _SRGB_CURVE = 1, 13
_PRIMARIES = {
    _SRGB_PRIMARIES: (*_D65, 0.640, 0.330, 0.300, 0.600, 0.150, 0.060),
    5: (*_D65, 0.640, 0.330, 0.290, 0.600, 0.150, 0.060),  # PAL.
    6: (*_D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070),  # NTSC.
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),  # BT.2020.
    11: (0.314, 0.351, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),  # DCI P3.
    12: (*_D65, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),  # Display P3.
}
# The gamma of each H.273 transfer function. None stands for the sRGB curve, which browsers also use
# for the video transfer functions.
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0} | dict.fromkeys([1, 6, _SRGB_CURVE, 14, 15])
_PNG_UNIT = 100_000  # gAMA and cHRM store their values multiplied by this.
_CURVE_POINTS = 256
PACKED_GREY = 0x010101  # A packed colour is a multiple of this if it is grey.
_DATE = slice(24, 36)  # Where an ICC profile's header holds its creation date.


def white_level(dtype: np.dtype) -> float:
    """Return the sample value that stands for full brightness or opacity."""
    return float(np.iinfo(dtype).max) if dtype.kind in "ui" else 1.0


def cast_samples(values: Array, dtype: np.dtype) -> Array:
    """Convert floats to `dtype`, rounding and clipping them if it is an integer type."""
    if dtype.kind == "f":
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    # As a float, the largest 64-bit integer rounds up to a number that the type cannot hold.
    highest = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
    clipped: Array = np.clip(np.rint(values), limits.min, highest)
    return clipped.astype(dtype)


def srgb_to_linear(rgb: Array) -> Array:
    """Convert sRGB values to linear light. They are nominally 0 to 1, but may lie outside."""
    return np.where(rgb > 0.04045, ((np.maximum(rgb, 0) + 0.055) / 1.055) ** 2.4, rgb / 12.92)


def _linear_to_srgb(light: Array) -> Array:
    """Convert linear light from 0 to 1 to sRGB values. It inverts `srgb_to_linear`."""
    return np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)


def colour_space_of(profile: bytes | None) -> str | None:
    """Return the colour space of an ICC profile, such as "gray", "rgb" or "cmyk"."""
    return profile[16:20].decode("latin-1").strip().lower() if profile else None


def is_hdr(metadata: Metadata) -> bool:
    """Tell whether a cICP chunk declares colour that no ICC profile can express, as PQ or HLG."""
    codes = dict(metadata.png_colour).get(b"cICP", b"")
    return len(codes) == 4 and (codes[0] not in _PRIMARIES or codes[1] not in _GAMMAS)


def profile_of(metadata: Metadata, bands: int) -> bytes | None:
    """Return an ICC profile for the image's colours, or None if they are sRGB or unknown.

    A profile is built from PNG's colour chunks where needed. The order of precedence is PNG's:
    cICP, an embedded profile, the sRGB chunk, and then gAMA and cHRM.
    """
    chunks = dict(metadata.png_colour)
    codes, gamma, points = (chunks.get(name, b"") for name in (b"cICP", b"gAMA", b"cHRM"))
    if len(codes) == 4 and not is_hdr(metadata):
        return _build_profile(_PRIMARIES[codes[0]], _GAMMAS[codes[1]], bands == 1)
    if metadata.icc_profile or b"sRGB" in chunks or is_hdr(metadata):
        return metadata.icc_profile
    primaries = _PRIMARIES[_SRGB_PRIMARIES]
    if len(points) == 32:
        primaries = tuple(each / _PNG_UNIT for each in struct.unpack(">8I", points))
    power = _PNG_UNIT / int.from_bytes(gamma) if len(gamma) == 4 and any(gamma) else 2.2
    return _build_profile(primaries, None if abs(power - 2.2) < 0.05 else power, bands == 1)


@lru_cache(8)
def _build_profile(primaries: tuple[float, ...], gamma: float | None, grey: bool) -> bytes | None:
    """Build an ICC profile from primaries and a gamma, or return None if sRGB or invalid."""
    is_srgb = grey or np.allclose(primaries, _PRIMARIES[_SRGB_PRIMARIES], atol=1e-3)
    if (is_srgb and gamma is None) or not all(primaries[1::2]):
        return None
    white, *corners = ((*primaries[at : at + 2], 1.0) for at in range(0, 8, 2))
    light = srgb_to_linear(np.linspace(0, 1, _CURVE_POINTS))
    try:
        made = imagecodecs.cms_profile(
            "gray" if grey else "rgb",
            whitepoint=white,
            primaries=None if grey else [each for corner in corners for each in corner],
            transferfunction=None if gamma else np.rint(light * 65535).astype(np.uint16),
            gamma=gamma,
        )
    except imagecodecs.CmsError:  # The primaries are degenerate. Viewers ignore them too.
        return None
    profile = bytearray(made)
    # A fixed date makes the output reproducible.
    profile[_DATE] = struct.pack(">6H", 2000, 1, 1, 0, 0, 0)
    return bytes(profile)


def to_srgb(image: Image) -> Image:
    """Convert an image to sRGB from CMYK, an ICC profile or PNG's colour chunks.

    The sample type and the alpha channel are kept.
    """
    if is_hdr(image.metadata):
        notice("HDR colour was dropped, so the picture will look dull; convert it to SDR first")
    profile = profile_of(image.metadata, image.bands)
    plain = replace(image.metadata, icc_profile=None, png_colour=())
    colour, alpha = np.split(image.samples, [image.bands], axis=2)
    converted = _apply_profile(colour, profile) if profile else None
    if converted is None and image.cmyk:
        converted = _naive_cmyk_to_rgb(colour)
    if converted is None:
        return image if plain == image.metadata else replace(image, metadata=plain)
    if converted.shape != colour.shape:
        plain = plain.placement()
    # The conversion changed nodata and NaN samples too, so a mask marks them instead.
    mask = image.mask if image.nodata is None and colour.dtype.kind != "f" else image.valid
    return Image(np.dstack([converted, alpha]), image.alpha, metadata=plain, mask=mask)


def _apply_profile(colour: Array, profile: bytes) -> Array | None:
    """Convert samples to sRGB of the same type, or give a notice and return None on failure."""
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


def _naive_cmyk_to_rgb(cmyk: Array) -> Array:
    """Convert CMYK to RGB by the naive formula, for an image that has no usable profile."""
    white = white_level(cmyk.dtype)
    paper = 1 - cmyk.astype(np.float32) / white
    return cast_samples(paper[..., :3] * paper[..., 3:] * white, cmyk.dtype)


def lab_to_srgb(lab: Array, dtype: np.dtype) -> Array:
    """Convert CIELAB, with L* from 0 to 100 and the D50 white of TIFF and ICC, to sRGB samples."""
    roots = (lab[..., :1] + 16) / 116 + lab[..., [1, 1, 2]] * np.array([1 / 500, 0, -1 / 200], "f4")
    xyz = np.where(roots > 6 / 29, roots**3, 3 * (6 / 29) ** 2 * (roots - 4 / 29)) * _D50
    levels = _linear_to_srgb((xyz @ _D50_TO_SRGB.T).clip(0, 1))
    return cast_samples(levels * white_level(dtype), dtype)


def look_up_colours(image: Image) -> Image:
    """Replace class numbers with RGB from the image's colour table. Nodata becomes transparent."""
    metadata = image.metadata
    if not metadata.colour_table:
        return image
    numbers, rest = image.samples[..., 0], image.samples[..., 1:]
    if rest.dtype != np.uint8:
        rest = cast_samples(rest * (255 / white_level(rest.dtype)), np.dtype(np.uint8))
    # Numbers beyond the table are black.
    table = np.array([*metadata.colour_table, (0, 0, 0)], np.uint8)
    colours = table.take(numbers, axis=0, mode="clip")
    pixels, alpha = np.dstack([colours, rest]), image.alpha
    if image.nodata is not None:
        if not alpha:
            pixels, alpha = np.dstack([pixels, np.full(numbers.shape, 255, np.uint8)]), True
        pixels[numbers == image.nodata, -1] = 0
    shown = replace(metadata.placement(), icc_profile=metadata.icc_profile)
    return Image(pixels, alpha, metadata=shown, mask=image.mask)


def mask_as_alpha(image: Image) -> Image:
    """Merge an image's mask into its alpha channel, for formats that cannot store a mask."""
    if image.mask is None:
        return image
    colour, alpha = np.split(image.samples, [image.bands], axis=2)
    opaque = 1 if colour.dtype.kind == "f" else np.iinfo(colour.dtype).max
    opacity = alpha[..., 0] if image.alpha else colour.dtype.type(opaque)
    return replace(image, pixels=np.dstack([colour, opacity * image.mask]), alpha=True, mask=None)


def unpremultiply(pixels: Array) -> Array:
    """Convert pixels from premultiplied to straight alpha, which is the last channel."""
    white = white_level(pixels.dtype)
    opacity = pixels[..., -1:].astype(np.float32) / white
    colour = pixels[..., :-1] / np.where(opacity > 0, opacity, 1)
    return np.dstack([cast_samples(colour, pixels.dtype), pixels[..., -1:]])


def remember_indices(image: Image, numbers: Array) -> Image:
    """Record in the metadata which palette index each colour of `image` had.

    `numbers` holds the H×W indices. This lets a mask that is archived as colours be written back
    with its original class numbers. A notice is given if the colours do not determine them.
    """
    if image.bands != 3:  # In a greyscale GIF, the samples already equal the indices.
        return image
    used, places = np.unique(numbers, return_index=True)
    colours = image.samples.reshape(-1, image.channels)[places]
    entries = np.column_stack([used, colours[:, :3]]).astype(np.uint8).tobytes()
    remembered = replace(image, metadata=replace(image.metadata, indices=entries))
    if np.array_equal(as_indices(remembered), numbers):
        return remembered
    notice("the colours are kept, but not their indices, which share colours or have transparency")
    return image


def as_indices(image: Image) -> Image:
    """Convert an RGB image that was expanded from a palette back to its original indices.

    `remember_indices` stores that palette in the metadata. The image is returned unchanged if it
    has none, or has a colour that the palette lacks.
    """
    if not image.metadata.indices or image.samples.shape[2] != 3 or image.samples.itemsize != 1:
        return image
    entries = np.frombuffer(image.metadata.indices, np.uint8).reshape(-1, 4)
    entries = entries[np.argsort(packed_colours(entries[:, 1:]))]
    known, keys = packed_colours(entries[:, 1:]), packed_colours(image.samples)
    places = np.searchsorted(known, keys).clip(max=len(known) - 1)
    if not np.array_equal(known[places], keys):
        return image
    table = np.zeros((256, 3), np.uint8)
    table[entries[:, 0]] = entries[:, 1:]
    colours = tuple((red, green, blue) for red, green, blue in table.tolist())
    metadata = replace(image.metadata, indices=b"", colour_table=colours)
    return replace(image, pixels=entries[places, 0], metadata=metadata)


def packed_colours(colours: Array) -> Array:
    """Pack each 8-bit RGB colour into the integer R + 256 G + 65536 B."""
    keys: Array = colours @ np.array([1, 1 << 8, 1 << 16], np.int32)
    return keys
