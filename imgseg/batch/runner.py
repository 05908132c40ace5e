"""The one batch runner: a few jobs in flight, on threads or a cluster, and outcomes in order.

Kernels and codecs release the GIL, so threads use every core and start-up is paid once.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from imgseg.batch.jobs import Job, Outcome, Task, perform
from imgseg.runtime.threads import thread_limit, usable_cores

# Jobs submitted for each worker. Only running ones hold an image; the rest keep the workers busy
# while a slow job holds up the order.
_QUEUED = 8


class WorkersLostError(Exception):
    """No further job can be done."""


class Workers(NamedTuple):
    submit: Callable[[Task, Job], Callable[[], Outcome]]  # Returns a function that waits.
    size: int


def run_batch(task: Task, jobs: Sequence[Job], workers: Workers) -> Iterator[tuple[Job, Outcome]]:
    waiting: deque[tuple[Job, Callable[[], Outcome]]] = deque()
    for position, job in enumerate(jobs, 1):
        waiting.append((job, workers.submit(task, job)))
        while len(waiting) > (_QUEUED * workers.size if position < len(jobs) else 0):
            oldest, wait = waiting.popleft()
            yield oldest, wait()


@contextmanager
def local_workers(wanted: int | None, jobs: int) -> Iterator[Workers]:
    """Threads for whole jobs. Cores that are left over go to the kernels within them."""
    size = max(min(wanted or usable_cores(), jobs), 1)
    threads = max(usable_cores() // size, 1)
    pool = ThreadPoolExecutor(size, thread_name_prefix="imgseg-job")
    try:
        yield Workers(lambda task, job: pool.submit(perform_on, threads, task, job).result, size)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def perform_on(threads: int, task: Task, job: Job) -> Outcome:
    with thread_limit(threads):
        return perform(task, job)
