"""Running means over rows of results, in memory that does not grow."""

import math
from collections import Counter, defaultdict

from imgseg.workflows.jobs import Row

_AVERAGED = (
    *("threshold", "k", "segments", "psnr", "largest_error", "silhouette", "silhouette_margin"),
    *("ari", "rand_index", "variation_of_information", "covering", "seconds"),
)


class Means:
    """A value that is null in a row is left out of its mean."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()

    def add(self, row: Row) -> None:
        for key in _AVERAGED:
            if key in row:
                # Independent margins add as squares.
                self._sums[key] += (row[key] or 0) ** (2 if key == "silhouette_margin" else 1)
                self._counts[key] += row[key] is not None

    def row(self) -> Row:
        sums = dict(self._sums)
        if "silhouette_margin" in sums:
            sums["silhouette_margin"] = math.sqrt(sums["silhouette_margin"])
        return {key: sums[key] / self._counts[key] if self._counts[key] else None for key in sums}
