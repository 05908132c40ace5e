"""Notices: messages that are worth knowing but are not errors. They go to the "imgseg" logger."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

COMPILING = "compiling for this machine; later runs start faster"

logger = logging.getLogger("imgseg")
logger.addHandler(logging.NullHandler())

_collected: ContextVar[list[str] | None] = ContextVar("notices", default=None)


def notice(text: str) -> None:
    """Log a warning, or add it to the list of the enclosing `collect_notices` block."""
    collected = _collected.get()
    if collected is None:
        logger.warning(text)
    elif text not in collected:
        collected.append(text)


@contextmanager
def collect_notices() -> Iterator[list[str]]:
    """Gather this thread's notices, so that a batch can show each beside its own file."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
