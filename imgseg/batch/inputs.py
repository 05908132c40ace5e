"""From the paths that were typed to the files to read, each with its truth or image."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from os.path import realpath
from pathlib import Path, PurePath
from typing import NamedTuple

from imgseg.annotations.recognition import named_as_json
from imgseg.batch.companions import annotations_in, match_companions
from imgseg.batch.jobs import STREAM, Job
from imgseg.batch.walking import walk
from imgseg.io.formats import archive_formats, format_of, image_formats, mask_formats
from imgseg.runtime.defaults import MAX_PIXELS
from imgseg.runtime.errors import OptionError
from imgseg.runtime.notices import notice

# The middles of the names that imgseg derives, as in photo.overlay.png.
# Users have their own files called photo.mask.png, so later exports count only in a run that
# writes them.
_DERIVED = ("labels", "overlay", "mean", "depth", "dendrogram", "min", "restored", "palette")


class Selection(NamedTuple):
    """Which of a folder's files are inputs."""

    formats: Collection[str] = ()  # By default, all that images or label maps can have.
    include: Sequence[str] = ()
    label_maps: bool = False
    derived: Collection[str] = ()  # More middles of outputs' names, which are passed over.
    mentioned: str | None = None  # A format that is not taken unasked, but gets a notice.
    max_pixels: int = MAX_PIXELS  # Which also bounds the JSON that is looked into.


def find_jobs(
    paths: Sequence[str],
    selection: Selection,
    companions: Mapping[str, str],
    output_folder: str | None,
) -> list[Job]:
    """`companions` gives, by role, a file, a folder or a pattern."""
    if [*paths, *companions.values()].count(STREAM) > 1:
        raise OptionError("standard input can be read only once; name the other files")
    archives = selection._replace(formats=archive_formats())
    takes_any = not selection.formats
    if takes_any:
        formats = mask_formats() if selection.label_maps else image_formats()
        selection = selection._replace(formats=formats)
    avoided = {Path(place).resolve() for place in (output_folder, *companions.values()) if place}
    jobs, named = [], set(paths)
    for path in paths:
        if path != STREAM and Path(path).is_dir():
            found = _in_folder(path, selection, avoided)
            if takes_any and not found:  # Beside other pictures, they would be copies of those.
                found = _in_folder(path, archives, avoided)
            kind = f".{min(selection.formats)} file" if len(selection.formats) == 1 else "image"
            jobs += found or [Job(path, "", error=f"holds no {kind} to take; see --include")]
        else:
            jobs.append(Job(path, "stdin" if path == STREAM else Path(path).name))
    if selection.label_maps:
        jobs = [each for job in jobs for each in _each_picture(job, selection.max_pixels)]
    for role in sorted(
        companions, key=lambda role: role != "image"
    ):  # An image is no other's mask.
        match_companions(jobs, role, companions[role], selection.max_pixels)
    masks = {realpath(path) for job in jobs for path in job.companions.values()}
    return [
        job for job in jobs if job.name in named or not masks or realpath(job.name) not in masks
    ]


def _in_folder(folder: str, selection: Selection, avoided: Collection[Path]) -> list[Job]:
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
    if selection.label_maps:  # Beside our own label maps, the other files are their pictures.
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
    middle = PurePath(name.stem).suffix
    asked_for = any(f"{middle}." in pattern for pattern in selection.include)
    is_output = middle[1:] in (*_DERIVED, *selection.derived)
    return is_output and format_of(name) != "qtd" and not asked_for


def _included(name: PurePath, patterns: Sequence[str]) -> bool:
    texts = (name.name.lower(), name.as_posix().lower())
    return not patterns or any(
        fnmatchcase(text, each.lower()) for each in patterns for text in texts
    )


def _label_maps_among(jobs: list[Job], max_pixels: int) -> list[Job]:
    """Less the JSON that is no label map, and the pictures that annotations were drawn on."""
    summaries = {job.name: annotations_in(job.name, max_pixels) for job in jobs}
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


def _each_picture(job: Job, max_pixels: int) -> list[Job]:
    """A COCO file is a label map for each of its pictures. No name in it leads out of a folder."""
    summary = annotations_in(job.name, max_pixels)
    if not summary or len(summary.pictures) < 2:
        return [job]
    paths = [[part for part in path.split("/") if part.strip(".")] for path in summary.pictures]
    if not all(paths) or any(set(part) & set(":\0") for path in paths for part in path[-1:]):
        return [replace(job, error="one of its pictures has no usable file name")]
    names = [path[-1] for path in paths]
    if len(set(names)) < len(names):
        names = ["/".join(part for part in path if ":" not in part) for path in paths]
    return [Job(job.name, name) for name in names]
