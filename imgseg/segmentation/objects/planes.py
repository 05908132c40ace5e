"""Any image as the planes that the network reads.

They are the principal components of what is left when the background's light is taken away, so
neither the hue of a stain nor the order of the bands matters. The background is near 0, and the
objects are about 1 away from it.
"""

import math

import numpy as np
import PIL.Image
import scipy

from imgseg.core.image import Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import parallel_map, row_bands

MOST_PLANES = 3
_SAMPLE = 4096  # Pixels enough for a surface, a covariance or a percentile.
_REFITS = 5
_FLAT = 1e-10  # A component with less of the variance than this is rounding error.
_FAINTEST = 0.1  # Of the light's own range: a lesser contrast may be the error of its fit.


def to_planes(image: Image) -> Array:
    """K×H×W float32, for K up to 3. The first plane rises with the sum of the bands."""
    bands, valid = image.samples[..., : image.bands], image.valid
    places = _sample_places(bands.shape[:2], valid)
    down, across = (np.linspace(-1, 1, side) for side in bands.shape[:2])
    sample = bands[places].astype(float)
    centre = np.median(sample, axis=0)
    # In this unit, samples of any magnitude fit a float32.
    unit = np.abs(sample - centre).max() or np.abs(centre).max() or 1.0
    sample = (sample - centre) / unit
    terms = _quadratic_terms(down[places[0]], across[places[1]])
    light = _fit_light(terms, sample)
    axes = _principal_axes(sample - terms @ light)
    light = light @ axes.T
    planes = np.empty((len(axes), image.height, image.width), np.float32)

    def project(rows: slice) -> None:
        values, y = bands[rows] - centre, down[rows, np.newaxis]
        if valid is not None:
            values[~valid[rows]] = 0
        for plane, axis, (a, b, c, d, e, f) in zip(planes, axes / unit, light.T, strict=True):
            surface = (a + b * y + d * y * y) + (c + e * y + f * across) * across
            plane[rows] = (np.einsum("yxc,c->yx", values, axis) - surface).clip(-1e20, 1e20)
            if valid is not None:
                plane[rows] *= valid[rows]

    parallel_map(project, row_bands(bands.shape))
    planes /= max(_contrast(planes, places), _FAINTEST * np.ptp(terms @ light, axis=0).max(), 1e-9)
    if valid is not None:
        for plane in planes:
            _fill_gaps(plane, valid)
    return planes


def leans_dark(plane: Array) -> bool:
    """Whether what stands out from its surroundings is mostly darker than they are."""
    small = shrink(plane[np.newaxis], max(1, math.sqrt(plane.size / _SAMPLE / 2)))[0]
    detail = (small - scipy.ndimage.uniform_filter(small, max(small.shape) // 4 + 1)).clip(-1, 1)
    return bool((detail * detail * detail).sum() < 0)


def shrink(planes: Array, factor: float) -> Array:
    """The planes, smaller by `factor` each way and covering the same field."""
    height, width = (max(1, round(side / factor)) for side in planes.shape[1:])
    return _resize(planes, height, width)


def _resize(planes: Array, height: int, width: int) -> Array:
    if planes.shape[1:] == (height, width):
        return planes
    # Hamming's window keeps small objects sharper, but makes steps when it enlarges.
    ways = PIL.Image.Resampling
    way = ways.HAMMING if height < planes.shape[1] else ways.BILINEAR
    pictures = (PIL.Image.fromarray(plane).resize((width, height), way) for plane in planes)
    return np.stack([np.asarray(picture) for picture in pictures])


def _sample_places(shape: tuple[int, ...], valid: Array | None) -> tuple[Array, Array]:
    """The rows and columns of some valid pixels from all over the field."""
    places = None if valid is None else np.flatnonzero(valid)
    count = math.prod(shape) if places is None else len(places)
    chosen = np.arange(min(count, _SAMPLE))
    if count > _SAMPLE:  # Steps of the golden ratio fall in with no regular pattern of objects.
        chosen = (chosen * (math.sqrt(1.25) - 0.5) % 1 * count).astype(int)
    return np.divmod(chosen if places is None else places[chosen], shape[1])


def _quadratic_terms(y: Array, x: Array) -> Array:
    return np.stack([np.ones_like(y), y, x, y * y, y * x, x * x], axis=1)


def _fit_light(terms: Array, sample: Array) -> Array:
    """Each band's multiples of the terms.

    They are fitted to the differences within pairs of pixels, by least squares that come to ignore
    pairs of one on an object and one off it. A fit to the values would bend into a crowd.
    """
    order = np.lexsort((terms[:, 2], np.floor(terms[:, 1] * 4)))
    apart = len(order) // 64
    first, second = order[: len(order) - apart], order[apart:]
    steps, changes = terms[first] - terms[second], sample[first] - sample[second]
    light = np.zeros((terms.shape[1], sample.shape[1]))
    for _ in range(_REFITS):
        errors = np.square(changes - steps @ light).sum(axis=1)
        usual = np.partition(errors, len(errors) // 3)[len(errors) // 3] + 1e-12
        weighted = steps.T * (np.abs(steps[:, 2]) < 1) / np.square(1 + errors / (16 * usual))
        light = np.linalg.lstsq(weighted @ steps, weighted @ changes, rcond=1e-9)[0]
    light[0] = np.median(sample - terms @ light, axis=0)
    return light


def _principal_axes(offsets: Array) -> Array:
    """Up to three, as rows. The later ones point the way that the offsets are skewed."""
    variances, vectors = np.linalg.eigh(offsets.T @ offsets)
    axes = vectors.T[variances >= _FLAT * variances[-1]][::-1][:MOST_PLANES]
    along = offsets @ axes.T
    signs = (along * along * along).sum(axis=0)
    signs[0] = axes[0].sum()
    turned: Array = axes * np.where(signs < 0, -1, 1)[:, np.newaxis]
    return turned


def _contrast(planes: Array, places: tuple[Array, Array]) -> float:
    """How far objects lie from the background. Hot pixels do not count, but a lone object does."""
    distance = np.abs(planes[0])
    for plane in planes[1:]:
        np.maximum(distance, np.abs(plane), out=distance)
    common = np.quantile(distance[places], 0.99)
    rows = np.minimum(distance[:-1:2], distance[1::2])
    rare = np.minimum(rows[:, :-1:2], rows[:, 1::2]).max(initial=0)
    return float(max(common, rare / 3))


def _fill_gaps(plane: Array, known: Array) -> None:
    """Continue the known values smoothly into the rest, so that a gap has no edge to be found."""
    if known.all():
        return
    sums, counts = _block_sums(plane * known), _block_sums(known.astype(np.float32))
    coarse = sums / np.maximum(counts, 1)
    _fill_gaps(coarse, counts > 0)
    np.copyto(plane, _resize(coarse[np.newaxis], *plane.shape)[0], where=~known)


def _block_sums(plane: Array) -> Array:
    even = np.pad(plane, [(0, side % 2) for side in plane.shape])
    rows = even[::2] + even[1::2]
    sums: Array = rows[:, ::2] + rows[:, 1::2]
    return sums
