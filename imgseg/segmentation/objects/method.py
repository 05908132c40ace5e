"""The row for objects in the table of methods."""

from imgseg.runtime.errors import check_choice, check_number
from imgseg.runtime.options import Option, Values, late
from imgseg.segmentation.method import Method

POLARITIES = ("auto", "bright", "dark")


def check_options(values: Values) -> None:
    check_choice("polarity", values["polarity"], POLARITIES)
    if values["diameter"] != "auto":
        check_number("diameter", values["diameter"], 1)


def _diameter(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number of pixels, or auto.") from None


OBJECTS = Method(
    "objects",
    "cells, grains or coins on a background",
    late("imgseg.segmentation.objects.finding:objects"),
    options=(
        Option("polarity", str, "auto", "Keep only bright or dark objects.", "NAME", POLARITIES),
        Option("diameter", _diameter, "auto", "Of a typical object.", "PX|auto", sweepable=True),
        Option("drop_border", bool, False, "Leave out objects that the edge cuts."),
    ),
    sweep={"diameter": ("auto", 8, 16, 32, 64, 128)},
    check=check_options,
)
