"""What a method must know of the whole picture: its value range, its colours, or a sample."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from imgseg.batch.scenes import Scene
from imgseg.batch.tiled.grid import Tiles
from imgseg.core.image import Image
from imgseg.core.window import Window
from imgseg.features.histogram import distinct_colours
from imgseg.features.selection import with_bands
from imgseg.features.value_range import (
    QUANTILES,
    ValueRange,
    count_levels,
    display_range,
    range_of_quantiles,
)
from imgseg.runtime.arrays import Array, frozen, spread_evenly
from imgseg.runtime.threads import row_bands


def blank_of(scene: Scene) -> Image:
    """Return a picture of one pixel, which has the scene's bands and sample type."""
    return with_bands(scene.blank, scene.bands)


def as_column(like: Image, samples: Array) -> Image:
    """Turn n×C valid samples into an image that is one pixel wide, with the bands of `like`."""
    return replace(like, pixels=samples[:, np.newaxis], mask=None, nodata=None)


# The value range.


def measure_range(tiles: Tiles, scene: Scene) -> ValueRange:
    """Return exactly what `value_range` gives for the whole picture.

    Its quantiles are found by radix selection: each pass counts the next 16 bits of the samples
    that agree with a quantile so far. That is one pass up to 16 bits, and two for float32.
    """
    like = blank_of(scene)
    dtype = like.samples.dtype
    bits = min(8 * dtype.itemsize, 16)
    # For each channel, these are the leading bits of the samples on both sides of each quantile.
    prefixes = np.zeros((like.channels, 2 * len(QUANTILES)), np.uint64)
    ranks = None
    for shift in range(8 * dtype.itemsize - bits, -1, -bits):
        wanted = [np.unique(each).tolist() for each in prefixes]
        counts = np.zeros((like.channels, max(map(len, wanted)), 1 << bits), np.int64)
        count = partial(_count_digits, scene, wanted, shift, bits)
        tiles.stream("surveyed", count, partial(_add_counts, counts))
        if ranks is None:
            if not counts.any():
                return ValueRange(0.0, 0.0, 0.0)
            exact = QUANTILES * (counts[0].sum() - 1)
            ranks = np.tile(np.append(np.floor(exact), np.ceil(exact)), (like.channels, 1))
        for place in np.ndindex(prefixes.shape):
            prefix = int(prefixes[place])
            totals = counts[place[0], wanted[place[0]].index(prefix)].cumsum()
            digit = int(np.searchsorted(totals, ranks[place], "right"))
            ranks[place] -= totals[digit - 1] if digit else 0
            prefixes[place] = prefix << bits | digit
    below, above = np.hsplit(_from_keys(prefixes, dtype).astype(float), 2)
    return range_of_quantiles(below + (above - below) * (exact % 1), like.bands)


def measure_peak(tiles: Tiles, scene: Scene, measured: ValueRange | None = None) -> float:
    """Return the peak value of PSNR. It needs the value range, unless the samples have 8 bits."""
    like = blank_of(scene)
    if measured is None and like.dtype != np.uint8:
        measured = measure_range(tiles, scene)
    return float(np.ptp(display_range(like, measured)))


def _add_counts(counts: Array, index: int, part: Array | int) -> None:
    counts += part


def _count_digits(
    scene: Scene, prefixes: Sequence[Sequence[int]], shift: int, bits: int, window: Window
) -> Array | int:
    """For each channel and each of its prefixes, count the next digit of a tile's sort keys."""
    if (image := scene.image(window)) is None:
        return 0
    keys, valid = _sort_keys(image.samples), image.valid
    counts = np.zeros((image.channels, max(map(len, prefixes)), 1 << bits), np.int64)
    if 8 * keys.itemsize == bits:
        for rows in row_bands(keys.shape):
            count_levels(frozen(keys[rows]), None if valid is None else valid[rows], counts[:, 0])
        return counts
    for channel, wanted in enumerate(prefixes):
        leading = (keys[..., channel].ravel() if valid is None else keys[valid, channel]) >> shift
        for row, prefix in enumerate(wanted):
            digits = leading[leading >> bits == prefix].astype(np.uint16)
            counts[channel, row] = np.bincount(digits, minlength=1 << bits)
    return counts


def _sort_keys(samples: Array) -> Array:
    """Map samples to unsigned integers that sort in the same order."""
    keys, sign = samples.view(f"u{samples.itemsize}"), 1 << 8 * samples.itemsize - 1
    if samples.dtype.kind == "f":
        return np.where(keys >= sign, ~keys, keys | sign)
    return keys ^ sign if samples.dtype.kind == "i" else keys


def _from_keys(keys: Array, dtype: np.dtype) -> Array:
    keys, sign = keys.astype(f"u{dtype.itemsize}"), 1 << 8 * dtype.itemsize - 1
    if dtype.kind == "f":
        return np.where(keys >= sign, keys ^ sign, ~keys).view(dtype)
    return (keys ^ sign if dtype.kind == "i" else keys).view(dtype)


# The histogram of 8-bit colours.


def count_colours(tiles: Tiles, scene: Scene) -> Array | None:
    """Count the pixels of each packed colour, or return None if the colours cannot be packed.

    They can if there are up to three bands of 8 bits, and no pixel is translucent.
    """
    like = blank_of(scene)
    if like.samples.dtype != np.uint8 or like.bands > 3:
        return None
    counts, translucent = np.zeros(256**like.bands, np.int64), []

    def receive(index: int, part: tuple[Array, Array] | None) -> None:
        if part is None:
            translucent.append(index)
        else:
            np.add.at(counts, part[0], part[1].astype(np.int64))

    tiles.stream("counted", partial(_count_tile_colours, scene), receive)
    return None if translucent else counts


def _count_tile_colours(scene: Scene, window: Window) -> tuple[Array, Array] | None:
    if (image := scene.image(window)) is None:
        return np.empty(0, np.int32), np.empty(0, np.int32)
    pixels = image.samples if image.valid is None else image.samples[image.valid][:, np.newaxis]
    if image.alpha and (pixels[..., -1] != 255).any():
        return None
    colours, counts, _ = distinct_colours(pixels[..., : image.bands])
    return _pack_colours(colours), counts.astype(np.int32)


def _pack_colours(bands: Array) -> Array:
    """Pack the last axis of up to three bytes into an integer, with the first band lowest."""
    packed = bands[..., -1].astype(np.int32)
    for band in reversed(range(bands.shape[-1] - 1)):
        packed <<= 8
        packed |= bands[..., band]
    return packed


# Samples.


class PixelSample(NamedTuple):
    """Valid pixels from all over a picture."""

    samples: Array  # n×C.
    y: Array
    x: Array


def draw_sample(tiles: Tiles, scene: Scene, count: int) -> PixelSample:
    """Return the pixels that `spread_evenly` picks among the valid ones of the whole picture.

    The first pass supposes that all pixels are valid. If they are not, it has counted the valid
    ones in each row of each tile, and a second pass picks among those.
    """
    widths = [each.width for each in tiles.windows[: tiles.shape[1]]]
    supposed = np.tile(np.array(widths, np.int16), (scene.whole.height, 1))
    sample, found = _sample_among(tiles, scene, count, supposed)
    return (
        sample if np.array_equal(found, supposed) else _sample_among(tiles, scene, count, found)[0]
    )


def _sample_among(
    tiles: Tiles, scene: Scene, count: int, valid: Array
) -> tuple[PixelSample, Array]:
    """Draw a sample, given the number of valid pixels for each row and each column of tiles.

    Returns the true numbers too. The sample is only right if they are the given ones.
    """
    ends, like = valid.cumsum(dtype=np.int64), blank_of(scene)
    ranks = spread_evenly(int(ends[-1]), count)
    cells = ends.searchsorted(ranks, "right")
    ranks -= ends[cells] - valid.flat[cells]
    y, column = np.divmod(cells, tiles.shape[1])
    owners = y // tiles.side * tiles.shape[1] + column
    order = owners.argsort(kind="stable")
    chosen = np.split(order, np.searchsorted(owners[order], range(1, len(tiles.windows))))
    samples, x = np.zeros((len(y), like.channels), like.samples.dtype), np.zeros_like(y)
    found = np.zeros_like(valid)

    def receive(index: int, part: tuple[Array, Array, Array] | None) -> None:
        if part:
            rows, column = tiles.windows[index].slices[0], index % tiles.shape[1]
            samples[chosen[index]], x[chosen[index]], found[rows, column] = part

    tiles.stream("sampled", partial(_pick, scene), receive, ((y[at], ranks[at]) for at in chosen))
    return PixelSample(samples, y, x), found


def _pick(
    scene: Scene, window: Window, places: tuple[Array, Array]
) -> tuple[Array, Array, Array] | None:
    """Pick pixels by their row, and by their rank among the tile's valid pixels in that row.

    Returns their samples and their columns, and the number of valid pixels in each row.
    """
    if (image := scene.image(window)) is None:
        return None
    y, x, counts = places[0] - window.y0, places[1], np.full(window.height, window.width)
    if image.valid is not None:
        counts = np.count_nonzero(image.valid, axis=1)
        ranks = (counts.cumsum() - counts)[y] + x
        x = np.flatnonzero(image.valid).take(ranks, mode="clip") % window.width
    return image.samples[y, x], x + window.x0, counts


class Reduction(NamedTuple):
    """A reduction of a picture to every `step`th row and column, which can be done tile by tile."""

    step: int

    @classmethod
    def to_fit(cls, whole: Window, side: int) -> "Reduction":
        return cls(-(-max(whole.width, whole.height) // side))

    def of(self, window: Window, array: Array) -> Array:
        """Return the kept pixels of a tile."""
        return array[
            -window.y0 % self.step :: self.step, -window.x0 % self.step :: self.step
        ].copy()

    def place(self, window: Window) -> Window:
        """Return the place of a tile in the reduced picture."""
        return Window(*(-(-corner // self.step) for corner in window))


def reduce_scene(tiles: Tiles, scene: Scene, reduction: Reduction) -> Image:
    """Return a reduced copy of the picture, which is small enough to hold in memory."""
    like, size = blank_of(scene), reduction.place(scene.whole)
    samples = np.zeros((size.height, size.width, like.channels), like.samples.dtype)
    valid = np.zeros(samples.shape[:2], bool)

    def receive(index: int, part: tuple[Array, Array | bool] | None) -> None:
        if part:
            place = reduction.place(tiles.windows[index]).slices
            samples[place], valid[place] = part

    tiles.stream("reduced", partial(_reduce_tile, scene, reduction), receive)
    return replace(like, pixels=samples, mask=None).within(valid)


def _reduce_tile(
    scene: Scene, reduction: Reduction, window: Window
) -> tuple[Array, Array | bool] | None:
    if (image := scene.image(window)) is None:
        return None
    valid = True if image.valid is None else reduction.of(window, image.valid)
    return reduction.of(window, image.samples), valid
