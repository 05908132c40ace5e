"""The distinct colours of an image, with their counts.

A photo has several times fewer colours than pixels, so whatever depends on colour alone works
on this histogram. It takes linear time, and the thread count never changes its order.
"""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel, unrolled
from imgseg.runtime.threads import BAND_PIXELS, parallel_map, spans

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio.


class Histogram(NamedTuple):
    colours: Array  # n×C, in the samples' own type.
    counts: Array  # n
    rows: Array  # H×W int32: each pixel's row in `colours`, or −1 where it is left out.


class _Table(NamedTuple):
    slots: Array  # Open addressing: a row of `keys`, or −1.
    keys: Array  # The bytes of each colour, padded to whole words.
    counts: Array


def distinct_colours(samples: Array, valid: Array | None = None) -> Histogram:
    """The histogram of H×W×C `samples` of any type, over the pixels where `valid` is true."""
    pixels = frozen(samples).reshape(-1, samples.shape[2])
    index = np.empty(len(pixels), np.int32)
    small = samples.dtype == np.uint8 and samples.shape[2] <= 3 and valid is None
    colours, counts = _by_bitmap(pixels, index) if small else _by_hashing(pixels, valid, index)
    return Histogram(colours, counts, index.reshape(samples.shape[:2]))


def _by_bitmap(pixels: Array, index: Array) -> tuple[Array, Array]:
    """One bit for each possible colour fits the cache, and a colour's row is its bit's rank."""
    channels = pixels.shape[1]
    present = np.zeros(256**channels // 64, np.uint64)
    parts = spans(len(pixels), BAND_PIXELS)
    for part in parts:
        _mark(pixels[part], unrolled(channels), present, index[part])
    ranks = np.zeros(len(present) + 1, np.int32)
    np.cumsum(np.bitwise_count(present), dtype=np.int32, out=ranks[1:])
    keys, counts = np.empty(ranks[-1], "<u4"), np.zeros(ranks[-1], np.int64)
    parallel_map(lambda part: _rank(present, ranks, index[part], keys), parts)
    for part in parts:
        _tally(index[part], counts)
    return keys.view(np.uint8).reshape(-1, 4)[:, :channels], counts


@kernel
def _mark(pixels: Array, channels: Sized, present: Array, index: Array) -> None:
    """Pack each pixel's colour into `index`, and set that colour's bit in `present`."""
    for pixel in range(len(pixels)):
        key = np.uint64(0)
        for channel in range(len(channels)):
            key |= np.uint64(pixels[pixel, channel]) << np.uint64(8 * channel)
        index[pixel] = key
        present[key >> np.uint64(6)] |= np.uint64(1) << (key & np.uint64(63))


@kernel
def _rank(present: Array, ranks: Array, index: Array, keys: Array) -> None:
    """Replace each packed colour in `index` by its rank among those present, noted in `keys`."""
    for pixel in range(len(index)):
        key = np.uint64(index[pixel])
        word, bit = key >> np.uint64(6), np.uint64(1) << (key & np.uint64(63))
        row = np.uint32(ranks[word] + _count_bits(present[word] & bit - np.uint64(1)))
        index[pixel], keys[row] = row, key


@kernel(inline=True)
def _count_bits(bits: np.uint64) -> int:
    """The number of bits that are set."""
    count = 0
    while bits:  # LLVM knows this loop, and makes one instruction of it.
        bits &= bits - np.uint64(1)
        count += 1
    return count


@kernel
def _tally(index: Array, counts: Array) -> None:
    """Count how often each row occurs in `index`."""
    for row in index:
        counts[np.uint32(row)] += 1


def _by_hashing(pixels: Array, valid: Array | None, index: Array) -> tuple[Array, Array]:
    channels = pixels.shape[1]
    colour_bytes = channels * pixels.itemsize
    words = -(-colour_bytes // 4)
    table = _Table(np.empty(0, np.int32), np.empty((0, words), np.uint32), np.empty(0, np.int64))
    found = 0
    for part in spans(len(pixels), BAND_PIXELS // 8):
        if found + part.stop - part.start > len(table.counts):
            table = _grown(table, found, 2 * (found + part.stop - part.start))
        # Adding zero turns −0.0 into 0.0, which is the same colour in other bytes.
        values = pixels[part] + 0 if pixels.dtype.kind == "f" else pixels[part]
        keep = None if valid is None else frozen(valid.reshape(-1)[part])
        found = _count(_as_words(values, words), keep, table, found, index[part])
    colours = table.keys[:found].view(np.uint8)[:, :colour_bytes].copy().view(pixels.dtype)
    return colours, table.counts[:found].copy()


def _as_words(values: Array, words: int) -> Array:
    source = frozen(values).view(np.uint8)
    if source.shape[1] == 4 * words:
        return source.view(np.uint32)
    padded = np.zeros((len(source), 4 * words), np.uint8)
    for byte in range(source.shape[1]):  # NumPy copies columns far faster than short rows.
        padded[:, byte] = source[:, byte]
    return frozen(padded.view(np.uint32))


def _grown(table: _Table, found: int, wanted: int) -> _Table:
    capacity = 1 << (wanted - 1).bit_length()
    grown = _Table(
        np.full(2 * capacity, -1, np.int32),
        np.empty((capacity, table.keys.shape[1]), np.uint32),
        np.zeros(capacity, np.int64),
    )
    _count(frozen(table.keys[:found]), None, grown, 0, np.empty(found, np.int32))
    grown.counts[:found] = table.counts[:found]
    return grown


@kernel
def _count(pixels: Array, valid: Array | None, table: _Table, found: int, index: Array) -> int:
    """Enter `pixels` into a table that holds `found` colours, and return the new number."""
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
