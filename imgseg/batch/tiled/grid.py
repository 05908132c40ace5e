"""The grid of tiles, and running a function on each of them.

Tiles run on the workers that a batch of files would use: threads, or a Dask cluster. Label maps
pass from one step to the next as Zarr arrays in a scratch folder, with a chunk for each tile. No
step changes an array that it reads, so Dask can safely repeat the tile of a worker that died.
"""

import itertools
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import DTypeLike

from imgseg.batch.jobs import Job, JobResult
from imgseg.batch.scenes import Scene
from imgseg.batch.workers import Workers, WorkersLostError, dask_workers, local_workers
from imgseg.core.window import Window
from imgseg.io.files import scratch_folder
from imgseg.io.rasters import require_zarr
from imgseg.runtime.errors import InputError, OutputError
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import spans

Value = TypeVar("Value")
Store = Any  # An H×W Zarr array of labels.
# Given the number of tiles and the name of a step, this yields a function to call after each tile.
Progress = Callable[[int, str], AbstractContextManager[Callable[[], None]]]

# A power of two, so that each tile is a block of the quad-tree. At this side a tile takes a few
# hundred megabytes at most, and an overlap of 128 pixels adds a quarter to the work.
TILE_SIDE = 2048
_MAX_PIXEL_BYTES = 16  # With larger pixels, as of a hyperspectral picture, the tiles are smaller.
_QUEUED = 2  # This many tiles are submitted for each worker, which bounds the waiting results.
_MANY_COLUMNS = 3


def no_progress(total: int, step: str) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


@dataclass(frozen=True)
class Tiles:
    """The square tiles of a picture, in reading order, and the workers that take them."""

    whole: Window
    side: int
    workers: Workers
    scratch: Path
    progress: Progress
    _numbers: Iterator[int]

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and columns of tiles."""
        return -(-self.whole.height // self.side), -(-self.whole.width // self.side)

    @property
    def windows(self) -> list[Window]:
        return [
            Window(across.start, down.start, across.stop, down.stop)
            for down in spans(self.whole.height, self.side)
            for across in spans(self.whole.width, self.side)
        ]

    def halved(self) -> "Tiles":
        """Return the tiles of the picture at half its width and height."""
        return replace(self, whole=Window(0, 0, *(-(-n // 2) for n in self.whole[2:])))

    def map(
        self, step: str, function: Callable[..., Value], *more: Iterable[Any]
    ) -> Iterator[Value]:
        """Yield `function(window, *items)` for each tile, with one item from each of `more`."""
        windows = self.windows
        return self.run(step, function, zip(windows, *more, strict=True), len(windows))

    def do(self, step: str, function: Callable[..., None], *more: Iterable[Any]) -> None:
        """Call `map` for a function that returns nothing."""
        deque(self.map(step, function, *more), maxlen=0)

    def run(
        self, step: str, function: Callable[..., Value], calls: Iterable[Any], total: int
    ) -> Iterator[Value]:
        """Yield the function's result for each tuple of arguments, or raise its first error."""
        job, waiting = Job("", ""), deque[Callable[[], JobResult]]()
        with self.progress(total, f"tiles {step}") as advance:
            try:
                for position, arguments in enumerate(calls, 1):
                    waiting.append(self.workers.submit(partial(_call, function, arguments), job))
                    while len(waiting) > (_QUEUED * self.workers.size if position < total else 0):
                        result = waiting.popleft()()
                        if result.error is not None:
                            raise InputError(result.error)
                        for text in result.notices:
                            notice(text)
                        advance()
                        yield result.extra
            except WorkersLostError:
                waiting.clear()
                raise
            finally:  # A tile that is still running would write to the scratch folder again.
                with suppress(WorkersLostError):
                    for wait in waiting:
                        wait()

    def new_path(self, suffix: str) -> Path:
        return self.scratch / f"{next(self._numbers)}{suffix}"

    def new_store(self, dtype: DTypeLike, chunk: int | None = None, **options: Any) -> Store:
        """Make an array of zeros for labels. A chunk that stays 0 takes no file."""
        import zarr
        from zarr.codecs import BloscCodec

        options.setdefault("compressors", BloscCodec(cname="lz4", shuffle="shuffle"))
        return zarr.create_array(
            self.new_path(".zarr"),
            shape=(self.whole.height, self.whole.width),
            chunks=(chunk or self.side,) * 2,
            dtype=dtype,
            fill_value=0,
            config={"write_empty_chunks": True},  # `save` has a faster test than Zarr's.
            **options,
        )


def save(store: Store, window: Window, labels: Any) -> None:
    """Write a tile's labels, unless they are all 0."""
    if labels.any():
        store[window.slices] = labels.astype(store.dtype, copy=False)


def folder_of(store: Store) -> Path:
    return Path(store.store.root)


def discard(*stores: Store) -> None:
    """Free the disk space of arrays that no later step reads."""
    for store in stores:
        shutil.rmtree(folder_of(store))


def _call(function: Callable[..., Any], arguments: Iterable[Any], job: Job) -> JobResult:
    try:
        return JobResult([], extra=function(*arguments))
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        raise OutputError(f"cannot use the scratch folder beside the output: {cause}") from error


@contextmanager
def open_tiles(
    scene: Scene,
    beside: Path,
    threads: int | None = None,
    scheduler: str | None = None,
    progress: Progress = no_progress,
) -> Iterator[Tiles]:
    """Start the workers for a scene, with a scratch folder beside the path of an output."""
    require_zarr("segmenting by tiles")
    side, pixel_bytes = TILE_SIDE, scene.blank.samples.nbytes
    while pixel_bytes * side**2 > _MAX_PIXEL_BYTES * TILE_SIDE**2 and side > TILE_SIDE // 8:
        side //= 2
    down, across = (-(-length // side) for length in scene.whole[:1:-1])
    if scene.raster.in_strips and across > _MANY_COLUMNS:
        notice(
            f"the TIFF is in compressed strips, so each step decodes it {across} times over; "
            "a tiled TIFF would be faster"
        )
    pool = dask_workers(scheduler) if scheduler else local_workers(threads, down * across)
    try:
        with scratch_folder(beside) as scratch, pool as workers:
            yield Tiles(scene.whole, side, workers, scratch, progress, itertools.count())
    except WorkersLostError as error:
        raise OutputError(f"{error}, so nothing was written; run it again") from error
