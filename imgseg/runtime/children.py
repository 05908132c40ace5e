"""Python processes that run imgseg's own code, and do not outlive the command that started them."""

import os
import subprocess
import sys
from collections.abc import Sequence

_started: list[subprocess.Popen[bytes]] = []


def start_python(
    arguments: Sequence[str], stderr: int = subprocess.DEVNULL
) -> subprocess.Popen[bytes]:
    """`python *arguments`, which imports from the same places as this process, and no other.

    It keeps the working directory, so relative paths in the environment mean the same to it.
    """
    child = subprocess.Popen(
        [sys.executable, "-P", *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=stderr,
    )
    _started.append(child)
    return child


def stop_children() -> None:
    for child in _started:
        child.kill()
