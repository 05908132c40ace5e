"""Writing a label map as a tiled BigTIFF with overviews, from tiles that come in any order.

tifffile wants a level's tiles row by row, which would hold a band of the full width in memory. So
it writes only the directories, the tiles are appended as they come, and their offsets are filled in
at the end.
"""

import io
import itertools
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile

from imgseg.core.image import Image
from imgseg.core.window import Window
from imgseg.io.tiff.tags import NODATA_TAG
from imgseg.io.tiff.writing import OME_TYPES, ome_fields, write_options
from imgseg.runtime.arrays import Array

EncodedTile = tuple[int, int, bytes]  # A tile's left column, top row and compressed samples.
_DEFLATE_LEVEL = 3


def _has_predictor(dtype: np.dtype) -> bool:
    """Whether to store differences, which suit rising labels and not the few values of classes."""
    return dtype.itemsize in (2, 4)


def encode_tiles(labels: Array, window: Window, side: int) -> list[EncodedTile]:
    """Compress the tiles of a window that starts at a tile's corner, except those of only 0."""
    return [
        (window.x0 + x, window.y0 + y, _encode(tile, side))
        for y, x in itertools.product(range(0, window.height, side), range(0, window.width, side))
        if (tile := labels[y : y + side, x : x + side]).any()
    ]


def _encode(labels: Array, side: int) -> bytes:
    tile = np.zeros((side, side), labels.dtype.newbyteorder("<"))
    tile[: labels.shape[0], : labels.shape[1]] = labels
    if _has_predictor(tile.dtype):
        tile[:, 1:] = np.diff(tile)
    return bytes(imagecodecs.deflate_encode(tile.tobytes(), level=_DEFLATE_LEVEL))


def write_pyramid(
    path: Path,
    like: Image,
    sizes: Sequence[tuple[int, int]],
    side: int,
    levels: Iterable[Iterable[EncodedTile]],
) -> None:
    """Write the levels of these widths and heights, with the sample type and metadata of `like`.

    All the tiles that a level leaves out share one stored tile of zeros.
    """
    grids = [(-(-height // side), -(-width // side)) for width, height in sizes]
    zeros = _encode(np.zeros((1, 1), like.dtype), side)
    options = write_options(like, like.samples, paged=False, for_imagej=False)
    options |= {"tile": (side, side), "dtype": like.dtype, "predictor": _has_predictor(like.dtype)}
    # A slide's labels are an OME-TIFF, which has the pixel size and keeps overviews in SubIFDs.
    as_ome = bool(like.metadata.calibration) and like.dtype in OME_TYPES
    if as_ome:
        # The default UUID depends on the time, so the output would not be reproducible.
        fields = {"axes": "YX", "UUID": uuid.UUID(int=0).urn, **ome_fields(like, (), paged=False)}
        options |= {"metadata": fields, "subifds": len(sizes) - 1}
    with tifffile.TiffWriter(path, bigtiff=True, byteorder="<", ome=as_ome) as writer:
        for (width, height), (down, across) in zip(sizes, grids, strict=True):
            placeholders = itertools.repeat(b"\0", down * across)
            options |= {"data": placeholders, "shape": (height, width)}
            writer.write(**options)
            options |= {"subfiletype": tifffile.FILETYPE.REDUCEDIMAGE, "subifds": None}
            options["extratags"] = [tag for tag in options["extratags"] if tag[0] == NODATA_TAG]
    tables = []
    with path.open("r+b") as file:
        empty = file.seek(0, io.SEEK_END), file.write(zeros)
        for grid, tiles in zip(grids, levels, strict=True):
            tables.append(table := np.full((*grid, 2), empty))
            for x, y, data in tiles:
                table[y // side, x // side] = file.tell(), file.write(data)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        pages: Any = [*tiff.pages, *(tiff.pages.first.pages or ())]
        for page, table in zip(pages, tables, strict=True):
            for column, name in enumerate(("TileOffsets", "TileByteCounts")):
                values = table[..., column].ravel().tolist()
                page.tags[name].overwrite(values, dtype=tifffile.DATATYPE.LONG8)
