"""Finding the one object that hints point at.

The work is done on a small copy of the picture around the object. Only the outline is then carried
to full size, so the time hardly grows with the picture.
"""

import math

import numpy as np
import scipy
from numpy.typing import ArrayLike

from imgseg.core.image import Image, ImageLike
from imgseg.features.display import stretched_pixels
from imgseg.io.read import as_image
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, check_choice
from imgseg.segmentation.cutout.hints import Hints, at
from imgseg.segmentation.cutout.inputs import gather_inputs
from imgseg.segmentation.cutout.insisting import insist_on_pixels, insist_on_regions
from imgseg.segmentation.cutout.meanings import Meanings, find_meanings, find_tokens
from imgseg.segmentation.cutout.network import load_weights, region_odds
from imgseg.segmentation.cutout.pixels import SUREST, opponent_colours, pixel_odds
from imgseg.segmentation.cutout.regions import find_regions
from imgseg.segmentation.cutout.unmixing import unmix
from imgseg.segmentation.cutout.window import Window, bounds, resized
from imgseg.segmentation.merging.linkages import LINKAGES

_LINKAGES = [name for name, linkage in LINKAGES.items() if not linkage.classic]
_CLOSER_LOOK = 0.4  # An object whose window is under this share of the picture gets one.
_SPECK = 0.002  # A piece or a hole under this share of the object is noise.
_DOUBTFUL = 50  # A false hole looks worse than a missed one: it is filled from this chance in 255.
_SMOOTHING = 0.7  # In pixels. Any more would wipe out a line that is one wide.
_BAND = 2  # How far the outline may move, in pixels, each time that the size doubles.


def cutout(
    image: ImageLike,
    box: ArrayLike | None = None,
    keep: ArrayLike = (),
    drop: ArrayLike = (),
    *,
    markers: ArrayLike | None = None,
    linkage: str = "learned",
) -> Array:
    """Find one object, from hints in any mix. Every hint is obeyed.

    With no hint, it is the subject that stands clear of the frame. `matte` makes the transparent
    picture from the result.

    Parameters
    ----------
    image : array_like, Image or Pillow image
        H×W or H×W×C, of any sample type. Of more than three bands, the first three count.
    box : (x0, y0, x1, y1), optional
        The object lies within it, and roughly fills it. It leaves out x1 and y1.
    keep, drop : list of (x, y)
        Points on the object, and off it. To correct a result, add one amid the largest error.
    markers : H×W array of int, optional
        Scribbles: 1 or 255 to keep, 2 to drop, and 0 where nothing is marked.
    linkage : {"learned", "semantic"}
        "semantic" is better in clutter, and slower. It needs the extra of that name.

    Returns
    -------
    ndarray of bool, H×W
        True on the object.

    Examples
    --------
    >>> pixels = np.full((40, 60), 240, np.uint8)
    >>> pixels[10:30, 5:25], pixels[10:30, 35:55] = 30, 120
    >>> mask = cutout(pixels, box=(32, 8, 58, 32))
    >>> np.array_equal(mask, pixels == 120)
    True
    """
    check_choice("linkage", linkage, _LINKAGES)
    hints, picture = Hints.of(box, keep, drop), as_image(image)
    return find_object(picture, hints.on(picture, markers), linkage)


def find_object(image: Image, hints: Hints, linkage: str) -> Array:
    """`cutout`, for hints that have been checked against the image."""
    pixels = _visible(image)
    shape = pixels.shape[:2]
    window = Window.around(hints.box or (0, 0, image.width, image.height), shape)
    chances = _look(pixels, window, hints, linkage)
    if hints.box is None and (chances > 127).any():
        closer = Window.around(window.full_box(bounds(chances > 127)), shape, margin=0.3)
        if math.prod(closer.size) < _CLOSER_LOOK * math.prod(shape):
            window, chances = closer, _look(pixels, closer, hints, linkage)
    mask = np.zeros(shape, bool)
    mask[window.slices] = _enlarged(chances, pixels[window.slices], window, hints) > 127
    if image.valid is not None:
        mask &= image.valid
    if not mask.any():
        place = "in `box`" if hints.box else "from the frame"
        raise InputError(f"nothing stands out {place}; point at the object with `keep=X,Y`")
    return mask


def _visible(image: Image) -> Array:
    """H×W×3 bytes, on a backdrop unlike the picture wherever that is transparent or missing."""
    pixels = stretched_pixels(image)
    if pixels.shape[2] == 3:
        return pixels
    colours, opacity = pixels[..., :3], pixels[..., 3:]
    backdrop = 255 * (colours.sum(axis=(0, 1)) < opacity.sum() / 2)
    mixed = colours * opacity.astype(np.uint16) + backdrop.astype(np.uint16) * (255 - opacity)
    visible: Array = (mixed // 255).astype(np.uint8)
    return visible


def _look(pixels: Array, window: Window, hints: Hints, linkage: str) -> Array:
    """For each pixel of the window's small copy, its chance of being the object, out of 255."""
    pixels = resized(pixels[window.slices], window.small_size)
    hints, colours = window.hints(hints, window.small_size), opponent_colours(pixels)
    tokens = find_tokens(colours) if LINKAGES[linkage].transformer else None
    if regions := find_regions(pixels):
        meanings = Meanings.none(regions) if tokens is None else find_meanings(regions, tokens)
        weights, labels = load_weights(), regions.labels
        inputs = gather_inputs(regions, meanings, hints)
        odds = region_odds(weights, inputs)
        insist_on_regions(odds, regions, inputs, hints)
        odds = pixel_odds(weights, colours, spread_odds(odds, labels, hints))
    else:
        labels = np.zeros(pixels.shape[:2], np.uint8)
        odds = np.full(labels.shape, SUREST if len(hints.keep) else -SUREST)
    insist_on_pixels(odds, labels, colours, hints)
    sides = scipy.ndimage.gaussian_filter(np.tanh(odds / 2), _SMOOTHING)
    chances = hints.imposed(np.rint(127.5 + 127.5 * sides).astype(np.uint8), 255)
    return _without_specks(chances, hints)


def spread_odds(odds: Array, labels: Array, hints: Hints) -> Array:
    """Each pixel's odds, which are its region's unless a hint says otherwise."""
    if hints.box:  # Whoever draws a box means something in it.
        odds = odds + max(1 - odds[labels[Window(hints.box).slices]].max(), 0)
    raised = odds.clip(-SUREST, SUREST)[labels] + SUREST
    return hints.imposed(raised, 2 * SUREST) - SUREST


def _without_specks(chances: Array, hints: Hints) -> Array:
    """Clear away tiny pieces, and fill the holes that are tiny or in doubt, unless hinted at."""
    least = _SPECK * np.count_nonzero(chances > 127)
    pieces, _ = scipy.ndimage.label(chances > 127, np.ones((3, 3)))
    cleared = np.bincount(pieces.ravel()) < least
    cleared[0] = cleared[at(pieces, hints.keep)] = False
    chances[cleared[pieces]] = 0
    holes, _ = scipy.ndimage.label(chances <= 127)
    areas, sums = np.bincount(holes.ravel()), np.bincount(holes.ravel(), chances.ravel())
    filled = (areas < least / 4) | (sums > _DOUBTFUL * areas)
    filled[0] = filled[at(holes, hints.drop)] = False
    filled[holes[[0, -1]]] = filled[holes[:, [0, -1]]] = False
    chances[filled[holes]] = 255
    return hints.imposed(chances, 255)


def _enlarged(chances: Array, pixels: Array, window: Window, hints: Hints) -> Array:
    """Double the size until it is the window's, and each time fit the outline to the pixels."""
    steps = math.ceil(math.log2(math.sqrt(math.prod(window.size) / chances.size)))
    copies = [pixels] * (steps > 0)
    for step in range(1, steps):
        width, height = (math.ceil(side / 2**step) for side in window.size)
        copies.append(resized(copies[-1], (width, height)))
    for copy in reversed(copies):
        size = copy.shape[1], copy.shape[0]
        mask = resized(chances, size) > 127
        band, chances = unmix(copy, 255, mask, _BAND), mask * np.uint8(255)
        chances.flat[band.places] = np.rint(255 * band.alpha)
        window.hints(hints, size).imposed(chances, 255)
    return chances
