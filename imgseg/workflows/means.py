"""Running means over rows of results, in memory that does not grow."""

import math
from collections import Counter, defaultdict

from imgseg.workflows.jobs import Row

_AVERAGED = (
    *("threshold", "k", "segments", "psnr", "largest_error", "silhouette", "silhouette_margin"),
    *("ari", "rand_index", "variation_of_information", "covering", "seconds"),
)
_CAVEATS = {
    "psnr": "a mean PSNR leaves out the pictures that are exact",
    "silhouette": "a mean silhouette leaves out the pictures where it is undefined",
}


class Means:
    """A value that is null in a row is left out of its mean."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()
        self._nulls: set[str] = set()

    def add(self, row: Row) -> None:
        for key in _AVERAGED:
            if key in row:
                # Independent margins add as squares.
                self._sums[key] += (row[key] or 0) ** (2 if key == "silhouette_margin" else 1)
                self._counts[key] += row[key] is not None
                if row[key] is None:
                    self._nulls.add(key)

    @property
    def caveats(self) -> list[str]:
        return [text for key, text in _CAVEATS.items() if key in self._nulls and self._counts[key]]

    def row(self) -> Row:
        sums = dict(self._sums)
        if "silhouette_margin" in sums:
            sums["silhouette_margin"] = math.sqrt(sums["silhouette_margin"])
        return {key: sums[key] / self._counts[key] if self._counts[key] else None for key in sums}
