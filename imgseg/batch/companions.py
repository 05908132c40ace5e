"""The truth, image, mask or markers of each input, from a file, a folder or a pattern."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from os.path import realpath
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from imgseg.annotations.recognition import named_as_json, stem_of
from imgseg.batch.jobs import STREAM, Job
from imgseg.batch.walking import walk
from imgseg.io.formats import format_of, mask_formats
from imgseg.runtime.errors import OptionError
from imgseg.runtime.notices import notice

if TYPE_CHECKING:
    from imgseg.annotations.documents import Summary


def match_companions(jobs: Sequence[Job], role: str, place: str, max_pixels: int) -> None:
    is_folder = place != STREAM and Path(place).is_dir()
    if not (place == STREAM or "{stem}" in place or Path(place).exists()):
        raise OptionError(
            f"--{role} {place} does not exist; give a file, a folder or a {{stem}} pattern"
        )
    folder = _Folder(place, role, max_pixels) if is_folder else None
    for job in jobs:
        stem = stem_of(job.relative)
        if folder:
            key = PurePath(job.relative).parent / stem
            wanted, matches = f"{Path(place, key)}.*", folder.matches(key, job)
        else:
            wanted = place.replace("{stem}", stem).replace("{folder}", str(Path(job.name).parent))
            matches = [wanted] if wanted == STREAM or Path(wanted).exists() else []
        if len(matches) == 1:
            job.companions[role] = matches[0]
        elif job.error is None and (job.name == STREAM or Path(job.name).exists()):
            cause = f"{' and '.join(matches)} all match" if matches else f"there is no {wanted}"
            if not matches and realpath(Path(place, job.relative)) == realpath(job.name):
                cause += " but the input itself"
            job.error = f"cannot find its {role}: {cause}; check --{role}"


def annotations_in(path: str, max_pixels: int) -> "Summary | None":
    """None unless the file holds annotations."""
    if not named_as_json(path):
        return None
    from imgseg.annotations.documents import summary

    return summary(Path(path), max_pixels)


class _Folder:
    def __init__(self, place: str, role: str, max_pixels: int) -> None:
        self._role, self._max_pixels, self._warned = role, max_pixels, False
        self._by_stem: Mapping[PurePath, list[str]] = defaultdict(list)
        self._json_by_folder: Mapping[PurePath, list[str]] = defaultdict(list)
        self._data_sets: dict[PurePath, list[str]] = {}
        for relative, _ in walk(place, ()):
            name, path = PurePath(relative), str(Path(place, relative))
            if is_json := role != "image" and named_as_json(name):
                self._json_by_folder[name.parent].append(path)
            if is_json or format_of(name) in mask_formats():
                self._by_stem[name.parent / stem_of(name)].append(path)

    def matches(self, key: PurePath, job: Job) -> list[str]:
        """Those of this stem, or else the COCO file that is nearest above."""
        own = {realpath(path) for path in (job.name, job.companions.get("image", job.name))}
        found = [path for path in self._by_stem.get(key, ()) if realpath(path) not in own]
        found = [path for path in found if PurePath(path).stem == key.name] or found
        if len(found) > 1:
            found = self._choose(found)
        return found or next(filter(None, map(self._data_sets_in, key.parents)), [])

    def _choose(self, paths: list[str]) -> list[str]:
        """A mask comes before annotations, but the picture that they were drawn on is no mask."""
        summaries = {path: annotations_in(path, self._max_pixels) for path in paths}
        annotations = [path for path in paths if summaries[path]]
        pictures = {name for each in summaries.values() if each for name in each.pictures}
        masks = [
            path
            for path in paths
            if not named_as_json(path) and PurePath(path).name not in pictures
            if not (annotations and format_of(PurePath(path)) == "jpg")
        ]
        if masks and annotations and not self._warned and ".labels." not in masks[0]:
            self._warned = True
            pattern = Path(annotations[0]).with_stem("{stem}")
            notice(f"the {self._role} is {masks[0]}; for the annotations, give '{pattern}'")
        return masks or annotations or [path for path in paths if named_as_json(path)]

    def _data_sets_in(self, folder: PurePath) -> list[str]:
        if folder not in self._data_sets:
            paths = self._json_by_folder.get(folder, ())
            summaries = {path: annotations_in(path, self._max_pixels) for path in paths}
            self._data_sets[folder] = [
                path for path, each in summaries.items() if each and each.is_data_set
            ]
        return self._data_sets[folder]
