"""The process around the command line: a quick start, a quick end, and Ctrl-C."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

_INTERRUPTED = 130
_SHOW_CURSOR = b"\x1b[?25h\n"  # A progress bar hides it.


def main() -> NoReturn:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads only slow the start.
    gc.set_threshold(500_000)  # Importing numba makes many objects and next to no garbage.
    signal.signal(signal.SIGINT, _interrupt)
    from imgseg.cli.main import run

    _exit(run(sys.argv[1:]))


def _interrupt(*_: object) -> NoReturn:
    if os.isatty(2):
        os.write(2, _SHOW_CURSOR)
    _exit(_INTERRUPTED)


def _exit(status: int) -> NoReturn:
    """Leave at once, without waiting for kernels to return or for numba to be taken apart."""
    from imgseg.io.files import discard_unfinished

    discard_unfinished()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, RuntimeError):  # A closed pipe, or a signal during a write.
            stream.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
