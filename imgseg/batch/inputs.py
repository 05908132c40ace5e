"""Turns the paths that the user gave into jobs.

Folders are searched for inputs, skipping files that imgseg wrote there earlier. Each input is then
matched with its auxiliary inputs (a ground truth, an image, a mask or markers), which are given as
one file, as a folder with the same file names, or as a pattern such as "masks/{stem}.png".
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from os.path import realpath
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, NamedTuple

from imgseg.batch.jobs import STREAM, Job
from imgseg.io.decoding import MAX_PIXELS
from imgseg.io.formats import (
    archive_formats,
    format_of,
    image_formats,
    mask_formats,
    named_as_json,
    stem_of,
)
from imgseg.runtime.errors import OptionError
from imgseg.runtime.notices import notice

if TYPE_CHECKING:
    from imgseg.annotations.files import AnnotationSummary

# A file with one of these infixes, as in photo.overlay.png, is taken to be an output of imgseg.
# Other exports count only in a run that writes them, since users name their own files
# photo.mask.png, for example.
_DERIVED = (
    "labels",
    "overlay",
    "mean",
    "depth",
    "confidence",
    "dendrogram",
    "min",
    "restored",
    "palette",
)


class Selection(NamedTuple):
    """The rules that decide which files in a folder are inputs."""

    formats: Collection[str] = ()  # If empty, every format of an image or a label map is taken.
    include: Sequence[str] = ()  # If there are any, a file must match one of these patterns.
    label_maps: bool = False  # Whether the inputs are label maps or annotations, not pictures.
    derived: Collection[str] = ()  # Further infixes that mark a file as an output, to be skipped.
    mentioned: str | None = None  # Files of this format are skipped, but with a notice.
    optional: Collection[str] = ()  # A job may lack the auxiliary inputs of these roles.
    max_pixels: int = MAX_PIXELS  # This bounds the size of the JSON files that are inspected.


def find_jobs(
    paths: Sequence[str],
    selection: Selection,
    auxiliary: Mapping[str, str],
    output_folder: str | None,
) -> list[Job]:
    """Make a job for each input. `auxiliary` gives a file, a folder or a pattern for each role.

    The search leaves out the output folder and the files that serve as auxiliary inputs.
    """
    if [*paths, *auxiliary.values()].count(STREAM) > 1:
        raise OptionError("standard input can be read only once; name the other files")
    archives = selection._replace(formats=archive_formats())
    takes_any = not selection.formats
    if takes_any:
        formats = mask_formats() if selection.label_maps else image_formats()
        selection = selection._replace(formats=formats)
    avoided = {Path(place).resolve() for place in (output_folder, *auxiliary.values()) if place}
    jobs, named = [], set(paths)
    for path in paths:
        if path != STREAM and Path(path).is_dir():
            found = _in_folder(path, selection, avoided)
            # Archives count only when alone, since beside pictures they are copies of those.
            if takes_any and not found:
                found = _in_folder(path, archives, avoided)
            kind = f".{min(selection.formats)} file" if len(selection.formats) == 1 else "image"
            jobs += found or [Job(path, "", error=f"holds no {kind} to take; see --include")]
        else:
            jobs.append(Job(path, "stdin" if path == STREAM else Path(path).name))
    if selection.label_maps:
        jobs = [each for job in jobs for each in _split_data_set(job, selection.max_pixels)]
    # Images are matched first, so that a job's image is never taken for its mask as well.
    for role in sorted(auxiliary, key=lambda role: role != "image"):
        _match_auxiliary(jobs, role, auxiliary[role], selection)
    matched = {realpath(path) for job in jobs for path in job.auxiliary.values()}
    return [
        job for job in jobs if job.name in named or not matched or realpath(job.name) not in matched
    ]


def walk(folder: str, avoided: Collection[Path]) -> Iterator[tuple[str, str | None]]:
    """Yield the relative path of every file under a folder, in sorted order, paired with None.

    Hidden names and `avoided` folders are skipped. A folder that cannot be listed is yielded last,
    paired with the cause.
    """
    failures: list[OSError] = []
    for parent, children, files in os.walk(folder, onerror=failures.append):
        children[:] = sorted(
            child
            for child in children
            if not child.startswith(".") and Path(parent, child).resolve() not in avoided
        )
        inside = Path(parent).relative_to(folder)
        yield from ((str(inside / name), None) for name in sorted(files) if name[0] != ".")
    for error in failures:
        yield os.path.relpath(error.filename, folder), f"cannot be listed: {error.strerror}"


def _in_folder(folder: str, selection: Selection, avoided: Collection[Path]) -> list[Job]:
    """Make a job for each selected file under the folder."""
    jobs: list[Job] = []
    derived: list[Job] = []
    unasked: list[str] = []
    for relative, error in walk(folder, avoided):
        name = PurePath(relative)
        job = Job(str(Path(folder, relative)), relative, error=error)
        if error:
            jobs.append(job)
        elif _is_wanted(name, selection) and _included(name, selection.include):
            (derived if _is_derived(name, selection) else jobs).append(job)
        elif format_of(name) == selection.mentioned and not _is_derived(name, selection):
            unasked.append(job.name)
    if unasked:
        patterns = ",".join(f"*.{each}" for each in (*selection.formats, selection.mentioned))
        notice(
            f"passed over {len(unasked):,} named *.{selection.mentioned}, such as {unasked[0]}; "
            f"--include '{patterns}' takes them too"
        )
    if selection.label_maps:  # If imgseg wrote label maps here, the other files are pictures.
        own = [job for job in derived if job.has_own_labels]
        jobs = jobs or [job for job in derived if named_as_json(job.name)]
        return own or _label_maps_among(jobs, selection.max_pixels)
    sources = {PurePath(job.name).with_suffix("") for job in jobs if not job.error}
    names = (PurePath(job.name) for job in derived)
    if lone := [name for name in names if name.with_suffix("").with_suffix("") not in sources]:
        notice(
            f"passed over {len(lone):,} named like imgseg's outputs, such as {lone[0]}; "
            f"--include '*{''.join(lone[0].suffixes[-2:])}' takes them"
        )
    return jobs


def _is_wanted(name: PurePath, selection: Selection) -> bool:
    return format_of(name) in selection.formats or (selection.label_maps and named_as_json(name))


def _is_derived(name: PurePath, selection: Selection) -> bool:
    """Whether the file is named like an output of imgseg, and no pattern asks for such files."""
    infix = PurePath(name.stem).suffix
    asked_for = any(f"{infix}." in pattern for pattern in selection.include)
    is_output = infix[1:] in (*_DERIVED, *selection.derived)
    return is_output and format_of(name) != "qtd" and not asked_for


def _included(name: PurePath, patterns: Sequence[str]) -> bool:
    texts = (name.name.lower(), name.as_posix().lower())
    return not patterns or any(
        fnmatchcase(text, each.lower()) for each in patterns for text in texts
    )


def _label_maps_among(jobs: list[Job], max_pixels: int) -> list[Job]:
    """Drop JSON files that hold no annotations, and pictures that annotations were drawn on."""
    summaries = {job.name: _annotations_in(job.name, max_pixels) for job in jobs}
    drawn = {name: each for name, each in summaries.items() if each and not each.is_data_set}
    pictures = {Path(name).parent / path for name, each in drawn.items() for path in each.pictures}
    stored = [job for job in jobs if not named_as_json(job.name)]
    if not stored or any(Path(job.name) in pictures for job in stored):
        # JSON that cannot be read is taken too, so that it is reported.
        taken = (job for job in jobs if job.error or named_as_json(job.name))
        return [job for job in taken if job.name in drawn or not summaries[job.name]] or [
            job for job in jobs if summaries[job.name]
        ]
    return stored


def _split_data_set(job: Job, max_pixels: int) -> list[Job]:
    """Split a job on a COCO file into one job for each of the file's pictures.

    Their names lose parts such as "..", so that no output can land outside the output folder.
    """
    summary = _annotations_in(job.name, max_pixels)
    if not summary or len(summary.pictures) < 2:
        return [job]
    paths = [[part for part in path.split("/") if part.strip(".")] for path in summary.pictures]
    if not all(paths) or any(set(part) & set(":\0") for path in paths for part in path[-1:]):
        return [replace(job, error="one of its pictures has no usable file name")]
    names = [path[-1] for path in paths]
    if len(set(names)) < len(names):
        names = ["/".join(part for part in path if ":" not in part) for path in paths]
    return [Job(job.name, name) for name in names]


def _match_auxiliary(jobs: Sequence[Job], role: str, place: str, selection: Selection) -> None:
    """Find each job's auxiliary input for this role, or record why there is not exactly one."""
    is_folder = place != STREAM and Path(place).is_dir()
    if not (place == STREAM or "{stem}" in place or Path(place).exists()):
        raise OptionError(
            f"--{role} {place} does not exist; give a file, a folder or a {{stem}} pattern"
        )
    folder = _AuxiliaryFolder(place, role, selection.max_pixels) if is_folder else None
    for job in jobs:
        stem = stem_of(job.relative)
        if folder:
            key = PurePath(job.relative).parent / stem
            wanted, matches = f"{Path(place, key)}.*", folder.matches(key, job)
        else:
            wanted = place.replace("{stem}", stem).replace("{folder}", str(Path(job.name).parent))
            matches = [wanted] if wanted == STREAM or Path(wanted).exists() else []
        if len(matches) == 1:
            job.auxiliary[role] = matches[0]
        elif not matches and role in selection.optional:
            continue
        elif job.error is None and (job.name == STREAM or Path(job.name).exists()):
            cause = f"{' and '.join(matches)} all match" if matches else f"there is no {wanted}"
            if not matches and realpath(Path(place, job.relative)) == realpath(job.name):
                cause += " but the input itself"
            job.error = f"cannot find its {role}: {cause}; check --{role}"


def _annotations_in(path: str, max_pixels: int) -> "AnnotationSummary | None":
    """Summarise the annotations in a file, or return None if it holds none."""
    if not named_as_json(path):
        return None
    # Imported late, so that commands which never read annotations do not load their readers.
    from imgseg.annotations.files import summarise_file

    return summarise_file(Path(path), max_pixels)


class _AuxiliaryFolder:
    """An index of the files in a folder of auxiliary inputs, by their stems."""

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
        """Find the files with this stem, or else the nearest COCO file in a parent folder."""
        own = {realpath(path) for path in (job.name, job.auxiliary.get("image", job.name))}
        found = [path for path in self._by_stem.get(key, ()) if realpath(path) not in own]
        found = [path for path in found if PurePath(path).stem == key.name] or found
        if len(found) > 1:
            found = self._choose(found)
        return found or next(filter(None, map(self._data_sets_in, key.parents)), [])

    def _choose(self, paths: list[str]) -> list[str]:
        """Choose among files with one stem, preferring a raster mask to annotations.

        The picture that the annotations were drawn on does not count as a mask.
        """
        summaries = {path: _annotations_in(path, self._max_pixels) for path in paths}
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
            summaries = {path: _annotations_in(path, self._max_pixels) for path in paths}
            self._data_sets[folder] = [
                path for path, each in summaries.items() if each and each.is_data_set
            ]
        return self._data_sets[folder]
