"""An image's metadata: colour space, georeferencing, pixel size and band descriptions.

Readers fill in one `Metadata` record whatever the format, and writers store what they can of it.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from imgseg.core.geotags import Crs, GeoKey, GeoTags, Transform, geo_keys, transform_of
from imgseg.runtime.errors import OptionError
from imgseg.runtime.notices import notice

if TYPE_CHECKING:
    from pyproj import CRS


Entry = TypeVar("Entry")

# GeoTIFF tags state a coordinate system only if they have at least one of these keys.
_CRS_KEYS = {GeoKey.MODEL, GeoKey.GEODETIC_CRS, GeoKey.PROJECTED_CRS, GeoKey.LINEAR_UNIT}

# The length of each unit in metres.
METRES = {
    "am": 1e-18, "fm": 1e-15, "pm": 1e-12, "Å": 1e-10, "nm": 1e-9, "µm": 1e-6, "mm": 1e-3,
    "cm": 1e-2, "dm": 0.1, "m": 1.0, "dam": 10.0, "hm": 100.0, "km": 1e3,
    "thou": 2.54e-5, "inch": 0.0254, "ft": 0.3048, "yd": 0.9144, "mi": 1609.344,
}  # fmt: skip
# Users and ImageJ write units as free text. These are the other spellings, in lower case.
_SPELLINGS = {
    **dict.fromkeys(["um", "μm", "micron", "micrometer", "micrometre"], "µm"),
    **dict.fromkeys(["angstrom", "ångström"], "Å"),
    **dict.fromkeys(["nanometer", "nanometre"], "nm"),
    **dict.fromkeys(["millimeter", "millimetre"], "mm"),
    **dict.fromkeys(["centimeter", "centimetre"], "cm"),
    **dict.fromkeys(["meter", "metre"], "m"),
    **dict.fromkeys(["in", "inches"], "inch"),
}
_LENGTH = r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*([^\W\d_xX]*)\s*"
_PIXEL_SIZE = re.compile(rf"{_LENGTH}(?:[xX×]{_LENGTH})?(?:/\s*(?:px|pixel)\s*)?")


def unit_symbol(unit: str) -> str:
    """Normalise the spelling of a unit, as in "microns" to "µm". An unknown one is unchanged."""
    unit = unicodedata.normalize("NFC", unit)
    return _SPELLINGS.get(unit.lower()) or _SPELLINGS.get(unit.lower().removesuffix("s"), unit)


class Chunk(NamedTuple):
    """A named block of bytes from a PNG, WebP or GIF file."""

    name: bytes
    data: bytes

    @property
    def safe_to_copy(self) -> bool:
        """Whether a PNG chunk stays valid after re-encoding, which the case of its name tells."""
        return self.name[:1].islower() and self.name[3:].islower()


class PixelSize(NamedTuple):
    """The physical width and height of one pixel."""

    width: float
    height: float
    unit: str | None  # Such as "µm", "m" or "degree". None if a map does not state its unit.

    @classmethod
    def parse(cls, text: str) -> "PixelSize":
        """Parse a length such as "0.5um", or a width and a height such as "0.5x0.8um"."""
        if found := isinstance(text, str) and _PIXEL_SIZE.fullmatch(text):
            width, height = float(found[1]), float(found[3] or found[1])
            # A unit that is given only once applies to both sides.
            unit = unit_symbol(found[2] or found[4] or "")
            height_unit = unit_symbol(found[4] or found[2])
            is_plausible = all(1e-9 <= side <= 1e9 for side in (width, height))
            if unit in METRES and height_unit in METRES and is_plausible:
                return cls(width, height * (METRES[height_unit] / METRES[unit]), unit)
        raise OptionError(
            f"`pixel_size` takes a length with its unit, such as 0.5um, 250nm or 0.5x0.8mm, "
            f"not {text!r}"
        )

    def __str__(self) -> str:
        height = "" if self.height == self.width else f"×{self.height:g}"
        return f"{self.width:g}{height} {self.unit}"


@dataclass(frozen=True)
class Metadata:
    """The metadata that outputs inherit from their input. It describes the upright image."""

    icc_profile: bytes | None = None
    # PNG's colour chunks, such as gAMA and cICP, as (name, data).
    png_colour: tuple[tuple[bytes, bytes], ...] = ()
    dpi: tuple[float, float] | None = None
    geotags: GeoTags = ()  # The raw GeoTIFF tags, which `transform` and `crs` interpret.
    calibration: PixelSize | None = None  # A microscope's pixel size. See `pixel_size`.
    # Each of the next four is empty or has one entry per band. The physical value of a sample is
    # sample × scale + offset.
    scales: tuple[float, ...] = ()
    offsets: tuple[float, ...] = ()
    units: tuple[str, ...] = ()
    band_names: tuple[str, ...] = ()
    # The colour of each class, if the samples are class numbers.
    colour_table: tuple[tuple[int, int, int], ...] = ()
    # Whether the bands are microscope channels, which a TIFF stores on separate pages.
    channel_pages: bool = False
    # If the image was expanded from a palette, four bytes for each entry: index, red, green, blue.
    indices: bytes = b""

    @property
    def transform(self) -> Transform | None:
        """The affine transform from pixel to map coordinates, if the image is georeferenced."""
        return transform_of(self.geotags)

    @property
    def crs(self) -> Crs | None:
        """The coordinate reference system of the map, if the image states one."""
        return _coordinate_system(self.geotags)[0]

    @property
    def pixel_size(self) -> PixelSize | None:
        """The size of a pixel on the map or under the microscope, if it is known.

        DPI is ignored, because it gives only a size for printing.
        """
        if (transform := self.transform) is None:
            return self.calibration
        a, b, _, d, e, _ = transform
        return PixelSize(math.hypot(a, d), math.hypot(b, e), self.crs.unit if self.crs else None)

    def with_pixel_size(self, size: PixelSize | None) -> "Metadata":
        """Replace the file's pixel size by the user's, unless the picture is georeferenced."""
        if size is None:
            return self
        if self.transform:
            notice("`pixel_size` is not used, since a georeferenced picture has the map's scale")
            return self
        if self.calibration and str(self.calibration) != str(size):
            notice(f"`pixel_size` replaces the file's own {self.calibration}")
        return replace(self, calibration=size, dpi=None)

    def placement(self) -> "Metadata":
        """Return only the georeferencing, pixel size and DPI, which suit any aligned raster."""
        return Metadata(dpi=self.dpi, geotags=self.geotags, calibration=self.calibration)

    def of_bands(self, bands: Sequence[int]) -> "Metadata":
        """Return the metadata for a selection of bands, without the colour profile."""

        def picked(entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
            return tuple(entries[band] for band in bands) if entries else ()

        return replace(
            self.placement(),
            scales=picked(self.scales),
            offsets=picked(self.offsets),
            units=picked(self.units),
            band_names=picked(self.band_names),
            channel_pages=self.channel_pages,
        )


def system_of(tags: GeoTags) -> "CRS | None":
    """Return the horizontal system as a pyproj `CRS`, or None unless the tags fully define it."""
    return _coordinate_system(tags)[1]


def _coordinate_system(tags: GeoTags) -> "tuple[Crs | None, CRS | None]":
    keys = geo_keys(tags)
    if not _CRS_KEYS & set(keys):
        return None, None
    from imgseg.core.crs import crs_from_keys  # This imports pyproj, which is slow.

    return crs_from_keys(tuple(keys.items()))
