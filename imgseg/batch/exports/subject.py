"""What an export is made from, whether imgseg found the labels or another tool did."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from imgseg.batch.jobs import Job
from imgseg.core.image import Image, Metadata
from imgseg.core.label_map import LabelMap
from imgseg.labels.segments import renumbered
from imgseg.metrics.against import Against
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OutputError
from imgseg.segmentation.pipeline import Result, Study
from imgseg.segmentation.result import Segmentation

_MOST_CLASSES = 9999


@dataclass(frozen=True)
class Subject:
    job: Job
    labels: Callable[[], Array]  # H×W, with 0 for the background. Made on demand.
    metadata: Metadata
    study: Study | None = None  # If there is an image.
    result: Result | None = None  # If imgseg segmented it.
    read: LabelMap | None = field(default=None, kw_only=True)  # If a file gave the labels,
    judged: Against | None = field(default=None, kw_only=True)  # and if that has a truth.

    @classmethod
    def found(cls, job: Job, study: Study, result: Result) -> "Subject":
        segmentation = result.plan.segmentation
        return cls(job, lambda: segmentation().labels, study.source.metadata, study, result)

    @property
    def image(self) -> Image:
        """The chosen bands."""
        assert self.study is not None
        return self.study.shown

    @property
    def picture_path(self) -> Path:
        """Without a picture, the one that annotations name, or else the label map itself."""
        if self.read and self.read.picture and not self.study:
            return Path(self.job.name).with_name(self.read.picture)
        return Path(self.job.companions.get("image", self.job.name))

    def outlined(self) -> LabelMap:
        """The labels that become polygons, with their classes. Annotations keep their objects."""
        if self.read:
            return (
                self.read
                if self.read.by_class
                else self.read._replace(labels=self.read.view("objects"))
            )
        if not self.result:
            return LabelMap(self.labels())
        colours = self.result.row["method"] == "kmeans" and not self.result.plan.values["connected"]
        by_class = colours or self.segmentation().fixed
        names = self.study.marker_names if self.study and by_class else {}
        return LabelMap(self.labels(), names=names, by_class=by_class)

    def check_scribbled_classes(self, export: str) -> None:
        """Training code has an output for every class up to the highest number."""
        markers = self.study.markers if self.study else None
        if markers is not None and (highest := int(markers.max())) > _MOST_CLASSES:
            raise OutputError(
                f"`markers` has the class {highest:,}, as a colour gives, which is too high for "
                f"{export}; save the scribbles as an indexed PNG, or paint them in greys 1, 2, 3"
            )

    def against(self) -> Against:
        if self.judged:
            return self.judged
        study = self.study
        assert study and study.truth
        return study.scoring.against(self.segmentation(), study.truth, study.image.valid)

    def segmentation(self) -> Segmentation:
        if self.result:
            return self.result.plan.segmentation()
        numbers, names = renumbered(self.labels())
        valid = self.image.valid
        numbers = numbers if valid is None else numbers * valid
        return Segmentation(self.image, numbers, len(names), background=True)
