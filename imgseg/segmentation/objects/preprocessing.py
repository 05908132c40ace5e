"""Normalises any image into the one to three planes that the objects network reads.

A quadratic surface is fitted to the illumination and subtracted. The planes are the principal
components of what remains, so neither the hue of a stain nor the order of the bands matters. They
are scaled so that the background is near 0 and the objects are about 1 away from it.

Baked into the weights: the network was trained on planes made exactly this way, so a change to
any number or resampling filter here calls for training it again.
"""

import math
from typing import NamedTuple

import numpy as np
import PIL.Image
import scipy

from imgseg.core.image import Image
from imgseg.runtime.arrays import Array, spread_evenly
from imgseg.runtime.threads import parallel_map, row_bands

MAX_PLANES = 3
SAMPLE_SIZE = 4096  # This many pixels suffice to estimate a surface, a covariance or a percentile.
_REWEIGHTINGS = 5  # The number of iterations of the robust fit to the illumination.
_MIN_VARIANCE = 1e-10  # A component with less variance, relative to the first, is rounding error.
# The contrast is taken to be at least this share of the illumination's range, so that the error
# of the fit is never amplified into objects.
_MIN_CONTRAST = 0.1
MAX_BRIGHTNESS = 30  # No spot is brighter than this many times the contrast.
_GRID = 8  # To see how widespread the bright things are, each side is cut into this many parts.


class PlaneMapping(NamedTuple):
    """How one picture's C bands become K planes. Once estimated, it applies to any part of it."""

    centre: Array  # C: a typical pixel.
    axes: Array  # K×C: the direction of each plane in the space of the bands.
    illumination: Array  # K×6: each plane's background, as coefficients of `_quadratic_terms`.
    contrast: float = 1.0  # The planes are divided by this.
    inverted: bool = False  # Whether the first plane is negated, to make dark objects bright.

    def apply(self, image: Image, down: Array, across: Array) -> Array:
        """Return the K×H×W float32 planes of a part of the picture.

        `down` and `across` place the part's rows and columns in the whole picture, whose first
        and last pixels are at -1 and 1.
        """
        planes = _scale(_project(image, self, down, across), self.contrast, image.valid)
        if self.inverted:
            planes[0] *= -1
        return planes


def to_planes(image: Image) -> Array:
    """Return the image as up to three normalised planes. The first rises with the brightness."""
    return normalise(image, "bright")[0]


def normalise(
    image: Image, polarity: str = "auto", given: tuple[Array, Array, Array] | None = None
) -> tuple[Array, PlaneMapping]:
    """Estimate an image's normalisation, and return its K×H×W float32 planes with that estimate.

    The network does best with bright objects, so the first plane is negated if `polarity` is
    "dark", or if it is "auto" and they look dark. Pixels that are not valid are filled in smoothly.

    If the image is a reduced copy of a picture, `given` has a sample of that picture: its n×C
    values, and their places from -1 to 1 down and across.
    """
    bands = image.samples[..., : image.bands]
    positions = _sample_positions(bands.shape[:2], image.valid)
    down, across = (np.linspace(-1, 1, side) for side in bands.shape[:2])
    values, *places = given or (bands[positions], down[positions[0]], across[positions[1]])
    sample = values.astype(float)
    centre = np.median(sample, axis=0)
    # Dividing by this unit lets samples of any magnitude fit a float32.
    unit = np.abs(sample - centre).max() or np.abs(centre).max() or 1.0
    sample = (sample - centre) / unit
    terms = _quadratic_terms(*places)
    illumination = _fit_illumination(terms, sample)
    axes = _principal_axes(sample - terms @ illumination)
    illumination = illumination @ axes.T
    unscaled = PlaneMapping(centre, axes / unit, illumination.T)
    planes = _project(image, unscaled, down, across)
    unevenness = np.ptp(terms @ illumination, axis=0).max()
    sampled = sample @ axes.T - terms @ illumination if given else planes[:, *positions].T
    contrast = max(_contrast(planes, sampled), _MIN_CONTRAST * unevenness, 1e-9)
    planes = _scale(planes, contrast, image.valid)
    inverted = polarity == "dark" or (polarity == "auto" and has_dark_objects(planes[0]))
    if inverted:
        planes[0] *= -1
    return planes, unscaled._replace(contrast=contrast, inverted=inverted)


def _project(image: Image, normalisation: PlaneMapping, down: Array, across: Array) -> Array:
    """Project the bands on the axes and subtract the illumination. Invalid pixels become 0."""
    bands, valid = image.samples[..., : image.bands], image.valid
    centre, axes, illumination = normalisation[:3]
    planes = np.empty((len(axes), image.height, image.width), np.float32)

    def project(rows: slice) -> None:
        values, y = bands[rows] - centre, down[rows, np.newaxis]
        if valid is not None:
            values[~valid[rows]] = 0
        for plane, axis, (a, b, c, d, e, f) in zip(planes, axes, illumination, strict=True):
            surface = (a + b * y + d * y * y) + (c + e * y + f * across) * across
            plane[rows] = (np.einsum("yxc,c->yx", values, axis) - surface).clip(-1e20, 1e20)
            if valid is not None:
                plane[rows] *= valid[rows]

    parallel_map(project, row_bands(bands.shape))
    return planes


def _scale(planes: Array, contrast: float, valid: Array | None) -> Array:
    """Divide the planes by the contrast, clip their hot pixels and fill their gaps, in place."""
    planes /= contrast
    planes.clip(-MAX_BRIGHTNESS, MAX_BRIGHTNESS, out=planes)
    if valid is not None and valid.any():
        for plane in planes:
            _inpaint(plane, valid)
    return planes


def has_dark_objects(plane: Array) -> bool:
    """Tell whether the things that stand out in a plane are mostly darker than their surroundings.

    The test is the sign of the skewness of the high-pass filtered plane.
    """
    small = shrink(plane[np.newaxis], max(1, math.sqrt(plane.size / SAMPLE_SIZE / 2)))[0]
    small = small.clip(-1, 1)  # One very bright thing must not outvote many ordinary ones.
    detail = small - scipy.ndimage.uniform_filter(small, max(small.shape) // 4 + 1)
    return bool((detail * detail * detail).sum() < 0)


def shrink(planes: Array, factor: float) -> Array:
    """Resample K×H×W planes so that each side is divided by `factor`. A factor below 1 enlarges."""
    height, width = (max(1, round(side / factor)) for side in planes.shape[1:])
    return _resize(planes, height, width)


def _resize(planes: Array, height: int, width: int) -> Array:
    if planes.shape[1:] == (height, width):
        return planes
    # Hamming's window keeps small objects sharper, but makes steps when it enlarges.
    filters = PIL.Image.Resampling
    resampling = filters.HAMMING if height < planes.shape[1] else filters.BILINEAR
    pictures = (PIL.Image.fromarray(plane).resize((width, height), resampling) for plane in planes)
    return np.stack([np.asarray(picture) for picture in pictures])


def _sample_positions(shape: tuple[int, ...], valid: Array | None) -> tuple[Array, Array]:
    """Return the rows and columns of a sample of valid pixels, spread over the whole image."""
    positions = None if valid is None else np.flatnonzero(valid)
    count = math.prod(shape) if positions is None else len(positions)
    chosen = spread_evenly(count, SAMPLE_SIZE)
    return np.divmod(chosen if positions is None else positions[chosen], shape[1])


def _quadratic_terms(y: Array, x: Array) -> Array:
    return np.stack([np.ones_like(y), y, x, y * y, y * x, x * x], axis=1)


def _fit_illumination(terms: Array, sample: Array) -> Array:
    """Fit a quadratic surface to the illumination of each band, and return its 6×C coefficients.

    `sample` holds n×C pixels, and `terms` the n×6 monomials of their positions.

    A fit to the pixel values would be pulled towards crowds of objects. So the fit is to the
    differences within pairs of nearby pixels, by iteratively reweighted least squares, which learns
    to ignore pairs with one pixel on an object and one off it.
    """
    order = np.lexsort((terms[:, 2], np.floor(terms[:, 1] * 4)))
    lag = len(order) // 64
    first, second = order[: len(order) - lag], order[lag:]
    steps, changes = terms[first] - terms[second], sample[first] - sample[second]
    illumination = np.zeros((terms.shape[1], sample.shape[1]))
    for _ in range(_REWEIGHTINGS):
        errors = np.square(changes - steps @ illumination).sum(axis=1)
        typical_error = np.partition(errors, len(errors) // 3)[len(errors) // 3] + 1e-12
        weighted = (
            steps.T * (np.abs(steps[:, 2]) < 1) / np.square(1 + errors / (16 * typical_error))
        )
        illumination = np.linalg.lstsq(weighted @ steps, weighted @ changes, rcond=1e-9)[0]
    illumination[0] = np.median(sample - terms @ illumination, axis=0)
    return illumination


def _principal_axes(offsets: Array) -> Array:
    """Return up to three principal axes of the n×C `offsets`, as rows.

    To make their signs reproducible, the first points towards brighter pixels and the others point
    the way that the data are skewed.
    """
    variances, vectors = np.linalg.eigh(offsets.T @ offsets)
    axes = vectors.T[variances >= _MIN_VARIANCE * variances[-1]][::-1][:MAX_PLANES]
    along = offsets @ axes.T
    signs = (along * along * along).sum(axis=0)
    signs[0] = axes[0].sum()
    oriented: Array = axes * np.where(signs < 0, -1, 1)[:, np.newaxis]
    return oriented


def _contrast(planes: Array, sampled: Array) -> float:
    """Estimate how far the objects' values lie from the background's, given n×K sampled values.

    This is the 99th percentile of that distance, within two limits. It stays near what is reached
    in many parts of the picture, so that a scale bar or one bright clump cannot hide the rest. And
    it stays within reach of the brightest spot, which may be the only object in a wide field.
    """
    distance = np.abs(planes[0])
    for plane in planes[1:]:
        np.maximum(distance, np.abs(plane), out=distance)
    percentile = np.quantile(np.abs(sampled).max(axis=1), 0.99)
    if min(distance.shape) < 2 * _GRID:
        return float(percentile)
    # The least of each 2×2 block leaves out hot pixels.
    rows = np.minimum(distance[:-1:2], distance[1::2])
    peaks = np.minimum(rows[:, :-1:2], rows[:, 1::2])
    for axis, side in enumerate(peaks.shape):
        peaks = np.maximum.reduceat(peaks, np.arange(_GRID) * side // _GRID, axis)
    widespread = np.quantile(peaks[peaks > 0], 0.8) if peaks.any() else 0
    return float(max(min(percentile, 3 * widespread), peaks.max() / MAX_BRIGHTNESS))


def _inpaint(plane: Array, known: Array) -> None:
    """Fill the pixels outside the mask `known` in place, from ever coarser copies of the rest.

    The fill is smooth, so the network sees no edge around a gap.
    """
    if known.all():
        return
    sums, counts = _block_sums(plane * known), _block_sums(known.astype(np.float32))
    coarse = sums / np.maximum(counts, 1)
    _inpaint(coarse, counts > 0)
    np.copyto(plane, _resize(coarse[np.newaxis], *plane.shape)[0], where=~known)


def _block_sums(plane: Array) -> Array:
    """Halve the height and width by adding up each 2×2 block."""
    even = np.pad(plane, [(0, side % 2) for side in plane.shape])
    rows = even[::2] + even[1::2]
    sums: Array = rows[:, ::2] + rows[:, 1::2]
    return sums
