"""A Z or time stack: frames of one size and meaning, and the axes that they lie along."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from imgseg.core.image import Image, ImageLike, from_array
from imgseg.io.limits import check_frames
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError


class Axis(NamedTuple):
    name: str  # A letter, as in tifffile: T for time, Z for depth, Q if nobody knows.
    length: int
    spacing: float | None = None  # From one frame to the next.
    unit: str | None = None


class Stack:
    """Frames of one size and type. `np.asarray(stack)` has its axes, and then those of a frame.

    Parameters
    ----------
    frames : iterable of Image or array
        An array of N×H×W or N×H×W×C will do. The first frame's nodata and metadata hold for all.
    axes : iterable of tuple, optional
        From the slowest, each one's letter and length, and if known its spacing and unit.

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
    return tuple(map(_axis, given))


def _axis(given: tuple[object, ...]) -> Axis:
    name, length, spacing, unit = (*given, None, None, None, None)[:4]
    if (
        isinstance(name, str)
        and name in set("ABDFGHIJKLMNOPQRTUVWZ")  # The others are axes of a frame.
        and isinstance(length, int | np.integer)
        and length > 0
        and (spacing is None or isinstance(spacing, int | float | np.integer | np.floating))
        and (unit is None or isinstance(unit, str))
    ):
        return Axis(name, int(length), None if spacing is None else float(spacing), unit)
    raise InputError(f'an axis is like ("T", 12) or ("Z", 30, 0.5, "µm"), not {given!r}')


def frames_of(picture: Image | Stack) -> tuple[Image, ...]:
    return picture.frames if isinstance(picture, Stack) else (picture,)


def masked_alike(frames: tuple[Image, ...]) -> tuple[Image, ...]:
    """If one frame has a mask, give the others one that leaves nothing out."""
    if all(frame.mask is None for frame in frames):
        return frames
    everything = np.ones(frames[0].pixels.shape[:2], bool)
    return tuple(replace(each, mask=everything) if each.mask is None else each for each in frames)
