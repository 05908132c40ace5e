"""Overlays: pictures of a segmentation, for judging it by eye.

Regions and objects are outlined on their image. Outlines would bury the thousands of blocks of a
quad-tree or the speckled classes of k-means, so those are painted in their mean colours instead.
Each result says which `OverlayStyle` shows it.
"""

from collections.abc import Callable
from enum import Enum, auto
from functools import reduce
from typing import Any

import numpy as np
import PIL.Image

from imgseg.core.image import Image, ImageLike
from imgseg.features.value_range import stretched_pixels
from imgseg.io.label_maps import as_label_array, label_colours
from imgseg.io.read import as_image
from imgseg.labels.segments import boundaries, look_up, relabel_sequential, segment_means
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import check_same_size
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import parallel_map, row_bands

# A layer is a mask, the RGBA colour or image to paint there, and an opacity out of 256. The mask
# may hold weights, which multiply the opacity.
OverlayLayer = tuple[Array, Array, int]
_Part = tuple[slice, slice]  # Some rows and columns of an image.

_BLACK = np.array([0, 0, 0, 255], np.uint8)
_WHITE = np.full(4, 255, np.uint8)
_YELLOW = np.array([255, 230, 0, 255], np.uint8)
_VIOLET = np.array([110, 0, 200, 255], np.uint8)
_BACKDROP = np.array([221, 221, 221], np.uint8)
# If lines cover more than this fraction of the image, they are drawn without a dark halo.
_SPARSE_LINES = 0.06
_CROWDED_LINES = 0.25  # If they cover more than this fraction, they are also translucent.
# A line's thickness is the image's longer side divided by this, so that the line stays visible when
# the image is shrunk to fit a screen.
_PIXELS_PER_THICKNESS = 900
# Where the green channel is above this, yellow would not show without a halo, so violet is used.
_PALE = 170
_DARK = 70  # Where the green channel is below this, a thin line is white instead of black.
# The thin lines of a mosaic fade with the width of their segments, which is measured in line
# widths. These are the opacities out of 256 at some widths, between which they are interpolated.
_FADE_WIDTHS, _FADE_OPACITIES = (2, 4, 8, 16), (0, 28, 75, 120)
# If lines between classes of one colour would cover more of the image, the classes are tinted.
_MAX_HIDDEN = 0.03
_FILL_OPACITY = 115  # The opacity of the tint, out of 256.
_MAX_NUMBERS = 20_000  # With more segments than this, their numbers are not drawn.
_MIN_FONT_SIZE = 12  # In pixels.


class OverlayStyle(Enum):
    """The ways of drawing a segmentation."""

    OUTLINES = auto()  # The image with bold outlines, for regions and objects.
    MOSAIC = auto()  # Mean colours under thin lines that fade out, for a great many segments.
    QUANTISED = auto()  # Mean colours alone, for classes that are scattered over the image.


def overlay(image: ImageLike, labels: Any, *, fill: bool = False, numbers: bool = False) -> Array:
    """Draw a segmentation in the way that shows it best.

    Regions and objects are outlined on the picture. A quad-tree is a thin grid over its blocks'
    mean colours, and the classes of k-means are the quantised picture.

    Parameters
    ----------
    image : path, array, Pillow image or Image
        Dim, 16-bit, float and multispectral data is stretched to be visible. Transparent and
        missing pixels are laid over light grey.
    labels : Segmentation, path or H×W integers
        0 is the background. A plain array, such as a result's `labels`, is always outlined.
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
    style = getattr(labels, "overlay_style", OverlayStyle.OUTLINES)
    pixels = draw_overlay(as_image(image), as_label_array(labels), style, fill, numbers)
    if pixels.shape[2] == 3:
        return pixels
    opacity = pixels[..., 3:] / np.float32(255)
    return np.rint(pixels[..., :3] * opacity + _BACKDROP * (1 - opacity)).astype(np.uint8)


def draw_overlay(
    image: Image, labels: Array, style: OverlayStyle, fill: bool, numbers: bool
) -> Array:
    """Draw the segments on the image. The result is RGBA if a pixel is transparent or missing."""
    check_same_size("the label map", labels.shape, "the image", (image.height, image.width))
    pixels = draw_segments(stretched_pixels(image), labels, style, fill)
    return _draw_numbers(pixels, labels) if numbers else pixels


def draw_segments(pixels: Array, labels: Array, style: OverlayStyle, fill: bool = False) -> Array:
    """Draw the segments on 8-bit RGB or RGBA pixels, and with `fill` also tint them."""
    if style is OverlayStyle.OUTLINES:
        pixels = _tinted(pixels, labels) if fill else pixels
        return composite(pixels, _boundary_layers(pixels, boundaries(labels)))
    painted = _in_mean_colours(pixels, labels)
    thickness = max(max(labels.shape) // _PIXELS_PER_THICKNESS, 1)
    if style is OverlayStyle.MOSAIC:
        lines = _fading_lines(labels, thickness)
    else:
        hidden = _hidden_boundaries(pixels, painted, labels)
        # Where lines would be mere noise, false colours tell the classes apart instead.
        fill = fill or hidden.mean() * thickness > _MAX_HIDDEN
        lines = hidden * np.uint8(0 if fill else _FADE_OPACITIES[-1])
    painted = _tinted(painted, labels) if fill else painted
    lines, dark = _thickened(lines, thickness), painted[..., 1] < _DARK
    layers = [(lines * ~dark, _BLACK, 1), (lines * dark // 2, _WHITE, 1)]
    # Pixels outside a mask keep their own colours, so only an outline shows where the mask ends.
    outside = (labels == 0) & (pixels[..., 3] > 0 if pixels.shape[2] == 4 else True)
    if outside.any():
        layers += _boundary_layers(painted, boundaries(outside))
    return composite(painted, layers)


def _tinted(pixels: Array, labels: Array) -> Array:
    """Tint each segment with the colour that it has in a label PNG."""
    colours = np.column_stack([label_colours()[1:], np.full(255, 255, np.uint8)])
    tints = look_up(colours, (labels.astype(np.int64) - 1) % 255)
    return composite(pixels, [(labels != 0, tints, _FILL_OPACITY)])


def _in_mean_colours(values: Array, labels: Array) -> Array:
    """Replace each segment's H×W×C 8-bit values by their mean. Label 0 is left as it is."""
    means = segment_means(values, labels, int(labels.max()))[0]
    painted = look_up(np.rint(np.pad(means, ((1, 0), (0, 0)))).astype(np.uint8), labels)
    painted[labels == 0] = values[labels == 0]
    return painted


def _fading_lines(labels: Array, thickness: int) -> Array:
    """Return an H×W map of the boundary lines' opacity, out of 256, low around thin segments."""
    edges = boundaries(labels)
    edges[-1] = edges[:, -1] = True
    # `boundaries` marks two sides of each segment. For a square of side s, the marks cover the
    # share 1 − (1 − 1/s)² of its area, and solving that for s gives a width for any shape.
    shares = segment_means(edges.view(np.uint8)[..., np.newaxis], labels, int(labels.max()))[0]
    widths = 1 / np.maximum(1 - np.sqrt(1 - shares[:, 0]), 1e-9)
    opacities = np.interp(widths / thickness, _FADE_WIDTHS, _FADE_OPACITIES)
    own = look_up(np.append(0, opacities).astype(np.uint8), labels)
    return _along_boundaries(labels, lambda here, there: np.minimum(own[here], own[there]))


def _hidden_boundaries(pixels: Array, painted: Array, labels: Array) -> Array:
    """Return a mask of the boundaries between classes that their mean colours do not tell apart.

    Position, texture or a band that is not shown can separate classes of one colour. Their means
    then differ by no more than their own pixels differ from them.
    """
    spread = _in_mean_colours(_difference(pixels, painted)[..., np.newaxis], labels)[..., 0]

    def is_hidden(here: _Part, there: _Part) -> Array:
        return _difference(painted[here], painted[there]) <= np.minimum(spread[here], spread[there])

    return _along_boundaries(labels, is_hidden) > 0


def _difference(first: Array, second: Array) -> Array:
    """Return the largest difference in any channel between two 8-bit images, at each pixel."""
    gaps = np.maximum(first, second) - np.minimum(first, second)
    largest: Array = reduce(np.maximum, np.moveaxis(gaps, 2, 0))
    return largest


def _along_boundaries(labels: Array, measure: Callable[[_Part, _Part], Array]) -> Array:
    """Return an H×W uint8 map of `measure` on the boundaries between segments, and 0 elsewhere.

    `measure` gets the slices of the pixels and of their neighbours, to the right and then below.
    """
    result = np.zeros(labels.shape, np.uint8)
    for here, there in ((np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:-1, :], np.s_[1:, :])):
        values = measure(here, there) * (labels[here] != labels[there])
        np.maximum(result[here], values, out=result[here])
    return result


def _thickened(lines: Array, thickness: int) -> Array:
    """Widen lines of one pixel to this many, evenly on both sides."""
    for step in range(1, thickness):
        lines = _dilate(lines, (step % 2 * 2 - 1,))
    return lines


def _boundary_layers(pixels: Array, lines: Array) -> list[OverlayLayer]:
    """Return the layers that draw the boundary mask `lines` so that it shows on any colour.

    Sparse lines are yellow with a dark halo. Dense lines leave no room for a halo, so they are
    yellow on dark pixels and violet on pale ones.
    """
    share = max(int(np.count_nonzero(lines)), 1) / lines.size
    thickness = min(1 + max(lines.shape) // _PIXELS_PER_THICKNESS, int(_SPARSE_LINES / share))
    if not thickness:
        pale, opacity = pixels[..., 1] > _PALE, 256 if share <= _CROWDED_LINES else 100
        return [(lines & ~pale, _YELLOW, opacity), (lines & pale, _VIOLET, opacity)]
    halo = lines = _thickened(lines, thickness)
    for _ in range(-(-thickness // 3)):
        halo = _dilate(halo, (1, -1))
    return [(halo, _BLACK, 140), (lines, _YELLOW, 256)]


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


def _dilate(mask: Array, directions: tuple[int, ...]) -> Array:
    """Grow a mask by one pixel. The direction 1 is down and right, and −1 is up and left."""
    wider = mask.copy()
    for source, target in ((mask, wider), (mask.T, wider.T)):
        if 1 in directions:
            np.maximum(target[1:], source[:-1], out=target[1:])
        if -1 in directions:
            np.maximum(target[:-1], source[1:], out=target[:-1])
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
