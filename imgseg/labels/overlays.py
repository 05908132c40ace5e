"""A segmentation drawn on its picture, to be checked by eye."""

from typing import Any

import numpy as np
import PIL.Image

from imgseg.core.image import Image, ImageLike
from imgseg.core.label_map import as_labels
from imgseg.features.display import stretched_pixels
from imgseg.io.label_writing import label_colours
from imgseg.io.read import as_image
from imgseg.labels.segments import boundaries, look_up, renumbered
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import check_same_size
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import parallel_map, row_bands

Coat = tuple[Array, Array, int]  # A mask, one RGBA colour or a picture, and an opacity in 256ths.

BLACK = np.array([0, 0, 0, 255], np.uint8)
_YELLOW = np.array([255, 230, 0, 255], np.uint8)
_VIOLET = np.array([110, 0, 200, 255], np.uint8)
_BACKDROP = np.array([221, 221, 221], np.uint8)
SPARSE = 0.06  # With more of the picture under lines, they lose their rims,
_CROWDED = 0.25  # and with more than this they turn translucent.
_PIXELS_PER_THICKNESS = 900  # Lines stay visible when a large picture is shown to fit a screen.
_PALE = 170  # On a picture whose green is above this, a yellow line needs a rim to show.
_FILL_OPACITY = 115
_MOST_NUMBERS = 20_000
_SMALLEST_TYPE = 12  # Pixels.


def overlay(image: ImageLike, labels: Any, *, fill: bool = False, numbers: bool = False) -> Array:
    """Draw the outlines of the segments on the picture.

    Parameters
    ----------
    image : array, Pillow image or Image
        Dim, 16-bit, float and multispectral data is stretched to show. What is transparent or
        left out is laid over light grey.
    labels : Segmentation or H×W integers
        0 is the background.
    fill : bool
        Also tint each segment, in the colour that it has in a label PNG.
    numbers : bool
        Write each label on its segment, as in the table that `measure` gives.

    Returns
    -------
    H×W×3 uint8

    Examples
    --------
    >>> overlay(np.zeros((1, 4), np.uint8), [[0, 0, 1, 1]]).tolist()
    [[[0, 0, 0], [255, 230, 0], [0, 0, 0], [0, 0, 0]]]
    """
    pixels = draw_overlay(as_image(image), as_labels(labels), fill, numbers)
    if pixels.shape[2] == 3:
        return pixels
    opacity = pixels[..., 3:] / np.float32(255)
    return np.rint(pixels[..., :3] * opacity + _BACKDROP * (1 - opacity)).astype(np.uint8)


def draw_overlay(image: Image, labels: Array, fill: bool, numbers: bool) -> Array:
    """As `overlay`, but RGBA if anything is transparent or left out."""
    check_same_size("the label map", labels.shape, "the image", (image.height, image.width))
    pixels = stretched_pixels(image)
    if fill:
        colours = np.column_stack([label_colours()[1:], np.full(255, 255, np.uint8)])
        tints = look_up(colours, (labels.astype(np.int64) - 1) % 255)
        pixels = painted(pixels, [(labels != 0, tints, _FILL_OPACITY)])
    pixels = painted(pixels, _lines(pixels, boundaries(labels)))
    return _numbered(pixels, labels) if numbers else pixels


def _lines(pixels: Array, lines: Array) -> list[Coat]:
    """Yellow with a dark rim shows on any colour. Without room for a rim, the ink has to vary."""
    share = max(int(np.count_nonzero(lines)), 1) / lines.size
    thickness = min(1 + max(lines.shape) // _PIXELS_PER_THICKNESS, int(SPARSE / share))
    if not thickness:
        pale, opacity = pixels[..., 1] > _PALE, 256 if share <= _CROWDED else 100
        return [(lines & ~pale, _YELLOW, opacity), (lines & pale, _VIOLET, opacity)]
    for step in range(1, thickness):
        lines = widened(lines, (step % 2 * 2 - 1,))
    rims = lines
    for _ in range(-(-thickness // 3)):
        rims = widened(rims, (1, -1))
    return [(rims, BLACK, 140), (lines, _YELLOW, 256)]


def _numbered(pixels: Array, labels: Array) -> Array:
    from PIL import ImageDraw, ImageFont

    numbers, names = renumbered(labels)
    if len(names) > _MOST_NUMBERS:
        notice(f"{len(names):,} numbers would hide the picture, so the overlay has none")
    if not 0 < len(names) <= _MOST_NUMBERS:
        return pixels
    places = _deepest_points(numbers, len(names))
    side = np.sqrt(np.median(np.bincount(numbers.ravel())[1:]))
    size = round(max(min(side / 2, max(labels.shape) / 40), _SMALLEST_TYPE))
    picture = PIL.Image.fromarray(pixels)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(size)
    for (x, y), text in zip(places, map(str, names), strict=True):
        # A number at the edge moves in, so that none is cut off.
        half = font.getlength(text) / 2 + 1
        x = min(max(x, half), picture.width - half)
        y = min(max(y, size / 2), picture.height - size / 2)
        rim: Any = {"stroke_width": 1 + size // 20, "stroke_fill": "black"}
        pen.text((round(x), round(y)), text, "white", font, anchor="mm", **rim)
    return np.array(picture)


def _deepest_points(numbers: Array, count: int) -> Array:
    """count×2: x and y far from each label's outline, since its centroid may lie outside it."""
    from scipy.ndimage import distance_transform_cdt

    depths = distance_transform_cdt(np.pad(~boundaries(numbers), 1))[1:-1, 1:-1].ravel()
    owners, deepest = numbers.ravel(), np.zeros(count + 1, depths.dtype)
    np.maximum.at(deepest, owners, depths)
    ridges = np.flatnonzero((depths == deepest[owners]) & (owners > 0))
    ridges = ridges[np.argsort(owners[ridges], kind="stable")]
    lengths = np.bincount(owners[ridges])[1:]
    y, x = np.divmod(ridges[lengths.cumsum() - (lengths + 1) // 2], numbers.shape[1])
    return np.column_stack([x + 1, y + 1])


def widened(mask: Array, directions: tuple[int, ...]) -> Array:
    """One pixel wider: 1 is down and to the right, and −1 up and to the left."""
    wider = mask.copy()
    for source, target in ((mask, wider), (mask.T, wider.T)):
        if 1 in directions:
            target[1:] |= source[:-1]
        if -1 in directions:
            target[:-1] |= source[1:]
    return wider


def painted(pixels: Array, coats: list[Coat]) -> Array:
    result = np.empty(pixels.shape, np.uint8)

    def paint(rows: slice) -> None:
        for channel in range(pixels.shape[2]):
            plane: Array = pixels[rows, :, channel].astype(np.uint16)
            for mask, colour, opacity in coats:
                share = mask[rows] * np.uint16(opacity)
                ink = colour[channel] if colour.ndim == 1 else colour[rows, :, channel]
                plane = (plane * (256 - share) + ink * share) >> 8
            result[rows, :, channel] = plane

    parallel_map(paint, row_bands(pixels.shape))
    return result
