"""What a person says about the object: a box, and points to keep and to drop."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.core.image import Image
from imgseg.core.label_map import as_labels, is_void
from imgseg.runtime.arrays import Array, locked
from imgseg.runtime.errors import InputError, OptionError, check_same_size

Box = tuple[int, int, int, int]

KEEP, DROP = 1, 2  # In scribbles. The white of a mask keeps too.
_NO_POINTS = locked(np.empty((0, 2), np.intp))
_FARTHEST = 2**40  # Beyond any picture, and safe to count with.


class Hints(NamedTuple):
    box: Box | None = None
    keep: Array = _NO_POINTS  # n×2, x first.
    drop: Array = _NO_POINTS

    @classmethod
    def of(cls, box: ArrayLike | None, keep: ArrayLike, drop: ArrayLike) -> "Hints":
        """The hints, unless they are malformed or contradict each other."""
        hints = cls(_as_box(box), _as_points("keep", keep), _as_points("drop", drop))
        hints._check_agreement()
        return hints

    def on(self, image: Image, markers: ArrayLike | None = None) -> "Hints":
        """With the points that `markers` scribbles, unless any hint misses the image."""
        frame = (0, 0, image.width, image.height)
        picture = f"the picture, which is {image.width}×{image.height}"
        if self.box and (min(self.box) < 0 or np.greater(self.box[2:], frame[2:]).any()):
            raise InputError(f"`box` {_shown(self.box)} reaches outside {picture}; give x, then y")
        for name, points in (("keep", self.keep), ("drop", self.drop)):
            if len(strays := _outside(points, frame)):
                raise InputError(
                    f"`{name}` {_shown(strays[0])} is outside {picture}; give x, then y"
                )
        if image.valid is not None and len(unseen := self.keep[~at(image.valid, self.keep)]):
            raise InputError(f"`keep` {_shown(unseen[0])} is transparent or missing; move it")
        if markers is None:
            return self
        keep, drop = _scribbled(as_markers(markers, image))
        hints = Hints(self.box, np.vstack([self.keep, keep]), np.vstack([self.drop, drop]))
        hints._check_agreement()
        return hints

    def imposed(self, values: Array, full: ArrayLike) -> Array:
        """Set the H×W `values` to 0 or `full` wherever a hint decides, and return them."""
        if self.box:
            x0, y0, x1, y1 = self.box
            values[:y0] = values[y1:] = values[:, :x0] = values[:, x1:] = 0
        values[*self.drop.T[::-1]], values[*self.keep.T[::-1]] = 0, full
        return values

    def _check_agreement(self) -> None:
        if self.box and len(strays := _outside(self.keep, self.box)):
            raise OptionError(
                f"{_shown(strays[0])} is to be kept, but lies outside `box` {_shown(self.box)}; "
                "widen the box"
            )
        if len(both := self.keep[np.isin(self.keep @ (1, 1j), self.drop @ (1, 1j))]):
            raise OptionError(f"{_shown(both[0])} is to be both kept and dropped; choose one")


def at(values: Array, points: Array) -> Array:
    """The H×W `values` at n×2 points."""
    found: Array = values[points[:, 1], points[:, 0]]
    return found


def covering(corners: Array) -> Box:
    """The box of the pixels that a rectangle with these 2×2 corners touches."""
    (x0, y0), (x1, y1) = np.floor(corners[0]), np.ceil(corners[1])
    return int(x0), int(y0), int(x1), int(y1)


def as_markers(markers: ArrayLike, image: Image) -> Array:
    """H×W class numbers, with 0 where nothing is marked or the image is left out."""
    numbers = as_labels(markers)
    if numbers.ndim != 2:
        raise InputError(f"`markers` must be H×W class numbers, but its shape is {numbers.shape}")
    check_same_size("`markers`", numbers.shape, "the image", (image.height, image.width))
    marked = ~is_void(numbers) if image.valid is None else ~is_void(numbers) & image.valid
    numbers = np.where(marked, numbers, 0)
    if not numbers.any():
        raise InputError(
            "`markers` marks nothing; scribble on the picture with values other than 0"
        )
    return numbers


def _scribbled(numbers: Array) -> tuple[Array, Array]:
    points = np.argwhere(numbers)[:, ::-1]
    values = at(numbers, points).astype(np.int64)
    keep, drop = np.isin(values, (KEEP, 255)), values == DROP
    if len(others := points[~(keep | drop)]):
        raise InputError(
            f"`markers` has another value at {_shown(others[0])}; use 1 to keep, 2 to drop and 0 "
            "elsewhere, or in a file pure green and pure red"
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
            f"`box` {_shown(whole)} is empty; give the top left corner, then the bottom right one"
        )
    return whole


def _as_points(name: str, points: ArrayLike | None) -> Array:
    places = _numbers(() if points is None else points)
    if places is None or (places.size and (places.ndim > 2 or places.shape[-1:] != (2,))):
        raise OptionError(f"`{name}` must be a list of points such as [(x, y)]")
    whole: Array = np.floor(places).astype(np.intp).reshape(-1, 2)
    return whole


def _numbers(values: ArrayLike) -> Array | None:
    try:
        numbers = np.asarray(values, float)
    except (TypeError, ValueError, OverflowError):
        return None
    return numbers.clip(-_FARTHEST, _FARTHEST) if np.isfinite(numbers).all() else None


def _outside(points: Array, box: Box) -> Array:
    strays: Array = points[((points < box[:2]) | (points >= box[2:])).any(axis=1)]
    return strays


def _shown(numbers: Array | Box) -> str:
    return ",".join(map(str, numbers))
