"""Measuring the time and peak memory of functions and of whole processes."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from imgseg.runtime.threads import usable_cores

IMGSEG = (sys.executable, "-m", "imgseg")

# A child starts with its parent's peak memory, so a small process in between does the measuring.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
seconds, usage = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
print(seconds, usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime)
"""


class Cost(NamedTuple):
    seconds: float
    memory: float  # Peak resident bytes.
    cpu_seconds: float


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
        raise RuntimeError(f"{command} failed:\n{result.stderr}")
    return Cost(*map(float, result.stdout.split()))


def race_commands(*commands: tuple[str | Path, ...], rounds: int = 3) -> list[Cost]:
    costs = [[run(*command) for command in commands] for _ in range(rounds)]
    columns = zip(*costs, strict=True)
    return [Cost(*map(statistics.median, zip(*column, strict=True))) for column in columns]


def process_pool() -> ProcessPoolExecutor:
    """Return a pool with a process for each core, for work that is not timed."""
    return ProcessPoolExecutor(usable_cores(), get_context("spawn"))
