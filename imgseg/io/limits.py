"""What is asked of a decoder, and what a header must satisfy before any pixels are decoded."""

from dataclasses import dataclass

from imgseg.runtime.defaults import MAX_PIXELS
from imgseg.runtime.errors import InputError

MAX_FRAMES = 100_000
_CLIP_FACTOR = 20  # An animation is worked on frame by frame, so it may be so many times as large.
_BANDS_PER_PIXEL = 4  # Beyond this, a pixel counts for more than one.


class SeveralFramesError(InputError):
    """A stack or an animation was read as one picture, and no frame was picked."""


@dataclass(frozen=True)
class Request:
    """Which frame to read, and how large it may be."""

    frame: int | None = None
    max_pixels: int = MAX_PIXELS
    numbers: bool = False  # Whether to give the stored numbers: no palette, and no scaling.

    def check_size(self, width: int, height: int, channels: int = 1) -> None:
        if width * height * max(channels, _BANDS_PER_PIXEL) > self.max_pixels * _BANDS_PER_PIXEL:
            bands = f" of {channels} bands" if channels > _BANDS_PER_PIXEL else ""
            raise InputError(
                f"{width}×{height} pixels{bands} is over the limit of {self.max_pixels:,} pixels; "
                "raise `max_pixels`"
            )

    def check_clip(self, width: int, height: int, count: int) -> None:
        check_frames(count)
        if width * height * count > (most := _CLIP_FACTOR * self.max_pixels):
            raise InputError(
                f"{count:,} frames of {width}×{height} is over the limit of {most:,} pixels "
                "in all; raise `max_pixels`"
            )

    def pick_frame(self, count: int) -> int:
        check_frames(count)
        if self.frame is None and count > 1:
            raise SeveralFramesError(
                f"has {count} frames; pick one with `frame=N` (0 to {count - 1})"
            )
        if not 0 <= (self.frame or 0) < count:
            raise InputError(f"has no frame {self.frame}; `frame` goes from 0 to {count - 1}")
        return self.frame or 0


def check_frames(count: int) -> None:
    if count > MAX_FRAMES:
        raise InputError(
            f"claims {count:,} frames, which is over the limit of {MAX_FRAMES:,}; split the stack"
        )


def truncated(detail: str = "") -> InputError:
    return InputError(f"the file is truncated{detail and f' ({detail})'}; get a complete copy")


def damaged(detail: str) -> InputError:
    return InputError(f"the file is damaged ({detail}); get a good copy")
