"""The search of the dictionary for the string that serves the next pixels best.

Every string costs one code, so a long one is worth some error. The search maximises
log(length) less the visible error, by branch and bound over the tree of strings.
"""

from typing import NamedTuple

import numpy as np

from imgseg.compression.entropy.dictionary import CODES, NONE, Dictionary
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel

_RIGHT, _BELOW_LEFT, _BELOW, _BELOW_RIGHT = (np.float32(n / 16) for n in (7, 3, 5, 1))
_MOST_COST = np.float32(1.5)  # Of one pixel, however long a string it allows.
_HOPE = 6  # A string that has errors is not expected to go on for more pixels than this.
_WORST = np.float32(-1e30)
_LOGS = np.log(np.arange(2 * CODES).clip(1)).astype(np.float32)


class Choices(NamedTuple):
    """For each pixel in reading order, two symbols that are right. They may be the same."""

    first: Array
    second: Array


class Freedom(NamedTuple):
    """What else the pixels may be. Colours are perceptual."""

    weights: Array  # n: the cost of a squared error, in log(length). 0 allows only the choices.
    wanted: Array  # n×3: the colour, to which the errors of the row above are added.
    least: Array  # n: the squared error of the nearest entry, which costs nothing.
    shown: Array  # n×3: what the pixel shows under the symbol `keep`.
    entries: Array  # symbols×3
    keep: int  # The transparent symbol, or NONE.
    width: int
    diffusion: np.float32  # The share of an error that is passed on, as Floyd and Steinberg do.


class Stack(NamedTuple):
    """The strings that are still to be extended."""

    places: Array  # n×2: the code and the length.
    costs: Array  # n×4: the cost so far, and the error that is passed to the right.


def empty_stack() -> Stack:
    return Stack(np.empty((CODES, 2), np.int32), np.empty((CODES, 4), np.float32))


@kernel(fastmath=True)
def best_string(
    known: Dictionary,
    choices: Choices,
    freedom: Freedom | None,
    start: int,
    least: int,
    stack: Stack,
) -> tuple[int, int]:
    """The code and the length of the best string for the pixels from `start` on.

    One that is no better than `least` pixels without error is not found, and the length is 0.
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
            if _LOGS[min(length + known.reach[code], left)] - cost <= best_score:
                continue
        at = start + length
        if freedom is not None and freedom.weights[at] > 0:
            size = _push_near(known, choices, freedom, at, best_score, stack, size)
            continue
        for symbol in (choices.first[at], choices.second[at]):
            child = known.children[code, symbol] if length else symbol
            if child or not length:
                places[size, 0], places[size, 1] = child, length + 1
                costs[size, 0] = cost
                costs[size, 1] = costs[size, 2] = costs[size, 3] = 0
                size += 1
            if choices.first[at] == choices.second[at]:
                break
    return best, best_length


@kernel(inline=True, fastmath=True)
def _push_near(
    known: Dictionary,
    choices: Choices,
    freedom: Freedom,
    at: int,
    best_score: np.float32,
    stack: Stack,
    size: int,
) -> int:
    """Replace the string on top by its extensions that suit pixel `at`, the cheapest on top."""
    places, costs = stack
    code, length, cost, bottom = places[size, 0], places[size, 1], costs[size, 0], size
    wanted, weight = freedom.wanted[at], freedom.weights[at]
    x, y, z = wanted[0] + costs[size, 1], wanted[1] + costs[size, 2], wanted[2] + costs[size, 3]
    passed = _RIGHT * freedom.diffusion
    child = known.first_child[code] if length else len(freedom.entries) - 1
    while child != NONE:
        symbol = known.symbol[child]
        colour = freedom.shown[at] if symbol == freedom.keep else freedom.entries[symbol]
        dx, dy, dz = x - colour[0], y - colour[1], z - colour[2]
        added = weight * max(dx * dx + dy * dy + dz * dz - freedom.least[at], np.float32(0))
        hoped = min(known.reach[child], _HOPE)
        promising = _LOGS[length + 1 + hoped] - cost - added > best_score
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
        child = known.next_sibling[child] if length else child - 1
    return size


@kernel(inline=True, fastmath=True)
def pass_on_error(freedom: Freedom, at: int, symbol: int) -> None:
    """Add the error of a pixel that is settled to what its neighbours want."""
    if freedom.weights[at] == 0:
        return
    wanted, below = freedom.wanted, at + freedom.width
    colour = freedom.shown[at] if symbol == freedom.keep else freedom.entries[symbol]
    for axis in range(3):
        error = freedom.diffusion * (wanted[at, axis] - colour[axis])
        if at + 1 < len(wanted):
            wanted[at + 1, axis] += _RIGHT * error
        if below + 1 < len(wanted):
            wanted[below - 1, axis] += _BELOW_LEFT * error
            wanted[below, axis] += _BELOW * error
            wanted[below + 1, axis] += _BELOW_RIGHT * error
