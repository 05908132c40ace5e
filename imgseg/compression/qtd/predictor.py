"""Predicts a sample, and the size of that prediction's error, from decoded neighbours.

Both are weighted sums in integers. The encoder fits the weights, and each tile stores its own.
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed

TAPS, CLUES = 16, 10  # Terms of the value, and of the expected error.
CLASSES = 4  # Quiet, or busy with no direction, along rows or along columns.
WEIGHT_BITS = 6
MARGIN = 2  # Rows above a tile, and columns on either side.


class Plane(NamedTuple):
    """A tile with its margin. Flat, with the channels of a pixel together."""

    values: Array  # Decoded samples.
    residuals: Array  # Each less its prediction.
    stride: int  # From one row to the next.
    channels: int


def default_weights(channels: int) -> Array:
    """channels × CLASSES × (TAPS + CLUES), in 64ths. Tiles store their differences from these."""
    weights = np.zeros((channels, CLASSES, TAPS + CLUES), np.int32)
    weights[..., :3] = 40, -16, 8
    weights[1:, :, 8:12] = 48, -30, 12, -6
    weights[..., TAPS:] = 12, 12, 4, 4, 4, 4, 0, 1, 0, 8
    return weights


@kernel(inline=True)
def _around(array: Array, at: int, plane: Plane) -> tuple[int, int, int, int]:
    """West, north, north-west and north-east."""
    above = at - plane.stride
    return (
        signed(array[np.uint64(at - plane.channels)]),
        signed(array[np.uint64(above)]),
        signed(array[np.uint64(above - plane.channels)]),
        signed(array[np.uint64(above + plane.channels)]),
    )


@kernel(inline=True)
def gather(plane: Plane, pixel: int, channel: int, step: int) -> tuple[int, int, tuple[int, ...]]:
    """The sample to the north, the class, and the terms. `step` is the quantiser's."""
    values, residuals, stride, channels = plane
    at = pixel + channel
    w, n, nw, ne = _around(values, at, plane)
    ww, nn = values[np.uint64(at - 2 * channels)], values[np.uint64(at - 2 * stride)]
    rw, rn, rnw, rne = _around(residuals, at, plane)
    rww, rnn = residuals[np.uint64(at - 2 * channels)], residuals[np.uint64(at - 2 * stride)]
    # The two channels before this one, going round. Only earlier ones are known at this pixel.
    first = at - 1 if channel > 0 else pixel + channels - 1
    second = first - 1 if first > pixel else pixel + channels - 1
    w1, n1, nw1, ne1 = _around(values, first, plane)
    w2, n2, nw2, _ = _around(values, second, plane)
    here1 = (values[np.uint64(first)] - n1) * (channel > 0)
    here2 = (values[np.uint64(second)] - n2) * (channel > 1)
    across, down = abs(w - ww) + abs(n - nw) + abs(n - ne), abs(w - nw) + abs(n - nn)
    busy = across + down > 2 * step + 12
    kind = busy * (1 + (down > 2 * across) + 2 * (across > 4 * down))
    nne = values[np.uint64(at - 2 * stride + channels)]
    r1 = residuals[np.uint64(first)] * (channel > 0)
    r2 = residuals[np.uint64(second)] * (channel > 1)
    own = (w - n, nw - n, ne - n, ww - w, nn - n, nne - ne, rw, rn)
    others = (here1, w1 - n1, nw1 - n1, ne1 - n1, here2, w2 - n2, nw2 - n2, r1)
    misses = (abs(rw), abs(rn), abs(rnw), abs(rne), abs(rww) + abs(rnn), abs(r1), abs(r2))
    slopes = (across + down, abs(here1) + abs(w1 - n1) + abs(ne1 - n1), step)
    return n, kind, own + others + misses + slopes
