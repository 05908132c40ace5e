"""Turns the regions' logits into the pixels' logits, and makes them obey the clicks.

A perceptron corrects each pixel's logit from its colour and its neighbourhood, which moves the
outline off the regions' borders. Neither network is sure to follow a click, so a click that they
ignored is enforced afterwards, on a region or a patch of pixels rather than on one pixel alone.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import scipy

from imgseg.features.colour_spaces import rgb_to_opponent
from imgseg.features.histogram import colour_bins, colour_logits
from imgseg.nn.weights import Weights
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel
from imgseg.segmentation.cutout.hints import Crop, Hints
from imgseg.segmentation.cutout.network import GraphInputs, dense, surroundings
from imgseg.segmentation.cutout.regions import CutoutGraph
from imgseg.segmentation.scribbles import nearest_marks, values_at

# Baked into the weights: these four constants, and the numbers in `pixel_inputs`.
MAX_LOGIT = 7.0  # Logits are clipped here, so that a pixel can still overrule its region.
_VOTING_RADII = (3, 8, 22)  # The radii, in pixels, of the discs from which a pixel collects votes.
_VOTERS = 20  # The number of pixels that are sampled in each disc.
_COLOUR_NOISE = np.float32(0.04**2)  # Colours count as equal below this squared distance.

# An enforced click may flip its cluster at this height of the dendrogram. Higher clusters did more
# harm than good on BSDS500 train, since they often hold both object and background.
_CLUSTER_HEIGHT = 0.05
_WELL_INSIDE = 0.85  # A click flips only an area that holds this share of its surroundings.
_MIN_REMAINING = 0.1  # A click to drop must leave at least this share of the object.


def spread_logits(logits: Array, labels: Array, hints: Hints) -> Array:
    """Turn the regions' logits into an H×W map, through the map of regions `labels`.

    Clicked pixels, and those outside the user's box, get the highest or lowest logit instead.
    """
    if hints.box:  # A box always holds an object, so its best region's logit is raised to 1.
        logits = logits + max(1 - logits[labels[Crop(hints.box).slices]].max(), 0)
    raised = logits.clip(-MAX_LOGIT, MAX_LOGIT)[labels] + MAX_LOGIT
    return hints.imposed(raised, 2 * MAX_LOGIT) - MAX_LOGIT


def opponent_colours(pixels: Array) -> Array:
    """Convert H×W×3 RGB bytes to 3×H×W opponent colours: lightness, red–green and yellow–blue."""
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1))
    return rgb_to_opponent(planes * np.float32(1 / 255) - np.float32(0.5))


def pixel_logits(weights: Weights, colours: Array, logits: Array) -> Array:
    """Refine H×W logits, which are constant within each region, with the pixel perceptron."""
    inputs = pixel_inputs(colours, logits)
    change = logit_corrections(weights, inputs.reshape(len(inputs), -1).T).reshape(logits.shape)
    refined: Array = logits + change
    return refined


def logit_corrections(weights: Mapping[str, Any], rows: Array) -> Array:
    """Run the pixel perceptron on n×V inputs, and return what to add to each of the n logits.

    It also takes torch tensors, for training.
    """
    hidden = dense(weights, "pixel_hidden", rows).clip(min=0)
    change: Array = dense(weights, "pixel_logits", hidden)[:, 0]
    return change


def pixel_inputs(colours: Array, logits: Array) -> Array:
    """Compute the V×H×W inputs of the pixel perceptron.

    They summarise the current estimate around each pixel, and among the pixels of a similar colour.
    """
    probabilities = (1 + np.tanh(logits / 2)) / 2
    estimate = 2 * probabilities - 1
    votes = [_vote(colours, estimate, radius) for radius in _VOTING_RADII]
    by_colour = [colour_logits(bins, probabilities) / 3 for bins in colour_bins(colours)[1:]]
    near = _blurred(estimate, 3)
    around = _blurred(near, 7)
    spread = np.sum([(plane - _blurred(plane, 5)) ** 2 for plane in colours], axis=0)
    return np.stack(
        [
            logits / MAX_LOGIT,
            estimate,
            near,
            around,
            _blurred(around, 17),
            *votes,
            *by_colour,
            _blurred(votes[1], 3),
            _blurred(by_colour[0], 5),
            np.log(np.abs(_blurred(spread, 7)) + 1e-4) / 3 + 1.5,
        ]
    )


def sunflower_offsets(count: int, radius: float) -> Array:
    """Return `count` integer offsets that cover a disc evenly, along a golden-angle spiral."""
    turns = np.arange(count) + 0.5
    points = radius * np.sqrt(turns / count) * np.exp(1j * turns * np.pi * (3 - 5**0.5))
    return np.rint([points.real, points.imag]).T.astype(np.intp, order="C")


def _blurred(plane: Array, side: int) -> Array:
    blurred: Array = scipy.ndimage.uniform_filter(plane, side)
    return blurred


def _vote(colours: Array, estimate: Array, radius: int) -> Array:
    """Average the H×W `estimate` over a disc around each pixel, favouring similar colours.

    This is a sparsely sampled joint bilateral filter.
    """
    padded = np.pad(
        np.vstack([colours, estimate[np.newaxis]]), ((0,), (radius,), (radius,)), "edge"
    )
    half = sunflower_offsets(_VOTERS // 2, radius)
    sums, totals = np.zeros((2, *estimate.shape), np.float32)
    _count_votes(padded, radius, np.vstack([half, -half]), sums, totals)
    votes: Array = sums / totals
    return votes


@kernel(fastmath=True)
def _count_votes(padded: Array, margin: int, offsets: Array, sums: Array, totals: Array) -> None:
    """Accumulate the weighted votes in `sums`, and their weights in `totals`.

    The first three planes of `padded` are the colours, and the fourth holds the votes.
    """
    for y in range(len(sums)):
        light, red = padded[0, y + margin][margin:], padded[1, y + margin][margin:]
        yellow, row_sums, row_totals = padded[2, y + margin][margin:], sums[y], totals[y]
        for offset in range(len(offsets)):
            v, u = y + margin + offsets[offset, 0], margin + offsets[offset, 1]
            lights, reds = padded[0, v][u:], padded[1, v][u:]
            yellows, estimate = padded[2, v][u:], padded[3, v][u:]
            for x in range(len(row_sums)):
                a, b, c = lights[x] - light[x], reds[x] - red[x], yellows[x] - yellow[x]
                distance = a * a + b * b + c * c + _COLOUR_NOISE
                weight = np.float32(1) / (distance * distance)
                row_sums[x] += weight * estimate[x]
                row_totals[x] += weight


def enforce_on_regions(
    logits: Array, graph: CutoutGraph, inputs: GraphInputs, hints: Hints
) -> None:
    """Enforce each click that the network ignored, by flipping the logits of the regions around it.

    The flipped area is the click's connected component or its small cluster in the dendrogram. An
    area that also holds a click of the other kind is left alone.
    """
    labels, areas = graph.labels, graph.areas
    for sign, points, others in ((-1, hints.drop, hints.keep), (1, hints.keep, hints.drop)):
        owners, firsts = np.unique(values_at(labels, points), return_index=True)
        for owner, around in zip(owners, surroundings(labels, points[firsts]), strict=True):
            wrong = sign * logits < 0
            if wrong[around].mean() <= 0.5:
                continue
            candidates = [graph.distances[0, owner] < _CLUSTER_HEIGHT]
            if sign < 0:
                candidates.insert(0, _connected_regions(graph, wrong, owner))
            for candidate in candidates:
                if sign > 0:  # What is added must lie mostly in the box.
                    is_safe = (candidate * areas) @ inputs.inside[:, 0] > 0.8 * (candidate @ areas)
                else:  # What is removed must not be nearly the whole object.
                    is_safe = (wrong & ~candidate) @ areas > _MIN_REMAINING * (wrong @ areas)
                holds_click = candidate[around].mean() > _WELL_INSIDE
                if is_safe and holds_click and not candidate[values_at(labels, others)].any():
                    logits[candidate] = sign * MAX_LOGIT
                    break


def _connected_regions(graph: CutoutGraph, members: Array, start: int) -> Array:
    """Return a mask of the regions that are connected to region `start` through `members`."""
    own = np.arange(len(members))
    members, links = members | (own == start), np.zeros((len(own), len(own)), bool)
    first, slot = np.nonzero(graph.shares)
    links[first, graph.neighbours[first, slot]] = True
    _, components = scipy.sparse.csgraph.connected_components(
        links & np.outer(members, members), directed=False
    )
    reached: Array = components == components[start]
    return reached


def enforce_on_pixels(logits: Array, labels: Array, colours: Array, hints: Hints) -> None:
    """Enforce each click that is still ignored, by flipping similar nearby pixels in its region.

    A region that holds clicks of both kinds is divided among them. The logits are changed in place.
    """
    if not len(points := np.vstack([hints.keep, hints.drop])):
        return
    signs = np.repeat([1, -1], [len(hints.keep), len(hints.drop)])
    owners = values_at(labels, points)
    # The clicked pixel's own logit was overwritten, so its neighbours show whether it was followed.
    ignored = signs * values_at(scipy.ndimage.uniform_filter(np.sign(logits), 3), points) < 0
    contested = np.intersect1d(owners[signs > 0], owners[signs < 0])
    chosen = np.isin(owners, contested) | ignored
    if chosen.any():
        positions, nearest, distances = nearest_marks(
            labels, partial(values_at, colours.transpose(1, 2, 0)), points[chosen]
        )
        follows = (distances < 1) | np.isin(values_at(labels, positions), contested)
        logits[*positions[follows].T[::-1]] = MAX_LOGIT * signs[chosen][nearest[follows]]
