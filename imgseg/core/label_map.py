"""The `LabelMap` record, and helpers for integer labels of any type with missing pixels."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.core.metadata import Metadata
from imgseg.core.window import Window
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

# The label of a missing pixel. Its bits are arbitrary, so that no map is likely to use it as an id,
# and float64 holds it exactly. A uint64 map holds the same bits, so test for it with `is_void`.
VOID = -0x5EED_1E55_C0FF_E000
_LARGEST_FLOAT_LABEL = 2**62  # Floats beyond this are not converted to int64 labels.
DEFAULT_CLASS = "object"  # The class given to a segment without one, where a format demands it.


class LabelMap(NamedTuple):
    """An array of labels together with its georeferencing and what is known about its classes."""

    labels: Array  # H×W, or T×H×W for a ground truth by T annotators.
    metadata: Metadata = Metadata()
    # The same pixels numbered as "classes" and as "objects", where both are known, as they are for
    # annotations. `labels` is then one of the two.
    views: Mapping[str, Array] = {}
    class_of: Mapping[int, int] = {}  # The class number of each object.
    names: Mapping[int, str] = {}  # The name of each class number.
    picture: str | None = None  # The file name of the picture that was annotated.
    by_class: bool = False  # Whether the user has said that each label is a class.
    window: Window | None = None  # The rectangle that was segmented, if not the whole picture.

    def view(self, kind: str | None) -> Array:
        """Return the labels numbered as "classes" or "objects", or else `labels` as it is."""
        return self.views.get(kind or "", self.labels)

    @property
    def has_classes(self) -> bool:
        """Whether the class of each label is known."""
        return self.by_class or bool(self.class_of or (self.views and self.names))

    def class_number_and_name(self, label: int) -> tuple[int, str]:
        """Return the number and the name of the class that a label belongs to."""
        if not self.has_classes:
            return 1, DEFAULT_CLASS
        number = label if self.by_class else self.class_of[label]
        return number, self.names.get(number, str(number))

    def changed(self, change: Callable[[Array], Array]) -> "LabelMap":
        """Return a copy with `change` applied to the labels, in each of their numberings."""
        arrays = {id(each): each for each in (self.labels, *self.views.values())}
        done = {key: change(each) for key, each in arrays.items()}
        views = {kind: done[id(each)] for kind, each in self.views.items()}
        return self._replace(labels=done[id(self.labels)], views=views)


def as_labels(labels: ArrayLike) -> Array:
    """Convert labels to an integer array. Whole floats are accepted, and masked pixels are void."""
    if isinstance(labels, list | tuple) and any(map(np.ma.is_masked, labels)):
        return np.stack([as_labels(each).astype(np.int64) for each in labels])
    if isinstance(labels, np.ma.MaskedArray) and np.ma.is_masked(labels):
        filled = as_labels(labels.filled(0))
        marked = np.where(labels.mask, np.int64(VOID), filled.astype(np.int64))
        return marked.view(np.uint64) if exceeds_int64(filled) else marked
    array = np.asarray(labels)
    if isinstance(labels, list | tuple) and array.dtype.kind == "f" and (array >= 2**53).any():
        # NumPy makes floats of a mixture of int64 and uint64, which would join neighbouring ids.
        exact = np.array(labels, object)
        if array.min() >= 0 and all(isinstance(each, Integral) for each in exact.flat):
            array = exact.astype(np.uint64)
    if array.dtype.kind == "b":
        return array.astype(np.uint8)
    if array.dtype.kind == "f" and is_whole(array).all():
        return array.astype(np.int64)
    if array.dtype.kind not in "ui":
        raise InputError(f"labels must be whole numbers, and these {array.dtype} values are not")
    return array


def signed_labels(labels: Array) -> Array:
    """Reinterpret uint64 labels as int64, since NumPy turns a mixture of the two into floats."""
    return labels.astype(np.int64) if _is_uint64(labels) else labels


def exceeds_int64(labels: Array) -> bool:
    """Return whether any id is 2**63 or more, and so would be negative as int64."""
    return _is_uint64(labels) and bool(((labels >= 2**63) & ~is_void(labels)).any())


def is_void(labels: Array) -> Array:
    """Return a mask of the pixels whose label is missing."""
    if labels.dtype.kind in "iu" and labels.itemsize < 8:
        # Such a type cannot hold VOID, and NumPy 2.1 can crash on comparing with such a number.
        return np.zeros(labels.shape, bool)
    void: Array = labels == (VOID % 2**64 if _is_uint64(labels) else VOID)
    return void


def is_among(labels: Array, values: Iterable[int]) -> Array:
    """Return a mask of the pixels that have one of `values`. Unlike `np.isin`, it never rounds."""
    found = np.zeros(labels.shape, bool)
    for value in values:
        found |= labels == value
    return found


def _is_uint64(labels: Array) -> bool:
    return labels.dtype.kind == "u" and labels.itemsize == 8


def is_whole(floats: Array) -> Array:
    """Return a mask of the floats that are whole numbers small enough for int64."""
    small = np.abs(floats) <= np.float64(_LARGEST_FLOAT_LABEL)
    whole: Array = small & (floats == np.rint(floats))
    return whole
