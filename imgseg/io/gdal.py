"""GDAL's XML about bands: their names, units, scales and offsets."""

from collections.abc import Mapping
from dataclasses import replace
from html import escape, unescape
from xml.etree import ElementTree

from imgseg.core.image import Image
from imgseg.core.metadata import Metadata
from imgseg.runtime.notices import notice

# By GDAL's name for it: the field of `Metadata`, and its value for a band that does not say.
_ROLES: dict[str, tuple[str, float | str]] = {
    "scale": ("scales", 1.0),
    "offset": ("offsets", 0.0),
    "unittype": ("units", ""),
    "description": ("band_names", ""),
}


def with_tiff_bands(metadata: Metadata, xml: str, samples: list[int]) -> Metadata:
    """Adds what the GDAL_METADATA tag says. `samples` has each band's number in the file."""
    try:
        items = ElementTree.fromstring(xml).iterfind("Item[@role][@sample]")
        # GDAL escapes these texts twice.
        said = {(i.attrib["role"], int(i.attrib["sample"])): unescape(i.text or "") for i in items}
        return _with_bands(metadata, said, samples)
    except (ElementTree.ParseError, ValueError):
        notice("GDAL's metadata is malformed and was ignored")
        return metadata


def with_pam_bands(image: Image, root: ElementTree.Element) -> Image:
    """Adds what an .aux.xml file says."""
    said = {
        (child.tag.lower(), int(band.get("band", 0)) - 1): child.text or ""
        for band in root.iterfind("PAMRasterBand")
        for child in band
    }
    nodata = float(said["nodatavalue", 0]) if ("nodatavalue", 0) in said else image.nodata
    metadata = _with_bands(image.metadata, said, list(range(image.bands)))
    return replace(image, nodata=nodata, metadata=metadata)


def _with_bands(
    metadata: Metadata, said: Mapping[tuple[str, int], str], samples: list[int]
) -> Metadata:
    for role, (name, default) in _ROLES.items():
        values = tuple(type(default)(said.get((role, sample), default)) for sample in samples)
        if any(value != default for value in values):
            metadata = replace(metadata, **{name: values})  # type: ignore[arg-type]
    return metadata


def describe_bands(metadata: Metadata) -> bytes | None:
    """The GDAL_METADATA tag, if there is anything to put in it."""
    root = ElementTree.Element("GDALMetadata")
    for role, (name, _) in _ROLES.items():
        for sample, value in enumerate(getattr(metadata, name)):
            attributes = {"name": role.upper(), "sample": str(sample), "role": role}
            ElementTree.SubElement(root, "Item", attributes).text = escape(str(value), quote=False)
    return ElementTree.tostring(root, "unicode").encode() if len(root) else None
