"""Running a function on every tile with Dask: on its threaded scheduler, or on a cluster.

Each step of a run is a Dask array with a block for each tile, which holds that tile's result. The
blocks depend on no other task, so Dask gives each to the next free worker. A result is handed to
the caller as soon as it is ready, and Dask then forgets it, so results never pile up.
"""

import pickle
import queue
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from imgseg.batch.workers import (
    RETRIES,
    WorkersLostError,
    check_version,
    dask_client,
    detect_lost_scheduler,
    installed_version,
    require_workers,
    result_of,
)
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OutputError
from imgseg.runtime.notices import collect_notices, notice
from imgseg.runtime.threads import thread_limit, usable_cores

Receiver = Callable[[int, Any], None]  # This is called with the index of a call and its result.


class Scheduler(NamedTuple):
    """One of Dask's schedulers."""

    # This computes an array, and calls a function with the place and the content of each block.
    compute: Callable[[Any, Callable[[tuple[int, ...], Any], None]], None]
    threads: int = 1  # The number of threads that the kernels of one tile may use.
    is_remote: bool = False

    def run(
        self,
        function: Callable[..., Any],
        calls: Sequence[tuple[Any, ...]],
        shape: tuple[int, ...],
        receive: Receiver,
    ) -> None:
        """Call a function with each tuple of arguments, which fill a grid of this shape.

        The results are received in any order, on the calling thread. The first error is raised.
        """
        import dask.array

        def deliver(place: tuple[int, ...], content: tuple[Any, list[str]]) -> None:
            result, notices = content
            for text in notices:
                notice(text)
            receive(int(np.ravel_multi_index(place, shape)), result)

        name = f"imgseg-{uuid.uuid4().hex}"
        function = _RemoteFunction(function) if self.is_remote else function
        # The arguments are bound first, because Dask would look for its own keys inside them.
        graph = {
            (name, *place): (partial(_make_block, function, arguments, self.threads, len(shape)),)
            for place, arguments in zip(np.ndindex(shape), calls, strict=True)
        }
        chunks = tuple((1,) * length for length in shape)
        array = dask.array.Array(graph, name, chunks, object)  # type: ignore[no-untyped-call]
        self.compute(array, deliver)


def _make_block(
    function: Callable[..., Any], arguments: Sequence[Any], threads: int, axes: int
) -> Array:
    """Return a block whose one element holds a function's result and its notices."""
    block = np.empty((1,) * axes, object)
    with thread_limit(threads), collect_notices() as notices:
        block.fill((function(*arguments), notices))
    return block


class _RemoteFunction:
    """A function that only the workers unpickle, so the scheduler need not open its files."""

    def __init__(self, function: Callable[..., Any]) -> None:
        import cloudpickle

        self._version, self._pickled = installed_version(), cloudpickle.dumps(function)

    def __call__(self, *arguments: Any) -> Any:
        check_version(self._version)
        return pickle.loads(self._pickled)(*arguments)


@contextmanager
def local_scheduler(wanted: int | None, tiles: int) -> Iterator[Scheduler]:
    """Use a thread for each tile that may run at once. Spare cores go to the tiles' kernels."""
    size = min(wanted or usable_cores(), tiles)
    # Dask's own pool would go on running tiles after an error, while their folder is removed.
    with ThreadPoolExecutor(size, thread_name_prefix="imgseg-tile") as pool:
        yield Scheduler(partial(_compute_on_threads, pool), max(usable_cores() // size, 1))


def _compute_on_threads(
    pool: ThreadPoolExecutor, array: Any, deliver: Callable[[tuple[int, ...], Any], None]
) -> None:
    import dask.threaded

    def after_task(key: Any, block: Array, *_: Any) -> None:
        deliver(key[1:], block.item())
        block.fill(None)  # Dask keeps every block until the whole array is done.

    callbacks = [(None, None, None, after_task, None)]
    dask.threaded.get(array.dask, array.__dask_keys__(), pool=pool, callbacks=callbacks)


@contextmanager
def cluster_scheduler(address: str) -> Iterator[Scheduler]:
    """Use the Dask cluster whose scheduler has this address."""
    try:
        with dask_client(address) as client:
            yield Scheduler(partial(_compute_on_cluster, client), is_remote=True)
    except WorkersLostError as error:
        raise OutputError(f"{error}, so nothing was written; run it again") from error


def _compute_on_cluster(
    client: Any, array: Any, deliver: Callable[[tuple[int, ...], Any], None]
) -> None:
    from distributed import KilledWorker

    finished = queue.SimpleQueue[Any]()
    keys = [(array.name, *place) for place in np.ndindex(array.numblocks)]
    with detect_lost_scheduler(client):
        for future in client.get(array.dask, keys, sync=False, retries=RETRIES):
            future.add_done_callback(finished.put)
    remaining = len(keys)
    while remaining:
        try:
            future = finished.get(timeout=1)
        except queue.Empty:
            require_workers(client)
            continue
        block, error = result_of(client, future)
        if isinstance(error, KilledWorker):
            raise OutputError("every worker that tried a tile died; give them more memory")
        if error:
            raise error
        future.release()  # Otherwise Dask would repeat the tile if its worker died later.
        deliver(future.key[1:], block.item())
        remaining -= 1
