"""The files under a folder."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path


def walk(folder: str, avoided: Collection[Path]) -> Iterator[tuple[str, str | None]]:
    """The visible files in order, and the folders that cannot be listed, each with the cause."""
    failures: list[OSError] = []
    for parent, children, files in os.walk(folder, onerror=failures.append):
        children[:] = sorted(
            child
            for child in children
            if not child.startswith(".") and Path(parent, child).resolve() not in avoided
        )
        inside = Path(parent).relative_to(folder)
        yield from ((str(inside / name), None) for name in sorted(files) if name[0] != ".")
    for error in failures:
        yield os.path.relpath(error.filename, folder), f"cannot be listed: {error.strerror}"
