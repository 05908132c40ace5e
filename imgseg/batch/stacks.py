"""Doing a task for each frame of a stack, and joining the frames' outputs in one file of each kind.

A stack is one job, so that its files are written whole or not at all. Its frames are read one at a
time and run in parallel. Each frame's outputs go at once to a temporary file, because a TIFF stack
has one sample type, and the type that the labels need is known only after the last frame.
"""

import io
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import IO, BinaryIO, NamedTuple

import numpy as np

from imgseg.batch.jobs import STREAM, Job, JobResult, Row, Target
from imgseg.batch.reading import JobReader
from imgseg.core.image import Image
from imgseg.core.stack import Axis
from imgseg.io import tiff
from imgseg.io.colour import mask_as_alpha
from imgseg.io.decoding import ReadOptions, SeveralFramesError
from imgseg.io.files import write_files
from imgseg.io.read import read_stored
from imgseg.runtime.errors import ImgsegError, InputError, OutputError
from imgseg.runtime.notices import collect_notices, notice
from imgseg.runtime.threads import parallel_imap

FrameTask = Callable[[JobReader, Job], JobResult]  # The work on one picture, or on one frame.
STACK_FORMATS = ("tif", "csv")  # The formats that can hold the outputs of many frames.
_MAX_LISTED = 5  # A notice lists at most this many of the frames that gave it.


def for_each_frame(task: FrameTask, reader: JobReader, job: Job) -> JobResult:
    """Do the task for the job's picture, or for each frame if the reader has a range of them.

    The result has a row for each frame, and its `extra` lists the `extra` of each frame's result.
    """
    if reader.frames is None:
        try:
            result = task(reader, job)
        except InputError as error:
            if isinstance(error.__cause__, SeveralFramesError):
                raise InputError(f"{error}, or take them all with `frame=all`") from error
            raise
        return result._replace(extra=[result.extra])
    axes, readers = reader.frame_readers(job)
    rows: list[Row] = []
    extras, frames_by_notice = [], defaultdict(list)
    with ExitStack() as temporaries:
        spools = {
            target: _Spool(temporaries.enter_context(tempfile.TemporaryFile()))
            for target in job.targets.values()
        }
        for result, layouts in parallel_imap(partial(_do_frame, task, job), readers):
            [row] = result.rows
            rows.append(row)
            extras.append(result.extra)
            for text in result.notices:
                frames_by_notice[text].append(row["frame"])
            for target, data in result.files.items():
                spools[target].append(data, layouts.get(target))
            reader.on_frame()
        streamed = _write_stacks(job, spools, axes)
    for text, frames in frames_by_notice.items():
        notice(text if len(frames) == len(rows) else f"{_listed(frames)}: {text}")
    outputs = {"outputs": [target.path for target in spools]} if spools else {}
    return JobResult([outputs | row for row in rows], streamed, extras)


class _Layout(NamedTuple):
    """What the frames of one TIFF stack must have in common."""

    size: tuple[int, int, int]  # The height, the width and the number of bands.
    dtype: np.dtype
    alpha: bool


def _do_frame(
    task: FrameTask, job: Job, reader: JobReader
) -> tuple[JobResult, dict[Target, _Layout]]:
    """Do the task for one frame. Also return the size and sample type of each TIFF it makes."""
    started, frame = time.perf_counter(), reader.read_options.frame
    with collect_notices() as notices:
        try:
            result = task(reader, replace(job, is_frame=True))
        except ImgsegError as error:
            cause = str(error).removeprefix(f"{job.locate(job.name)}: ")
            raise type(error)(f"frame {frame}: {cause}") from error
    layouts = {}
    for target, data in result.files.items():
        if target.file_format == "tif":
            image = mask_as_alpha(_decoded(data))
            size = image.height, image.width, image.bands
            layouts[target] = _Layout(size, image.samples.dtype, image.alpha)
    [row] = result.rows
    row = {"frame": frame, **row, "seconds": row.get("seconds", time.perf_counter() - started)}
    return result._replace(rows=[row], notices=notices), layouts


def _decoded(data: bytes) -> Image:
    """Decode a frame's own output, whose size was already checked when its input was read."""
    return read_stored(data, ReadOptions(max_pixels=1 << 62))


def _listed(frames: Sequence[int]) -> str:
    numbers, rest = ", ".join(map(str, frames[:_MAX_LISTED])), len(frames) - _MAX_LISTED
    return f"frame{'s' * (len(frames) > 1)} {numbers}" + f" and {rest:,} more" * (rest > 0)


class _Spool:
    """A temporary file that holds one output of each frame, until they can be joined."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._checksum = file, 0
        self._lengths: list[int] = []
        self._layouts: set[_Layout] = set()

    def append(self, data: bytes, layout: _Layout | None) -> None:
        """Add a frame's file. `layout` describes it if it is a TIFF."""
        if layout:
            self._layouts.add(layout)
        if len({each.size for each in self._layouts}) > 1:
            raise InputError(
                "its frames differ in size or bands, so their outputs cannot form one stack; pick "
                "one with `frame=N`, or ask only for tables"
            )
        try:
            self._file.write(data)
        except OSError as error:
            raise OutputError(
                f"cannot write to {tempfile.gettempdir()}: {error.strerror}; set TMPDIR"
            ) from error
        self._lengths.append(len(data))
        self._checksum = zlib.crc32(data, self._checksum)

    def join(self, axes: Sequence[Axis], file: BinaryIO) -> None:
        """Write all the frames to one file: TIFFs as a stack with these axes, CSVs as one table."""
        self._file.seek(0)
        parts = map(self._file.read, self._lengths)
        if self._layouts:
            tiff.write_stack(file, self._uniform(map(_decoded, parts)), axes, self._checksum)
            return
        # An empty table may lack the columns of classes, so the longest header row is taken.
        file.write(max((part.partition(b"\n")[0] for part in parts), key=len) + b"\n")
        self._file.seek(0)
        file.writelines(self._file.read(length).partition(b"\n")[2] for length in self._lengths)

    def _uniform(self, frames: Iterator[Image]) -> Iterator[Image]:
        """Give the frames one sample type, and give them all alpha if any of them has it."""
        dtype = np.result_type(*(each.dtype for each in self._layouts))
        with_alpha = any(each.alpha for each in self._layouts)
        for frame in frames:
            mask = frame.mask
            if with_alpha and mask is None:
                mask = np.ones((frame.height, frame.width), bool)
            pixels = frame.pixels.astype(dtype, copy=False)
            yield mask_as_alpha(replace(frame, pixels=pixels, mask=mask))


def _write_stacks(
    job: Job, spools: Mapping[Target, _Spool], axes: Sequence[Axis]
) -> dict[Target, bytes]:
    """Write the job's files. One that goes to standard output is returned instead."""
    for target, spool in spools.items():
        if target.path == STREAM:  # Then it is the only output.
            spool.join(axes, file := io.BytesIO())
            return {target: file.getvalue()}
    write_files(
        {job.locate(target.path): partial(spool.join, axes) for target, spool in spools.items()}
    )
    return {}
