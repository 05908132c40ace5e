"""The damage check: a safety net that notices a ruined picture, whatever ruined it.

It knows nothing of how a palette is chosen or applied. It compares the mean colour of each block
with the original's, as seen over black and over white. Dither and loss average out over a block, so
a large difference there is a blob that anyone would see.
"""

from collections.abc import Sized

import numpy as np

from imgseg.compression.palette.options import COLORS, LOSS
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, lesser, unrolled

# The side of a block, in pixels. In a larger one, the errors of a flat blob would cancel out.
_SIDE = 4
# How many levels a block's mean may be off with 256 colours at the default loss. It is about the
# step between 256 colours that are spread evenly over the whole RGB cube.
_TOLERANCE = 40


class DamageCheck:
    """Finds the 4×4 block whose mean colour compression changed most, in a picture or animation.

    `k` and `loss` are the settings that made the result. Colours that the user fixed may be any
    distance from the picture's, so with `fixed_palette` nothing counts as damage.
    """

    def __init__(self, k: int, loss: float, fixed_palette: bool = False) -> None:
        # The step between evenly spread colours shrinks with the cube root of their number.
        self.allowed = _TOLERANCE * (COLORS / k) ** (1 / 3) * max(loss / LOSS, 1) ** 0.5
        self.worst, self._corner, self._skipped = 0.0, (0, 0), fixed_palette

    def compare(self, original: Array, result: Array) -> None:
        """Check a picture or frame against its original. Both are uint8 with the same channels."""
        if self._skipped:
            return
        height, width, channels = original.shape
        before, after = (frozen(each).reshape(height, -1) for each in (original, result))
        columns = np.empty(width * channels, np.int32)
        error, x, y = _worst_block(before, after, unrolled(channels), columns)
        if error > self.worst:
            self.worst, self._corner = error, (x, y)

    @property
    def damage(self) -> str | None:
        """A clause for a message that says where the result is damaged, or None if it is sound."""
        if self.worst <= self.allowed:
            return None
        x, y = self._corner
        return (
            f"the colours near x={x}, y={y} are off by {self.worst:.0f} levels, "
            f"where these settings should stay within {self.allowed:.0f}"
        )


@kernel
def _worst_block(
    original: Array, result: Array, channels: Sized, columns: Array
) -> tuple[float, int, int]:
    """Return the largest error in a block's mean, in levels of any channel, and its x and y.

    A block that the border cuts short counts as if its missing pixels were exact.
    """
    height, step = len(original), len(channels)
    width = len(columns) // step
    worst = worst_x = worst_y = 0
    for top in range(0, height, _SIDE):
        for at in range(len(columns)):
            columns[at] = 0
        for y in range(top, lesser(top + _SIDE, height)):
            _add_row(original[y], result[y], channels, columns)
        for left in range(0, width, _SIDE):
            red = green = blue = alpha = 0
            for x in range(left, lesser(left + _SIDE, width)):
                red += columns[x * step]
                green += columns[x * step + 1]
                blue += columns[x * step + 2]
                alpha += columns[x * step + 3] if step == 4 else 0
            for on_black in (red, green, blue):
                error = greater(abs(on_black), abs(on_black - alpha))  # The second is on white.
                if error > worst:
                    worst, worst_x, worst_y = error, left, top
    return worst / (255 * _SIDE * _SIDE), worst_x, worst_y


@kernel(inline=True)
def _add_row(original: Array, result: Array, channels: Sized, columns: Array) -> None:
    """Add each sample's error to `columns`, premultiplied by alpha, in 255ths of a level."""
    if len(channels) == 3:
        for at in range(len(columns)):
            columns[at] += 255 * (np.int32(result[at]) - np.int32(original[at]))
        return
    for x in range(len(columns) // 4):
        before, after = np.int32(original[4 * x + 3]), np.int32(result[4 * x + 3])
        for channel in range(3):
            at = 4 * x + channel
            columns[at] += after * np.int32(result[at]) - before * np.int32(original[at])
        columns[4 * x + 3] += 255 * (after - before)
