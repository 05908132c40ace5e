"""Makers of test files, and second decoders."""

import csv
import io
import struct
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import png


def save(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(path, **options)
    return Path(path)


def halves(left, right, dtype=np.uint8, side=32):
    pixels = np.empty((side, side, *np.shape(left)), dtype)
    pixels[:, : side // 2], pixels[:, side // 2 :] = left, right
    return pixels


def read_table(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def files_under(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


def rgba(data):
    """An image's pixels by Pillow, which does not use libpng."""
    return np.asarray(PIL.Image.open(io.BytesIO(data)).convert("RGBA"))


def by_pypng(data):
    """Samples at 8 or 16 bits, with palette and tRNS expanded, and sBIT ignored."""
    reader = png.Reader(bytes=data)
    width, height, rows, info = reader.read()
    pixels = np.array([list(row) for row in rows]).reshape(height, width, -1)
    if reader.colormap:
        return np.array(reader.palette())[pixels[..., 0]]
    top = 2 ** info["bitdepth"] - 1
    if "transparent" in info:
        pixels = np.dstack([pixels, top * (pixels != info["transparent"]).any(axis=2)])
    return pixels * (max(top, 255) // top)


def png_chunk(name, data):
    return struct.pack(">I4s", len(data), name) + data + struct.pack(">I", zlib.crc32(name + data))


def png_claiming(width, height, depth=8, colour_type=2):
    header = png_chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, depth, colour_type))
    return png.signature + header + png_chunk(b"IDAT", zlib.compress(b"")) + png_chunk(b"IEND", b"")


def same_partition(first, second):
    pairs = len(set(zip(np.ravel(first).tolist(), np.ravel(second).tolist(), strict=True)))
    return pairs == len(np.unique(first)) == len(np.unique(second))


def swapped_profile():
    """sRGB with the red and blue primaries exchanged, so that applying it is plain to see."""
    from PIL import ImageCms

    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


GEOTAGS = [
    (33550, "d", 3, (10.0, 10.0, 0.0)),
    (33922, "d", 6, (0.0, 0.0, 0.0, 500000.0, 4100000.0, 0.0)),
    (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633)),
    (34737, "s", 0, "WGS 84 / UTM zone 33N|"),
]


def nodata(value):
    return [(42113, "s", 0, str(value))]
