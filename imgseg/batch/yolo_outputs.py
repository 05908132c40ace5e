"""The files around YOLO's labels: the list of classes, and the layout of a whole data set.

A label file holds only class indices, so a run that writes some also writes what they mean. If the
folder already has a list that says otherwise, the run stops, since one of the two would be wrong.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import NamedTuple

from imgseg.annotations.files import summarise_file
from imgseg.annotations.yolo import (
    CLASS_LIST,
    DATA_YAML,
    SPLITS,
    encode_class_list,
    encode_data_yaml,
    is_own_data_yaml,
    is_within,
    read_class_list,
    split_in,
)
from imgseg.batch.jobs import STREAM, Job
from imgseg.batch.outputs import check_shared_outputs
from imgseg.core.label_map import DEFAULT_CLASS
from imgseg.io.formats import format_of, named_as_annotations, stem_of
from imgseg.runtime.errors import OptionError, OutputError
from imgseg.runtime.notices import notice

MAX_CLASSES = 9999  # A higher class number surely comes from a colour or from an object's id.
COPIED_FORMATS = ("jpg", "png", "webp", "bmp")  # Pictures in other formats are converted to PNG.
_MAX_PRINTED = 20  # A notice lists no more classes than this.


class NumberedClasses(NamedTuple):
    """The class name behind each number in the label files that one job has written."""

    source: str  # The job's input.
    used: Mapping[int, str]
    known: Mapping[int, str]  # All the classes of the run, whether this job uses them or not.


def find_pictures(jobs: Sequence[Job], label_maps: bool, max_pixels: int) -> None:
    """Find the picture to copy into a YOLO data set for each job, as `auxiliary["picture"]`."""
    missing = []
    for job in jobs:
        picture = job.auxiliary.get("image") if label_maps else job.name
        if picture := picture or _annotated_picture(job, max_pixels):
            job.auxiliary["picture"] = picture
        elif not job.error:
            missing.append(job)
    if missing:
        notice(
            f"no picture was found for {len(missing):,} of {len(jobs):,} inputs, such as "
            f"{missing[0].title}; give `image`, or copy the pictures into the data set's images/"
        )


def _annotated_picture(job: Job, max_pixels: int) -> str | None:
    """Return the picture that annotations name, if it is within the folder that the user gave."""
    path = Path(job.name)
    if job.listed:
        name, top = job.listed.path, path.parent
    elif named_as_annotations(path) and (summary := summarise_file(path, max_pixels)):
        name = next(iter(summary.pictures), "")
        top = path.parents[len(Path(job.relative).parts) - 1]
        if name and path.suffix == ".txt":  # YOLO's reader only finds pictures in the data set.
            return str(path.parent / name)
    else:
        return None
    for each in (name, f"images/{name}", PurePosixPath(name).name):
        if is_within(picture := path.parent / each, top.resolve()) and picture.is_file():
            return str(picture) if picture.suffix != ".txt" else None
    return None


def _place(job: Job) -> PurePath:
    """Return a job's path below `images` and `labels`: its split, other folders and stem."""
    listed = job.listed
    path = PurePath(listed.safe_path if listed else job.relative)
    folders = [each for each in path.parts[:-1] if each not in ("images", "labels")]
    # The names that may tell the split, from the nearest to the furthest.
    source = Path(job.name)
    above = source.parents[0 if listed else len(path.parts) - 1 :]
    outer = [each.name for each in above[:2] if each.name not in ("images", "labels")][:1]
    split = listed.split if listed else None
    for name in (*folders, *re.split(r"[-_. ]", source.stem if listed else ""), *outer):
        split = split or split_in(name)
    if split:
        folders = [split, *(each for each in folders if split_in(each) != split)]
    return PurePath(*folders, stem_of(path))


def label_path(job: Job, folder: str) -> str:
    """Return the path of a job's label file in the data set in `folder`."""
    return str(Path(folder, "labels", f"{_place(job)}.txt"))


def picture_path(job: Job, folder: str) -> str | None:
    """Return where a job's picture is copied to in the YOLO data set in `folder`.

    Returns None if the job has no picture, or if the picture is already at that path.
    """
    if "picture" not in job.auxiliary:
        return None
    source = Path(job.auxiliary["picture"])
    extension = source.suffix if format_of(source) in COPIED_FORMATS else ".png"
    path = Path(folder, "images", f"{_place(job)}{extension}")
    return None if path.exists() and path.samefile(source) else str(path)


class ClassLists:
    """The files that name a run's YOLO classes: the plain list of classes, and data.yaml.

    They are made once all jobs are done. If the run writes neither, a notice lists the classes.
    """

    def __init__(
        self, jobs: list[Job], folder: str | None, force: bool, names_file: str | None
    ) -> None:
        self._folder, self._force, self._jobs = Path(folder or ""), force, jobs
        self._names_file = names_file
        targets = (job.targets["yolo"].path for job in jobs if "yolo" in job.targets)
        self._lists = {str(Path(each).with_name(CLASS_LIST)) for each in targets if each != STREAM}
        # These are the splits of the data set that is written. "" stands for pictures in none.
        tops = (_place(job).parent.parts[:1] for job in jobs if "yolo-dataset" in job.targets)
        self._splits = {top[0] if top and top[0] in SPLITS else "" for top in tops}
        if self._splits:
            self._lists.add(str(self._folder / DATA_YAML))
            check_shared_outputs([str(self._folder / DATA_YAML)], jobs)

    def print_only(self) -> None:
        """Print the classes and write no class list, since -o asks for exactly one file."""
        self._lists.clear()

    def check(self, names: Mapping[int, str]) -> None:
        """Raise if a list of these classes would contradict an earlier one, or replace an input."""
        check_shared_outputs(self._outdated(names), self._jobs, filter(None, [self._names_file]))

    def _outdated(self, names: Mapping[int, str]) -> list[str]:
        """Return the paths of the class lists that lack one of these classes.

        Without --force, this raises if an existing list numbers the classes differently.
        """
        paths = []
        for path in sorted(self._lists):
            listed = read_class_list(Path(path)) if Path(path).is_file() else {}
            numbers = {name: number for number, name in listed.items()}
            for number, name in () if self._force else _classes(names):
                other = listed.get(number, name)
                if numbers.get(name, number) != number or other not in (name, str(number)):
                    raise OptionError(
                        f"{name!r} is class {number - 1} for {self._jobs[0].name}, but not in "
                        f"{path}; give --names {path}, or --force to replace it"
                    )
            if any(listed.get(number) != name for number, name in _classes(names)):
                paths.append(path)
        return paths

    def files(self, parts: Sequence[NumberedClasses]) -> dict[str, bytes]:
        """Return the content of each list that is to be written, or else print the classes."""
        names = _joined(parts)
        is_named = any(name not in (str(n), DEFAULT_CLASS) for n, name in _classes(names))
        highest = max(names, default=1)
        if self._splits and highest > MAX_CLASSES:
            raise OutputError(f"class {highest:,} is too high for YOLO; number the classes from 1")
        if not self._splits and not (is_named and self._lists and highest <= MAX_CLASSES):
            if is_named:
                notice(_describe_classes(names, any("yolo" in job.targets for job in self._jobs)))
            return {}
        names = names if highest > 0 and names else {1: DEFAULT_CLASS}
        files = {
            path: encode_class_list(self._in_order(names, path))
            for path in self._outdated(names)
            if path.endswith(CLASS_LIST) and not self._is_names_file(path)
        }
        if self._splits:
            path = str(self._folder / DATA_YAML)
            ordered = self._in_order(names, path)
            if self._is_names_file(path) and not is_own_data_yaml(Path(path).read_bytes(), ordered):
                notice(
                    f"{path} is read by this run, so it was not replaced; "
                    "check the folders that it lists"
                )
            else:
                files[path] = encode_data_yaml(ordered, self._folders())
        return files

    def _is_names_file(self, path: str) -> bool:
        return bool(
            self._names_file and Path(path).exists() and Path(path).samefile(self._names_file)
        )

    def _in_order(self, names: Mapping[int, str], path: str) -> list[str]:
        """List the class names in order of number, including those in the existing file `path`.

        A number that no class has is named after itself.
        """
        earlier = read_class_list(Path(path)) if Path(path).is_file() and not self._force else {}
        names = {**earlier, **names}
        taken = set(names.values())
        return [
            names.get(number, f"{number} (unused)" if str(number) in taken else str(number))
            for number in range(1, max(names) + 1)
        ]

    def _folders(self) -> dict[str, str]:
        """Return the folder of images for each split, including those of earlier runs."""
        present = [each for each in SPLITS if (self._folder / "labels" / each).is_dir()]
        folders: dict[str, str] = {each: f"images/{each}" for each in present}
        if present and "" in self._splits:
            notice("pictures that came from no train, val or test folder are in none of the splits")
        fallback = next(iter(folders.values()), "images")
        if missing := [each for each in ("train", "val") if each not in folders]:
            notice(
                f"no folder or file is named {' or '.join(missing)}, so {DATA_YAML} uses "
                f"{fallback} instead; add a separate split for a fair validation"
            )
        return {"train": fallback, "val": fallback} | folders


def _classes(names: Mapping[int, str]) -> Iterable[tuple[int, str]]:
    """Return the numbers and names in order, without the background."""
    return sorted(each for each in names.items() if each[0] > 0)


def _joined(parts: Sequence[NumberedClasses]) -> dict[int, str]:
    """Merge the jobs' class names by number. Raise if one number stands for two classes."""
    names: dict[int, tuple[str, str]] = {}
    for part in parts:
        for number, name in part.used.items():
            first, source = names.setdefault(number, (name, part.source))
            if first != name:
                raise OutputError(
                    f"class {number} is {first!r} in {source} but {name!r} in {part.source}; "
                    "give `names`"
                )
    known: dict[int, str] = {}
    for each in {id(part.known): part.known for part in parts}.values():
        known |= each
    return known | {number: name for number, (name, _) in names.items()}


def _describe_classes(names: Mapping[int, str], from_zero: bool) -> str:
    classes = [f"{number - from_zero} {name}" for number, name in _classes(names)]
    more = f", and {len(classes) - _MAX_PRINTED:,} more" * (len(classes) > _MAX_PRINTED)
    whose = "YOLO's" if from_zero else "the"
    return f"{whose} classes are {', '.join(classes[:_MAX_PRINTED])}{more}"
