"""A label map with all that its file says about the numbers."""

from collections.abc import Mapping
from typing import NamedTuple

from imgseg.io.metadata import Metadata
from imgseg.runtime.arrays import Array


class LabelMap(NamedTuple):
    labels: Array  # H×W, or T×H×W for several truths.
    metadata: Metadata = Metadata()
    # Annotations can be numbered as "classes" and as "objects". `labels` is one of the two.
    views: Mapping[str, Array] = {}
    class_of: Mapping[int, int] = {}  # By object.
    names: Mapping[int, str] = {}  # By class.
    picture: str | None = None  # The file name of the picture that was annotated.

    def view(self, kind: str | None) -> Array:
        return self.views.get(kind or "", self.labels)
