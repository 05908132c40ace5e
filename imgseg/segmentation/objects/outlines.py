"""Labels from the size at which they were found to the size of the image."""

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import parallel_map, row_bands


def resample(labels: Array, odds: Array, shape: tuple[int, ...]) -> Array:
    """The labels in that shape. Outlines follow the odds, and so fall between the old pixels."""
    if labels.shape == shape:
        return labels
    result = np.zeros(shape, np.int32)
    rows, columns = map(_neighbours, labels.shape, shape)
    parallel_map(
        lambda band: _resample(labels, odds, rows[band], columns, result[band]), row_bands(shape)
    )
    return result


def _neighbours(old: int, new: int) -> Array:
    """For each new pixel, the old ones on either side of its centre, and how far along it lies."""
    places = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
    table = np.empty(new, [("before", np.uint32), ("after", np.uint32), ("along", np.float64)])
    table["before"], table["after"], table["along"] = places, np.ceil(places), places % 1
    return table


@kernel
def _resample(labels: Array, odds: Array, rows: Array, columns: Array, result: Array) -> None:
    """Where the interpolated odds are positive, the label with most weight of the four nearest."""
    for y, row in enumerate(rows):
        for x, column in enumerate(columns):
            top, bottom, down = row["before"], row["after"], row["along"]
            left, right, across = column["before"], column["after"], column["along"]
            corners = (top, left), (top, right), (bottom, left), (bottom, right)
            near = labels[corners[0]], labels[corners[1]], labels[corners[2]], labels[corners[3]]
            if near[0] == near[1] == near[2] == near[3]:
                result[y, x] = near[0]
                continue
            up, back = 1 - down, 1 - across
            shares = up * back, up * across, down * back, down * across
            balance, best, most = 0.0, 0, 0.0
            for i in range(4):
                # The pixels of an object that was dropped count as background.
                balance += shares[i] * abs(odds[corners[i]] - 0.5) * (1 if near[i] else -1)
                share = 0.0
                for j in range(4):
                    share += shares[j] * (near[j] == near[i])
                if near[i] and share > most:
                    best, most = near[i], share
            result[y, x] = best if balance > 0 else 0
