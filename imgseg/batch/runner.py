"""A batch: finding its inputs, planning its outputs, and running its jobs in order.

Nothing here prints. The commands add their progress bar and tables in `cli/running.py`.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager

from imgseg.batch.inputs import Selection, find_jobs
from imgseg.batch.jobs import Job, JobResult, Row, Task
from imgseg.batch.outputs import Destination, OutputKind, assign_targets
from imgseg.batch.workers import Workers, WorkersLostError, dask_workers, local_workers, this_thread
from imgseg.runtime.errors import OutputError

# This many jobs are submitted for each worker. Only the running ones hold an image in memory. The
# others keep the workers busy while the results wait, in order, behind a slow job.
_QUEUED = 8


class Batch:
    """The jobs for a list of files and folders, and the counts of those done, failed and skipped.

    `auxiliary` gives a file, a folder or a pattern for each role, such as "truth". The jobs run on
    `threads` threads, by default one for each core, or on the Dask cluster at `scheduler`.
    """

    def __init__(
        self,
        inputs: Sequence[str],
        selection: Selection | None = None,
        auxiliary: Mapping[str, str] | None = None,
        output_folder: str | None = None,
        *,
        threads: int | None = None,
        scheduler: str | None = None,
    ) -> None:
        self.jobs = find_jobs(inputs, selection or Selection(), auxiliary or {}, output_folder)
        # A folder counts as several inputs, even if it holds only one file.
        self.several = len(self.jobs) > 1 or any(job.name not in inputs for job in self.jobs)
        self.done = self.failed = self.skipped = 0
        self.holds_gil = False  # Whether the jobs are pure Python, and so are run one by one.
        # The files other than the jobs' own that the run reads, and that no output may replace.
        self.also_read: list[str] = []
        self._threads, self._scheduler = threads, scheduler

    def plan(self, kinds: Sequence[OutputKind], destination: Destination) -> None:
        """Name each job's outputs, and drop the jobs that the destination says to skip."""
        found = len(self.jobs)
        self.jobs = assign_targets(self.jobs, kinds, destination, self.also_read)
        self.skipped = found - len(self.jobs)

    def run(self, task: Task) -> Iterator[tuple[Job, JobResult]]:
        """Do the task for every job, and yield and count the results in order."""
        for job, result in self.each(task, self.jobs):
            if result.error is None:
                self.done += 1
            else:
                self.failed += 1
            yield job, result

    def each(self, task: Task, jobs: Sequence[Job]) -> Iterator[tuple[Job, JobResult]]:
        """Yield each job with its result, in order, without counting it as done or failed."""
        try:
            with self._workers(len(jobs)) as workers:
                yield from run_batch(task, jobs, workers)
        except WorkersLostError as error:
            done = f"{self.done:,} of {len(self.jobs):,} files done"
            raise OutputError(f"{error}, with {done}; resume with --skip-existing") from error

    def counts(self) -> Row:
        return {"done": self.done, "failed": self.failed, "skipped": self.skipped}

    def _workers(self, jobs: int) -> AbstractContextManager[Workers]:
        if self._scheduler is None:
            return this_thread() if self.holds_gil else local_workers(self._threads, jobs)
        return dask_workers(self._scheduler)


def run_batch(task: Task, jobs: Sequence[Job], workers: Workers) -> Iterator[tuple[Job, JobResult]]:
    """Yield each job with its result, in order, while a bounded number are submitted ahead."""
    waiting: deque[tuple[Job, Callable[[], JobResult]]] = deque()
    for position, job in enumerate(jobs, 1):
        waiting.append((job, workers.submit(task, job)))
        while len(waiting) > (_QUEUED * workers.size if position < len(jobs) else 0):
            oldest, wait = waiting.popleft()
            yield oldest, wait()
