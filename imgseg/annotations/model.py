"""The model that every annotation format is read into and written from.

An annotated image has a name, a size and objects. Each object has a class and a geometry, which is
in pixels and stays as it was drawn. Coordinates are plain lists rather than arrays, because most
conversions only pass them from one JSON file to another.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple, Protocol

import numpy as np

from imgseg.core.metadata import Metadata
from imgseg.io.decoding import MAX_PIXELS
from imgseg.io.formats import stem_of
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

IMGSEG_KEY = "imgseg"  # The top-level JSON key that marks a file as written by imgseg.
KEEP, DROP = 1, 2  # The marker numbers that tell `cutout` what is foreground and what is not.
MAX_COORDINATE = 1e12  # This is beyond any image or map, but still fits the kernels' integers.

Entry = dict[str, Any]  # One JSON object, such as an image or an annotation.
# The x and y of each vertex in turn. A ring does not repeat its first vertex at the end.
Coordinates = Sequence[float]


class UnlistedPictureError(InputError):
    """A data set has no entry for the picture that was asked for."""


class Polygon(NamedTuple):
    """A polygon in pixel coordinates: an outer ring, followed by the rings of any holes."""

    rings: Sequence[Coordinates]


class Box(NamedTuple):
    """A rectangle whose sides are parallel to the axes."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def corners(self) -> Coordinates:
        left, top, right, bottom = self
        return [left, top, right, top, right, bottom, left, bottom]


class Bitmap(NamedTuple):
    """A boolean mask of a window of the image."""

    left: int
    top: int
    pixels: Array


class RunLengths(NamedTuple):
    """A mask of the whole image, as the lengths of runs down its columns, background first."""

    counts: Array


class Stroke(NamedTuple):
    """Everything within `radius` of a line through some points, or of a single point."""

    points: Coordinates
    radius: float
    is_circle: bool = False  # Whether the user drew the radius, or it only comes from a default.
    snaps: bool = False  # Whether its points are moved to the centres of their pixels for drawing.


Part = Polygon | Box | Bitmap | RunLengths | Stroke


class Primitive(NamedTuple):
    """A single point, line or polygon in map coordinates, before it is placed on a picture."""

    lines: list[Array]  # A polygon's rings, or the one line or point, each n×2.
    is_polygon: bool


Shape = Sequence[Primitive]


class ClassLabel(NamedTuple):
    """A class as a file identifies it: by name, by number, or by both."""

    name: str | None
    number: int | None


class AnnotatedObject(NamedTuple):
    """One annotated object: a class, and a union of polygons, boxes, strokes and masks."""

    category: ClassLabel
    parts: Sequence[Part]
    attributes: Mapping[str, Any] = {}  # Whatever else the file says of it, such as `iscrowd`.
    label: int | None = None  # The object's number in a label map, if the file gives one.
    # Keys that mean something only in the format that was read, such as COCO's `id` and `area`.
    native: Mapping[str, Any] = {}
    # Each part's position in the file's drawing order, if other objects may lie between the parts.
    depths: Sequence[int] = ()


class AnnotatedImage(NamedTuple):
    """The annotations of one image. Later objects are drawn over earlier ones."""

    objects: Sequence[AnnotatedObject]
    size: tuple[int, ...]  # The height and width. A reader leaves it empty if it is unknown.
    source: str  # The title of the format that was read.
    picture: str | None = None  # The path of the image, as the file gives it.
    has_classes: bool = True  # False for segments that imgseg exported without classes.
    # The classes that the file lists, whether used or not, with their further keys in its format.
    declared: Mapping[ClassLabel, Entry] = {}
    native: Mapping[str, Any] = {}  # The image's further keys in that format.
    header: Mapping[str, Any] = {}  # The file's further keys in that format.
    boxes_only: bool = False  # Whether it is from a data set for detection, without outlines.


class AnnotationRequest(NamedTuple):
    """A description of the image whose annotations are wanted, and options for reading them."""

    name: str | None = None  # The path of the image, or of a label map of it.
    size: tuple[int, ...] | None = None
    metadata: Metadata = Metadata()
    # Whether a file that annotates a single image is accepted even if it names a different one.
    alone: bool = True
    max_pixels: int = MAX_PIXELS
    class_key: str | None = None  # The property of GeoJSON's features that holds their class.
    as_markers: bool = False  # Whether the shapes are scribbles, in which 0 means unmarked.
    frame: int | None = None  # The plane of a stack whose shapes are wanted.
    position: int | None = None  # The image's index in the file's `pictures`, if that is known.
    names: Mapping[int, str] = {}  # The user's names, for a format that has only class numbers.


class AnnotationSummary(NamedTuple):
    """What an annotation file lists, for planning a run without reading any geometry."""

    classes: frozenset[ClassLabel]  # Those that count when the classes of a run are numbered.
    pictures: Sequence[str]  # The paths of the annotated images.
    is_data_set: bool = False  # Whether the format can annotate many images in one file.
    from_imgseg: bool = False
    has_frames: bool = False  # Whether its shapes lie on several planes of a stack.
    splits: Sequence[str] = ()  # "train", "val" or "test" for each image, if the file says so.
    notices: Sequence[str] = ()  # Notices about the whole file, which a run gives only once.


class AnnotationFile(Protocol):
    """A parsed annotation file. The reader of each format is a class with this interface."""

    title: str

    def summary(self, class_key: str | None) -> AnnotationSummary:
        """Return the classes and the images that the file lists."""

    def read(self, request: AnnotationRequest) -> AnnotatedImage:
        """Return the annotations of the image that `request` describes."""


class PictureIndex:
    """Finds an image among those of a data set, in a time that does not depend on their number."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self._by_ending: Mapping[tuple[str, ...], list[int]] = {}

    def find(self, request: AnnotationRequest) -> int:
        """Return the position of the requested image, matched by the stem of its file name.

        If several have that stem, the one whose folders and extension agree best is chosen.
        """
        if request.position is not None:
            return request.position
        if len(self.paths) == 1 and request.alone:
            return 0
        if request.name is None:
            raise InputError(f"holds {len(self.paths):,} images; pick one with `image_name`")
        self._by_ending = self._by_ending or self._index()
        wanted = PurePosixPath(normalise_path(request.name))
        ending = next((key for key in _endings(wanted) if key in self._by_ending), None)
        if ending is None:
            raise UnlistedPictureError(f"lists no image named {wanted.name}; the names must match")

        def agreement(position: int) -> tuple[bool, bool]:
            path = PurePosixPath(self.paths[position])
            return len(path.parts) == len(ending), path.name == wanted.name

        best, *others = sorted(self._by_ending[ending], key=agreement, reverse=True)
        if others and agreement(best) == agreement(others[0]):
            raise InputError(
                f"both {self.paths[best]} and {self.paths[others[0]]} match {wanted.name}"
            )
        return best

    def _index(self) -> Mapping[tuple[str, ...], list[int]]:
        by_ending = defaultdict(list)
        for position, path in enumerate(self.paths):
            for ending in _endings(PurePosixPath(path)):
                by_ending[ending].append(position)
        return by_ending


def _endings(path: PurePosixPath) -> list[tuple[str, ...]]:
    """Return a path's stem with all of its folders, then with one fewer, and so on to none."""
    parts = (*path.parts[:-1], stem_of(path))
    return [parts[first:] for first in range(len(parts))]


def as_points(pairs: Any) -> Array:
    """Convert coordinate pairs from JSON to an n×2 float array, dropping any third coordinate."""
    points = np.array(pairs, np.float64)
    if points.size and (points.ndim != 2 or points.shape[1] < 2):
        raise ValueError("points must be pairs of numbers")
    if not np.abs(points).max(initial=0) < MAX_COORDINATE:
        raise InputError("a coordinate is missing, infinite or far outside any picture")
    return points[:, :2] if points.size else np.empty((0, 2))


def pairs_of(coordinates: Coordinates) -> Array:
    """Return flat coordinates as an n×2 float array."""
    return np.array(coordinates, np.float64).reshape(-1, 2)


def flatten(points: Array) -> Coordinates:
    """Return an n×2 array as flat coordinates."""
    coordinates: Coordinates = points.ravel().tolist()
    return coordinates


def normalise_name(text: object) -> str:
    """Normalise a class's name, so that names which look the same are equal."""
    return _composed(text).replace("\N{NO-BREAK SPACE}", " ")


def normalise_path(text: object) -> str:
    """Normalise a path, and turn Windows backslashes into slashes."""
    return _composed(text).replace("\\", "/")


def _composed(text: object) -> str:
    """Strip text and convert it to Unicode NFC, since macOS stores accents decomposed."""
    return unicodedata.normalize("NFC", str(text)).strip()
