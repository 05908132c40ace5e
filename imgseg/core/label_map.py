"""A label map in memory: its numbers, and all that its file says about them."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.annotations.sheet import NO_CLASS
from imgseg.core.metadata import Metadata
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

# The label of a missing pixel. Its bits are arbitrary, so that no map is likely to use it as an id,
# and float64 holds it exactly. A uint64 map holds the same bits, so test for it with `is_void`.
VOID = -0x5EED_1E55_C0FF_E000
_LARGEST_FLOAT_LABEL = 2**62


class LabelMap(NamedTuple):
    labels: Array  # H×W, or T×H×W for truths.
    metadata: Metadata = Metadata()
    # Annotations can be numbered as "classes" and as "objects". `labels` is one of the two.
    views: Mapping[str, Array] = {}
    class_of: Mapping[int, int] = {}  # By object.
    names: Mapping[int, str] = {}  # By class.
    picture: str | None = None  # The file name of the picture that was annotated.
    by_class: bool = False  # Whether the user has said that each label is a class.

    def view(self, kind: str | None) -> Array:
        return self.views.get(kind or "", self.labels)

    @property
    def has_classes(self) -> bool:
        return self.by_class or bool(self.class_of or (self.views and self.names))

    def kind(self, label: int) -> tuple[int, str]:
        """The number and the name of the class of one of `labels`, which may be an object."""
        if not self.has_classes:
            return 1, NO_CLASS
        number = label if self.by_class else self.class_of[label]
        return number, self.names.get(number, str(number))

    def changed(self, change: Callable[[Array], Array]) -> "LabelMap":
        """With this done to each numbering."""
        arrays = {id(each): each for each in (self.labels, *self.views.values())}
        done = {key: change(each) for key, each in arrays.items()}
        views = {kind: done[id(each)] for kind, each in self.views.items()}
        return self._replace(labels=done[id(self.labels)], views=views)

    def parted(self) -> "LabelMap":
        """If this is a mask of one value, each of its connected pieces becomes an object."""
        from scipy import ndimage

        labels = self.labels
        inside = (labels != 0) & ~is_void(labels)
        if labels.ndim == 3 and len(labels) > 1:
            return self
        if not inside.any() or (labels[inside] != labels[inside][0]).any():
            return self
        pieces, count = ndimage.label(inside)
        objects = np.where(inside, pieces, signed_labels(labels))
        views, value = {"classes": labels, "objects": objects}, int(labels[inside][0])
        class_of = dict.fromkeys(range(1, count + 1), value) if self.names else {}
        return self._replace(labels=objects, views=views, class_of=class_of)


def as_labels(labels: ArrayLike) -> Array:
    """An array of integers. Floats are accepted if they are whole. What is masked is `VOID`."""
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
    """uint64 as int64 with the same bits, since NumPy turns a mixture of the two into floats."""
    return labels.astype(np.int64) if _is_uint64(labels) else labels


def exceeds_int64(labels: Array) -> bool:
    """Whether some id is 2**63 or more, and so is negative in `signed_labels`."""
    return _is_uint64(labels) and bool(((labels >= 2**63) & ~is_void(labels)).any())


def is_void(labels: Array) -> Array:
    """Where the label is missing."""
    void: Array = labels == (VOID % 2**64 if _is_uint64(labels) else VOID)
    return void


def is_among(labels: Array, values: Iterable[int]) -> Array:
    """As `np.isin`, but exact for integers of any size."""
    found = np.zeros(labels.shape, bool)
    for value in values:
        found |= labels == value
    return found


def _is_uint64(labels: Array) -> bool:
    return labels.dtype.kind == "u" and labels.itemsize == 8


def is_whole(floats: Array) -> Array:
    """Where they are integers that int64 holds."""
    whole: Array = (np.abs(floats) <= np.float64(_LARGEST_FLOAT_LABEL)) & (
        floats == np.rint(floats)
    )
    return whole
