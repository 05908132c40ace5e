"""The user's hints at the object, and the window of the picture that is searched for it.

Hints are a box around the object, points to keep and points to drop. Scribbles become such points.
All coordinates are pixels with x first, and a box (x0, y0, x1, y1) excludes column x1 and row y1.
"""

import math
from typing import NamedTuple

import numpy as np
import PIL.Image
from numpy.typing import ArrayLike

from imgseg.annotations.model import DROP, KEEP
from imgseg.core.image import Image
from imgseg.runtime.arrays import Array, locked
from imgseg.runtime.errors import InputError, OptionError
from imgseg.segmentation.merging.region_features import WORKING_PIXELS
from imgseg.segmentation.scribbles import as_markers, values_at

Box = tuple[int, int, int, int]

_NO_POINTS = locked(np.empty((0, 2), np.intp))
# Coordinates are clipped here, beyond any picture, so they cannot overflow.
_MAX_COORDINATE = 2**40
# Baked into the weights: a window shows this much background around the box, as a share of the
# box's mean side.
_MARGIN = 0.2


class Hints(NamedTuple):
    """A box around the object, and the points that must be kept and dropped. Each is optional."""

    box: Box | None = None
    keep: Array = _NO_POINTS  # n×2, x first.
    drop: Array = _NO_POINTS

    @classmethod
    def of(cls, box: ArrayLike | None, keep: ArrayLike, drop: ArrayLike) -> "Hints":
        """Parse a box and lists of (x, y) points. Raise if they are malformed or contradictory."""
        hints = cls(_as_box(box), _as_points("keep", keep), _as_points("drop", drop))
        hints._check_agreement()
        return hints

    def on(self, image: Image, markers: ArrayLike | None = None) -> "Hints":
        """Clip the box to the image, check the points, and add those scribbled in `markers`."""
        frame = (0, 0, image.width, image.height)
        picture = f"the picture, which is {image.width}×{image.height}"
        box = self.box and covering(np.reshape(self.box, (2, 2)).clip(0, frame[2:]))
        if self.box and box and (box[0] == box[2] or box[1] == box[3]):
            raise InputError(f"`box` {_format(self.box)} is outside {picture}; give x, then y")
        for name, points in (("keep", self.keep), ("drop", self.drop)):
            if len(strays := _outside(points, frame)):
                raise InputError(
                    f"`{name}` {_format(strays[0])} is outside {picture}; give x, then y"
                )
        if image.valid is not None and len(unseen := self.keep[~values_at(image.valid, self.keep)]):
            raise InputError(f"`keep` {_format(unseen[0])} is transparent or missing; move it")
        if markers is None:
            return self._replace(box=box)
        keep, drop = _scribble_points(as_markers(markers, image, sides=True))
        hints = Hints(box, np.vstack([self.keep, keep]), np.vstack([self.drop, drop]))
        hints._check_agreement()
        return hints

    def imposed(self, values: Array, full: ArrayLike) -> Array:
        """Force an H×W mask or alpha map to obey the box and the points, in place, and return it.

        Points to keep become `full`. Points to drop, and everything outside the box, become 0.
        """
        if self.box:
            x0, y0, x1, y1 = self.box
            values[:y0] = values[y1:] = values[:, :x0] = values[:, x1:] = 0
        values[*self.drop.T[::-1]], values[*self.keep.T[::-1]] = 0, full
        return values

    def _check_agreement(self) -> None:
        """Raise an error if a point to keep is outside the box, or is also to be dropped."""
        if self.box and len(strays := _outside(self.keep, self.box)):
            raise OptionError(
                f"{_format(strays[0])} is to be kept, but lies outside `box` {_format(self.box)}; "
                "widen the box"
            )
        # As complex numbers, whole points can be compared by `isin`.
        if len(both := self.keep[np.isin(self.keep @ (1, 1j), self.drop @ (1, 1j))]):
            raise OptionError(f"{_format(both[0])} is to be both kept and dropped; choose one")


def covering(corners: Array) -> Box:
    """Return the box of whole pixels that covers a rectangle, given as two fractional corners."""
    (x0, y0), (x1, y1) = np.floor(corners[0]), np.ceil(corners[1])
    return int(x0), int(y0), int(x1), int(y1)


def _scribble_points(numbers: Array) -> tuple[Array, Array]:
    """Return the points that are scribbled to keep, and those that are scribbled to drop."""
    points = np.argwhere(numbers)[:, ::-1]
    values = values_at(numbers, points).astype(np.int64)
    keep, drop = np.isin(values, (KEEP, 255)), values == DROP
    if len(others := points[~(keep | drop)]):
        raise InputError(
            f"`markers` has another value at {_format(others[0])}; "
            "use 1 (or pure green in a file) to keep, 2 (or pure red) to drop, and 0 elsewhere"
        )
    return points[keep], points[drop]


def _as_box(box: ArrayLike | None) -> Box | None:
    if box is None:
        return None
    corners = _numbers(box)
    if corners is None or corners.shape != (4,):
        raise OptionError(f"`box` must be four numbers, x0, y0, x1 and y1, not {box!r}")
    whole = covering(corners.reshape(2, 2))
    if (corners[2:] <= corners[:2]).any():
        raise OptionError(
            f"`box` {_format(whole)} is empty; give the top left corner, then the bottom right one"
        )
    return whole


def _as_points(name: str, points: ArrayLike | None) -> Array:
    places = _numbers(() if points is None else points)
    if places is None or (places.size and (places.ndim > 2 or places.shape[-1:] != (2,))):
        raise OptionError(f"`{name}` must be a list of points such as [(x, y)]")
    whole: Array = np.floor(places).astype(np.intp).reshape(-1, 2)
    return whole


def _numbers(values: ArrayLike) -> Array | None:
    """Convert the values to an array of finite floats, or return None if that is impossible."""
    try:
        numbers = np.asarray(values, float)
    except (TypeError, ValueError, OverflowError):
        return None
    return numbers.clip(-_MAX_COORDINATE, _MAX_COORDINATE) if np.isfinite(numbers).all() else None


def _outside(points: Array, box: Box) -> Array:
    """Return the points that lie outside the box."""
    strays: Array = points[((points < box[:2]) | (points >= box[2:])).any(axis=1)]
    return strays


def _format(numbers: Array | Box) -> str:
    return ",".join(map(str, numbers))


class Crop(NamedTuple):
    """A window, or rectangular part, of a picture. The networks see a small copy of it."""

    box: Box

    @classmethod
    def around(cls, box: Box, shape: tuple[int, ...], margin: float = _MARGIN) -> "Crop":
        """Return a box with some background around it, clipped to a picture of this H×W `shape`.

        `margin` is the width of that background, as a share of the box's mean side.
        """
        x0, y0, x1, y1 = box
        return cls(box).padded(math.ceil(margin * (x1 - x0 + y1 - y0) / 2) + 2, shape)

    def padded(self, more: int, shape: tuple[int, ...]) -> "Crop":
        """Return the window grown by `more` pixels on each side, within a picture of `shape`."""
        x0, y0, x1, y1 = self.box
        left, top = max(x0 - more, 0), max(y0 - more, 0)
        return Crop((left, top, min(x1 + more, shape[1]), min(y1 + more, shape[0])))

    @property
    def slices(self) -> tuple[slice, slice]:
        x0, y0, x1, y1 = self.box
        return slice(y0, y1), slice(x0, x1)

    @property
    def size(self) -> tuple[int, int]:
        x0, y0, x1, y1 = self.box
        return x1 - x0, y1 - y0

    @property
    def small_size(self) -> tuple[int, int]:
        """The width and height of the reduced copy that the networks work on."""
        width, height = self.size
        scale = min(math.sqrt(WORKING_PIXELS / (width * height)), 1)
        return math.ceil(width * scale), math.ceil(height * scale)

    def full_box(self, small: Box) -> Box:
        """Convert a box in the window's small copy to the coordinates of the whole picture."""
        return covering(np.reshape(small, (2, 2)) * self.size / self.small_size + self.box[:2])

    def hints(self, hints: Hints, size: tuple[int, int]) -> Hints:
        """Convert a box and points from the picture's pixels to those of this crop.

        The crop is taken to be resized to `size`, a width and height. Points outside it are
        dropped.
        """

        def moved(points: Array) -> Array:
            shifted = points - self.box[:2]
            within: Array = shifted[((shifted >= 0) & (shifted < self.size)).all(axis=1)]
            if size == self.size:
                return within
            x, y = ((within + 0.5) * size // self.size).astype(np.intp).T
            rows, columns = np.divmod(np.unique(y * size[0] + x), size[0])
            return np.column_stack([columns, rows])

        box = hints.box
        if box:
            corners = (np.reshape(box, (2, 2)) - self.box[:2]).clip(0, self.size)
            box = covering(corners * size / self.size)
        return Hints(box, moved(hints.keep), moved(hints.drop))


def bounding_box(mask: Array) -> Box:
    """Return the tightest box around the non-zero pixels of a mask, which must not be empty."""
    (top, bottom), (left, right) = (
        np.flatnonzero(mask.any(axis=axis))[[0, -1]].tolist() for axis in (1, 0)
    )
    return left, top, right + 1, bottom + 1


def resized(pixels: Array, size: tuple[int, int]) -> Array:
    """Resize to (width, height), by averaging when shrinking and bilinearly when enlarging."""
    smaller = size[0] * size[1] < pixels.shape[0] * pixels.shape[1]
    kind = PIL.Image.Resampling.BOX if smaller else PIL.Image.Resampling.BILINEAR
    return np.asarray(PIL.Image.fromarray(pixels).resize(size, kind))
