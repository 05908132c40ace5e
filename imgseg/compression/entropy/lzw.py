"""GIF's LZW compression (Welch, 1984), with a search for the indices that compress best.

Every string costs one code, so a long string is worth some error. At each position, the encoder
searches its dictionary for the string that maximises log(length) minus the visible error. It is
written by hand because Pillow's encoder takes the indices as given, and so cannot be lossy.
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel

CODES = 4096
NONE = -1

_RIGHT, _BELOW_LEFT, _BELOW, _BELOW_RIGHT = (np.float32(n / 16) for n in (7, 3, 5, 1))
# The most that one pixel's error may cost, however long a string it allows.
_MOST_COST = np.float32(1.5)
# When pruning, a string with errors is assumed to grow by at most this many more pixels.
_LOOK_AHEAD_BOUND = 6
_WORST = np.float32(-1e30)
_LOGS = np.log(np.arange(2 * CODES).clip(1)).astype(np.float32)

# A full dictionary is checked after this many codes, and cleared if it has begun to compress worse.
_WINDOW = 256
_SUB_BLOCK_BYTES = 255
_MOST_CUT = 8  # With look-ahead, a string may be shortened by up to this many pixels.
# It is shortened only if it and the next string then reach this many times as far, because a cut
# wastes a dictionary entry.
_CUT_GAIN = 1.3


class LzwDictionary(NamedTuple):
    """The strings that have codes, as a trie. Each is its parent's string plus one symbol.

    A string of one symbol has that symbol as its code.
    """

    children: Array  # CODES × symbols: the code that each symbol leads to, or 0.
    parent: Array
    symbol: Array
    first_child: Array
    next_sibling: Array
    reach: Array  # The length of the longest extension of each string.


class BitBuffer(NamedTuple):
    """The output bytes of the LZW encoder, and how many of their bits are written."""

    data: Array
    length: Array  # An array of one element, so that a kernel can update it.


def _empty_dictionary(depth: int) -> LzwDictionary:
    """Return a dictionary that holds only the single symbols of `depth` bits."""
    parent, child, sibling = np.full((3, CODES), NONE, np.int16)
    children, reach = np.zeros((CODES, 1 << depth), np.int16), np.zeros(CODES, np.int16)
    return LzwDictionary(children, parent, np.arange(CODES, dtype=np.int16), child, sibling, reach)


@kernel(inline=True)
def _add_string(dictionary: LzwDictionary, code: int, parent: int, symbol: int) -> None:
    """Assign `code` to the string of `parent` followed by `symbol`.

    If the trie already has that string, the code is used up but the trie stays as it is.
    """
    dictionary.parent[code], dictionary.symbol[code] = parent, symbol
    if dictionary.children[parent, symbol]:
        return
    dictionary.children[parent, symbol] = code
    dictionary.next_sibling[code], dictionary.first_child[parent] = (
        dictionary.first_child[parent],
        code,
    )
    dictionary.first_child[code], dictionary.reach[code] = NONE, 0
    reach = 1
    while parent != NONE and dictionary.reach[parent] < reach:
        dictionary.reach[parent] = reach
        parent, reach = dictionary.parent[parent], reach + 1


@kernel(inline=True)
def _clear_dictionary(dictionary: LzwDictionary, count: int) -> None:
    """Remove every string longer than one symbol from a dictionary that has `count` codes."""
    symbols = dictionary.children.shape[1]
    for code in range(symbols + 2, count):
        dictionary.children[dictionary.parent[code], dictionary.symbol[code]] = 0
    for code in range(symbols):
        dictionary.first_child[code], dictionary.reach[code] = NONE, 0


@kernel(inline=True)
def _write_code(bits: BitBuffer, code: int, count: int) -> None:
    """Append a code, lowest bit first, in the width that a dictionary of `count` codes needs."""
    width = 3
    while 1 << width < count:
        width += 1
    at, shifted = bits.length[0] >> 3, code << (bits.length[0] & 7)
    bits.data[at] |= shifted & 255
    bits.data[at + 1], bits.data[at + 2] = shifted >> 8 & 255, shifted >> 16
    bits.length[0] += width


class ExactSymbols(NamedTuple):
    """For each pixel in reading order, two symbols that both show it correctly. They may be equal.

    In an animation, an unchanged pixel can be coded as its own colour or as transparent.
    """

    first: Array
    second: Array


class DistortionModel(NamedTuple):
    """The cost of coding each of n pixels with a wrong symbol. Colours are in perceptual space."""

    # n: the cost of a unit of squared error, in units of log(length). A weight of 0 allows only the
    # exact symbols.
    weights: Array
    wanted: Array  # n×3: the target colour, to which diffused error is added.
    least: Array  # n: the squared error of the nearest entry, which costs nothing.
    shown: Array  # n×3: what the pixel shows under the symbol `keep`.
    entries: Array  # symbols×3: the colour of each symbol.
    keep: int  # The transparent symbol, or NONE.
    width: int
    diffusion: np.float32  # The share of an error that is passed on, as Floyd and Steinberg do.


class SearchStack(NamedTuple):
    """The stack of the depth-first search: the strings that are still to be extended."""

    places: Array  # n×2: the code and the length.
    costs: Array  # n×4: the cost so far, and the error that is passed to the right.


@kernel(fastmath=True)
def _best_string(
    dictionary: LzwDictionary,
    choices: ExactSymbols,
    distortion: DistortionModel | None,
    start: int,
    least: int,
    stack: SearchStack,
) -> tuple[int, int]:
    """Return the code and length of the dictionary string that best codes the pixels at `start`.

    The score is log(length) minus the weighted error, maximised by branch and bound over the trie.
    If `least` is given and no string scores above an exact one of that length, the length is 0.
    """
    places, costs = stack
    places[0, 0], places[0, 1] = NONE, 0
    costs[0, 0] = costs[0, 1] = costs[0, 2] = costs[0, 3] = 0
    best, best_length, best_score, size = NONE, 0, _LOGS[least] if least else _WORST, 1
    left = len(choices.first) - start
    while size:
        size -= 1
        code, length, cost = places[size, 0], places[size, 1], costs[size, 0]
        if length:
            if _LOGS[length] - cost > best_score:
                best, best_length, best_score = code, length, _LOGS[length] - cost
            if _LOGS[min(length + dictionary.reach[code], left)] - cost <= best_score:
                continue
        at = start + length
        if distortion is not None and distortion.weights[at] > 0:
            size = _push_extensions(dictionary, choices, distortion, at, best_score, stack, size)
            continue
        for symbol in (choices.first[at], choices.second[at]):
            child = dictionary.children[code, symbol] if length else symbol
            if child or not length:
                places[size, 0], places[size, 1] = child, length + 1
                costs[size, 0] = cost
                costs[size, 1] = costs[size, 2] = costs[size, 3] = 0
                size += 1
            if choices.first[at] == choices.second[at]:
                break
    return best, best_length


@kernel(inline=True, fastmath=True)
def _push_extensions(
    dictionary: LzwDictionary,
    choices: ExactSymbols,
    distortion: DistortionModel,
    at: int,
    best_score: np.float32,
    stack: SearchStack,
    size: int,
) -> int:
    """Replace the top string of the stack by its promising extensions, and return the new size.

    Each extension codes pixel `at` with one more symbol. The cheapest ends up on top.
    """
    places, costs = stack
    code, length, cost, bottom = places[size, 0], places[size, 1], costs[size, 0], size
    wanted, weight = distortion.wanted[at], distortion.weights[at]
    x, y, z = wanted[0] + costs[size, 1], wanted[1] + costs[size, 2], wanted[2] + costs[size, 3]
    passed = _RIGHT * distortion.diffusion
    child = dictionary.first_child[code] if length else len(distortion.entries) - 1
    while child != NONE:
        symbol = dictionary.symbol[child]
        colour = distortion.shown[at] if symbol == distortion.keep else distortion.entries[symbol]
        dx, dy, dz = x - colour[0], y - colour[1], z - colour[2]
        added = weight * max(dx * dx + dy * dy + dz * dz - distortion.least[at], np.float32(0))
        extension = min(dictionary.reach[child], _LOOK_AHEAD_BOUND)
        promising = _LOGS[length + 1 + extension] - cost - added > best_score
        if promising and (added <= _MOST_COST or (symbol == choices.first[at] and not length)):
            place = size
            while place > bottom and costs[place - 1, 0] < cost + added:
                places[place, 0] = places[place - 1, 0]
                for column in range(4):
                    costs[place, column] = costs[place - 1, column]
                place -= 1
            places[place, 0], places[size, 1], costs[place, 0] = child, length + 1, cost + added
            costs[place, 1], costs[place, 2], costs[place, 3] = (
                passed * dx,
                passed * dy,
                passed * dz,
            )
            size += 1
        child = dictionary.next_sibling[child] if length else child - 1
    return size


@kernel(inline=True, fastmath=True)
def _diffuse_error(distortion: DistortionModel, at: int, symbol: int) -> None:
    """Pass the error of coding pixel `at` as `symbol` to its neighbours (Floyd and Steinberg)."""
    if distortion.weights[at] == 0:
        return
    wanted, below = distortion.wanted, at + distortion.width
    colour = distortion.shown[at] if symbol == distortion.keep else distortion.entries[symbol]
    for axis in range(3):
        error = distortion.diffusion * (wanted[at, axis] - colour[axis])
        if at + 1 < len(wanted):
            wanted[at + 1, axis] += _RIGHT * error
        if below + 1 < len(wanted):
            wanted[below - 1, axis] += _BELOW_LEFT * error
            wanted[below, axis] += _BELOW * error
            wanted[below + 1, axis] += _BELOW_RIGHT * error


class LzwResult(NamedTuple):
    """The palette indices that the encoder chose, and their compressed form."""

    indices: Array  # One for each pixel, in reading order.
    data: bytes  # The code size and the sub-blocks, as they stand in a GIF.


def encode_lzw(
    choices: ExactSymbols,
    distortion: DistortionModel | None = None,
    look_ahead: bool = False,
    symbols: int = 0,
) -> LzwResult:
    """Compress pixels with GIF's LZW, choosing for each one a symbol that makes the strings long.

    A pixel takes one of its two `choices` or, with a `distortion` model, any symbol that is worth
    its error. With `look_ahead`, a string ends early where that lets the next go much further.

    `symbols` is the size of the palette, and by default just covers the choices. Without
    `look_ahead`, a lossless encoding of the chosen indices gives the same codes again, provided
    that the palette has the same size.
    """
    choices = ExactSymbols(*(frozen(each, np.uint8).ravel() for each in choices))
    symbols = len(distortion.entries) if distortion else symbols or int(np.max(choices)) + 1
    depth = max((symbols - 1).bit_length(), 2)
    indices = np.empty(len(choices.first), np.uint8)
    bits = BitBuffer(np.zeros(2 * len(indices) + 8, np.uint8), np.zeros(1, np.int64))
    stack = SearchStack(np.empty((CODES, 2), np.int32), np.empty((CODES, 4), np.float32))
    _encode(_empty_dictionary(depth), choices, distortion, look_ahead, stack, indices, bits)
    stream = bits.data[: -(-int(bits.length[0]) // 8)].tobytes()
    blocks = (stream[at : at + _SUB_BLOCK_BYTES] for at in range(0, len(stream), _SUB_BLOCK_BYTES))
    body = b"".join(bytes([len(block)]) + block for block in blocks)
    return LzwResult(indices, bytes([depth]) + body + b"\0")


@kernel
def _encode(
    dictionary: LzwDictionary,
    choices: ExactSymbols,
    distortion: DistortionModel | None,
    look_ahead: bool,
    stack: SearchStack,
    indices: Array,
    bits: BitBuffer,
) -> None:
    """Write the best string's code at each position, and clear the dictionary when it is stale."""
    clear = dictionary.children.shape[1]
    count, pending, was_cut, at = clear + 2, NONE, False, 0
    _write_code(bits, clear, count)
    start_at = start_bits = window_at = window_codes = 0
    while at < len(indices):
        code, length = _best_string(dictionary, choices, distortion, at, 0, stack)
        is_cut = False
        if look_ahead and length > 2:
            code, shorter = _cut_short(dictionary, choices, at, code, length, stack)
            is_cut, length = shorter < length, shorter
        string = code
        for place in range(at + length - 1, at - 1, -1):
            indices[place], string = dictionary.symbol[string], dictionary.parent[string]
        if pending != NONE and dictionary.children[pending, indices[at]] and not was_cut:
            # The previous string can be extended by this pixel at no cost.
            code, length, is_cut = dictionary.children[pending, indices[at]], 1, False
        elif pending != NONE:
            _write_code(bits, pending, count)
            if count < CODES:
                _add_string(dictionary, count, pending, indices[at])
                count, window_at = count + 1, at
            else:
                window_codes += 1
            if window_codes == _WINDOW:
                # A new dictionary would do about as well as this one has over its whole life.
                recent = 12 * _WINDOW / (at - window_at)
                stale = recent > (bits.length[0] - start_bits) / (at - start_at)
                window_at, window_codes = at, 0
                if stale:
                    _write_code(bits, clear, count)
                    _clear_dictionary(dictionary, count)
                    count, start_at, start_bits = clear + 2, at, bits.length[0]
                    code, length, is_cut = indices[at], 1, False
        if distortion is not None:
            for place in range(at, at + length):
                _diffuse_error(distortion, place, indices[place])
        pending, was_cut, at = code, is_cut, at + length
    _write_code(bits, pending, count)
    _write_code(bits, clear + 1, min(count + 1, CODES))


@kernel
def _cut_short(
    dictionary: LzwDictionary,
    choices: ExactSymbols,
    at: int,
    code: int,
    length: int,
    stack: SearchStack,
) -> tuple[int, int]:
    """Shorten a dictionary string if that lets the next string reach much further.

    Returns the code and the length of the prefix, or else those of the whole string.
    """
    if at + length == len(choices.first):
        return code, length
    _, following = _best_string(dictionary, choices, None, at + length, 0, stack)
    furthest = int(_CUT_GAIN * (length + following)) + 1
    prefix, full = code, length
    for shorter in range(full - 1, max(full - _MOST_CUT, 1) - 1, -1):
        prefix, needed = dictionary.parent[prefix], min(furthest - shorter, CODES)
        _, following = _best_string(dictionary, choices, None, at + shorter, needed, stack)
        if following:
            code, length, furthest = prefix, shorter, shorter + following
    return code, length
