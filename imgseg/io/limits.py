"""What a header must satisfy before any pixels are decoded."""

from dataclasses import dataclass

from imgseg.runtime.defaults import MAX_PIXELS
from imgseg.runtime.errors import InputError

_BANDS_PER_PIXEL = 4  # Beyond this, a pixel counts for more than one.


@dataclass(frozen=True)
class Request:
    """Which frame to read, and how large it may be."""

    frame: int | None = None
    max_pixels: int = MAX_PIXELS

    def check_size(self, width: int, height: int, channels: int = 1) -> None:
        if width * height * max(channels, _BANDS_PER_PIXEL) > self.max_pixels * _BANDS_PER_PIXEL:
            bands = f" of {channels} bands" if channels > _BANDS_PER_PIXEL else ""
            raise InputError(
                f"{width}×{height} pixels{bands} is over the limit of {self.max_pixels:,} pixels; "
                "raise it with --max-pixels"
            )

    def pick_frame(self, count: int) -> int:
        if self.frame is None and count > 1:
            raise InputError(f"has {count} frames; pick one with --frame N (0 to {count - 1})")
        if not 0 <= (self.frame or 0) < count:
            raise InputError(f"has no frame {self.frame}; --frame goes from 0 to {count - 1}")
        return self.frame or 0
