"""What every command does around its task: plan the jobs, run them, and report."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import PurePath

import click

from imgseg.cli.options import Given, refuse_unused
from imgseg.cli.printing import Printer
from imgseg.io.formats import format_of
from imgseg.io.limits import Request
from imgseg.workflows.batch import Workers, local_workers, run_batch
from imgseg.workflows.inputs import Selection, find_jobs
from imgseg.workflows.jobs import STREAM, Job, Outcome, Row, Task
from imgseg.workflows.means import Means
from imgseg.workflows.outputs import Destination, Kind, assign_targets


class Run:
    def __init__(self, given: Given, selection: Selection | None = None) -> None:
        refuse_unused({("jobs",): (not given["scheduler"], "a local run, without --scheduler")})
        self._given, self._started = given, time.perf_counter()
        streams = [given.get(name) for name in ("output", "csv", "plot", "report")].count(STREAM)
        if streams > 1:
            raise click.UsageError("Only one file can go to standard output.")
        self.printer = Printer(
            as_json=given["as_json"], quiet=given["quiet"], stdout_taken=streams > 0
        )
        self.request = Request(given.get("frame"), given["max_pixels"])
        companions = {role: given[role] for role in ("truth", "image") if given.get(role)}
        selection = (selection or Selection())._replace(include=given["include"])
        self.jobs = find_jobs(given["inputs"], selection, companions, given.get("directory"))
        self.several = len(self.jobs) > 1 or any(
            job.name not in given["inputs"] for job in self.jobs
        )
        self._done = self._failed = self._skipped = 0
        if STREAM in (*given["inputs"], *companions.values()):
            data = sys.stdin.buffer.read()
            for job in self.jobs:
                job.stdin = data

    def plan_outputs(self, kinds: Sequence[Kind], also_read: Iterable[str] = ()) -> None:
        given, found = self._given, len(self.jobs)
        typed = given["file_format"]
        destination = Destination(
            given["output"],
            given["directory"],
            typed and format_of(PurePath(f"name.{typed}")),
            given["force"],
            given["skip_existing"],
            given.get("in_place", False),
        )
        self.jobs = assign_targets(self.jobs, kinds, destination, also_read)
        self._skipped = found - len(self.jobs)
        if self._skipped and not self.several:
            self.printer.notice(f"{given['inputs'][0]}: skipped, since its output exists")

    def each(self, task: Task, jobs: Sequence[Job]) -> Iterator[tuple[Job, Outcome]]:
        """Every outcome in order, under a progress bar."""
        with self._workers(len(jobs)) as workers, self.printer.progress(len(jobs), "files") as step:
            for job, outcome in run_batch(task, jobs, workers):
                step()
                yield job, outcome

    def successes(self, task: Task) -> Iterator[Outcome]:
        """Run the jobs, report notices and failures, and yield the rest."""
        for job, outcome in self.each(task, self.jobs):
            for text in outcome.notices:
                self.printer.notice(f"{job.name}: {text}")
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

    def tabulate(self, task: Task, show: Callable[[Row], None] | None = None) -> int:
        """Run a task that gives one row a file, and sum up. Returns the exit status."""
        printer, means, sizes = self.printer, Means(), {"bytes_in": 0, "bytes_out": 0}
        printer.start_table("input", [job.name for job in self.jobs])
        for [row], *_ in self.successes(task):
            means.add(row)
            sizes = {key: total + row.get(key, 0) for key, total in sizes.items()}
            if not printer.as_json:
                (show or self._show_row)(row)
        summary: Row = means.row()
        if sizes["bytes_in"]:
            summary |= {**sizes, "ratio": sizes["bytes_out"] / sizes["bytes_in"]}
        if self._done > 1 and not (printer.as_json or show):
            printer.table_row("all", summary)
        for text in means.caveats:
            printer.notice(text)
        if self.several and printer.as_json:
            printer.json({"summary": True, **self.counts(), **summary})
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
        if self._given["scheduler"] is None:
            return local_workers(self._given["jobs"], jobs)
        from imgseg.workflows.cluster import cluster_workers

        return cluster_workers(self._given["scheduler"])
