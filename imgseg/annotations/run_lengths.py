"""COCO's run lengths, which go down the columns and begin with a run of background.

As text, each count after the third is its difference from the one two before. It is written five
bits to a letter, lowest first, with a sixth bit that says whether more follow, and 48 added.
"""

import numpy as np

from imgseg.runtime.arrays import Array

_FIRST_LETTER, _BITS, _MORE, _SIGN = 48, 5, 32, 16
_MOST_LETTERS = 12


def counts_as_text(counts: Array) -> str:
    values = counts.astype(np.int64)
    values[3:] -= counts[1:-2]
    size = int(np.abs(values).max()).bit_length() // _BITS + 1
    rests = values[:, np.newaxis] >> _BITS * np.arange(size)
    more = (rests < -_SIGN) | (rests >= _SIGN)
    written = np.column_stack([np.ones(len(values), bool), more[:, :-1]])
    letters = (rests % _MORE + _MORE * more + _FIRST_LETTER)[written]
    return str(letters.astype(np.uint8).tobytes().decode())


def counts_of_text(text: str) -> Array:
    letters = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - _FIRST_LETTER
    if not len(letters) or letters[-1] >= _MORE or ((letters < 0) | (letters >= 2 * _MORE)).any():
        raise ValueError("run lengths are cut short, or have a stray letter")
    lasts = np.flatnonzero(letters < _MORE)
    sizes = np.diff(lasts, prepend=-1)
    if sizes.max() > _MOST_LETTERS:
        raise ValueError("a run is longer than any picture")
    digits, firsts = letters % _MORE, lasts - sizes + 1
    digits[lasts] -= _MORE * (digits[lasts] >= _SIGN)
    places = np.arange(len(letters)) - np.repeat(firsts, sizes)
    counts: Array = np.add.reduceat(digits << _BITS * places, firsts)
    counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
    return counts


def draw_runs(counts: Array, canvas: Array, value: int) -> None:
    if counts.min() < 0 or counts.max() > canvas.size or counts.sum() != canvas.size:
        raise ValueError(f"run lengths do not add up to the picture's {canvas.size:,} pixels")
    # Only the columns that the shape reaches are unpacked.
    height, inner = len(canvas), counts[1 : len(counts) // 2 * 2]
    left, before = divmod(int(counts[0]), height)
    lengths = np.array([before, *inner.tolist(), -(before + int(inner.sum())) % height])
    inside = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(-1, height).T
    canvas[:, left : left + inside.shape[1]][inside] = value
