"""A label map with all that its file says about the numbers."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from imgseg.io.metadata import Metadata
from imgseg.io.shapes.sheet import NO_CLASS
from imgseg.runtime.arrays import Array

VOID = -(2**62)  # No mask has this label of its own.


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
        inside = (labels != 0) & (labels != VOID)
        if labels.ndim == 3 and len(labels) > 1:
            return self
        if not inside.any() or (labels[inside] != labels[inside][0]).any():
            return self
        pieces, count = ndimage.label(inside)
        objects = np.where(inside, pieces, labels)
        views, value = {"classes": labels, "objects": objects}, int(labels[inside][0])
        class_of = dict.fromkeys(range(1, count + 1), value) if self.names else {}
        return self._replace(labels=objects, views=views, class_of=class_of)
