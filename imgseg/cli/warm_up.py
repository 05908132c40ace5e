"""`imgseg warm-up`."""

import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from imgseg.cli import options
from imgseg.cli.printing import Printer
from imgseg.runtime.children import start_python
from imgseg.runtime.errors import ImgsegError, OutputError
from imgseg.runtime.notices import COMPILING
from imgseg.runtime.threads import parallel_map, thread_limit, usable_cores

_ROUNDS = 4  # Two processes that cache the same kernel at once can lose one's code.


@click.command("warm-up", cls=options.Command, short_help="Compile everything now, once.")
def warm_up() -> int:
    """Compile everything on all cores, so that no later command has to. It takes some minutes.

    Run it as the user who will run imgseg, and on the same kind of processor.

    Example: imgseg warm-up
    """
    from imgseg.cli.exercises import EXERCISES, write_samples
    from imgseg.clustering.merging.semantic.transformer import compile_kernels
    from imgseg.runtime.jit import can_cache, shared_cache_folder

    started, printer = time.perf_counter(), Printer(as_json=False, quiet=False)
    if not can_cache():
        raise OutputError("no folder can hold the compiled code; set NUMBA_CACHE_DIR to one")
    compile_kernels()  # Apart, since a command would download the model.
    processes = usable_cores() if shared_cache_folder() else 1
    with TemporaryDirectory(prefix="imgseg-") as folder, thread_limit(processes):
        write_samples(Path(folder))
        for _ in range(_ROUNDS):
            with printer.progress(len(EXERCISES), "steps") as step:
                if not any(parallel_map(partial(_compiles, folder, step), EXERCISES)):
                    printer.line(f"ready after {time.perf_counter() - started:.0f} s")
                    return 0
    raise OutputError("the compiled code is not being kept; make room on the disk")


def _compiles(folder: str, step: Callable[[], None], exercise: str) -> bool:
    """Run one command, and say whether it had to compile."""
    with TemporaryDirectory(dir=folder) as own:
        arguments = ["-m", "imgseg", *exercise.split(), "--jobs", "1"]
        child = start_python(arguments, cwd=own, stderr=subprocess.PIPE)
        said = child.communicate()[1].decode(errors="replace")
    if child.returncode:
        cause = [line for line in said.splitlines() if "error" in line.lower()] or ["it was killed"]
        raise ImgsegError(f"imgseg {exercise} failed: {cause[-1].removeprefix('imgseg: error: ')}")
    step()
    return COMPILING in said
