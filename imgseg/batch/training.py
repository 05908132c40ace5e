"""The files of the command `train`: which pictures have labels, and how those labels are read."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imgseg.annotations.model import UnlistedPictureError
from imgseg.batch.jobs import STREAM, Job, JobResult
from imgseg.batch.outputs import OutputKind
from imgseg.batch.reading import JobReader
from imgseg.core.image import Image
from imgseg.core.label_map import is_among, is_void
from imgseg.features.selection import with_bands
from imgseg.io.formats import named_as_json, stem_of
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, OptionError, OutputError, check_same_size
from imgseg.runtime.notices import notice
from imgseg.segmentation.trained.model import Model
from imgseg.segmentation.trained.trainer import train

MODEL_FILE = OutputKind("a model", ("npz",), "")


class LabelledPicture(NamedTuple):
    """A picture and its labels, as `train` takes them."""

    image: Image
    labels: Array  # An H×W masked array, in which the masked pixels are unlabelled.
    names: Mapping[int, str]


def labelled_jobs(jobs: Sequence[Job], role: str, place: str) -> list[Job]:
    """Return the jobs that have labels in `place`, and those that failed and must be reported.

    One raster cannot hold the labels of several pictures, so it goes to the picture of its name.
    """
    kept = [job for job in jobs if job.error or role in job.auxiliary or not _exists(job.name)]
    sharing = [job for job in kept if job.auxiliary.get(role) == place]
    if len(sharing) < 2 or named_as_json(place):
        return kept
    owners = [job for job in sharing if stem_of(job.name) == stem_of(place)]
    if len(owners) != 1:
        raise OptionError(
            f"--{role} {place} is one file for {len(sharing):,} pictures; give only its own "
            "picture, or a folder with a file for each labelled one"
        )
    return owners


def _exists(path: str) -> bool:
    return path == STREAM or Path(path).exists()


def check_writable(path: str) -> None:
    """Raise if the model could not be written, before any time is spent on training it."""
    target = Path(path).absolute()
    if path == STREAM or (target.exists() and not target.is_dir()):
        return
    folder = next(parent for parent in target.parents if parent.exists())
    if target.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise OutputError(f"cannot write {path}; choose another place")


def read_example(reader: JobReader, job: Job) -> JobResult:
    """Read the job's picture and labels, and return them in `extra` as a `LabelledPicture`.

    A picture that a data set does not list is unlabelled, and gives nothing.
    """
    image = reader.image(job)
    try:
        found = reader.markers(job, image) or reader.truth(job, image)
    except InputError as error:
        if reader.one_input or not isinstance(error.__cause__ or error, UnlistedPictureError):
            raise
        return JobResult([])
    assert found is not None
    labels, size = found.labels, (image.height, image.width)
    if labels.ndim == 3:
        if len(labels) > 1:
            notice(f"its truth has {len(labels)} annotators or pages, and only the first is used")
        labels = labels[0]
    check_same_size("its label map", labels.shape, "the image", size)
    unlabelled = is_void(labels) | is_among(labels, reader.scoring.ignore)
    if (mask := reader.mask(job, image)) is not None:
        check_same_size("the mask", mask.shape, "the image", size)
        unlabelled |= mask == 0
    # A name for 0 makes it a class. What lies outside annotations is the background, except on a
    # map or a slide, where polygons are only samples.
    is_sampled = image.metadata.transform or job.auxiliary.get("truth", "").endswith(".geojson")
    is_listed = reader.class_map.given and 0 in reader.class_map.numbers.values()
    names_0 = is_listed or (found.views and not is_sampled)
    names = {number: name for number, name in found.names.items() if number or names_0}
    masked = np.ma.masked_array(labels, unlabelled)
    return JobResult([], extra=LabelledPicture(with_bands(image, reader.bands), masked, names))


def train_on_files(
    examples: Sequence[LabelledPicture],
    kind: str,
    *,
    are_masks: bool,
    background: bool,
    **options: Any,
) -> Model:
    """Train a model. For class masks, first decide whether 0 is a class or means unlabelled."""
    images, labels, all_names = zip(*examples, strict=True)
    names = {number: name for each in all_names for number, name in each.items()}
    if are_masks and not background:
        values = {value for each in labels for value in np.unique(each.compressed()).tolist()}
        # A binary mask teaches nothing unless its 0 is a class.
        background = 0 in values and (len(values) == 2 or 0 in names)
        if 0 in values and len(values) > 2 and not background:
            notice(
                "0 in the truth is taken as unlabelled; if it is the background, which the model "
                "must learn too, add `with_background`"
            )
    return train(images, labels, kind, names=names, with_background=background, **options)
