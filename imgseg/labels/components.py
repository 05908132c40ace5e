"""Connected components of a label map, and the sieve that removes small ones.

Pixels are connected if they share an edge (4-connectivity). Labelling is the two-pass algorithm of
Rosenfeld and Pfaltz (1966) with a union-find forest. It gives the same result as
`skimage.measure.label`, which is its oracle. It is a kernel because importing scikit-image takes
0.2 to 0.4 s, which makes exporting or scoring a small label map about 30% slower.
"""

import numpy as np

from imgseg.core.label_map import LabelMap, is_void, signed_labels
from imgseg.labels.segments import look_up
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, lesser, signed
from imgseg.runtime.threads import row_bands
from imgseg.runtime.union_find import find_root


def connected_components(labels: Array) -> tuple[Array, int]:
    """Give each connected region of equal labels its own number, and return the map and the count.

    Components are numbered from 1, in raster order of their first pixels. Background (0) stays 0.
    """
    labels = frozen(labels, np.int32)
    components = np.empty(labels.shape, np.int32)
    parents = np.zeros(labels.size + 1, np.int32)  # Memory is only taken where it is written to.
    issued = 0
    for rows in row_bands(labels.shape):
        issued = _link_rows(labels, rows.start, rows.stop, issued, components, parents)
    count = _number_roots(parents[: issued + 1])
    return look_up(parents, components, out=components), count


def sieve(labels: Array, min_area: int, *, drop: bool) -> Array:
    """Remove the connected components that have fewer than `min_area` pixels.

    Each takes the label of its largest neighbour, as in GDAL's sieve filter, and one without a
    neighbour stays. With `drop`, small components become background instead.
    """
    min_area = min(int(min_area), labels.size + 1)  # The kernel needs it to fit in int64.
    while True:
        components, count = connected_components(labels)
        areas, label_of = np.zeros(count + 1, np.int64), np.zeros(count + 1, np.int32)
        np.add.at(areas, components.ravel(), 1)
        label_of[components] = labels
        if drop:
            return look_up(label_of * (areas >= min_area), components, out=components)
        targets = merge_targets(components, areas, min_area)
        if np.array_equal(targets, np.arange(count + 1)):
            return labels
        labels = look_up(label_of[chain_ends(targets)], components, out=components)


def merge_targets(components: Array, areas: Array, min_area: int) -> Array:
    """Return, for each component, the one that it joins in a round of the sieve, or itself.

    Of neighbours with equal areas, the one with the higher number is chosen.
    """
    targets = np.arange(len(areas), dtype=np.int32)
    for rows in row_bands(components.shape):
        _find_merge_targets(components, rows.start, rows.stop, areas, min_area, targets)
    return targets


def chain_ends(targets: Array) -> Array:
    """Follow each chain of targets to its end, since a target may itself join another."""
    while not np.array_equal(further := targets[targets], targets):
        targets = further
    return targets


def split_binary_mask(label_map: LabelMap) -> LabelMap:
    """Turn each connected component of a binary mask into an object of its own.

    A map with several foreground values, or a stack of several maps, is returned unchanged.
    """
    labels = label_map.labels
    inside = (labels != 0) & ~is_void(labels)
    if labels.ndim == 3 and len(labels) > 1:
        return label_map
    if not inside.any() or (labels[inside] != labels[inside][0]).any():
        return label_map
    components, count = connected_components(inside.reshape(inside.shape[-2:]))
    objects = np.where(inside, components, signed_labels(labels))
    views, value = {"classes": labels, "objects": objects}, int(labels[inside][0])
    class_of = dict.fromkeys(range(1, count + 1), value) if label_map.names else {}
    return label_map._replace(labels=objects, views=views, class_of=class_of)


@kernel
def _link_rows(
    labels: Array, top: int, bottom: int, issued: int, components: Array, parents: Array
) -> int:
    """Give provisional component numbers to the rows from `top` to `bottom` (the first pass).

    A run of equal labels takes the number of the matching pixel above it, or else a new one.
    Numbers that turn out to touch are united in the union-find forest `parents`, where a parent is
    never higher than its child. Returns how many numbers have been issued so far.
    """
    for y in range(top, bottom):
        component = 0
        for x in range(labels.shape[1]):
            label = labels[y, x]
            continues = x > 0 and labels[y, x - 1] == label
            if label == 0:
                component = 0
            elif y > 0 and labels[y - 1, x] == label:
                if not continues:
                    component = components[y - 1, x]
                elif component != components[y - 1, x]:
                    ours = find_root(parents, signed(component))
                    theirs = find_root(parents, signed(components[y - 1, x]))
                    parents[greater(ours, theirs)] = lesser(ours, theirs)
                    component = components[y - 1, x]
            elif not continues:
                issued += 1
                component = parents[issued] = issued
            components[y, x] = component
    return issued


@kernel
def _number_roots(parents: Array) -> int:
    """Turn the union-find forest into a table of final component numbers, and count them."""
    count = 0
    for component in range(1, len(parents)):
        if parents[component] == component:
            count += 1
            parents[component] = count
        else:
            parents[component] = parents[parents[component]]
    return count


@kernel
def _find_merge_targets(
    components: Array, top: int, bottom: int, areas: Array, min_area: int, targets: Array
) -> None:
    """For each small component, record the largest of its neighbours and itself in `targets`."""
    height, width = components.shape
    for y in range(top, bottom):
        for x in range(width):
            component = components[y, x]
            if component == 0 or areas[component] >= min_area:
                continue
            for row, column in ((y - 1, x), (y, x - 1), (y, x + 1), (y + 1, x)):
                other = components[row, column] if 0 <= row < height and 0 <= column < width else 0
                if other and (areas[other], other) > (
                    areas[targets[component]],
                    targets[component],
                ):
                    targets[component] = other
