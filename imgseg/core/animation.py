"""The data model of an animation.

An `Animation` yields each `Frame` composited, as a viewer shows it. An encoder turns those into
`DeltaFrame` records, the rectangles that change, which a format's writer puts in a file.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import PIL.Image

from imgseg.core.metadata import Chunk, Metadata
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice

# Browsers replace a delay of this many seconds or less with a tenth of a second.
MAX_IGNORED_DELAY = Fraction(1, 100)
# The name of the ancillary chunk in which imgseg records how it compressed a file.
STAMP_CHUNK = b"imSG"
# Chromium ignores the colour profile of an animated WebP, though other viewers apply it. The
# profile is therefore not treated as metadata, but kept as a chunk that only another WebP carries.
WEBP_PROFILE = b"ICCP"
PROFILE_IGNORED = "the colour profile of an animated WebP is ignored, as it is in Chromium"


class Frame(NamedTuple):
    """One composited frame: the whole picture that a viewer shows, and for how long."""

    pixels: Array  # H×W×4 uint8. A fully transparent pixel is 0 in every channel.
    delay: Fraction  # In seconds.
    frames: int = 1  # How many identical consecutive frames of the file this one represents.


@dataclass(frozen=True)
class Animation:
    """An animation of any format, whose frames are decoded on demand to save memory."""

    file_format: str
    width: int
    height: int
    count: int  # The number of frames.
    plays: int  # How many times it plays, where 0 means that it loops for ever.
    iter_frames: Callable[[], Iterator[Frame]]  # Each call decodes the frames again, one by one.
    metadata: Metadata = field(default_factory=Metadata)
    # Text, EXIF and XMP as the file's format stores them, and the `STAMP_CHUNK` if there is one.
    ancillary: Sequence[Chunk] = ()
    # The reason, if any, why a rewritten file would not be equivalent to the original.
    caveat: str = ""


class DeltaFrame(NamedTuple):
    """A frame as a file stores it: an encoded rectangle that is drawn over the previous frame."""

    left: int
    top: int
    width: int
    height: int
    data: bytes  # The pixels, compressed as the file format requires.
    delay: Fraction = Fraction(0)
    transparent: int | None = None  # The palette index that leaves the canvas unchanged, if any.
    clears: bool = False  # Whether the rectangle is cleared before the next frame is drawn.
    palette: Array | None = None  # A local palette that replaces the animation's global one.


def rgba_frame(samples: Array, delay: Fraction) -> Frame:
    """Make an 8-bit RGBA frame from a copy of a decoder's H×W×C samples of 8 or 16 bits."""
    if samples.dtype != np.uint8:
        notice("uint16 samples from 0 to 65535 are reduced to 8 bits")
        samples = np.rint(samples / 257).astype(np.uint8)
    picture = PIL.Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)
    pixels = np.array(picture if picture.mode == "RGBA" else picture.convert("RGBA"))
    packed = pixels.view("<u4")
    packed[packed < 1 << 24] = 0  # Alpha is the highest byte, so these are fully transparent.
    return Frame(pixels, delay)
