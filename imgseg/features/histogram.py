"""Colour histograms: the exact one of an image's distinct colours, and coarse ones of regions.

A photo has several times fewer colours than pixels, so whatever depends on colour alone works on
the exact histogram. It is built in linear time, whereas `np.unique` would sort the pixels, and its
order never depends on the number of threads. The coarse histograms are the colour models with which
markers and `cutout` compare regions.
"""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel, unrolled
from imgseg.runtime.threads import BAND_PIXELS, spans

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio.


class Histogram(NamedTuple):
    """An image's distinct colours, the number of pixels of each, and each pixel's colour index."""

    colours: Array  # n×C, in the samples' own type.
    counts: Array  # n
    rows: Array  # H×W int32: each pixel's row in `colours`, or −1 where it is left out.


class _ColourHashTable(NamedTuple):
    """An open-addressing hash table that counts colours."""

    slots: Array  # For each slot, a row of `keys`, or −1 if it is empty.
    keys: Array  # The bytes of each colour, padded to whole words.
    counts: Array


def distinct_colours(samples: Array, valid: Array | None = None) -> Histogram:
    """Count the distinct colours of H×W×C `samples` of any type, where `valid` is true."""
    pixels = frozen(samples).reshape(-1, samples.shape[2])
    index = np.empty(len(pixels), np.int32)
    small = samples.dtype == np.uint8 and samples.shape[2] <= 3 and valid is None
    colours, counts = _by_bitmap(pixels, index) if small else _by_hashing(pixels, valid, index)
    return Histogram(colours, counts, index.reshape(samples.shape[:2]))


def _by_bitmap(pixels: Array, index: Array) -> tuple[Array, Array]:
    """Count colours of up to three bytes, using a bitmap with one bit for each possible colour.

    The bitmap fits in the processor's cache. A colour's index, which is written to `index` for each
    pixel, is the number of set bits before its own. Returns the colours and their counts.
    """
    channels = pixels.shape[1]
    present = np.zeros(256**channels // 64, np.uint64)
    parts = spans(len(pixels), BAND_PIXELS)
    for part in parts:
        _mark_present(pixels[part], unrolled(channels), present, index[part])
    ranks = np.empty(len(present), np.int32)
    colours = np.empty((min(len(pixels), 256**channels), channels), np.uint8)
    counts = np.zeros(_list_colours(present, unrolled(channels), ranks, colours), np.int64)
    for part in parts:
        _rank_colours(present, ranks, index[part], counts)
    return colours[: len(counts)].copy(), counts


@kernel
def _mark_present(pixels: Array, channels: Sized, present: Array, index: Array) -> None:
    """Pack each pixel's colour into `index`, and set that colour's bit in `present`."""
    for pixel in range(len(pixels)):
        key = np.uint64(0)
        for channel in range(len(channels)):
            key |= np.uint64(pixels[pixel, channel]) << np.uint64(8 * channel)
        index[pixel] = key
        present[key >> np.uint64(6)] |= np.uint64(1) << (key & np.uint64(63))


@kernel
def _list_colours(present: Array, channels: Sized, ranks: Array, colours: Array) -> int:
    """Unpack the colours that are `present` into `colours`, in order, and return their number.

    For each word that has a bit set, `ranks` gets the number of colours before it.
    """
    found = 0
    for word in range(len(present)):
        bits = present[word]
        if bits:
            ranks[word] = found
        while bits:
            rest = bits & bits - np.uint64(1)
            key = 64 * word + _count_bits((bits ^ rest) - np.uint64(1))
            for channel in range(len(channels)):
                colours[np.uint64(found), channel] = key >> 8 * channel
            bits, found = rest, found + 1
    return found


@kernel
def _rank_colours(present: Array, ranks: Array, index: Array, counts: Array) -> None:
    """Replace each packed colour in `index` by its index among the sorted distinct colours.

    The pixels of each colour are counted in `counts`.
    """
    for pixel in range(len(index)):
        key = np.uint64(index[pixel])
        word, bit = key >> np.uint64(6), np.uint64(1) << (key & np.uint64(63))
        row = np.uint32(ranks[word] + _count_bits(present[word] & bit - np.uint64(1)))
        index[pixel] = row
        counts[row] += 1


@kernel(inline=True)
def _count_bits(bits: np.uint64) -> int:
    """Return the number of bits that are set in a 64-bit word."""
    count = 0
    while bits:  # LLVM knows this loop, and makes one instruction of it.
        bits &= bits - np.uint64(1)
        count += 1
    return count


def _by_hashing(pixels: Array, valid: Array | None, index: Array) -> tuple[Array, Array]:
    """Count colours of any type in a hash table, and write each pixel's colour index to `index`."""
    channels = pixels.shape[1]
    colour_bytes = channels * pixels.itemsize
    words = -(-colour_bytes // 4)
    table = _ColourHashTable(
        np.empty(0, np.int32), np.empty((0, words), np.uint32), np.empty(0, np.int64)
    )
    found = 0
    for part in spans(len(pixels), BAND_PIXELS // 8):
        if found + part.stop - part.start > len(table.counts):
            table = _rehashed(table, found, 2 * (found + part.stop - part.start))
        # Adding zero turns −0.0 into 0.0, which is the same colour in other bytes.
        values = pixels[part] + 0 if pixels.dtype.kind == "f" else pixels[part]
        keep = None if valid is None else frozen(valid.reshape(-1)[part])
        found = _insert_pixels(_as_words(values, words), keep, table, found, index[part])
    colours = table.keys[:found].view(np.uint8)[:, :colour_bytes].copy().view(pixels.dtype)
    return colours, table.counts[:found].copy()


def _as_words(values: Array, words: int) -> Array:
    """Return each pixel's bytes as a row of 32-bit words, padded with zeros."""
    source = frozen(values).view(np.uint8)
    if source.shape[1] == 4 * words:
        return source.view(np.uint32)
    padded = np.zeros((len(source), 4 * words), np.uint8)
    for byte in range(source.shape[1]):  # NumPy copies columns far faster than short rows.
        padded[:, byte] = source[:, byte]
    return frozen(padded.view(np.uint32))


def _rehashed(table: _ColourHashTable, found: int, wanted: int) -> _ColourHashTable:
    """Copy the hash table's `found` colours to a new table with room for at least `wanted`."""
    capacity = 1 << (wanted - 1).bit_length()
    grown = _ColourHashTable(
        np.full(2 * capacity, -1, np.int32),
        np.empty((capacity, table.keys.shape[1]), np.uint32),
        np.zeros(capacity, np.int64),
    )
    _insert_pixels(frozen(table.keys[:found]), None, grown, 0, np.empty(found, np.int32))
    grown.counts[:found] = table.counts[:found]
    return grown


@kernel
def _insert_pixels(
    pixels: Array, valid: Array | None, table: _ColourHashTable, found: int, index: Array
) -> int:
    """Insert pixels into a hash table that holds `found` colours, and return its new size.

    Each pixel's colour index is written to `index`, or −1 if the pixel is not valid.
    """
    slots, keys, counts = table
    words = pixels.shape[1]
    last_slot = np.uint64(len(slots) - 1)
    for pixel in range(len(pixels)):
        if valid is not None and not valid[pixel]:
            index[pixel] = -1
            continue
        mixed = np.uint64(pixels[pixel, 0]) * _HASH_MULTIPLIER
        for word in range(1, words):
            mixed = (mixed ^ mixed >> np.uint64(32) ^ pixels[pixel, word]) * _HASH_MULTIPLIER
        slot = mixed >> np.uint64(32) & last_slot
        while True:
            row = slots[slot]
            if row < 0:
                row = slots[slot] = found
                found += 1
                for word in range(words):
                    keys[row, word] = pixels[pixel, word]
                break
            difference = keys[row, 0] ^ pixels[pixel, 0]
            for word in range(1, words):
                difference |= keys[row, word] ^ pixels[pixel, word]
            if difference == 0:
                break
            slot = slot + np.uint64(1) & last_slot
        counts[row] += 1
        index[pixel] = row
    return found


# Baked into the weights of `cutout`: the side of a bin along each opponent axis, for each grid of
# `colour_bins`. The last grid ignores lightness, and so shading.
_BIN_SIDES = np.asarray(
    [(0.45, 0.45, 0.45), (0.2, 0.2, 0.2), (0.07, 0.09, 0.09), (100, 0.12, 0.12)], np.float32
)
_BINS_PER_AXIS = 32  # Bin indices wrap around at this, which confuses only very different colours.


def colour_bins(colours: Array) -> list[Array]:
    """Bin 3×… opponent colours on four grids of different fineness, giving an array for each.

    Coarse grids suit a few pixels and fine grids suit many. Grey lies at the centre of a bin.
    """
    grids = []
    for steps in _BIN_SIDES:
        first, second, third = (
            np.rint(plane / step).astype(np.int32) & _BINS_PER_AXIS - 1
            for plane, step in zip(colours, steps, strict=True)
        )
        grids.append((first * _BINS_PER_AXIS + second) * _BINS_PER_AXIS + third)
    return grids


def colour_logits(bins: Array, probabilities: Array) -> Array:
    """Return each pixel's foreground logit as predicted by its colour bin alone.

    It is estimated from the foreground `probabilities` of all the pixels in that bin.
    """
    inside, totals = np.bincount(bins.ravel(), probabilities.ravel()), np.bincount(bins.ravel())
    logits: Array = np.log((inside + 2) / (totals - inside + 2)).astype(np.float32).take(bins)
    return logits


def histogram_overlaps(owners: Array, count: int, bins: Array) -> Array:
    """Return a count×count matrix of how much each two regions' colour histograms overlap.

    `owners` and `bins` give each pixel's region and colour bin. Rare colours count for more.
    """
    totals = np.bincount(bins, minlength=1)
    used = np.cumsum(totals > 0) - 1
    counts = np.bincount(used[bins] * count + owners, minlength=(used[-1] + 1) * count)
    histograms = counts.reshape(-1, count).astype(np.float32)
    histograms /= np.maximum(histograms.sum(axis=0), 1)
    histograms /= np.sqrt(totals[totals > 0, np.newaxis], dtype=np.float32)
    overlaps: Array = histograms.T @ histograms
    # With this floor, a region whose colours are unique overlaps all the others equally.
    return overlaps + 1e-3 / max(len(owners), 1)
