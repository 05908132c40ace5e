"""Reading and writing annotation files in any format.

A file that is read is recognised by its content, and one that is written by its name. `read_labels`
is here because it takes both annotations and the stored label maps of `imgseg.io.label_maps`.
"""

import json
import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from imgseg.annotations.class_map import IGNORE_CLASS, ClassMap, ClassNames, read_class_map
from imgseg.annotations.coco import CocoFile, coco_image, encode_coco
from imgseg.annotations.geojson import GeoJsonFile, encode_geojson
from imgseg.annotations.labelme import LabelmeFile, encode_labelme
from imgseg.annotations.model import AnnotationFile, AnnotationRequest, ClassLabel
from imgseg.annotations.rasterise import drawn_classes, rasterise
from imgseg.annotations.yolo import encode_yolo
from imgseg.core.image import ImageLike
from imgseg.core.label_map import LabelMap, as_labels, is_void
from imgseg.core.metadata import Metadata
from imgseg.io.decoding import MAX_PIXELS, ReadOptions
from imgseg.io.files import PathLike, Source, is_source, reading, write_files
from imgseg.io.formats import JSON_EXTENSIONS, SIGNATURE_BYTES, named_as_json, stem_of
from imgseg.io.label_maps import decode_labels, is_label_stack
from imgseg.io.read import as_image, as_stored
from imgseg.labels.components import split_binary_mask
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import (
    ImgsegError,
    InputError,
    OptionError,
    check_choice,
    check_same_size,
)

READ_AS = ("classes", "objects")  # The ways in which annotations can be numbered.
# JSON starts with a bracket, perhaps after a byte order mark, and UTF-16 has zero bytes between.
_JSON_START = re.compile(rb"(\xef\xbb\xbf|\xff\xfe)?[\s\0]*[\[{][\s\0]*[\"{}\]]")
_FORMATS: tuple[type[AnnotationFile], ...] = (LabelmeFile, CocoFile, GeoJsonFile)
# A JSON file may have one byte for each of `max_pixels`, and always this many bytes.
_MIN_SIZE_LIMIT = 1 << 24
# A file of this many bytes or more stays parsed, since a data set is read once for each image.
_MIN_CACHED_SIZE = 1 << 18

_parse_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # A forked child must not inherit the lock while it is held.
    os.register_at_fork(
        before=_parse_lock.acquire,
        after_in_parent=_parse_lock.release,
        after_in_child=_parse_lock.release,
    )


class AnnotationSummary(NamedTuple):
    """The classes and the image paths that an annotation file lists."""

    classes: frozenset[ClassLabel]
    pictures: list[str]
    is_data_set: bool


def read_labels(
    source: Source,
    *,
    frame: int | None = None,
    max_pixels: int = MAX_PIXELS,
    read_as: str | None = None,
    names: ClassNames | None = None,
    class_key: str | None = None,
    image: ImageLike | None = None,
    image_name: PathLike | None = None,
) -> Array:
    """Read the numbers in a label map or mask from any tool, or rasterise annotations.

    A palette image gives its indices, and a colour is R + 256 G + 65536 B.

    Parameters
    ----------
    source : path or bytes
        Any file that `read_image` takes, a MATLAB file, or JSON from labelme, COCO or GeoJSON.
    frame : int, optional
        Which picture of an animation or a stack, from 0. Such a file needs it.
    max_pixels : int
        A file whose header claims more is refused before it is decoded.
    read_as : {"classes", "objects"}, optional
        Whether annotations get the number of their class, as they do by default, or one each.
        "objects" also gives each connected component of a binary mask its own number.
    names : path, list of str or dict, optional
        The classes in order, from 1, or from 0 if the first is "background"; or their numbers by
        name. By default the names in all the folder's annotations are numbered in sorted order.
    class_key : str, optional
        The property of GeoJSON's features that holds their class, if it is none of the usual ones.
    image : path, array, Pillow image or Image, optional
        The picture that was annotated, from which GeoJSON takes its size and georeferencing.
    image_name : path, optional
        Which picture of a COCO file, if it has several.

    Returns
    -------
    ndarray of integers
        H×W, or T×H×W for the T segmentations of a BSDS `.mat` file. If pixels are NaN, nodata or
        under GDAL's mask, it is a masked array, and `agreement` leaves them out of a truth. What
        `write_labels` wrote is never masked.

    Examples
    --------
    >>> read_labels(b"P2 4 1 3  0 1 2 3")
    array([[0, 1, 2, 3]], dtype=uint8)
    >>> box = b'{"shapes": [{"label": "cat", "shape_type": "rectangle", "points": [[1,0], [3,1]]}]}'
    >>> read_labels(box, names=["dog", "cat"], image=np.zeros((1, 4)))
    array([[0, 2, 2, 0]], dtype=int32)
    """
    if read_as is not None:
        check_choice("`read_as`", read_as, READ_AS)
    class_map = None if names is None else read_class_map(names)
    name = None if image_name is None else str(image_name)
    request = AnnotationRequest(name, max_pixels=max_pixels, class_key=class_key)
    if image is not None:
        stored = as_stored(image)
        request = request._replace(size=stored.pixels.shape[:2], metadata=stored.metadata)
    with reading(source) as file:
        if is_json(file, source):
            labels = draw_annotations(file, source, request, class_map, read_as).labels
        else:
            labels = decode_labels(file, ReadOptions(frame, max_pixels, numbers=True), source)[0]
            if read_as != "objects":
                return labels
            labels = split_binary_mask(LabelMap(as_labels(labels))).labels
    void = is_void(labels)
    return np.ma.masked_array(np.where(void, 0, labels), void) if void.any() else labels


def write_polygons(
    path: PathLike,
    labels: Any,
    simplify: float = 0,
    *,
    image: ImageLike | None = None,
    image_name: PathLike | None = None,
    classes: bool = False,
    names: ClassNames | None = None,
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
        How many pixels an outline may move, as for `polygons`.
    image : path, array, Pillow image or Image, optional
        Gives GeoJSON its georeferencing, and its features their intensity statistics.
    image_name : path, optional
        The picture's file, which COCO and labelme name. By default a PNG with the stem of `path`.
    classes : bool
        Whether each label is a class. Otherwise each is an object, unless there are `names`.
    names : path, list of str or dict, optional
        The names of the classes, as for `read_labels`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_polygons(f"{folder}/a.txt", [[0, 2]], classes=True)
    ...     Path(f"{folder}/a.txt").read_text()[:19]
    '1 0.500000 0.000000'
    """
    target = Path(path)
    extension = target.suffix.lower()
    if extension not in (*JSON_EXTENSIONS, ".txt"):
        raise OptionError(f"{os.fspath(path)}: use .geojson, .coco.json, .labelme.json or .txt")
    picture = None if image is None else as_image(image)
    numbers = as_labels(read_labels(labels, image=picture) if is_source(labels) else labels)
    if picture:
        check_same_size("the label map", numbers.shape, "the image", picture.samples.shape[:2])
    class_map = ClassMap() if names is None else read_class_map(names)
    label_map = LabelMap(numbers, names=class_map.names(), by_class=classes or class_map.given)
    image_path = Path(image_name or target.with_name(f"{stem_of(target)}.png"))
    if extension == ".geojson":
        metadata = picture.metadata if picture else Metadata()
        data = encode_geojson(label_map, metadata, picture, simplify)
    elif extension == ".txt":
        data = encode_yolo(label_map, simplify)
    elif PurePath(target.stem).suffix.lower() == ".labelme":
        data = encode_labelme(label_map, os.path.relpath(image_path, target.parent), simplify)
    else:
        data = encode_coco([coco_image(label_map, image_path.name, simplify)])
    write_files({target: data})


def draw_annotations(
    file: BinaryIO,
    source: Source,
    request: AnnotationRequest,
    class_map: ClassMap | None,
    read_as: str | None,
) -> LabelMap:
    """Read one image's annotations from an open JSON file, and rasterise them as a label map.

    Without a `class_map`, classes are numbered together with those in the rest of the file's
    folder, so that every file there gets the same numbers.
    """
    path = Path(source) if not isinstance(source, bytes) and Path(source).is_file() else None
    document = _load(file, path, request.max_pixels)
    with _malformed_as_input_error(document.title):
        annotated = document.read(request)
        if (size := annotated.size or request.size) is None:
            raise InputError(f"this {document.title} does not give its picture's size; add `image`")
        if min(size) < 1:
            raise ValueError(f"its picture is {size[1]}×{size[0]}")
        ReadOptions(None, request.max_pixels).check_size(size[1], size[0])
        check_same_size("what was annotated", size, "the picture", request.size or size)
        classes = drawn_classes(annotated)
        if not annotated.has_classes:
            class_map = ClassMap.from_classes(classes)
        elif class_map is None or not class_map.given:
            in_file = classes | document.classes(request.class_key)
            class_map = _complete_class_map(class_map, in_file, path, request)
        if request.as_markers:
            class_map = class_map.for_markers(classes)
        label_map = rasterise(annotated, size, class_map, read_as)
    return label_map._replace(metadata=request.metadata.placement())


def _complete_class_map(
    class_map: ClassMap | None,
    classes: set[ClassLabel],
    path: Path | None,
    request: AnnotationRequest,
) -> ClassMap:
    """Extend a class map so that it has a number for each of `classes`.

    Without a map to start from, the other annotation files in the folder of `path` are counted too.
    """
    if class_map is not None:
        known = {ClassLabel(*each) for each in class_map.numbers.items()}
        unknown = {category for category in classes if category.name not in class_map.numbers}
        is_new = any(
            category.number is None and category.name != IGNORE_CLASS for category in unknown
        )
        return ClassMap.from_classes(known | unknown) if is_new else class_map
    if path and any(category.number is None for category in classes):
        classes = classes | classes_in_files(
            path.parent.glob("*"), request.max_pixels, request.class_key
        )
    return ClassMap.from_classes(classes)


def is_json(file: BinaryIO, source: Source) -> bool:
    """Return whether an open file is JSON, judging by its first bytes or else by its name."""
    start = file.read(SIGNATURE_BYTES)
    file.seek(0)
    return bool(_JSON_START.match(start)) or (
        not isinstance(source, bytes) and named_as_json(str(source))
    )


def has_frames(source: Source, max_pixels: int = MAX_PIXELS) -> bool:
    """Return whether a file of labels has several frames. Annotations never do."""
    with reading(source) as file:
        if is_json(file, source):
            return False
    return is_label_stack(source, max_pixels)


def _load(file: BinaryIO, path: Path | None, max_pixels: int) -> AnnotationFile:
    """Parse an open annotation file, after checking its size. Large files are parsed only once."""
    size, limit = file.seek(0, os.SEEK_END), max(max_pixels, _MIN_SIZE_LIMIT)
    if size > limit:
        raise InputError(
            f"{size:,} bytes of JSON is over the limit of {limit:,}; raise `max_pixels`"
        )
    if path is None or size < _MIN_CACHED_SIZE:
        file.seek(0)
        return _parse(file.read())
    with _parse_lock:
        return _parse_cached(path.resolve(), _version(path))


def summarise_file(
    path: Path, max_pixels: int, class_key: str | None = None
) -> AnnotationSummary | None:
    """Return the classes and images that a file lists, or None if it cannot be read."""
    return _cached_summary(path, _version(path), max_pixels, class_key) if path.is_file() else None


def classes_in_files(
    paths: Iterable[Path], max_pixels: int, class_key: str | None
) -> set[ClassLabel]:
    """Return all the classes used by those files that annotate a single image.

    Data sets such as COCO are skipped, since they number their own classes.
    """
    named = (path for path in paths if named_as_json(path))
    summaries = (
        summarise_file(path, max_pixels, class_key)
        for path in named
        if not path.name.startswith(".")
    )
    return {
        category for each in summaries if each and not each.is_data_set for category in each.classes
    }


@contextmanager
def _malformed_as_input_error(title: str) -> Iterator[None]:
    """Turn any exception that malformed JSON content causes into a one-line `InputError`."""
    try:
        yield
    except ImgsegError:
        raise
    except KeyError as error:
        raise InputError(f"is not valid {title}: it lacks the key {error}") from error
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"is not valid {title}: {str(error)[:100]}") from error


def _version(path: Path) -> tuple[int, ...]:
    """Return a cache key that changes whenever the file is modified or replaced."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


@lru_cache(1 << 18)
def _cached_summary(
    path: Path, version: tuple[int, ...], max_pixels: int, class_key: str | None
) -> AnnotationSummary | None:
    try:
        with reading(path) as file:
            document = _load(file, path, max_pixels)
            classes = frozenset(document.classes(class_key))
    except InputError:  # The error is reported when the annotations are drawn.
        return None
    return AnnotationSummary(classes, document.pictures(), document.is_data_set)


@lru_cache(3)  # A job reads at most three files of annotations: a ground truth, a mask and markers.
def _parse_cached(path: Path, version: tuple[int, ...]) -> AnnotationFile:
    return _parse(path.read_bytes())


def _parse(data: bytes) -> AnnotationFile:
    """Parse JSON, and return it wrapped in the reader of the format that recognises it."""
    try:
        content = json.loads(data)
    except RecursionError:
        raise InputError("the JSON is nested too deeply to be annotations") from None
    except UnicodeError:
        raise InputError("the JSON is not UTF-8 text; save it as that") from None
    except ValueError as error:
        raise InputError(f"is not valid JSON ({str(error)[:100]}); get a good copy") from None
    for reader in _FORMATS:
        if reader.recognises(content):
            with _malformed_as_input_error(reader.title):
                return reader(content)
    *others, last = (reader.title for reader in _FORMATS)
    raise InputError(f"this JSON is not {', '.join(others)} or {last}; export it as one of those")
