"""What a TIFF's tags say about its samples."""

import re
from typing import Any

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from imgseg.core.metadata import Metadata
from imgseg.io.gdal import with_tiff_bands
from imgseg.io.georeferencing import GEO_TAGS, GeoTags
from imgseg.io.orientation import ORIENTATION_TAG
from imgseg.io.tiff.microscopy import with_aperio, with_imagej, with_ome
from imgseg.runtime.notices import notice

GDAL_METADATA_TAG, NODATA_TAG = 42112, 42113
_ICC_TAG, _XMP_TAG = 34675, 700
_INCHES_PER_UNIT: dict[int, float] = {RESUNIT.INCH: 1.0, RESUNIT.CENTIMETER: 1 / 2.54}


def metadata_of(series: Any, channels: int) -> Metadata:
    page = series.keyframe
    profile = page.tags.valueof(_ICC_TAG)
    metadata = Metadata(
        profile if isinstance(profile, bytes) else None,
        dpi=_dpi(page),
        geotags=_geotags(page),
        colour_table=_colour_table(page),
        channel_pages="C" in series.axes.partition("Y")[0] and channels > page.samplesperpixel,
    )
    bands = [at for at in range(channels) if at != alpha_of(page, channels)]
    if page.parent.is_svs:
        metadata = with_aperio(metadata, page)
    if page.parent.is_imagej:
        metadata = with_imagej(metadata, page, len(bands))
    if series.kind == "ome":
        metadata = with_ome(metadata, series, len(bands))
    xml = page.tags.valueof(GDAL_METADATA_TAG)
    return with_tiff_bands(metadata, xml, bands) if xml else metadata


def alpha_of(page: Any, channels: int) -> int | None:
    """Which channel is opacity."""
    extras = list(page.extrasamples)
    found = [at for at, kind in enumerate(extras) if kind != EXTRASAMPLE.UNSPECIFIED]
    has_alpha = found and channels == page.samplesperpixel > 1
    return channels - len(extras) + found[0] if has_alpha else None


def nodata_of(page: Any) -> float | None:
    if not (text := page.tags.valueof(NODATA_TAG)):
        return None
    try:
        return float(str(text).replace(",", "."))
    except ValueError:
        notice(f"the nodata value {text!r} is not a number, and was ignored")
        return None


def orientation_of(page: Any) -> object:
    if ORIENTATION_TAG in page.tags:
        return page.tags.valueof(ORIENTATION_TAG)
    in_xmp = re.search(r'tiff:Orientation(?:="|>)(\d)', str(page.tags.valueof(_XMP_TAG)))
    return int(in_xmp[1]) if in_xmp else None


def _dpi(page: Any) -> tuple[float, float] | None:
    if "XResolution" not in page.tags or page.resolutionunit not in _INCHES_PER_UNIT:
        return None
    across, down = (count / _INCHES_PER_UNIT[page.resolutionunit] for count in page.resolution)
    return (across, down) if across > 0 and down > 0 else None


def _geotags(page: Any) -> GeoTags:
    return tuple(
        (tag.code, int(tag.dtype), value if isinstance(value, str) else tuple(value))
        for tag in page.tags
        if tag.code in GEO_TAGS
        for value in [tag.value if isinstance(tag.value, str) else np.ravel(tag.value).tolist()]
    )


def _colour_table(page: Any) -> tuple[tuple[int, int, int], ...]:
    # ImageJ gives measurements a palette just for display. GDAL leaves a map marked as grey if
    # it gets its table after its pixels.
    grey_map = page.photometric == PHOTOMETRIC.MINISBLACK and _geotags(page)
    indexed = (page.photometric == PHOTOMETRIC.PALETTE or grey_map) and not page.parent.is_imagej
    if not indexed or page.colormap is None or page.dtype.kind not in "bu":
        return ()
    table = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
    return tuple(map(tuple, table.tolist()))
