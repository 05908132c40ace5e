"""One input's share of a run: what it reads, where it writes, and what came of it."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from imgseg.io.files import Source, write_files
from imgseg.io.formats import format_of
from imgseg.runtime.errors import ImgsegError, UnsuitableOptionError
from imgseg.runtime.notices import collect_notices

STREAM = "-"  # Standard input or output.
Row = dict[str, Any]  # One result, under the keys that --json prints.


class Target(NamedTuple):
    """Where an output goes. Paths are strings, since a run may hold a great many."""

    path: str
    file_format: str
    may_be_tiff: bool = False  # A derived PNG name, which gives way if PNG cannot hold the data.

    def as_tiff(self) -> "Target":
        return Target(self.path.removesuffix(".png") + ".tif", "tif") if self.may_be_tiff else self


@dataclass(slots=True)
class Job:
    name: str  # The input's path, as the user gave it.
    relative: str  # Its place in the folder that it was found in, or just its file name.
    companions: dict[str, str] = field(default_factory=dict)  # Its "truth" and its "image".
    targets: dict[str, Target] = field(default_factory=dict)  # By kind of output.
    stdin: bytes = b""  # The content of whichever of its files is standard input.
    error: str | None = None  # Why it cannot be done, if planning already knows.
    root: str = ""  # What relative paths start from, for a worker with another working folder.

    def source(self, role: str | None = None) -> Source:
        """The input, or its companion in that role."""
        path = self.name if role is None else self.companions[role]
        return self.stdin if path == STREAM else self.locate(path)

    @property
    def input_format(self) -> str:
        return format_of(Path(self.name))

    @property
    def has_own_labels(self) -> bool:
        """Whether the input is named as imgseg names its label maps."""
        return Path(self.name).stem.endswith(".labels")

    def locate(self, path: str) -> Path:
        return Path(self.root, path)


class Product(NamedTuple):
    """What a task made. The runner writes the files, all or none."""

    rows: list[Row]
    files: Mapping[Target, bytes] = {}
    extra: Any = None  # For the command to use.


class Outcome(NamedTuple):
    rows: list[Row]
    notices: list[str]
    error: str | None = None
    streamed: bytes | None = None  # For standard output.
    extra: Any = None
    wrong_usage: bool = False  # Whether the error lies in the options rather than in the file.


Task = Callable[[Job], Product]


def perform(task: Task, job: Job) -> Outcome:
    """Do one job. Any failure becomes one line, so that it never stops the other jobs."""
    if job.error:
        return failure(job, job.error)
    started = time.perf_counter()
    with collect_notices() as notices:
        try:
            rows, files, extra = task(job)
            by_path = {target.path: data for target, data in files.items()}
            written = {"outputs": list(by_path)} if job.targets else {}
            streamed = by_path.pop(STREAM, None)
            write_files({job.locate(path): data for path, data in by_path.items()})
        except ImgsegError as error:
            is_usage = isinstance(error, UnsuitableOptionError)
            return failure(job, str(error))._replace(wrong_usage=is_usage)
        except MemoryError:
            return failure(job, "out of memory; use a smaller image, or fewer --jobs")
        except Exception as error:
            return failure(job, f"unexpected {type(error).__name__} ({error}); please report it")
    seconds = time.perf_counter() - started
    rows = [
        {"input": job.name, **written, **row, "seconds": row.get("seconds", seconds)}
        for row in rows
    ]
    return Outcome(rows, notices, None, streamed, extra)


def sizes_row(before: int, after: int) -> Row:
    return {"bytes_in": before, "bytes_out": after, "ratio": after / before}


def failure(job: Job, message: str) -> Outcome:
    cause = " ".join(message.removeprefix(f"{job.locate(job.name)}: ").splitlines())
    return Outcome([{"input": job.name, "error": cause}], [], cause)
