"""Finds the mask of the one object that the user's box, clicks or scribbles point at.

The networks work on a small copy of a window around the object. Only the outline is then carried
to full size, so the time hardly grows with the picture.
"""

import math
from functools import lru_cache, partial

import numpy as np
import scipy
from numpy.typing import ArrayLike

from imgseg.core.image import Image, ImageLike
from imgseg.features.value_range import stretched_pixels
from imgseg.io.read import as_image
from imgseg.nn.weights import pretrained_weights
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, check_choice
from imgseg.runtime.threads import cached
from imgseg.segmentation.cutout.embeddings import Embeddings, find_tokens, region_embeddings
from imgseg.segmentation.cutout.hints import Crop, Hints, bounding_box, covering, resized
from imgseg.segmentation.cutout.matting import estimate_alpha
from imgseg.segmentation.cutout.network import gather_inputs, region_logits
from imgseg.segmentation.cutout.refinement import (
    MAX_LOGIT,
    enforce_on_pixels,
    enforce_on_regions,
    opponent_colours,
    pixel_logits,
    spread_logits,
)
from imgseg.segmentation.cutout.regions import build_graph
from imgseg.segmentation.merging.linkages import LINKAGES
from imgseg.segmentation.scribbles import values_at

_LINKAGES = [name for name, linkage in LINKAGES.items() if not linkage.classic]
# With no box, the search is repeated on a window around the object that was found, if that window
# covers less than this share of the picture.
_CLOSE_UP_SHARE = 0.4
_MIN_COMPONENT = 0.002  # A connected component under this share of the object's area is noise.
# A hole is filled if its mean probability is over this, out of 255. The threshold is low because a
# false hole looks worse than a missed one.
_FILL_THRESHOLD = 50
_SMOOTHING = 0.7  # The blur's sigma in pixels. A larger one would erase lines one pixel wide.
_BAND = 2  # How far the outline may move, in pixels, each time that the size doubles.
# A preview's opacity for each probability. It is steep, since the mask is cut at one half.
_PREVIEW_OPACITIES = np.interp(np.arange(256), (96, 160), (0, 255)).astype(np.uint8)


def cutout(
    image: ImageLike,
    box: ArrayLike | None = None,
    keep: ArrayLike = (),
    drop: ArrayLike = (),
    *,
    markers: ArrayLike | None = None,
    linkage: str = "learned",
) -> Array:
    """Find the mask of one object, from any mix of a box, points and scribbles.

    The mask obeys every hint. With no hint, it covers the subject that stands out. `matte` turns
    the mask into a transparent picture.

    Parameters
    ----------
    image : path, array, Pillow image or Image
        H×W or H×W×C, of any sample type. Only the first three bands are used.
    box : (x0, y0, x1, y1), optional
        A box that the object lies in and roughly fills. It excludes column x1 and row y1.
    keep, drop : list of (x, y)
        Points on the object, and off it. To correct a result, add one inside the largest error.
    markers : path or H×W array of int, optional
        Scribbles: 1 or 255 to keep, 2 to drop, and 0 where nothing is marked.
    linkage : {"learned", "semantic"}
        "semantic" is better on a cluttered background, and slower. It needs the extra `semantic`.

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
    """Return the H×W boolean mask of the object that a box and clicks indicate.

    `hints` must already be checked against the image. Raises an `InputError` if nothing is found.
    """
    mask = ObjectFinder(image, linkage).mask(hints)
    if not mask.any():
        place = "in `box`" if hints.box else "in the picture"
        raise InputError(f"nothing stands out {place}; point at the object with `keep=X,Y`")
    return mask


class ObjectFinder:
    """Finds objects in one image, and caches the work that the next click can use again.

    Most of the time goes into dividing a window into regions, which a click does not change.
    """

    def __init__(self, image: Image, linkage: str = "learned") -> None:
        self._valid, pixels = image.valid, _opaque_rgb(image)
        self._shape = pixels.shape[:2]
        # Two are kept, because a search with no box looks at the whole picture and at a close-up.
        self._prepared = lru_cache(2)(partial(_PreparedWindow, pixels, linkage))

    def mask(self, hints: Hints) -> Array:
        """Return the object's H×W mask, which is empty if nothing stands out."""
        window, probabilities = self._locate(hints)
        mask = np.zeros(self._shape, bool)
        mask[window.crop.slices] = window.upsample(probabilities, hints) > 127
        if self._valid is not None:
            mask &= self._valid
        return mask

    def preview(self, hints: Hints, step: int) -> Array:
        """Return the object as uint8 opacities, on the picture with its sides divided by `step`.

        The outline is not refined beyond that size, which saves most of the time on a large photo.
        """
        window, probabilities = self._locate(hints)
        part = Crop(covering(np.reshape(window.crop.box, (2, 2)) / step))
        refined = resized(window.upsample(probabilities, hints, step), part.size)
        opacities = np.zeros([math.ceil(side / step) for side in self._shape], np.uint8)
        opacities[part.slices] = _PREVIEW_OPACITIES[refined]
        return opacities

    def _locate(self, hints: Hints) -> tuple["_PreparedWindow", Array]:
        """Choose a window around the object, and find the object on a reduced copy of it.

        Returns the window, and the copy's probabilities out of 255.
        """
        shape = self._shape
        window = self._prepared(Crop.around(hints.box or (0, 0, shape[1], shape[0]), shape))
        probabilities = window.predict(hints)
        if hints.box is None and (probabilities > 127).any():
            box = window.crop.full_box(bounding_box(probabilities > 127))
            closer = Crop.around(box, shape, margin=0.3)
            if math.prod(closer.size) < _CLOSE_UP_SHARE * math.prod(shape):
                window = self._prepared(closer)
                probabilities = window.predict(hints)
        return window, probabilities


def _opaque_rgb(image: Image) -> Array:
    """Return the image as H×W×3 bytes, on a contrasting backdrop where it is transparent."""
    pixels = stretched_pixels(image)
    if pixels.shape[2] == 3:
        return pixels
    colours, opacity = pixels[..., :3], pixels[..., 3:]
    backdrop = 255 * (colours.sum(axis=(0, 1)) < opacity.sum() / 2)
    mixed = colours * opacity.astype(np.uint16) + backdrop.astype(np.uint16) * (255 - opacity)
    visible: Array = (mixed // 255).astype(np.uint8)
    return visible


class _PreparedWindow:
    """A rectangle of the picture with its graph of regions, which no click changes."""

    def __init__(self, pixels: Array, linkage: str, crop: Crop) -> None:
        self.crop, self._pixels = crop, pixels[crop.slices]
        small = resized(self._pixels, crop.small_size)
        self._colours, self._graph = opponent_colours(small), build_graph(small)
        tokens = find_tokens(self._colours) if LINKAGES[linkage].transformer else None
        if graph := self._graph:
            self._embeddings = (
                Embeddings.none(graph) if tokens is None else region_embeddings(graph, tokens)
            )

    def predict(self, hints: Hints) -> Array:
        """Return each pixel's probability, out of 255, of being on the object.

        The map has the size of the reduced copy of the window that the networks work on.
        """
        hints, colours = self.crop.hints(hints, self.crop.small_size), self._colours
        if graph := self._graph:
            weights, labels = pretrained_weights("cutout"), graph.labels
            inputs = gather_inputs(graph, self._embeddings, hints)
            logits = region_logits(weights, inputs)
            enforce_on_regions(logits, graph, inputs, hints)
            logits = pixel_logits(weights, colours, spread_logits(logits, labels, hints))
        else:
            labels = np.zeros(colours.shape[1:], np.uint8)
            logits = np.full(labels.shape, MAX_LOGIT if len(hints.keep) else -MAX_LOGIT)
        enforce_on_pixels(logits, labels, colours, hints)
        sides = scipy.ndimage.gaussian_filter(np.tanh(logits / 2), _SMOOTHING)
        probabilities = hints.imposed(np.rint(127.5 + 127.5 * sides).astype(np.uint8), 255)
        return _sieve(probabilities, hints)

    def upsample(self, probabilities: Array, hints: Hints, step: int = 1) -> Array:
        """Enlarge the small map of probabilities, up to the window's full size divided by `step`.

        The size is doubled again and again, and each time alpha matting fits the outline to the
        pixels.
        """
        for copy in reversed(self._pyramid[math.ceil(math.log2(step)) :]):
            size = copy.shape[1], copy.shape[0]
            mask = resized(probabilities, size) > 127
            band, probabilities = estimate_alpha(copy, 255, mask, _BAND), mask * np.uint8(255)
            probabilities.flat[band.positions] = np.rint(255 * band.alpha)
            self.crop.hints(hints, size).imposed(probabilities, 255)
        return probabilities

    @cached
    def _pyramid(self) -> list[Array]:
        """The window at full size, at half size and so on, while it exceeds the small copy."""
        size = self.crop.size
        levels = math.ceil(math.log2(math.sqrt(math.prod(size) / math.prod(self.crop.small_size))))
        copies = [self._pixels] * (levels > 0)
        for level in range(1, levels):
            width, height = (math.ceil(side / 2**level) for side in size)
            copies.append(resized(copies[-1], (width, height)))
        return copies


def _sieve(probabilities: Array, hints: Hints) -> Array:
    """Remove tiny connected components, and fill holes that are tiny or uncertain.

    A component or a hole that holds a click is left as it is.
    """
    min_area = _MIN_COMPONENT * np.count_nonzero(probabilities > 127)
    components, _ = scipy.ndimage.label(probabilities > 127, np.ones((3, 3)))
    cleared = np.bincount(components.ravel()) < min_area
    cleared[0] = cleared[values_at(components, hints.keep)] = False
    probabilities[cleared[components]] = 0
    holes, _ = scipy.ndimage.label(probabilities <= 127)
    areas, sums = np.bincount(holes.ravel()), np.bincount(holes.ravel(), probabilities.ravel())
    filled = (areas < min_area / 4) | (sums > _FILL_THRESHOLD * areas)
    filled[0] = filled[values_at(holes, hints.drop)] = False
    filled[holes[[0, -1]]] = filled[holes[:, [0, -1]]] = False
    probabilities[filled[holes]] = 255
    return hints.imposed(probabilities, 255)
