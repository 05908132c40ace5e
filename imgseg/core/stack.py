"""A Z stack or time series: frames of one size and type, and the axes along which they lie."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from imgseg.core.image import Image, ImageLike, from_array
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

MAX_FRAMES = 100_000
FRAME_AXES = "YXCSE"  # tifffile's letters for row, column, channel, sample and wavelength.
_AXIS_NAMES = set("ABCDEFGHIJKLMNOPQRSTUVWXYZ") - set(FRAME_AXES)


class Axis(NamedTuple):
    """One axis of a stack, such as time or depth."""

    name: str  # A letter, as in tifffile: T for time, Z for depth, or Q if it is unknown.
    length: int
    spacing: float | None = None  # The distance or time between consecutive frames.
    unit: str | None = None


class Stack:
    """A Z stack or time series, whose frames all have one size and sample type.

    `np.asarray(stack)` gives an array with the axes of the stack, followed by those of a frame.

    Parameters
    ----------
    frames : iterable of Image or array
        An array of N×H×W or N×H×W×C will do. The first frame's nodata and metadata hold for all.
    axes : iterable of tuple, optional
        The letter and length of each axis, slowest first, with its spacing and unit if known.

    Attributes
    ----------
    frames : tuple of Image
    axes : tuple of named tuples
        Each has `name`, `length`, `spacing` and `unit`.

    Examples
    --------
    >>> stack = Stack(np.zeros((6, 4, 5)), [("T", 2), ("Z", 3, 0.5, "µm")])
    >>> np.asarray(stack).shape, stack.axes[1].spacing
    ((2, 3, 4, 5), 0.5)
    """

    def __init__(self, frames: Iterable[ImageLike], axes: Iterable[tuple[object, ...]] = ()):
        images = [
            each if isinstance(each, Image) else from_array(np.asarray(each)) for each in frames
        ]
        if len({(each.pixels.shape, each.pixels.dtype) for each in images}) != 1:
            raise InputError("a stack needs frames, all of one size and sample type")
        check_frames(len(images))
        self.frames = tuple(replace(images[0], pixels=e.pixels, mask=e.mask) for e in images)
        self.axes = axes_of(axes) or (Axis("Q", len(images)),)
        if math.prod(axis.length for axis in self.axes) != len(images):
            raise InputError(f"the lengths in `axes` must multiply to the {len(images)} frames")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a stack's frames are copied to make one array")
        pixels = np.array([frame.pixels for frame in self.frames], dtype)
        return pixels.reshape(*(axis.length for axis in self.axes), *pixels.shape[1:])

    def __repr__(self) -> str:
        return f"Stack({len(self.frames)} frames, axes={self.axes})"


def axes_of(given: Iterable[tuple[object, ...]]) -> tuple[Axis, ...]:
    """Validate tuples of (name, length[, spacing[, unit]]) and convert them to axes."""
    return tuple(map(_axis, given))


def _axis(given: tuple[object, ...]) -> Axis:
    name, length, spacing, unit = (*given, None, None, None, None)[:4]
    if (
        isinstance(name, str)
        and name in _AXIS_NAMES
        and isinstance(length, int | np.integer)
        and length > 0
        and (spacing is None or isinstance(spacing, int | float | np.integer | np.floating))
        and (unit is None or isinstance(unit, str))
    ):
        return Axis(name, int(length), None if spacing is None else float(spacing), unit)
    raise InputError(f'an axis is like ("T", 12) or ("Z", 30, 0.5, "µm"), not {given!r}')


def frames_of(picture: Image | Stack) -> tuple[Image, ...]:
    """Return the frames of a stack, or a single image as the only frame."""
    return picture.frames if isinstance(picture, Stack) else (picture,)


def with_uniform_masks(frames: tuple[Image, ...]) -> tuple[Image, ...]:
    """If any frame has a mask, give every frame without one a mask that keeps all its pixels."""
    if all(frame.mask is None for frame in frames):
        return frames
    everything = np.ones(frames[0].pixels.shape[:2], bool)
    return tuple(replace(each, mask=everything) if each.mask is None else each for each in frames)


def check_frames(count: int) -> None:
    """Refuse a file or a stack that has more frames than the limit."""
    if count > MAX_FRAMES:
        raise InputError(
            f"claims {count:,} frames, which is over the limit of {MAX_FRAMES:,}; split the stack"
        )
