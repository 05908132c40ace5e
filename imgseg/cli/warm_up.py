"""`imgseg warm-up`."""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from imgseg.cli import options
from imgseg.cli.printing import Printer
from imgseg.runtime.errors import ImgsegError, OutputError
from imgseg.runtime.notices import COMPILING
from imgseg.runtime.precompile import start_python
from imgseg.runtime.source_digest import source_digest
from imgseg.runtime.threads import parallel_map, thread_limit, usable_cores


@click.command("warm-up", cls=options.Command, short_help="Compile everything now, once.")
def warm_up() -> int:
    """Compile everything on all cores, so that no later command has to. It takes some minutes.

    Run it as the user who will run imgseg, and on the same kind of processor.

    Example: imgseg warm-up
    """
    from imgseg.runtime.compiler import can_cache, shared_cache_folder

    started, printer = time.perf_counter(), Printer(as_json=False, quiet=False)
    if not can_cache():
        raise OutputError("no folder can hold the compiled code; set NUMBA_CACHE_DIR to one")
    if (cache := shared_cache_folder()) is None:
        _compile_all(printer, processes=1)
    elif not _is_complete(cache):
        _compile_all(printer, usable_cores())
        _manifest(cache).write_text("\n".join(_listing(cache)))
    printer.line(f"ready after {time.perf_counter() - started:.0f} s")
    return 0


def _manifest(cache: Path) -> Path:
    """The file that lists the cache as a finished warm-up of this code and processor left it."""
    from imgseg.runtime.kernel_cache import platform_digest

    return cache / f"warm-up-{source_digest()}-{platform_digest()}.txt"


def _listing(cache: Path) -> set[str]:
    return {f"{file.name} {file.stat().st_size}" for file in cache.glob("*.nbc")}


def _is_complete(cache: Path) -> bool:
    with suppress(OSError):
        expected = set(_manifest(cache).read_text().splitlines())
        return bool(expected) and expected <= _listing(cache)
    return False


def _compile_all(printer: Printer, processes: int) -> None:
    """Run every exercise. If any had to compile, a second round shows that the code was kept."""
    from imgseg.cli.exercises import EXERCISES, write_samples
    from imgseg.nn.dinov2 import compile_kernels

    compile_kernels()  # Apart, since a command would download the model.
    with TemporaryDirectory(prefix="imgseg-") as folder, thread_limit(processes):
        write_samples(Path(folder))
        for _ in range(2):
            with printer.progress(len(EXERCISES), "steps") as step:
                if not any(parallel_map(partial(_compiles, Path(folder), step), EXERCISES)):
                    return
    raise OutputError("the compiled code is not being kept; make room on the disk")


def _compiles(samples: Path, step: Callable[[], None], exercise: str) -> bool:
    """Run one command, and say whether it had to compile."""
    from imgseg.cli.exercises import arguments_of

    with TemporaryDirectory(dir=samples) as out:
        arguments = arguments_of(exercise, samples, Path(out))
        child = start_python(["-m", "imgseg", *arguments, "--jobs", "1"], stderr=subprocess.PIPE)
        said = child.communicate()[1].decode(errors="replace")
    if child.returncode:
        cause = [line for line in said.splitlines() if "error" in line.lower()] or ["it was killed"]
        command = " ".join(arguments)
        raise ImgsegError(f"imgseg {command} failed: {cause[-1].removeprefix('imgseg: error: ')}")
    step()
    return COMPILING in said
