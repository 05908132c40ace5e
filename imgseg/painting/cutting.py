"""The cutout mode of `paint`: previews and saves the object that the user's marks indicate."""

import threading

import numpy as np

from imgseg.batch.encoders import ExportContext
from imgseg.batch.exports import Exporter
from imgseg.batch.jobs import Job
from imgseg.core.image import Image
from imgseg.io.colour import white_level
from imgseg.io.files import write_files
from imgseg.painting.marks import Marks
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.segmentation.cutout.foreground import ObjectFinder
from imgseg.segmentation.cutout.matting import check_background, make_matte
from imgseg.segmentation.pipeline import Pipeline, Scoring


class Cutter:
    """Cuts objects out of one picture, by the same calls as the command `cutout`."""

    def __init__(self, image: Image) -> None:
        self._image, self._finder = image, ObjectFinder(image)
        self._latest: tuple[Marks, Array] | None = None
        self._lock = threading.Lock()

    def preview(self, marks: Marks, step: int) -> Array:
        """Preview the object as uint8 opacities, with the picture's sides divided by `step`."""
        return _unless_empty(self._finder.preview(marks.hints(), step))

    def opacities(self, marks: Marks) -> Array:
        """Return the H×W opacities, out of 255, that the saved file would have."""
        with self._lock:
            if self._latest is None or self._latest[0] is not marks:
                hints = marks.hints()
                mask = _unless_empty(self._finder.mask(hints))
                alpha = make_matte(self._image, mask, hints, crop=False).samples[..., -1]
                scaled = alpha * np.float32(255 / white_level(alpha.dtype))
                self._latest = marks, np.rint(scaled).astype(np.uint8)
            return self._latest[1]

    def save(self, marks: Marks, job: Job, crop: bool, background: str | None) -> str:
        """Write the job's cutout, and return its path."""
        check_background(background)
        image, hints = self._image, marks.hints()
        labels = _unless_empty(self._finder.mask(hints)).view(np.uint8)
        pipeline = Pipeline(image, Scoring())
        context = ExportContext(job, labels, image.metadata, pipeline, hints=hints)
        exporter = Exporter({"crop": crop, "background": background}, {})
        [(target, content)] = exporter.export({}, context).files.items()
        write_files({job.locate(target.path): content})
        return target.path


def _unless_empty(mask: Array) -> Array:
    if not mask.any():
        raise InputError("nothing stands out yet; drag a box around the object, or click on it")
    return mask
