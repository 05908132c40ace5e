"""The table of exports. Nothing here imports NumPy, so `--help` stays quick."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from imgseg.batch.outputs import Kind
from imgseg.runtime.defaults import FIGURE_FORMATS, LOSSLESS_FORMATS
from imgseg.runtime.errors import check_number
from imgseg.runtime.options import Option, Values, late

if TYPE_CHECKING:
    from imgseg.batch.exports.subject import Subject


@dataclass(frozen=True)
class Export:
    """One kind of file. Only the first three fields are needed."""

    name: str
    formats: Sequence[str]  # The first is the default.
    encode: Callable[..., bytes]  # Called with a `Subject`, the format, and `options` as keywords.
    options: Sequence[Option] = ()
    needs: str | None = None  # "image", "truth", or an option that the method must have.
    check: Callable[[Values], None] = lambda values: None  # Refuses bad options before any work.
    # Where this says "tif", a derived name gives up PNG. TIFF input then gives TIFF too.
    natural_format: Callable[["Subject"], str] | None = None
    # To put a whole run in one file: `part` is called with each `Subject` and the options, and
    # `gather` with the list of what it returned.
    part: Callable[..., Any] | None = None
    gather: Callable[[list[Any]], bytes] | None = None

    @property
    def kind(self) -> Kind:
        infix = "" if self.name in self.formats else f".{self.name}"
        return Kind(self.name, self.formats, infix, self.natural_format is not None)


def _at(place: str) -> Callable[..., Any]:
    return late(f"{__package__}.{place}")


SIMPLIFY = Option("simplify", float, 0, "Let polygons stray this far, for fewer vertices.", "PX")


def _polygons(name: str, formats: Sequence[str], **more: Any) -> Export:
    return Export(name, formats, _at(f"{name}:encode"), [SIMPLIFY], check=_check_simplify, **more)


def _check_simplify(values: Values) -> None:
    check_number("`simplify`", values["simplify"], 0)


_ROWS = (
    Export(
        "labels",
        LOSSLESS_FORMATS,
        _at("rasters:labels"),
        [Option("grey", bool, False, "Write label PNGs in plain grey, not indexed.")],
        natural_format=_at("rasters:labels_format"),
    ),
    Export(
        "overlay",
        ("png", "tif", "jpg"),
        _at("rasters:overlay"),
        [
            Option("fill", bool, False, "Tint each segment in the overlay."),
            Option("numbers", bool, False, "Write each label on the overlay."),
        ],
        needs="image",
    ),
    Export(
        "mean",
        LOSSLESS_FORMATS,
        _at("rasters:mean"),
        needs="image",
        natural_format=_at("rasters:mean_format"),
    ),
    Export(
        "cutout",
        ("png", "tif", "webp"),
        _at("cutouts:cutout"),
        [Option("crop", bool, False, "Trim the cutout to the object.")],
        needs="image",
        natural_format=_at("cutouts:cutout_format"),
    ),
    Export(
        "mask", LOSSLESS_FORMATS, _at("cutouts:mask"), natural_format=_at("rasters:labels_format")
    ),
    Export("depth", LOSSLESS_FORMATS, _at("depth:encode"), needs="min_block"),
    Export(
        "regions",
        ("csv",),
        _at("regions:encode"),
        part=_at("regions:part"),
        gather=_at("regions:gather"),
    ),
    Export("dendrogram", FIGURE_FORMATS, _at("dendrogram:encode"), needs="linkage"),
    _polygons("geojson", ("geojson", "json")),
    _polygons("coco", ("json",), part=_at("coco:part"), gather=_at("coco:gather")),
    _polygons("labelme", ("json",)),
    _polygons("yolo", ("txt",)),
    Export("disagreement", ("png", "tif", "jpg"), _at("disagreement:encode"), needs="truth"),
)
EXPORTS = {export.name: export for export in _ROWS}


def export_named(path: str) -> str | None:
    """The export that a file's name stands for, unless it is that of a picture."""
    middle, extension = (PurePath(each).suffix[1:].lower() for each in (PurePath(path).stem, path))
    if any(extension in export.formats for export in _ROWS if export.formats[0] == "png"):
        return None
    owners = [export.name for export in _ROWS if export.formats[0] == extension]
    return middle if middle in owners else next(iter(owners), None)
