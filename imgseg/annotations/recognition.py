"""Which files are JSON, told without loading any of the code that draws them."""

import re
from pathlib import PurePath
from typing import BinaryIO

from imgseg.io.files import Source
from imgseg.io.formats import SIGNATURE_BYTES

READ_AS = ("classes", "objects")
_EXTENSIONS = (".json", ".geojson")
_START = re.compile(rb"(\xef\xbb\xbf|\xff\xfe)?[\s\0]*[\[{][\s\0]*[\"{}\]]")
_INFIXES = (".labels", ".labelme", ".coco")  # Of the label maps that imgseg writes.


def named_as_json(path: str | PurePath) -> bool:
    return PurePath(path).suffix.lower() in _EXTENSIONS


def is_json(file: BinaryIO, source: Source) -> bool:
    start = file.read(SIGNATURE_BYTES)
    file.seek(0)
    return bool(_START.match(start)) or (
        not isinstance(source, bytes) and named_as_json(str(source))
    )


def stem_of(path: str | PurePath) -> str:
    """What the names of a picture and of its label maps have in common."""
    name = PurePath(PurePath(path).stem)
    return name.stem if name.suffix in _INFIXES else str(name)
