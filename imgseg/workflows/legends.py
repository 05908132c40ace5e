"""One numbering of the classes for all the annotations that a run can reach."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path

from imgseg.io.shapes.legend import Legend
from imgseg.io.shapes.recognition import named_as_json


def legend_of_run(places: Sequence[str], inputs: Sequence[str], max_pixels: int) -> Legend:
    """Each place is a file, a folder or a pattern. Whole folders count, so that a run on some of
    their files numbers the classes as a run on all would."""
    folders = dict.fromkeys(each for place in places for each in _folders(place, inputs))
    if not folders:
        return Legend()
    from imgseg.io.shapes.documents import kinds_in, summary

    kinds = kinds_in((path for folder in folders for path in folder.glob("*")), max_pixels)
    for path in map(Path, filter(named_as_json, places)):  # A data set counts only if it is named.
        kinds |= found.kinds if (found := summary(path, max_pixels)) else set()
    return Legend.of(kinds)


def _folders(place: str, inputs: Sequence[str]) -> Iterator[Path]:
    if Path(place).is_dir():
        patterns = [f"{glob.escape(place)}/**/*"]
    elif not named_as_json(place):
        return
    elif "{folder}" in place:
        own = {
            f"{glob.escape(each)}/**"
            if Path(each).is_dir()
            else glob.escape(str(Path(each).parent))
            for each in inputs
        }
        patterns = [glob.escape(place).replace("{folder}", folder) for folder in own]
    else:
        patterns = [glob.escape(place)]
    for pattern in patterns:
        paths = glob.iglob(pattern.replace("{stem}", "*"), recursive=True)  # noqa: PTH207
        yield from (Path(path).parent for path in paths if named_as_json(path))
