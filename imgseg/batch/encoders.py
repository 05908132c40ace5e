"""The functions that encode a label map as each kind of export.

Each takes an `ExportContext`, a file format and the export's options, and returns the content of
the file. The table in `exports.py` lists them.
"""

import csv
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path, PurePath, PureWindowsPath

import numpy as np

from imgseg.annotations.class_map import ClassMap
from imgseg.annotations.coco import CocoImage, coco_image, coco_objects, encode_coco
from imgseg.annotations.geojson import encode_geojson, encode_geojson_objects
from imgseg.annotations.labelme import encode_labelme, encode_labelme_objects
from imgseg.annotations.model import AnnotatedImage
from imgseg.annotations.yolo import encode_yolo, encode_yolo_objects, picture_size
from imgseg.batch.figures import heat_colours, plot_dendrogram
from imgseg.batch.jobs import STREAM, Job, Row
from imgseg.batch.text import csv_cell, encode_csv
from imgseg.batch.yolo_outputs import MAX_CLASSES, NumberedClasses
from imgseg.core.image import Image
from imgseg.core.label_map import DEFAULT_CLASS, LabelMap
from imgseg.core.metadata import Metadata
from imgseg.features.value_range import display_pixels, stretched_pixels
from imgseg.io.colour import white_level
from imgseg.io.decoding import MAX_PIXELS
from imgseg.io.derived import as_mean, as_overlay
from imgseg.io.files import read_bytes
from imgseg.io.formats import format_of
from imgseg.io.label_maps import encode_labels, natural_label_format
from imgseg.io.png.writing import QUICK_LEVEL, encode_indexed
from imgseg.io.read import read_image
from imgseg.io.write import encode_image, natural_format
from imgseg.labels.measurements import Columns, regions_table
from imgseg.labels.overlays import OverlayLayer, OverlayStyle, composite, draw_overlay
from imgseg.labels.segments import boundaries, look_up, relabel_sequential
from imgseg.labels.summary import Summary, summarise, summary_rows
from imgseg.metrics.classes import classes_of
from imgseg.metrics.contingency import Numbering, label_indices
from imgseg.metrics.families import Evaluation
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, OutputError, check_same_size
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import cached, spans
from imgseg.segmentation.cutout.hints import Hints
from imgseg.segmentation.cutout.matting import make_matte, on_background
from imgseg.segmentation.pipeline import Pipeline, Result
from imgseg.segmentation.quadtree import Pyramid
from imgseg.segmentation.result import Segmentation

Shapes = tuple[AnnotatedImage, ClassMap]  # Annotated objects, and the map of their classes.

_DEPTH_COLOURS = 8  # Quad-tree blocks of 128 pixels and more share the darkest colour.

# The colours of a disagreement map, which stay distinct under colour blindness.
_EXTRA, _MISSED, _CONFUSED, _OUTLINE, _UNSCORED = np.array(
    [(255, 160, 0), (0, 120, 255), (220, 30, 110), (255, 255, 255), (0, 0, 0)], np.uint8
)
_OPACITY = 215  # The opacity of those colours, out of 256.
_PLAIN_GREY = 90  # The level behind them when there is no image.

_ROWS_AT_ONCE = 1 << 14  # Measurements are formatted in chunks, to bound the memory.
_DIGITS = {"centroid_x": "%.2f", "centroid_y": "%.2f", "map_x": "%.11g", "map_y": "%.11g"}


@dataclass(frozen=True)
class ExportContext:
    """One job's labels and what is known about them, whether imgseg or another tool made them."""

    job: Job
    given: Array | None  # The H×W labels. This is None if they come from `result` or `shapes`.
    metadata: Metadata
    pipeline: Pipeline | None = None  # This is set if there is an image.
    result: Result | None = None  # This is set if a method found the labels.
    _: KW_ONLY
    read: LabelMap | None = None  # This is set if the labels were read from a file.
    shapes: Shapes | None = None  # This is set if annotations are converted as they were drawn.
    # Encoders that write class numbers without their names record those here.
    numbered: list[NumberedClasses] = field(default_factory=list)
    evaluation: Evaluation | None = None  # This is set if labels from a file have a ground truth.
    hints: Hints = field(default_factory=Hints)  # A cutout's box and points, for its soft edge.
    frame: int | None = None  # The frame's number, if the input is a stack or an animation.
    void: Array | None = None  # The pixels that were missing or ignored in labels from a file.

    def labels(self) -> Array:
        """The H×W labels of the whole picture. A method computes them only when they are needed."""
        return self._placed.labels if self.given is None else self.given

    @property
    def image(self) -> Image:
        """The image, reduced to the bands that the user chose."""
        assert self.pipeline is not None
        return self.pipeline.shown

    @property
    def picture_path(self) -> Path:
        """The image's path, or else the picture that the annotations name, or else the input."""
        job, named = self.job, self.named_picture
        if not named or self.pipeline:
            return Path(job.auxiliary.get("image", job.name))
        # An absolute path belongs to the machine on which the annotations were made.
        is_absolute = bool(PureWindowsPath(named).anchor)
        return Path(job.name).parent / (PurePath(named).name if is_absolute else named)

    @property
    def named_picture(self) -> str | None:
        """The path of the picture as the annotations give it, if they do."""
        if self.job.listed:
            return self.job.listed.path
        return self.shapes[0].picture if self.shapes else self.read.picture if self.read else None

    def labels_to_trace(self) -> LabelMap:
        """The label map to trace polygons from, which says whether its labels are classes.

        Annotations are traced only if they were read as classes.
        """
        if self.read:
            return self.read
        if not self.result:
            return LabelMap(self.labels())
        return self.segmentation().label_map()

    def label_map(self) -> LabelMap:
        """The labels as they are written and measured, with the class of each if that is known."""
        read = self.read
        if read is None:
            return self.labels_to_trace()
        are_classes = read.has_classes and read.labels is read.views.get("classes")
        return read._replace(by_class=read.by_class or are_classes)

    def check_scribbled_classes(self, export: str) -> None:
        """Raise if the user's scribbles have a class number too high to export as training data.

        Training code allocates an output for every class up to the highest number.
        """
        markers = self.pipeline.markers if self.pipeline else None
        if markers is not None and (highest := int(markers.max())) > MAX_CLASSES:
            raise OutputError(
                f"`markers` has the class {highest:,}, which comes from a colour and is too high "
                f"for {export}; save the scribbles as an indexed PNG, or paint them in the grey "
                "levels 1, 2, 3 and so on"
            )

    def evaluate(self) -> Evaluation:
        """Pair the labels with their ground truth."""
        if self.evaluation:
            return self.evaluation
        pipeline = self.pipeline
        assert pipeline and pipeline.whole_truth
        found = self.segmentation()
        valid = found.image.valid if pipeline.window else pipeline.image.valid
        return pipeline.scoring.against(found, pipeline.whole_truth, valid)

    @cached
    def _placed(self) -> Segmentation:
        """The method's segmentation at the size of the whole picture, even if it saw a window."""
        assert self.pipeline and self.result
        return self.pipeline.placed(self.result.segmentation)

    def segmentation(self) -> Segmentation:
        """The labels as a `Segmentation`. In labels from a file, 0 is the background."""
        if self.result:
            return self._placed
        numbers, names = relabel_sequential(self.labels())
        valid = self.image.valid
        numbers = numbers if valid is None else numbers * valid
        return Segmentation(self.image, numbers, len(names), background=True)


# Pictures.


def export_labels(context: ExportContext, file_format: str, grey: bool) -> bytes:
    """Encode the label map as an image file. With `grey`, a PNG is greyscale, not indexed."""
    if grey:
        context.check_scribbled_classes("`grey`")
    if (read := context.read) and read.names and read.labels is read.views.get("classes"):
        context.numbered.append(NumberedClasses(context.job.name, {}, read.names))
    return encode_labels(context.labels(), file_format, context.metadata, grey=grey)


def labels_format(context: ExportContext) -> str:
    """Choose PNG if that can hold the labels and their metadata, and otherwise TIFF."""
    return natural_label_format(int(context.labels().max()), context.metadata)


def export_overlay(context: ExportContext, file_format: str, fill: bool, numbers: bool) -> bytes:
    """Encode the image with its segments drawn on it. Labels read from a file get outlines."""
    style = context.segmentation().overlay_style if context.result else OverlayStyle.OUTLINES
    pixels = draw_overlay(context.image, context.labels(), style, fill, numbers)
    return encode_image(as_overlay(context.image, pixels, file_format), file_format)


def export_mean(context: ExportContext, file_format: str) -> bytes:
    """Encode the image with each segment painted in its mean colour."""
    segmentation = context.segmentation()
    return encode_image(as_mean(segmentation.image, segmentation.mean_image()), file_format)


def image_format(context: ExportContext) -> str:
    """Choose PNG if that can hold the image's samples and metadata, and otherwise TIFF."""
    return natural_format(context.image)


def export_cutout(
    context: ExportContext, file_format: str, crop: bool, background: str | None = None
) -> bytes:
    """Encode the image with a soft edge, and transparency or a colour wherever the label is 0."""
    matte = make_matte(context.image, context.labels() != 0, context.hints, crop)
    if file_format == "jpg":  # JPEG has neither alpha nor more than 8 bits.
        matte = on_background(matte, context.image, background or "white")
        pixels = display_pixels(matte, (0, white_level(matte.dtype)))
        matte = as_overlay(matte, pixels, file_format)
    elif background is not None:
        matte = on_background(matte, context.image, background)
    return encode_image(matte, file_format)


def export_mask(context: ExportContext, file_format: str) -> bytes:
    """Encode a binary mask, which is 255 wherever there is a label."""
    pixels = (context.labels() != 0) * np.uint8(255)
    return encode_image(Image(pixels, metadata=context.metadata.placement()), file_format)


def export_depth(context: ExportContext, file_format: str) -> bytes:
    """Encode a map of the quad-tree's block sizes.

    A PNG is a heat map in which small blocks are bright. Other formats store, for each pixel, the
    side of its block in pixels.
    """
    assert context.pipeline and context.result
    image, values = context.pipeline.image, context.result.values
    limits = values["threshold"], values["min_block"], values.get("max_block")
    levels = Pyramid(image).leaf_levels(*limits)
    numbers = (levels + 1).repeat(2, axis=0).repeat(2, axis=1)[: image.height, : image.width]
    if image.valid is not None:
        numbers = numbers * image.valid
    if window := context.pipeline.window:
        numbers = window.place(numbers, context.image.width, context.image.height)
    if file_format != "png":
        return encode_labels(np.int32(1) << numbers >> 1, file_format, context.metadata)
    colours = np.zeros((256, 3), np.uint8)
    colours[1 : _DEPTH_COLOURS + 1] = heat_colours(_DEPTH_COLOURS)[::-1]
    metadata = Metadata(dpi=image.metadata.dpi)
    return encode_indexed(numbers, colours, metadata, "png", QUICK_LEVEL)


def export_dendrogram(context: ExportContext, file_format: str) -> bytes:
    assert context.result
    return plot_dendrogram(context.result, file_format)


def export_confidence(context: ExportContext, file_format: str) -> bytes:
    """Encode a grey picture that is dark where a trained model is unsure of the label."""
    confidence = context.segmentation().confidence
    assert confidence is not None
    return encode_image(Image(confidence, metadata=context.metadata.placement()), file_format)


def confidence_format(context: ExportContext) -> str:
    """Choose PNG unless the picture has georeferencing or a pixel size, which need TIFF."""
    return natural_label_format(255, context.metadata)


def export_disagreement(context: ExportContext, file_format: str) -> bytes:
    """Encode a grey picture in which extra, missed and misclassified pixels are coloured."""
    evaluation = context.evaluate()
    view = "classes" if evaluation.unsplit else None
    pair = evaluation.pairs("objects" if evaluation.numbering is Numbering.OBJECTS else view)[0]
    numbers, labels = label_indices(pair.labels.ravel(), pair.labels.size + 1)
    found = look_up(classes_of(pair, labels), numbers.reshape(pair.labels.shape))
    wrong = found != pair.truth
    layers: list[OverlayLayer] = [
        (boundaries(pair.truth), _OUTLINE, 150),
        (wrong & (pair.truth == 0), _EXTRA, _OPACITY),
        (wrong & (found == 0), _MISSED, _OPACITY),
        (wrong & (pair.truth != 0) & (found != 0), _CONFUSED, _OPACITY),
    ]
    if pair.kept is not None:
        layers.append((~pair.kept, _UNSCORED, 256))
    grey = np.full(wrong.shape, _PLAIN_GREY, np.uint8)
    if context.pipeline:  # Black and white are reserved for unscored pixels and outlines.
        grey = stretched_pixels(context.image)[..., 1] // 2 + 50
    pixels = composite(np.broadcast_to(grey[..., np.newaxis], (*grey.shape, 3)), layers)
    image = Image(pixels, metadata=context.metadata.placement())
    return encode_image(as_overlay(image, pixels, file_format), file_format)


# Polygons. The formats themselves are written in `imgseg.annotations`.


def export_geojson(context: ExportContext, file_format: str, simplify: float) -> bytes:
    image = context.pipeline.source if context.pipeline else None
    if context.shapes:
        return encode_geojson_objects(*context.shapes, context.metadata, image, simplify)
    return encode_geojson(context.labels_to_trace(), context.metadata, image, simplify)


def export_coco(context: ExportContext, file_format: str, simplify: float) -> bytes:
    return encode_coco([coco_part(context, simplify)])


def coco_part(context: ExportContext, simplify: float) -> CocoImage:
    """Make one image's entry in a COCO file, which may hold a whole batch."""
    job = context.job
    if not (context.pipeline or context.named_picture):
        notice("the COCO file will name the label map; give `image` to name the picture instead")
    if job.listed and not context.pipeline:
        name = job.listed.path
    else:
        beside = PurePath(job.listed.path if job.listed else job.relative)
        name = beside.with_name(context.picture_path.name).as_posix()
    if context.shapes:
        return coco_objects(*context.shapes, name, simplify)
    return coco_image(context.labels_to_trace(), name, simplify)


def export_labelme(context: ExportContext, file_format: str, simplify: float) -> bytes:
    """Encode labelme's JSON, which names the picture relative to the JSON file's own folder."""
    job = context.job
    picture, target = job.locate(str(context.picture_path)), job.targets["labelme"].path
    path = picture.name if target == STREAM else os.path.relpath(picture, job.locate(target).parent)
    if context.shapes:
        return encode_labelme_objects(*context.shapes, path, simplify)
    return encode_labelme(context.labels_to_trace(), path, simplify)


def export_yolo(
    context: ExportContext, file_format: str, simplify: float, keep_boxes: bool = False
) -> bytes:
    """Encode YOLO's labels. With `keep_boxes`, data for detection gets boxes, not polygons."""
    if context.shapes:
        annotated, class_map = context.shapes
        boxes = keep_boxes and annotated.boxes_only
        data, numbers = encode_yolo_objects(annotated, class_map, simplify, boxes=boxes)
        known = class_map.names()
    else:
        context.check_scribbled_classes("YOLO")
        label_map = context.labels_to_trace()
        data, numbers = encode_yolo(label_map, simplify)
        known = label_map.names if label_map.has_classes else {1: DEFAULT_CLASS}
    used = {number: known.get(number, str(number)) for number in numbers}
    context.numbered.append(NumberedClasses(context.job.name, used, known))
    return data


def export_picture(context: ExportContext, file_format: str) -> bytes:
    """Copy the picture for a data set, or render it in 8 bits if training code cannot read it."""
    job = context.job
    source = job.source("picture")
    size = context.shapes[0].size if context.shapes else context.labels().shape
    if format_of(PurePath(job.auxiliary["picture"])) == file_format and isinstance(source, Path):
        # If the sizes differ, the labels are of one frame or one part, which is rendered instead.
        with suppress(InputError):
            if picture_size(source, MAX_PIXELS) == size:
                return read_bytes(source)
    image = context.image if context.pipeline else read_image(source)
    check_same_size("what was annotated", size, "the picture", image.samples.shape[:2])
    return encode_image(Image(display_pixels(image)), file_format)


# Tables of measurements.


def export_regions(context: ExportContext, file_format: str) -> bytes:
    """Encode the measurements of one image's segments as CSV."""
    _, columns = measure_regions(context)
    return measurements_csv([columns], list(columns))


def measure_regions(context: ExportContext) -> tuple[str, Columns]:
    """Measure every segment, and return the input's name with the columns."""
    # Every band is measured, since people segment by one stain in order to measure another.
    image = context.pipeline.source if context.pipeline else None
    table = regions_table(context.label_map(), image, context.metadata)
    if context.job.is_frame:
        table = {"frame": np.broadcast_to(np.asarray(context.frame), len(table["label"])), **table}
    return context.job.title, table


def gather_regions(parts: list[tuple[str, Columns]]) -> bytes:
    """Join several images' measurements in one CSV, leaving empty the columns that one lacks."""
    tables = [{"input": np.broadcast_to(name, len(each["label"])), **each} for name, each in parts]
    return measurements_csv(
        tables, list(dict.fromkeys(heading for table in tables for heading in table))
    )


def summarise_labels(context: ExportContext) -> tuple[Row, Summary]:
    """Return the cells that name the input and frame, and the labels' counts and areas."""
    valid = None
    if context.pipeline:
        valid = context.segmentation().image.valid if context.result else context.image.valid
    if context.void is not None:
        valid = ~context.void if valid is None else valid & ~context.void
    label_map, read = context.label_map(), context.read
    if read and read.class_of and not read.by_class:  # Annotations are counted object by object.
        label_map = read._replace(labels=read.view("objects"))
    summary = summarise(label_map, valid, context.metadata)
    return {"input": context.job.title, "frame": context.frame}, summary


def gather_summaries(parts: list[tuple[Row, Summary]]) -> bytes:
    """Encode the summaries of several pictures as CSV, with a row for each."""
    rows = summary_rows([summary for _, summary in parts])
    return encode_csv(
        [
            head | {key: _rounded(value) for key, value in row.items()}
            for (head, _), row in zip(parts, rows, strict=True)
        ]
    )


def _rounded(value: object) -> object:
    """Keep seven digits of a float, as the table of regions does. NaN gives an empty cell."""
    if not isinstance(value, float):
        return value
    return float(f"{value:.7g}") if value == value else None


def measurements_csv(
    tables: Sequence[Columns], headings: Sequence[str], headed: bool = True
) -> bytes:
    """Encode tables of measurements as CSV, under a row of headings if they are `headed`."""
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerows([headings] * headed)
    for table in tables:
        blank = np.broadcast_to("", len(table["label"]))
        for rows in spans(len(blank), _ROWS_AT_ONCE):
            cells = (_cells(heading, table.get(heading, blank)[rows]) for heading in headings)
            writer.writerows(zip(*cells, strict=True))
    return file.getvalue().encode()


def _cells(heading: str, values: Array) -> Iterator[object]:
    if values.dtype.kind == "f":
        form = _DIGITS.get(heading, "%.7g")
        return (form % value if value == value else "" for value in values.tolist())
    if values.dtype.kind == "i":
        return map(str, values.tolist())
    texts = {value: csv_cell(value) for value in set(values.tolist())}
    return map(texts.get, values.tolist())
