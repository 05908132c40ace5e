"""How much of each pixel along an outline is object, and what colour that part has.

A pixel is taken for a mix of the object's and the background's colours near it. That says much
where those are even and far apart, and little elsewhere, so it is weighed against the mask by their
variances, in the manner of Chuang et al.'s Bayesian matting (2001).
"""

from typing import NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageFilter

from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel, signed
from imgseg.runtime.threads import parallel_map, spans
from imgseg.segmentation.cutout.pixels import spiral

_BACKGROUND, _OBJECT, _LEFT_OUT = range(3)
_SAMPLES = 48
_REACH = 2.4  # Of the disc that is sampled, in half widths of the band.
_PURITY = 20  # A sample counts by its depth on its own side, to this power.
_NOISE = 0.012  # Of the samples, as a share of their range.
_DOUBT, _DOUBT_POWER = 0.3, 1.5  # The mask's variance on the outline, and how it falls away.
_SLACK = 0.04  # Alpha this near to 0 or 1 is only noise.
_PIXELS_AT_ONCE = 1 << 13


class Band(NamedTuple):
    """The pixels near an outline."""

    places: Array  # n flat indices.
    alpha: Array  # n float32
    colours: Array  # n×C float32: the object's.


class _Scene(NamedTuple):
    samples: Array  # H×W×C
    sides: Array  # H×W uint8
    depths: Array  # H×W uint8: the object's share of a square around each pixel.
    offsets: Array
    nearness: Array  # The weight of each offset.
    purity: Array  # The weight of each depth, for each side.
    doubts: Array  # The variance of the mask at each depth.
    noise: float  # The variance of a sample.


def unmix(
    samples: Array, span: float, mask: Array, radius: int, valid: Array | None = None
) -> Band:
    """The band within `radius` of the outline. `span` is the range of the H×W×C `samples`."""
    depths, sides = _coverage(mask, radius), mask.astype(np.uint8)
    if valid is not None:  # An edge against what is left out is no outline.
        depths = depths * np.float32(255) / np.maximum(_coverage(valid, radius), 1)
        depths = np.rint(depths).astype(np.uint8)
        sides[~valid] = _LEFT_OUT
    places = np.flatnonzero((depths > 0) & (depths < 255) & (sides != _LEFT_OUT))
    offsets = np.vstack([[0, 0], spiral(_SAMPLES, _REACH * radius + 1)])
    levels = np.linspace(0, 1, 256)
    scene = _Scene(
        frozen(samples),
        frozen(sides),
        frozen(depths),
        offsets,
        1 / (1 + np.vecdot(offsets, offsets) / radius**2) ** 2,
        (np.stack([1 - levels, levels]) + 0.01) ** _PURITY,
        _DOUBT * (1 - np.abs(2 * levels - 1)) ** _DOUBT_POWER,
        (_NOISE * span) ** 2,
    )
    alpha = np.empty(len(places), np.float32)
    colours = np.empty((len(places), samples.shape[2]), np.float32)
    parts = spans(len(places), _PIXELS_AT_ONCE)
    parallel_map(lambda part: _unmix(scene, places[part], alpha[part], colours[part]), parts)
    return Band(places, alpha, colours)


def _coverage(mask: Array, radius: int) -> Array:
    picture = PIL.Image.fromarray(mask * np.uint8(255))
    return np.asarray(picture.filter(PIL.ImageFilter.BoxBlur(radius)))


@kernel(allocates=True, fastmath=True)
def _unmix(scene: _Scene, places: Array, alpha: Array, colours: Array) -> None:
    """Fill in the alpha and the object's colour at these places."""
    _, width, channels = scene.samples.shape
    gaps, moments = np.empty((2, channels)), np.empty((2, 2))
    for index in range(len(places)):
        y, x = places[index] // width, places[index] % width
        _sample_sides(scene, y, x, gaps, moments)
        share = _smoothed_side(scene.sides, y, x)
        if min(moments[_BACKGROUND, 0], moments[_OBJECT, 0]) > 0:
            share = _weigh(gaps, moments, scene.noise, share, scene.doubts[scene.depths[y, x]])
        share = min(max((share - _SLACK) / (1 - 2 * _SLACK), 0.0), 1.0)
        alpha[index] = share
        for channel in range(channels):
            near, behind = gaps[_OBJECT, channel], gaps[_BACKGROUND, channel]
            # What the mix leaves unexplained is the object's own detail, if it is nearly opaque.
            unexplained = -(share * near + (1 - share) * behind)
            colours[index, channel] = scene.samples[y, x, channel] + near + share**3 * unexplained


@kernel(inline=True, fastmath=True)
def _sample_sides(scene: _Scene, y: int, x: int, gaps: Array, moments: Array) -> None:
    """For each side, fill in its mean colour less this pixel's, and its weight and variance."""
    height, width, channels = scene.samples.shape
    for side in range(2):
        moments[side, 0] = moments[side, 1] = 0
        for channel in range(channels):
            gaps[side, channel] = 0
    for sample in range(len(scene.offsets)):
        v = np.uint32(min(max(y + scene.offsets[sample, 0], 0), height - 1))
        u = np.uint32(min(max(x + scene.offsets[sample, 1], 0), width - 1))
        side = signed(scene.sides[v, u])
        if side != _LEFT_OUT:
            weight, square = scene.nearness[sample] * scene.purity[side, scene.depths[v, u]], 0.0
            for channel in range(channels):
                gap = np.float64(scene.samples[v, u, channel]) - scene.samples[y, x, channel]
                gaps[side, channel] += weight * gap
                square += gap * gap
            moments[side, 0] += weight
            moments[side, 1] += weight * square
    for side in range(2):
        total = moments[side, 0]
        if total > 0:
            moments[side, 1] /= total
            for channel in range(channels):
                gaps[side, channel] /= total
                moments[side, 1] -= gaps[side, channel] ** 2


@kernel(inline=True, fastmath=True)
def _weigh(gaps: Array, moments: Array, noise: float, prior: float, doubt: float) -> float:
    """The alpha that the colours give and the mask's `prior`, each by the other's variance."""
    contrast, along, away = noise, 0.0, 0.0
    for channel in range(gaps.shape[1]):
        behind = gaps[_BACKGROUND, channel]
        step = gaps[_OBJECT, channel] - behind
        contrast, along, away = contrast + step**2, along - step * behind, away + behind**2
    share = min(max(along / contrast, 0.0), 1.0)
    misfit = max(away - along**2 / contrast, 0.0)
    scatter = share**2 * moments[_OBJECT, 1] + (1 - share) ** 2 * moments[_BACKGROUND, 1]
    variance = (scatter + misfit + noise) / contrast
    return float((share * doubt + prior * variance) / (doubt + variance))


@kernel(inline=True)
def _smoothed_side(sides: Array, y: int, x: int) -> float:
    """The object's share of the 3×3 square here, with the most weight in the middle."""
    inside = total = 0
    for v in range(max(y - 1, 0), min(y + 2, sides.shape[0])):
        for u in range(max(x - 1, 0), min(x + 2, sides.shape[1])):
            weight = (1 + 3 * (v == y)) * (1 + 3 * (u == x)) * (sides[v, u] != _LEFT_OUT)
            inside += weight * (sides[v, u] == _OBJECT)
            total += weight
    return inside / total
