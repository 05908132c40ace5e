"""Workers on an existing Dask cluster that shares this file system."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import imgseg
from imgseg.batch.jobs import Job, Outcome, Task, failure
from imgseg.batch.runner import Workers, WorkersLostError, perform_on
from imgseg.runtime.errors import OptionError
from imgseg.runtime.notices import notice
from imgseg.runtime.source_digest import source_digest

_PATIENCE = 10  # Seconds to wait for the scheduler, and then for a first worker.
_RESTART_PATIENCE = 30  # Seconds to wait for a worker, once all have gone.
_RETRIES = 2


@contextmanager
def dask_workers(address: str) -> Iterator[Workers]:
    if find_spec("distributed") is None:
        raise OptionError("--scheduler needs Dask: pip install distributed")
    from distributed import Client

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OptionError(f"no Dask scheduler answers at {address}; check --scheduler") from error
    root = str(Path.cwd())

    def submit(task: Task, job: Job) -> Callable[[], Outcome]:
        with _watching(client):
            remote = _RemoteJob(_version(), task, replace(job, root=root))
            future = client.submit(remote, pure=False, retries=_RETRIES)
        return lambda: _outcome(client, future, job)

    try:
        with _watching(client):
            _check_workers(client, address)
            size = sum(client.nthreads().values())
        yield Workers(submit, size)
    finally:
        with suppress(OSError):  # The scheduler has gone, which is already being reported.
            client.close(timeout=_PATIENCE)


class _RemoteJob:
    """A task with its job, in one object, since Dask takes tuples among arguments apart."""

    def __init__(self, version: str, task: Task, job: Job) -> None:
        self.version, self.task, self.job = version, task, job

    def __call__(self) -> Outcome:
        if self.version != _version():  # A worker may have joined since the check.
            return failure(self.job, _mismatch(_version(), self.version))
        return perform_on(1, self.task, self.job)


@contextmanager
def _watching(client: Any) -> Iterator[None]:
    """Whichever way Dask says that the scheduler has gone, say it in one way."""
    try:
        yield
    except Exception as error:
        if client.status == "running" and not isinstance(error, OSError | CancelledError):
            raise
        raise WorkersLostError("the Dask scheduler stopped answering") from error


def _outcome(client: Any, future: Any, job: Job) -> Outcome:
    from distributed import KilledWorker

    wait = 1  # Seconds.
    with _watching(client):
        # Never wait without a limit: even a finished result is lost if its worker dies.
        while future.status != "error":
            try:
                return cast(Outcome, future.result(timeout=wait))
            except Exception as failed:
                if future.status == "error":
                    break
                if not isinstance(failed, TimeoutError):
                    raise
            if not _has_workers(client, _RESTART_PATIENCE):
                raise WorkersLostError("the Dask cluster lost all its workers")
            if future.done():  # It is the transfer that is slow, and each try starts it afresh.
                wait *= 2
        error = future.exception()
    if isinstance(error, KilledWorker):
        return failure(job, "every worker that tried it died; give them more memory")
    return failure(job, f"the cluster failed ({error!r}); resume with --skip-existing")


def _has_workers(client: Any, patience: float) -> bool:
    if client.nthreads():
        return True
    notice(f"the cluster has no workers; waiting up to {patience} s for one")
    deadline = time.monotonic() + patience
    while not client.nthreads():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def _check_workers(client: Any, address: str) -> None:
    if not _has_workers(client, _PATIENCE):
        raise OptionError(f"the cluster has no workers; start one: dask worker {address}")

    module = __name__

    def installed() -> str:  # Local, so that it is sent whole and runs where imgseg is missing.
        try:
            number = str(import_module("imgseg").__version__)
        except ImportError:
            return "(none)"
        try:
            return str(import_module(module)._version())
        except (ImportError, AttributeError):  # Another release may keep that function elsewhere.
            return number

    for version in client.run(installed).values():
        if version != _version():
            raise OptionError(_mismatch(version, _version()))


def _version() -> str:
    """The version number and a digest of the files, since a checkout changes under one number."""
    return f"{imgseg.__version__}+{source_digest()}"


def _mismatch(theirs: str, ours: str) -> str:
    return f"a worker has imgseg {theirs}, and this is {ours}; install the same version everywhere"
