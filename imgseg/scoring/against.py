"""Any families of scores for a result against its truth, each from the numbering that it needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from imgseg.io.label_map import LabelMap
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice
from imgseg.scoring.pairs import Numbering, Pair, pairs_of
from imgseg.scoring.table import ALWAYS, FAMILIES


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
        if row.get("true_objects") == 1:
            self._warn_of_pieces()
        return row

    def pairs(self, view: str | None) -> list[Pair]:
        """Families that read the same two arrays share their contingency table."""
        labels, truths = self.result.view(view), self.truth.view(view)
        key = id(labels), id(truths)
        if key not in self._pairs:
            valid, ignore, classes = self.valid, self.ignore, self.truth.view("classes")
            if ignore and truths is not classes:
                kept = ~np.isin(classes, ignore).reshape(classes.shape[-2:])
                valid, ignore = kept if valid is None else valid & kept, ()
            pairs = pairs_of(labels, truths, valid, ignore, self.numbering)
            names = {**self.result.names, **self.truth.names}
            self._pairs[key] = [replace(pair, names=names) for pair in pairs]
        return self._pairs[key]

    def _warn_of_pieces(self) -> None:
        from imgseg.features.pieces import connected_pieces

        pair = self.pairs("objects")[0]
        inside = pair.truth != 0 if pair.kept is None else (pair.truth != 0) & pair.kept
        if not self.truth.views and (count := connected_pieces(inside)[1]) > 1:
            notice(
                f"the truth has one value in {count:,} pieces, which are scored as one object; "
                '`read_as="objects"` parts them'
            )
