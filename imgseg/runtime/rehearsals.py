"""Lets a first run compile on two cores, although numba compiles one kernel at a time.

A rehearsal is a function that runs the later stages of a method on made-up data. If the first
stage has to be compiled, a second process rehearses meanwhile, and leaves its code in the cache.
"""

from contextlib import suppress

from imgseg.runtime.threads import usable_cores

_RUN = "import gc, pkgutil, sys; gc.disable(); pkgutil.resolve_name(sys.argv[1])()"

_allowed = False
_expected: list[str] = []
_begun: set[str] = set()


def allow_rehearsals() -> None:
    """Only the command does so, since a library should start no process unasked."""
    global _allowed
    _allowed = usable_cores() > 1


def expect(rehearsal: str) -> None:
    """Say that the stages which the function "module:name" rehearses are soon to come."""
    if _allowed and rehearsal not in _expected:
        _expected.append(rehearsal)


def begin_rehearsals() -> None:
    """Called when a kernel is not in the cache."""
    from imgseg.runtime.children import start_python

    for rehearsal in set(_expected) - _begun:
        _begun.add(rehearsal)
        with suppress(OSError):  # This process then compiles it all.
            start_python(["-c", _RUN, rehearsal])
