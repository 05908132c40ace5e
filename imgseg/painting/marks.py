"""The strokes and the box on one picture. Every change is on disk before it is acknowledged.

The scribble file is the only record of the strokes, so another program may edit it between runs.
"""

import io
import json
import threading
from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw

from imgseg.annotations.model import DROP, KEEP
from imgseg.annotations.scribbles import read_markers
from imgseg.core.image import Image
from imgseg.core.metadata import Metadata
from imgseg.io.files import write_files
from imgseg.io.label_maps import encode_labels
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, check_same_size
from imgseg.segmentation.cutout.hints import Box, Crop, Hints, covering

MAX_NUMBER = 255  # Marks are held as bytes.
_UNDO_STEPS = 200


class BrushStroke(NamedTuple):
    """One movement of a round brush. A click is a stroke of one point."""

    points: Array  # n×2 whole pixels, x first.
    width: float  # In pixels of the picture.
    number: int  # What it paints: a class, `KEEP` or `DROP`. 0 erases.

    def footprint(self, shape: tuple[int, ...]) -> tuple[Crop, Array]:
        """Return the stroke's rectangle in a picture of this H×W shape, and its mask in that."""
        radius = (self.width - 1) / 2
        corners = [self.points.min(axis=0) - radius - 1, self.points.max(axis=0) + radius + 1]
        window = Crop(covering(np.clip(corners, 0, shape[::-1])))
        canvas = PIL.Image.new("1", window.size)
        draw = PIL.ImageDraw.Draw(canvas)
        points = [(x, y) for x, y in (self.points - window.box[:2]).tolist()]
        draw.line(points, 1, round(self.width))
        draw.point(points, 1)
        for point in points:
            draw.circle(point, round(radius), 1)
        return window, np.asarray(canvas).reshape(window.size[::-1])


class Marks(NamedTuple):
    """The strokes and the box on one picture. It never changes, so threads can share it."""

    numbers: Array  # H×W uint8, with 0 where nothing is marked.
    box: Box | None = None

    def points(self) -> tuple[Array, Array]:
        """Return the n×2 marked pixels, x first and row by row, and their n numbers."""
        y, x = np.divmod(np.flatnonzero(self.numbers != 0), self.numbers.shape[1])
        return np.column_stack([x, y]), self.numbers[y, x]

    def hints(self) -> Hints:
        """Convert the marks to the box, and the points to keep and drop, that `cutout` takes."""
        points, numbers = self.points()
        return Hints(self.box, points[numbers == KEEP], points[numbers == DROP])


class _Version(NamedTuple):
    """A picture's strokes as a PNG, with its box: the compact form that the undo history keeps."""

    png: bytes
    box: Box | None


class MarkEditor:
    """The marks on one picture in one mode, with their files and their undo history.

    With a `box_path`, they are the hints of a cutout, and otherwise they are classes. The methods
    take the picture's image as an argument, so that this object does not keep it in memory.
    """

    def __init__(self, path: Path, box_path: Path | None = None) -> None:
        self.path, self._box_path = path, box_path
        self._marks: Marks | None = None
        self._version: _Version | None = None
        self.past, self.future = deque[_Version](maxlen=_UNDO_STEPS), deque[_Version]()
        self._lock = threading.RLock()

    def marks(self, image: Image) -> Marks:
        with self._lock:
            if self._marks is None:
                self._marks = self._read(image)
            return self._marks

    def release(self) -> None:
        """Free the memory of the marks. They are read again when they are next needed."""
        with self._lock:
            self._marks = None

    def paint(self, image: Image, stroke: BrushStroke) -> None:
        """Add a stroke. `cutout` keeps nothing outside its box, so the box grows if it must."""
        with self._lock:
            numbers, box = self.marks(image)
            window, painted = stroke.footprint(numbers.shape)
            if image.valid is not None:
                painted = painted & image.valid[window.slices]
            numbers = numbers.copy()
            numbers[window.slices][painted] = stroke.number
            if box and stroke.number == KEEP and painted.any():
                points = np.argwhere(painted)[:, ::-1] + window.box[:2]
                corners = np.vstack([box[:2], box[2:], points.min(axis=0), points.max(axis=0) + 1])
                box = covering(np.array([corners.min(axis=0), corners.max(axis=0)]))
            self._change(image, Marks(numbers, box))

    def set_box(self, image: Image, box: Box) -> None:
        """Replace the box, and erase the marks to keep that lie outside it."""
        with self._lock:
            before = self.marks(image).numbers
            numbers, inside = before * (before != KEEP), Crop(box).slices
            numbers[inside] = before[inside]
            self._change(image, Marks(numbers, box))

    def clear(self, image: Image) -> None:
        with self._lock:
            self._change(image, Marks(np.zeros_like(self.marks(image).numbers)))

    def undo(self) -> None:
        self._restore(self.past, self.future)

    def redo(self) -> None:
        self._restore(self.future, self.past)

    def _restore(self, source: deque[_Version], other: deque[_Version]) -> None:
        """Undo or redo: restore the last version in `source`, and put the present in `other`."""
        with self._lock:
            if source and (present := self._version):
                png, box = source[-1]
                numbers = np.asarray(PIL.Image.open(io.BytesIO(png)))
                self._store(Marks(numbers, box), source[-1])
                source.pop()
                other.append(present)

    def _change(self, image: Image, marks: Marks) -> None:
        before = self._version or self._encode(self.marks(image))
        if (after := self._encode(marks)) != before:
            self._store(marks, after)
            self.past.append(before)
            self.future.clear()

    def _encode(self, marks: Marks) -> _Version:
        # `cutout --markers` reads a palette image by its colours, so hints are stored as grey.
        png = encode_labels(marks.numbers, "png", Metadata(), grey=self._box_path is not None)
        return _Version(png, marks.box)

    def _store(self, marks: Marks, version: _Version) -> None:
        files = {self.path: version.png}
        if self._box_path:
            files[self._box_path] = json.dumps({"box": version.box}).encode()
        write_files(files)
        self._marks, self._version = marks, version

    def _read(self, image: Image) -> Marks:
        """Read the saved strokes and box. A file that does not suit the picture raises an error."""
        shape = image.height, image.width
        if not self.path.exists():
            return Marks(np.zeros(shape, np.uint8))
        numbers = read_markers(self.path, sides=self._box_path is not None)
        check_same_size(str(self.path), numbers.shape, "its picture", shape)
        if self._box_path:
            numbers[numbers == MAX_NUMBER] = KEEP  # White also means "keep".
        highest = DROP if self._box_path else MAX_NUMBER
        if numbers.min() < 0 or numbers.max() > highest:
            raise InputError(f"{self.path} has values outside 0 to {highest}; move or delete it")
        if image.valid is not None:
            numbers *= image.valid
        return Marks(numbers.astype(np.uint8), self._read_box(image))

    def _read_box(self, image: Image) -> Box | None:
        if not (self._box_path and self._box_path.exists()):
            return None
        try:
            return Hints.of(json.loads(self._box_path.read_bytes())["box"], (), ()).on(image).box
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self._box_path} holds no valid box for its picture; delete it"
            ) from None
