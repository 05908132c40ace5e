"""The container of a .qtd file: its header, metadata, table of tile lengths and checksums.

docs/qtd-format.md gives the layout. Everything that is read is validated here, so that a damaged
file raises `InputError` before any tile is decoded.
"""

import base64
import io
import json
import math
import struct
import zlib
from itertools import accumulate, product
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from imgseg.core.metadata import Metadata, PixelSize
from imgseg.core.stack import Axis, axes_of, check_frames
from imgseg.io.decoding import ReadOptions
from imgseg.io.qtd import MAGIC
from imgseg.runtime.errors import InputError
from imgseg.runtime.threads import spans

VERSION = 2
SAMPLE_TYPES = tuple(map(np.dtype, ("u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8")))
_VERSION_1_TYPES = 4  # Version 1 has only this many of the sample types.
ALPHA, CMYK, NO_CHANNEL_AXIS = 1, 2, 4  # These are the bits of the header's flags.
MAX_CHANNELS = 4096
TILE_UNIT = 64  # A tile's sides are multiples of this, the side of the largest quad-tree leaf.
MAX_TILE_SAMPLES = TILE_UNIT * TILE_UNIT * MAX_CHANNELS

_HEADER = struct.Struct("<8sBBBHIIHHHI")
_WORD = struct.Struct("<I")

TileSlices = tuple[slice, slice, slice]  # A tile's frames, rows and columns.


class QtdHeader(NamedTuple):
    """The fixed-size fields at the start of a file, in the order in which they are stored."""

    version: int
    sample_type: int
    flags: int
    channels: int
    width: int
    height: int
    tile_depth: int  # This counts frames. Version 1 has one frame, and stores its bound here.
    tile_width: int
    tile_height: int

    @property
    def bands(self) -> int:
        """The number of channels other than alpha."""
        return self.channels - (self.flags & ALPHA)


class QtdContents(NamedTuple):
    """Everything that a file says about its image, apart from the samples."""

    header: QtdHeader
    max_error: float
    nodata: float | None
    metadata: Metadata
    masked: bool  # If true, the alpha channel is not part of the image, but holds its mask.
    axes: tuple[Axis, ...]  # This is empty unless the file holds a stack.

    @property
    def frames(self) -> int:
        return math.prod(axis.length for axis in self.axes)

    def tiles(self) -> list[TileSlices]:
        """Return each tile's slices of frames, rows and columns, in the order of the file."""
        return list(product(*self.spans()))  # type: ignore[arg-type]

    def spans(self) -> list[list[slice]]:
        """Return the slices into which the tiles divide the frames, the rows and the columns."""
        header = self.header
        return [
            spans(self.frames, header.tile_depth),
            spans(header.height, header.tile_height),
            spans(header.width, header.tile_width),
        ]


def pack(contents: QtdContents, tiles: list[bytes]) -> bytes:
    """Assemble a file from its description and its encoded tiles.

    Each tile has its own checksum, so that one frame can be read without the rest.
    """
    metadata_json = _metadata_json(contents)
    lengths = (_WORD.pack(len(tile) + _WORD.size) for tile in tiles)
    start = b"".join(
        [_HEADER.pack(MAGIC, *contents.header, len(metadata_json)), metadata_json, *lengths]
    )
    with_checksums = (part for tile in tiles for part in (tile, _checksum(tile)))
    return b"".join([start, *with_checksums, _checksum(start)])


def read_contents(file: BinaryIO, request: ReadOptions) -> tuple[QtdContents, list[int]]:
    """Read and validate a file's header and metadata, without decoding its tiles.

    Also returns the byte offset at which each tile starts, followed by the end of the last.
    """
    end = file.seek(0, io.SEEK_END) - _WORD.size
    start = _read(file, 0, _HEADER.size)
    if not start.startswith(MAGIC):
        raise InputError("not a .qtd file; imgseg compress -m qtd makes them")
    if len(start) > len(MAGIC) and (version := start[len(MAGIC)]) > VERSION:
        raise InputError(
            f"has format version {version}, which is newer than this imgseg; upgrade imgseg"
        )
    if end < _HEADER.size:
        raise _wrong_checksum()
    _, *fields, metadata_size = _HEADER.unpack(start)
    header, table = QtdHeader(*fields), _HEADER.size + metadata_size
    if table > end:
        raise _wrong_checksum()
    contents = _parse(header, _read(file, _HEADER.size, table))
    request.check_size(header.width, header.height, header.channels)
    if not _is_valid(contents.header):
        raise InputError("the header is damaged; get a good copy")
    check_frames(contents.frames)
    first = table + _WORD.size * math.prod(map(len, contents.spans()))
    checked = _read(file, 0, end if header.version == 1 else min(first, end))
    if first > end or _checksum(checked) != _read(file, end, end + _WORD.size):
        raise _wrong_checksum()
    offsets = list(accumulate(np.frombuffer(checked[table:first], "<u4").tolist(), initial=first))
    if offsets[-1] != end:
        raise InputError("the table of tiles is damaged; get a good copy")
    return contents, offsets


def read_tile(file: BinaryIO, header: QtdHeader, start: int, stop: int) -> bytes:
    """Read the tile between two byte offsets, and verify and remove its checksum."""
    data = _read(file, start, stop)
    if header.version == 1:
        return data
    if _checksum(data[: -_WORD.size]) != data[-_WORD.size :]:
        raise _wrong_checksum()
    return data[: -_WORD.size]


def _read(file: BinaryIO, start: int, stop: int) -> bytes:
    file.seek(start)
    return file.read(stop - start)


def _checksum(data: bytes) -> bytes:
    return _WORD.pack(zlib.crc32(data))


def _wrong_checksum() -> InputError:
    return InputError("truncated or damaged (the checksum is wrong); get a good copy")


def _is_valid(header: QtdHeader) -> bool:
    """Return whether the header's fields are consistent and within the format's limits."""
    tile_sides = (header.tile_width, header.tile_height)
    bands = header.bands
    return (
        header.sample_type < (0, _VERSION_1_TYPES, len(SAMPLE_TYPES))[header.version]
        and header.flags < 2 * NO_CHANNEL_AXIS
        and min(bands, header.width, header.height, header.tile_depth, *tile_sides) > 0
        and not any(side % TILE_UNIT for side in tile_sides)
        and math.prod(tile_sides) * header.tile_depth * header.channels <= MAX_TILE_SAMPLES
        and (header.channels == 1 or not header.flags & NO_CHANNEL_AXIS)
        and (bands == 4 or not header.flags & CMYK)
    )


def _metadata_json(contents: QtdContents) -> bytes:
    _, max_error, nodata, metadata, masked, axes = contents
    fields = {
        "max_error": max_error or None,
        "axes": axes,
        "nodata": None if nodata is None else float(nodata),
        "icc_profile": base64.b64encode(metadata.icc_profile or b"").decode(),
        "png_colour": [(name.decode(), data.hex()) for name, data in metadata.png_colour],
        "dpi": metadata.dpi,
        "geotags": metadata.geotags,
        "pixel_size": metadata.calibration,
        "scales": metadata.scales,
        "offsets": metadata.offsets,
        "units": metadata.units,
        "band_names": metadata.band_names,
        "colour_table": _packed_table(metadata.colour_table),
        "channel_pages": metadata.channel_pages,
        "indices": base64.b64encode(metadata.indices).decode(),
        "mask": masked,
    }
    present = {key: value for key, value in fields.items() if value or isinstance(value, float)}
    return json.dumps(present, separators=(",", ":")).encode()


def _packed_table(colours: tuple[tuple[int, int, int], ...]) -> str:
    """Encode a colour table in Base64, without the black entries that pad its end."""
    table = bytes(level for colour in colours for level in colour)
    entries = max(-(-len(table.rstrip(b"\0")) // 3), 1)
    return base64.b64encode(table[: 3 * entries]).decode()


def _parse(header: QtdHeader, metadata_json: bytes) -> QtdContents:
    try:
        fields = json.loads(metadata_json)
        max_error, axes = float(fields.get("max_error", 0)), axes_of(fields.get("axes", ()))
        if header.version == 1:
            header, max_error, axes = header._replace(tile_depth=1), header.tile_depth, ()
        nodata = float(fields["nodata"]) if "nodata" in fields else None
        masked = bool(fields.get("mask"))
        return QtdContents(header, max_error, nodata, _metadata(fields), masked, axes)
    except (AttributeError, LookupError, TypeError, ValueError, struct.error):
        raise InputError("the metadata is damaged; get a good copy") from None


def _metadata(fields: dict[str, Any]) -> Metadata:
    size, table = fields.get("pixel_size"), base64.b64decode(fields.get("colour_table", ""))
    across, down = map(float, fields.get("dpi", (0, 0)))
    return Metadata(
        base64.b64decode(fields.get("icc_profile", "")) or None,
        tuple((name.encode(), bytes.fromhex(data)) for name, data in fields.get("png_colour", ())),
        (across, down) if across > 0 and down > 0 else None,
        tuple(
            (int(code), int(kind), value if isinstance(value, str) else tuple(value))
            for code, kind, value in fields.get("geotags", ())
        ),
        PixelSize(float(size[0]), float(size[1]), size[2]) if size else None,
        tuple(map(float, fields.get("scales", ()))),
        tuple(map(float, fields.get("offsets", ()))),
        tuple(map(str, fields.get("units", ()))),
        tuple(map(str, fields.get("band_names", ()))),
        tuple(struct.iter_unpack("3B", table)),
        bool(fields.get("channel_pages")),
        base64.b64decode(fields.get("indices", "")),
    )
