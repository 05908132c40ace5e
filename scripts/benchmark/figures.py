"""A figure with its floor and goal, and the tables of figures in the docs."""

import fcntl
import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

# What part the files had in development. Files count as tuned on unless they are known not to be.
HELD_OUT = "held out"
VALIDATION = "tuned on, not trained on"
PARTLY = "partly tuned on"
TUNED = "tuned on"
SYNTHETIC = "synthetic, tuned on"
NEW_SEEDS = "synthetic, not trained on"

HEADER = "| Figure | Measured | Floor | Goal | Files | Tuning |\n|---|---|---|---|---|---|"


class Files(NamedTuple):
    """How many files a figure rests on, and whether they were used for tuning."""

    number: int
    tuning: str


class Bar(NamedTuple):
    """The range in which a value should lie, with both ends included."""

    low: float = -math.inf
    high: float = math.inf

    def admits(self, value: float) -> bool:
        return bool(self.low <= value <= self.high)

    def __str__(self) -> str:
        if self.high == math.inf:
            return f"≥ {self.low:g}"
        if self.low == -math.inf:
            return f"≤ {self.high:g}"
        return f"{self.low:g}" if self.low == self.high else f"{self.low:g} to {self.high:g}"


def at_least(low: float) -> Bar:
    return Bar(low=low)


def at_most(high: float) -> Bar:
    return Bar(high=high)


class Figure(NamedTuple):
    """A row of a table. Missing the floor fails the run, and missing the goal is only reported."""

    name: str
    value: float
    shown: str  # A format for the value, with whatever else is worth recording.
    files: Files
    floor: Bar | None = None
    goal: Bar | None = None

    @property
    def measured(self) -> str:
        return self.shown.format(self.value)

    @property
    def failed(self) -> bool:
        """Whether the value misses its floor, or it or a number beside it is NaN or infinite."""
        if not math.isfinite(self.value) or re.search(r"\b(nan|inf)\b", self.measured):
            return True
        return self.floor is not None and not self.floor.admits(self.value)

    @property
    def misses_goal(self) -> bool:
        return self.goal is not None and not self.goal.admits(self.value)

    def __str__(self) -> str:
        cells = (
            self.name,
            f"**{self.measured}**" if self.failed or self.misses_goal else self.measured,
            f"{self.floor or ''}{' **FAILED**' * self.failed}".strip(),
            f"{self.goal or ''}{', missed' * self.misses_goal}",
            f"{self.files.number:,}",
            self.files.tuning,
        )
        return f"| {' | '.join(cells)} |"


def bars(wanted: Bar, fallback: Bar | None) -> tuple[Bar, Bar | None]:
    """Return a floor and a goal. `wanted` is the floor, or the goal if there is a `fallback`."""
    return (wanted, None) if fallback is None else (fallback, wanted)


def highest(values: Mapping[str, float]) -> tuple[str, float]:
    """Return the name and value of the highest case. Unlike `max`, this never passes over a NaN."""
    return _pick(np.argmax, values)


def lowest(values: Mapping[str, float]) -> tuple[str, float]:
    """Return the name and value of the lowest case. Unlike `min`, this never passes over a NaN."""
    return _pick(np.argmin, values)


def _pick(choose: Callable[[list[float]], int], values: Mapping[str, float]) -> tuple[str, float]:
    return list(values.items())[choose(list(values.values()))]


def listed(values: Iterable[float], form: str) -> str:
    """Format several numbers alike, with commas between them."""
    return ", ".join(format(value, form) for value in values)


def record(page: Path, section: str, figures: Iterable[Figure]) -> None:
    """Replace the table between a section's two comments in a Markdown page.

    The page is locked from reading to writing, so that runs side by side keep each other's tables.
    """
    start, end = f"<!-- table {section} -->", f"<!-- end of {section} -->"
    table = "\n".join([HEADER, *map(str, figures)])
    with page.open("r+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        before, _, rest = file.read().partition(start)
        _, found, after = rest.partition(end)
        if not found:
            raise ValueError(f"{page} has no place for the table; add {start} and {end}")
        file.seek(0)
        file.write(f"{before}{start}\n\n{table}\n\n{end}{after}")
        file.truncate()
