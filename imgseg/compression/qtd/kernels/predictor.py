"""Predicts a sample, and the size of that prediction's error, from decoded neighbours.

This is the short predictor of graphics. Both are weighted sums in integers.
"""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed

TAPS, CLUES = 9, 6  # Terms of the value, and of the expected error.
WEIGHT_BITS = 6
MARGIN = 2  # Rows above a tile, and columns on either side.

# Columns of the table of turns, which has a row for each channel in the order of coding.
CHANNEL, PREVIOUS, BEFORE_THAT, ERROR, NODATA, RECIPROCAL = range(6)
RECIPROCAL_BITS = 36  # Enough for multiplying to divide any 18-bit number exactly.
_BAND_OF_SMALL = np.array([((size + 1) ** 3).bit_length() - 1 for size in range(1024)], np.uint8)


class Plane(NamedTuple):
    """A tile with its margin, as flat uint16 with the channels of a pixel together."""

    values: Array  # Decoded samples.
    misses: Array  # How far each lies from its prediction.
    stride: int  # From one row to the next.
    channels: Sized


def table_of_turns(order: list[int], errors: list[int], nodata: list[int]) -> Array:
    """`errors` and `nodata` (−1 for none) go by turn, as `order` does."""
    reciprocals = [(1 << RECIPROCAL_BITS) // (2 * error + 1) + 1 for error in errors]
    return np.column_stack(
        [order, np.roll(order, 1), np.roll(order, 2), errors, nodata, reciprocals]
    )


def default_weights(channels: int) -> Array:
    """By turn, TAPS and then CLUES, in 64ths. Tiles store their differences from these."""
    weights = np.zeros((channels, TAPS + CLUES), np.int32)
    weights[:, :3] = 40, -16, 12
    weights[1:, 3:7] = 56, -35, 14, -10
    weights[:, TAPS:] = 11, 8, 5, 7, 4, 16
    return weights


@kernel(inline=True)
def band_of(size: int) -> int:
    """Where an expected error falls, of three bands an octave."""
    octaves = 0
    while size >= len(_BAND_OF_SMALL):
        octaves, size = octaves + 1, size >> 1
    return signed(_BAND_OF_SMALL[np.uint64(size)]) + 3 * octaves


@kernel(inline=True)
def read_at(array: Array, at: int) -> int:
    """An element as a signed number, with no test for a negative index."""
    return signed(array[np.uint64(at)])


@kernel(inline=True)
def gather(plane: Plane, pixel: int, turn: int, row: Array) -> tuple[int, tuple[int, ...]]:
    """The sample to the north, and the terms. `row` is this turn's, from the table."""
    values, misses, up, left = plane.values, plane.misses, plane.stride, len(plane.channels)
    at, first, second = pixel + row[CHANNEL], pixel + row[PREVIOUS], pixel + row[BEFORE_THAT]
    north, north1, north2 = (
        read_at(values, at - up),
        read_at(values, first - up),
        read_at(values, second - up),
    )
    west = read_at(values, at - left) - north
    north_west = read_at(values, at - up - left) - north
    north_east = read_at(values, at - up + left) - north
    # Where no earlier channel is known at this pixel, look two pixels back instead.
    here1 = read_at(values, first) - north1 if turn > 0 else read_at(values, at - 2 * left) - north
    here2 = read_at(values, second) - north2 if turn > 1 else read_at(values, at - 2 * up) - north
    return north, (
        west,
        north_west,
        north_east,
        here1,
        read_at(values, first - left) - north1,
        read_at(values, first - up - left) - north1,
        read_at(values, first - up + left) - north1,
        here2,
        read_at(values, second - left) - north2,
        read_at(misses, at - left),
        read_at(misses, at - up),
        read_at(misses, at - up + left),
        read_at(misses, first),  # Still 0 in the first turn.
        abs(west - north_west) + abs(north_west) + abs(north_east),
        2 * row[ERROR] + 1,
    )
