"""Smooths the outlines of merged regions, pixel by pixel, for every cut at once.

A pixel on an outline moves to the superpixel next to it if that lowers an energy of two terms.
Its misfit grows with its distance from its superpixel's colour, so outlines keep to sharp edges,
and flat drawings never change. Its tension is the mean, over a disc around it, of the height at
which it and the pixel there are merged. That draws outlines straight, the highest ones hardest.
"""

import math
from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from imgseg.core.image import Image
from imgseg.labels.segments import look_up, segment_means
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, lesser, unrolled
from imgseg.runtime.threads import row_bands
from imgseg.segmentation.merging.cues import WORKING_PIXELS, Cues
from imgseg.segmentation.merging.graph import Merges, number_clusters

_GROUPS = 64  # The outlines of cuts into up to this many regions are smoothed. It fits a byte.
_RADIUS = 6.0  # Of the disc, in pixels of a picture of WORKING_PIXELS.
_RADIUS_STEP, _LAST_RADIUS = 3.0, 2.5  # Further passes have smaller discs, down to these pixels.
_SAMPLE_PAIRS = 16  # The disc is sampled at this many points, and their opposites.
_FULL_TENSION = 0.8  # Higher merges pull no harder than this.
# The misfit's weight, and what is added to that where the network is sure of a boundary.
_MISFIT_WEIGHT, _EDGE_WEIGHT = 0.07, 0.5
# Of a superpixel's colours, as a share of the value range. So little that no tension can move a
# pixel into or out of a flat one.
_LEAST_DEVIATION = 1e-9
_QUEUE = 1 << 16  # Pixels that may wait for their turn. Any more are passed over.
_RUN = 64
_NEIGHBOURS = ((-1, 0), (0, -1), (0, 1), (1, 0))


class _Misfit(NamedTuple):
    samples: Array  # pixels×C
    channels: Sized
    means: Array  # For each superpixel's label.
    variances: Array
    weights: Array  # A coarse map of the picture.
    step: int  # Pixels along the side of one of those.


class _Tension(NamedTuple):
    # For each pixel, its region in the cut into `_GROUPS`, or 0 if it is not to move. The map is
    # flat, and has a margin of zeros so that no disc leaves it.
    groups: Array
    margin: int
    disc: Array  # Offsets in `groups`.
    table: Array  # For two groups, the tension between a pixel of each.


def smooth_outlines(
    image: Image, span: float, cues: Cues, labels: Array, count: int, merges: Merges
) -> None:
    """Move pixels between the superpixels 1…count of `labels`, which `merges` unites."""
    radii, radius = [], _RADIUS * math.sqrt(labels.size / WORKING_PIXELS)
    while radius > _LAST_RADIUS:
        radii.append(radius)
        radius /= _RADIUS_STEP
    radii.append(_LAST_RADIUS)
    margin = math.ceil(radii[0])
    misfit = _fit_colours(image, span, cues, labels)
    numbers, table = _group(merges, count, len(misfit.means))
    groups = np.pad(look_up(numbers, labels), margin)
    queue = np.empty((_QUEUE, 2), np.int32)
    for radius in radii:
        if radius == _LAST_RADIUS:  # This disc moves no outline far, so it may pull harder.
            misfit.weights[:] = _MISFIT_WEIGHT
        disc = _disc(radius) @ (groups.shape[1], 1)
        tension = _Tension(groups.reshape(-1), margin, disc, table / np.float32(len(disc)))
        for rows in row_bands(labels.shape):
            _smooth_rows(labels, rows.start, rows.stop, misfit, tension, queue)


def _fit_colours(image: Image, span: float, cues: Cues, labels: Array) -> _Misfit:
    means, areas = segment_means(image.samples, labels, int(labels.max()))
    means = np.vstack([np.zeros(image.channels), means])
    samples, variances = image.samples.reshape(-1, image.channels), np.zeros(len(means))
    weights = _MISFIT_WEIGHT + _EDGE_WEIGHT * (1 + np.tanh(cues.planes[0] / 2)) / 2
    misfit = _Misfit(samples, unrolled(image.channels), means, variances, weights, 2 * cues.cell)
    for rows in row_bands(labels.shape):
        _add_squares(labels, rows.start, rows.stop, misfit)
    variances[1:] = variances[1:] / areas + (_LEAST_DEVIATION * span) ** 2
    return misfit


def _group(merges: Merges, count: int, n_labels: int) -> tuple[Array, Array]:
    """Each label's group, from 1, and the table of tensions between groups."""
    first = min(max(count - _GROUPS, 0), len(merges.pairs))
    clusters = np.empty(count, np.int32)
    number_clusters(merges.pairs[:first], clusters)
    # A cluster that never merges again has no neighbour, and so no outline to smooth.
    active, pairs = np.unique(clusters[merges.pairs[first:]], return_inverse=True)
    groups = np.zeros(count, np.uint8)
    groups[active] = np.arange(1, len(active) + 1)
    numbers = np.zeros(n_labels, np.uint8)
    numbers[1 : count + 1] = groups[clusters]
    pulls = np.minimum(np.maximum.accumulate(merges.heights)[first:] / _FULL_TENSION, 1)
    table = np.zeros((len(active) + 1,) * 2, np.float32)
    # From the top down: when a cluster splits off, it is as far from all others as its keeper is.
    for (keeper, absorbed), pull in zip((pairs[::-1] + 1).tolist(), pulls[::-1], strict=True):
        table[absorbed] = table[keeper]
        table[:, absorbed] = table[:, keeper]
        table[keeper, absorbed] = table[absorbed, keeper] = pull
    return numbers, table


def _disc(radius: float) -> Array:
    """n×2 offsets on a sunflower spiral, which covers a disc evenly and favours no direction."""
    turns = np.arange(_SAMPLE_PAIRS) + 0.5
    points = radius * np.sqrt(turns / _SAMPLE_PAIRS) * np.exp(0.5j * np.pi * (3 - 5**0.5) * turns)
    offsets = np.rint([points.imag, points.real]).T.astype(np.int64)
    offsets = np.vstack([offsets, -offsets])  # Then pulls are mutual, so the energy only falls.
    return np.unique(offsets[offsets.any(axis=1)], axis=0)


@kernel(fastmath=True)
def _add_squares(labels: Array, top: int, bottom: int, misfit: _Misfit) -> None:
    """Add each pixel's squared distance from its superpixel's mean to `misfit.variances`."""
    width = labels.shape[1]
    for y in range(top, bottom):
        label, total = np.uint32(0), 0.0  # Of the current run of one label.
        for x in range(width):
            if labels[y, x] != label:
                misfit.variances[label] += total
                label, total = np.uint32(labels[y, x]), 0.0
            total += _square_gap(misfit, y * width + x, label)
        misfit.variances[label] += total


@kernel
def _smooth_rows(
    labels: Array, top: int, bottom: int, misfit: _Misfit, tension: _Tension, queue: Array
) -> None:
    """Lower the energy, starting from each outline pixel of these rows."""
    groups, margin, width = tension.groups, tension.margin, labels.shape[1]
    stride = width + 2 * margin
    for y in range(top, bottom):
        start = (y + margin) * stride + margin
        for left in range(0, width, _RUN):
            right, found = lesser(left + _RUN, width), False
            for x in range(left, right):  # With no branch in it, this skips a run quickly.
                found |= _on_outline(groups, start + x, stride)
            for x in range(left, right if found else left):
                if _on_outline(groups, start + x, stride):
                    _move_from(labels, y, x, misfit, tension, queue)


@kernel(inline=True)
def _move_from(
    labels: Array, y: int, x: int, misfit: _Misfit, tension: _Tension, queue: Array
) -> None:
    """Try to move one pixel, and go on to the neighbours of each that moves."""
    groups, margin = tension.groups, tension.margin
    stride = labels.shape[1] + 2 * margin
    queue[0, 0], queue[0, 1] = y, x
    head, tail = 0, 1
    while head < tail:
        y, x = queue[head % _QUEUE, 0], queue[head % _QUEUE, 1]
        head += 1
        if _try_move(labels, y, x, misfit, tension) and tail - head <= _QUEUE - 4:
            at = (y + margin) * stride + x + margin
            for down, across in _NEIGHBOURS:
                other = groups[at + down * stride + across]
                if other != 0 and other != groups[at]:
                    queue[tail % _QUEUE, 0], queue[tail % _QUEUE, 1] = y + down, x + across
                    tail += 1


@kernel(inline=True)
def _on_outline(groups: Array, at: int, stride: int) -> bool:
    """Whether the pixel has a group, and a neighbour outside it."""
    own = groups[np.uint64(at)]
    sideways = (own ^ groups[np.uint64(at - 1)]) | (own ^ groups[np.uint64(at + 1)])
    upright = (own ^ groups[np.uint64(at - stride)]) | (own ^ groups[np.uint64(at + stride)])
    return bool((sideways | upright != 0) & (own != 0))


@kernel(inline=True, fastmath=True)
def _try_move(labels: Array, y: int, x: int, misfit: _Misfit, tension: _Tension) -> bool:
    """Give the pixel to the first neighbour of another group that lowers the energy, if any."""
    groups, margin, disc, table = tension
    stride = labels.shape[1] + 2 * margin
    at, pixel = (y + margin) * stride + x + margin, y * labels.shape[1] + x
    own = tried = groups[at]
    for down, across in _NEIGHBOURS:
        other = groups[at + down * stride + across]
        if other == 0 or other in (own, tried):
            continue
        tried, relief = other, np.float32(0)
        for offset in disc:
            group = groups[np.uint64(at + offset)]
            relief += table[own, group] - table[other, group]
        before, after = np.uint32(labels[y, x]), np.uint32(labels[y + down, x + across])
        ratio = (_square_gap(misfit, pixel, after) + misfit.variances[after]) / (
            _square_gap(misfit, pixel, before) + misfit.variances[before]
        )
        weight = misfit.weights[np.uint32(y) // misfit.step, np.uint32(x) // misfit.step]
        # The margin keeps rounding error from moving a pixel to and fro.
        if relief > weight * np.log(np.float32(ratio)) + 1e-4:
            labels[y, x], groups[at] = after, other
            return True
    return False


@kernel(inline=True, fastmath=True)
def _square_gap(misfit: _Misfit, pixel: int, label: np.uint32) -> float:
    """The squared distance of a pixel from a superpixel's mean colour."""
    total = 0.0
    for channel in range(len(misfit.channels)):
        total += (misfit.samples[np.uint64(pixel), channel] - misfit.means[label, channel]) ** 2
    return total
