"""JSON files, parsed once and recognised by their content."""

import json
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from imgseg.annotations.coco import Coco
from imgseg.annotations.geojson import GeoJson
from imgseg.annotations.labelme import Labelme
from imgseg.annotations.recognition import named_as_json
from imgseg.annotations.sheet import Document, Kind
from imgseg.io.files import reading
from imgseg.runtime.errors import ImgsegError, InputError

_FORMATS: tuple[type[Document], ...] = (Labelme, Coco, GeoJson)
_ALWAYS_READ = 1 << 24  # Bytes. Beyond this, the limit is one for each pixel that is allowed.
_WORTH_KEEPING = 1 << 18  # Bytes. A data set is wanted again for each of its pictures.

_parsing = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child must not inherit it held.
    os.register_at_fork(
        before=_parsing.acquire, after_in_parent=_parsing.release, after_in_child=_parsing.release
    )


class Summary(NamedTuple):
    kinds: frozenset[Kind]
    pictures: list[str]
    is_data_set: bool


def load(file: BinaryIO, path: Path | None, max_pixels: int) -> Document:
    size, most = file.seek(0, os.SEEK_END), max(max_pixels, _ALWAYS_READ)
    if size > most:
        raise InputError(
            f"{size:,} bytes of JSON is over the limit of {most:,}; raise `max_pixels`"
        )
    if path is None or size < _WORTH_KEEPING:
        file.seek(0)
        return _parse(file.read())
    with _parsing:
        return _parse_kept(path.resolve(), _version(path))


def summary(path: Path, max_pixels: int, class_key: str | None = None) -> Summary | None:
    """None unless it is a file of annotations that can be read."""
    return _summary(path, _version(path), max_pixels, class_key) if path.is_file() else None


def kinds_in(paths: Iterable[Path], max_pixels: int, class_key: str | None) -> set[Kind]:
    """The classes of those that annotate one picture each."""
    named = (path for path in paths if named_as_json(path))
    summaries = (
        summary(path, max_pixels, class_key) for path in named if not path.name.startswith(".")
    )
    return {kind for each in summaries if each and not each.is_data_set for kind in each.kinds}


@contextmanager
def checking(title: str) -> Iterator[None]:
    """Content of the wrong shape fails in many ways, and each becomes one line."""
    try:
        yield
    except ImgsegError:
        raise
    except KeyError as error:
        raise InputError(f"is not valid {title}: it lacks the key {error}") from error
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"is not valid {title}: {str(error)[:100]}") from error


def _version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


@lru_cache(1 << 18)
def _summary(
    path: Path, version: tuple[int, ...], max_pixels: int, class_key: str | None
) -> Summary | None:
    try:
        with reading(path) as file:
            document = load(file, path, max_pixels)
            kinds = frozenset(document.kinds(class_key))
    except InputError:  # Whoever reads it will say why.
        return None
    return Summary(kinds, document.pictures(), document.is_data_set)


@lru_cache(3)  # A truth, a mask and markers.
def _parse_kept(path: Path, version: tuple[int, ...]) -> Document:
    return _parse(path.read_bytes())


def _parse(data: bytes) -> Document:
    try:
        content = json.loads(data)
    except RecursionError:
        raise InputError("the JSON is nested too deeply to be annotations") from None
    except UnicodeError:
        raise InputError("the JSON is not UTF-8 text; save it as that") from None
    except ValueError as error:
        raise InputError(f"is not valid JSON ({str(error)[:100]}); get a good copy") from None
    for row in _FORMATS:
        if row.recognises(content):
            with checking(row.title):
                return row(content)
    *others, last = (row.title for row in _FORMATS)
    raise InputError(f"this JSON is not {', '.join(others)} or {last}; export it as one of those")
