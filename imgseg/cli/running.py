"""What every command does around its task: plan the jobs, run them, and report."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path, PurePath
from typing import Any

import click

from imgseg.batch.inputs import Selection, find_jobs
from imgseg.batch.jobs import STREAM, Job, Outcome, Row, Task, failure
from imgseg.batch.means import Means
from imgseg.batch.outputs import (
    Destination,
    Kind,
    assign_targets,
    check_shared_outputs,
    named_target,
)
from imgseg.batch.runner import Workers, WorkersLostError, local_workers, run_batch
from imgseg.batch.text import class_lines
from imgseg.cli.options import Arguments, refuse_unused
from imgseg.cli.printing import Printer
from imgseg.io.files import write_files
from imgseg.io.formats import format_of
from imgseg.io.limits import Request
from imgseg.metrics.table import POOLED
from imgseg.runtime.defaults import FIGURE_FORMATS
from imgseg.runtime.errors import OptionError, OutputError

_COMPANIONS = ("truth", "image", "mask", "markers")  # The flags that name a file for each input.
_NAMED_OUTPUTS = ("output", "csv", "plot", "report", "confusion")
_CONFUSION = Kind("the confusion matrix", ("csv", *FIGURE_FORMATS), "")


class Run:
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
        self.request = Request(arguments.get("frame"), arguments["max_pixels"])
        companions = {role: arguments[role] for role in _COMPANIONS if arguments.get(role)}
        selection = selection or Selection()
        selection = selection._replace(
            include=arguments["include"],
            derived=(*selection.derived, *(arguments.get("export") or ())),
            max_pixels=self.request.max_pixels,
        )
        self.jobs = find_jobs(
            arguments["inputs"], selection, companions, arguments.get("directory")
        )
        self._label_maps = selection.label_maps
        self.several = len(self.jobs) > 1 or any(
            job.name not in arguments["inputs"] for job in self.jobs
        )
        path = arguments.get("confusion")
        self._confusion = named_target(path, _CONFUSION) if path else None
        self._done = self._failed = self._skipped = 0
        if STREAM in (*arguments["inputs"], *companions.values()):
            data = sys.stdin.buffer.read()
            for job in self.jobs:
                job.stdin = data

    def plan_outputs(
        self, kinds: Sequence[Kind], also_read: Iterable[str] = (), one_file: bool = True
    ) -> None:
        """Name each job's outputs. Without `one_file`, -o is not for a job but for the run."""
        arguments, found = self._arguments, len(self.jobs)
        typed = arguments["file_format"]
        destination = Destination(
            arguments["output"] if one_file else None,
            arguments["directory"],
            typed and format_of(PurePath(f"name.{typed}")),
            arguments["force"],
            arguments["skip_existing"],
            arguments.get("in_place", False),
            self._label_maps,
        )
        self.jobs = assign_targets(self.jobs, kinds, destination, also_read)
        self._skipped = found - len(self.jobs)
        if self._skipped and not self.several:
            self.printer.notice(f"{arguments['inputs'][0]}: skipped, since its output exists")

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write files of the whole run."""
        write_files({Path(path): data for path, data in files.items() if path != STREAM})
        for path, data in files.items():
            click.echo(data, nl=False) if path == STREAM else self.printer.wrote(path)

    def each(self, task: Task, jobs: Sequence[Job]) -> Iterator[tuple[Job, Outcome]]:
        """Every outcome in order, under a progress bar."""
        progress = self.printer.progress(len(jobs), "files")
        try:
            with self._workers(len(jobs)) as workers, progress as step:
                for job, outcome in run_batch(task, jobs, workers):
                    step()
                    yield job, outcome
        except WorkersLostError as error:
            done = f"{self._done:,} of {len(self.jobs):,} files done"
            raise OutputError(f"{error}, with {done}; resume with --skip-existing") from error

    def successes(self, task: Task) -> Iterator[Outcome]:
        """Run the jobs, report notices and failures, and yield the rest."""
        for job, outcome in self.each(task, self.jobs):
            for text in outcome.notices:
                self.printer.notice(f"{job.name}: {self.printer.with_flags(text)}")
            if outcome.wrong_usage and not self.several:
                raise OptionError(f"{job.name}: {outcome.error}")
            if outcome.error is not None:
                outcome = failure(job, self.printer.with_flags(outcome.error))
            if outcome.streamed is not None:
                click.echo(outcome.streamed, nl=False)
            if self.printer.as_json:
                for row in outcome.rows:
                    self.printer.json(row)
            if outcome.error is None:
                self._done += 1
                yield outcome
            else:
                self._failed += 1
                self.printer.error(f"{job.name}: {outcome.error}")

    def tabulate(
        self,
        task: Task,
        show: Callable[[Row], None] | None = None,
        gathered: Mapping[str, Callable[[list[Any]], bytes]] = {},
    ) -> int:
        """Run a task that gives one row a file, and sum up. Returns the exit status.

        `gathered` makes the file at each path from the parts under that path in the jobs' `extra`.
        """
        shared = [*gathered, *([self._confusion.path] if self._confusion else [])]
        if shared and self._arguments.get("skip_existing"):
            raise OptionError(
                f"--skip-existing would leave files out of {shared[0]}; make that afterwards, "
                f"with imgseg {'export' if gathered else 'score'}"
            )
        check_shared_outputs(shared, self.jobs)
        extras = []
        printer, means, sizes = self.printer, Means(), {"bytes_in": 0, "bytes_out": 0}
        printer.start_table("input", [job.name for job in self.jobs])
        for outcome in self.successes(task):
            [row] = outcome.rows
            extras += [outcome.extra] if gathered else []
            means.add(row)
            sizes = {key: total + row.get(key, 0) for key, total in sizes.items()}
            if not printer.as_json:
                (show or self._show_row)(row)
        summary: Row = means.row()
        if sizes["bytes_in"]:
            summary |= {**sizes, "ratio": sizes["bytes_out"] / sizes["bytes_in"]}
        if self._done > 1 and not (printer.as_json or show):
            printer.table_row("all", summary)
            if pooled := {key: summary[e.key] for key, e in POOLED.items() if e.key in summary}:
                printer.table_row("all", pooled, "pooled over the objects")
        for line in () if printer.as_json else class_lines(summary):
            printer.line(line)
        for text in means.caveats:
            printer.notice(text)
        if self.several and printer.as_json:
            printer.json({"summary": True, **self.counts(), **summary})
        if extras:
            self.write({path: gathered[path]([each[path] for each in extras]) for path in gathered})
        if self._confusion and self._done:
            from imgseg.batch.confusion import encode_confusion

            path, file_format, _ = self._confusion
            self.write({path: encode_confusion(summary["iou_by_class"].confusion, file_format)})
        return self.finish(sizes["bytes_in"] - sizes["bytes_out"])

    def counts(self) -> Row:
        return {"done": self._done, "failed": self._failed, "skipped": self._skipped}

    def finish(self, saved: int = 0) -> int:
        if self.several and not self.printer.as_json:
            parts = [f"{n:,} {word}" for word, n in self.counts().items() if n or word != "skipped"]
            parts += [f"{saved:,} bytes saved"] * (saved > 0)
            self.printer.line(f"{', '.join(parts)}, in {time.perf_counter() - self._started:.1f} s")
        return int(self._failed > 0)

    def _show_row(self, row: Row) -> None:
        self.printer.table_row(row["input"], row)
        for path in () if self.several else row.get("outputs", ()):
            self.printer.wrote(path)

    def _workers(self, jobs: int) -> AbstractContextManager[Workers]:
        if self._arguments["scheduler"] is None:
            return local_workers(self._arguments["jobs"], jobs)
        from imgseg.batch.dask_workers import dask_workers

        return dask_workers(self._arguments["scheduler"])
