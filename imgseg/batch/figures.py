"""The colours and the matplotlib style that all figures share, and reproducible saving."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from imgseg.runtime.arrays import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_FORMATS = ("png", "svg", "pdf")
WIDTH = 10.0  # The width of a figure, in inches.
# Okabe and Ito's palette, which colour-blind readers can tell apart. Brown and grey replace its
# yellow and black, which do not show on a white or a dark page.
COLOURS = ("#009e73", "#0072b2", "#d55e00", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#777777")
_HEAT_STOPS = np.array([[0, 0, 8], [70, 16, 105], [180, 54, 90], [248, 140, 20], [252, 250, 170]])
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "text.parse_math": False,  # A file name with dollar signs must not be read as a formula.
    "svg.hashsalt": "imgseg",  # Without a fixed salt, the ids in an SVG differ from run to run.
    "pdf.fonttype": 42,  # Embed TrueType, because publishers refuse Type 3 fonts.
}
_NO_DATE: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_matplotlib_lock = threading.Lock()  # matplotlib's settings and font cache are global.


def heat_colours(count: int) -> Array:
    """A colour map of `count` 8-bit RGB rows, from black through purple and orange to yellow."""
    positions, stops = np.linspace(0, 1, count), np.linspace(0, 1, len(_HEAT_STOPS))
    channels = [np.interp(positions, stops, channel) for channel in _HEAT_STOPS.T]
    return np.column_stack(channels).astype(np.uint8)


@contextmanager
def new_figure() -> Iterator["Figure"]:
    """Yield an empty figure in the shared style. Only one thread can draw at a time."""
    import matplotlib.figure

    with _matplotlib_lock, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # It warns of each glyph that a font lacks.
        yield matplotlib.figure.Figure(layout="constrained")


def saved(figure: "Figure", file_format: str) -> bytes:
    """Encode a figure as a file. The date is left out, so equal figures give equal bytes."""
    file = io.BytesIO()
    figure.savefig(file, format=file_format, dpi=200, metadata=_NO_DATE.get(file_format))
    return file.getvalue()
