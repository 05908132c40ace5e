"""What every matplotlib figure shares: its style, its lock, and bytes without a date."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

WIDTH = 10.0  # Inches.
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "text.parse_math": False,  # A file's name is not a formula.
    "svg.hashsalt": "imgseg",
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}
_UNDATED: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_drawing = threading.Lock()  # matplotlib's settings and fonts are global.


@contextmanager
def new_figure() -> Iterator[Figure]:
    with _drawing, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Such as a glyph that the font lacks.
        yield Figure(layout="constrained")


def saved(figure: Figure, file_format: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=file_format, dpi=200, metadata=_UNDATED.get(file_format))
    return file.getvalue()
