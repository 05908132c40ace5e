"""How far a reconstruction lies from its original."""

import math
import sys
from typing import NamedTuple

import numpy as np

from imgseg.core.image import Image
from imgseg.features.value_range import display_range
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel
from imgseg.runtime.threads import parallel_map, row_bands

# Lanes of whole pixels keep the loop contiguous, so it vectorises for any channel count.
_LANE_PIXELS = 64


class Fidelity(NamedTuple):
    psnr: float  # In dB, over the bands other than alpha. Infinite if they are equal.
    largest_error: float  # In sample units, over every channel.


def fidelity(image: Image, reconstruction: Array, peak: float | None = None) -> Fidelity:
    """Compare over the valid pixels. `peak` defaults to the distance from black to white."""
    samples, valid = image.samples, image.valid
    other = frozen(reconstruction, samples.dtype).reshape(samples.shape)
    if peak is None:
        black, white = display_range(image)
        peak = min(white - black, sys.float_info.max)
    # Errors are squared in units near the peak, or those of float64 could overflow or vanish.
    scale = 2.0 ** -max(math.frexp(peak)[1], sys.float_info.min_exp)

    def measure(rows: slice) -> Array:
        ours, theirs = samples[rows], other[rows]
        if valid is not None:
            ours, theirs = frozen(ours[valid[rows]]), frozen(theirs[valid[rows]])
        squares, largest = np.zeros((2, _LANE_PIXELS * image.channels))
        _add_errors(ours.reshape(-1), theirs.reshape(-1), scale, squares, largest)
        in_bands = squares.reshape(_LANE_PIXELS, -1)[:, : image.bands]
        return np.array([in_bands.sum(), ours.size, largest.max()])

    squares, sizes, largest = np.array(parallel_map(measure, row_bands(samples.shape))).T
    count = sizes.sum() * image.bands / image.channels
    psnr = peak_signal_to_noise(peak * scale, squares.sum(), count)
    return Fidelity(psnr, float(largest.max()))


def finite(value: float) -> float | None:
    """As JSON has it."""
    return value if math.isfinite(value) else None


def peak_signal_to_noise(peak: float, squared_error: float, samples: float) -> float:
    if not squared_error:
        return math.inf
    return 20 * math.log10(peak) - 10 * (math.log10(squared_error) - math.log10(samples))


@kernel
def _add_errors(ours: Array, theirs: Array, scale: float, squares: Array, largest: Array) -> None:
    """Deal the samples out to lanes, and keep each lane's sum of squared errors and its largest."""
    lanes = len(squares)
    for start in range(0, len(ours), lanes):
        first, second = ours[start : start + lanes], theirs[start : start + lanes]
        for lane in range(len(first)):
            error = abs(np.float64(first[lane]) - np.float64(second[lane]))
            squares[lane] += (error * scale) ** 2
            largest[lane] = greater(largest[lane], error)
