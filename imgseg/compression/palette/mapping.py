"""Applies a chosen palette to a picture, and refits the palette to the result.

`PaletteMapping` finds each colour's nearest entry, decides which colours must keep it, and runs
either kind of dither. `refit` then moves the entries by least squares.
"""

from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.histogram import NEARLY_OPAQUE, WeightedHistogram
from imgseg.compression.palette.ordered_dither import MIXED_ENTRIES, apply_pattern, mix_colours
from imgseg.compression.palette.perception import choose_tradeoff, perceptual
from imgseg.compression.palette.quantise import nearest_entries, pinned_colours
from imgseg.compression.palette.remap import RemapInput, palette_table, remap
from imgseg.io.png.chunks import bit_depth
from imgseg.labels.segments import look_up
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel, lesser, signed
from imgseg.runtime.threads import parallel_map, spans

# The eye averages dither away, so an error in a block's mean colour gets this extra weight.
BLOCK_MEAN_WEIGHT = 4.0
_SIDE = 4  # The side of a block, in pixels.
_BAND_ROWS = 64 * _SIDE
_JACOBI_STEPS = 10


class AnalysedPixels(NamedTuple):
    """A picture's pixels, with the texture around each and its colour's index in the histogram."""

    colours: Array  # RGB or RGBA.
    activity: Array
    histogram_rows: Array  # The row of each pixel's colour in the weighted histogram.


class PaletteMapping:
    """The nearest palette entry of each colour in a histogram, from which pixels can be remapped.

    `error` is the mean squared perceptual error of those entries, and `exact` says that it is zero.
    """

    def __init__(self, histogram: WeightedHistogram, palette: Array) -> None:
        self.palette, self._histogram = palette, histogram
        self._nearest = nearest_entries(histogram.colours, palette)
        differences = perceptual(histogram.colours) - perceptual(palette)[:, self._nearest]
        errors = np.square(differences).sum(axis=0)
        self.exact = not errors.any()
        # Colours that keep their nearest entry, whatever the dither and the loss.
        self._kept = (errors == 0) & histogram.backgrounds
        pinned = np.empty(0, np.intp) if self.exact else pinned_colours(histogram, len(palette))
        held = (palette[self._nearest[pinned], :3] == histogram.colours[pinned, :3]).all(axis=1)
        self._kept[pinned] = held
        # If a logo has all its flat colours, dither could only fray its edges.
        self._is_whole_logo = len(pinned) > 0 and held.all()
        if palette.shape[1] == 4:
            self._kept |= histogram.colours[:, 3] == 0
        # Entries that a refit may move.
        self.movable: Array = np.all(palette[:, 3:] >= NEARLY_OPAQUE, axis=1)
        self.movable[self._nearest[self._kept]] = False
        free = ~self._kept
        self.error = (
            0.0 if self.exact else float(np.average(errors[free], weights=histogram.counts[free]))
        )

    def nearest_and_kept(self, pixels: AnalysedPixels, dither: float | None) -> tuple[Array, Array]:
        """Return two H×W arrays: each pixel's nearest entry, and whether the pixel must keep it.

        Solid fills keep theirs unless the user gave a `dither`.
        """
        kept = self._kept | self._histogram.solid_fills if dither is None else self._kept
        return look_up(self._nearest, pixels.histogram_rows), look_up(kept, pixels.histogram_rows)

    def diffused(
        self, pixels: AnalysedPixels, loss: float, dither: float | None, effort: int
    ) -> Array:
        """Return H×W palette indices, chosen with error diffusion.

        `loss`, from 0 to 100, allows more error in return for indices that deflate better. `dither`
        is from 0 to 1, or None to suit the picture.
        """
        histogram, (nearest, kept) = self._histogram, self.nearest_and_kept(pixels, dither)
        dither = 0 if dither is None and self._is_whole_logo else dither
        if self.exact or (loss == 0 and dither == 0):
            return nearest
        tradeoff = choose_tradeoff(self.error, histogram.flat_share, loss, dither, effort)
        picture = RemapInput(pixels.colours, pixels.activity, nearest, kept)
        return remap(picture, self.palette, bit_depth(len(self.palette)), tradeoff)

    def ordered(self, pixels: AnalysedPixels, dither: float | None) -> Array:
        """Return H×W palette indices, chosen with ordered dither in Bayer's pattern."""
        shares = np.where(self._kept, 0, 1 if dither is None else dither)
        entries = palette_table(self.palette, MIXED_ENTRIES)
        mixes = mix_colours(self._histogram.colours, self._nearest, shares, entries)
        return apply_pattern(mixes, pixels.histogram_rows)


class _BlockTotals(NamedTuple):
    """Scratch space for the totals of one block of pixels."""

    counts: Array  # The number of pixels that use each entry.
    present: Array  # The entries whose count is not 0.
    error: Array  # The summed error in each channel.


def refit(palette: Array, movable: Array, pixels: Array, indices: Array, means: float) -> Array:
    """Return the palette with its `movable` entries fitted to the pixels that use them.

    Loss and dither give pixels other entries than their nearest, so the k-means centres are not the
    best colours for them. The new colours are a least-squares fit to the pixels and, with the
    weight `means`, to the means of 4×4 blocks. A weight of 0 gives the best PSNR.
    """
    size = len(palette)

    def equations(rows: slice) -> Array:
        sums = np.zeros((size, size + 3))
        block = _BlockTotals(
            np.zeros(size, np.int64), np.zeros(_SIDE * _SIDE, np.uint8), np.zeros(3)
        )
        picture = frozen(pixels[rows]), frozen(indices[rows]), frozen(palette)
        _add_equations(*picture, movable, means, block, sums)
        return sums

    sums = np.sum(parallel_map(equations, spans(len(indices), _BAND_ROWS)), axis=0)
    matrix, wanted = sums[:, :size], sums[:, size:].T
    moves, scale = np.zeros((3, size)), np.maximum(matrix.sum(axis=1), 1)
    # This is Jacobi's iteration, damped by the rows' sums so that it converges.
    for _ in range(_JACOBI_STEPS):
        moves += (wanted - np.einsum("ck,jk->cj", moves, matrix)) / scale
    moved = palette.copy()
    moved[:, :3] = np.rint(palette[:, :3] + moves.T).clip(0, 255)
    return moved


@kernel
def _add_equations(
    pixels: Array,
    indices: Array,
    palette: Array,
    movable: Array,
    means: float,
    block: _BlockTotals,
    sums: Array,
) -> None:
    """Accumulate the normal equations of the least-squares fit in `sums`.

    The first columns hold the matrix, and the last three the right-hand side for each channel.
    """
    (height, width), size = indices.shape, len(palette)
    (counts, present, block_error), weight = block, means / (_SIDE * _SIDE)
    for top in range(0, height, _SIDE):
        for left in range(0, width, _SIDE):
            found = 0
            for y in range(top, lesser(top + _SIDE, height)):
                for x in range(left, lesser(left + _SIDE, width)):
                    entry = indices[y, x]
                    if not movable[entry]:
                        continue
                    present[found] = entry
                    found += counts[entry] == 0
                    counts[entry] += 1
                    for channel in range(3):
                        error = signed(pixels[y, x, channel]) - signed(palette[entry, channel])
                        sums[entry, size + channel] += error
                        block_error[channel] += error
            for place in range(found):
                entry = present[place]
                sums[entry, entry] += counts[entry]
                for other in range(found):
                    sums[entry, present[other]] += weight * counts[entry] * counts[present[other]]
                for channel in range(3):
                    sums[entry, size + channel] += weight * counts[entry] * block_error[channel]
            for place in range(found):
                counts[present[place]] = 0
            block_error[0] = block_error[1] = block_error[2] = 0
