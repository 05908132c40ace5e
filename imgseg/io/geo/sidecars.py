"""The sidecar files that GIS programs keep beside an image: world file, .prj, .aux.xml and .msk."""

import math
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from imgseg.core.geotags import GeoTags, Transform, shift, with_transform
from imgseg.core.image import Image
from imgseg.io import tiff
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import Source, reading
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice


def with_sidecars(image: Image, origin: Source, options: ReadOptions) -> Image:
    """Add the georeferencing, band metadata and mask from the GIS files beside the path `origin`.

    As in GDAL, an .aux.xml overrides the file's own tags, and those override a world file.
    """
    if isinstance(origin, bytes) or not (path := Path(origin)).suffix:
        return image
    ending = path.suffix[1:].lower()
    tags = image.metadata.geotags
    world_files = (f".{ending[0]}{ending[-1]}w", f".{ending}w", ".wld")
    if image.metadata.transform is None and (world := _find(path, path.stem, world_files)):
        tags = _with_world_file(tags, world)
    if tags and image.metadata.crs is None and (prj := _find(path, path.stem, [".prj"])):
        tags = _with_wkt(tags, _text(prj), prj)
    if pam := _find(path, path.name, [".aux.xml"]):
        image, tags = _with_pam(image, tags, pam)
    if image.mask is None and (mask := _find(path, path.name, [".msk"])):
        image = _with_mask(image, mask, options)
    if tags == image.metadata.geotags:
        return image
    return replace(image, metadata=replace(image.metadata, geotags=tags))


def has_mask_sidecar(path: Path) -> bool:
    return _find(path, path.name, [".msk"]) is not None


def _find(beside: Path, start: str, endings: Iterable[str]) -> Path | None:
    """Find a file beside `beside` named `start` plus one of `endings`, in lower or upper case."""
    names = (start + spelling for ending in endings for spelling in (ending, ending.upper()))
    # Before Python 3.14, `Path.is_file` raises an error for a name that is too long.
    return next((path for path in map(beside.with_name, names) if os.path.isfile(path)), None)  # noqa: PTH113


def _text(path: Path) -> str:
    with reading(path) as file:
        return file.read().decode("utf-8-sig", "replace")


def _with_world_file(tags: GeoTags, path: Path) -> GeoTags:
    try:  # Some locales write a decimal comma.
        a, d, b, e, c, f = map(float, _text(path).replace(",", ".").split()[:6])
        transform = Transform(a, b, c, d, e, f)
        if transform.determinant and all(map(math.isfinite, transform)):
            # A world file refers to the centres of pixels.
            return with_transform(tags, transform.after(shift(-0.5)))
    except ValueError:
        pass
    notice(f"{path.name} is not the six numbers of a world file, and was ignored")
    return tags


def _with_pam(image: Image, tags: GeoTags, path: Path) -> tuple[Image, GeoTags]:
    """Apply an .aux.xml file, which GDAL calls persistent auxiliary metadata (PAM)."""
    from xml.etree import ElementTree

    from imgseg.io.geo.gdal import with_pam_bands

    try:
        root, placed = ElementTree.fromstring(_text(path)), tags
        if numbers := root.findtext("GeoTransform"):
            c, a, b, f, d, e = map(float, numbers.split(","))
            placed = with_transform(tags, Transform(a, b, c, d, e, f))
        return with_pam_bands(image, root), _with_wkt(placed, root.findtext("SRS") or "", path)
    except (ElementTree.ParseError, ValueError):
        notice(f"{path.name} is malformed and was ignored")
        return image, tags


def _with_wkt(tags: GeoTags, wkt: str, path: Path) -> GeoTags:
    """Set the coordinate system from well-known text, or give a notice if it cannot be parsed."""
    if not wkt.strip():
        return tags
    from imgseg.core.crs import with_crs  # This imports pyproj, which is slow.

    if (placed := with_crs(tags, wkt.strip())) is None:
        notice(f"the coordinate system in {path.name} is not well-known text, and was ignored")
    return placed or tags


def _with_mask(image: Image, path: Path, options: ReadOptions) -> Image:
    """Apply a .msk file, which is a TIFF that is 0 wherever the image has no data."""
    with reading(path) as file:
        mask = tiff.decode(file, ReadOptions(None, options.max_pixels, numbers=True)).image.samples
        if mask.shape[:2] != image.samples.shape[:2]:
            raise InputError("this mask does not have the size of its image; remove it")
    return image.within((mask != 0).all(axis=2))
