"""The bytes around the tiles: header, metadata, tile lengths and checksum."""

import base64
import json
import struct
import zlib
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np

from imgseg.io.formats import QTD_MAGIC as MAGIC
from imgseg.io.limits import Request
from imgseg.io.metadata import Metadata, PixelSize
from imgseg.runtime.errors import InputError
from imgseg.runtime.threads import spans

VERSION = 1
SAMPLE_TYPES = tuple(map(np.dtype, ("u1", "i1", "u2", "i2")))
ALPHA, CMYK, NO_CHANNEL_AXIS = 1, 2, 4  # Flags.
MAX_CHANNELS = 4096
TILE_UNIT = 64  # The side of the largest leaf.
MAX_TILE_SAMPLES = TILE_UNIT * TILE_UNIT * MAX_CHANNELS

_HEADER = struct.Struct("<8sBBBHIIHHHI")
_WORD = struct.Struct("<I")


class Header(NamedTuple):
    sample_type: int
    flags: int
    channels: int
    width: int
    height: int
    max_error: int
    tile_width: int
    tile_height: int

    def tiles(self) -> list[tuple[slice, slice]]:
        return list(
            product(spans(self.height, self.tile_height), spans(self.width, self.tile_width))
        )


class Contents(NamedTuple):
    header: Header
    nodata: float | None
    metadata: Metadata
    masked: bool  # Whether the alpha channel only stands for the image's mask.
    tiles: list[bytes]


def pack(contents: Contents) -> bytes:
    header, nodata, metadata, masked, tiles = contents
    described = _describe(nodata, metadata, masked)
    lengths = (_WORD.pack(len(tile)) for tile in tiles)
    body = b"".join(
        [_HEADER.pack(MAGIC, VERSION, *header, len(described)), described, *lengths, *tiles]
    )
    return body + _WORD.pack(zlib.crc32(body))


def unpack(data: bytes, request: Request) -> Contents:
    """Check everything that can be checked without decoding."""
    if not data.startswith(MAGIC):
        raise InputError("not a .qtd file; imgseg compress -m qtd makes them")
    if len(data) > len(MAGIC) and (version := data[len(MAGIC)]) > VERSION:
        raise InputError(f"has format version {version}, which is newer than this imgseg; upgrade")
    end = len(data) - _WORD.size
    if end < _HEADER.size or zlib.crc32(memoryview(data)[:end]) != _WORD.unpack_from(data, end)[0]:
        raise InputError("truncated or damaged (the checksum is wrong); get a good copy")
    _, version, *fields, described = _HEADER.unpack_from(data)
    header = Header(*fields)
    request.check_size(header.width, header.height, header.channels)
    if version != VERSION or not _is_sound(header):
        raise InputError("the header is damaged; get a good copy")
    count = -(-header.width // header.tile_width) * -(-header.height // header.tile_height)
    table = _HEADER.size + described
    lengths = np.frombuffer(data, "<u4", count, table).tolist()
    bounds = list(accumulate(lengths, initial=table + _WORD.size * count))
    if bounds[-1] != end:
        raise InputError("the table of tiles is damaged; get a good copy")
    tiles = [data[start:stop] for start, stop in pairwise(bounds)]
    try:
        return Contents(header, *_parse(data[_HEADER.size : table]), tiles)
    except (AttributeError, TypeError):  # It is JSON, but not of the right shape.
        raise InputError("the metadata is damaged; get a good copy") from None


def _is_sound(header: Header) -> bool:
    tile_sides = (header.tile_width, header.tile_height)
    bands = header.channels - (header.flags & ALPHA)
    return (
        header.sample_type < len(SAMPLE_TYPES)
        and header.flags < 2 * NO_CHANNEL_AXIS
        and min(bands, header.width, header.height, *tile_sides) > 0
        and not any(side % TILE_UNIT for side in tile_sides)
        and header.tile_width * header.tile_height * header.channels <= MAX_TILE_SAMPLES
        and (header.channels == 1 or not header.flags & NO_CHANNEL_AXIS)
        and (bands == 4 or not header.flags & CMYK)
    )


def _describe(nodata: float | None, metadata: Metadata, masked: bool) -> bytes:
    fields = {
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
    """Black entries at the end are left off: most of a class map's table is such padding."""
    table = bytes(level for colour in colours for level in colour)
    entries = max(-(-len(table.rstrip(b"\0")) // 3), 1)
    return base64.b64encode(table[: 3 * entries]).decode()


def _parse(described: bytes) -> tuple[float | None, Metadata, bool]:
    fields = json.loads(described)
    size, table = fields.get("pixel_size"), base64.b64decode(fields.get("colour_table", ""))
    across, down = map(float, fields.get("dpi", (0, 0)))
    metadata = Metadata(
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
    nodata = float(fields["nodata"]) if "nodata" in fields else None
    return nodata, metadata, bool(fields.get("mask"))
