"""An animation as it is shown, frame by frame, and as the patches that a file stores."""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import PIL.Image

from imgseg.core.image import Image
from imgseg.core.metadata import Metadata
from imgseg.io.chunks import Chunk
from imgseg.io.limits import MAX_FRAMES
from imgseg.io.orientation import ORIENTATION_TAG, upright
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import PALETTE_IMAGE_FORMATS
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

# Browsers show a frame for a tenth of a second if its delay is no longer than this.
TOO_SHORT = Fraction(1, 100)
STAMP = b"imSG"  # The name of a note that tells how imgseg compressed the file.
# Chromium ignores the colour profile of an animated WebP, though other viewers apply it. So it is
# held as a note of this name, which only another WebP can carry, and not as metadata.
WEBP_PROFILE = b"ICCP"
PROFILE_IGNORED = "the colour profile of an animated WebP is ignored, as it is in Chromium"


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
    caveat: str = ""  # Why a rewritten file cannot stand in for the original, if it cannot.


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


def upright_clip(clip: Clip, orientation: object) -> Clip:
    """Undo an EXIF orientation, as for a still. The caller must take it out of the notes."""
    if orientation not in range(2, 9):
        return clip

    def screens() -> Iterator[Screen]:
        for screen in clip.screens():
            turned = upright(Image(screen.pixels, alpha=True), orientation)
            yield screen._replace(pixels=turned.pixels)

    blank = Image(np.zeros((clip.height, clip.width), np.uint8), metadata=clip.metadata)
    blank = upright(blank, orientation)
    return replace(
        clip, width=blank.width, height=blank.height, screens=screens, metadata=blank.metadata
    )


def pillow_orientation(picture: PIL.Image.Image) -> object:
    """Viewers play an animation whose EXIF is malformed, so that is no reason to refuse it."""
    try:
        return picture.getexif().get(ORIENTATION_TAG)
    except (ValueError, struct.error, SyntaxError):
        notice("the EXIF is malformed, so its orientation was ignored")
        return None


def check_frames_so_far(count: int) -> None:
    """For formats that do not state their number of frames, so that counting can stop early."""
    if count > MAX_FRAMES:
        raise InputError(f"is over the limit of {MAX_FRAMES:,} frames; split the animation")


def gif_plays(repeats: int | None) -> int:
    """GIF counts the plays after the first, and plays once if it gives no count."""
    return 1 if repeats is None else repeats and repeats + 1


def pillow_clip(picture: PIL.Image.Image, fewest: int = 2) -> Clip | None:
    """All the frames of an open Pillow image, upright, if it has at least `fewest`."""
    file_format = (picture.format or "").lower()
    hidden = int(bool(picture.info.get("default_image")))
    count = getattr(picture, "n_frames", 1) - hidden
    if file_format not in PALETTE_IMAGE_FORMATS or count < fewest:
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
    clip = Clip(file_format, *picture.size, count, plays, screens)
    if profile := picture.info.get("icc_profile"):
        if file_format == "webp":
            clip = replace(clip, notes=[Chunk(WEBP_PROFILE, profile)])
        else:
            clip = replace(clip, metadata=Metadata(profile))
    return upright_clip(clip, pillow_orientation(picture))
