"""Joining the labels of tiles across their seams: numbering, connected components and the sieve.

A piece is the part of a segment that lies in one tile, and a seam is the border between two tiles.
Each tile numbers its own pieces in raster order. It reports how many start in each of its rows, and
describes only the shared pieces, which touch a seam. That is enough to give every segment the
number that it has in the whole picture, while memory grows only with the length of the seams.
"""

import pickle
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from imgseg.batch.tiled.grid import Store, StoredLabels, Tiles, file_of
from imgseg.core.window import Window
from imgseg.labels.components import chain_ends, connected_components, merge_targets
from imgseg.labels.region_properties import find_runs
from imgseg.labels.segments import look_up, relabel_sequential
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import spans

_NONE = np.empty(0, np.int32)


class Pieces(NamedTuple):
    """What a tile reports of its pieces, which it numbers from 1 in raster order."""

    rows: Array  # For each row of the tile, the number of pieces whose first pixel is in it.
    shared: Array = _NONE  # The rising numbers of the pieces that may continue in another tile.
    areas: Array = _NONE  # The area of each of those.
    values: Array = _NONE  # Shared pieces that touch are one segment if their values are equal.
    # Along the top, bottom, left and right edges: each pixel's index in `shared`, or −1.
    edges: Sequence[Array] = ()

    @classmethod
    def of_empty(cls, window: Window) -> "Pieces":
        return cls(np.broadcast_to(np.int16(0), window.height))


def first_rows(labels: Array) -> Array:
    """Count the labels that start in each row, if they are numbered in raster order."""
    return np.diff(np.maximum.accumulate(labels.max(axis=1)), prepend=0).astype(np.int16)


def edges_of(array: Array) -> list[Array]:
    return [array[0], array[-1], array[:, 0], array[:, -1]]


def describe_pieces(labels: Array, edges: Sequence[Array], areas: Array, values: Array) -> Pieces:
    """Report a tile's pieces, given their labels on its edges and tables by label from 0.

    The reports of all tiles are held at once, so their types are as narrow as a tile allows.
    """
    shared = np.setdiff1d(np.concatenate(edges), [0]).astype(np.int32)
    indices = [(np.searchsorted(shared, edge, "right") - 1).astype(np.int16) for edge in edges]
    return Pieces(first_rows(labels), shared, areas[shared], values[shared], indices)


class Seams:
    """The shared pieces of all tiles, in one sequence, and the segments that they make.

    `groups` gives each piece's segment, and `areas` and `values` have an entry for each segment.
    """

    def __init__(self, tiles: Tiles, pieces: Sequence[Pieces]) -> None:
        self._pieces, self._columns = pieces, tiles.shape[1]
        self._starts = np.cumsum([0, *(len(each.shared) for each in pieces)], dtype=np.int32)
        values, joined = np.concatenate([each.values for each in pieces]), self._pairs(equal=True)
        links = np.ones(joined.shape[1], bool), tuple(joined)
        graph = scipy.sparse.coo_array(links, shape=(len(values) + 1,) * 2)  # It cannot be empty.
        self.groups = scipy.sparse.csgraph.connected_components(graph, directed=False)[1][:-1]
        self.areas = np.bincount(self.groups, np.concatenate([each.areas for each in pieces]))
        self.values = np.zeros(len(self.areas), values.dtype)
        self.values[self.groups] = values

    def touching(self) -> Array:
        """Return the pairs of different segments that meet at a seam, in both orders, as 2×n."""
        apart = self.groups[self._pairs(equal=False)]
        return np.hstack([apart, apart[::-1]])

    def _pairs(self, equal: bool) -> Array:
        """List the pieces that meet at a seam and have equal values, or else unequal ones."""
        pairs, columns = [np.empty((2, 0), np.int32)], self._columns
        for at, ours in enumerate(self._pieces):
            for other, side in ((at - columns, 0), (at - 1 if at % columns else -1, 2)):
                if other >= 0 and ours.edges and (theirs := self._pieces[other]).edges:
                    pair = np.array([ours.edges[side], theirs.edges[side + 1]])
                    pair = pair[:, np.diff(pair, prepend=-1).any(axis=0) & (pair >= 0).all(axis=0)]
                    pair = pair[:, (ours.values[pair[0]] == theirs.values[pair[1]]) == equal]
                    pairs.append(pair + self._starts[[at, other], np.newaxis])
        return np.hstack(pairs)

    def by_tile(self, table: Array) -> list[Array]:
        """Look up each tile's shared pieces in a table that has an entry for each segment."""
        return np.split(table[self.groups], self._starts[1:-1])


class Renumbering(NamedTuple):
    """How the pieces of one tile become segments of the whole picture."""

    rows: Array
    shared: Array
    offsets: Array  # For each row of the tile, the number of segments that start before it.
    is_first: Array  # Whether each shared piece holds the first pixel of its segment.
    numbers: Array  # The segment of each shared piece, or 0 if that is dropped.

    def table(self) -> Array:
        """Return each piece's number in the whole picture, after a 0 for the background."""
        row = np.repeat(np.arange(len(self.rows), dtype=np.int32), self.rows)
        counted = np.ones(len(row), bool)
        counted[self.shared - 1] = self.is_first
        counts = self.rows - np.bincount(row[~counted], minlength=len(self.rows))
        table = np.append(
            0, counted.cumsum() + (self.offsets.astype(np.int64) - counts.cumsum() + counts)[row]
        )
        table[self.shared] = self.numbers
        return table


class Numbers:
    """The numbers of all segments, in raster order of their first pixels.

    `groups` gives the segment of each shared piece, and those that are not `kept` get 0.
    """

    def __init__(
        self, tiles: Tiles, pieces: Sequence[Pieces], groups: Array, kept: Array | None = None
    ) -> None:
        starts = np.cumsum([0, *(len(each.shared) for each in pieces)])
        tile_groups = np.split(groups, starts[1:-1])
        rows = [each.rows.cumsum().searchsorted(each.shared).astype(np.int32) for each in pieces]
        # Within a row of pixels the pieces are already in order, so the least key is the first.
        firsts = np.full(groups.max(initial=-1) + 1, np.iinfo(np.int64).max)

        def keys(at: int) -> Array:
            y = rows[at].astype(np.int64) + tiles.windows[at].y0
            return np.asarray(y * len(groups) + np.arange(starts[at], starts[at + 1]))

        for at, group in enumerate(tile_groups):
            np.minimum.at(firsts, group, keys(at))
        if kept is not None:
            firsts[~kept] = -1
        self.count, self.of_groups = 0, np.zeros(len(firsts), np.int64)
        # Until `__iter__` looks them up, the `numbers` of these are the pieces' groups.
        self._renumberings: list[Renumbering] = []
        # Each row of tiles is numbered in turn, since its segments follow all those above it.
        for band in spans(len(pieces), tiles.shape[1]):
            members = range(band.start, band.stop)
            is_first = [firsts[tile_groups[at]] == keys(at) for at in members]
            counts = np.array([pieces[at].rows for at in members], np.int64)
            for at, own, first in zip(members, counts, is_first, strict=True):
                own -= np.bincount(rows[at][~first], minlength=len(own))
            offsets = self.count + counts.T.cumsum().reshape(-1, len(counts)).T - counts
            self.count += int(counts.sum())
            for at, own, before, first in zip(members, counts, offsets, is_first, strict=True):
                row, shared, group = rows[at], pieces[at].shared, tile_groups[at]
                ranks = shared - np.cumsum(~first) - (own.cumsum() - own)[row]
                self.of_groups[group[first]] = (before[row] + ranks)[first]
                before = before.astype(np.min_scalar_type(self.count))
                self._renumberings.append(
                    Renumbering(pieces[at].rows, shared, before, first, group)
                )

    def __iter__(self) -> Iterator[Renumbering]:
        numbers = self.of_groups.astype(np.min_scalar_type(self.count))
        return (each._replace(numbers=numbers[each.numbers]) for each in self._renumberings)


class RenumberedStore:
    """The tiles' own labels, which are given their numbers in the whole picture as they are read.

    That is quicker than writing the whole map a second time, and takes half the disk space.
    """

    def __init__(self, tiles: Tiles, local: Store, numbers: Numbers) -> None:
        self.local, self.dtype = local, np.min_scalar_type(numbers.count)
        self._folder, self._side = tiles.new_folder(), tiles.side
        for tile, renumbering in zip(tiles.windows, numbers, strict=True):
            if renumbering.rows.any():
                file_of(self._folder, tile).write_bytes(pickle.dumps(renumbering))

    def renumbering(self, tile: Window) -> Renumbering:
        if not (path := file_of(self._folder, tile)).exists():
            return Renumbering(_NONE, _NONE, _NONE, _NONE, _NONE)
        renumbering: Renumbering = pickle.loads(path.read_bytes())
        return renumbering

    def is_empty(self, window: Window) -> bool:
        return self.local.is_empty(window)

    def read(self, window: Window) -> Array:
        local, side = self.local.read(window), self._side
        labels = np.empty(local.shape, self.dtype)
        for y in range(window.y0 // side * side, window.y1, side):
            for x in range(window.x0 // side * side, window.x1, side):
                tile = Window(x, y, x + side, y + side)
                part = tile.overlap(window).relative_to(window).slices
                table = self.renumbering(tile).table().astype(self.dtype)
                look_up(table, local[part], out=labels[part])
        return labels

    def discard(self) -> None:
        self.local.discard()


# Connected components.


class Components:
    """The connected components of a tiled label map. `local` has each tile's own numbers.

    If the labels are classes, `by_class` counts the components of each.
    """

    def __init__(self, tiles: Tiles, labels: StoredLabels, are_classes: bool = False) -> None:
        self.local, self.by_class, pieces = tiles.new_store(np.int32), Counter[int](), []
        for each, inner in tiles.map("joined", partial(_connect, labels, self.local, are_classes)):
            pieces.append(each)
            self.by_class.update(inner)
        self.seams = Seams(tiles, pieces)
        self.numbers = Numbers(tiles, pieces, self.seams.groups)
        if are_classes:
            self.by_class += _tally(self.seams.values)


def _connect(
    labels: StoredLabels, local: Store, are_classes: bool, window: Window
) -> tuple[Pieces, Counter[int]]:
    """Find a tile's components, and count by class those that touch no seam."""
    if labels.is_empty(window):
        return Pieces.of_empty(window), Counter()
    given = labels.read(window)
    components, count = connected_components(
        relabel_sequential(given)[0] if given.max() >= 2**31 else given
    )
    local.write(window, components)
    areas, values = _areas_and_values(components, count, given)
    pieces = describe_pieces(components, edges_of(components), areas, values)
    inner = np.delete(values, np.append(0, pieces.shared)) if are_classes else _NONE
    return pieces, _tally(inner)


def _tally(values: Array) -> Counter[int]:
    distinct, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def _areas_and_values(components: Array, count: int, labels: Array) -> tuple[Array, Array]:
    """Return the area and the label of each component, after a 0 for the background."""
    runs = find_runs(components, count)
    (y, x, stop), firsts = runs.extents.T, runs.starts[:-1]
    areas, values = np.add.reduceat(stop - x, firsts), labels[y[firsts], x[firsts]]
    return np.insert(areas.astype(np.int32), 0, 0), np.insert(values, 0, 0)


# The sieve.


def sieve_tiles(tiles: Tiles, labels: StoredLabels, min_area: int, *, drop: bool) -> StoredLabels:
    """Do what `sieve` does to the whole label map, round by round, and discard `labels`."""
    min_area = min(min_area, tiles.whole.width * tiles.whole.height + 1)
    while True:
        components = Components(tiles, labels)
        seams, round_ = components.seams, _SieveRound(labels, components.local, min_area, drop)
        areas = seams.by_tile(seams.areas.astype(np.int64))
        if drop:
            values = seams.values * (seams.areas >= min_area)
        else:
            proposals = tiles.map("sieved", round_.propose, components.numbers, areas)
            values, changed = _settle(components, min_area, [each for each, _ in proposals])
            if not (changed or any(changed for _, changed in proposals)):
                components.local.discard()
                return labels
        result = tiles.new_store(labels.dtype)
        apply = partial(round_.apply, result)
        tiles.map("sieved", apply, components.numbers, areas, seams.by_tile(values))
        labels.discard()
        components.local.discard()
        if drop:
            return result
        labels = result


class _TileGraph(NamedTuple):
    """A tile's components, ranked by their numbers in the whole picture, which settle ties."""

    ranks: Array  # H×W.
    shared: Array  # The rank of each shared piece.
    # These have an entry for each rank.
    numbers: Array
    areas: Array
    values: Array
    targets: Array  # The neighbour in this tile that the component would join, or else itself.
    ends: Array  # The end of its chain of targets, or the first shared component in that chain.


class _SieveRound(NamedTuple):
    """One round of the sieve. Tiles propose a target for each shared piece, and then apply it."""

    labels: StoredLabels
    local: Store
    min_area: int
    drop: bool

    def propose(self, window: Window, renumbering: Renumbering, areas: Array) -> tuple[Array, bool]:
        """Return the shared pieces' targets for `_settle`, and whether any piece has one."""
        if not renumbering.rows.any():
            return np.empty((4, 0), np.int64), False
        graph = self._graph(window, renumbering, areas)
        best = graph.targets[graph.shared]
        end = graph.ends[best]
        proposal = [graph.areas[best], graph.numbers[best], graph.numbers[end], graph.values[end]]
        return np.array(proposal), bool((graph.targets != np.arange(len(graph.targets))).any())

    def apply(
        self, result: Store, window: Window, renumbering: Renumbering, areas: Array, values: Array
    ) -> None:
        if renumbering.rows.any():
            graph = self._graph(window, renumbering, areas)
            graph.values[graph.shared] = values
            table = graph.values * (graph.areas >= self.min_area) if self.drop else graph.values
            result.write(window, look_up(table[graph.ends].astype(result.dtype), graph.ranks))

    def _graph(self, window: Window, renumbering: Renumbering, shared_areas: Array) -> _TileGraph:
        numbers, rank = np.unique(renumbering.table(), return_inverse=True)
        ranks = look_up(rank.astype(np.int32), self.local.read(window))
        areas, values = _areas_and_values(ranks, len(numbers) - 1, self.labels.read(window))
        areas, values = areas.astype(np.int64), values.astype(np.int64)
        shared = rank[renumbering.shared]
        areas[shared] = shared_areas
        targets = merge_targets(ranks, areas, 0 if self.drop else self.min_area)
        within = targets.copy()
        within[shared] = shared
        return _TileGraph(ranks, shared, numbers, areas, values, targets, chain_ends(within))


def _settle(components: Components, min_area: int, proposals: list[Array]) -> tuple[Array, bool]:
    """Return the new label of each component at a seam, and whether any of them joins another.

    A candidate is a column of four: a neighbour's area and number, and the number and the label of
    the component in which the chain from that neighbour ends, or leaves the tile.
    """
    seams, numbers = components.seams, components.numbers.of_groups
    touching = seams.touching()
    small, other = touching[:, seams.areas[touching[0]] < min_area]
    areas = seams.areas.astype(np.int64)
    across = np.array([areas[other], numbers[other], numbers[other], seams.values[other]], np.int64)
    owners, candidates = np.append(seams.groups, small), np.hstack([*proposals, across])
    order = np.lexsort((candidates[1], candidates[0], owners))
    _, chosen, end, values = candidates[:, order[np.diff(owners[order], append=-1) != 0]]
    by_number = numbers.argsort()
    found = by_number[np.searchsorted(numbers[by_number], end).clip(max=len(numbers) - 1)]
    targets = np.where(numbers[found] == end, found, np.arange(len(numbers)))
    return values[chain_ends(targets)], bool((chosen != numbers).any())
