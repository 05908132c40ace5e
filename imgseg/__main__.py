"""The process around the command line: its streams, a quick start, a quick end, and signals."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

_SHOW_CURSOR = b"\x1b[?25h\n"  # A progress bar hides it.


def main() -> NoReturn:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads only slow the start.
    gc.set_threshold(500_000)  # Importing numba makes many objects and next to no garbage.
    _open_streams()
    signal.signal(signal.SIGINT, _stop)
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _stop)
    from imgseg.cli.main import run
    from imgseg.runtime.precompile import allow_precompiling

    allow_precompiling()
    _exit(run())


def _open_streams() -> None:
    """Buffered, since a raw write may stop short in silence, and able to show any file's name."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if (stream := getattr(sys, name)) is None:
            # The closed number would otherwise go to the next file that is opened.
            os.open(os.devnull, os.O_RDWR)
        mode, encoding = "w" if number else "r", stream and stream.encoding
        stream = os.fdopen(
            number, mode, encoding=encoding, errors="backslashreplace", closefd=False
        )
        setattr(sys, name, stream)


def _stop(number: int, _: object) -> NoReturn:
    if os.isatty(2):
        with suppress(OSError):  # The terminal has hung up.
            os.write(2, _SHOW_CURSOR)
    _exit(128 + number)


def _exit(status: int) -> NoReturn:
    """Leave at once, without waiting for kernels to return or for numba to be taken apart."""
    from imgseg.io.files import discard_unfinished
    from imgseg.runtime.precompile import stop_children

    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, RuntimeError):  # A closed pipe, or a signal during a write.
            stream.flush()
    discard_unfinished()
    stop_children()
    os._exit(status)


if __name__ == "__main__":
    main()
