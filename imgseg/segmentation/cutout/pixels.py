"""From the regions' odds to each pixel's, by a perceptron that weighs its colour and its place."""

import numpy as np
import scipy

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel
from imgseg.segmentation.cutout.colours import colour_bins, colour_odds
from imgseg.segmentation.cutout.network import Weights, dense
from imgseg.segmentation.merging.opponent import mix_opponent

SUREST = 7.0  # Odds are clipped here, so that a pixel can still overrule its region.
_VOTING_RADII = (3, 8, 22)
_VOTERS = 20  # In each disc.
_LEAST_GAP = np.float32(0.04**2)  # Closer colours, by the square of their distance, count as equal.


def opponent_colours(pixels: Array) -> Array:
    """3×H×W, from H×W×3 bytes."""
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1))
    return mix_opponent(planes * np.float32(1 / 255) - np.float32(0.5))


def pixel_odds(weights: Weights, colours: Array, odds: Array) -> Array:
    """H×W log odds, from those of each pixel's region."""
    inputs = pixel_inputs(colours, odds)
    change = overrule(weights, inputs.reshape(len(inputs), -1).T).reshape(odds.shape)
    refined: Array = odds + change
    return refined


def overrule(weights: Weights, rows: Array) -> Array:
    """What to add to the odds of the pixels with these inputs. It takes torch's tensors too."""
    hidden = dense(weights, "pixel_hidden", rows).clip(min=0)
    change: Array = dense(weights, "pixel_logits", hidden)[:, 0]
    return change


def pixel_inputs(colours: Array, odds: Array) -> Array:
    """V×H×W: how the estimate stands around each pixel, and among those of its colour."""
    chances = (1 + np.tanh(odds / 2)) / 2
    sides = 2 * chances - 1
    votes = [_vote(colours, sides, radius) for radius in _VOTING_RADII]
    by_colour = [colour_odds(bins, chances) / 3 for bins in colour_bins(colours)[1:]]
    near = _blurred(sides, 3)
    around = _blurred(near, 7)
    spread = np.sum([(plane - _blurred(plane, 5)) ** 2 for plane in colours], axis=0)
    return np.stack(
        [
            odds / SUREST,
            sides,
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


def spiral(count: int, radius: float) -> Array:
    """count×2 whole offsets that cover a disc evenly, as a sunflower's seeds do."""
    turns = np.arange(count) + 0.5
    points = radius * np.sqrt(turns / count) * np.exp(1j * turns * np.pi * (3 - 5**0.5))
    return np.rint([points.real, points.imag]).T.astype(np.intp, order="C")


def _blurred(plane: Array, side: int) -> Array:
    blurred: Array = scipy.ndimage.uniform_filter(plane, side)
    return blurred


def _vote(colours: Array, sides: Array, radius: int) -> Array:
    """The mean of `sides` over a disc, in which pixels count by their likeness to its centre."""
    padded = np.pad(np.vstack([colours, sides[np.newaxis]]), ((0,), (radius,), (radius,)), "edge")
    half = spiral(_VOTERS // 2, radius)
    sums, totals = np.zeros((2, *sides.shape), np.float32)
    _count_votes(padded, radius, np.vstack([half, -half]), sums, totals)
    votes: Array = sums / totals
    return votes


@kernel(fastmath=True)
def _count_votes(padded: Array, margin: int, offsets: Array, sums: Array, totals: Array) -> None:
    """Add up the weighted fourth plane, and the weights. The first three planes are the colours."""
    for y in range(len(sums)):
        light, red = padded[0, y + margin][margin:], padded[1, y + margin][margin:]
        yellow, row_sums, row_totals = padded[2, y + margin][margin:], sums[y], totals[y]
        for offset in range(len(offsets)):
            v, u = y + margin + offsets[offset, 0], margin + offsets[offset, 1]
            lights, reds = padded[0, v][u:], padded[1, v][u:]
            yellows, sides = padded[2, v][u:], padded[3, v][u:]
            for x in range(len(row_sums)):
                a, b, c = lights[x] - light[x], reds[x] - red[x], yellows[x] - yellow[x]
                gap = a * a + b * b + c * c + _LEAST_GAP
                weight = np.float32(1) / (gap * gap)
                row_sums[x] += weight * sides[x]
                row_totals[x] += weight
