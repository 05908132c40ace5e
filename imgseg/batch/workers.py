"""The workers that run jobs: threads on this machine, or an existing Dask cluster.

Kernels and codecs release the GIL, so threads use every core and start-up is paid only once. A
Dask cluster must share this machine's file system and have the same version of imgseg.
"""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, cast

import imgseg
from imgseg.batch.jobs import Job, JobResult, Task, failure, perform
from imgseg.runtime.errors import OptionError, check_extra
from imgseg.runtime.notices import notice
from imgseg.runtime.source_digest import source_digest
from imgseg.runtime.threads import thread_limit, usable_cores

_TIMEOUT = 10  # Seconds to wait for the scheduler, and then for a first worker.
_RESTART_TIMEOUT = 30  # Seconds to wait for a worker, once all have gone.
RETRIES = 2  # How often Dask repeats a task that raised.


class WorkersLostError(Exception):
    """The workers or their scheduler have gone, so no further job can be done."""


class Workers(NamedTuple):
    """A pool of `size` workers. `submit` starts a job and returns a function that waits for it."""

    submit: Callable[[Task, Job], Callable[[], JobResult]]
    size: int


@contextmanager
def local_workers(wanted: int | None, jobs: int) -> Iterator[Workers]:
    """Start a thread for each job that may run at once. Spare cores go to the jobs' kernels."""
    size = max(min(wanted or usable_cores(), jobs), 1)
    threads = max(usable_cores() // size, 1)
    pool = ThreadPoolExecutor(size, thread_name_prefix="imgseg-job")
    try:
        yield Workers(lambda task, job: pool.submit(_perform_on, threads, task, job).result, size)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def this_thread() -> Iterator[Workers]:
    """Run each job when its result is wanted. Threads only slow down jobs that hold the GIL."""
    yield Workers(lambda task, job: partial(perform, task, job), 1)


def _perform_on(threads: int, task: Task, job: Job) -> JobResult:
    with thread_limit(threads):
        return perform(task, job)


@contextmanager
def dask_client(address: str) -> Iterator[Any]:
    """Connect to the Dask scheduler at this address, and check that its workers are usable."""
    check_extra("`scheduler`", "dask")
    from distributed import Client

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OptionError(f"no Dask scheduler answers at {address}; check --scheduler") from error
    try:
        with detect_lost_scheduler(client):
            _check_workers(client, address)
        yield client
    finally:
        with suppress(OSError):  # The scheduler has gone, which is already being reported.
            client.close(timeout=_TIMEOUT)


@contextmanager
def dask_workers(address: str) -> Iterator[Workers]:
    """Run jobs on the Dask cluster whose scheduler has this address."""
    root = str(Path.cwd())

    def submit(task: Task, job: Job) -> Callable[[], JobResult]:
        with detect_lost_scheduler(client):
            remote = _RemoteJob(installed_version(), task, replace(job, root=root))
            future = client.submit(remote, pure=False, retries=RETRIES)
        return lambda: _wait_for(client, future, job)

    with dask_client(address) as client:
        with detect_lost_scheduler(client):
            size = sum(client.nthreads().values())
        yield Workers(submit, size)


class _RemoteJob:
    """A task and its job in one callable, because Dask would unpack tuples passed as arguments."""

    def __init__(self, version: str, task: Task, job: Job) -> None:
        self.version, self.task, self.job = version, task, job

    def __call__(self) -> JobResult:
        try:
            check_version(self.version)
        except OptionError as error:
            return failure(self.job, str(error))
        return _perform_on(1, self.task, self.job)


@contextmanager
def detect_lost_scheduler(client: Any) -> Iterator[None]:
    """Turn the various errors by which Dask reports a lost scheduler into `WorkersLostError`."""
    try:
        yield
    except Exception as error:
        if client.status == "running" and not isinstance(error, OSError | CancelledError):
            raise
        raise WorkersLostError("the Dask scheduler stopped answering") from error


def _wait_for(client: Any, future: Any, job: Job) -> JobResult:
    from distributed import KilledWorker

    result, error = result_of(client, future)
    if isinstance(error, KilledWorker):
        return failure(job, "every worker that tried it died; give them more memory")
    if error:
        return failure(job, f"the cluster failed ({error!r}); resume with --skip-existing")
    return cast(JobResult, result)


def result_of(client: Any, future: Any) -> tuple[Any, BaseException | None]:
    """Wait for a task's result or its error, checking at intervals that there are still workers."""
    wait = 1  # Seconds.
    with detect_lost_scheduler(client):
        # Never wait without a limit: even a finished result is lost if its worker dies.
        while future.status != "error":
            try:
                return future.result(timeout=wait), None
            except Exception as failed:
                if future.status == "error":
                    break
                if not isinstance(failed, TimeoutError):
                    raise
            require_workers(client)
            if future.done():  # The transfer is slow, and each attempt restarts it, so wait longer.
                wait *= 2
        return None, future.exception()


def require_workers(client: Any) -> None:
    """Raise `WorkersLostError` if the cluster has no worker, and none joins soon."""
    with detect_lost_scheduler(client):
        if not _has_workers(client, _RESTART_TIMEOUT):
            raise WorkersLostError("the Dask cluster lost all its workers")


def _has_workers(client: Any, timeout: float) -> bool:
    if client.nthreads():
        return True
    notice(f"the cluster has no workers; waiting up to {timeout} s for one")
    deadline = time.monotonic() + timeout
    while not client.nthreads():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def _check_workers(client: Any, address: str) -> None:
    if not _has_workers(client, _TIMEOUT):
        raise OptionError(f"the cluster has no workers; start one: dask worker {address}")

    module = __name__

    # Dask sends a nested function by value, so this runs even on a worker without imgseg.
    def installed() -> str:
        try:
            number = str(import_module("imgseg").__version__)
        except ImportError:
            return "(none)"
        try:
            return str(import_module(module).installed_version())
        except (ImportError, AttributeError):  # Another release may lack that function.
            return number

    for version in client.run(installed).values():
        if version != installed_version():
            raise OptionError(_mismatch(version, installed_version()))


def check_version(wanted: str) -> None:
    """On a worker, refuse work from another imgseg. A worker may join after the first check."""
    if wanted != installed_version():
        raise OptionError(_mismatch(installed_version(), wanted))


def installed_version() -> str:
    """Identify this imgseg by its version and a hash of its files, since checkouts can differ."""
    return f"{imgseg.__version__}+{source_digest()}"


def _mismatch(theirs: str, ours: str) -> str:
    return f"a worker has imgseg {theirs}, and this is {ours}; install the same version everywhere"
