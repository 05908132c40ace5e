"""A picture of where a result and its truth disagree, in colour on grey."""

import numpy as np

from imgseg.batch.exports.subject import Subject
from imgseg.core.image import Image
from imgseg.features.display import stretched_pixels
from imgseg.io.derived import as_overlay
from imgseg.io.write import encode_image
from imgseg.labels.overlays import Coat, painted
from imgseg.labels.segments import boundaries, look_up
from imgseg.metrics.classes import classes_of
from imgseg.metrics.numbering import small_numbers
from imgseg.metrics.pairs import Numbering

# These stay apart under colour blindness.
_EXTRA, _MISSED, _CONFUSED, _OUTLINE, _UNSCORED = np.array(
    [(255, 160, 0), (0, 120, 255), (220, 30, 110), (255, 255, 255), (0, 0, 0)], np.uint8
)
_OPACITY, _PLAIN_GREY = 215, 90


def encode(subject: Subject, file_format: str) -> bytes:
    against = subject.against()
    pair = against.pairs("objects" if against.numbering is Numbering.OBJECTS else None)[0]
    numbers, labels = small_numbers(pair.labels.ravel(), pair.labels.size + 1)
    found = look_up(classes_of(pair, labels), numbers.reshape(pair.labels.shape))
    wrong = found != pair.truth
    coats: list[Coat] = [
        (boundaries(pair.truth), _OUTLINE, 150),
        (wrong & (pair.truth == 0), _EXTRA, _OPACITY),
        (wrong & (found == 0), _MISSED, _OPACITY),
        (wrong & (pair.truth != 0) & (found != 0), _CONFUSED, _OPACITY),
    ]
    if pair.kept is not None:
        coats.append((~pair.kept, _UNSCORED, 256))
    grey = np.full(wrong.shape, _PLAIN_GREY, np.uint8)
    if subject.study:  # Kept from black and from white, which have their meanings.
        grey = stretched_pixels(subject.image)[..., 1] // 2 + 50
    pixels = painted(np.broadcast_to(grey[..., np.newaxis], (*grey.shape, 3)), coats)
    image = Image(pixels, metadata=subject.metadata.placement())
    return encode_image(as_overlay(image, pixels, file_format), file_format)
