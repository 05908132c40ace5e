"""Deflate's symbols for the length and distance of a copy (RFC 1951, section 3.2.5)."""

import numpy as np

# By symbol: how many extra bits follow it.
LENGTH_EXTRA = np.array([0] * 4 + [bits for bits in range(6) for _ in range(4)] + [0])
DISTANCE_EXTRA = np.array([0, 0] + [bits for bits in range(14) for _ in range(2)])
# By value: its symbol. Lengths start at 3 and distances at 1, and 258 has a symbol to itself.
LENGTH_SYMBOL = np.concatenate(
    [[0] * 3, np.repeat(np.arange(28), 1 << LENGTH_EXTRA[:-1])[:-1], [28]]
)
DISTANCE_SYMBOL = np.append(0, np.repeat(np.arange(30), 1 << DISTANCE_EXTRA))
