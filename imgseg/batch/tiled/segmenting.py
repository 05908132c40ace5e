"""`segment_tiled`, and the run by tiles that it shares with the command.

The outputs are put in their places only when all of them are complete, so a run that fails or is
interrupted leaves none.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imgseg.batch.jobs import Row
from imgseg.batch.scenes import LabelRaster, Scene, open_mask
from imgseg.batch.tiled.grid import Progress, Tiles, no_progress, open_tiles
from imgseg.batch.tiled.methods import (
    TiledLabels,
    check_method,
    check_setting,
    label_tiles,
    measure_labels,
)
from imgseg.batch.tiled.outputs import (
    encode_overlay,
    encode_tiff,
    mask_of_labels,
    summarise_tiles,
    write_zarr,
)
from imgseg.batch.tiled.scores import score_tiles
from imgseg.batch.tiled.tables import encode_geojson, encode_regions
from imgseg.core.image import Image
from imgseg.core.window import Window
from imgseg.features.selection import Bands
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import Content, PathLike, is_source, write_files
from imgseg.io.formats import format_of
from imgseg.io.label_maps import tiff_labels
from imgseg.io.rasters import is_zarr, open_raster
from imgseg.labels.summary import Summary
from imgseg.runtime.errors import OptionError, OutputError, check_number
from imgseg.runtime.options import Values
from imgseg.segmentation.methods import plan_segmentation
from imgseg.segmentation.pipeline import Scoring, Setting, named_features

TILED_EXPORTS = ("labels", "mask", "overlay", "regions", "geojson")
LABEL_FORMATS = ("tif", "zarr")


def segment_tiled(
    source: Any,
    output: PathLike,
    method: str = "qtd",
    *,
    level: int = 0,
    frame: int | None = None,
    window: Sequence[int] | None = None,
    mask: Any = None,
    bands: Bands | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Segment a picture of any size tile by tile, as `imgseg segment --tiled` does.

    It needs the extra `tiled`. Without a `scheduler`, the tiles run on threads.

    Parameters
    ----------
    source : path, Zarr array or Dask array
        A TIFF, COG, OME-TIFF, .svs, Zarr or OME-Zarr. Other pictures are read whole.
    output : path
        The label map: a .tif, which is a tiled BigTIFF with overviews, or a .zarr.
    method : {"qtd", "kmeans", "objects", "model"}
    level : int
        The level of the file's pyramid, where 0 is the full size.
    frame : int, optional
        The frame of a stack, from 0.
    window : (x0, y0, x1, y1), optional
        Segment only this rectangle of the level. The label map then covers only the rectangle.
    mask : path or array, optional
        Segment only where this is not 0. It may be polygons.
    scheduler : str, optional
        The address of a Dask cluster, whose workers can reach both files.
    bands, **options
        As for `segment`.

    Returns
    -------
    dict
        The row that `--json` prints, with the `width`, `height`, number of `segments` and `psnr`.

    Examples
    --------
    >>> import tempfile, imgseg
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     row = segment_tiled(np.array([[0, 1, 9]]), f"{folder}/labels.tif", "kmeans", k=2)
    ...     row["segments"], imgseg.read_labels(f"{folder}/labels.tif")
    (2, array([[1, 1, 2]], dtype=uint8))
    """
    setting, _ = plan_segmentation(method, **options)
    check_setting(setting)
    check_number("`level`", level, 0, whole=True)
    if (unused := named_features(setting.values)) and not setting.method.takes_features(options):
        raise OptionError(f"`{min(unused)}` has no effect on {setting.method.name}")
    target, request = Path(output), ReadOptions(frame)
    if format_of(target) not in LABEL_FORMATS:
        raise OutputError(f"cannot write {target.name} tile by tile; use .tif or .zarr")
    if target.resolve() in map(_path_on_disk, (source, mask)):
        raise OutputError(f"{target} is an input; choose another name")
    raster = open_raster(source, request, level)
    check_method(setting, raster, request.max_pixels)
    kept = None if mask is None else open_mask(mask, raster, None, request)
    scene = Scene.of(raster, None if window is None else Window.of(window), kept, bands)
    outputs = TiledOutputs({"labels": target}, {})
    return TiledRun(scheduler=scheduler).segment(scene, setting, outputs).row


class TiledOutputs(NamedTuple):
    """The files that a run by tiles writes, and what else is wanted of it."""

    # These are keyed by the names in `TILED_EXPORTS`, or by "csv". That is like "regions", with
    # `name` in the first column.
    paths: Mapping[str, Path]
    options: Values  # The exports' options, such as `fill` and `simplify`.
    name: str = ""
    summary: bool = False
    truth: LabelRaster | None = None


class TiledResult(NamedTuple):
    row: Row
    areas: Counter[int]  # How many objects have each area, if the method finds objects.
    summary: Summary | None


@dataclass(frozen=True)
class TiledRun:
    """Where the tiles run, and how their result is scored."""

    threads: int | None = None
    scheduler: str | None = None
    progress: Progress = no_progress
    scoring: Scoring = field(default_factory=Scoring)

    def open(self, scene: Scene, beside: Path | None) -> AbstractContextManager[Tiles]:
        return open_tiles(scene, beside, self.threads, self.scheduler, self.progress)

    def segment(self, scene: Scene, setting: Setting, outputs: TiledOutputs) -> TiledResult:
        """Segment a scene, measure and score the result, and write its outputs."""
        paths = list(outputs.paths.values())
        for path in paths:
            is_replaceable = _is_zarr_array if _is_zarr_name(path) else Path.is_file
            if path.exists() and not is_replaceable(path):
                kind = "a Zarr array" if _is_zarr_name(path) else "an ordinary file"
                raise OutputError(f"{path} exists and is not {kind}; choose another name")
        # A Zarr folder is renamed into place, so it must be made on the same file system.
        beside = max(paths, key=_is_zarr_name, default=Path("labels"))
        with self.open(scene, beside) as tiles:
            found = label_tiles(tiles, scene, setting)
            errors, areas = measure_labels(tiles, scene, found)
            row: Row = {"width": scene.whole.width, "height": scene.whole.height}
            row |= {
                "method": setting.method.name,
                **found.report,
                "segments": found.count,
                **errors,
            }
            if outputs.truth:
                row |= score_tiles(tiles, scene, found, outputs.truth, self.scoring)
            summary = summarise_tiles(tiles, scene, found) if outputs.summary else None
            prepare = partial(_prepare, tiles, scene, found, outputs)
            _publish({path: prepare(kind) for kind, path in outputs.paths.items()}, tiles)
        return TiledResult(row, areas, summary)


def _path_on_disk(source: Any) -> Path | None:
    """Return the resolved path of a file or of an open Zarr array, and None for other sources."""
    if is_source(source):
        return None if isinstance(source, bytes) else Path(source).resolve()
    root = getattr(getattr(source, "store", None), "root", None)
    return Path(root, source.path).resolve() if root else None


def _is_zarr_name(path: Path) -> bool:
    return format_of(path) == "zarr"


def _is_zarr_array(path: Path) -> bool:
    """Whether this is one array. A group holds other arrays, which may include the input."""
    import zarr

    return is_zarr(path) and isinstance(zarr.open(path, mode="r"), zarr.Array)


def _prepare(
    tiles: Tiles, scene: Scene, found: TiledLabels, outputs: TiledOutputs, kind: str
) -> Content | Path:
    """Do the work for one output, and return the file's content or a finished Zarr folder."""
    path, options, metadata = outputs.paths[kind], outputs.options, scene.metadata
    if kind == "overlay":
        return encode_overlay(
            tiles, scene, found, format_of(path), options["fill"], options["numbers"]
        )
    if kind == "geojson":
        return encode_geojson(tiles, scene, found, options["simplify"])
    if kind in ("regions", "csv"):
        return encode_regions(tiles, scene, found, outputs.name if kind == "csv" else None)
    store = mask_of_labels(tiles, found.labels) if kind == "mask" else found.labels
    if _is_zarr_name(path):
        return write_zarr(tiles, store, metadata)
    pixel = np.zeros((1, 1), store.dtype)
    if kind == "mask":
        return encode_tiff(tiles, store, Image(pixel, metadata=metadata.placement()))
    return encode_tiff(tiles, store, tiff_labels(pixel, metadata))


def _publish(staged: Mapping[Path, Content | Path], tiles: Tiles) -> None:
    write_files({path: each for path, each in staged.items() if not isinstance(each, Path)})
    for path, folder in staged.items():
        if isinstance(folder, Path):  # The scratch folder lies beside it, so renaming is enough.
            if path.exists():
                path.rename(tiles.new_path(".old"))
            folder.rename(path)
