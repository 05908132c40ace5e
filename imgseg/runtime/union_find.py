"""Union-find (disjoint sets) on an array of parents, for use inside kernels."""

from typing import TypeVar

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel

Node = TypeVar("Node", int, np.uint32)


@kernel(inline=True)
def find_root(parent: Array, node: Node) -> Node:
    """Return the representative of the set that holds `node`: the member that is its own parent.

    The path is halved on the way up, which shortens later searches. To join two sets, make one
    root the parent of the other.
    """
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node
