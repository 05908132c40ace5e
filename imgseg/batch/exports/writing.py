"""The polygon exports from Python."""

import os
from pathlib import Path, PurePath
from typing import Any

from imgseg.annotations.legend import Legend, Names, given_legend
from imgseg.annotations.recognition import stem_of
from imgseg.batch.exports.subject import Subject
from imgseg.batch.exports.table import EXPORTS, SIMPLIFY, export_named
from imgseg.batch.jobs import Job, Target
from imgseg.core.image import ImageLike, Metadata
from imgseg.core.label_map import LabelMap
from imgseg.io.files import PathLike, write_files
from imgseg.io.labels import as_labels
from imgseg.io.read import as_image
from imgseg.runtime.errors import OptionError, check_same_size
from imgseg.segmentation.pipeline import Scoring, Study


def write_polygons(
    path: PathLike,
    labels: Any,
    simplify: float = 0,
    *,
    image: ImageLike | None = None,
    image_name: PathLike | None = None,
    classes: bool = False,
    names: Names | None = None,
) -> None:
    """Write a label map's outlines for another tool, as `imgseg export` does.

    Parameters
    ----------
    path : path
        A `.geojson` is GeoJSON, a `.labelme.json` labelme's, any other `.json` COCO, and a `.txt`
        YOLO's.
    labels : Segmentation or H×W integers
        0 is the background.
    simplify : float
        As for `polygons`.
    image : array, Pillow image or Image, optional
        Gives GeoJSON its place on the map, and its features their brightness.
    image_name : path, optional
        The picture's file, which COCO and labelme name. By default a PNG with the stem of `path`.
    classes : bool
        Whether each label is a class. Otherwise each is an object, unless there are `names`.
    names : path, list of str or dict, optional
        Of the classes, as for `read_labels`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_polygons(f"{folder}/a.txt", [[0, 2]], classes=True)
    ...     Path(f"{folder}/a.txt").read_text()[:19]
    '1 0.500000 0.000000'
    """
    target = Target(os.fspath(path), PurePath(path).suffix[1:].lower())
    export = EXPORTS.get(export_named(target.path) or "")
    if export is None or SIMPLIFY not in export.options:
        raise OptionError(f"{target.path}: use .geojson, .coco.json, .labelme.json or .txt")
    numbers, study = as_labels(labels), None if image is None else Study(as_image(image), Scoring())
    if study:
        check_same_size("the label map", numbers.shape, "the image", study.image.samples.shape[:2])
    picture = Path(image_name or Path(path).with_name(f"{stem_of(target.path)}.png"))
    job = Job(str(picture), picture.name, targets={export.name: target})
    legend = Legend() if names is None else given_legend(names)
    read = LabelMap(numbers, names=legend.names(), by_class=classes or legend.given)
    metadata = study.source.metadata if study else Metadata()
    subject = Subject(job, lambda: numbers, metadata, study, read=read)
    write_files({Path(path): export.encode(subject, target.file_format, simplify=simplify)})
