"""Which neighbours the long predictor weighs, and where a tile's planes lie in memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgseg.compression.qtd.kernels.planes import MARGIN, WEIGHT_BITS, Predictor
from imgseg.runtime.arrays import Array

MAX_REFERENCES = 3


def _within(reach: int) -> list[tuple[int, int]]:
    """In reading order, the (down, across) whose squared distance is at most `reach`."""
    near = range(-MARGIN, MARGIN + 1)
    return [(y, x) for y in near for x in near if y * y + x * x <= reach]


def _before(reach: int) -> list[tuple[int, int]]:
    """Those to the west, nearest first, and then those in the rows above."""
    return [(y, x) for y, x in _within(reach)[::-1] if y == 0 > x] + [
        (y, x) for y, x in _within(reach) if y < 0
    ]


# Rows of (plane, down, across). Plane 0 is the one being coded, and the others its references.
# A tap counts from its plane's base, which is north or the centre.
_BASES = (-1, 0), (0, 0), (0, 0), (0, 0)
_TAPS = _before(10), _within(4), _within(2), _within(2)
_CLUES = _before(5), _within(2), _within(1), _within(1)
_TAP_TABLE = np.array([(n, *at) for n, each in enumerate(_TAPS) for at in each if at != _BASES[n]])
_BASE_TABLE = np.array([(n, *_BASES[n]) for n in _TAP_TABLE[:, 0]])
_CLUE_TABLE = np.array([(n, *at) for n, each in enumerate(_CLUES) for at in each])


class Weights(NamedTuple):
    """A plane's predictor, as it is stored."""

    references: Sequence[int]  # How many planes back each is.
    precision: int  # The bits after the taps' binary point. The clues have 6.
    taps: Array  # A row for each class.
    clues: Array  # Likewise, with a constant at the end.
    classes: Array


class Grid(NamedTuple):
    height: int
    width: int

    @property
    def stride(self) -> int:
        return self.width + 2 * MARGIN

    @property
    def size(self) -> int:
        return (self.height + 2 * MARGIN) * self.stride

    def start(self, plane: int) -> int:
        """The first pixel. A plane of zeros comes before plane 0."""
        return (plane + 1) * self.size + MARGIN * self.stride + MARGIN

    def taps(self, references: Sequence[int]) -> Array:
        """For each tap, the offsets of its value and its base."""
        return np.column_stack(
            [self._offsets(table, references) for table in (_TAP_TABLE, _BASE_TABLE)]
        )

    def clues(self, references: Sequence[int]) -> Array:
        return self._offsets(_CLUE_TABLE, references)

    def predictor(self, stored: Weights) -> Predictor:
        """With each base as one more tap, so that the kernel need not take differences."""
        terms, taps = self.taps(stored.references), stored.taps << WEIGHT_BITS - stored.precision
        groups = np.flatnonzero(np.diff(_TAP_TABLE[: len(terms), 0], prepend=-1))
        bases = -np.add.reduceat(taps, groups, axis=1)
        bases[:, 0] += 1 << WEIGHT_BITS
        weights = np.hstack([taps, bases, stored.clues << WEIGHT_BITS - 6])
        offsets = np.r_[terms[:, 0], terms[groups, 1]]
        clues = self.clues(stored.references)
        return Predictor(offsets, clues, weights.astype(np.int16), stored.classes)

    def _offsets(self, table: Array, references: Sequence[int]) -> Array:
        plane, down, across = table[table[:, 0] <= len(references)].T
        offsets: Array = down * self.stride + across - np.array([0, *references])[plane] * self.size
        return offsets
