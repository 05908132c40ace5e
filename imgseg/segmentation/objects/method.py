"""The row for objects in the table of methods."""

from imgseg.runtime.errors import check_choice, check_number
from imgseg.runtime.options import Values

POLARITIES = ("auto", "bright", "dark")


def check_options(values: Values) -> None:
    check_choice("polarity", values["polarity"], POLARITIES)
    if values["diameter"] != "auto":
        check_number("diameter", values["diameter"], 1)
