"""Running means over rows of results, in memory that does not grow."""

import math
from collections import Counter, defaultdict
from typing import Any

from imgseg.batch.jobs import Row
from imgseg.metrics.table import FAMILIES, SCORES

_AVERAGED = (
    *("threshold", "k", "segments", *SCORES, "silhouette_margin"),
    *("boundary_precision", "boundary_recall", "inertia", "area", "seconds"),
)
_CAVEATS = {
    "psnr": "a mean PSNR leaves out the pictures that are exact",
    "silhouette": "a mean silhouette leaves out the pictures where it is undefined",
}
MATCHED_NOTE = "the segments were matched to the true classes one to one, in the way that fits best"


class Means:
    """A value that is null in a row is left out of its mean. A family may pool its scores."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()
        self._nulls: set[str] = set()
        self._pools: dict[str, Any] = {}
        self._matched = False

    def add(self, row: Row) -> None:
        self._matched |= row.get("classes_matched", False)
        for name, family in FAMILIES.items():
            if family.pool and family.scores[0].key in row:
                self._pools.setdefault(name, family.pool()).add(row)
        for key in _AVERAGED:
            if key in row:
                # Independent margins add as squares.
                self._sums[key] += (row[key] or 0) ** (2 if key == "silhouette_margin" else 1)
                self._counts[key] += row[key] is not None
                if row[key] is None:
                    self._nulls.add(key)

    @property
    def caveats(self) -> list[str]:
        texts = [text for key, text in _CAVEATS.items() if key in self._nulls and self._counts[key]]
        texts += [text for pool in self._pools.values() for text in pool.caveats]
        return texts + [MATCHED_NOTE] * self._matched

    def row(self) -> Row:
        sums = dict(self._sums)
        if "silhouette_margin" in sums:
            sums["silhouette_margin"] = math.sqrt(sums["silhouette_margin"])
        row = {key: sums[key] / self._counts[key] if self._counts[key] else None for key in sums}
        for pool in self._pools.values():
            row.update(pool.row())
        return row
