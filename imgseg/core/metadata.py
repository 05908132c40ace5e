"""The one record of what makes samples mean something. Readers fill it and writers carry it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from imgseg.io.georeferencing import Crs, GeoTags, Transform, crs_of, transform_of

Entry = TypeVar("Entry")

# The metres in each unit of length.
METRES = {
    **{"am": 1e-18, "fm": 1e-15, "pm": 1e-12, "Å": 1e-10, "nm": 1e-9, "µm": 1e-6, "mm": 1e-3},
    **{"cm": 1e-2, "dm": 0.1, "m": 1.0, "dam": 10.0, "hm": 100.0, "km": 1e3},
    **{"thou": 2.54e-5, "inch": 0.0254, "ft": 0.3048, "yd": 0.9144, "mi": 1609.344},
}


class PixelSize(NamedTuple):
    width: float
    height: float
    unit: str | None  # Such as "µm", "m" or "degree". None for a map that does not say.


@dataclass(frozen=True)
class Metadata:
    """What outputs carry over from their input. All of it describes the upright picture."""

    icc_profile: bytes | None = None
    png_colour: tuple[tuple[bytes, bytes], ...] = ()  # gAMA, cICP and the like, as (name, data).
    dpi: tuple[float, float] | None = None
    geotags: GeoTags = ()  # Read them through `transform` and `crs`.
    calibration: PixelSize | None = None  # A microscope's. Read it through `pixel_size`.
    # These have an entry for each band, or none. A sample stands for sample × scale + offset.
    scales: tuple[float, ...] = ()
    offsets: tuple[float, ...] = ()
    units: tuple[str, ...] = ()
    band_names: tuple[str, ...] = ()
    colour_table: tuple[tuple[int, int, int], ...] = ()  # If the samples are class numbers.
    channel_pages: bool = False  # Whether bands are a microscope's channels, a TIFF page each.
    indices: bytes = b""  # If the samples are a palette's colours: index, red, green, blue of each.

    @property
    def transform(self) -> Transform | None:
        """From pixels to the map."""
        return transform_of(self.geotags)

    @property
    def crs(self) -> Crs | None:
        """The map's coordinate system."""
        return crs_of(self.geotags)

    @property
    def pixel_size(self) -> PixelSize | None:
        """On the map or under the microscope. DPI is only a size for printing, and is not used."""
        if (transform := self.transform) is None:
            return self.calibration
        a, b, _, d, e, _ = transform
        return PixelSize(math.hypot(a, d), math.hypot(b, e), self.crs.unit if self.crs else None)

    def placement(self) -> "Metadata":
        """Where the pixels are and how large: all that holds for other samples on the same grid."""
        return Metadata(dpi=self.dpi, geotags=self.geotags, calibration=self.calibration)

    def of_bands(self, bands: Sequence[int]) -> "Metadata":
        """For these bands in this order, which the colour profile no longer describes."""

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
