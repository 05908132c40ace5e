"""Reads a job's files: its image or label map, and its ground truth, mask and markers.

All but the image may be rasters or annotations. Annotations are rasterised on the pixel grid of
the image or label map that they go with.
"""

import glob
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from pathlib import Path

import numpy as np

from imgseg.annotations.class_map import ClassMap, ClassNames, read_class_map
from imgseg.annotations.files import (
    READ_AS,
    draw_annotations,
    has_frames,
    holds_annotations,
    is_on_map,
    read_annotations,
    summarise_file,
    summarise_files,
)
from imgseg.annotations.geometry import prepare
from imgseg.annotations.model import AnnotatedImage, AnnotationRequest, AnnotationSummary
from imgseg.annotations.scribbles import read_markers
from imgseg.batch.inputs import data_set_in, walk
from imgseg.batch.jobs import STREAM, Job
from imgseg.batch.scenes import (
    LabelRaster,
    Scene,
    is_annotations,
    open_beside,
    open_mask,
    open_truth,
)
from imgseg.core.image import Image
from imgseg.core.label_map import LabelMap, is_among, is_void
from imgseg.core.metadata import PixelSize
from imgseg.core.stack import Axis
from imgseg.core.window import Window
from imgseg.io.decoding import MAX_PIXELS, ReadOptions, TooLargeError
from imgseg.io.files import Source, read_bytes, reading
from imgseg.io.formats import named_as_annotations, named_as_json, stem_of
from imgseg.io.frames import FrameRange, frame_count, read_axes, read_frames
from imgseg.io.label_maps import read_label_map, read_mask, read_truths
from imgseg.io.rasters import has_windows, is_zarr, open_raster
from imgseg.io.read import read_image
from imgseg.io.write import encode_image
from imgseg.labels.components import split_binary_mask
from imgseg.runtime.arrays import Array, locked
from imgseg.runtime.errors import InputError, check_choice
from imgseg.runtime.notices import notice
from imgseg.segmentation.pipeline import Pipeline, Scoring

Grid = Image | LabelMap | None  # The raster that gives annotations their size and georeferencing.
_IN_PARTS = ", or segment a TIFF or Zarr in parts, with --window, --mask, --level or --tiled"


@dataclass(frozen=True)
class JobReader:
    """Reads the files of any job in a batch, under options that are the same for all of them."""

    read_options: ReadOptions
    scoring: Scoring
    void_colours: Sequence[bytes] = ()  # Pixels of these colours in the truth are not scored.
    bands: Sequence[str] | None = None
    read_as: str | None = None  # "classes" or "objects", if the user said what labels stand for.
    class_map: ClassMap = field(default_factory=ClassMap)
    class_key: str | None = None  # The GeoJSON property that holds a shape's class.
    one_input: bool = False  # If so, annotations need not name the picture that they belong to.
    sides: bool = False  # Whether markers mean "keep" and "drop", as for a cutout, not classes.
    window: Window | None = None  # The only part of each image that the method sees.
    level: int = 0  # The level of each image's pyramid.
    shows_outside: bool = True  # Whether any output shows the pixels outside the window or mask.
    needs_outside: bool = True  # Whether an output would be wrong without those pixels.
    pixel_size: PixelSize | None = None  # The size that the user gave, for every image.
    frames: FrameRange | None = None  # If set, each input is taken frame by frame.
    # This is called after each of those frames, to show the progress.
    on_frame: Callable[[], None] = field(default=lambda: None)
    decoded: Image | None = None  # The input's frame `read_options.frame`, if it is already read.
    label_maps: bool = False  # Whether the inputs are themselves label maps or annotations.

    @classmethod
    def for_inputs(
        cls,
        inputs: Sequence[str],
        auxiliary: Mapping[str, str],
        scoring: Scoring,
        *,
        frame: int | None = None,
        max_pixels: int = MAX_PIXELS,
        bands: Sequence[str] | None = None,
        read_as: str | None = None,
        names: ClassNames | None = None,
        class_key: str | None = None,
        void_colours: Sequence[bytes] = (),
        label_maps: bool = False,
    ) -> "JobReader":
        """Make the reader for a batch, with one numbering of the classes for all its annotations.

        `label_maps` says that the inputs are themselves label maps or annotations.
        """
        if read_as is not None:
            check_choice("`read_as`", read_as, READ_AS)
        annotated = [auxiliary[role] for role in ("truth", "markers") if role in auxiliary]
        annotated += inputs if label_maps else ()
        class_map = class_map_of_run(names, annotated, inputs, max_pixels, class_key)
        one_input = len(inputs) == 1 and not Path(inputs[0]).is_dir()
        read_options = ReadOptions(frame, max_pixels)
        return cls(
            read_options,
            scoring,
            void_colours,
            bands,
            read_as,
            class_map,
            class_key,
            one_input,
            label_maps=label_maps,
        )

    def pipeline(self, job: Job, role: str | None = None) -> Pipeline:
        """Read a job's image, ground truth, mask and markers into a `Pipeline`.

        The image is the job's input, unless `role` names another of its files, such as "image".
        """
        if role is None and (self.level or is_zarr(job.source())):
            return self._pipeline_of_scene(job)
        try:
            image, mask = self._image_and_mask(job, role)
        except InputError as error:
            if role or not isinstance(error.__cause__, TooLargeError):
                raise
            if (self.window or "mask" in job.auxiliary) and has_windows(job.source()):
                return self._pipeline_of_scene(job)
            raise InputError(f"{error}{_IN_PARTS}") from error
        truth, markers = self.truth(job, image), self.markers(job, image)
        return Pipeline(
            image,
            self.scoring,
            truth,
            bands=self.bands,
            mask=mask,
            markers=markers,
            window=self.window,
        )

    def _image_and_mask(self, job: Job, role: str | None) -> tuple[Image, Array | None]:
        """Read an image and its mask. Of a TIFF, only the tiles that are needed are decoded."""
        source = job.source(role)
        if self._skips_tiles(job) and not self.decoded and has_windows(source):
            raster = open_raster(source, self.read_options)
            with reading(source):
                self.read_options.check_size(raster.width, raster.height, raster.blank.channels)
            if not (self.shows_outside and raster.is_ordinary):
                grid = np.broadcast_to(np.uint8(0), (raster.height, raster.width))
                mask = self.mask(job, Image(grid, metadata=raster.metadata))
                scene = Scene.of(raster, pixel_size=self.pixel_size)
                return scene.source_within(self.window, mask), mask
        image = self.image(job, role)
        return image, self.mask(job, image)

    def _skips_tiles(self, job: Job) -> bool:
        return bool(self.window or "mask" in job.auxiliary) and not self.needs_outside

    def truth_by_windows(self, job: Job, scene: Scene) -> LabelRaster | None:
        """Open the job's ground truth, if it has one, to be read one window at a time."""
        if "truth" not in job.auxiliary:
            return None
        request, class_map = self._annotation_request(job, "truth", None), self.class_map_of(job)
        return open_truth(job.source("truth"), scene.raster, request, class_map, self.read_as)

    def scene(self, job: Job) -> Scene:
        """Open the job's input and its mask for reading by windows."""
        raster, mask = open_raster(job.source(), self.read_options, self.level), None
        if "mask" in job.auxiliary:
            mask = open_mask(job.source("mask"), raster, job.name, self.read_options)
        return Scene.of(raster, self.window, mask, self.bands, self.pixel_size)

    def _pipeline_of_scene(self, job: Job) -> Pipeline:
        """Make the pipeline for a level of a pyramid, a Zarr array or a picture over the limit.

        A picture over the limit is cropped to its window or mask, and so are all its outputs.
        """
        scene, window = self.scene(job), None
        raster, channels = scene.raster, scene.blank.channels
        fits = self.read_options.allows(raster.width, raster.height, channels)
        if fits:
            window = self.window and scene.window
            scene = Scene.of(raster, None, scene.mask, None, self.pixel_size)
        elif scene.mask and not self.window:
            scene = Scene.of(raster, scene.masked_box(), scene.mask, None, self.pixel_size)
        try:
            self.read_options.check_size(scene.window.width, scene.window.height, channels)
        except TooLargeError as error:
            raise InputError(f"{error}{_IN_PARTS}") from error
        if scene.window != raster.whole:
            notice(
                f"the picture has more pixels than `max_pixels`, so the outputs cover only "
                f"{scene.window}, and their coordinates start at its top left corner"
            )
        mask = scene.kept(scene.whole)
        if self._skips_tiles(job) and (window or mask is not None):
            image = scene.source_within(window, mask)
        else:
            image = scene.source(scene.whole)
        return Pipeline(
            image,
            self.scoring,
            self.truth(self._on_scene(job, "truth", scene), image),
            bands=self.bands,
            mask=mask,
            markers=self.markers(self._on_scene(job, "markers", scene), image),
            window=window,
        )

    def _on_scene(self, job: Job, role: str, scene: Scene) -> Job:
        """Return a job whose file in this role is cropped to the scene, in memory if need be."""
        if role not in job.auxiliary:
            return job
        source, is_whole = job.source(role), scene.window == scene.raster.whole
        if is_whole and not (self.level or is_zarr(source)):
            return job
        may_be_on_map = scene.metadata.transform and is_annotations(source)
        if may_be_on_map and is_on_map(source, self.read_options.max_pixels):
            return job  # Map coordinates suit any crop.
        options = replace(self.read_options, numbers=role == "truth")
        part = open_beside(source, role, scene.raster, options).read(scene.window)
        return replace(job, auxiliary={role: STREAM}, stdin=encode_image(part, "tif"))

    def image(self, job: Job, role: str | None = None) -> Image:
        source, read_options = job.source(role), self.read_options
        if self.decoded:
            image = self.decoded
        else:
            image = read_image(source, frame=read_options.frame, max_pixels=read_options.max_pixels)
        locked(image.pixels)  # The pipeline would copy pixels that are writable.
        return replace(image, metadata=image.metadata.with_pixel_size(self.pixel_size))

    def frame_readers(self, job: Job) -> tuple[tuple[Axis, ...], Iterator["JobReader"]]:
        """Return the stack axes of the frames that the user chose, and a reader for each frame.

        A frame is decoded only when the iterator reaches its reader. Any other file of the job must
        have as many frames as the input, or be a single picture.
        """
        assert self.frames is not None
        axes = self.axes(job)
        for role, path in job.auxiliary.items():
            theirs, ours = frame_count(self.axes(job, role)), frame_count(axes)
            if theirs != ours and (theirs > 1 or role == "image"):
                raise InputError(
                    f"has {ours:,} frame{'s' * (ours > 1)}, but its {role} {path} has {theirs:,}; "
                    "give stacks of the same length"
                )
        numbers = self.frames.numbers(axes)
        picture = "image" if self.label_maps else None
        images: Iterable[Image | None] = repeat(None, len(numbers))
        if picture is None or picture in job.auxiliary:
            images = read_frames(job.source(picture), numbers, self.read_options.max_pixels)
        readers = (
            replace(self, read_options=replace(self.read_options, frame=number), decoded=image)
            for number, image in zip(numbers, images, strict=True)
        )
        return self.frames.axes(axes), readers

    def axes(self, job: Job, role: str | None = None) -> tuple[Axis, ...]:
        """Return the stack axes, such as time and depth, of the input or of its file in `role`.

        A single picture has none, and neither do annotations.
        """
        source, max_pixels = job.source(role), self.read_options.max_pixels
        if isinstance(source, Path) and source.is_fifo():
            raise InputError(f"{source} is a pipe, but frames need a file; use - or save it first")
        holds_labels = role != "image" and (role is not None or self.label_maps)
        if holds_labels and not has_frames(source, max_pixels):
            return ()
        return read_axes(source, max_pixels)

    def label_map_and_truth(
        self, job: Job, pipeline: Pipeline | None
    ) -> tuple[LabelMap, LabelMap | None]:
        """Read an input that is a label map, and its truth. `pipeline` holds its image, if any."""
        if pipeline:
            return self._label_map(job, None, pipeline.source), pipeline.truth
        self._check_frame_is_used(job)
        truth = job.auxiliary.get("truth")
        if truth and named_as_annotations(job.name) and not named_as_annotations(truth):
            grid = self._label_map(job, "truth", None)  # Annotations are drawn at its size.
            return self._label_map(job, None, grid), self.truth(job, grid)
        result = self._label_map(job, None, None)
        return result, self.truth(job, result)

    def objects(self, job: Job, grid: Grid) -> tuple[AnnotatedImage, ClassMap] | None:
        """Read an input's objects as they were drawn, or return None if it is not annotations."""
        source = job.source()
        with reading(source) as file:
            if not holds_annotations(file, source):
                return None
            request = self._annotation_request(job, None, grid)
            found = read_annotations(file, source, request, self.class_map.from_one)
            return prepare(*found, () if "truth" in job.auxiliary else self.scoring.ignore)

    def ignored(self, job: Job, label_map: LabelMap) -> Array:
        """Return an H×W mask of a label map's missing pixels, and those with an --ignore value.

        If the job has a ground truth, --ignore applies to the truth instead, so only the missing
        pixels are marked.
        """
        ignored = is_void(label_map.labels)
        if "truth" not in job.auxiliary:
            ignored |= is_among(label_map.view("classes"), self.scoring.ignore)
            if self.void_colours and not label_map.views:
                source, max_pixels = job.source(), self.read_options.max_pixels
                [marked] = read_truths(source, max_pixels, self.void_colours, self._frame(source))
                ignored |= is_void(marked)
        return ignored

    def class_map_of(self, job: Job) -> ClassMap:
        """Return the number that each class name has in this job.

        The numbers in a stored label map are fixed, so any annotations that it is compared with
        must follow the user's list as it is written. Otherwise 0 is kept free for the background.
        """
        sources = job.name, job.auxiliary.get("truth", job.name)
        if not self.label_maps or all(map(named_as_annotations, sources)) or job.name == STREAM:
            return self.class_map.from_one
        if conflicts := any(map(named_as_annotations, sources)) and self.class_map.conflicts:
            number, meanings = min(conflicts.items())
            raise InputError(
                f"class {number} of a label map is ambiguous, since it is {meanings}; "
                "give `names` to fix the numbering"
            )
        return self.class_map

    def truth(self, job: Job, grid: Grid = None) -> LabelMap | None:
        if "truth" not in job.auxiliary:
            return None
        source = _rereadable(job.source("truth"))
        if drawn := self._rasterised(job, "truth", source, grid, self.class_map_of(job)):
            return drawn.changed(lambda labels: labels[np.newaxis])
        truths = read_truths(
            source, self.read_options.max_pixels, self.void_colours, self._frame(source)
        )
        return self._interpreted(LabelMap(truths))

    def mask(self, job: Job, grid: Grid) -> Array | None:
        if "mask" not in job.auxiliary:
            return None
        source = _rereadable(job.source("mask"))
        if drawn := self._rasterised(job, "mask", source, grid, ClassMap()):
            return np.logical_and(drawn.labels, ~is_void(drawn.labels))
        return read_mask(source, self.read_options.max_pixels, self._frame(source))

    def markers(self, job: Job, grid: Grid) -> LabelMap | None:
        if "markers" not in job.auxiliary:
            return None
        source = _rereadable(job.source("markers"))
        marked = self._rasterised(job, "markers", source, grid, self.class_map.from_one)
        if marked is None:
            frame, max_pixels = self._frame(source), self.read_options.max_pixels
            numbers = read_markers(source, sides=self.sides, max_pixels=max_pixels, frame=frame)
            marked = self._interpreted(LabelMap(numbers))
        names = marked.names if marked.labels is marked.view("classes") else {}
        return LabelMap(np.where(is_void(marked.labels), 0, marked.labels), names=names)

    def _frame(self, source: Source) -> int | None:
        """Return the frame to read from a label map, or None if one map serves every frame."""
        frame, max_pixels = self.read_options.frame, self.read_options.max_pixels
        return frame if frame is not None and has_frames(source, max_pixels) else None

    def _check_frame_is_used(self, job: Job) -> None:
        """Raise if a frame was asked for, but neither the label map nor its truth has frames."""
        if not self.read_options.frame:
            return
        sources = [job.source(), *([job.source("truth")] if "truth" in job.auxiliary else [])]
        # A pipe is not checked, since reading from it would consume its data.
        if all(_can_reread(each) and self._frame(each) is None for each in sources):
            raise InputError(f"has no frame {self.read_options.frame}; leave out `frame`")

    def _rasterised(
        self, job: Job, role: str | None, source: Source, grid: Grid, class_map: ClassMap
    ) -> LabelMap | None:
        """Rasterise the annotations in `source`, or return None if it is a raster."""
        with reading(source) as file:
            if not holds_annotations(file, source):
                return None
            request = self._annotation_request(job, role, grid)
            return draw_annotations(file, source, request, class_map, self.read_as)

    def _label_map(self, job: Job, role: str | None, grid: Grid) -> LabelMap:
        source = _rereadable(job.source(role))
        if drawn := self._rasterised(job, role, source, grid, self.class_map_of(job)):
            return drawn
        stored = read_label_map(source, self.read_options.max_pixels, self._frame(source))
        return self._interpreted(LabelMap(*stored))

    def _interpreted(self, stored: LabelMap) -> LabelMap:
        """Apply the user's class names and `read_as` to a label map that was stored as a raster."""
        named = stored._replace(names=self.class_map.names() if self.class_map.given else {})
        if self.read_as == "objects":
            return split_binary_mask(named)
        return named._replace(by_class=self.read_as == "classes" or self.class_map.given)

    def _annotation_request(self, job: Job, role: str | None, grid: Grid) -> AnnotationRequest:
        """Describe the picture whose annotations are wanted, since a file may cover many."""
        name = (
            job.relative if named_as_annotations(job.name) else job.auxiliary.get("image", job.name)
        )
        alone = role is None or self.one_input or stem_of(job.auxiliary[role]) == stem_of(name)
        key = None if role == "mask" else self.class_key
        request = AnnotationRequest(
            job.listed.path if job.listed else name,
            alone=alone,
            max_pixels=self.read_options.max_pixels,
            class_key=key,
            as_markers=role == "markers",
            frame=self.read_options.frame,
            position=job.listed.position if job.listed and role is None else None,
        )
        if grid is None:
            return request
        size = grid.labels.shape if isinstance(grid, LabelMap) else grid.pixels.shape[:2]
        return request._replace(size=size, metadata=grid.metadata)


def buffered(job: Job) -> Job:
    """Return a job whose input can be read twice. A pipe is read into memory for that."""
    source = job.source()
    return job if _can_reread(source) else replace(job, name=STREAM, stdin=read_bytes(source))


def _rereadable(source: Source) -> Source:
    """Read a pipe into memory, so that it can be read twice. A file is left as it is."""
    return source if _can_reread(source) else read_bytes(source)


def _can_reread(source: Source) -> bool:
    return isinstance(source, bytes) or Path(source).is_file()


def class_map_of_run(
    names: ClassNames | None,
    places: Sequence[str],
    inputs: Sequence[str],
    max_pixels: int,
    class_key: str | None,
) -> ClassMap:
    """Number the class names as `names` lists them, or else as the annotations in `places` do.

    Each place is a file, a folder or a pattern with `{stem}` or `{folder}`. Where files disagree,
    the numbers of the earlier place are kept.
    """
    if names:
        return read_class_map(names)
    found: dict[Path, AnnotationSummary] = {}
    folders: dict[Path, None] = {}
    for place in places:
        if Path(place).is_dir() and not data_set_in(place):
            inside = summarise_files(_files(place), max_pixels, class_key)
            found |= {path: each for path, each in inside.items() if not each.is_data_set} or inside
            continue
        for path in _named_files(data_set_in(place) or place, inputs):
            if summary := summarise_file(path, max_pixels, class_key):
                found[path] = summary
                folders |= {} if summary.is_data_set else {path.parent: None}
    # A run on some of a folder's files must get the same numbers as a run on all of them.
    for folder in folders:
        beside = summarise_files(
            sorted(filter(named_as_json, folder.glob("*"))), max_pixels, class_key
        )
        found |= {path: each for path, each in beside.items() if not each.is_data_set}
    return ClassMap.from_files({str(path): each.classes for path, each in found.items()})


def _named_files(place: str, inputs: Sequence[str]) -> list[Path]:
    """Return the files of annotations to which a path or a pattern refers."""
    if not named_as_annotations(place):
        return []
    files = (path for each in inputs for path in _files(each))
    folders = sorted({str(path.parent) for path in files}) if "{folder}" in place else [""]
    patterns = (
        glob.escape(place.replace("{folder}", each)).replace("{stem}", "*") for each in folders
    )
    return [Path(path) for pattern in patterns for path in sorted(glob.iglob(pattern))]  # noqa: PTH207


def _files(place: str) -> list[Path]:
    """Return the visible files under a folder, or the path itself if it is not a folder."""
    if not Path(place).is_dir():
        return [Path(place)]
    return [Path(place, relative) for relative, _ in walk(place, ())]
