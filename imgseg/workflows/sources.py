"""From a job's files to a study: its image, its truth and its mask."""

from collections.abc import Sequence
from dataclasses import dataclass

from imgseg.io.image import Image
from imgseg.io.label_map import LabelMap
from imgseg.io.labels import read_label_map, read_mask, read_truths
from imgseg.io.limits import Request
from imgseg.io.read import read_image
from imgseg.runtime.arrays import locked
from imgseg.workflows.jobs import Job
from imgseg.workflows.study import Scoring, Study


@dataclass(frozen=True)
class Sources:
    """How every job of a run is read and scored."""

    request: Request
    scoring: Scoring
    void_colours: Sequence[bytes] = ()  # Those of the truth that are ignored.
    bands: Sequence[str] | None = None

    def study(self, job: Job, role: str | None = None) -> Study:
        """Of the job's input, or of its companion in that `role`."""
        image, mask = self.image(job, role), None
        if "mask" in job.companions:
            mask = read_mask(job.source("mask"), self.request.max_pixels)
        return Study(image, self.scoring, self.truth(job), bands=self.bands, mask=mask)

    def image(self, job: Job, role: str | None = None) -> Image:
        frame, max_pixels = self.request.frame, self.request.max_pixels
        image = read_image(job.source(role), frame=frame, max_pixels=max_pixels)
        locked(image.pixels)  # Which spares a copy.
        return image

    def label_map(self, job: Job) -> LabelMap:
        return LabelMap(*read_label_map(job.source(), self.request.max_pixels))

    def truth(self, job: Job) -> LabelMap | None:
        if "truth" not in job.companions:
            return None
        return LabelMap(
            read_truths(job.source("truth"), self.request.max_pixels, self.void_colours)
        )
