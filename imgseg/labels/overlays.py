"""Overlays: the outlines, tints and numbers of segments, drawn on their image."""

from typing import Any

import numpy as np
import PIL.Image

from imgseg.core.image import Image, ImageLike
from imgseg.core.label_map import as_labels
from imgseg.features.value_range import stretched_pixels
from imgseg.io.label_maps import label_colours
from imgseg.io.read import as_image
from imgseg.labels.segments import boundaries, look_up, relabel_sequential
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import check_same_size
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import parallel_map, row_bands

# A layer is a mask, the RGBA colour or image to paint there, and an opacity out of 256.
OverlayLayer = tuple[Array, Array, int]

BLACK = np.array([0, 0, 0, 255], np.uint8)
_YELLOW = np.array([255, 230, 0, 255], np.uint8)
_VIOLET = np.array([110, 0, 200, 255], np.uint8)
_BACKDROP = np.array([221, 221, 221], np.uint8)
# If lines cover more than this fraction of the image, they are drawn without a dark halo.
SPARSE_LINES = 0.06
_CROWDED_LINES = 0.25  # If they cover more than this fraction, they are also translucent.
# Lines get one pixel thicker for each this many pixels of the image's longer side, so that they
# stay visible when it is shrunk to fit a screen.
_PIXELS_PER_THICKNESS = 900
# Where the green channel is above this, yellow would not show without a halo, so violet is used.
_PALE = 170
_FILL_OPACITY = 115  # The opacity of the tint, out of 256.
_MAX_NUMBERS = 20_000  # With more segments than this, their numbers are not drawn.
_MIN_FONT_SIZE = 12  # In pixels.


def overlay(image: ImageLike, labels: Any, *, fill: bool = False, numbers: bool = False) -> Array:
    """Draw the outlines of the segments on the picture.

    Parameters
    ----------
    image : array, Pillow image or Image
        Dim, 16-bit, float and multispectral data is stretched to be visible. Transparent and
        missing pixels are laid over light grey.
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
    """Draw the segments on the image. The result is RGBA if a pixel is transparent or missing."""
    check_same_size("the label map", labels.shape, "the image", (image.height, image.width))
    pixels = stretched_pixels(image)
    if fill:
        colours = np.column_stack([label_colours()[1:], np.full(255, 255, np.uint8)])
        tints = look_up(colours, (labels.astype(np.int64) - 1) % 255)
        pixels = composite(pixels, [(labels != 0, tints, _FILL_OPACITY)])
    pixels = composite(pixels, _boundary_layers(pixels, boundaries(labels)))
    return _draw_numbers(pixels, labels) if numbers else pixels


def _boundary_layers(pixels: Array, lines: Array) -> list[OverlayLayer]:
    """Return the layers that draw the boundary mask `lines` so that it shows on any colour.

    Sparse lines are yellow with a dark halo. Dense lines leave no room for a halo, so they are
    yellow on dark pixels and violet on pale ones.
    """
    share = max(int(np.count_nonzero(lines)), 1) / lines.size
    thickness = min(1 + max(lines.shape) // _PIXELS_PER_THICKNESS, int(SPARSE_LINES / share))
    if not thickness:
        pale, opacity = pixels[..., 1] > _PALE, 256 if share <= _CROWDED_LINES else 100
        return [(lines & ~pale, _YELLOW, opacity), (lines & pale, _VIOLET, opacity)]
    for step in range(1, thickness):
        lines = dilate(lines, (step % 2 * 2 - 1,))
    halo = lines
    for _ in range(-(-thickness // 3)):
        halo = dilate(halo, (1, -1))
    return [(halo, BLACK, 140), (lines, _YELLOW, 256)]


def _draw_numbers(pixels: Array, labels: Array) -> Array:
    """Return the image with each segment's label written inside that segment."""
    from PIL import ImageDraw, ImageFont

    numbers, ids = relabel_sequential(labels)
    if len(ids) > _MAX_NUMBERS:
        notice(f"{len(ids):,} numbers would hide the picture, so the overlay has none")
    if not 0 < len(ids) <= _MAX_NUMBERS:
        return pixels
    places = _interior_points(numbers, len(ids))
    side = np.sqrt(np.median(np.bincount(numbers.ravel())[1:]))
    size = round(max(min(side / 2, max(labels.shape) / 40), _MIN_FONT_SIZE))
    picture = PIL.Image.fromarray(pixels)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(size)
    for (x, y), text in zip(places, map(str, ids), strict=True):
        # A number near the edge is moved inwards, so that it is not cut off.
        half = font.getlength(text) / 2 + 1
        x = min(max(x, half), picture.width - half)
        y = min(max(y, size / 2), picture.height - size / 2)
        halo: Any = {"stroke_width": 1 + size // 20, "stroke_fill": "black"}
        pen.text((round(x), round(y)), text, "white", font, anchor="mm", **halo)
    return np.array(picture)


def _interior_points(numbers: Array, count: int) -> Array:
    """Return, for each label, the x and y of a point that is as far as possible from its outline.

    The centroid would not do, since it may lie outside the segment.
    """
    from scipy.ndimage import distance_transform_cdt

    depths = distance_transform_cdt(np.pad(~boundaries(numbers), 1))[1:-1, 1:-1].ravel()
    owners, deepest = numbers.ravel(), np.zeros(count + 1, depths.dtype)
    np.maximum.at(deepest, owners, depths)
    ridges = np.flatnonzero((depths == deepest[owners]) & (owners > 0))
    ridges = ridges[np.argsort(owners[ridges], kind="stable")]
    lengths = np.bincount(owners[ridges])[1:]
    y, x = np.divmod(ridges[lengths.cumsum() - (lengths + 1) // 2], numbers.shape[1])
    return np.column_stack([x + 1, y + 1])


def dilate(mask: Array, directions: tuple[int, ...]) -> Array:
    """Grow a mask by one pixel. The direction 1 is down and right, and −1 is up and left."""
    wider = mask.copy()
    for source, target in ((mask, wider), (mask.T, wider.T)):
        if 1 in directions:
            target[1:] |= source[:-1]
        if -1 in directions:
            target[:-1] |= source[1:]
    return wider


def composite(pixels: Array, layers: list[OverlayLayer]) -> Array:
    """Return a copy of an 8-bit image with the layers alpha-blended over it, in order."""
    result = np.empty(pixels.shape, np.uint8)

    def paint(rows: slice) -> None:
        for channel in range(pixels.shape[2]):
            plane: Array = pixels[rows, :, channel].astype(np.uint16)
            for mask, colour, opacity in layers:
                share = mask[rows] * np.uint16(opacity)
                ink = colour[channel] if colour.ndim == 1 else colour[rows, :, channel]
                plane = (plane * (256 - share) + ink * share) >> 8
            result[rows, :, channel] = plane

    parallel_map(paint, row_bands(pixels.shape))
    return result
