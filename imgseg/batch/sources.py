"""From a job's files to a study: its image, its truth, its mask and its markers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from imgseg.annotations.legend import Legend
from imgseg.annotations.recognition import is_json, named_as_json, stem_of
from imgseg.annotations.scribbles import read_markers
from imgseg.annotations.sheet import Picture
from imgseg.batch.jobs import Job
from imgseg.core.image import Image
from imgseg.core.label_map import LabelMap, is_void
from imgseg.io.files import Source, read_bytes, reading
from imgseg.io.labels import has_frames, read_label_map, read_mask, read_truths
from imgseg.io.limits import Request
from imgseg.io.read import read_image
from imgseg.runtime.arrays import Array, locked
from imgseg.runtime.errors import InputError
from imgseg.segmentation.pipeline import Scoring, Study

Grid = Image | LabelMap | None  # What gives annotations their size and their place on the map.


@dataclass(frozen=True)
class Sources:
    """How every job of a run is read and scored."""

    request: Request
    scoring: Scoring
    void_colours: Sequence[bytes] = ()  # Those of the truth that are ignored.
    bands: Sequence[str] | None = None
    read_as: str | None = None
    legend: Legend = field(default_factory=Legend)
    class_key: str | None = None
    one_input: bool = False
    sides: bool = False  # Whether markers only keep and drop.

    def study(self, job: Job, role: str | None = None) -> Study:
        """Of the job's input, or of its companion in that `role`."""
        image = self.image(job, role)
        truth, mask = self.truth(job, image), self.mask(job, image)
        markers = self.markers(job, image)
        return Study(image, self.scoring, truth, bands=self.bands, mask=mask, markers=markers)

    def image(self, job: Job, role: str | None = None) -> Image:
        frame, max_pixels = self.request.frame, self.request.max_pixels
        image = read_image(job.source(role), frame=frame, max_pixels=max_pixels)
        locked(image.pixels)  # Which spares a copy.
        return image

    def label_map_and_truth(
        self, job: Job, study: Study | None
    ) -> tuple[LabelMap, LabelMap | None]:
        """For a job whose input is a label map. `study` is that of its image, if it has one."""
        if study:
            return self._label_map(job, None, study.source), study.truth
        self._check_frame_is_used(job)
        truth = job.companions.get("truth")
        if truth and named_as_json(job.name) and not named_as_json(truth):
            grid = self._label_map(job, "truth", None)
            return self._label_map(job, None, grid), self.truth(job, grid)
        result = self._label_map(job, None, None)
        return result, self.truth(job, result)

    def truth(self, job: Job, grid: Grid = None) -> LabelMap | None:
        if "truth" not in job.companions:
            return None
        source = _rereadable(job.source("truth"))
        if drawn := self._drawn(job, "truth", source, grid, self.legend):
            return drawn.changed(lambda labels: labels[np.newaxis])
        truths = read_truths(
            source, self.request.max_pixels, self.void_colours, self._frame(source)
        )
        return self._as_asked(LabelMap(truths))

    def mask(self, job: Job, grid: Grid) -> Array | None:
        if "mask" not in job.companions:
            return None
        source = _rereadable(job.source("mask"))
        if drawn := self._drawn(job, "mask", source, grid, Legend()):
            return np.logical_and(drawn.labels, ~is_void(drawn.labels))
        return read_mask(source, self.request.max_pixels, self._frame(source))

    def markers(self, job: Job, grid: Grid) -> LabelMap | None:
        if "markers" not in job.companions:
            return None
        source = _rereadable(job.source("markers"))
        marked = self._drawn(job, "markers", source, grid, self.legend)
        if marked is None:
            frame, max_pixels = self._frame(source), self.request.max_pixels
            numbers = read_markers(source, sides=self.sides, max_pixels=max_pixels, frame=frame)
            marked = self._as_asked(LabelMap(numbers))
        names = marked.names if marked.labels is marked.view("classes") else {}
        return LabelMap(np.where(is_void(marked.labels), 0, marked.labels), names=names)

    def _frame(self, source: Source) -> int | None:
        """The frame to read from a label map. One that has no frames goes with any frame."""
        frame = self.request.frame
        return frame if frame is not None and has_frames(source, self.request.max_pixels) else None

    def _check_frame_is_used(self, job: Job) -> None:
        """For a job without an image, where only the labels or the truth can have frames."""
        if not self.request.frame:
            return
        sources = [job.source(), *([job.source("truth")] if "truth" in job.companions else [])]
        # A pipe is given the benefit of the doubt, since looking into it would empty it.
        if all(_can_reread(each) and self._frame(each) is None for each in sources):
            raise InputError(f"has no frame {self.request.frame}; leave out `frame`")

    def _drawn(
        self, job: Job, role: str | None, source: Source, grid: Grid, legend: Legend
    ) -> LabelMap | None:
        """None unless `source`, which is the job's file in that role, holds annotations."""
        with reading(source) as file:
            if not is_json(file, source):
                return None
            from imgseg.annotations.maps import draw_annotations

            picture = self._picture(job, role, grid)
            return draw_annotations(file, source, picture, legend, self.read_as)

    def _label_map(self, job: Job, role: str | None, grid: Grid) -> LabelMap:
        source = _rereadable(job.source(role))
        return self._drawn(job, role, source, grid, self.legend) or self._as_asked(
            LabelMap(*read_label_map(source, self.request.max_pixels, self._frame(source)))
        )

    def _as_asked(self, stored: LabelMap) -> LabelMap:
        named = stored._replace(names=self.legend.names() if self.legend.given else {})
        if self.read_as == "objects":
            return named.parted()
        return named._replace(by_class=self.read_as == "classes" or self.legend.given)

    def _picture(self, job: Job, role: str | None, grid: Grid) -> Picture:
        name = job.relative if named_as_json(job.name) else job.companions.get("image", job.name)
        alone = role is None or self.one_input or stem_of(job.companions[role]) == stem_of(name)
        key = None if role == "mask" else self.class_key
        picture = Picture(
            name,
            alone=alone,
            max_pixels=self.request.max_pixels,
            class_key=key,
            as_markers=role == "markers",
        )
        if isinstance(grid, LabelMap):
            return picture._replace(size=grid.labels.shape, metadata=grid.metadata)
        return (
            picture._replace(size=grid.pixels.shape[:2], metadata=grid.metadata)
            if grid
            else picture
        )


def _rereadable(source: Source) -> Source:
    """A pipe can be read only once."""
    return source if _can_reread(source) else read_bytes(source)


def _can_reread(source: Source) -> bool:
    return isinstance(source, bytes) or Path(source).is_file()
