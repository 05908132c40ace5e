"""Encoding a label map as a tiled BigTIFF with overviews, from tiles that are compressed apart.

tifffile wants a level's tiles row by row, which would keep a band of the full width in memory. So
it writes only the directories. Their offsets are then set to where the tiles will follow them.
"""

import io
import itertools
import uuid
from collections.abc import Sequence
from typing import Any

import imagecodecs
import numpy as np
import tifffile

from imgseg.core.image import Image
from imgseg.core.window import Window
from imgseg.io.tiff.tags import NODATA_TAG
from imgseg.io.tiff.writing import OME_TYPES, ome_fields, write_options
from imgseg.runtime.arrays import Array

EncodedTile = tuple[int, int, bytes]  # A tile's row and column in the grid, and its content.
_DEFLATE_LEVEL = 3


def _has_predictor(dtype: np.dtype) -> bool:
    """Whether to store differences, which suit rising labels and not the few values of classes."""
    return dtype.itemsize in (2, 4)


def encode_tiles(labels: Array, window: Window, side: int) -> list[EncodedTile]:
    """Compress the tiles of a window that starts at a tile's corner, except those of only 0."""
    return [
        ((window.y0 + y) // side, (window.x0 + x) // side, _encode(tile, side))
        for y, x in itertools.product(range(0, window.height, side), range(0, window.width, side))
        if (tile := labels[y : y + side, x : x + side]).any()
    ]


def _encode(labels: Array, side: int) -> bytes:
    tile = np.zeros((side, side), labels.dtype.newbyteorder("<"))
    tile[: labels.shape[0], : labels.shape[1]] = labels
    if _has_predictor(tile.dtype):
        tile[:, 1:] = np.diff(tile)
    return bytes(imagecodecs.deflate_encode(tile.tobytes(), level=_DEFLATE_LEVEL))


def pyramid_header(like: Image, sizes: Sequence[tuple[int, int]], side: int, index: Array) -> bytes:
    """Return the start of a TIFF whose levels have these widths and heights.

    The compressed tiles must follow it in the order of `index`, whose rows give each one's level,
    row, column and length. All the tiles that are not listed share one stored tile of zeros. The
    sample type and the metadata are those of `like`.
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
    file = io.BytesIO()
    with tifffile.TiffWriter(file, bigtiff=True, byteorder="<", ome=as_ome) as writer:
        for (width, height), (down, across) in zip(sizes, grids, strict=True):
            placeholders = itertools.repeat(b"\0", down * across)
            options |= {"data": placeholders, "shape": (height, width)}
            writer.write(**options)
            options |= {"subfiletype": tifffile.FILETYPE.REDUCEDIMAGE, "subifds": None}
            options["extratags"] = [tag for tag in options["extratags"] if tag[0] == NODATA_TAG]
    empty = file.seek(0, io.SEEK_END), file.write(zeros)
    tables = [np.full((*grid, 2), empty) for grid in grids]
    _set_tile_tables(file, tables)  # This may widen the tables, and so gives the final length.
    level, row, column, lengths = index.T
    places = np.column_stack([file.seek(0, io.SEEK_END) + lengths.cumsum() - lengths, lengths])
    for at, table in enumerate(tables):
        table[row[level == at], column[level == at]] = places[level == at]
    _set_tile_tables(file, tables)
    return file.getvalue()


def _set_tile_tables(file: io.BytesIO, tables: Sequence[Array]) -> None:
    """Overwrite each level's offsets and lengths of tiles, which are given as rows×columns×2."""
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        pages: Any = [*tiff.pages, *(tiff.pages.first.pages or ())]
        for page, table in zip(pages, tables, strict=True):
            for column, name in enumerate(("TileOffsets", "TileByteCounts")):
                values = table[..., column].ravel().tolist()
                page.tags[name].overwrite(values, dtype=tifffile.DATATYPE.LONG8)
