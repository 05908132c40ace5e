"""A job is the work on one input: the files that it reads and writes, and its result.

A task is a function that does this work for any job. It returns the content of its output files
instead of writing them, so that `perform` can write all of them or none.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from imgseg.io.files import Source, write_files
from imgseg.io.formats import format_of
from imgseg.runtime.errors import ImgsegError, UnsuitableOptionError
from imgseg.runtime.notices import collect_notices

STREAM = "-"  # The path that stands for standard input or output.
Row = dict[str, Any]  # One result, under the keys that --json prints.


class Target(NamedTuple):
    """The path and format of one output. The path is a string to save memory in large batches."""

    path: str
    file_format: str
    may_be_tiff: bool = False  # Whether the name may change to .tif if PNG cannot hold the data.

    def as_tiff(self) -> "Target":
        """The same target with the extension .tif, if its name is allowed to change."""
        return Target(self.path.removesuffix(".png") + ".tif", "tif") if self.may_be_tiff else self


class ListedPicture(NamedTuple):
    """The picture that a job is about, where its input is a data set such as a COCO file."""

    position: int  # Its index among the data set's pictures.
    path: str  # Its path as the data set gives it.
    safe_path: str  # The same without parts such as "..", so that it stays within any folder.
    split: str | None  # "train", "val" or "test", if the data set says so.
    alone: bool  # Whether it is the only picture, in which case the job is named after the input.


@dataclass(slots=True)
class Job:
    """One input file of a batch, with the files that go with it and the paths of its outputs."""

    name: str  # The input's path, as the user gave it.
    relative: str  # Its path within the folder that it was found in, or else its file name.
    # The paths of the files that go with it, by role: "truth", "image", "mask" or "markers".
    auxiliary: dict[str, str] = field(default_factory=dict)
    targets: dict[str, Target] = field(default_factory=dict)  # By the name of the kind of output.
    stdin: bytes = b""  # The content of standard input, if one of its paths is "-".
    error: str | None = None  # Why the job cannot be done, if that was found while planning.
    root: str = ""  # The base of relative paths, for a worker with another working folder.
    is_frame: bool = False  # Whether this is the work on one of several frames of the input.
    listed: ListedPicture | None = None

    @property
    def title(self) -> str:
        """The name of the job's row in a table: the input, or one picture of a data set."""
        return self.listed.path if self.listed and not self.listed.alone else self.name

    def source(self, role: str | None = None) -> Source:
        """Return the input's path, or that of its file in a role such as "truth".

        For standard input, this returns the bytes instead.
        """
        path = self.name if role is None else self.auxiliary[role]
        return self.stdin if path == STREAM else self.locate(path)

    @property
    def input_format(self) -> str:
        return format_of(Path(self.name))

    @property
    def has_own_labels(self) -> bool:
        """Whether the input is named like a label map that imgseg wrote, as in a.labels.png."""
        return Path(self.name).stem.endswith(".labels")

    def locate(self, path: str) -> Path:
        """Return a path that leads to the same file on whichever worker does the job."""
        return Path(self.root, path)


class JobResult(NamedTuple):
    """The result of one job. A task fills in the first three fields, and `perform` the others."""

    rows: list[Row]
    files: Mapping[Target, bytes] = {}  # `perform` writes these, and then drops them.
    extra: Any = None  # Anything else that the task returns to the caller of the batch.
    notices: Sequence[str] = ()
    error: str | None = None
    streamed: bytes | None = None  # The content of the output that goes to standard output.
    wrong_usage: bool = False  # Whether the error lies in the options rather than in the file.


Task = Callable[[Job], JobResult]


def perform(task: Task, job: Job) -> JobResult:
    """Do one job and write its files. A failure is returned, so that the other jobs go on."""
    if job.error:
        return failure(job, job.error)
    started = time.perf_counter()
    with collect_notices() as notices:
        try:
            result = task(job)
            by_path = {target.path: data for target, data in result.files.items()}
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
        {**_input_keys(job), **written, **row, "seconds": row.get("seconds", seconds)}
        for row in result.rows
    ]
    return JobResult(rows, extra=result.extra, notices=notices, streamed=streamed)


def failure(job: Job, message: str) -> JobResult:
    """The result of a job that failed. Its message is one line, without the input's name."""
    cause = " ".join(message.removeprefix(f"{job.locate(job.name)}: ").splitlines())
    return JobResult([{**_input_keys(job), "error": cause}], error=cause)


def _input_keys(job: Job) -> Row:
    """Return the result fields that name a job's input, and its picture in a data set."""
    return {"input": job.name} | ({"picture": job.title} if job.title != job.name else {})


def sizes_row(before: int, after: int) -> Row:
    """The keys that report a file's size in bytes before and after a conversion."""
    return {"bytes_in": before, "bytes_out": after, "ratio": after / before}
