"""A real Dask scheduler and its workers on 127.0.0.1, for tests and the benchmark."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from distributed import Client

_PATIENCE = 60  # Seconds.


class Cluster(NamedTuple):
    address: str
    scheduler: subprocess.Popen[bytes]
    workers: list[subprocess.Popen[bytes]]


@contextmanager
def local_cluster(pinned: bool = False, size: int = 2) -> Iterator[Cluster]:
    """Start `size` workers. With `pinned`, each has a core to itself."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())

        def start(*arguments: str, core: int | None = None) -> subprocess.Popen[bytes]:
            pin = [] if core is None else ["taskset", "-c", str(core)]
            local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command = [*pin, sys.executable, "-m", "dask", *arguments, *local]
            process = stack.enter_context(
                subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        address = _address(Path(folder, "scheduler.json"))
        workers = [
            start("worker", address, "--nthreads", "1", "--no-nanny", core=core if pinned else None)
            for core in range(size)
        ]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(len(workers), timeout=_PATIENCE)
        yield Cluster(address, scheduler, workers)


def _address(path: Path) -> str:
    deadline = time.monotonic() + _PATIENCE
    while not (path.exists() and path.read_text().endswith("}")):
        if time.monotonic() > deadline:
            raise TimeoutError("the Dask scheduler did not start")
        time.sleep(0.1)
    return str(json.loads(path.read_text())["address"])
