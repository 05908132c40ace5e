"""The records that all annotation formats are read into, and the interface of a format's reader."""

import unicodedata
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from imgseg.core.metadata import Metadata
from imgseg.io.decoding import MAX_PIXELS
from imgseg.runtime.arrays import Array

IMGSEG_KEY = "imgseg"  # The top-level JSON key that marks a file as written by imgseg.
KEEP, DROP = 1, 2  # The marker numbers that tell `cutout` what is foreground and what is not.

DrawShape = Callable[[Array, int], None]  # Sets a shape's pixels on a canvas to the given value.


class ClassLabel(NamedTuple):
    """A class as a file identifies it: by name, by number, or by both."""

    name: str | None
    number: int | None


class Shape(NamedTuple):
    """One annotated shape, with its class and a function that draws it."""

    category: ClassLabel
    draw: DrawShape
    # Shapes with the same class and group form one object. With None, the shape stands alone.
    group: Hashable = None
    label: int | None = None  # The object's number, if the file gives one.


class AnnotatedImage(NamedTuple):
    """The annotations of one image. Later shapes are drawn over earlier ones."""

    shapes: Sequence[Shape]
    size: tuple[int, ...] | None  # The height and width, if the file gives them.
    picture: str | None = None  # The path of the image, as the file gives it.
    has_classes: bool = True  # False for segments that imgseg exported without classes.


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


class AnnotationFile(Protocol):
    """A parsed annotation file. The reader of each format is a class with this interface."""

    title: str
    is_data_set: bool  # Whether one file can annotate many images, and so numbers its own classes.

    def __init__(self, content: Any) -> None: ...

    @staticmethod
    def recognises(content: Any) -> bool:
        """Return whether parsed JSON is in this format."""

    def classes(self, class_key: str | None) -> set[ClassLabel]:
        """Return the classes that count when a whole folder's classes are numbered."""

    def pictures(self) -> list[str]:
        """Return the paths of the annotated images, which are never opened."""

    def read(self, request: AnnotationRequest) -> AnnotatedImage:
        """Return the annotations of the image that `request` describes."""


def normalise_name(text: object) -> str:
    """Strip a name and convert it to Unicode NFC, since macOS stores accents decomposed."""
    return unicodedata.normalize("NFC", str(text)).strip()


def normalise_path(text: object) -> str:
    """Normalise a path as a name, and turn Windows backslashes into slashes."""
    return normalise_name(text).replace("\\", "/")
