"""Runs a command's batch, and prints its progress, rows, failures and summary."""

import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import click

from imgseg.batch.inputs import Selection
from imgseg.batch.jobs import STREAM, Job, JobResult, Row, Task, failure
from imgseg.batch.outputs import Destination, OutputKind, check_shared_outputs, explain_stray_output
from imgseg.batch.runner import Batch
from imgseg.batch.tables import Means, class_lines
from imgseg.cli.options import Arguments, refuse_unused
from imgseg.cli.printing import Printer
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import write_files
from imgseg.io.formats import format_of
from imgseg.metrics.families import POOLED
from imgseg.runtime.errors import OptionError, OutputError

_AUXILIARY_INPUTS = ("truth", "image", "mask", "markers")  # Each names a file for every input.
_SHARED_INPUTS = ("names", "palette")  # Each names one file for the whole run.
_NAMED_OUTPUTS = ("output", "csv", "summary", "plot", "report", "confusion")  # Each names a file.
_MAX_REPEATS = 3  # One kind of notice is printed for at most this many pictures of a data set.


def auxiliary_inputs(arguments: Arguments) -> dict[str, str]:
    """Collect the file, folder or pattern that was given for each kind of auxiliary input."""
    return {role: arguments[role] for role in _AUXILIARY_INPUTS if arguments.get(role)}


class Run(Batch):
    """A batch that is set up from a command's arguments, and that reports to the terminal."""

    def __init__(self, arguments: Arguments, selection: Selection | None = None) -> None:
        is_local = not arguments["scheduler"]
        refuse_unused({("jobs",): (is_local, "a local run, without --scheduler")})
        self._arguments, self._started = arguments, time.perf_counter()
        streams = [arguments.get(name) for name in _NAMED_OUTPUTS].count(STREAM)
        if streams > 1:
            raise click.UsageError("Only one file can go to standard output.")
        if streams and sys.__stdout__ is None:
            raise OutputError("standard output is closed; name a file")
        self.printer = Printer(
            as_json=arguments["as_json"], quiet=arguments["quiet"], stdout_taken=streams > 0
        )
        frame = arguments.get("frame")  # A range of frames is handled by `JobReader` instead.
        self.read_options = ReadOptions(
            frame if isinstance(frame, int) else None, arguments["max_pixels"]
        )
        self.shows_local_progress = is_local and self.printer.can_show_progress
        selection = selection or Selection()
        selection = selection._replace(
            include=arguments["include"],
            derived=(*selection.derived, *(arguments.get("export") or ())),
            max_pixels=self.read_options.max_pixels,
        )
        self._rows = 0
        self.label_maps = selection.label_maps
        # If set, this gets every job's `extra` at the end, and returns more files to write.
        self.final_files: Callable[[list[Any]], Mapping[str, bytes]] | None = None
        inputs, auxiliary = arguments["inputs"], auxiliary_inputs(arguments)
        super().__init__(
            inputs,
            selection,
            auxiliary,
            arguments.get("directory"),
            threads=arguments["jobs"],
            scheduler=arguments["scheduler"],
        )
        self.also_read += [arguments[name] for name in _SHARED_INPUTS if arguments.get(name)]
        if STREAM in (*inputs, *auxiliary.values()):
            data = sys.stdin.buffer.read()
            for job in self.jobs:
                job.stdin = data

    def plan_outputs(self, kinds: Sequence[OutputKind], one_file: bool = True) -> None:
        """Name each job's outputs. If `one_file` is false, -o names a file of the whole run."""
        arguments = self._arguments
        typed = arguments["file_format"]
        destination = Destination(
            arguments["output"] if one_file else None,
            arguments["directory"],
            typed and format_of(PurePath(f"name.{typed}")),
            arguments["force"],
            arguments["skip_existing"],
            arguments.get("in_place", False),
            self.label_maps,
        )
        self.plan(kinds, destination)
        if not (destination.file or destination.folder or destination.in_place):
            explain_stray_output(arguments["inputs"], self.jobs)
        if self.skipped and not self.several:
            self.printer.notice(f"{arguments['inputs'][0]}: skipped, since its output exists")

    def each(self, task: Task, jobs: Sequence[Job]) -> Iterator[tuple[Job, JobResult]]:
        """Do the task for these jobs under a progress bar."""
        with self.printer.progress(len(jobs), "files") as step:
            for job_and_result in super().each(task, jobs):
                step()
                yield job_and_result

    def successes(self, task: Task) -> Iterator[JobResult]:
        """Run the jobs, print their notices, errors and JSON, and yield the successful results."""
        repeats = Counter[str]()
        for job, result in self.run(task):
            name = job.name if job.title == job.name else f"{job.name}: {job.title}"
            for text in result.notices:
                kind = re.sub(r"\d[\d,]*", "N", text).removesuffix(" (N)")
                repeats[kind] += bool(job.listed)
                if repeats[kind] <= _MAX_REPEATS or not job.listed:
                    self.printer.notice(f"{name}: {self.printer.with_flags(text)}")
            if result.wrong_usage and not self.several:
                raise OptionError(f"{job.name}: {result.error}")
            if result.error is not None:
                result = failure(job, self.printer.with_flags(result.error))
            if result.streamed is not None:
                self.printer.stream(result.streamed)
            if self.printer.as_json:
                for row in result.rows:
                    self.printer.json(row)
            if result.error is None:
                yield result
            else:
                self.printer.error(f"{name}: {result.error}")
        for kind, count in repeats.items():
            if count > _MAX_REPEATS:
                self.printer.notice(
                    f"{count:,} pictures had this notice: {self.printer.with_flags(kind)}"
                )

    def tabulate(
        self,
        task: Task,
        show: Callable[[Row], None] | None = None,
        gathered: Mapping[str, Callable[[list[Any]], bytes]] = {},
        summarised: Mapping[str, Callable[[Row], bytes]] = {},
    ) -> int:
        """Run a task that gives rows for each job, print the rows, and return the exit status.

        If `show` is given, it prints each row, and there is no table.

        `gathered` and `summarised` map the paths of files that cover the whole run to functions
        that encode them. Each job's `extra` is a dictionary with its part of each gathered file,
        or a list of those for its frames, and the function gets the list of all the parts. A
        function in `summarised` gets the summary row instead.
        """
        shared = [*gathered, *summarised]
        if shared and self._arguments.get("skip_existing"):
            raise OptionError(
                f"--skip-existing would leave files out of {shared[0]}; "
                f"make that file afterwards with imgseg {'export' if gathered else 'score'}"
            )
        check_shared_outputs(shared, self.jobs, self.also_read)
        extras = []
        written: Sequence[str] = ()
        means, sizes = Means(), {"bytes_in": 0, "bytes_out": 0}
        self.printer.start_table("input", [job.title for job in self.jobs])
        for result in self.successes(task):
            if gathered or self.final_files:
                extras += result.extra if isinstance(result.extra, list) else [result.extra]
            for row in result.rows:
                self._rows += 1
                means.add(row)
                sizes = {key: total + row.get(key, 0) for key, total in sizes.items()}
                if not self.printer.as_json:
                    (show or self._show_row)(row)
            if not (self.several or show):
                written = result.rows[-1].get("outputs", ())
        summary = means.row()
        if sizes["bytes_in"]:
            summary |= {**sizes, "ratio": sizes["bytes_out"] / sizes["bytes_in"]}
        self._show_summary(summary, means.caveats, in_table=show is None)
        for path in written:
            self.printer.wrote(path)
        if self.done:
            self.write(
                {path: join([each[path] for each in extras]) for path, join in gathered.items()}
            )
            self.write({path: encode(summary) for path, encode in summarised.items()})
            self.write(self.final_files(extras) if self.final_files else {})
        return self.finish(sizes["bytes_in"] - sizes["bytes_out"])

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write files that belong to the whole run, and print their paths."""
        write_files({Path(path): data for path, data in files.items() if path != STREAM})
        for path, data in files.items():
            if path == STREAM:
                self.printer.stream(data)
            else:
                self.printer.wrote(path)

    def finish(self, saved: int = 0) -> int:
        """Print how many files were done, failed or skipped, and return the exit status.

        `saved` is the number of bytes that compression saved. A run on one file prints nothing.
        """
        if self.several and not self.printer.as_json:
            parts = [f"{n:,} {word}" for word, n in self.counts().items() if n or word != "skipped"]
            parts += [f"{saved:,} bytes saved"] * (saved > 0)
            self.printer.line(f"{', '.join(parts)}, in {time.perf_counter() - self._started:.1f} s")
        return int(self.failed > 0)

    def _show_row(self, row: Row) -> None:
        self.printer.table_row(row.get("picture") or row["input"], row)

    def _show_summary(self, summary: Row, caveats: Sequence[str], in_table: bool) -> None:
        printer = self.printer
        if not printer.as_json:
            if self._rows > 1 and in_table:
                printer.table_row("all", summary)
                pooled = {
                    key: summary[each.key] for key, each in POOLED.items() if each.key in summary
                }
                if pooled:
                    printer.table_row("all", pooled, "pooled over the objects")
            for line in class_lines(summary):
                printer.line(line)
        for text in caveats:
            printer.notice(text)
        if (self.several or self._rows > 1) and printer.as_json:
            printer.json({"summary": True, **self.counts(), **summary})
