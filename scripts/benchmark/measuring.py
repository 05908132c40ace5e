"""Timing, peak memory, and figures with their bars."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

IMGSEG = (sys.executable, "-m", "imgseg")

# A child starts with its parent's peak memory, so a small process in between does the measuring.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


class Figure(NamedTuple):
    work: str
    value: float | None
    shown: str  # A format for the value, with whatever else is worth recording.
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        """Whether the value is outside its bar. NaN is outside every bar."""
        high_enough = self.at_least is None or self.value >= self.at_least
        return not (high_enough and (self.at_most is None or self.value <= self.at_most))

    def __str__(self) -> str:
        limits = (("≥", self.at_least), ("≤", self.at_most))
        bar = ", ".join(f"{sign} {limit:g}" for sign, limit in limits if limit is not None)
        return (
            f"| {self.work} | {self.shown.format(self.value)} | {bar}{', MISSED' * self.missed} |"
        )


class Cost(NamedTuple):
    seconds: float
    memory: float  # Peak resident bytes.


def timed(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def race(*functions: Callable[[], object], rounds: int = 5) -> list[float]:
    """The median seconds of each. They take turns, so that a noisy machine slows all alike."""
    times = [[timed(function) for function in functions] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def run(*command: str | Path, **environment: str) -> Cost:
    launched = [sys.executable, "-S", "-c", _LAUNCHER, *command]
    result = subprocess.run(launched, capture_output=True, text=True, env=os.environ | environment)
    if result.returncode:
        raise SystemExit(f"{command} failed:\n{result.stderr}")
    return Cost(*map(float, result.stdout.split()))


def race_commands(*commands: tuple[str | Path, ...], rounds: int = 3) -> list[Cost]:
    costs = [[run(*command) for command in commands] for _ in range(rounds)]
    columns = zip(*costs, strict=True)
    return [Cost(*map(statistics.median, zip(*column, strict=True))) for column in columns]
