"""The tasks of `segment`, `cutout`, `export` and `score`, each of which does one job."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from imgseg.annotations.class_map import means_no_class
from imgseg.batch.encoders import ExportContext, Shapes
from imgseg.batch.exports import Exporter
from imgseg.batch.jobs import Job, JobResult, Row, Task
from imgseg.batch.reading import JobReader, buffered
from imgseg.batch.runner import Batch
from imgseg.batch.stacks import for_each_frame
from imgseg.core.image import Image
from imgseg.core.label_map import VOID, LabelMap, signed_labels
from imgseg.core.metadata import Metadata
from imgseg.features.points import FeatureMap, Features
from imgseg.labels.segments import relabel_sequential
from imgseg.metrics.contingency import LabelPair
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, check_same_size
from imgseg.runtime.notices import collect_notices, notice
from imgseg.segmentation.cutout.hints import Hints, bounding_box
from imgseg.segmentation.frames import fitted_to_all, fitted_to_samples
from imgseg.segmentation.kmeans.pixels import sample_points
from imgseg.segmentation.pipeline import Pipeline, Scoring, Setting, named_features

_REPLACED_BY_COUNT = ("segments", "psnr", "largest_error")


def segment_job(
    setting: Setting, exporter: Exporter, reader: JobReader, job: Job, *, as_count: bool = False
) -> JobResult:
    """Segment the job's picture, or each of its frames. k-means is fitted to all the frames.

    With `as_count`, the result reports the number of objects and their median area, in place of the
    number of segments and the reconstruction error.
    """
    if reader.frames is not None and setting.method.shares_centers:
        setting = fitted_to_all(setting, _images(reader, job), count_frames(reader, job))
    return for_each_frame(partial(_segment_picture, setting, exporter, as_count), reader, job)


def _segment_picture(
    setting: Setting, exporter: Exporter, as_count: bool, reader: JobReader, job: Job
) -> JobResult:
    """Segment and score one picture or frame, and encode its exports."""
    pipeline = reader.pipeline(job)
    if not reader.scoring.silhouette:  # Otherwise the silhouette at least makes use of them.
        pipeline.refuse_unused_features(setting)
    result = pipeline.run(setting)
    source = pipeline.source
    result.row.update(width=source.width, height=source.height)
    context = ExportContext(
        job, None, source.metadata, pipeline, result, frame=reader.read_options.frame
    )
    if not as_count:
        return exporter.export(result.row, context)
    areas = np.bincount(result.segmentation.labels.ravel())[1:]
    return exporter.export(count_row(result.row, areas, result.image.metadata), context)


def count_row(row: Row, areas: Array, metadata: Metadata) -> Row:
    """Replace a row's segments and errors by the count and the median of the objects' `areas`."""
    kept = {key: value for key, value in row.items() if key not in _REPLACED_BY_COUNT}
    size = None if metadata.transform else metadata.calibration
    scale, unit = (size.width * size.height, f"{size.unit}²") if size else (1, "px")
    median = (float(np.median(areas)) * scale, unit) if len(areas) else None
    return kept | {"count": row["segments"], "median_area": median}


def cutout_job(
    hints: Hints, linkage: str, exporter: Exporter, reader: JobReader, job: Job
) -> JobResult:
    """Cut the object out of the job's image, score it against any truth, and encode its exports."""
    from imgseg.segmentation.cutout.foreground import find_object  # The other tasks do without it.

    pipeline = reader.pipeline(job)
    image, hints = pipeline.image, hints.on(pipeline.image, pipeline.markers)
    labels = find_object(image, hints, linkage).view(np.uint8)
    row: Row = {"width": image.width, "height": image.height, "linkage": linkage}
    row.update(area=int(np.count_nonzero(labels)), box=list(bounding_box(labels)))
    if pipeline.truth is not None:
        evaluation = pipeline.scoring.against(LabelMap(labels), pipeline.truth, image.valid)
        ious, objects = zip(*map(_true_object, evaluation.pairs("objects")), strict=True)
        row["iou"] = float(np.mean(ious))
        if families := pipeline.scoring.families:
            truth = LabelMap(np.stack(objects))
            row.update(Scoring(families=families).scores(LabelMap(labels), truth))
    context = ExportContext(job, labels, pipeline.source.metadata, pipeline, hints=hints)
    return exporter.export(row, context)


def _true_object(pair: LabelPair) -> tuple[float, Array]:
    """Choose the ground truth's object, and return its IoU with a cutout and its label map.

    The object is either all non-zero pixels together or a single region, whichever matches better.
    Its map is 1 on the object, 0 elsewhere, and `VOID` where nothing is scored.
    """
    segment, region, overlap = pair.table
    is_found, is_true = segment == 1, region != 0
    intersections = overlap * (is_found & is_true)
    ious = intersections / (overlap[is_found].sum() + pair.table.areas()[1] - intersections)
    iou_of_all = intersections.sum() / max(overlap[is_found | is_true].sum(), 1)
    truth = pair.truth != 0 if iou_of_all >= ious.max() else pair.truth == region[ious.argmax()]
    scored = True if pair.kept is None else pair.kept
    return max(iou_of_all, ious.max()), np.where(scored, truth, np.int64(VOID))


def export_job(exporter: Exporter, reader: JobReader, job: Job) -> JobResult:
    """Read the job's label map, with its image and truth if it has them, and encode its exports."""
    pipeline = reader.pipeline(job, "image") if "image" in job.auxiliary else None
    job, shapes = buffered(job), None
    hold_shapes = [each.holds_shapes for each in exporter.exports_of(job)]
    # Annotations go into other formats as they were drawn, unless each class is to be one shape.
    if any(hold_shapes) and reader.read_as != "classes":
        shapes = reader.objects(job, pipeline.source if pipeline else None)
    if shapes and all(hold_shapes):
        return _convert(exporter, reader, job, pipeline, shapes)
    read, truth = reader.label_map_and_truth(job, pipeline)
    ignored = reader.ignored(job, read)
    read = read.changed(lambda labels: np.where(ignored, 0, labels))
    labels, metadata = read.labels, read.metadata
    if pipeline:
        check_same_size(
            "the label map", labels.shape, "the image", pipeline.image.samples.shape[:2]
        )
        # imgseg's own label map has the size that `pixel_size` gave when it was made.
        keeps_size = job.has_own_labels and not reader.pixel_size
        metadata = _export_metadata(metadata, pipeline.source.metadata, keeps_size)
    metadata = metadata.with_pixel_size(reader.pixel_size)
    height, width = labels.shape
    present = relabel_sequential(labels)[1].tolist()
    row = {"width": width, "height": height, "segments": len(present)}
    if read.by_class and not read.views and read.names:
        _check_names(read.names, present)
    evaluation = truth and reader.scoring.against(
        read, truth, pipeline.image.valid if pipeline else None
    )
    context = ExportContext(
        job,
        labels,
        metadata,
        pipeline,
        read=read,
        shapes=shapes,
        evaluation=evaluation or None,
        frame=reader.read_options.frame,
        void=ignored,
    )
    return exporter.export(row, context)


def _export_metadata(labels: Metadata, picture: Metadata, keeps_size: bool) -> Metadata:
    """Choose between the georeferencing and pixel size of a label map and those of its picture.

    The picture's are used if it has any, unless `keeps_size` prefers the label map's pixel size.
    """
    if labels.pixel_size and not picture.pixel_size:
        return labels
    sizes = labels.calibration, picture.calibration
    if not keeps_size or picture.transform or not all(sizes) or str(sizes[0]) == str(sizes[1]):
        return picture
    notice(f"the label map's pixel size of {sizes[0]} replaces the picture's own {sizes[1]}")
    return replace(picture, calibration=labels.calibration)


def _convert(
    exporter: Exporter, reader: JobReader, job: Job, pipeline: Pipeline | None, shapes: Shapes
) -> JobResult:
    """Encode annotated objects in other formats, without rasterising them."""
    annotated, _ = shapes
    height, width = annotated.size
    metadata = (
        pipeline.source.metadata if pipeline else Metadata().with_pixel_size(reader.pixel_size)
    )
    context = ExportContext(job, None, metadata, pipeline, shapes=shapes)
    row = {"width": width, "height": height, "segments": len(annotated.objects)}
    return exporter.export(row, context)


def _check_names(names: Mapping[int, str], present: Sequence[int]) -> None:
    """Give a notice if the user's names do not fit the numbers in a stored label map."""
    if unnamed := [number for number in present if number not in names]:
        listed = ", ".join(map(str, unnamed[:5])) + " and more" * (len(unnamed) > 5)
        notice(
            f"`names` has no name for {listed}; if that is not a class, leave it out with `ignore`"
        )
    if 0 in names and not means_no_class(names[0]):
        notice(f"0 in a label map is the background, so the class {names[0]!r} is left out")


def score_job(features: Features, reader: JobReader, job: Job) -> JobResult:
    """Score the job's label map against its truth, by its silhouette in its image, or both."""
    pipeline = reader.pipeline(job, "image") if "image" in job.auxiliary else None
    result, truth = reader.label_map_and_truth(job, pipeline)
    if pipeline:
        scores, valid = pipeline.score(result, features), pipeline.image.valid
    else:
        assert truth is not None
        scores, valid = reader.scoring.scores(result, truth), None
    height, width = result.labels.shape
    of_objects = "object_f1" in scores or reader.read_as == "objects"
    labels = signed_labels(result.view("objects" if of_objects else None))
    # Other tools number regions from 0, so 0 counts unless it is known to be the background.
    uncounted = [VOID, 0] if of_objects or job.has_own_labels else [VOID]
    segments = len(np.setdiff1d(labels if valid is None else labels[valid], uncounted))
    return JobResult([{"width": width, "height": height, "segments": segments, **scores}])


def with_shared_centers(
    setting: Setting, reader: JobReader, batch: Batch, jobs: Sequence[Job]
) -> Setting:
    """Fit k-means to samples of all the jobs' images, and return a setting that labels by it.

    For single pictures, the centres are those that `imgseg.shared_centers` would fit. A file that
    fails here is skipped, since it fails again, with a message, when it is segmented.
    """

    def results(task: Task, chosen: Sequence[Job]) -> list[Any]:
        return [result.extra for _, result in batch.each(task, chosen) if result.error is None]

    describe = partial(_feature_map_job, reader, named_features(setting.given))
    feature_map = next((each for job in jobs for each in results(describe, [job])), None)
    if feature_map is None:
        return setting
    count = len(jobs) if reader.frames is None else sum(count_frames(reader, job) for job in jobs)
    samples = results(partial(_sample_job, reader, feature_map, count), jobs)
    return fitted_to_samples(setting, feature_map, chain.from_iterable(samples))


def count_frames(reader: JobReader, job: Job) -> int:
    """Count the job's chosen frames. A file that cannot be read has none, and fails later."""
    assert reader.frames is not None
    try:
        with collect_notices():
            return len(reader.frames.numbers(reader.axes(job)))
    except InputError:
        return 0


def _images(reader: JobReader, job: Job) -> Iterator[Image]:
    """Yield the job's picture or chosen frames, with any band choice, mask and window applied."""
    for each in [reader] if reader.frames is None else reader.frame_readers(job)[1]:
        yield each.pipeline(job).image


def _feature_map_job(reader: JobReader, features: Features, job: Job) -> JobResult:
    return JobResult([], extra=FeatureMap.of(next(_images(reader, job)), features))


def _sample_job(reader: JobReader, feature_map: FeatureMap, count: int, job: Job) -> JobResult:
    sample = partial(sample_points, images=count, are_frames=reader.frames is not None)
    return JobResult([], extra=[sample(feature_map.points(each)) for each in _images(reader, job)])
