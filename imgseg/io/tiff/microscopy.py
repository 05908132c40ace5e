"""The microscopy metadata of ImageJ, OME and Aperio TIFFs: planes, pixel size and channel names."""

import math
import re
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

from imgseg.core.metadata import METRES, Metadata, PixelSize, unit_symbol
from imgseg.core.stack import Axis, check_frames
from imgseg.io.decoding import damaged, truncated
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

_MICROMETRE = "µm"
_NOT_LENGTHS = ("pixel", "pixels", "reference frame")
_STRAIGHT_LINE = 0  # ImageJ's code for a linear calibration function.
# ImageJ writes a character beyond ASCII as \uXXXX. A surrogate is no character, so it stays as is.
_ESCAPE = re.compile(r"\\u((?![dD][89a-fA-F])[0-9a-fA-F]{4})")


def check_imagej_planes(tiff: Any) -> None:
    """Refuse an ImageJ file that holds fewer planes than its description claims.

    The planes may be separate pages, or one block of data that follows the first page.
    """
    stated, page = tiff.imagej_metadata or {}, tiff.pages.first
    frames = stated.get("frames", 1) * stated.get("slices", 1)
    check_frames(frames)
    planes = max(frames * stated.get("channels", 1) // page.samplesperpixel, frames)
    in_one_block = (
        page.is_final and page.dataoffsets[0] + planes * page.nbytes <= tiff.filehandle.size
    )
    if planes > len(tiff.pages) and not (in_one_block or tiff.is_ome):
        raise truncated(f"it has fewer than its {planes} planes")


def own_ome_xml(tiff: Any) -> str | None:
    """Check the planes of an OME-TIFF, and return its XML without the images held in other files.

    The result is None if the file is not an OME-TIFF, or if its XML describes only this file.
    """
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
    """Add the pixel size, channel names and intensity calibration from an ImageJ description."""
    stated = page.parent.imagej_metadata or {}
    unit = str(stated.get("unit", "pixel"))
    if unit not in _NOT_LENGTHS and "XResolution" in page.tags and all(page.resolution):
        # Rounding turns 0.32499… back into 0.325.
        width, height = (float(f"{1 / count:.9g}") for count in page.resolution)
        size = _pixel_size(width, unit, height, str(stated.get("yunit", unit)))
        metadata = replace(metadata, calibration=size, dpi=None)
    names = stated.get("Labels", ())
    names = [names] if isinstance(names, str) else names
    # ImageJ labels each plane, so the labels name channels only if they repeat in every frame.
    if names and list(names) == list(names[:bands]) * (len(names) // bands):
        metadata = replace(metadata, band_names=tuple(names[:bands]))
    # ImageJ stores signed samples as unsigned ones, and its calibration then only undoes that.
    if stated.get("cf") == _STRAIGHT_LINE and page.dtype.kind != "i":
        scale, offset = float(stated.get("c1", 1)), float(stated.get("c0", 0))
        metadata = replace(metadata, scales=(scale,) * bands, offsets=(offset,) * bands)
    return metadata


def _ome_pixels(series: Any) -> ElementTree.Element:
    tiff = series.keyframe.parent
    every = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels")
    place = next(at for at, each in enumerate(tiff.series) if each is series)
    return every[min(place, len(every) - 1)]


def spacings_of(series: Any) -> dict[str, tuple[float, str | None]]:
    """Return the spacing and unit of the Z and T axes, for those that the file specifies."""
    depth: tuple[Any, Any]
    time: tuple[Any, Any]
    if series.kind == "ome":
        get = _ome_pixels(series).get
        depth = get("PhysicalSizeZ"), get("PhysicalSizeZUnit", _MICROMETRE)
        time = get("TimeIncrement"), get("TimeIncrementUnit", "s")
    else:
        stated = series.keyframe.parent.imagej_metadata or {}
        depth = stated.get("spacing"), stated.get("zunit", stated.get("unit"))
        time = stated.get("finterval"), stated.get("tunit", "s")
    return {
        name: (float(spacing), _usual_spelling(str(unit)) if unit else None)
        for name, (spacing, unit) in (("Z", depth), ("T", time))
        if spacing
    }


def with_ome(metadata: Metadata, series: Any, bands: int) -> Metadata:
    """Add the pixel size and channel names from a file's OME-XML."""
    pixels = _ome_pixels(series)
    sides = [
        (float(length), pixels.get(f"PhysicalSize{axis}Unit", _MICROMETRE))
        for axis in "XY"
        if (length := pixels.get(f"PhysicalSize{axis}"))
    ]
    # If only one side is given, the pixel is square.
    if sides and (size := _pixel_size(*sides[0], *sides[-1])):
        metadata = replace(metadata, calibration=size, dpi=None)
    names = tuple(channel.get("Name", "") for channel in pixels.iterfind("{*}Channel"))
    return replace(metadata, band_names=names) if len(names) == bands and any(names) else metadata


def with_aperio(metadata: Metadata, page: Any) -> Metadata:
    """Add the pixel size of an Aperio slide, from its MPP (micrometres per pixel) field.

    The thumbnail repeats the field, so it is used only for pages that have the slide's full size.
    """
    slide = page.parent.pages.first
    found = re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)\s*(\||$)", slide.description)
    if not found or page.shape != slide.shape:
        return metadata
    side = float(found[1].replace(",", "."))  # Some scanners write their locale's decimal comma.
    size = _pixel_size(side, _MICROMETRE, side, _MICROMETRE)
    return replace(metadata, calibration=size, dpi=None) if size else metadata


def _pixel_size(width: float, unit: str, height: float, height_unit: str) -> PixelSize | None:
    """Make a pixel size in the unit of its width, or return None unless both sides are lengths."""
    unit, height_unit = _usual_spelling(unit), _usual_spelling(height_unit)
    if unit in _NOT_LENGTHS:
        return None
    if unit != height_unit:
        if unit not in METRES or height_unit not in METRES:
            notice(f"the pixel size was ignored: {height_unit!r} cannot be converted to {unit!r}")
            return None
        height *= METRES[height_unit] / METRES[unit]
    is_valid = all(0 < side < math.inf for side in (width, height))
    return PixelSize(width, height, unit) if is_valid else None


def _usual_spelling(unit: str) -> str:
    """Normalise the spelling of a unit, as in "micron" to "µm", and decode ImageJ's escapes."""
    return unit_symbol(_ESCAPE.sub(lambda code: chr(int(code[1], 16)), unit))


def _imagej_unit(unit: str) -> str:
    """Spell a unit in ASCII, as ImageJ's description requires."""
    unit = unit.replace(_MICROMETRE, "um")
    return "".join(c if " " <= c <= "~" else f"\\u{ord(c):04X}" for c in unit)


def imagej_description(
    metadata: Metadata, channels: int, axes: tuple[Axis, ...] = (), *, count_pages: bool = True
) -> str:
    """Build the description from which ImageJ reads a file's axes, units and intensity scale."""
    stated: dict[str, object] = {"ImageJ": "1.11a"}
    if count_pages:
        stated["images"] = channels * math.prod(axis.length for axis in axes)
    if channels > 1:
        stated |= {"channels": channels, "hyperstack": "true", "mode": "grayscale"}
    if metadata.calibration:
        stated["unit"] = _imagej_unit(metadata.calibration.unit or "pixel")
    for name, length, spacing, unit in axes:
        keys = ("frames", "finterval", "tunit") if name == "T" else ("slices", "spacing", "zunit")
        values = length, spacing, unit and _imagej_unit(unit)
        stated |= {key: value for key, value in zip(keys, values, strict=True) if value}
    if len(axes) > 1:
        stated["hyperstack"] = "true"
    scales, offsets = set(metadata.scales or [1.0]), set(metadata.offsets or [0.0])
    if (metadata.scales or metadata.offsets) and len(scales) == len(offsets) == 1:
        stated |= {"cf": _STRAIGHT_LINE, "c0": offsets.pop(), "c1": scales.pop()}
    return "".join(f"{key}={value}\n" for key, value in stated.items())
