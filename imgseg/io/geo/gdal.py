"""GDAL's XML descriptions of bands: their names, units, scales and offsets.

GDAL keeps them in a TIFF's GDAL_METADATA tag, or in an .aux.xml file beside any image.
"""

from collections.abc import Mapping
from dataclasses import replace
from html import escape, unescape
from xml.etree import ElementTree

from imgseg.core.image import Image, exact_nodata
from imgseg.core.metadata import Metadata
from imgseg.runtime.notices import notice

# For each of GDAL's roles, the field of `Metadata` that holds it and its default for a band.
_ROLES: dict[str, tuple[str, float | str]] = {
    "scale": ("scales", 1.0),
    "offset": ("offsets", 0.0),
    "unittype": ("units", ""),
    "description": ("band_names", ""),
}


def with_tiff_bands(metadata: Metadata, xml: str, samples: list[int]) -> Metadata:
    """Add the band names, units, scales and offsets from a TIFF's GDAL_METADATA tag.

    `samples` gives the index of each band among the channels of the file.
    """
    try:
        items = ElementTree.fromstring(xml).iterfind("Item[@role][@sample]")
        # GDAL escapes these texts twice.
        stated = {
            (i.attrib["role"], int(i.attrib["sample"])): unescape(i.text or "") for i in items
        }
        return _with_bands(metadata, stated, samples)
    except (ElementTree.ParseError, ValueError):
        notice("GDAL's metadata is malformed and was ignored")
        return metadata


def with_pam_bands(image: Image, root: ElementTree.Element) -> Image:
    """Add the band descriptions and the nodata value from a parsed .aux.xml file."""
    stated = {
        (child.tag.lower(), int(band.get("band", 0)) - 1): child.text or ""
        for band in root.iterfind("PAMRasterBand")
        for child in band
    }
    text = stated.get(("nodatavalue", 0))
    nodata = image.nodata if text is None else exact_nodata(text, image.dtype)
    metadata = _with_bands(image.metadata, stated, list(range(image.bands)))
    return replace(image, nodata=nodata, metadata=metadata)


def _with_bands(
    metadata: Metadata, stated: Mapping[tuple[str, int], str], samples: list[int]
) -> Metadata:
    for role, (name, default) in _ROLES.items():
        values = tuple(type(default)(stated.get((role, sample), default)) for sample in samples)
        if any(value != default for value in values):
            metadata = replace(metadata, **{name: values})  # type: ignore[arg-type]
    return metadata


def describe_bands(metadata: Metadata) -> bytes | None:
    """Build the XML for a TIFF's GDAL_METADATA tag, or return None if it would be empty."""
    root = ElementTree.Element("GDALMetadata")
    for role, (name, _) in _ROLES.items():
        for sample, value in enumerate(getattr(metadata, name)):
            attributes = {"name": role.upper(), "sample": str(sample), "role": role}
            ElementTree.SubElement(root, "Item", attributes).text = escape(str(value), quote=False)
    return ElementTree.tostring(root, "unicode").encode() if len(root) else None
