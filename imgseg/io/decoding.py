"""What all decoders share: the read options, the limits on size, and the errors for bad files.

A decoder checks a header against the limits before it decodes any pixels, so that a small damaged
file cannot exhaust the memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from imgseg.core.stack import MAX_FRAMES, check_frames
from imgseg.runtime.errors import InputError

MAX_PIXELS = 300_000_000  # The default limit on the pixels in one image.
# An animation is processed one frame at a time, so it may have this many times `max_pixels` in all.
_ANIMATION_FACTOR = 20
_BANDS_PER_PIXEL = 4  # A pixel with more bands than this counts as more than one pixel.


class TooLargeError(InputError):
    """An image has more pixels than the limit allows."""


class SeveralFramesError(InputError):
    """A stack or an animation was read as a single image without saying which frame to use."""

    count = 0  # The number of frames in the file.


@dataclass(frozen=True)
class ReadOptions:
    """The options that every decoder receives: which frame to read, and how large it may be."""

    frame: int | None = None
    max_pixels: int = MAX_PIXELS
    # Whether to return the numbers that the file stores, as a label map needs, without applying a
    # palette or scaling them to 8 bits.
    numbers: bool = False

    def allows(self, width: int, height: int, channels: int = 1) -> bool:
        """Whether an image of this size is within the limit."""
        samples = width * height * max(channels, _BANDS_PER_PIXEL)
        return samples <= self.max_pixels * _BANDS_PER_PIXEL

    def check_size(self, width: int, height: int, channels: int = 1) -> None:
        """Refuse an image whose header claims more pixels than the limit."""
        if not self.allows(width, height, channels):
            bands = f" of {channels} bands" if channels > _BANDS_PER_PIXEL else ""
            raise TooLargeError(
                f"{width}×{height} pixels{bands} is over the limit of {self.max_pixels:,} pixels; "
                "raise `max_pixels`"
            )

    def check_total_size(self, width: int, height: int, count: int) -> None:
        """Refuse an animation or a stack with too many frames, or too many pixels in all."""
        check_frames(count)
        if width * height * count > (most := _ANIMATION_FACTOR * self.max_pixels):
            raise InputError(
                f"{count:,} frames of {width}×{height} is over the limit of {most:,} pixels "
                "in all; raise `max_pixels`"
            )

    def pick_frame(self, count: int) -> int:
        """Return the index of the frame to read from a file that has `count` frames."""
        check_frames(count)
        if self.frame is None and count > 1:
            error = SeveralFramesError(
                f"has {count} frames; pick one with `frame=N` (0 to {count - 1})"
            )
            error.count = count
            raise error
        if not 0 <= (self.frame or 0) < count:
            raise InputError(f"has no frame {self.frame}; `frame` goes from 0 to {count - 1}")
        return self.frame or 0


def check_level(level: int, sizes: Sequence[tuple[int, int]]) -> None:
    """Refuse a level that a pyramid with these widths and heights does not have."""
    if not 0 <= level < len(sizes):
        listed = ", ".join(f"{at} ({w}×{h})" for at, (w, h) in enumerate(sizes))
        raise InputError(f"has no level {level}; `level` takes {listed}")


def truncated(detail: str = "") -> InputError:
    """Make the error for a file that ends too soon."""
    return InputError(f"the file is truncated{detail and f' ({detail})'}; get a complete copy")


def damaged(detail: str) -> InputError:
    """Make the error for a file whose content is inconsistent."""
    return InputError(f"the file is damaged ({detail}); get a good copy")


def check_frames_so_far(count: int) -> None:
    """Refuse an animation as soon as the running count of its frames passes the limit.

    This is for formats that do not state their number of frames in a header.
    """
    if count > MAX_FRAMES:
        raise InputError(f"is over the limit of {MAX_FRAMES:,} frames; split the animation")
