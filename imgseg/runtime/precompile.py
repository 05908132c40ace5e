"""Child processes that run imgseg's own code, and the precompilation that they do on a first run.

Numba compiles one kernel at a time, so a first run would use only one core. A command therefore
announces a function that runs the later stages of its method on a few made-up pixels. If the first
stage turns out not to be in the cache, a child process calls that function meanwhile, and the
later stages are cached by the time that the command reaches them. The child reports each kernel
that it starts on, so that the command waits for that one instead of compiling it a second time.
"""

import gc
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from imgseg.runtime.threads import usable_cores

_CALL_BY_NAME = f"import sys, {__name__} as precompile; precompile.run_as_child(sys.argv[1])"

_allowed = _is_child = False
_announced: list[Callable[[], None]] = []
_precompiling: set[Callable[[], None]] = set()
_started: set[str] = set()  # The cache files that a running child has started to compile.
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
            name = f"{function.__module__}:{function.__name__}"
            child = start_python(["-c", _CALL_BY_NAME, name], stdout=subprocess.PIPE)
            threading.Thread(target=_follow, args=[child.stdout], daemon=True).start()


def run_as_child(name: str) -> None:
    """Call the announced function that is named as "module:function". Only a child does this."""
    import pkgutil

    global _is_child
    _is_child = True
    gc.disable()
    pkgutil.resolve_name(name)()


def take_turns(file: Path) -> None:
    """Keep the command and its child from both compiling a file that is missing from the cache.

    A child reports the file. The command waits for a reported one, as long as that child runs.
    """
    if _is_child and not file.exists():
        print(file.name, flush=True)
    while file.name in _started and not file.exists():
        time.sleep(0.01)


def _follow(reports: IO[bytes]) -> None:
    """Note the files that a child reports, and forget them when it ends, whatever the reason."""
    names: set[str] = set()
    with reports:
        for line in reports:
            names.add(line.decode().strip())
            _started.update(names)
    _started.difference_update(names)


def start_python(
    arguments: Sequence[str], *, stdout: int = subprocess.DEVNULL, stderr: int = subprocess.DEVNULL
) -> subprocess.Popen[bytes]:
    """Start `python *arguments`, importing from the same places as this process and no other.

    The child keeps the working directory, so relative paths in the environment still hold.
    """
    child = subprocess.Popen(
        [sys.executable, "-P", *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
    )
    _children.append(child)
    return child


def stop_children() -> None:
    """Kill every child, so that none outlives the command."""
    for child in _children:
        child.kill()
