"""What colours mean, as an ICC profile, even where a file says it with gAMA, cHRM or cICP."""

import struct
from functools import lru_cache

import imagecodecs
import numpy as np

from imgseg.core.metadata import Metadata

# The x and y of white, red, green and blue, by their code in ITU-T H.273, which cICP uses.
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
# Curves by their code, as gammas. None is sRGB's curve, with which browsers also show video's.
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0} | dict.fromkeys([1, 6, _SRGB_CURVE, 14, 15])
_PNG_UNIT = 100_000
_CURVE_POINTS = 256
_DATE = slice(24, 36)  # In a profile's header.


def colour_space_of(profile: bytes | None) -> str | None:
    """What a profile describes: "gray", "rgb", "cmyk" or something else."""
    return profile[16:20].decode("latin-1").strip().lower() if profile else None


def is_hdr(metadata: Metadata) -> bool:
    """Whether cICP gives the samples a meaning that a profile cannot, such as PQ or HLG."""
    codes = dict(metadata.png_colour).get(b"cICP", b"")
    return len(codes) == 4 and (codes[0] not in _PRIMARIES or codes[1] not in _GAMMAS)


def profile_of(metadata: Metadata, bands: int) -> bytes | None:
    """The profile for a format without PNG's chunks. None means sRGB, or that it is unknown.

    As in PNG, cICP counts first, then a profile, then the sRGB chunk, and then gAMA and cHRM.
    """
    chunks = dict(metadata.png_colour)
    codes, gamma, points = (chunks.get(name, b"") for name in (b"cICP", b"gAMA", b"cHRM"))
    if len(codes) == 4 and not is_hdr(metadata):
        return _profile(_PRIMARIES[codes[0]], _GAMMAS[codes[1]], bands == 1)
    if metadata.icc_profile or b"sRGB" in chunks or is_hdr(metadata):
        return metadata.icc_profile
    primaries = _PRIMARIES[_SRGB_PRIMARIES]
    if len(points) == 32:
        primaries = tuple(each / _PNG_UNIT for each in struct.unpack(">8I", points))
    power = _PNG_UNIT / int.from_bytes(gamma) if len(gamma) == 4 and any(gamma) else 2.2
    return _profile(primaries, None if abs(power - 2.2) < 0.05 else power, bands == 1)


@lru_cache(8)
def _profile(primaries: tuple[float, ...], gamma: float | None, grey: bool) -> bytes | None:
    is_srgb = grey or np.allclose(primaries, _PRIMARIES[_SRGB_PRIMARIES], atol=1e-3)
    if (is_srgb and gamma is None) or not all(primaries[1::2]):
        return None
    white, *corners = ((*primaries[at : at + 2], 1.0) for at in range(0, 8, 2))
    levels = np.linspace(0, 1, _CURVE_POINTS)
    light = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    try:
        made = imagecodecs.cms_profile(
            "gray" if grey else "rgb",
            whitepoint=white,
            primaries=None if grey else [each for corner in corners for each in corner],
            transferfunction=None if gamma else np.rint(light * 65535).astype(np.uint16),
            gamma=gamma,
        )
    except imagecodecs.CmsError:  # The primaries span no colours. Viewers ignore them too.
        return None
    profile = bytearray(made)
    profile[_DATE] = struct.pack(">6H", 2000, 1, 1, 0, 0, 0)  # The same input gives the same file.
    return bytes(profile)
