"""The pictures that the page lays over one another: the photo, the marks and the result.

The page asks for the whole of each at a reduced size, and for the part in view when it zooms in.
So the size of an answer depends on the screen, and not on the picture.
"""

import io
import math
from typing import NamedTuple

import numpy as np
import PIL.Image

from imgseg.io.label_maps import label_colours
from imgseg.painting.marks import Marks
from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.hints import Crop

# The colour of each number, in each mode. Classes look as they do in a label PNG.
PALETTES = {
    "cutout": np.array([(0, 0, 0), (0, 200, 83), (255, 45, 45)], np.uint8),
    "classes": label_colours(),
}


class LayerView(NamedTuple):
    """A window of a picture, in which each square of `step` pixels becomes one."""

    window: Crop
    step: int

    @property
    def shape(self) -> tuple[int, int]:
        width, height = self.window.size
        return math.ceil(height / self.step), math.ceil(width / self.step)

    def averaged(self, pixels: Array) -> Array:
        return np.asarray(PIL.Image.fromarray(pixels[self.window.slices]).reduce(self.step))

    def sampled(self, labels: Array) -> Array:
        return labels[self.window.slices][:: self.step, :: self.step]

    def marked(self, marks: Marks) -> Array:
        """Reduce the user's strokes to this view's size, without losing even the thinnest."""
        points, numbers = Marks(marks.numbers[self.window.slices]).points()
        reduced = np.zeros(self.shape, np.uint8)
        reduced[*(points // self.step).T[::-1]] = numbers
        return reduced


def encode_pixels(pixels: Array) -> bytes:
    return _encode(PIL.Image.fromarray(pixels), compress_level=0)


def encode_marks(numbers: Array, mode: str) -> bytes:
    """Encode marks in their colours, with 0 transparent."""
    picture = PIL.Image.fromarray(numbers)
    picture.putpalette(PALETTES[mode].tobytes())
    return _encode(picture, compress_level=1, transparency=0)


def encode_prediction(labels: Array) -> bytes:
    """Encode classes in their colours, with white boundaries that show on a like-coloured photo."""
    colours = np.column_stack([PALETTES["classes"], np.uint8(255) * (np.arange(256) > 0)])
    pixels = colours.take(labels, axis=0)
    pixels[1:][labels[1:] != labels[:-1]] = pixels[:, 1:][labels[:, 1:] != labels[:, :-1]] = 255
    return encode_pixels(pixels)


def encode_opacities(opacities: Array) -> bytes:
    """Encode a black picture with these opacities, which the page uses as a stencil."""
    picture = PIL.Image.fromarray(opacities)
    picture.putpalette(bytes(3 * 256))
    return _encode(picture, compress_level=1, transparency=bytes(range(256)))


def _encode(picture: PIL.Image.Image, **options: object) -> bytes:
    """Encode a PNG with little or no compression, since it never leaves this machine."""
    picture.save(file := io.BytesIO(), "png", **options)
    return file.getvalue()
