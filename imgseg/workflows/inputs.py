"""From the paths that were typed to the files to read, each with its truth or image."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from os.path import realpath
from pathlib import Path, PurePath
from typing import NamedTuple

from imgseg.io.formats import format_of, image_formats, mask_formats
from imgseg.runtime.errors import OptionError
from imgseg.runtime.notices import notice
from imgseg.workflows.jobs import STREAM, Job


class Selection(NamedTuple):
    """Which of a folder's files are inputs."""

    formats: Collection[str] = ()  # By default, all that images or label maps can have.
    include: Sequence[str] = ()
    label_maps: bool = False
    derived: Collection[str] = ()  # The middles of outputs' names, which are passed over.


def find_jobs(
    paths: Sequence[str],
    selection: Selection,
    companions: Mapping[str, str],
    output_folder: str | None,
) -> list[Job]:
    """`companions` gives, by role, a file, a folder or a pattern."""
    if [*paths, *companions.values()].count(STREAM) > 1:
        raise OptionError("standard input can be read only once; name the other files")
    if not selection.formats:
        formats = mask_formats() if selection.label_maps else image_formats()
        selection = selection._replace(formats=formats)
    avoided = {Path(place).resolve() for place in (output_folder, *companions.values()) if place}
    jobs, named = [], set(paths)
    for path in paths:
        if path != STREAM and Path(path).is_dir():
            found = _in_folder(path, selection, avoided)
            kind = f".{min(selection.formats)} file" if len(selection.formats) == 1 else "image"
            jobs += found or [Job(path, "", error=f"holds no {kind} to take; see --include")]
        else:
            jobs.append(Job(path, "stdin" if path == STREAM else Path(path).name))
    for role, place in companions.items():
        _match(jobs, role, place)
    masks = {realpath(path) for job in jobs for path in job.companions.values()}
    return [
        job for job in jobs if job.name in named or not masks or realpath(job.name) not in masks
    ]


def stem_of(relative: str) -> str:
    return PurePath(relative).stem.removesuffix(".labels")


def _in_folder(folder: str, selection: Selection, avoided: Collection[Path]) -> list[Job]:
    jobs: list[Job] = []
    derived: list[Job] = []
    for relative, error in _walk(folder, avoided):
        name = PurePath(relative)
        job = Job(str(Path(folder, relative)), relative, error=error)
        if error:
            jobs.append(job)
        elif format_of(name) in selection.formats and _included(name, selection.include):
            (derived if _is_derived(name, selection) else jobs).append(job)
    if selection.label_maps:  # Beside our own label maps, the other files are their pictures.
        return [job for job in derived if PurePath(job.name).stem.endswith(".labels")] or jobs
    sources = {PurePath(job.name).with_suffix("") for job in jobs if not job.error}
    names = (PurePath(job.name) for job in derived)
    if lone := [name for name in names if name.with_suffix("").with_suffix("") not in sources]:
        notice(
            f"passed over {len(lone):,} named like imgseg's outputs, such as {lone[0]}; "
            f"--include '*{''.join(lone[0].suffixes[-2:])}' takes them"
        )
    return jobs


def _is_derived(name: PurePath, selection: Selection) -> bool:
    middle = PurePath(name.stem).suffix
    asked_for = any(f"{middle}." in pattern for pattern in selection.include)
    return middle[1:] in selection.derived and format_of(name) != "qtd" and not asked_for


def _walk(folder: str, avoided: Collection[Path]) -> Iterator[tuple[str, str | None]]:
    """The visible files in order, and the folders that cannot be listed, each with the cause."""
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


def _included(name: PurePath, patterns: Sequence[str]) -> bool:
    texts = (name.name.lower(), name.as_posix().lower())
    return not patterns or any(
        fnmatchcase(text, each.lower()) for each in patterns for text in texts
    )


def _match(jobs: list[Job], role: str, place: str) -> None:
    is_folder = place != STREAM and Path(place).is_dir()
    if not (place == STREAM or "{stem}" in place or Path(place).exists()):
        raise OptionError(
            f"--{role} {place} does not exist; give a file, a folder or a {{stem}} pattern"
        )
    by_stem = _index(place) if is_folder else {}
    for job in jobs:
        stem = stem_of(job.relative)
        if is_folder:
            key = PurePath(job.relative).parent / stem
            wanted = f"{Path(place, key)}.*"
            matches = [
                each for each in by_stem.get(key, ()) if realpath(each) != realpath(job.name)
            ]
            matches = [each for each in matches if ".labels." not in Path(each).name] or matches
        else:
            wanted = place.replace("{stem}", stem).replace("{folder}", str(Path(job.name).parent))
            matches = [wanted] if wanted == STREAM or Path(wanted).exists() else []
        if len(matches) == 1:
            job.companions[role] = matches[0]
        elif job.error is None and (job.name == STREAM or Path(job.name).exists()):
            cause = f"{' and '.join(matches)} all match" if matches else f"there is no {wanted}"
            job.error = f"cannot find its {role}: {cause}; check --{role}"


def _index(folder: str) -> Mapping[PurePath, list[str]]:
    by_stem = defaultdict(list)
    for relative, _ in _walk(folder, ()):
        name = PurePath(relative)
        if format_of(name) in mask_formats():
            by_stem[name.parent / stem_of(relative)].append(str(Path(folder, relative)))
    return by_stem
