"""What an export is made from, whether imgseg found the labels or another tool did."""

from collections.abc import Callable
from dataclasses import dataclass

from imgseg.clustering.segmentation import Segmentation
from imgseg.features.segments import renumbered
from imgseg.io.image import Image, Metadata
from imgseg.runtime.arrays import Array
from imgseg.workflows.jobs import Job
from imgseg.workflows.study import Result, Study


@dataclass(frozen=True)
class Subject:
    job: Job
    labels: Callable[[], Array]  # H×W, with 0 for the background. Made on demand.
    metadata: Metadata
    study: Study | None = None  # If there is an image.
    result: Result | None = None  # If imgseg segmented it.

    @classmethod
    def found(cls, job: Job, study: Study, result: Result) -> "Subject":
        segmentation = result.plan.segmentation
        return cls(job, lambda: segmentation().labels, study.source.metadata, study, result)

    @property
    def image(self) -> Image:
        """The chosen bands."""
        assert self.study is not None
        return self.study.shown

    def segmentation(self) -> Segmentation:
        if self.result:
            return self.result.plan.segmentation()
        numbers, names = renumbered(self.labels())
        valid = self.image.valid
        numbers = numbers if valid is None else numbers * valid
        return Segmentation(self.image, numbers, len(names), background=True)
