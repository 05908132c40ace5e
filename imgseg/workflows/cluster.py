"""Workers on an existing Dask cluster that shares this file system."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import imgseg
from imgseg.runtime.errors import OptionError
from imgseg.workflows.batch import Workers, perform_on
from imgseg.workflows.jobs import Job, Outcome, Task, failure

_PATIENCE = 10  # Seconds to wait for the scheduler, and then for a first worker.
_RETRIES = 2


@contextmanager
def cluster_workers(address: str) -> Iterator[Workers]:
    if find_spec("distributed") is None:
        raise OptionError("--scheduler needs Dask: pip install distributed")
    from distributed import Client, KilledWorker

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OptionError(f"no Dask scheduler answers at {address}; check --scheduler") from error
    root = str(Path.cwd())

    def submit(task: Task, job: Job) -> Callable[[], Outcome]:
        # In one object, because Dask takes tuples and dictionaries among arguments apart.
        errand = _Errand(imgseg.__version__, task, replace(job, root=root))
        future = client.submit(errand, pure=False, retries=_RETRIES)

        def wait() -> Outcome:
            try:
                outcome: Outcome = future.result()
            except KilledWorker:
                return failure(job, "every worker that tried it died; give them more memory")
            except Exception as error:
                return failure(job, f"the cluster failed ({error!r}); resume with --skip-existing")
            return outcome

        return wait

    with client:
        _check_workers(client, address)
        yield Workers(submit, sum(client.nthreads().values()))


class _Errand:
    def __init__(self, version: str, task: Task, job: Job) -> None:
        self.version, self.task, self.job = version, task, job

    def __call__(self) -> Outcome:
        if self.version != imgseg.__version__:  # A worker may have joined since the check.
            return failure(self.job, _mismatch(imgseg.__version__, self.version))
        return perform_on(1, self.task, self.job)


def _check_workers(client: Any, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=_PATIENCE)
    except TimeoutError:
        raise OptionError(f"the cluster has no workers; start one: dask worker {address}") from None

    def installed() -> str:  # Local, so that it is sent whole and runs where imgseg is missing.
        try:
            return str(__import__("imgseg").__version__)
        except ImportError:
            return "(none)"

    for version in client.run(installed).values():
        if version != imgseg.__version__:
            raise OptionError(_mismatch(version, imgseg.__version__))


def _mismatch(theirs: str, ours: str) -> str:
    return f"a worker has imgseg {theirs}, and this is {ours}; install the same version everywhere"
