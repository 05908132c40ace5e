"""A tile's planes, coded one after another with the long predictor."""

from collections.abc import Sequence

import numpy as np

from imgseg.compression.qtd.fitting import fit_weights
from imgseg.compression.qtd.kernels import planes
from imgseg.compression.qtd.kernels.planes import BLOCK, MARGIN, WEIGHT_BITS, Learnt, Plane
from imgseg.compression.qtd.kernels.range_coder import Coder, code_low_bits
from imgseg.compression.qtd.neighbours import MAX_REFERENCES, Grid, Weights
from imgseg.compression.qtd.stream import FIRST_CLASS_MODEL, Family, put, take, take_field
from imgseg.runtime.arrays import Array

_VALUE_BITS = 31  # Bits of a rung below its highest 31 are stored as they are.
_LEARNERS = 4  # Later channels share what the fourth has learnt.


class Planes:
    """The planes so far, which later ones refer to, and what has been learnt from them."""

    def __init__(self, coder: Coder, frames: int, height: int, width: int, channels: int) -> None:
        self._coder, self._grid, self._channels = coder, Grid(height, width), channels
        shape = (frames * channels + 1, height + 2 * MARGIN, self._grid.stride)
        self._values, self._misses = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
        self._learnt = [
            Learnt(np.zeros(planes.LOGITS, np.int32), np.zeros(planes.BANDS, np.int32))
            for _ in range(min(channels, _LEARNERS))
        ]

    def write(self, plane: int, rungs: Array, top: int, present: Array) -> None:
        if not top:
            return
        coder, low = self._coder, _low_bits(top)
        self._values[plane + 1] = np.pad((rungs >> low).astype(np.int32), MARGIN, "edge")
        weights = fit_weights(self._values, self._misses, plane, present, self._candidates(plane))
        self._values[plane + 1, :MARGIN] = self._misses[plane + 1] = 0  # As the decoder has them.
        references, count = weights.references, len(weights.taps)
        put(coder, Family.FIELD, [len(references), *references, count, weights.precision])
        put(coder, Family.TAP, weights.taps)
        put(coder, Family.CLUE, weights.clues)
        self._code(plane, top >> low, present, weights)
        if low:
            code_low_bits(coder, low, rungs[present].view(np.int64))

    def read(self, plane: int, top: int, present: Array) -> Array:
        coder, grid, low = self._coder, self._grid, _low_bits(top)
        if top:
            references = [
                take_field(coder, 1, plane) for _ in range(take_field(coder, 0, MAX_REFERENCES))
            ]
            count = take_field(coder, 1, planes.MAX_CLASSES)
            precision = take_field(coder, 0, WEIGHT_BITS)
            taps = take(coder, Family.TAP, count * len(grid.taps(references))).reshape(count, -1)
            clues = take(coder, Family.CLUE, count * (len(grid.clues(references)) + 1))
            classes = np.zeros((-(-grid.height // BLOCK), -(-grid.width // BLOCK)), np.uint8)
            weights = Weights(references, precision, taps, clues.reshape(count, -1), classes)
            self._code(plane, top >> low, present, weights)
        rungs = self._values[plane + 1, MARGIN:-MARGIN, MARGIN:-MARGIN]
        if low:
            rest = np.zeros(np.count_nonzero(present), np.int64)
            code_low_bits(coder, low, rest)
            rungs = rungs.astype(np.uint64) << low
            rungs[present] |= rest.view(np.uint64)
        return rungs

    def _candidates(self, plane: int) -> Sequence[int]:
        """Earlier channels of this frame and their like in the frame before, as planes back."""
        channels = self._channels
        by_turn = (channels, 2 * channels), (1, channels, channels + 1), (1, 2, channels)
        return [back for back in by_turn[min(plane % channels, 2)] if back <= plane]

    def _code(self, plane: int, top: int, present: Array, weights: Weights) -> None:
        grid, backs = self._grid, [*weights.references] * 2 or [0, 0]  # A lone one serves twice.
        planes.code_classes(self._coder, FIRST_CLASS_MODEL, len(weights.taps), weights.classes)
        place = Plane(
            self._values.reshape(-1),
            self._misses.reshape(-1),
            grid.start(plane),
            grid.stride,
            top,
            present,
            (-backs[0] * grid.size, -backs[1] * grid.size),
            len(weights.references),
        )
        learnt = self._learnt[min(plane % self._channels, _LEARNERS - 1)]
        planes.code_plane(self._coder, place, grid.predictor(weights), learnt)


def _low_bits(top: int) -> int:
    return max(top.bit_length() - _VALUE_BITS, 0)
