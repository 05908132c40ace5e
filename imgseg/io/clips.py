"""An animation as it is shown, frame by frame, and as the patches that a file stores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import PIL.Image

from imgseg.io.chunks import Chunk
from imgseg.io.metadata import Metadata
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import PALETTE_IMAGE_FORMATS
from imgseg.runtime.notices import notice

# Browsers show a frame for a tenth of a second if its delay is no longer than this.
TOO_SHORT = Fraction(1, 100)
STAMP = b"imSG"  # The name of a note that tells how imgseg compressed the file.


class Screen(NamedTuple):
    pixels: Array  # H×W×4 uint8, all 0 where invisible.
    delay: Fraction  # Seconds.
    frames: int = 1  # How many equal frames of the file it stands for.


@dataclass(frozen=True)
class Clip:
    file_format: str
    width: int
    height: int
    count: int  # Of frames.
    plays: int  # 0 is for ever.
    screens: Callable[[], Iterator[Screen]]  # Each call decodes them anew, one at a time.
    metadata: Metadata = field(default_factory=Metadata)
    notes: Sequence[Chunk] = ()  # Text, EXIF and XMP as its own format stores them, and any STAMP.


class Patch(NamedTuple):
    """One stored frame: a rectangle that is drawn on the screen."""

    left: int
    top: int
    width: int
    height: int
    data: bytes  # Its pixels, in the format's own coding.
    delay: Fraction = Fraction(0)
    transparent: int | None = None  # The index that lets the screen show through, if one does.
    clears: bool = False  # Whether the rectangle is made transparent before the next is drawn.
    palette: Array | None = None  # Its own, in place of the clip's.


def screen_of(samples: Array, delay: Fraction) -> Screen:
    """From a decoder's H×W×C samples of 8 or 16 bits, which are copied."""
    if samples.dtype != np.uint8:
        notice("uint16 samples from 0 to 65535 are reduced to 8 bits")
        samples = np.rint(samples / 257).astype(np.uint8)
    picture = PIL.Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)
    pixels = np.array(picture if picture.mode == "RGBA" else picture.convert("RGBA"))
    numbers = pixels.view("<u4")
    numbers[numbers < 1 << 24] = 0
    return Screen(pixels, delay)


def gif_plays(repeats: int | None) -> int:
    """GIF counts the plays after the first, and plays once if it gives no count."""
    return 1 if repeats is None else repeats and repeats + 1


def pillow_clip(picture: PIL.Image.Image) -> Clip | None:
    """All the frames of an open Pillow image, if it is an animation."""
    file_format = (picture.format or "").lower()
    hidden = int(bool(picture.info.get("default_image")))
    count = getattr(picture, "n_frames", 1) - hidden
    if file_format not in PALETTE_IMAGE_FORMATS or count < 2:
        return None

    def screens() -> Iterator[Screen]:
        try:
            for number in range(hidden, hidden + count):
                picture.seek(number)
                pixels = np.asarray(picture.convert("RGBA"))
                milliseconds = Fraction(picture.info.get("duration") or 0)
                yield screen_of(pixels, (milliseconds / 1000).limit_denominator(65535))
        finally:
            picture.seek(0)

    loop = picture.info.get("loop")
    plays = gif_plays(loop) if file_format == "gif" else loop or 0
    metadata = Metadata(picture.info.get("icc_profile") or None)
    return Clip(file_format, *picture.size, count, plays, screens, metadata)
