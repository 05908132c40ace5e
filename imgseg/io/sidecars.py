"""The files that GIS programs keep beside a picture: its world file, .prj, .aux.xml and .msk."""

import math
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from imgseg.core.image import Image
from imgseg.io.files import Source, reading
from imgseg.io.formats import formats
from imgseg.io.georeferencing import GeoTags, Transform, shift, with_crs, with_transform
from imgseg.io.limits import Request
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice


def with_sidecars(image: Image, origin: Source, request: Request) -> Image:
    """As in GDAL, .aux.xml counts before a file's own tags, and those before a world file."""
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
        image = _with_mask(image, mask, request)
    if tags == image.metadata.geotags:
        return image
    return replace(image, metadata=replace(image.metadata, geotags=tags))


def _find(beside: Path, start: str, endings: Iterable[str]) -> Path | None:
    names = (start + spelling for ending in endings for spelling in (ending, ending.upper()))
    # Unlike Path's method before Python 3.14, this does not raise for a name that is too long.
    return next((path for path in map(beside.with_name, names) if os.path.isfile(path)), None)  # noqa: PTH113


def _text(path: Path) -> str:
    with reading(path) as file:
        return file.read().decode("utf-8-sig", "replace")


def _with_world_file(tags: GeoTags, path: Path) -> GeoTags:
    try:  # Some locales write a decimal comma.
        a, d, b, e, c, f = map(float, _text(path).replace(",", ".").split()[:6])
        transform = Transform(a, b, c, d, e, f)
        if transform.determinant and all(map(math.isfinite, transform)):
            return with_transform(tags, transform.after(shift(-0.5)))  # It places pixels' centres.
    except ValueError:
        pass
    notice(f"{path.name} is not the six numbers of a world file, and was ignored")
    return tags


def _with_pam(image: Image, tags: GeoTags, path: Path) -> tuple[Image, GeoTags]:
    from xml.etree import ElementTree

    from imgseg.io.gdal import with_pam_bands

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
    if not wkt.strip():
        return tags
    if (placed := with_crs(tags, wkt.strip())) is None:
        notice(f"the coordinate system in {path.name} is not well-known text, and was ignored")
    return placed or tags


def _with_mask(image: Image, path: Path, request: Request) -> Image:
    decode_tiff = formats()["tif"].decode
    assert decode_tiff is not None
    with reading(path) as file:
        mask = decode_tiff(file, Request(None, request.max_pixels, numbers=True)).image.samples
        if mask.shape[:2] != image.samples.shape[:2]:
            raise InputError("this mask does not have the size of its image; remove it")
    return image.within((mask != 0).all(axis=2))
