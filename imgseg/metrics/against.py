"""Any families of scores for a result against its truth, each from the numbering that it needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from imgseg.core.label_map import VOID, LabelMap, is_among
from imgseg.metrics.pairs import Numbering, Pair, pairs_of
from imgseg.metrics.table import ALWAYS, FAMILIES
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice

_MOST_CLASSES = 32


@dataclass(frozen=True)
class Against:
    result: LabelMap
    truth: LabelMap
    valid: Array | None  # The pixels that the image does not leave out.
    ignore: Sequence[int]  # Values of the truth. Of annotations, they are classes.
    numbering: Numbering
    _pairs: dict[tuple[int, int], list[Pair]] = field(default_factory=dict)

    def scores(self, families: Sequence[str]) -> dict[str, Any]:
        row = {}
        for family in FAMILIES.values():
            if family.name == ALWAYS or family.name in families:
                row.update(family.function(self.pairs(family.reads))._asdict())
        if "objects" in families:
            pair = self.pairs("objects")[0]
            row["object_f1"].classes = _object_classes(self.result) | _object_classes(self.truth)
            if not self.truth.views:
                _warn_of_classes("truth", pair.truth, pair.table.region, pair.kept)
            if not self.result.views and self.numbering is Numbering.CLASSES:
                _warn_of_classes("result", pair.labels, pair.table.segment, pair.kept)
        return row

    def pairs(self, view: str | None) -> list[Pair]:
        """Families that read the same two arrays share their contingency table."""
        labels, truths = self.result.view(view), self.truth.view(view)
        key = id(labels), id(truths)
        if key not in self._pairs:
            valid, ignore, classes = self.valid, self.ignore, self.truth.view("classes")
            if ignore and truths is not classes:
                kept = ~is_among(classes, ignore).reshape(classes.shape[-2:])
                valid, ignore = kept if valid is None else valid & kept, ()
            pairs = pairs_of(labels, truths, valid, ignore, self.numbering)
            names = {**self.result.names, **self.truth.names}
            self._pairs[key] = [replace(pair, names={**pair.names, **names}) for pair in pairs]
        return self._pairs[key]


def _object_classes(labels: LabelMap) -> frozenset[int | str]:
    numbers = set(labels.class_of.values()) - {0, VOID}
    return frozenset(labels.names.get(number, number) for number in numbers)


def _warn_of_classes(role: str, labels: Array, scored: Array, kept: Array | None) -> None:
    """A few values in many pieces are hardly objects. `scored` lists those that `kept` has."""
    from imgseg.labels.components import connected_pieces
    from imgseg.labels.segments import renumbered

    values = len(np.setdiff1d(scored, [0, VOID]))
    if not 0 < values <= _MOST_CLASSES:
        return
    _, count = connected_pieces(renumbered(labels if kept is None else labels * kept)[0])
    if values == 1 and count > 1:
        notice(
            f"the {role} has one value in {count:,} pieces, which are scored as one object; "
            '`read_as="objects"` parts them'
        )
    elif count >= 2 * values:
        notice(
            f"the {role} has {values} values in {count:,} pieces, and each value is scored as one "
            "object; if they are classes, the object scores mean nothing"
        )
