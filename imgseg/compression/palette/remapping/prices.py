"""What deflate charges for a literal, a length and a distance, learnt from the rows so far."""

from typing import NamedTuple

import numpy as np

from imgseg.compression.entropy.symbols import (
    DISTANCE_EXTRA,
    DISTANCE_SYMBOL,
    LENGTH_EXTRA,
    LENGTH_SYMBOL,
)
from imgseg.runtime.arrays import Array

WINDOW, MIN_COPY, MAX_COPY = 32768, 3, 258
FIRST_IN_BYTE = 256  # The context of a literal that starts a byte. Others have the index before.
NEVER = np.float32(1e30)

_MEMORY = 0.9  # Deflate makes new codes every dozen updates or so.
_UNSEEN = 0.5  # Added to every count, so that nothing is priced out for good.


class Prices(NamedTuple):
    """In bits, as float32."""

    literals: Array  # By context, then index.
    lengths: Array  # By length in bytes.
    copies: Array  # The distance of each copy.


class Usage(NamedTuple):
    """How often each literal, length and copy was chosen lately, indexed as in `Prices`."""

    literals: Array
    lengths: Array
    copies: Array


def first_usage(colours: int, copies: int) -> Usage:
    """A start that favours short copies, which are cheap only once they are common."""
    lengths = np.where(np.arange(MAX_COPY + 1) < 12, 30.0, 0.1)
    return Usage(np.full((FIRST_IN_BYTE + 1, colours), 2.0), lengths, np.full(copies, 30.0))


def update_prices(usage: Usage, distances: Array, packed: bool) -> Prices:
    """Prices from `usage`, which then fades. `packed` if several pixels share a byte."""
    length_counts = np.bincount(LENGTH_SYMBOL[MIN_COPY:], usage.lengths[MIN_COPY:]) + _UNSEEN
    recent = usage.literals[0 if packed else FIRST_IN_BYTE :]
    totals = (recent + _UNSEEN).sum(axis=1, keepdims=True)
    totals[-1] += length_counts.sum()  # Lengths share one code with literals.
    literals = np.empty(usage.literals.shape, np.float32)
    literals[-len(recent) :] = np.log2(totals / (recent + _UNSEEN))
    lengths = np.full(MAX_COPY + 1, NEVER)
    by_symbol = np.log2(totals[-1] / length_counts) + LENGTH_EXTRA
    lengths[MIN_COPY:] = by_symbol[LENGTH_SYMBOL[MIN_COPY:]]
    codes = DISTANCE_SYMBOL[distances]
    code_counts = np.bincount(codes, usage.copies + _UNSEEN)
    copies = np.log2(code_counts.sum() / code_counts[codes]) + DISTANCE_EXTRA[codes]
    for counts in (recent, usage.lengths, usage.copies):
        counts *= _MEMORY
    return Prices(literals, lengths, copies.astype(np.float32))
