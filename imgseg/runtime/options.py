"""Options as plain records, from which the command line derives flags, help and checks."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from imgseg.runtime.errors import OptionError

Values = Mapping[str, Any]  # Options' values, by name.
_UNITS = {"": 1, "k": 1000, "m": 1000**2, "g": 1000**3, "ki": 1024, "mi": 1024**2, "gi": 1024**3}

# Other spellings of methods' names. They are kept here, and not in the table of methods, so that
# `compress -m quadtree` need not import every method.
_SPELLINGS = {"quadtree": "qtd", "quad-tree": "qtd", "k-means": "kmeans"}


class Option(NamedTuple):
    """A keyword argument and its flag, which is `--name`, or `--no-name` if the default is True."""

    name: str
    # This converts the text after the flag, or raises ValueError. `bool` makes the flag a switch.
    parse: Callable[[str], Any]
    default: Any  # None is never passed on, which leaves the choice to the function.
    help: str
    metavar: str = "N"
    choices: Sequence[str] = ()
    short: str = ""  # Such as "-t".
    shown_default: str = ""  # What the help says where `default` is None.
    sweepable: bool = False  # Whether `compare` takes a list of values.
    alias: str = ""  # A long flag for an option whose name is one letter, such as "--colors".

    @property
    def flags(self) -> tuple[str, ...]:
        if len(self.name) == 1:
            return (f"-{self.name}", self.alias) if self.alias else (f"-{self.name}",)
        long = "--" + "no-" * (self.default is True) + self.name.replace("_", "-")
        return (self.short, long) if self.short else (long,)


def with_defaults(function: Callable[..., Any], *options: Option) -> list[Option]:
    """Give each option the default of the function's parameter of the same name."""
    parameters = inspect.signature(function).parameters
    return [option._replace(default=parameters[option.name].default) for option in options]


def values_of(options: Sequence[Option], given: Values) -> dict[str, Any]:
    """Give each option its given value or else its default, and leave out those that are None."""
    values = {
        each.name: each.default if given.get(each.name) is None else given[each.name]
        for each in options
    }
    return {name: value for name, value in values.items() if value is not None}


def usual_name(name: str) -> str:
    """Return imgseg's own name for a method that is also known by another, such as "k-means"."""
    return _SPELLINGS.get(str(name).lower(), name)


def count(text: str) -> int | str:
    """Parse a positive whole number or the word "auto"."""
    if text != "auto" and not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"{text!r} is not a whole number from 1, or auto.")
    return text if text == "auto" else int(text)


def byte_count(size: int | str | None) -> int | None:
    """Convert a size such as "200KB" or "1.5MiB" to bytes. A number or None is kept."""
    if not isinstance(size, str):
        return size
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([kmg]i?)?b?", size.strip().lower())
    if not match:
        raise OptionError(f"`max_bytes` must be a size such as 200KB, 1.5MB or 4096, not {size!r}")
    return round(Decimal(match[1]) * _UNITS[match[2] or ""])
