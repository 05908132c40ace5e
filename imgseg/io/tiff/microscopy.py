"""What ImageJ and OME add to a TIFF: its planes, the size of a pixel, and the channels' names."""

import math
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

from imgseg.io.limits import check_frames, damaged, truncated
from imgseg.io.metadata import METRES, Metadata, PixelSize
from imgseg.runtime.errors import InputError

_MICROMETRE = "µm"
_SPELLINGS = dict.fromkeys(["um", "micron", "microns", "μm", "\\u00B5m", "\\u00b5m"], _MICROMETRE)
_STRAIGHT_LINE = 0  # Of ImageJ's calibration functions.


def check_imagej_planes(tiff: Any) -> None:
    """The planes that the description counts must be pages, or lie behind the first page."""
    said, page = tiff.imagej_metadata or {}, tiff.pages.first
    frames = said.get("frames", 1) * said.get("slices", 1)
    check_frames(frames)
    planes = max(frames * said.get("channels", 1) // page.samplesperpixel, frames)
    behind = page.is_final and page.dataoffsets[0] + planes * page.nbytes <= tiff.filehandle.size
    if planes > len(tiff.pages) and not (behind or tiff.is_ome):
        raise truncated(f"it has fewer than its {planes} planes")


def own_ome_xml(tiff: Any) -> str | None:
    """If the XML describes other files too, the part about this one. It also checks the planes."""
    if not tiff.is_ome:
        return None
    try:
        root = ElementTree.fromstring(tiff.ome_metadata)
    except ElementTree.ParseError as error:
        raise damaged(f"its OME-XML is malformed: {error}") from None
    own = root.get("UUID") or root.findtext(".//{*}TiffData/{*}UUID")
    images, foreign = root.findall("{*}Image"), []
    for image in images:
        files = {block.findtext("{*}UUID") or own for block in image.iterfind(".//{*}TiffData")}
        if files and own not in files:
            foreign.append(image)
        elif len(files) > 1:
            raise _in_several_files()
        else:
            _check_ome_planes(image, tiff)
    for image in foreign:
        root.remove(image)
    if foreign and foreign == images:
        raise _in_several_files()
    return ElementTree.tostring(root, "unicode") if foreign else None


def _in_several_files() -> InputError:
    return InputError("this OME-TIFF has its planes in several files; export it as one file")


def _check_ome_planes(image: ElementTree.Element, tiff: Any) -> None:
    for pixels in image.iterfind("{*}Pixels"):
        frames = int(pixels.get("SizeZ", 1)) * int(pixels.get("SizeT", 1))
        check_frames(frames)
        planes = frames * int(pixels.get("SizeC", 1)) // tiff.pages.first.samplesperpixel
        if planes > len(tiff.pages) and pixels.find("{*}TiffData") is not None:
            raise truncated(f"it has fewer than its {planes} planes")


def with_imagej(metadata: Metadata, page: Any, bands: int) -> Metadata:
    said = page.parent.imagej_metadata or {}
    unit = str(said.get("unit", "pixel"))
    if unit not in ("pixel", "pixels") and "XResolution" in page.tags and all(page.resolution):
        width, height = (float(f"{1 / count:.9g}") for count in page.resolution)  # Not 0.32499…
        size = _pixel_size(width, unit, height, str(said.get("yunit", unit)))
        metadata = replace(metadata, calibration=size, dpi=None)
    names = said.get("Labels", ())
    names = [names] if isinstance(names, str) else names
    if len(names) == bands:
        metadata = replace(metadata, band_names=tuple(names))
    # ImageJ holds signed samples as unsigned ones, and its line then only undoes that.
    if said.get("cf") == _STRAIGHT_LINE and page.dtype.kind != "i":
        scale, offset = float(said.get("c1", 1)), float(said.get("c0", 0))
        metadata = replace(metadata, scales=(scale,) * bands, offsets=(offset,) * bands)
    return metadata


def with_ome(metadata: Metadata, series: Any, bands: int) -> Metadata:
    tiff = series.keyframe.parent
    every = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels")
    place = next(at for at, each in enumerate(tiff.series) if each is series)
    pixels = every[min(place, len(every) - 1)]
    width = float(pixels.get("PhysicalSizeX", 0))
    height = float(pixels.get("PhysicalSizeY", width))
    across, down = (pixels.get(f"PhysicalSize{axis}Unit", _MICROMETRE) for axis in "XY")
    if across != "pixel" and (size := _pixel_size(width, across, height, down)):
        metadata = replace(metadata, calibration=size, dpi=None)
    names = tuple(channel.get("Name", "") for channel in pixels.iterfind("{*}Channel"))
    return replace(metadata, band_names=names) if len(names) == bands and any(names) else metadata


def _pixel_size(width: float, unit: str, height: float, height_unit: str) -> PixelSize | None:
    unit, height_unit = (_SPELLINGS.get(each, each) for each in (unit, height_unit))
    if unit in METRES and height_unit in METRES:
        height *= METRES[height_unit] / METRES[unit]
    return PixelSize(width, height, unit) if 0 < width < math.inf > height > 0 else None


def imagej_description(metadata: Metadata, pages: int) -> str:
    """The text by which ImageJ knows the channels, the pixels' unit, and a shared scale."""
    said: dict[str, object] = {"ImageJ": "1.11a", "images": pages}
    if pages > 1:
        said |= {"channels": pages, "hyperstack": "true", "mode": "grayscale"}
    if metadata.calibration:
        unit = (metadata.calibration.unit or "pixel").replace(_MICROMETRE, "um")
        said["unit"] = "".join(c if " " <= c <= "~" else f"\\u{ord(c):04X}" for c in unit)
    scales, offsets = set(metadata.scales or [1.0]), set(metadata.offsets or [0.0])
    if (metadata.scales or metadata.offsets) and len(scales) == len(offsets) == 1:
        said |= {"cf": _STRAIGHT_LINE, "c0": offsets.pop(), "c1": scales.pop()}
    return "".join(f"{key}={value}\n" for key, value in said.items())
