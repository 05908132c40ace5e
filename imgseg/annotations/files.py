"""Reading and writing annotation files in any format.

JSON input is recognised by its content. YOLO input, and the format of any output, are recognised by
the file's name. `read_labels` is here because it takes both annotations and stored label maps.
"""

import json
import os
import re
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import numpy as np

from imgseg.annotations.class_map import (
    IGNORE_CLASS,
    ClassMap,
    ClassNames,
    read_class_map,
    read_text,
)
from imgseg.annotations.coco import CocoFile, coco_image, encode_coco
from imgseg.annotations.geojson import GeoJsonFile, encode_geojson
from imgseg.annotations.labelme import LabelmeFile, encode_labelme
from imgseg.annotations.model import (
    AnnotatedImage,
    AnnotationFile,
    AnnotationRequest,
    AnnotationSummary,
    ClassLabel,
)
from imgseg.annotations.rasterise import rasterise
from imgseg.annotations.yolo import YoloDataSet, YoloLabels, encode_yolo, looks_like_labels
from imgseg.core.image import ImageLike
from imgseg.core.label_map import LabelMap, as_labels, is_void
from imgseg.core.metadata import Metadata
from imgseg.io.decoding import MAX_PIXELS, ReadOptions
from imgseg.io.files import PathLike, Source, is_source, reading, write_files
from imgseg.io.formats import (
    JSON_EXTENSIONS,
    SIGNATURE_BYTES,
    YAML_EXTENSIONS,
    named_as_annotations,
    named_as_json,
    stem_of,
)
from imgseg.io.frames import frame_count, read_axes
from imgseg.io.label_maps import decode_labels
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
# The start of a JSON object or list, in any of the encodings that `json.loads` reads.
_JSON_START = re.compile(rb"(\xef\xbb\xbf|\xff\xfe)?[\s\0]*[\[{][\s\0]*[\"{}\]]")
_JSON_FORMATS = (LabelmeFile, CocoFile, GeoJsonFile)
# An annotation file may have as many bytes as `max_pixels`, or this many if that is more.
_MIN_SIZE_LIMIT = 1 << 24
# A file of this many bytes or more is cached under its path and date, and not under its content.
_MIN_LARGE_SIZE = 1 << 16
# If a folder has more annotation files than this, its list of classes is cached.
_MAX_RELISTED_FILES = 50
_REUSE_SECONDS = 1e-3  # How long that cache lasts, per file in the folder.

_parse_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # A forked child must not inherit the lock while it is held.
    os.register_at_fork(
        before=_parse_lock.acquire,
        after_in_parent=_parse_lock.release,
        after_in_child=_parse_lock.release,
    )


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
        Any file that `read_image` takes, a MATLAB file, JSON from labelme, COCO or GeoJSON, or the
        path of a YOLO label file or `data.yaml`.
    frame : int, optional
        The frame to read, counted from 0. It is required for an animation or a stack.
    max_pixels : int
        A file whose header claims more is refused before it is decoded.
    read_as : {"classes", "objects"}, optional
        Whether each annotated object gets the number of its class, as by default, or its own.
        "objects" also gives each connected component of a binary mask its own number.
    names : path, list of str or dict, optional
        The class names, as a file, a list, or a dictionary of each name's number. A list counts
        from 1, or from 0 if it starts with "background". By default the names in all the folder's
        annotations are numbered in sorted order.
    class_key : str, optional
        The property of GeoJSON's features that holds their class, if it is none of the usual ones.
    image : path, array, Pillow image or Image, optional
        The picture that was annotated, which gives GeoJSON and YOLO its size and georeferencing.
    image_name : path, optional
        The file name of the picture to read, if a COCO file or a YOLO data set has several.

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
    class_map = None if names is None else read_class_map(names).from_one
    name = None if image_name is None else str(image_name)
    request = AnnotationRequest(name, max_pixels=max_pixels, class_key=class_key, frame=frame)
    if image is not None:
        stored = as_stored(image)
        request = request._replace(size=stored.pixels.shape[:2], metadata=stored.metadata)
    with reading(source) as file:
        if holds_annotations(file, source):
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
        The ending picks the format: `.geojson` for GeoJSON, `.labelme.json` for labelme, any other
        `.json` for COCO, and `.txt` for YOLO.
    labels : Segmentation, path or H×W integers
        0 is the background. A `Segmentation` keeps the names of its classes, and the class of each
        patch that `connected` split off.
    simplify : float
        How many pixels an outline may move, as for `polygons`.
    image : path, array, Pillow image or Image, optional
        The picture that was labelled. GeoJSON takes its georeferencing and intensity statistics.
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
    if getattr(labels, "names", None) or getattr(labels, "class_of", None):
        known = labels.label_map()
        label_map = known._replace(names=label_map.names or known.names)
    image_path = Path(image_name or target.with_name(f"{stem_of(target)}.png"))
    if extension == ".geojson":
        metadata = picture.metadata if picture else Metadata()
        data = encode_geojson(label_map, metadata, picture, simplify)
    elif extension == ".txt":
        data, _ = encode_yolo(label_map, simplify)
    elif PurePath(target.stem).suffix.lower() == ".labelme":
        data = encode_labelme(label_map, os.path.relpath(image_path, target.parent), simplify)
    else:
        data = encode_coco([coco_image(label_map, image_path.name, simplify)])
    write_files({target: data})


def read_annotations(
    file: BinaryIO, source: Source, request: AnnotationRequest, class_map: ClassMap | None
) -> tuple[AnnotatedImage, ClassMap]:
    """Read one image's objects from an open file, and return them with a map of all their classes.

    Without a `class_map`, classes are numbered together with those in the rest of the file's
    folder, so that every file there gets the same numbers.
    """
    path = None if isinstance(source, bytes) or not os.path.isfile(source) else Path(source)  # noqa: PTH113
    document = _load(file, path, request.max_pixels)
    if class_map and class_map.given:
        request = request._replace(names=class_map.names())
    with _malformed_as_input_error(document.title):
        annotated = document.read(request)
        if not (size := annotated.size or request.size):
            raise InputError(f"this {document.title} does not give its picture's size; add `image`")
        if min(size) < 1:
            raise ValueError(f"its picture is {size[1]}×{size[0]}")
        ReadOptions(None, request.max_pixels).check_size(size[1], size[0])
        check_same_size("what was annotated", size, "the picture", request.size or size)
        classes = {each.category for each in annotated.objects}
        if class_map is None:
            summary = document.summary(request.class_key)
            files: dict[str, Collection[ClassLabel]] = {str(path): summary.classes | classes}
            if path and any(category.number is None for category in classes):
                files[str(path.parent)] = _classes_in_folder(path.parent, summary.classes, request)
            class_map = ClassMap.from_files(files)
    if annotated.has_classes:
        class_map = class_map.including(classes)
    if request.as_markers:
        class_map = class_map.for_markers({each for each in classes if each.name != IGNORE_CLASS})
    return annotated._replace(size=size), class_map


def draw_annotations(
    file: BinaryIO,
    source: Source,
    request: AnnotationRequest,
    class_map: ClassMap | None,
    read_as: str | None,
) -> LabelMap:
    """Read one image's annotations from an open file, and rasterise them to a label map.

    `read_as` chooses whether the labels number "classes" or "objects".
    """
    annotated, class_map = read_annotations(file, source, request, class_map)
    if not annotated.has_classes:
        class_map = ClassMap().including({each.category for each in annotated.objects})
    with _malformed_as_input_error(annotated.source):
        label_map = rasterise(annotated, class_map, read_as)
    return label_map._replace(metadata=request.metadata.placement())


# For each folder, class key and limit: when its classes must be listed anew, and what they were.
_folder_classes: dict[tuple[object, ...], tuple[float, set[ClassLabel]]] = {}


def _classes_in_folder(
    folder: Path, expected: frozenset[ClassLabel], request: AnnotationRequest
) -> set[ClassLabel]:
    """Return the classes of a folder's JSON annotation files, except multi-image ones like COCO.

    Checking every file for changes whenever one is read would take quadratic time over a folder.
    A large folder's classes are therefore reused for a short time, unless a file was added or
    removed, or one of the `expected` classes is missing.
    """
    key = folder.resolve(), _version(folder), request.class_key, request.max_pixels
    expiry, classes = _folder_classes.get(key, (0, set()))
    if time.monotonic() < expiry and expected <= classes:
        return classes
    paths = [path for path in folder.glob("*") if named_as_json(path)]
    summaries = summarise_files(paths, request.max_pixels, request.class_key).values()
    classes = {category for each in summaries if not each.is_data_set for category in each.classes}
    if len(paths) > _MAX_RELISTED_FILES:
        _folder_classes[key] = time.monotonic() + _REUSE_SECONDS * len(paths), classes
    return classes


def holds_annotations(file: BinaryIO, source: Source) -> bool:
    """Return whether an open file is annotations, judging by its name or by its first bytes."""
    if not isinstance(source, bytes) and named_as_annotations(os.fspath(source)):
        return True
    start = file.read(SIGNATURE_BYTES)
    file.seek(0)
    return bool(_JSON_START.match(start))


def is_on_map(source: Source, max_pixels: int) -> bool:
    """Return whether annotations are in map coordinates, given that their picture has some."""
    with reading(source) as file:
        loaded = _load(file, None if isinstance(source, bytes) else Path(source), max_pixels)
    return isinstance(loaded, GeoJsonFile) and not loaded.in_pixels


def has_frames(source: Source, max_pixels: int = MAX_PIXELS) -> bool:
    """Return whether a file of labels has several frames, or annotations have several planes."""
    with reading(source) as file:
        if holds_annotations(file, source):
            path = None if isinstance(source, bytes) else Path(source)
            return _load(file, path, max_pixels).summary(None).has_frames
    return frame_count(read_axes(source, max_pixels)) > 1


def _load(file: BinaryIO, path: Path | None, max_pixels: int) -> AnnotationFile:
    """Parse an open annotation file, after checking its size.

    The last few files stay parsed, since a data set is read once for each of its images.
    """
    size, limit = file.seek(0, os.SEEK_END), max(max_pixels, _MIN_SIZE_LIMIT)
    extension = path.suffix.lower() if path else ""
    if size > limit:
        kind = "text" if extension in (".txt", *YAML_EXTENSIONS) else "JSON"
        raise InputError(
            f"{size:,} bytes of {kind} is over the limit of {limit:,}; raise `max_pixels`"
        )
    file.seek(0)
    if path and extension in YAML_EXTENSIONS:
        return _parse_data_set(path.absolute(), _version(path), read_text(file))
    if path and size >= _MIN_LARGE_SIZE and extension != ".txt":
        with _parse_lock:  # Threads that want the same file wait for the one that parses it.
            return _parse_large(os.path.abspath(path), _version(path))  # noqa: PTH100
    data = file.read()
    if path and extension == ".txt" and not _JSON_START.match(data):
        file.seek(0)
        return YoloLabels(path, read_text(file))
    return _parse_small(data) if size < _MIN_LARGE_SIZE else _parse(data)


def summarise_file(
    path: Path, max_pixels: int, class_key: str | None = None
) -> AnnotationSummary | None:
    """Return the classes and images that a file lists, or None if it cannot be read."""
    if not path.is_file():
        return None
    # A summary of YOLO's files depends on the files around them, so it is not cached.
    summarise = _cached_summary if named_as_json(path) else _summary
    return summarise(path, _version(path), max_pixels, class_key)


def summarise_files(
    paths: Iterable[Path], max_pixels: int, class_key: str | None
) -> dict[Path, AnnotationSummary]:
    """Return the classes and images that each annotation file lists, skipping hidden files."""
    return {
        path: summary
        for path in paths
        if not path.name.startswith(".") and is_annotation_file(path)
        if (summary := summarise_file(path, max_pixels, class_key))
    }


def is_annotation_file(path: Path) -> bool:
    """Return whether a file in a folder may be annotations: any JSON, or text in YOLO's form."""
    if path.suffix.lower() != ".txt":
        return named_as_json(path)
    try:
        with path.open("rb") as file:
            return looks_like_labels(path, file.read(4 * SIGNATURE_BYTES))
    except OSError:
        return False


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


def _summary(
    path: Path, version: tuple[int, ...], max_pixels: int, class_key: str | None
) -> AnnotationSummary | None:
    """Summarise a file. Here and below, `version` serves only as a part of a cache's key."""
    try:
        with reading(path) as file:
            return _load(file, path, max_pixels).summary(class_key)
    except InputError:  # The error is reported when the annotations are read.
        return None


@lru_cache(3)  # A job reads at most three files of annotations: a ground truth, a mask and markers.
def _parse_large(path: str, version: tuple[int, ...]) -> AnnotationFile:
    return _parse(Path(path).read_bytes())


@lru_cache(3)
def _parse_data_set(path: Path, version: tuple[int, ...], text: str) -> AnnotationFile:
    return YoloDataSet(path, text)


def _parse(data: bytes) -> AnnotationFile:
    """Parse JSON, and return it wrapped in the reader of the format that recognises it."""
    try:
        content = json.loads(data)
    except RecursionError:
        raise InputError("the JSON is nested too deeply to be annotations") from None
    except UnicodeError:
        raise InputError("the JSON is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise InputError(f"is not valid JSON ({str(error)[:100]}); get a good copy") from None
    for reader in _JSON_FORMATS:
        if reader.recognises(content):
            with _malformed_as_input_error(reader.title):
                return reader(content)
    *others, last = (reader.title for reader in _JSON_FORMATS)
    raise InputError(f"this JSON is not {', '.join(others)} or {last}; export it as one of those")


_parse_small = lru_cache(3)(_parse)
_cached_summary = lru_cache(1 << 18)(_summary)
