"""The errors that imgseg raises. Each message is one line: the cause, then the remedy.

A message names an argument in backticks, as in `frame=N`, and the command line shows its flag.
"""

import math
import sys
from collections.abc import Collection
from importlib.util import find_spec
from numbers import Integral, Real

# These are the modules that each of the package's extras installs.
_EXTRAS = {
    "dask": ("distributed",),
    "paint": ("flask",),
    "semantic": ("huggingface_hub", "safetensors"),
    "tiled": ("dask", "zarr"),
    "zarr": ("zarr",),
}


class ImgsegError(Exception):
    """The base of every error that imgseg raises on purpose."""


class InputError(ImgsegError, ValueError):
    """A file or an array cannot be used."""


class OptionError(ImgsegError, ValueError):
    """An argument is out of range, or does not go with another."""


class UnsuitableOptionError(OptionError):
    """An option does not go with a default that was chosen for this image."""


class OutputError(ImgsegError):
    """A result cannot be written, or cannot meet the limit that was set for it."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def check_number(
    name: str, value: object, low: float, high: float = math.inf, *, whole: bool = False
) -> None:
    is_number = isinstance(value, Integral if whole else Real)
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise OptionError(f"{name} has too many digits to compute with; give a smaller number")
    if not (is_number and low <= value <= high and value != math.inf):  # type: ignore[operator]
        kind = "a whole number" if whole else "a number"
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise OptionError(f"{name} must be {kind} {bounds}, not {value!r}")


def check_same_size(name: str, shape: tuple[int, ...], other: str, wanted: tuple[int, ...]) -> None:
    if shape != wanted:
        size, wanted_size = ("×".join(map(str, sides[::-1])) for sides in (shape, wanted))
        hint = "they are transposed, so rotate one" if shape == wanted[::-1] else "they must match"
        raise InputError(f"{name} is {size} and {other} {wanted_size}; {hint}")


def check_extra(purpose: str, extra: str) -> None:
    """Raise unless an extra is installed. Nothing is imported, so the check takes no time."""
    if not all(map(find_spec, _EXTRAS[extra])):
        raise OptionError(f"{purpose} needs an extra: pip install 'imgseg[{extra}]'")
