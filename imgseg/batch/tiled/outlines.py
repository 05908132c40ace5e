"""Joining the outlines that several tiles have traced of one segment.

Each tile closes its rings along the seams. Where a segment lies on both sides of a seam, the two
tiles run along it in opposite directions. Those stretches cancel, and the remaining edges are
linked into the rings that tracing the whole picture would give.
"""

import numpy as np
import scipy

from imgseg.batch.tiled.parts import as_records
from imgseg.core.window import Window
from imgseg.labels.contours import Rings
from imgseg.runtime.arrays import Array


def edges_of_rings(rings: Rings, tile: int) -> Array:
    """Return a record of each directed edge. Its `piece` names its component, among all tiles."""
    lengths = np.diff(rings.starts)
    return as_records(
        rings.labels.repeat(lengths),
        piece=(rings.outer.cumsum() + (tile << 32)).repeat(lengths),
        start=rings.points,
        end=rings.points[rings.following()],
    )


def join_edges(edges: Array, whole: Window, side: int) -> Rings:
    """Make rings from the edges that tiles of this side have traced, in the order of `Rings`."""
    pieces, edges["piece"] = np.unique(edges["piece"], return_inverse=True)
    links = []
    for axis in (0, 1):
        line = edges["start"][:, axis]
        on_seam = (line == edges["end"][:, axis]) & (line % side == 0)
        remaining, meeting = _cancel(edges[on_seam], axis)
        edges = np.concatenate([edges[~on_seam], remaining])
        links.append(meeting)
    components = _groups(np.hstack(links), len(pieces))[edges["piece"]]
    starts, ends = (edges[each] @ np.array([1, whole.width + 1]) for each in ("start", "end"))
    # Sorting by this key puts each ring's top left vertex first, where a traced ring starts.
    vertices = (whole.width + 1) * (whole.height + 1)
    keys = components.astype(np.int64) * vertices + starts
    order = keys.argsort(kind="stable")
    edges, keys, components = edges[order], keys[order], components[order]
    steps = (edges["end"] - edges["start"]).astype(np.int64)
    following = _following(keys, keys - starts[order] + ends[order], steps)

    ring_of = _groups(np.array([np.arange(len(edges)), following]), len(edges))
    firsts = np.unique(ring_of, return_index=True)[1]
    arms = (edges["start"] - edges["start"][firsts][ring_of]).astype(float)
    outer = np.bincount(ring_of, _cross(arms, steps)) > 0
    corners = keys[components.searchsorted(components[firsts])] % vertices
    labels = edges["label"][firsts]

    # A seam leaves a vertex wherever it cuts a straight edge, and those are dropped.
    kept = np.ones(len(edges), bool)
    kept[following] = (_cross(steps, steps[following]) != 0) | (edges["end"] % side).all(axis=1)
    path = np.lexsort((-_steps_to_end(following, firsts), ring_of))
    path = path[kept[path]]
    bounds = np.append(0, np.bincount(ring_of[path]).cumsum())
    rings = Rings(edges["start"][path], np.zeros(len(path), bool), bounds, labels, outer)
    return rings.take(np.lexsort((firsts, ~outer, components[firsts], corners, labels)))


def _cancel(edges: Array, axis: int) -> tuple[Array, Array]:
    """Remove the stretches that a label's edges cover in both directions, on lines across `axis`.

    Returns the edges that remain, and as 2×n the pieces that meet along those stretches.
    """
    along = np.array([edges["start"][:, 1 - axis], edges["end"][:, 1 - axis]])
    # An edge adds its piece's number at its lower end and takes it away at its upper end. The
    # running sums then give the piece that runs forwards along each stretch, and the one backwards.
    forwards = along[1] > along[0]
    numbers = (edges["piece"] + 1) * np.array([forwards, ~forwards])
    places = np.append(along.min(axis=0), along.max(axis=0))
    lines, labels = np.tile(edges["start"][:, axis], 2), np.tile(edges["label"], 2)
    order = np.lexsort((places, lines, labels))
    places, lines, labels = places[order], lines[order], labels[order]
    ahead, back = np.hstack([numbers, -numbers])[:, order].cumsum(axis=1)[:, :-1]
    has_length = np.diff(places) > 0
    both = has_length & (ahead > 0) & (back > 0)
    at = np.flatnonzero(has_length & ((ahead > 0) != (back > 0)))
    remaining = np.empty(len(at), edges.dtype)
    remaining["label"], remaining["piece"] = labels[at], ahead[at] + back[at] - 1
    for name, is_upper in (("start", back[at] > 0), ("end", ahead[at] > 0)):
        remaining[name][:, axis], remaining[name][:, 1 - axis] = lines[at], places[at + is_upper]
    return remaining, np.array([ahead[both], back[both]]) - 1


def _following(starts: Array, ends: Array, steps: Array) -> Array:
    """Return the index of the edge that follows each edge, given their sorted `starts`.

    Two edges leave a vertex at which a component touches itself diagonally. The one further to the
    left is taken, as in tracing, so that no ring touches itself.
    """
    first, last = starts.searchsorted(ends), starts.searchsorted(ends, "right") - 1
    turns = [
        np.arctan2(_cross(steps, steps[each]), (steps * steps[each]).sum(axis=1))
        for each in (first, last)
    ]
    return np.where(turns[0] <= turns[1], first, last)


def _cross(ours: Array, theirs: Array) -> Array:
    product: Array = ours[:, 0] * theirs[:, 1] - ours[:, 1] * theirs[:, 0]
    return product


def _groups(links: Array, count: int) -> Array:
    """Number the connected components of a graph of `count` nodes, whose 2×n links are given."""
    graph = scipy.sparse.coo_array((np.ones(links.shape[1], bool), tuple(links)), (count, count))
    groups: Array = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    return groups


def _steps_to_end(following: Array, firsts: Array) -> Array:
    """Count the edges after each one in its ring, which starts at `firsts`, by pointer jumping."""
    is_last = np.isin(following, firsts)
    targets, steps = np.where(is_last, np.arange(len(following)), following), 1 - is_last
    while not is_last[targets].all():
        targets, steps = targets[targets], steps + steps[targets]
    return np.asarray(steps)
