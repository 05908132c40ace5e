"""The peak signal-to-noise ratio (PSNR) and the largest error of a reconstructed image.

One kernel measures both in a single pass, without the float copies of the image that NumPy would
make.
"""

import math
import sys
from typing import NamedTuple

import numpy as np

from imgseg.core.image import Image
from imgseg.features.value_range import display_range
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel
from imgseg.runtime.threads import parallel_map, row_bands

# Errors are summed in separate lanes for this many pixels. That keeps the loop contiguous, so it
# vectorises for any number of channels.
_LANE_PIXELS = 64


class Fidelity(NamedTuple):
    """How far a reconstruction is from its original."""

    psnr: float  # In dB, without alpha. It is infinite if there is no error.
    largest_error: float  # In sample units, over every channel.


def fidelity(image: Image, reconstruction: Array, peak: float | None = None) -> Fidelity:
    """Measure the PSNR and the largest error of a reconstruction, over the image's valid pixels.

    The PSNR's `peak` defaults to the difference between the image's black and its white.
    """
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


def finite_or_none(value: float) -> float | None:
    """Return `value`, or None if it is infinite or NaN, which JSON cannot hold."""
    return value if math.isfinite(value) else None


def peak_signal_to_noise(peak: float, squared_error: float, samples: float) -> float:
    """Return the PSNR in dB, given the sum of the squared errors and the number of samples."""
    if not squared_error:
        return math.inf
    return 20 * math.log10(peak) - 10 * (math.log10(squared_error) - math.log10(samples))


@kernel
def _add_errors(ours: Array, theirs: Array, scale: float, squares: Array, largest: Array) -> None:
    """Accumulate the squared errors and the largest error between two flat arrays of samples.

    Sample i goes to element i modulo the length of `squares` and `largest`, so that the loop
    vectorises. Errors are multiplied by `scale` before they are squared.
    """
    lanes = len(squares)
    for start in range(0, len(ours), lanes):
        first, second = ours[start : start + lanes], theirs[start : start + lanes]
        for lane in range(len(first)):
            error = abs(np.float64(first[lane]) - np.float64(second[lane]))
            squares[lane] += (error * scale) ** 2
            largest[lane] = greater(largest[lane], error)
