"""What the formats of annotations have in common."""

import unicodedata
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from imgseg.core.metadata import Metadata
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import MAX_PIXELS

OWN_KEY = "imgseg"  # At the top of the files that imgseg writes.
NO_CLASS = "object"  # What imgseg calls a segment where a format demands a class.

Draw = Callable[[Array, int], None]  # Sets a shape's pixels on a canvas to a value.


class Kind(NamedTuple):
    """A class, by its name, its number or both."""

    name: str | None
    number: int | None


class Shape(NamedTuple):
    kind: Kind
    draw: Draw
    group: Hashable = None  # Shapes of one kind and group are one object. None is no group.
    label: int | None = None  # The object's number, if the file gives one.


class Sheet(NamedTuple):
    """One picture's annotations, from the bottom up."""

    shapes: Sequence[Shape]
    size: tuple[int, ...] | None  # The height and the width, if the file has them.
    picture: str | None = None
    has_classes: bool = True


class Picture(NamedTuple):
    """What is known of the picture whose annotations are wanted, and how to read them."""

    name: str | None = None  # Its path, or that of a label map of it.
    size: tuple[int, ...] | None = None
    metadata: Metadata = Metadata()
    alone: bool = True  # Whether a file about one picture is about this one, whatever its name.
    max_pixels: int = MAX_PIXELS
    class_key: str | None = None  # The property of GeoJSON's features that holds their class.
    as_markers: bool = False


class Document(Protocol):
    """A parsed file. A row of the table of formats is a class like this."""

    title: str
    is_data_set: bool  # Whether it can hold many pictures, and so numbers its classes itself.

    def __init__(self, content: Any) -> None: ...

    @staticmethod
    def recognises(content: Any) -> bool: ...

    def kinds(self, class_key: str | None) -> set[Kind]:
        """The classes that bear on the numbering of its folder."""

    def pictures(self) -> list[str]:
        """The paths of its pictures, as text. No such path is ever opened."""

    def sheet(self, picture: Picture) -> Sheet: ...


def plain(text: object) -> str:
    """One spelling for a name, since macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", str(text)).strip()


def plain_path(text: object) -> str:
    return plain(text).replace("\\", "/")
