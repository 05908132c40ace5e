"""Reading and writing YOLO labels, in the layout that Ultralytics documents.

A label file has a line for each object: the index of its class, counted from 0, and then either the
x and y of each vertex of one polygon, or the centre, width and height of a box. All are fractions
of the image's size. A class's number in imgseg is its index plus 1.

The files say neither how large the image is nor what the classes are called, so both are looked up
in the data set around them. No path and no link is followed out of that data set's folder.
"""

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path, PurePosixPath

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from imgseg.annotations.class_map import (
    ClassMap,
    listed_lines,
    parse_yaml,
    read_text,
    yaml_classes,
)
from imgseg.annotations.geometry import (
    Changes,
    as_polygons,
    clip_ring,
    foreground,
    report,
    single_ring,
)
from imgseg.annotations.model import (
    AnnotatedImage,
    AnnotatedObject,
    AnnotationRequest,
    AnnotationSummary,
    Box,
    ClassLabel,
    Coordinates,
    Entry,
    Part,
    PictureIndex,
    Polygon,
    flatten,
    normalise_path,
    pairs_of,
)
from imgseg.annotations.rasterise import bounds
from imgseg.core.label_map import LabelMap
from imgseg.io.files import reading
from imgseg.io.formats import stem_of
from imgseg.io.orientation import TRANSPOSED, pillow_orientation
from imgseg.io.read import read_image
from imgseg.labels.contours import find_contours, slit_polygons
from imgseg.runtime.errors import InputError, OutputError
from imgseg.runtime.notices import notice

SPLITS = ("train", "val", "test")
CLASS_LIST, DATA_YAML = "classes.txt", "data.yaml"
YAML_NAMES = (DATA_YAML, "dataset.yaml", "data.yml")  # The usual names of a data set's YAML file.
CLASS_LISTS = (CLASS_LIST, "obj.names")

_TITLE = "YOLO"
_PICTURE_EXTENSIONS = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_SPLIT_NAME = re.compile(
    r"(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)[-_ ]?(?:\d*|set|data|images)"
)
_LABEL_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+[-+.\de]+){4}")
_MAX_FRACTION = 2  # A coordinate may overshoot the image a little. One beyond this is in pixels.
_BRIDGED = "allows only one polygon for an object, so parts and holes are joined by thin bridges"


def split_in(name: str) -> str | None:
    """Return "train", "val" or "test" for a name such as "valid" or "train2017", or else None."""
    match = _SPLIT_NAME.fullmatch(name.lower())
    return match[match.lastindex or 0] if match else None


def looks_like_labels(path: Path, start: bytes) -> bool:
    """Return whether a text file that begins with these bytes is a YOLO label file."""
    if start.strip():
        return bool(_LABEL_LINE.match(start))
    return "labels" in path.absolute().parts or path.stem.endswith(".yolo") or bool(_picture(path))


class YoloLabels:
    """One YOLO label file, with the class names and the image that are found around it."""

    title = _TITLE

    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text, self._names = path, text, _nearby_names(path)
        self._picture = _picture(path)

    def summary(self, class_key: str | None) -> AnnotationSummary:
        classes = frozenset(ClassLabel(name, number) for number, name in self._names.items())
        return AnnotationSummary(
            classes,
            [self._picture] if self._picture else [],
            from_imgseg=self._path.stem.endswith(".yolo"),
        )

    def read(self, request: AnnotationRequest) -> AnnotatedImage:
        picture = self._path.parent / self._picture if self._picture else None
        annotated = _read_labels(self._text, self._names, picture, request)
        return annotated._replace(picture=self._picture)


class YoloDataSet:
    """The data set that a `data.yaml` describes. Each label file is read when it is wanted."""

    title = _TITLE

    def __init__(self, path: Path, text: str) -> None:
        self._root, self._entries = path.resolve().parent, parse_yaml(text)
        self._names = {number: name for name, number in yaml_classes(self._entries).items()}
        if "kpt_shape" in self._entries:
            raise InputError("is a data set of poses; imgseg reads only YOLO's polygons and boxes")
        self._index = PictureIndex([])

    def summary(self, class_key: str | None) -> AnnotationSummary:
        """List the data set's classes and images, searching its folders again on every call.

        The images may change while the YAML file does not.
        """
        splits: dict[str, str] = {}
        notices = []
        is_split = self._places("train") != self._places("val")
        for split in SPLITS:
            for entry in self._places(split):
                if (place := self._locate(entry)) is None:
                    notices.append(
                        f"the {split} images ({entry}) are not within the data set's folder; "
                        "name their folder of labels instead"
                    )
                for path in self._pictures_in(place) if place else ():
                    splits.setdefault(path.relative_to(self._root).as_posix(), split * is_split)
        if not splits:
            raise InputError(next(iter(notices), "lists no images; check its 'train' and 'val'"))
        self._index = PictureIndex(list(splits))
        classes = frozenset(ClassLabel(name, number) for number, name in self._names.items())
        return AnnotationSummary(
            classes, list(splits), is_data_set=True, splits=list(splits.values()), notices=notices
        )

    def read(self, request: AnnotationRequest) -> AnnotatedImage:
        if not self._index.paths:
            self.summary(None)
        name = self._index.paths[self._index.find(request)]
        picture = self._root / name
        labels = self._root / _swap(PurePosixPath(name), "images", "labels").with_suffix(".txt")
        # `picture` is a label file if that stands in for a missing image.
        found = picture if picture != labels and is_within(picture, self._root) else None
        if not is_within(labels, self._root):  # An image without a label file has no objects.
            return _read_labels("", self._names, found, request)._replace(picture=name)
        with reading(labels) as file:
            return _read_labels(read_text(file), self._names, found, request)._replace(picture=name)

    def _places(self, key: str) -> list[str]:
        """Return the paths that the YAML file gives under a key such as "train", as a list."""
        node = self._entries.get(key)
        nodes = [] if node is None else [node] if isinstance(node.value, str) else node.value
        values = (getattr(each, "value", None) for each in nodes if not _is_null(each))
        return [normalise_path(value) for value in values if isinstance(value, str)]

    def _locate(self, entry: str) -> Path | None:
        """Find a path from the YAML file within the data set's folder.

        Such paths often begin with "..", as Roboflow's do, or with folders of another machine.
        Leading parts are dropped until the rest exists, but the folder "images" is always kept.
        """
        parts = PurePosixPath(*self._places("path")[:1], entry).parts
        last = parts.index("images") if "images" in parts else max(len(parts) - 1, 0)
        for first in range(last + 1):
            path = PurePosixPath(*parts[first:])
            for candidate in (path, _swap(path, "images", "labels")):
                if is_within(self._root / candidate, self._root):
                    return (self._root / candidate).resolve()
        return None

    def _pictures_in(self, place: Path) -> Iterator[Path]:
        """Yield the images in a folder or a list. A label file stands in for a missing image."""
        if place.is_file():
            with reading(place) as file:
                lines = [normalise_path(line) for _, line in listed_lines(read_text(file))]
            for line in lines:
                beside = Path(os.path.normpath(place.parent / line))
                if found := beside if is_within(beside, self._root) else self._locate(line):
                    yield found
            return
        pictures = [path for path in _files(place) if path.suffix.lower() in _PICTURE_EXTENSIONS]
        yield from pictures
        inside = PurePosixPath(place.relative_to(self._root).as_posix())
        folder = self._root / _swap(inside, "images", "labels")
        stems = {path.relative_to(place).with_suffix("") for path in pictures}
        for path in _files(folder) if is_within(folder, self._root) else ():
            is_labels = path.suffix == ".txt" and path.name not in CLASS_LISTS
            if is_labels and path.relative_to(folder).with_suffix("") not in stems:
                yield path


def is_within(path: Path, folder: Path) -> bool:
    """Return whether a path exists and, with all links followed, lies in a resolved folder."""
    return os.path.exists(path) and path.resolve().is_relative_to(folder)  # noqa: PTH110


def _is_null(node: object) -> bool:
    return str(getattr(node, "tag", "")).endswith(":null")


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if not path.name.startswith("."))


def _swap(path: PurePosixPath, old: str, new: str) -> PurePosixPath:
    """Replace the last folder called `old`, which is how images and their labels are paired."""
    before, found, after = f"/{path}/".rpartition(f"/{old}/")
    return PurePosixPath(f"{before}/{new}/{after}"[1:]) if found else path


def data_set_folders(path: Path) -> list[Path]:
    """Return the folders from that of a label file up to the top of its data set.

    The top is the parent of the folder `labels`, or its grandparent if the parent is named for a
    split, as in `train/labels`. If no folder `labels` lies close above the file, the top is the
    file's own folder.
    """
    folders = list(path.absolute().parents)
    names = [folder.name for folder in folders[:4]]
    if "labels" not in names:
        return folders[:1]
    top = names.index("labels") + 1
    return folders[: top + 1 + bool(split_in(folders[top].name))]


def _picture(path: Path) -> str | None:
    """Return the image of a label file, relative to that file's folder, if the data set has it."""
    folders = data_set_folders(path)
    own, top = folders[0], folders[-1].resolve()
    places = [own]
    if len(folders) > 1:
        places.insert(0, Path(_swap(PurePosixPath(own.as_posix()), "labels", "images")))
    for place in places:
        for extension in (*_PICTURE_EXTENSIONS, *map(str.upper, _PICTURE_EXTENSIONS)):
            if is_within(picture := place / f"{stem_of(path)}{extension}", top):
                return normalise_path(os.path.relpath(picture, own))
    return None


def picture_size(path: Path, max_pixels: int) -> tuple[int, ...]:
    """Return an image's upright height and width. For a JPEG, only the header is read."""
    with reading(path) as file:
        if file.read(2) == b"\xff\xd8":
            file.seek(0)
            jpeg = JpegImageFile(file)
            return jpeg.size if pillow_orientation(jpeg) in TRANSPOSED else jpeg.size[::-1]
    return read_image(path, max_pixels=max_pixels).pixels.shape[:2]


def _nearby_names(path: Path) -> Mapping[int, str]:
    """Return the name of each class number from the nearest list in a label file's data set."""
    folders = data_set_folders(path)
    for folder in folders:
        for name in (*YAML_NAMES, *CLASS_LISTS):
            if is_within(folder / name, folders[-1].resolve()):
                return read_class_list(folder / name)
    return {}


def read_class_list(path: Path) -> Mapping[int, str]:
    """Return the name of each class number from a `data.yaml`, or a list with one on each line."""
    with reading(path) as file:
        return _parse_class_list(read_text(file), is_yaml=path.name not in CLASS_LISTS)


@lru_cache(8)
def _parse_class_list(text: str, *, is_yaml: bool) -> Mapping[int, str]:
    if is_yaml:
        return {number: name for name, number in yaml_classes(parse_yaml(text)).items()}
    return {number: name for number, (_, name) in enumerate(listed_lines(text), 1)}


def _read_labels(
    text: str, names: Mapping[int, str], picture: Path | None, request: AnnotationRequest
) -> AnnotatedImage:
    """Parse the text of a YOLO label file into objects in pixel coordinates.

    The image's size is `request.size`, or else is read from the file at `picture`.
    """
    size = request.size or (picture_size(picture, request.max_pixels) if picture else ())
    if not size:
        return AnnotatedImage([], (), _TITLE)
    objects = []
    for at, line in listed_lines(text):
        if not line.startswith("#"):
            try:
                objects.append(_parse_line(line, names or request.names, size))
            except ValueError as error:
                raise InputError(f"line {at} is not a YOLO label: {error}") from None
    declared: dict[ClassLabel, Entry] = {
        ClassLabel(name, number): {} for number, name in names.items() if name != str(number)
    }
    boxes_only = all(isinstance(each.parts[0], Box) for each in objects)
    return AnnotatedImage(objects, size, _TITLE, declared=declared, boxes_only=boxes_only)


def _parse_line(line: str, names: Mapping[int, str], size: tuple[int, ...]) -> AnnotatedObject:
    """Parse one line of a YOLO label file. An unpaired last number is a prediction's confidence."""
    try:
        index, *values = map(float, line.split())
    except ValueError:
        raise ValueError("write numbers with spaces between them, and a decimal point") from None
    if len(values) < 4 or index < 0 or not index.is_integer():
        raise ValueError("it needs a class index from 0, and then a box or a polygon")
    number, attributes = int(index) + 1, {"score": values.pop()} if len(values) % 2 else {}
    if not all(abs(value) <= _MAX_FRACTION for value in values):
        raise ValueError("divide the coordinates by the image's width and height")
    if names and number not in names:
        raise ValueError(f"the list of classes has no index {number - 1}; add it there")
    if is_box := len(values) == 4:
        x, y, width, height = values
        values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    # The digits beyond a hundredth of a pixel come only from rounding the fractions.
    pixels = flatten((pairs_of(values) * size[::-1]).round(2) + 0.0)
    part: Part = Box(*pixels) if is_box else Polygon([pixels])
    # In a list of classes, a class without a name is written as its number.
    name = None if names.get(number) == str(number) else names.get(number)
    return AnnotatedObject(ClassLabel(name, number), [part], attributes)


def encode_yolo_objects(
    annotated: AnnotatedImage, class_map: ClassMap, simplify: float, *, boxes: bool = False
) -> tuple[bytes, set[int]]:
    """Return a label file with a line for each object, and the class numbers that it uses.

    Every line is a polygon, on which both detection and segmentation can be trained, unless `boxes`
    asks for bounding boxes.
    """
    changes, size = Changes(), annotated.size
    lines, lost = [], set[str]()
    for each in foreground(annotated, class_map, changes):
        polygons = [
            polygon
            for part in each.parts
            for polygon in as_polygons(part, annotated, simplify, changes)
            if len(polygon.rings[0]) > 4  # Two vertices would be read as a box.
        ]
        whole = single_ring(polygons) if polygons else ()
        ring = whole and clip_ring(whole, size)
        if len(ring) <= 4:
            changes["cannot hold objects that have no area in the image, so they are left out"] += 1
            continue
        if ring is not whole:
            changes["cannot hold coordinates outside the image, so objects are clipped to it"] += 1
        if len(polygons) > 1 or len(polygons[0].rings) > 1:
            changes[_BRIDGED] += 1
        if boxes:
            left, top, right, bottom = bounds([Polygon([ring])], size[0])
            ring = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
        lines.append((class_map.number(each.category), ring))
        lost.update(key for key, value in each.attributes.items() if value)
    report(changes, _TITLE)
    if lost:
        notice(f"YOLO has no attributes, so these are left out: {', '.join(sorted(lost)[:10])}")
    return _encode(lines, size), {number for number, _ in lines}


def encode_yolo(label_map: LabelMap, simplify: float) -> tuple[bytes, set[int]]:
    """Return a label file for a label map, and the class numbers that it uses.

    An object gets one line, even if it has several connected components. If the labels are classes,
    each component is an object.
    """
    lines, changes = [], Changes()
    traced = slit_polygons(find_contours(label_map.labels, simplify))
    for label, components in groupby(traced, itemgetter(0)):
        rings = [flatten(points) for _, points in components]
        if len(rings) > 1 and not label_map.by_class:
            changes[_BRIDGED] += 1
            rings = [single_ring([Polygon([ring]) for ring in rings])]
        lines += [(label_map.class_number_and_name(label)[0], ring) for ring in rings]
    report(changes, _TITLE)
    return _encode(lines, label_map.labels.shape), {number for number, _ in lines}


def _encode(lines: Sequence[tuple[int, Coordinates]], size: tuple[int, ...]) -> bytes:
    """Format pairs of a class number and pixel coordinates as the lines of a YOLO label file."""
    if (lowest := min((number for number, _ in lines), default=1)) < 1:
        raise OutputError(f"YOLO cannot hold class {lowest}; number the classes from 1")
    # Enough decimals are written to be within a hundredth of a pixel.
    decimals = max(6, len(str(max(size))) + 2)
    coordinates = np.fromiter(chain.from_iterable(each for _, each in lines), np.float64)
    fractions = coordinates.reshape(-1, 2) / size[::-1]
    # Every fraction is from 0 to 1 and so has the same width. Writing the digits of all of them at
    # once is several times faster than formatting each.
    scaled = np.rint(fractions.reshape(-1, 1) * 10**decimals)
    leading = np.floor(scaled / 10.0 ** np.arange(decimals, -1, -1))
    letters = np.empty((len(scaled), decimals + 3), np.uint8)
    letters[:, 1] = leading[:, 0] + ord("0")
    letters[:, 3:] = leading[:, 1:] - 10 * leading[:, :-1] + ord("0")
    letters[:, 0], letters[:, 2] = ord(" "), ord(".")
    text = io.BytesIO(letters.tobytes())
    return b"".join(
        b"%d%b\n" % (number - 1, text.read(len(each) * (decimals + 3))) for number, each in lines
    )


def encode_class_list(names: Sequence[str]) -> bytes:
    """Return a `classes.txt`, in which each class is on the line of its index."""
    return "".join(f"{' '.join(name.splitlines())}\n" for name in names).encode()


def is_own_data_yaml(data: bytes, names: Sequence[str]) -> bool:
    """Return whether a `data.yaml` holds nothing but these names and the folders of its splits."""
    folders = data.removesuffix(encode_data_yaml(names, {}))
    return bool(re.fullmatch(rb"((train|val|test): images(/\w+)?\n)*", folders))


def encode_data_yaml(names: Sequence[str], folders: Mapping[str, str]) -> bytes:
    """Return a `data.yaml` that gives the folder of images for each split.

    It has no `path`, so the folders are relative to the file and the data set can be moved.
    """
    import yaml

    content = {**folders, "names": dict(enumerate(names))}
    return str(yaml.safe_dump(content, allow_unicode=True, sort_keys=False)).encode()
