"""The grid of tiles, the steps that run on it, and the scratch folder that the steps share.

Label maps pass from one step to the next as Zarr arrays in that folder, with a chunk for each tile.
No step changes a file that it reads, so Dask can safely repeat the tile of a worker that died.
"""

import itertools
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from imgseg.batch.scenes import Scene
from imgseg.batch.tiled.scheduling import Scheduler, cluster_scheduler, local_scheduler
from imgseg.core.window import Window
from imgseg.io.files import scratch_folder
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OutputError, check_extra
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import cached, spans

Value = TypeVar("Value")
# Given the number of tiles and the name of a step, this yields a function to call after each tile.
Progress = Callable[[int, str], AbstractContextManager[Callable[[], None]]]

# The side is a power of two, so that each tile is a block of the quad-tree. At this size a tile
# needs a few hundred megabytes at most, and an overlap of 128 pixels adds a quarter to the work.
TILE_SIDE = 2048
_MAX_PIXEL_BYTES = 16  # Pictures with larger pixels, such as hyperspectral ones, get smaller tiles.
_MANY_COLUMNS = 3  # With more columns of tiles than this, a TIFF in strips is worth a notice.
_IN_USE = "in-use"  # The scratch folder holds a file of this name for as long as the run goes on.


def no_progress(total: int, step: str) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


class StoredLabels(Protocol):
    """A label map in the scratch folder, as the later steps read it."""

    dtype: np.dtype

    def is_empty(self, window: Window) -> bool:
        """Whether a window is known to hold only 0, without decoding it."""

    def read(self, window: Window) -> Array: ...

    def discard(self) -> None:
        """Free the disk space of a map that no later step reads."""


class Store:
    """An H×W Zarr array of labels in a folder. A chunk that holds only 0 has no file."""

    def __init__(
        self, folder: Path, whole: Window, chunk: int, dtype: DTypeLike, **options: Any
    ) -> None:
        import zarr
        from zarr.codecs import BloscCodec

        options.setdefault("compressors", BloscCodec(cname="lz4", shuffle="shuffle"))
        self.folder, self.dtype, self._chunk = folder, np.dtype(dtype), chunk
        self._array = zarr.create_array(
            folder,
            shape=(whole.height, whole.width),
            chunks=(chunk, chunk),
            dtype=self.dtype,
            fill_value=0,
            zarr_format=3,
            config={"write_empty_chunks": True},  # `write` has a faster test than Zarr's.
            **options,
        )

    def is_empty(self, window: Window) -> bool:
        rows, columns = (
            range(each.start // self._chunk, -(-each.stop // self._chunk)) for each in window.slices
        )
        return not any((self.folder / f"c/{y}/{x}").exists() for y in rows for x in columns)

    def read(self, window: Window) -> Array:
        return np.asarray(self._array[window.slices])

    def write(self, window: Window, labels: Array) -> None:
        """Write the labels of one chunk, unless they are all 0."""
        if labels[0].any() or labels.any():
            self._array[window.slices] = labels.astype(self.dtype, copy=False)

    def discard(self) -> None:
        shutil.rmtree(self.folder)


@dataclass(frozen=True)
class Tiles:
    """The square tiles of a picture, in raster order, and the scheduler that runs steps on them."""

    whole: Window
    side: int
    scheduler: Scheduler
    scratch: Path | None  # This is None for a run that stores nothing.
    progress: Progress
    _numbers: Iterator[int]  # These give the scratch files their names.

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and columns of tiles."""
        return -(-self.whole.height // self.side), -(-self.whole.width // self.side)

    @cached
    def windows(self) -> list[Window]:
        return [
            Window(across.start, down.start, across.stop, down.stop)
            for down in spans(self.whole.height, self.side)
            for across in spans(self.whole.width, self.side)
        ]

    def reduced(self, factor: int) -> "Tiles":
        """Return the tiles of the picture with its width and height divided by `factor`."""
        return replace(self, whole=Window(0, 0, *(-(-n // factor) for n in self.whole[2:])))

    def map(self, step: str, function: Callable[..., Value], *more: Iterable[Any]) -> list[Value]:
        """Return `function(window, *items)` for each tile, with one item from each of `more`.

        `step` names the work in the progress bar. All the results are held, so they must be small.
        """
        results: list[Any] = [None] * len(self.windows)
        self.stream(step, function, results.__setitem__, *more)
        return results

    def stream(
        self,
        step: str,
        function: Callable[..., Value],
        receive: Callable[[int, Value], None],
        *more: Iterable[Any],
    ) -> None:
        """Do as `map` does, but pass each tile's index and result to `receive`, in any order."""
        self._run(step, function, [*zip(self.windows, *more, strict=True)], self.shape, receive)

    def map_items(
        self, step: str, function: Callable[[Any], Value], items: Sequence[Any]
    ) -> list[Value]:
        """Return `function(item)` for each item, for work that does not follow the grid."""
        results: list[Any] = [None] * len(items)
        if items:
            self._run(step, function, [*zip(items)], (len(items),), results.__setitem__)
        return results

    def _run(
        self,
        step: str,
        function: Callable[..., Value],
        calls: Sequence[tuple[Any, ...]],
        shape: tuple[int, ...],
        receive: Callable[[int, Value], None],
    ) -> None:
        if self.scratch:
            function = partial(_call_in_scratch, self.scratch, function)
        with self.progress(len(calls), f"tiles {step}") as advance:

            def receive_and_advance(index: int, result: Value) -> None:
                receive(index, result)
                advance()

            self.scheduler.run(function, calls, shape, receive_and_advance)

    def new_path(self, suffix: str = "") -> Path:
        assert self.scratch is not None
        return self.scratch / f"{next(self._numbers)}{suffix}"

    def new_folder(self) -> Path:
        """Make a folder in which each tile can leave a file, under the name `file_of` gives it."""
        (folder := self.new_path()).mkdir()
        return folder

    def new_store(self, dtype: DTypeLike, chunk: int | None = None, **options: Any) -> Store:
        return Store(self.new_path(".zarr"), self.whole, chunk or self.side, dtype, **options)


def file_of(folder: Path, window: Window) -> Path:
    return folder / f"{window.y0}-{window.x0}"


def _call_in_scratch(scratch: Path, function: Callable[..., Value], *arguments: Any) -> Value:
    """Call a function that may use the scratch folder, on a worker that may outlive the run."""
    if not (scratch / _IN_USE).exists():
        raise OutputError(f"a worker cannot see {scratch.parent}; write to a folder that all share")
    try:
        return function(*arguments)
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        raise OutputError(f"cannot write to {scratch.parent}: {cause}") from error
    finally:
        # If the run was stopped meanwhile, Zarr has created the folder again to write this tile.
        if not (scratch / _IN_USE).exists():
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def open_tiles(
    scene: Scene,
    beside: Path | None,
    threads: int | None = None,
    scheduler: str | None = None,
    progress: Progress = no_progress,
) -> Iterator[Tiles]:
    """Prepare to work on a scene by tiles. Any scratch folder is made `beside` this path."""
    check_extra("working tile by tile", "tiled")
    side, pixel_bytes = TILE_SIDE, scene.blank.samples.nbytes
    while pixel_bytes * side**2 > _MAX_PIXEL_BYTES * TILE_SIDE**2 and side > TILE_SIDE // 8:
        side //= 2
    down, across = -(-scene.whole.height // side), -(-scene.whole.width // side)
    if scene.raster.in_strips and across > _MANY_COLUMNS:
        notice(
            f"the TIFF is stored in compressed strips, so each step decodes it {across} times; "
            "a tiled TIFF would be faster"
        )
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder(beside)) if beside else None
        if scratch:
            (scratch / _IN_USE).touch()
            stack.callback((scratch / _IN_USE).unlink, missing_ok=True)
        chosen = stack.enter_context(
            cluster_scheduler(scheduler) if scheduler else local_scheduler(threads, down * across)
        )
        yield Tiles(scene.whole, side, chosen, scratch, progress, itertools.count())
