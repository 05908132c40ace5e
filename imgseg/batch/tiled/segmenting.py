"""`segment_tiled`, and the run by tiles that it shares with the command.

Every output is completed in the scratch folder, and only then are they all put in their places. So
a run that fails or is interrupted leaves none.
"""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from imgseg.batch.jobs import Row
from imgseg.batch.scenes import Scene, open_mask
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
    score_tiles,
    summarise_tiles,
    write_zarr,
)
from imgseg.batch.tiled.tables import write_geojson, write_regions
from imgseg.core.window import Window
from imgseg.features.selection import Bands
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import Content, PathLike, is_source, write_files
from imgseg.io.formats import format_of
from imgseg.io.rasters import Raster, is_zarr, open_raster
from imgseg.labels.summary import Summary
from imgseg.runtime.errors import OptionError, OutputError, check_number
from imgseg.segmentation.methods import plan_segmentation
from imgseg.segmentation.pipeline import Scoring, Setting, named_features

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
        Segment only this rectangle of the level. The label map covers only that.
    mask : path or array, optional
        Segment only where this is not 0. It may be polygons.
    scheduler : str, optional
        The address of a Dask cluster, whose workers can reach both files.
    bands, **options
        As for `segment`.

    Returns
    -------
    dict
        The `width` and `height`, and the number of `segments`, as `--json` prints them.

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
        raise OutputError(f"labels cannot be written to {target.name} by tiles; use .tif or .zarr")
    paths = [each for each in (source, mask) if is_source(each) and not isinstance(each, bytes)]
    if target.resolve() in (Path(each).resolve() for each in paths):
        raise OutputError(f"{target} is an input; choose another name")
    raster = open_raster(source, request, level)
    check_method(setting, raster, request.max_pixels)
    kept = None if mask is None else open_mask(mask, raster, None, request.max_pixels)
    scene = Scene.of(raster, None if window is None else Window.of(window), kept, bands)
    return TiledRun(scheduler=scheduler).segment(scene, setting, TiledOutputs(labels=target))[0]


class TiledOutputs(NamedTuple):
    """The paths of the files that a run by tiles writes, and what else is wanted of it."""

    labels: Path | None = None
    overlay: Path | None = None
    regions: Path | None = None
    geojson: Path | None = None
    csv: Path | None = None  # This is like `regions`, with the input's `name` in each row.
    name: str = ""
    fill: bool = False
    summary: bool = False
    truth: Raster | None = None


@dataclass(frozen=True)
class TiledRun:
    """Where the tiles run, and how their result is scored."""

    threads: int | None = None
    scheduler: str | None = None
    progress: Progress = no_progress
    scoring: Scoring = field(default_factory=Scoring)
    names: Mapping[int, str] = field(default_factory=dict)  # The names of the truth's classes.

    def segment(
        self, scene: Scene, setting: Setting, outputs: TiledOutputs
    ) -> tuple[Row, Summary | None]:
        """Segment a scene and write its outputs. Return the row of results, and any summary."""
        paths = [each for each in outputs if isinstance(each, Path)]
        for path in paths:
            if path.exists() and not (is_zarr(path) if _is_zarr_name(path) else path.is_file()):
                raise OutputError(f"{path} is in the way; choose another name")
        beside = paths[0] if paths else Path("labels")
        with open_tiles(scene, beside, self.threads, self.scheduler, self.progress) as tiles:
            found = label_tiles(tiles, scene, setting)
            row: Row = {"width": scene.whole.width, "height": scene.whole.height}
            row |= {"method": setting.method.name, **found.report, "segments": found.count}
            row |= measure_labels(tiles, scene, found)[0]
            if outputs.truth:
                row |= score_tiles(tiles, scene, found, outputs.truth, self.scoring, self.names)
            summary = summarise_tiles(tiles, scene, found) if outputs.summary else None
            _publish(_staged(tiles, scene, found, outputs), tiles)
        return row, summary


def _is_zarr_name(path: Path) -> bool:
    return format_of(path) == "zarr"


def _staged(
    tiles: Tiles, scene: Scene, found: TiledLabels, outputs: TiledOutputs
) -> dict[Path, Content | Path]:
    """Prepare each output, by its path: the content of a file, or a finished Zarr folder."""
    staged: dict[Path, Content | Path] = {}
    if path := outputs.labels:
        encode = write_zarr if _is_zarr_name(path) else encode_tiff
        staged[path] = encode(tiles, found.labels, scene.metadata)
    if path := outputs.overlay:
        staged[path] = encode_overlay(tiles, scene, found, format_of(path), outputs.fill)
    for path, name in ((outputs.regions, None), (outputs.csv, outputs.name)):
        if path:
            staged[path] = partial(_copy, write_regions(tiles, scene, found, name))
    if path := outputs.geojson:
        staged[path] = partial(_copy, write_geojson(tiles, scene, found))
    return staged


def _publish(staged: Mapping[Path, Content | Path], tiles: Tiles) -> None:
    write_files({path: each for path, each in staged.items() if not isinstance(each, Path)})
    for path, folder in staged.items():
        if isinstance(folder, Path):  # The scratch folder lies beside it, so renaming is enough.
            if path.exists():
                path.rename(tiles.new_path(".old"))
            folder.rename(path)


def _copy(source: Path, file: BinaryIO) -> None:
    with source.open("rb") as content:
        shutil.copyfileobj(content, file)
