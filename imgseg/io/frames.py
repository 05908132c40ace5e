"""Reading a stack or an animation one frame at a time, and choosing a range of its frames.

`read_stack` holds a whole stack in memory. These functions hold one frame, so they suit a time
series of any length.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from imgseg.core.image import Image
from imgseg.core.stack import Axis
from imgseg.io.decoding import MAX_PIXELS, ReadOptions, SeveralFramesError
from imgseg.io.files import Source, reading
from imgseg.io.geo.sidecars import with_sidecars
from imgseg.io.orientation import upright
from imgseg.io.read import as_image, decode, recognise
from imgseg.runtime.errors import OptionError


class FrameRange(NamedTuple):
    """The frames from `first` to `last`, which is included. None stands for the final frame."""

    first: int = 0
    last: int | None = None

    @classmethod
    def parse(cls, text: str) -> "FrameRange":
        """Parse "all", or a range such as "3-7"."""
        if isinstance(text, str) and text.strip().lower() == "all":
            return cls()
        found = isinstance(text, str) and re.fullmatch(r" *(\d+) *[-–] *(\d+) *", text)
        if not found or int(found[1]) > int(found[2]):
            raise OptionError(f"`frame` takes all, or a rising range such as 3-7, not {text!r}")
        return cls(int(found[1]), int(found[2]))

    def numbers(self, axes: Sequence[Axis]) -> range:
        """Return the numbers of the chosen frames, in a stack that has these axes."""
        count = frame_count(axes)
        last = count - 1 if self.last is None else ReadOptions(self.last).pick_frame(count)
        return range(self.first, last + 1)

    def axes(self, axes: Sequence[Axis]) -> tuple[Axis, ...]:
        """Return the axes of a stack that holds only the chosen frames.

        The axes keep their names if the range takes whole steps of one of them, such as whole time
        points of a series of Z stacks. Otherwise the frames form a plain sequence.
        """
        chosen = self.numbers(axes)
        for at, axis in enumerate(axes):
            step = frame_count(axes[at + 1 :])
            period = step * axis.length
            in_one_period = chosen[0] // period == chosen[-1] // period
            if in_one_period and chosen.start % step == chosen.stop % step == 0:
                return axis._replace(length=len(chosen) // step), *axes[at + 1 :]
        return (Axis("Q", len(chosen)),)


def frame_count(axes: Sequence[Axis]) -> int:
    return math.prod(axis.length for axis in axes)


def read_axes(source: Source, max_pixels: int = MAX_PIXELS) -> tuple[Axis, ...]:
    """Return the axes along which a file's frames lie. A single picture has none.

    An animation has the one axis T.
    """
    options = ReadOptions(None, max_pixels)
    with reading(source) as file:
        row = recognise(file)
        if row.read_axes:
            return row.read_axes(file, options)
        try:
            if row.decode:
                row.decode(file, options)
        except SeveralFramesError as error:
            return (Axis("T", error.count),)
    return ()


def read_frames(
    source: Source, numbers: Sequence[int], max_pixels: int = MAX_PIXELS
) -> Iterator[Image]:
    """Yield the frames that have these numbers, each as `read_image` would return it."""
    options = ReadOptions(None, max_pixels)
    with reading(source) as file:
        if decode_frames := recognise(file).decode_frames:  # This parses the file only once.
            for image, orientation in decode_frames(file, numbers, options):
                yield as_image(upright(with_sidecars(image, source, options), orientation))
        else:
            for number in numbers:
                yield as_image(decode(file, ReadOptions(number, max_pixels), source))
