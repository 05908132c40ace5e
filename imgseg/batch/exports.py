"""The table of exports, and the `Exporter` that makes the chosen ones for each job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath
from typing import Any, Literal

from imgseg.annotations.coco import encode_coco
from imgseg.batch import encoders
from imgseg.batch.encoders import ExportContext
from imgseg.batch.figures import FIGURE_FORMATS
from imgseg.batch.jobs import Job, JobResult, Row
from imgseg.batch.outputs import TRACING, OutputKind
from imgseg.batch.yolo_outputs import COPIED_FORMATS, label_path, picture_path
from imgseg.io.formats import LOSSLESS_FORMATS
from imgseg.runtime.errors import check_number
from imgseg.runtime.options import Option, Values, values_of
from imgseg.segmentation.cutout.matting import check_background


@dataclass(frozen=True)
class Export:
    """A kind of file that is made from a label map. Only the first three fields are required."""

    name: str
    formats: Sequence[str]  # The first is the default.
    # This is called with an `ExportContext`, the format, and `options` as keywords.
    encode: Callable[..., bytes]
    options: Sequence[Option] = ()
    # What it needs besides labels. "method" means a method that lists it in `Method.exports`.
    needs: Literal["image", "truth", "method"] | None = None
    # This raises for bad options, before any file is read.
    check: Callable[[Values], None] = lambda values: None
    # This chooses "png" or "tif" to suit the data. If it is set, a name that imgseg derives ends in
    # .tif when it returns "tif" or the input is a TIFF.
    natural_format: Callable[[ExportContext], str] | None = None
    # These two put a whole batch in one file. `part` is called with each job's context and the
    # options, and `gather` with the list of its results.
    part: Callable[..., Any] | None = None
    gather: Callable[[list[Any]], bytes] | None = None
    # For unsupported formats that users are likely to ask for, this says what to do instead.
    advice: Mapping[str, str] = field(default_factory=dict)
    holds_shapes: bool = False  # Whether it can be made from annotations without rasterising.
    # If set, this gives a job's path under the output folder, or None if it has no such file.
    layout: Callable[[Job, str], str | None] | None = None
    companions: Sequence["Export"] = ()  # Further files that are written with it.

    @property
    def kind(self) -> OutputKind:
        infix = "" if self.name in self.formats else f".{self.name}"
        follows_data = self.natural_format is not None
        return OutputKind(
            self.name, self.formats, infix, follows_data, advice=self.advice, layout=self.layout
        )


SIMPLIFY = Option(
    "simplify", float, 0, "Use fewer vertices, by letting polygons move up to PX pixels.", "PX"
)


def _polygons(
    name: str, formats: Sequence[str], encode: Callable[..., bytes], **more: Any
) -> Export:
    return Export(
        name, formats, encode, [SIMPLIFY], check=_check_simplify, holds_shapes=True, **more
    )


def _check_simplify(values: Values) -> None:
    check_number("`simplify`", values["simplify"], 0)


_ROWS = (
    Export(
        "labels",
        LOSSLESS_FORMATS,
        encoders.export_labels,
        [Option("grey", bool, False, "Write label PNGs as greyscale instead of with a palette.")],
        natural_format=encoders.labels_format,
        advice={"jpg": "For a picture to look at, add --export overlay", "svg": TRACING},
    ),
    Export(
        "overlay",
        ("png", "tif", "jpg"),
        encoders.export_overlay,
        [
            Option("fill", bool, False, "Tint each segment in the overlay with its own colour."),
            Option("numbers", bool, False, "Write each segment's label on it in the overlay."),
        ],
        needs="image",
    ),
    Export(
        "mean",
        LOSSLESS_FORMATS,
        encoders.export_mean,
        needs="image",
        natural_format=encoders.image_format,
    ),
    Export(
        "cutout",
        ("png", "tif", "webp", "jpg"),
        encoders.export_cutout,
        [
            Option("crop", bool, False, "Crop the cutout to the object."),
            Option(
                "background",
                str,
                None,
                "Put the cutout on this colour, such as white or '#e0e0ff'. "
                "A JPEG gets white by default.",
                "COLOR",
            ),
        ],
        check=lambda values: check_background(values.get("background")),
        needs="image",
        natural_format=encoders.image_format,
    ),
    Export("mask", LOSSLESS_FORMATS, encoders.export_mask, natural_format=encoders.labels_format),
    Export("depth", LOSSLESS_FORMATS, encoders.export_depth, needs="method"),
    Export(
        "confidence",
        LOSSLESS_FORMATS,
        encoders.export_confidence,
        needs="method",
        natural_format=encoders.confidence_format,
    ),
    Export(
        "regions",
        ("csv",),
        encoders.export_regions,
        part=encoders.measure_regions,
        gather=encoders.gather_regions,
    ),
    Export("dendrogram", FIGURE_FORMATS, encoders.export_dendrogram, needs="method"),
    _polygons("geojson", ("geojson", "json"), encoders.export_geojson),
    _polygons("coco", ("json",), encoders.export_coco, part=encoders.coco_part, gather=encode_coco),
    _polygons("labelme", ("json",), encoders.export_labelme),
    _polygons("yolo", ("txt",), encoders.export_yolo),
    _polygons(
        "yolo-dataset",
        ("txt",),
        partial(encoders.export_yolo, keep_boxes=True),
        layout=label_path,
        companions=[
            Export(
                "picture",
                COPIED_FORMATS,
                encoders.export_picture,
                holds_shapes=True,
                layout=picture_path,
            )
        ],
    ),
    Export("disagreement", ("png", "tif", "jpg"), encoders.export_disagreement, needs="truth"),
)
EXPORTS = {export.name: export for export in _ROWS}
# The summary exists only as one file for a whole batch, so it is not among the kinds of --export.
SUMMARY = Export(
    "summary",
    ("csv",),
    lambda context, file_format: encoders.gather_summaries([encoders.summarise_labels(context)]),
    part=encoders.summarise_labels,
    gather=encoders.gather_summaries,
)
_EVERY_EXPORT = {each.name: each for row in (*_ROWS, SUMMARY) for each in (row, *row.companions)}
# A result's `extra` lists the job's `NumberedClasses` under this key, which no path can equal.
NUMBERED = ""


def export_named(path: str) -> str | None:
    """Infer an export from a file's name. An image format gives None, since many exports use it."""
    infix, extension = (PurePath(each).suffix[1:].lower() for each in (PurePath(path).stem, path))
    if any(extension in export.formats for export in _ROWS if export.formats[0] == "png"):
        return None
    owners = [export.name for export in _ROWS if export.formats[0] == extension]
    return infix if infix in owners else next(iter(owners), None)


@dataclass(frozen=True)
class Exporter:
    """Makes each job's own files, and its parts of the files that cover the whole batch."""

    values: Values  # The exports' options.
    gathered: Mapping[str, str]  # For each file that covers the batch, its path and its export.

    def exports_of(self, job: Job) -> list[Export]:
        """List every export that is made of a job."""
        return [_EVERY_EXPORT[name] for name in (*job.targets, *self.gathered.values())]

    def export(self, row: Row, context: ExportContext) -> JobResult:
        """Encode a job's own files, and return them with its result `row`.

        The job's share of each file that covers the whole batch goes in the result's `extra`, under
        that file's path.
        """
        files, parts = {}, {}
        for name, target in context.job.targets.items():
            export = _EVERY_EXPORT[name]
            if export.natural_format and export.natural_format(context) == "tif":
                target = target.as_tiff()
            keywords = values_of(export.options, self.values)
            files[target] = export.encode(context, target.file_format, **keywords)
        for path, name in self.gathered.items():
            export = _EVERY_EXPORT[name]
            assert export.part
            parts[path] = export.part(context, **values_of(export.options, self.values))
        return JobResult([row], files, parts | {NUMBERED: context.numbered})

    @property
    def gatherers(self) -> dict[str, Callable[[list[Any]], bytes]]:
        """Map the path of each file that covers the batch to the function that encodes it."""
        return {
            path: gather
            for path, name in self.gathered.items()
            if (gather := _EVERY_EXPORT[name].gather)
        }
