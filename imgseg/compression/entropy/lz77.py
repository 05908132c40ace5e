"""LZ77 for data with long runs: finds matches run by run, and the cheapest way to cover the data.

A border is a place where two runs of equal bytes meet. A match that crosses one must copy from an
earlier border between the same two bytes. So matches are sought once for each border, and the work
grows with the number of runs, not of bytes. The optimal parse is a shortest path through the data,
as in Zopfli.
"""

from typing import NamedTuple

import numpy as np

from imgseg.compression.entropy.huffman import MAX_MATCH, MIN_MATCH, WINDOW
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel

_DEPTH = 64  # The most earlier borders that are tried as a match for each border.
_MOST_KEPT = 12  # The most matches that are kept for each border.
_SHORT_RUN = 4  # A token may end anywhere in a run this short.


class RunMatches(NamedTuple):
    """The runs of equal bytes in some data, and the candidate matches where two runs meet."""

    data: Array
    starts: Array  # Where each run starts, which is its border, followed by the length of the data.
    firsts: Array  # The matches of border i are the rows `firsts[i]:firsts[i + 1]` of `found`.
    found: Array  # n×3: a match's distance, its length before the border, and its length after.
    stops: Array  # The places where it may pay to end a token early, in order.


class Lz77Tokens(NamedTuple):
    """A sequence of literals and matches."""

    lengths: Array  # 1 for a literal.
    distances: Array  # 0 for a literal.


class TokenCosts(NamedTuple):
    """The bits that each literal, match length and match distance costs, as float32 tables."""

    literals: Array
    lengths: Array
    distances: Array


def find_matches(data: Array, line: int) -> RunMatches:
    """Find the candidate matches in `data`, the bytes of a picture with `line` bytes per row."""
    starts = np.concatenate([[0], np.flatnonzero(data[1:] != data[:-1]) + 1, [len(data)]])
    firsts = np.zeros(len(starts) + 1, np.int32)
    found = np.empty(((_MOST_KEPT + 1) * len(starts), 3), np.uint16)
    matches = RunMatches(data, starts.astype(np.int32), firsts, found, np.empty(0, np.int32))
    is_stop = np.zeros(len(data) + 2, bool)
    _find(matches, line, is_stop)
    is_stop[-1] = True  # Past the end, so that a scan of the stops always ends.
    return matches._replace(stops=np.flatnonzero(is_stop).astype(np.int32))


def cheapest_tokens(matches: RunMatches, start: int, stop: int, costs: TokenCosts) -> Lz77Tokens:
    """Find the tokens that encode `data[start:stop]` in the fewest bits, as a shortest path."""
    size = stop - start + 1
    totals, last = np.full(size, np.inf, np.float32), Lz77Tokens(*np.zeros((2, size), np.uint16))
    run = int(matches.starts.searchsorted(np.int32(start), "right")) - 1
    next_stop = int(matches.stops.searchsorted(np.int32(start)))
    _relax_all(matches, start, run, next_stop, costs, totals, last)
    first = _trace_back(last)
    return Lz77Tokens(last.lengths[first:].astype(np.intp), last.distances[first:].astype(np.intp))


@kernel(allocates=True)
def _find(matches: RunMatches, line: int, is_stop: Array) -> None:
    """Find the candidate matches at each border between two runs of equal bytes.

    It follows hash chains of earlier runs and borders, and fills `matches.firsts` and
    `matches.found`. `is_stop` gets the positions where it may pay to end a token.
    """
    data, starts, firsts, found, _ = matches
    runs = len(starts) - 1
    latest_border, earlier_borders = np.zeros(1 << 16, np.int32), np.zeros(runs, np.int32)
    latest_run, earlier_runs = np.zeros(1 << 8, np.int32), np.zeros(runs, np.int32)
    for run in range(runs):
        border, end, count = starts[run], starts[run + 1], firsts[run]
        for place in range(border, end if end - border <= _SHORT_RUN else border + 2):
            is_stop[place] = True
        is_stop[end - 1] = is_stop[end] = True
        if run > 0:
            value = data[border - 1]
            pair = np.int32(value) << 8 | data[border]
            earlier_borders[run], latest_border[pair] = latest_border[pair], run
            earlier_runs[run], latest_run[value] = latest_run[value], run
            count = _across_border(matches, run, earlier_borders, line)
            count = _up_to_border(matches, run, earlier_runs, count)
        for row in range(firsts[run], count):
            is_stop[border - found[row, 1]] = True
        firsts[run + 1] = count
    firsts[runs + 1] = firsts[runs]


@kernel(inline=True)
def _across_border(matches: RunMatches, run: int, earlier: Array, line: int) -> int:
    """Record the matches that cross a run's border, and return the number of rows used in `found`.

    A match is kept if it extends further, backwards or forwards, than every nearer one. The match
    in the row above is always kept, since its distance has a short code.
    """
    data, starts, firsts, found, _ = matches
    border, count, source = starts[run], firsts[run], earlier[run]
    room = min(border - starts[run - 1], MAX_MATCH - 1)
    for _step in range(_DEPTH):
        distance = border - starts[source]
        if source == 0 or distance > WINDOW or count - firsts[run] == _MOST_KEPT:
            break
        before = min(room, starts[source] - starts[source - 1])
        to_beat = 1 if before == 1 else 0
        if distance != line:
            for kept in range(firsts[run], count):
                to_beat = max(to_beat, found[kept, 2] if found[kept, 1] >= before else 0)
        beyond = border + to_beat
        if beyond < len(data) and data[beyond] == data[beyond - distance]:
            after = _match_length(data, starts, run, source)
            if after > to_beat:
                found[count, 0], found[count, 1], found[count, 2] = distance, before, after
                count += 1
                if before == room and after == MAX_MATCH:
                    break
        source = earlier[source]
    return int(count)


@kernel(inline=True)
def _up_to_border(matches: RunMatches, run: int, earlier: Array, count: int) -> int:
    """Record the nearest match for the run that ends at this border, and return the rows used."""
    starts, found, source = matches.starts, matches.found, earlier[run]
    length = starts[run] - starts[run - 1]
    for _step in range(_DEPTH if MIN_MATCH <= length <= MAX_MATCH else 0):
        distance = starts[run] - starts[source]
        if source == 0 or distance > WINDOW:
            break
        if starts[source] - starts[source - 1] >= length:
            found[count, 0], found[count, 1], found[count, 2] = distance, length, 0
            return count + 1
        source = earlier[source]
    return count


@kernel(inline=True)
def _match_length(data: Array, starts: Array, run: int, source: int) -> int:
    """Count the equal bytes from the starts of two runs onwards, up to deflate's longest match."""
    total = 0
    while total < MAX_MATCH and run + 1 < len(starts) and data[starts[run]] == data[starts[source]]:
        ours, theirs = starts[run + 1] - starts[run], starts[source + 1] - starts[source]
        total += min(ours, theirs)
        if ours != theirs:
            break
        run, source = run + 1, source + 1
    return min(total, MAX_MATCH)


@kernel
def _relax_all(
    matches: RunMatches,
    start: int,
    run: int,
    next_stop: int,
    costs: TokenCosts,
    totals: Array,
    last: Lz77Tokens,
) -> None:
    """Run the forward pass of the shortest-path search over the data from `start`.

    For each position, `totals` gets the fewest bits that reach it, and `last` the final token used.
    """
    data, starts, firsts, found, stops = matches
    totals[0] = 0
    for at in range(len(totals) - 1):
        if totals[at] == np.inf:
            continue
        place, longest = start + at, min(MAX_MATCH, len(totals) - 1 - at)
        while starts[run + 1] <= place:
            run += 1
        while stops[next_stop] <= place:
            next_stop += 1
        left = starts[run + 1] - place  # The bytes that remain in this run.
        covered, stop, price = MIN_MATCH - 1, next_stop, np.float32(0)
        # The first pass of this loop tries the match at distance 1, which repeats the last byte.
        for row in range(firsts[run + 1] - 1, firsts[run + 2]):
            if row < firsts[run + 1]:
                distance, length = 1, (left if place > starts[run] else 0)
            else:
                distance, length = found[row, 0], (found[row, 1] >= left) * (left + found[row, 2])
            length = min(length, longest)
            if length >= MIN_MATCH and costs.distances[distance] < price:
                covered, stop = MIN_MATCH - 1, next_stop  # So try it at the shorter lengths too.
            if distance == last.distances[at]:  # Skip the ends that the last token reached itself.
                covered = max(covered, min(length - 1, MAX_MATCH - last.lengths[at]))
            if length <= covered:
                continue
            price = costs.distances[distance]
            total = totals[at] + price
            while stops[stop] < place + length:
                shorter = stops[stop] - place
                if shorter > covered:
                    _relax(totals, last, at, shorter, distance, total + costs.lengths[shorter])
                stop += 1
            _relax(totals, last, at, length, distance, total + costs.lengths[length])
            covered = length
        if covered < MIN_MATCH or stops[next_stop] == place + 1:
            _relax(totals, last, at, 1, 0, totals[at] + costs.literals[data[place]])


@kernel(inline=True)
def _relax(
    totals: Array, last: Lz77Tokens, at: int, length: int, distance: int, total: float
) -> None:
    """Record a token that starts at `at`, if `total` bits is the cheapest way yet to its end."""
    end = np.uint64(at + length)
    if total < totals[end]:
        totals[end], last.lengths[end], last.distances[end] = total, length, distance


@kernel
def _trace_back(last: Lz77Tokens) -> int:
    """Move the cheapest path's tokens to the end of the arrays, and return where they start."""
    at, first = len(last.lengths) - 1, len(last.lengths)
    while at > 0:
        first -= 1
        last.lengths[first], last.distances[first] = last.lengths[at], last.distances[at]
        at -= last.lengths[first]
    return first
