"""One numbering of the classes for all the annotation files that a run can reach."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path

from imgseg.annotations.class_map import (
    ClassMap,
    ClassNames,
    read_class_map,
)
from imgseg.annotations.files import classes_in_files, named_as_json, summarise_file
from imgseg.batch.walking import walk


def class_map_of_run(
    names: ClassNames | None,
    places: Sequence[str],
    inputs: Sequence[str],
    max_pixels: int,
    class_key: str | None,
) -> ClassMap:
    """Return the class map given by `names`, or else one that covers all the annotations in
    `places`.

    Each place is a file, a folder or a pattern with `{stem}` or `{folder}`. Whole folders are
    counted, so that a run on some of their files gets the same numbers as a run on all of them.
    """
    if names:
        return read_class_map(names)
    folders = dict.fromkeys(each for place in places for each in _json_folders(place, inputs))
    if not folders:
        return ClassMap()

    classes = classes_in_files(
        (path for folder in folders for path in folder.glob("*")), max_pixels, class_key
    )
    for path in map(Path, filter(named_as_json, places)):  # A data set counts only if it is named.
        classes |= (
            found.classes if (found := summarise_file(path, max_pixels, class_key)) else set()
        )
    return ClassMap.from_classes(classes)


def _json_folders(place: str, inputs: Sequence[str]) -> Iterator[Path]:
    """Yield the folders that hold the JSON files to which a file, folder or pattern refers."""
    if Path(place).is_dir():
        yield from (path.parent for path in _files(place) if named_as_json(path))
    elif named_as_json(place):
        files = (path for each in inputs for path in _files(each))
        for folder in {str(path.parent) for path in files} if "{folder}" in place else {""}:
            pattern = glob.escape(place.replace("{folder}", folder)).replace("{stem}", "*")
            yield from (Path(path).parent for path in glob.iglob(pattern))  # noqa: PTH207


def _files(place: str) -> list[Path]:
    """Return the visible files under a folder, or the path itself if it is not a folder."""
    if not Path(place).is_dir():
        return [Path(place)]
    return [Path(place, relative) for relative, _ in walk(place, ())]
