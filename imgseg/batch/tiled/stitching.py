"""Joining the labels of tiles across their seams: numbering, connected components and the sieve.

Each tile numbers its own pieces in raster order, and reports only those that touch a seam, with how
many pieces start in each of its rows. That is enough to give every segment the number that it has
in the whole picture, while memory grows only with the length of the seams.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from imgseg.batch.tiled.grid import Store, Tiles, discard, save
from imgseg.core.window import Window
from imgseg.labels.components import chain_ends, connected_components, merge_targets
from imgseg.labels.segments import look_up, relabel_sequential
from imgseg.runtime.arrays import Array

_NONE = np.empty(0, np.int64)


class Pieces(NamedTuple):
    """What a tile reports of its pieces, which it numbers from 1 in raster order."""

    rows: Array  # For each row of the tile, the number of pieces whose first pixel is in it.
    shared: Array = _NONE  # The rising numbers of the pieces that may go on in another tile.
    areas: Array = _NONE  # The area of each of those.
    values: Array = _NONE  # Shared pieces that touch are one segment if their values are equal.
    # Along the top, bottom, left and right edges: each pixel's index in `shared`, or −1.
    edges: Sequence[Array] = ()


def first_rows(labels: Array) -> Array:
    """Count the labels that start in each row, if they are numbered in raster order."""
    return np.diff(np.maximum.accumulate(labels.max(axis=1)), prepend=0).astype(np.int32)


def edges_of(array: Array) -> list[Array]:
    return [array[0], array[-1], array[:, 0], array[:, -1]]


def describe_pieces(labels: Array, edges: Sequence[Array], areas: Array, values: Array) -> Pieces:
    """Report a tile's pieces, given their labels on its edges and tables by label from 0."""
    shared = np.setdiff1d(np.concatenate(edges), [0])
    indices = [(np.searchsorted(shared, edge, "right") - 1).astype(np.int32) for edge in edges]
    return Pieces(first_rows(labels), shared, areas[shared], values[shared], indices)


class Seams:
    """The shared pieces of all tiles, in one sequence, and the segments that they make.

    `groups` gives each piece's segment, and `touching` has the pairs of different segments that
    meet at a seam, both ways round.
    """

    def __init__(self, tiles: Tiles, pieces: Sequence[Pieces]) -> None:
        starts, columns = np.cumsum([0, *(len(each.shared) for each in pieces)]), tiles.shape[1]
        pairs = [np.empty((2, 0), np.int64)]
        for at, ours in enumerate(pieces):
            for other, side in ((at - columns, 0), (at - 1 if at % columns else -1, 2)):
                if other >= 0 and ours.edges and pieces[other].edges:
                    pair = np.array([ours.edges[side], pieces[other].edges[side + 1]])
                    starts_run = np.diff(pair, prepend=-1).any(axis=0) & (pair >= 0).all(axis=0)
                    pairs.append(pair[:, starts_run] + starts[[at, other], np.newaxis])
        meeting, values = np.hstack(pairs), np.concatenate([each.values for each in pieces])
        joined = values[meeting[0]] == values[meeting[1]]
        links = np.ones(joined.sum(), bool), tuple(meeting[:, joined])
        graph = scipy.sparse.coo_array(links, shape=(len(values) + 1,) * 2)  # It cannot be empty.
        self.groups = scipy.sparse.csgraph.connected_components(graph, directed=False)[1][:-1]
        self.areas = np.bincount(self.groups, np.concatenate([each.areas for each in pieces]))
        self.values = np.zeros(len(self.areas), values.dtype)
        self.values[self.groups] = values
        apart = self.groups[meeting[:, ~joined]]
        self.touching, self._starts = np.hstack([apart, apart[::-1]]), starts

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
        """Return the number of the segment of each piece, from 0."""
        row = np.repeat(np.arange(len(self.rows), dtype=np.int32), self.rows)
        counted = np.ones(len(row), bool)
        counted[self.shared - 1] = self.is_first
        counts = self.rows - np.bincount(row[~counted], minlength=len(self.rows))
        table = np.append(0, counted.cumsum() + (self.offsets - counts.cumsum() + counts)[row])
        table[self.shared] = self.numbers
        return table


class Numbers:
    """The numbers of all segments, in raster order of their first pixels.

    `groups` gives the segment of each shared piece, and those that are not `kept` get 0.
    """

    def __init__(
        self, tiles: Tiles, pieces: Sequence[Pieces], groups: Array, kept: Array | None = None
    ) -> None:
        self._pieces, self._windows, self._side = pieces, tiles.windows, tiles.side
        cuts = np.cumsum([len(each.shared) for each in pieces])[:-1]
        rows = [np.searchsorted(each.rows.cumsum(), each.shared) for each in pieces]
        y = np.concatenate([row + tile.y0 for row, tile in zip(rows, self._windows, strict=True)])
        order = np.argsort(y, kind="stable")  # Within a row, the pieces are already in order.
        is_first = np.zeros(len(groups), bool)
        is_first[order[np.unique(groups[order], return_index=True)[1]]] = True
        if kept is not None:
            is_first &= kept[groups]
        self._is_first = np.split(is_first, cuts)
        counts, ranks = np.zeros((tiles.whole.height, tiles.shape[1]), np.int32), []
        for tile, each, row, first in zip(self._windows, pieces, rows, self._is_first, strict=True):
            own = each.rows - np.bincount(row[~first], minlength=len(each.rows))
            counts[self._cells(tile)] = own
            ranks.append(each.shared - np.cumsum(~first) - (own.cumsum() - own)[row])
        self._offsets = counts.cumsum(dtype=np.int64).reshape(counts.shape)
        self.count = int(self._offsets[-1, -1])
        self._offsets -= counts
        columns = np.repeat([tile.x0 // tiles.side for tile in self._windows], [*map(len, rows)])
        self.of_groups = np.zeros(groups.max(initial=-1) + 1, np.int64)
        numbers = self._offsets[y, columns] + np.concatenate(ranks)
        self.of_groups[groups[is_first]] = numbers[is_first]
        self._numbers = np.split(self.of_groups[groups], cuts)

    def _cells(self, tile: Window) -> tuple[slice, int]:
        return tile.slices[0], tile.x0 // self._side

    def __iter__(self) -> Iterator[Renumbering]:
        each = zip(self._windows, self._pieces, self._is_first, self._numbers, strict=True)
        for tile, pieces, is_first, numbers in each:
            offsets = self._offsets[self._cells(tile)].copy()
            yield Renumbering(pieces.rows, pieces.shared, offsets, is_first, numbers)


def renumber(tiles: Tiles, local: Store, numbers: Numbers) -> Store:
    """Turn the tiles' own numbers into those of the whole picture, and discard the former."""
    labels = tiles.new_store(np.min_scalar_type(numbers.count))
    tiles.do("numbered", partial(_renumber_tile, local, labels), numbers)
    discard(local)
    return labels


def _renumber_tile(local: Store, labels: Store, window: Window, renumbering: Renumbering) -> None:
    if renumbering.rows.any():
        save(
            labels, window, look_up(renumbering.table().astype(labels.dtype), local[window.slices])
        )


# Connected components.


class Components:
    """The connected components of a tiled label map. `local` has each tile's own numbers.

    If the labels are classes, `by_class` counts the components of each.
    """

    def __init__(self, tiles: Tiles, labels: Store, are_classes: bool = False) -> None:
        self.local, self.by_class, pieces = tiles.new_store(np.int32), Counter[int](), []
        for each, inner in tiles.map("joined", partial(_connect, labels, self.local, are_classes)):
            pieces.append(each)
            self.by_class.update(inner)
        self.seams = Seams(tiles, pieces)
        self.numbers = Numbers(tiles, pieces, self.seams.groups)
        self.by_class.update(self.seams.values.tolist() if are_classes else ())


def _connect(
    labels: Store, local: Store, are_classes: bool, window: Window
) -> tuple[Pieces, Counter[int]]:
    """Find a tile's components, and count by class those that touch no seam."""
    given = labels[window.slices]
    if not given.any():
        return Pieces(np.zeros(window.height, np.int32)), Counter()
    components, _ = connected_components(
        relabel_sequential(given)[0] if given.max() >= 2**31 else given
    )
    save(local, window, components)
    areas, values = _areas_and_values(components, given)
    pieces = describe_pieces(components, edges_of(components), areas, values)
    inner = np.delete(values, [0, *pieces.shared]) if are_classes else _NONE
    return pieces, Counter(inner.tolist())


def _areas_and_values(components: Array, labels: Array) -> tuple[Array, Array]:
    areas = np.bincount(components.ravel())
    values = np.zeros(len(areas), np.int64)
    values[components] = labels
    return areas, values


# The sieve.


def sieve_tiles(tiles: Tiles, labels: Store, min_area: int, *, drop: bool) -> Store:
    """Do what `sieve` does to the whole label map, round by round, and discard `labels`."""
    min_area = min(min_area, tiles.whole.width * tiles.whole.height + 1)
    while True:
        components = Components(tiles, labels)
        seams, round_ = components.seams, _SieveRound(labels, components.local, min_area, drop)
        areas = seams.by_tile(seams.areas.astype(np.int64))
        if drop:
            values = seams.values * (seams.areas >= min_area)
        else:
            proposals = list(tiles.map("sieved", round_.propose, components.numbers, areas))
            values, changed = _settle(components, min_area, [each for each, _ in proposals])
            if not (changed or any(changed for _, changed in proposals)):
                discard(components.local)
                return labels
        result = tiles.new_store(labels.dtype)
        apply = partial(round_.apply, result)
        tiles.do("sieved", apply, components.numbers, areas, seams.by_tile(values))
        discard(labels, components.local)
        if drop:
            return result
        labels = result


class _TileGraph(NamedTuple):
    """A tile's components, ranked by their numbers in the whole picture, which break ties."""

    ranks: Array  # H×W.
    shared: Array  # The rank of each shared piece.
    # These have an entry for each rank.
    numbers: Array
    areas: Array
    values: Array
    targets: Array  # The neighbour in this tile that it would join, or itself.
    ends: Array  # Where its chain of targets ends, or reaches a shared component.


class _SieveRound(NamedTuple):
    """One round of the sieve. Tiles propose a target for each shared piece, and then apply it."""

    labels: Store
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
            save(result, window, look_up(table[graph.ends].astype(result.dtype), graph.ranks))

    def _graph(self, window: Window, renumbering: Renumbering, shared_areas: Array) -> _TileGraph:
        numbers, rank = np.unique(renumbering.table(), return_inverse=True)
        ranks = look_up(rank.astype(np.int32), self.local[window.slices])
        areas, values = _areas_and_values(ranks, self.labels[window.slices])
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
    small, other = seams.touching[:, seams.areas[seams.touching[0]] < min_area]
    areas = seams.areas.astype(np.int64)
    across = np.array([areas[other], numbers[other], numbers[other], seams.values[other]])
    owners, candidates = np.append(seams.groups, small), np.hstack([*proposals, across])
    order = np.lexsort((candidates[1], candidates[0], owners))
    _, chosen, end, values = candidates[:, order[np.diff(owners[order], append=-1) != 0]]
    by_number = numbers.argsort()
    found = by_number[np.searchsorted(numbers[by_number], end).clip(max=len(numbers) - 1)]
    targets = np.where(numbers[found] == end, found, np.arange(len(numbers)))
    return values[chain_ends(targets)], bool((chosen != numbers).any())
