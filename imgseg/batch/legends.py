"""One numbering of the classes for all the annotations that a run can reach."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path

from imgseg.annotations.legend import Legend, Names, given_legend
from imgseg.annotations.recognition import named_as_json
from imgseg.batch.walking import walk


def legend_of_run(
    names: Names | None,
    places: Sequence[str],
    inputs: Sequence[str],
    max_pixels: int,
    class_key: str | None,
) -> Legend:
    """That of `names`, or else that of the places. Each is a file, a folder or a pattern.

    Whole folders count, so that a run on some of their files has the numbers of a run on all.
    """
    if names:
        return given_legend(names)
    folders = dict.fromkeys(each for place in places for each in _folders(place, inputs))
    if not folders:
        return Legend()
    from imgseg.annotations.documents import kinds_in, summary

    kinds = kinds_in(
        (path for folder in folders for path in folder.glob("*")), max_pixels, class_key
    )
    for path in map(Path, filter(named_as_json, places)):  # A data set counts only if it is named.
        kinds |= found.kinds if (found := summary(path, max_pixels, class_key)) else set()
    return Legend.of(kinds)


def _folders(place: str, inputs: Sequence[str]) -> Iterator[Path]:
    """Those in which the place has JSON."""
    if Path(place).is_dir():
        yield from (path.parent for path in _files(place) if named_as_json(path))
    elif named_as_json(place):
        files = (path for each in inputs for path in _files(each))
        for folder in {str(path.parent) for path in files} if "{folder}" in place else {""}:
            pattern = glob.escape(place.replace("{folder}", folder)).replace("{stem}", "*")
            yield from (Path(path).parent for path in glob.iglob(pattern))  # noqa: PTH207


def _files(place: str) -> list[Path]:
    if not Path(place).is_dir():
        return [Path(place)]
    return [Path(place, relative) for relative, _ in walk(place, ())]
