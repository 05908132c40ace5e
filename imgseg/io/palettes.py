"""Reading and writing palette files: GIMP .gpl, JASC .pal, Adobe .act, .hex, JSON and images."""

import json
import re
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np
import PIL.Image

from imgseg.core.metadata import Metadata
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import PathLike, reading
from imgseg.io.formats import format_of, image_formats
from imgseg.io.png.writing import encode_indexed
from imgseg.io.read import decode
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

Colour = tuple[int, ...]

MAX_COLOURS = 256  # The most entries that a palette can have.
_SWATCH_SIDE = 32  # The side in pixels of each colour's square in a palette that is saved as a PNG.
_ACT_BYTES, _NO_INDEX = 3 * MAX_COLOURS, 0xFFFF
_JASC = "JASC-PAL"
_HEX = re.compile(r"(?:#|0x)?([0-9a-f]{8}|[0-9a-f]{6}|[0-9a-f]{3})[,;]?", re.IGNORECASE)
# A line that starts with "#" is a comment unless it looks like a colour, even a mistyped one.
_COMMENT = re.compile(r";|//|#(?![0-9a-f]+$|[0-9a-f]{6}\b|\w*\d)", re.IGNORECASE)
_GPL_HEADING = re.compile(r"#|gimp palette|(name|columns|channels) *:", re.IGNORECASE)


def read_palette(path: PathLike) -> Array:
    """Read the colours of a palette file, for `compress`.

    Parameters
    ----------
    path : str or path
        A .gpl, .pal, .act, .hex or .json file, or a picture of up to 256 colours.

    Returns
    -------
    ndarray
        n×3 uint8, or n×4 if any colour has alpha. Each colour keeps the index that it has in the
        file, so repeated colours are dropped only from the end.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "ink.hex").write_text("000000\\n#ff8000")
    ...     read_palette(Path(folder, "ink.hex")).tolist()
    [[0, 0, 0], [255, 128, 0]]
    """
    kind = format_of(Path(path))
    with reading(path) as file:
        colours = [(*colour, 255)[:4] for colour in _read_colours(file, kind)]
        distinct = list(dict.fromkeys(colours))
        if not 1 <= len(distinct) <= MAX_COLOURS:
            raise InputError(f"has {len(distinct):,} colours; a palette has 1 to {MAX_COLOURS}")
    length = colours.index(distinct[-1]) + 1  # Repeats after the last new colour are padding.
    palette = np.array(colours[:length] if length <= MAX_COLOURS else distinct, np.uint8)
    return palette if (palette[:, 3] < 255).any() else palette[:, :3]


def encode_palette(colours: Array, shares: Array, name: str, file_format: str) -> bytes:
    """Encode n×3 colours as a palette file.

    `shares` gives the fraction of pixels that have each colour, which .gpl and .json record.
    """
    codes = hex_codes(colours)
    if file_format == "png":
        strip = np.arange(len(colours), dtype=np.uint8).repeat(_SWATCH_SIDE)
        return encode_indexed(np.tile(strip, (_SWATCH_SIDE, 1)), colours, Metadata(), "png", 6)
    if file_format == "act":
        table = colours.tobytes().ljust(_ACT_BYTES, b"\0")
        return table + struct.pack(">HH", len(colours), _NO_INDEX)
    if file_format == "pal":  # JASC palettes come from Windows, so lines end in CRLF.
        lines = [_JASC, "0100", str(len(colours)), *(f"{r} {g} {b}" for r, g, b in colours)]
        return "\r\n".join([*lines, ""]).encode()
    if file_format == "json":
        lines = [json.dumps({"colors": codes, "shares": shares.round(6).tolist()}, indent=1)]
    elif file_format == "hex":
        lines = [code.removeprefix("#") for code in codes]
    else:
        name = "".join(letter if letter.isprintable() else " " for letter in name)
        lines = ["GIMP Palette", f"Name: {' '.join(name.split())}", "#"]
        for (red, green, blue), code, share in zip(colours, codes, shares, strict=True):
            lines.append(f"{red:3} {green:3} {blue:3}\t{code} {share:.1%}")
    return "\n".join([*lines, ""]).encode(errors="replace")


def hex_codes(colours: Array) -> list[str]:
    """Format each colour as "#rrggbb", or as "#rrggbbaa" if it has alpha."""
    return ["#" + colour.tobytes().hex() for colour in colours]


def _read_colours(file: BinaryIO, kind: str) -> Iterable[Colour]:
    if kind in image_formats():
        samples = decode(file, ReadOptions()).samples
        return (kind in ("png", "gif", "bmp") and _colour_table(file)) or _picture_colours(samples)
    data = file.read()
    if kind == "act":
        return _act_colours(data)
    if data.startswith(b"RIFF"):
        raise InputError("is a RIFF palette; save it as a JASC .pal, a .gpl or an .act")
    text = data.decode("utf-8-sig", errors="replace")
    if text.lstrip().startswith(_JASC):
        return _jasc_colours(text)
    return _json_colours(text) if kind == "json" else _listed_colours(text, kind)


def _act_colours(data: bytes) -> list[Colour]:
    """Parse an Adobe .act file: 256 colours, then an optional count and transparent index."""
    if len(data) not in (_ACT_BYTES, _ACT_BYTES + 4):
        raise InputError(f"an .act has 768 or 772 bytes, not {len(data):,}; get a complete copy")
    count, clear = struct.unpack(">HH", data[_ACT_BYTES:] or b"\0\0\xff\xff")
    table = list(struct.iter_unpack("3B", data[:_ACT_BYTES]))[: count or MAX_COLOURS]
    return [(*colour, 0 if index == clear else 255) for index, colour in enumerate(table)]


def _jasc_colours(text: str) -> list[Colour]:
    """Parse a JASC .pal file, whose colours follow three lines: signature, version and count.

    Aseprite adds alpha to a colour as a fourth number.
    """
    numbered = enumerate(map(str.strip, text.splitlines()), 1)
    lines = [(number, line) for number, line in numbered if line and not _COMMENT.match(line)]
    colours = []
    for number, line in lines[3:]:
        words = line.split()
        colours.append(_from_numbers(words, 4 if len(words) == 4 else 3))
        if not colours[-1]:
            raise _bad_line(number, line, "255 128 0")
    if len(lines) > 2 and lines[2][1].lstrip("0") != str(len(colours)):
        number, count = lines[2]
        raise InputError(
            f"line {number}: the count is {count[:40]!r}, but {len(colours)} colours follow"
        )
    return colours


def _bad_line(number: int, line: str, example: str) -> InputError:
    return InputError(f"line {number}: {line[:40]!r} is not one colour; write it like {example}")


def _listed_colours(text: str, kind: str) -> Iterable[Colour]:
    """Parse a text file with one colour per line: numbers in a .gpl, and hex codes otherwise."""
    channels = 4 if re.search(r"^channels: *rgba", text, re.IGNORECASE | re.MULTILINE) else 3
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or _COMMENT.match(line) or (kind == "gpl" and _GPL_HEADING.match(line)):
            continue
        if kind == "gpl":
            colour, example = _from_numbers(line.split()[:channels], channels), "255 128 0"
        else:
            first, *rest = line.split()
            colour, example = _from_hex(first), "#ff8000"
            # Eight digits are clear only in a .hex, because some programs put alpha first.
            is_ambiguous = len(colour) == 4 and kind != "hex"
            # A second colour would be lost. A word such as "facade" is taken as the colour's name.
            has_second = rest and _from_hex(rest[0]) and not rest[0].isalpha()
            if is_ambiguous or has_second:
                colour = ()
        if not colour:
            raise _bad_line(number, line, example)
        yield colour


def _json_colours(text: str) -> Iterable[Colour]:
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}: not JSON ({error.msg}); correct it") from None
    entries = content.get("colors") if isinstance(content, dict) else content
    if not isinstance(entries, list):
        raise InputError('expected a list of colours, or {"colors": [...]}')
    for number, entry in enumerate(entries, 1):
        if isinstance(entry, list):
            colour = _from_numbers(list(map(str, entry)), 4 if len(entry) == 4 else 3)
        else:
            colour = _from_hex(entry.strip()) if isinstance(entry, str) else ()
        if not colour:
            raise InputError(f'colour {number}: {entry!r} is not a colour; write it like "#ff8000"')
        yield colour


def _colour_table(file: BinaryIO) -> list[Colour]:
    """Return an indexed image's palette up to the last entry in use, or [] if it is not indexed."""
    file.seek(0)
    with PIL.Image.open(file) as picture:
        if picture.mode != "P":
            return []
        entries = int(np.asarray(picture).max()) + 1
        strip = picture.crop((0, 0, entries, 1))
    strip.frombytes(bytes(range(entries)))
    return list(map(tuple, np.asarray(strip.convert("RGBA"))[0].tolist()))


def _picture_colours(samples: Array) -> Iterable[Colour]:
    """Return the distinct colours of an image, in the order in which they first appear."""
    if samples.dtype not in (np.uint8, np.uint16) or samples.shape[2] > 4:
        raise InputError("a palette picture is grey or RGB, of 8 or 16 bits")
    pixels = np.rint(samples / 257).astype(np.uint8) if samples.itemsize == 2 else samples
    pixels = pixels.reshape(-1, samples.shape[2])
    if pixels.shape[1] < 3:
        pixels = pixels[:, [0, 0, *range(pixels.shape[1])]]
    _, firsts = np.unique(pixels @ 256 ** np.arange(pixels.shape[1]), return_index=True)
    return map(tuple, pixels[np.sort(firsts)].tolist())


def _from_hex(word: str) -> Colour:
    """Parse a hex colour of 3, 6 or 8 digits. Return () if the word is not one."""
    if not (match := _HEX.fullmatch(word)):
        return ()
    digits = match[1] if len(match[1]) > 3 else "".join(2 * digit for digit in match[1])
    return tuple(bytes.fromhex(digits))


def _from_numbers(words: list[str], count: int) -> Colour:
    """Parse `count` numbers from 0 to 255 as a colour. Return () if the words are not that."""
    valid = len(words) == count and all(word.isdecimal() and int(word) < 256 for word in words)
    return tuple(map(int, words)) if valid else ()
