"""Threads for kernels that release the GIL.

Callers cut their work into chunks that depend on the input alone and combine the results in
order, so the thread count never changes a result.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, Generic, TypeVar

from imgseg.runtime.errors import check_number

Item = TypeVar("Item")
Result = TypeVar("Result")

# A band of this many pixels is about a millisecond of work. That is enough to hide the cost of a
# call, and Ctrl-C, which must wait for a kernel to return, never waits long.
BAND_PIXELS = 1 << 18

_limit: ContextVar[int | None] = ContextVar("threads", default=None)
_blas_lock, _blas_limit, _blas_users = threading.Lock(), ExitStack(), 0


class cached(Generic[Result]):  # noqa: N801
    """`functools.cached_property` without the lock that all instances share in Python 3.11.

    That lock makes threads wait for each other, and a fork can inherit it held.
    """

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Result:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def thread_limit(count: int) -> Iterator[None]:
    """Limit the threads of the calls that this thread makes inside the `with` block.

    Parameters
    ----------
    count : int
        The most threads to use. Fewer leaves cores free for other work, and changes no result.

    Examples
    --------
    >>> import imgseg
    >>> with imgseg.thread_limit(1):
    ...     imgseg.quadtree([[0, 9]]).n_segments
    2
    """
    check_number("count", count, 1, whole=True)
    token = _limit.set(count)
    try:
        yield
    finally:
        _limit.reset(token)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep NumPy's matrix products on the calling thread while this context is open.

    That leaves the threading to `parallel_map`, which obeys the caller's thread limit. The setting
    belongs to the whole process, so the first thread to enter makes it and the last to leave undoes
    it.
    """
    from threadpoolctl import threadpool_limits

    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(threadpool_limits(1, "blas"))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()


def spans(length: int, step: int) -> list[slice]:
    """Cut `range(length)` into consecutive slices of at most `step` items."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def row_bands(shape: tuple[int, ...]) -> list[slice]:
    """Cut the rows of an array of this shape into slices of about `BAND_PIXELS` pixels."""
    height, width = shape[:2]
    return spans(height, max(1, BAND_PIXELS // width))


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `[function(item) for item in items]`, computed on all the allowed threads.

    A call from inside another one runs on its own thread alone.
    """
    pending = list(enumerate(items))[::-1]
    threads = min(len(pending), _limit.get() or usable_cores())
    if threads <= 1:
        return [function(item) for _, item in reversed(pending)]
    results: dict[int, Result] = {}

    def drain() -> None:
        try:
            with thread_limit(1):
                while True:
                    try:
                        position, item = pending.pop()
                    except IndexError:
                        return
                    results[position] = function(item)
        finally:
            pending.clear()  # A failure in one thread stops the others.

    helpers = [_pool().submit(drain) for _ in range(threads - 1)]
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[position] for position in range(len(results))]


def parallel_imap(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, computed on all the allowed threads.

    Items are taken only a little ahead of the results, so memory does not grow with their number.
    """
    threads = _limit.get() or usable_cores()
    if threads == 1:
        yield from map(function, items)
        return

    def call(item: Item) -> Result:
        with thread_limit(1):
            return function(item)

    waiting: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="imgseg-item")
    try:
        for item in items:
            waiting.append(pool.submit(copy_context().run, call, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(usable_cores(), thread_name_prefix="imgseg")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # A child inherits no threads.
