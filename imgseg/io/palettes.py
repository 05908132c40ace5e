"""Palette files: GIMP's .gpl, .hex, JSON, and a picture of the colours."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from imgseg.io.files import PathLike, reading
from imgseg.io.formats import IMAGE_FORMATS, format_of
from imgseg.io.image import Metadata
from imgseg.io.indexed import encode_indexed
from imgseg.io.limits import Request
from imgseg.io.read import decode
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import COLORS
from imgseg.runtime.errors import InputError

Colour = tuple[int, ...]

_SWATCH_SIDE = 32
_HEX = re.compile(r"(?:#|0x)?([0-9a-f]{8}|[0-9a-f]{6}|[0-9a-f]{3})[,;]?", re.IGNORECASE)
# After "#", what looks like a colour, even a mistyped one, is not taken for a comment.
_COMMENT = re.compile(r";|//|#(?![0-9a-f]+$|[0-9a-f]{6}\b|\w*\d)", re.IGNORECASE)
_GPL_HEADING = re.compile(r"#|gimp palette|(name|columns|channels) *:", re.IGNORECASE)


def read_palette(path: PathLike) -> Array:
    """Read the colours of a palette file, for `compress`.

    Parameters
    ----------
    path : str or path
        A .gpl, .hex or .json file, or a picture of up to 256 colours.

    Returns
    -------
    ndarray
        n×3 uint8 in the file's order, or n×4 if any colour has alpha.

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
        if kind in IMAGE_FORMATS:
            colours = _picture_colours(decode(file, Request()).samples)
        else:
            text = file.read().decode("utf-8-sig", errors="replace")
            colours = _json_colours(text) if kind == "json" else _listed_colours(text, kind)
        distinct = list(dict.fromkeys((*colour, 255)[:4] for colour in colours))
        if not 1 <= len(distinct) <= COLORS:
            raise InputError(f"has {len(distinct):,} colours; a palette has 1 to {COLORS}")
    palette = np.array(distinct, np.uint8)
    return palette if (palette[:, 3] < 255).any() else palette[:, :3]


def encode_palette(colours: Array, shares: Array, name: str, file_format: str) -> bytes:
    codes = hex_codes(colours)
    if file_format == "png":
        strip = np.arange(len(colours), dtype=np.uint8).repeat(_SWATCH_SIDE)
        return encode_indexed(np.tile(strip, (_SWATCH_SIDE, 1)), colours, Metadata(), "png", 6)
    if file_format == "json":
        lines = [json.dumps({"colors": codes, "shares": shares.round(6).tolist()}, indent=1)]
    elif file_format == "hex":
        lines = [code.removeprefix("#") for code in codes]
    else:
        lines = ["GIMP Palette", f"Name: {' '.join(name.split())}", "#"]
        for (red, green, blue), code, share in zip(colours, codes, shares, strict=True):
            lines.append(f"{red:3} {green:3} {blue:3}\t{code} {share:.1%}")
    return "\n".join([*lines, ""]).encode(errors="replace")


def hex_codes(colours: Array) -> list[str]:
    return ["#" + colour.tobytes().hex() for colour in colours]


def _listed_colours(text: str, kind: str) -> Iterable[Colour]:
    channels = 4 if re.search(r"^channels: *rgba", text, re.IGNORECASE | re.MULTILINE) else 3
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or _COMMENT.match(line) or (kind == "gpl" and _GPL_HEADING.match(line)):
            continue
        if kind == "gpl":
            colour, example = _from_numbers(line.split()[:channels], channels), "255 128 0"
        else:
            first, *rest = line.split()
            colour, example = _from_hex(first), "#ff8000"
            # Other programs put alpha first, and a second colour would be lost.
            if (len(colour) == 4 and kind != "hex") or (
                rest and _from_hex(rest[0]) and not rest[0].isalpha()
            ):
                colour = ()
        if not colour:
            raise InputError(
                f"line {number}: {line[:40]!r} is not one colour; write it like {example}"
            )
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
            raise InputError(f'colour {number}: {entry!r} is not one; write it like "#ff8000"')
        yield colour


def _picture_colours(samples: Array) -> Iterable[Colour]:
    if samples.dtype not in (np.uint8, np.uint16) or samples.shape[2] > 4:
        raise InputError("a palette picture is grey or RGB, of 8 or 16 bits")
    pixels = np.rint(samples / 257).astype(np.uint8) if samples.itemsize == 2 else samples
    pixels = pixels.reshape(-1, samples.shape[2])
    if pixels.shape[1] < 3:
        pixels = pixels[:, [0, 0, *range(pixels.shape[1])]]
    _, firsts = np.unique(pixels @ 256 ** np.arange(pixels.shape[1]), return_index=True)
    return map(tuple, pixels[np.sort(firsts)].tolist())


def _from_hex(word: str) -> Colour:
    if not (match := _HEX.fullmatch(word)):
        return ()
    digits = match[1] if len(match[1]) > 3 else "".join(2 * digit for digit in match[1])
    return tuple(bytes.fromhex(digits))


def _from_numbers(words: list[str], count: int) -> Colour:
    valid = len(words) == count and all(word.isdecimal() and int(word) < 256 for word in words)
    return tuple(map(int, words)) if valid else ()
