"""Child processes that run imgseg's own code, and the precompilation that they do on a first run.

Numba compiles one kernel at a time, so a first run would use only one core. A command therefore
announces a function that runs the later stages of its method on a few made-up pixels. If the first
stage turns out not to be in the cache, a child process calls that function meanwhile, and the
later stages are cached by the time that the command reaches them.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from imgseg.runtime.threads import usable_cores

_CALL_BY_NAME = "import gc, pkgutil, sys; gc.disable(); pkgutil.resolve_name(sys.argv[1])()"

_allowed = False
_announced: list[Callable[[], None]] = []
_precompiling: set[Callable[[], None]] = set()
_children: list[subprocess.Popen[bytes]] = []


def allow_precompiling() -> None:
    """Let this process start children. Only the command does so, since a library must not."""
    global _allowed
    _allowed = usable_cores() > 1


def precompile_if_needed(function: Callable[[], None]) -> None:
    """Have a child call this module-level function, if this process has to compile anything."""
    if _allowed and function not in _announced:
        _announced.append(function)


def start_precompiling() -> None:
    """Start a child for each announced function. This is called when a kernel is not cached."""
    for function in set(_announced) - _precompiling:
        _precompiling.add(function)
        with suppress(OSError):  # This process then compiles everything itself.
            start_python(["-c", _CALL_BY_NAME, f"{function.__module__}:{function.__name__}"])


def start_python(
    arguments: Sequence[str], stderr: int = subprocess.DEVNULL
) -> subprocess.Popen[bytes]:
    """Start `python *arguments`, importing from the same places as this process and no other.

    The child keeps the working directory, so relative paths in the environment still hold.
    """
    child = subprocess.Popen(
        [sys.executable, "-P", *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=stderr,
    )
    _children.append(child)
    return child


def stop_children() -> None:
    """Kill every child, so that none outlives the command."""
    for child in _children:
        child.kill()
