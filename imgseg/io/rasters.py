"""Rasters: pictures that are read one window at a time, so that they need not fit in memory.

A TIFF, a Zarr array and a Dask array give only the tiles that a window touches. Any other picture
is decoded whole, under the usual limit on its pixels, and its windows are cut from that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from imgseg.core.geotags import Transform, rearranged
from imgseg.core.image import Image, from_array
from imgseg.core.metadata import METRES, Metadata, PixelSize, unit_symbol
from imgseg.core.window import Window
from imgseg.io.decoding import ReadOptions, check_level, damaged
from imgseg.io.files import Source, is_source, reading
from imgseg.io.formats import FORMATS
from imgseg.io.geo.sidecars import has_mask_sidecar, with_sidecars
from imgseg.io.orientation import upright
from imgseg.io.read import as_stored, read_stored, recognise
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, check_extra
from imgseg.runtime.threads import parallel_map

_ZARR_FILES = ("zarr.json", ".zarray", ".zgroup")
_ORDINARY_PIXELS = 50_000_000  # Few cameras have more, and this many decode in about a second.
_MAX_CHANNELS = 16  # In an array whose axes have no names, a first axis this short is the bands.


@dataclass(frozen=True, eq=False)
class Raster:
    """An upright picture of any size. `read` gives a window of it with its stored colours."""

    width: int
    height: int
    metadata: Metadata
    blank: Image  # One pixel with the picture's bands and sample type, which costs no decoding.
    decode: Callable[[Window], Image]  # This need not give the window's place on the map.
    sizes: Sequence[tuple[int, int]]  # The width and height of each level of the file's pyramid.
    in_strips: bool = False  # Whether each read decodes rows of the full width.
    chunk: tuple[int, int] | None = None  # The width and height of a stored tile, strip or chunk.
    # This tells whether a sparse file stores nothing for a window, whose pixels are then all equal.
    is_absent: Callable[[Window], bool] | None = None
    # The arguments of `open_raster`, by which another process can open the same file.
    origin: tuple[Any, ...] | None = None

    @property
    def whole(self) -> Window:
        return Window(0, 0, self.width, self.height)

    @property
    def is_ordinary(self) -> bool:
        """Whether this is a photo or a micrograph, and not a file made to be read in parts."""
        in_rows = self.chunk is None or self.chunk[0] >= self.width
        return in_rows and self.width * self.height <= _ORDINARY_PIXELS

    def read(self, window: Window) -> Image:
        """Decode a window that lies inside the picture. It keeps its place on the map."""
        return replace(self.decode(window), metadata=window.moved(self.metadata))

    def read_only(self, window: Window, wanted: Array) -> Image:
        """Read a window in which only the `wanted` pixels are valid, and decode no other tile."""
        pixels = np.zeros((*wanted.shape, *self.blank.shape[2:]), self.blank.dtype)
        valid, (across, down) = wanted.copy(), self.chunk or self.whole[2:]
        # These are the borders of the stored tiles, in pixels of the window.
        columns = np.append(np.arange(-(window.x0 % across), window.width, across), window.width)
        rows = np.append(np.arange(-(window.y0 % down), window.height, down), window.height)
        columns[0] = rows[0] = 0

        def read_row(span: tuple[int, int]) -> None:
            touched = np.logical_or.reduceat(wanted[slice(*span)].any(axis=0), columns[:-1])
            changes = np.diff(touched, prepend=False, append=False)
            for left, right in columns[changes].reshape(-1, 2).tolist():
                part = Window(left, span[0], right, span[1])
                image = self.decode(part.relative_to(self.whole.relative_to(window)))
                pixels[part.slices] = image.pixels
                valid[part.slices] &= True if image.mask is None else image.mask

        parallel_map(read_row, pairwise(rows.tolist()))
        return replace(self.blank, pixels=pixels, mask=valid, metadata=window.moved(self.metadata))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (_reopen, self.origin) if self.origin else super().__reduce_ex__(protocol)


def is_zarr(source: object) -> bool:
    """Whether this is the path of a Zarr array or group."""
    if isinstance(source, bytes) or not is_source(source):
        return False
    return any(Path(source, name).is_file() for name in _ZARR_FILES)  # type: ignore[arg-type]


def has_windows(source: Source) -> bool:
    """Whether this is the path of a TIFF, and not of a pipe, which can be read only once."""
    if isinstance(source, bytes) or not Path(source).is_file():
        return False
    with reading(source) as file:
        return recognise(file) is FORMATS["tif"]


def open_raster(source: Any, options: ReadOptions, level: int = 0) -> Raster:
    """Open a file, a Zarr or Dask array, or a picture in memory, at one level of its pyramid."""
    if hasattr(source, "chunks") and hasattr(source, "shape"):
        return _array_raster([source], options, level)
    if not is_source(source):
        return _image_raster(as_stored(source), level)
    if isinstance(source, bytes):
        return _image_raster(read_stored(source, options), level)
    path = Path(source)
    raster = _zarr_raster(path, options, level) if is_zarr(path) else None
    raster = raster or _tiff_raster(path, options, level)
    raster = raster or _image_raster(read_stored(path, options), level)
    return replace(
        raster, origin=(path.absolute(), str(path), options, level, path.stat().st_mtime_ns)
    )


@lru_cache(maxsize=4)
def _reopen(path: Path, name: str, options: ReadOptions, level: int, modified: int) -> Raster:
    """Open a file once on a worker, for all its tiles. `modified` only keeps the cache fresh."""
    raster = open_raster(path, options, level)

    def decode(window: Window) -> Image:
        try:
            return raster.decode(window)
        except InputError as error:  # The message should name the file as the user did.
            raise InputError(str(error).replace(str(path), name, 1)) from error

    return replace(raster, decode=decode)


def _image_raster(image: Image, level: int) -> Raster:
    sizes = [(image.width, image.height)]
    check_level(level, sizes)
    blank = Window(0, 0, 1, 1).crop(image)
    return Raster(*sizes[0], image.metadata, blank, partial(Window.crop, image=image), sizes)


def _tiff_raster(path: Path, options: ReadOptions, level: int) -> Raster | None:
    """Open a TIFF by its tiles, or return None for a file that can only be read whole."""
    if not has_windows(path):
        return None
    from imgseg.io.tiff.windows import TiffWindows  # This imports tifffile, which is slow.

    tiff = TiffWindows(path, options, level)
    is_turned = tiff.orientation in range(2, 9)
    if not tiff.has_pages or has_mask_sidecar(path) or (is_turned and not level):
        if level:
            raise InputError(f"{path}: `level` cannot read this layout; save a tiled pyramid")
        return None
    blank, size = with_sidecars(tiff.blank, path, options), tiff.sizes[level]
    metadata = at_size(blank.metadata, tiff.sizes[0], size)

    def decode(window: Window) -> Image:
        return replace(tiff.read(window), nodata=blank.nodata)

    strips, chunk, is_absent = tiff.has_compressed_strips, tiff.chunk, tiff.is_absent
    raster = Raster(*size, metadata, blank, decode, tiff.sizes, strips, chunk, is_absent)
    if not is_turned:
        return raster
    options.check_size(*size, tiff.channels)
    return _image_raster(upright(raster.read(raster.whole), tiff.orientation), 0)


def at_size(metadata: Metadata, full: tuple[int, int], size: tuple[int, int]) -> Metadata:
    """Return the metadata of a picture whose width and height were reduced from `full`."""
    if size == full:
        return metadata
    across, down = full[0] / size[0], full[1] / size[1]
    pixel, dpi = metadata.calibration, metadata.dpi
    return replace(
        metadata,
        geotags=rearranged(metadata.geotags, Transform(across, 0, 0, 0, down, 0)),
        calibration=pixel and PixelSize(pixel.width * across, pixel.height * down, pixel.unit),
        dpi=dpi and (dpi[0] / across, dpi[1] / down),
    )


def _zarr_raster(path: Path, options: ReadOptions, level: int) -> Raster:
    """Open a Zarr array, or the pyramid of an OME-Zarr group."""
    check_extra("reading a Zarr array", "zarr")
    import zarr

    try:
        node = zarr.open(path, mode="r")
        if isinstance(node, zarr.Array):
            return _array_raster([node], options, level)
        attributes: Any = node.attrs.get("ome", node.attrs)
        pyramid = attributes["multiscales"][0]
        arrays = [node[each["path"]] for each in pyramid["datasets"]]
        axes = [each if isinstance(each, dict) else {"name": each} for each in pyramid["axes"]]
        raster = _array_raster(arrays, options, level, [each["name"] for each in axes])
        transforms = pyramid["datasets"][level].get("coordinateTransformations", [{}])
        scale, unit = transforms[0].get("scale"), unit_symbol(axes[-1].get("unit", ""))
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: is not a Zarr array or an OME-Zarr image; give the path of an array in it"
        ) from error
    size = PixelSize(scale[-1], scale[-2], unit) if scale and unit in METRES else None
    return replace(raster, metadata=Metadata(calibration=size))


def _array_raster(
    levels: Sequence[Any], options: ReadOptions, level: int, names: Sequence[str] = ()
) -> Raster:
    """Wrap one level of a pyramid of Zarr or Dask arrays, whose axes may have names."""
    axes = _axes_of(levels[0], names)
    sizes = [(each.shape[axes.index("x")], each.shape[axes.index("y")]) for each in levels]
    check_level(level, sizes)
    array = levels[level]
    if array.dtype.kind not in "buif" or not all(array.shape):
        raise InputError(f"holds {array.dtype} of shape {array.shape}, which is not a picture")
    lengths = {axis: n for axis, n in zip(axes, array.shape, strict=True) if axis not in "yxc"}
    frame = options.pick_frame(int(np.prod([*lengths.values()])))
    place = dict(zip(lengths, map(int, np.unravel_index(frame, [*lengths.values()])), strict=True))
    zeros = np.broadcast_to(np.zeros((), array.dtype), array.shape)
    nodata = _fill_as_nodata(array)
    blank = _read_array(zeros, axes, place, nodata, Window(0, 0, 1, 1))
    chunks = getattr(array, "chunksize", array.chunks)  # A Dask array lists all its chunks' sizes.
    chunk = (chunks[axes.index("x")], chunks[axes.index("y")]) if chunks else None
    decode = partial(_read_array, array, axes, place, nodata)
    return Raster(*sizes[level], Metadata(), blank, decode, sizes, chunk=chunk)


def _axes_of(array: Any, names: Sequence[str]) -> list[str]:
    """Name an array's axes: "y", "x", "c" for the bands, and anything else for frames."""
    metadata, attributes = getattr(array, "metadata", None), getattr(array, "attrs", {})
    given = names or getattr(metadata, "dimension_names", None) or getattr(array, "dims", None)
    axes = [str(each).lower() for each in given or attributes.get("_ARRAY_DIMENSIONS", ())]
    if len(axes) == array.ndim and {"y", "x"} <= set(axes):
        return ["c" if each in ("band", "bands", "channel", "s") else each for each in axes]
    if array.ndim not in (2, 3):
        raise InputError(
            f"has the shape {array.shape}; an image is H×W or H×W×C, or names its axes"
        )
    bands_first = array.ndim == 3 and array.shape[0] <= _MAX_CHANNELS < array.shape[2]
    return list("cyx" if bands_first else "yxc"[: array.ndim])


def _fill_as_nodata(array: Any) -> float | None:
    """Return a Zarr array's fill value if it marks missing samples, as -9999 does.

    Every Zarr array has a fill value, and one such as 0 or 255 is usually an ordinary level.
    """
    fill = getattr(array, "fill_value", None)
    return float(fill) if fill is not None and fill < 0 else None


def _read_array(
    array: Any, axes: Sequence[str], place: dict[str, int], nodata: float | None, window: Window
) -> Image:
    rows, columns = window.slices
    choice = {"y": rows, "x": columns, "c": slice(None), **place}
    try:
        part = array[tuple(choice[axis] for axis in axes)]
    except (ValueError, RuntimeError) as error:
        raise damaged(f"a chunk within {window} cannot be decoded") from error
    # The tiles already run in parallel, so a Dask array computes each on the calling thread.
    pixels = np.asarray(part.compute(scheduler="sync") if hasattr(part, "compute") else part)
    kept = [axis for axis in axes if axis not in place]
    pixels = pixels.transpose([kept.index(axis) for axis in "yxc" if axis in kept])
    image = from_array(np.ascontiguousarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))
    return replace(image, nodata=nodata)
