"""Turns the paths that the user gave into jobs.

Folders are searched for inputs, skipping files that imgseg wrote there earlier. Each input is then
matched with its auxiliary inputs (a ground truth, an image, a mask or markers), which are given as
one file, as a folder with the same file names, or as a pattern such as "masks/{stem}.png".
"""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from os.path import realpath
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, NamedTuple

from imgseg.batch.jobs import STREAM, Job, ListedPicture
from imgseg.io.decoding import MAX_PIXELS
from imgseg.io.formats import (
    FORMATS,
    archive_formats,
    format_of,
    image_formats,
    mask_formats,
    named_as_annotations,
    named_as_json,
    stem_of,
)
from imgseg.io.rasters import is_zarr
from imgseg.runtime.errors import OptionError
from imgseg.runtime.notices import notice

if TYPE_CHECKING:
    from imgseg.annotations.model import AnnotationSummary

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
_MASK_INFIX = ".mask"


class Selection(NamedTuple):
    """The rules that decide which files in a folder are inputs."""

    formats: Collection[str] = ()  # If empty, every format of an image or a label map is taken.
    include: Sequence[str] = ()  # If there are any, a file must match one of these patterns.
    label_maps: bool = False  # Whether the inputs are label maps or annotations, not pictures.
    derived: Collection[str] = ()  # Further infixes that mark a file as an output, to be skipped.
    # A notice counts the files of these formats that are left out, and ends with this advice.
    advice: Mapping[str, str] = {}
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
        if selection.label_maps and (data_set := data_set_in(path)):
            jobs.append(Job(data_set, Path(data_set).name))
        elif path != STREAM and Path(path).is_dir() and not is_zarr(path):
            found = _in_folder(path, selection, avoided)
            # Archive formats such as .qtd are taken only if the folder holds no other pictures,
            # since they are usually copies of those.
            if takes_any and not found:
                found = _in_folder(path, archives, avoided)
            kind = f".{min(selection.formats)} file" if len(selection.formats) == 1 else "image"
            jobs += found or [
                Job(path, "", error=f"holds no {kind}; choose other files with --include")
            ]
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


def data_set_in(folder: str) -> str | None:
    """Return the path of the `data.yaml` that describes this folder as a YOLO data set, if any."""
    path = Path(folder, "data.yaml")
    return str(path) if folder != STREAM and path.is_file() else None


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
    """Make a job for each file under the folder that `selection` accepts as an input."""
    jobs: list[Job] = []
    derived: list[Job] = []
    left_out: Counter[str] = Counter()
    for relative, error in walk(folder, avoided):
        name = PurePath(relative)
        job = Job(str(Path(folder, relative)), relative, error=error)
        if error:
            jobs.append(job)
        elif _is_wanted(Path(job.name), selection) and _included(name, selection.include):
            (derived if _is_derived(name, selection) else jobs).append(job)
        elif not _is_derived(name, selection):
            left_out[format_of(name)] += 1
    for file_format, advice in selection.advice.items():
        if count := left_out[file_format]:
            files = f"{count:,} {FORMATS[file_format].title} file{'s' * (count != 1)}"
            notice(f"left out {files} in {folder}. {advice}")
    if selection.label_maps:
        return _label_inputs(jobs, derived, selection.max_pixels)
    _notice_orphans(jobs, derived)
    return jobs


def _notice_orphans(inputs: Sequence[Job], derived: Sequence[Job]) -> None:
    """Point out files that are named like outputs, but have no input and so may be the user's."""
    stems = {PurePath(job.name).with_suffix("") for job in inputs if not job.error}
    names = (PurePath(job.name) for job in derived)
    if orphans := [name for name in names if name.with_suffix("").with_suffix("") not in stems]:
        files = f"{len(orphans):,} file{'s' * (len(orphans) != 1)}"
        notice(
            f"left out {files} named like imgseg's outputs, such as {orphans[0]}. "
            f"To take such files, add --include '*{''.join(orphans[0].suffixes[-2:])}'"
        )


def _label_inputs(jobs: list[Job], derived: list[Job], max_pixels: int) -> list[Job]:
    """Choose a folder's label maps or annotations. Those in `derived` are named like outputs."""
    if own := [job for job in derived if job.has_own_labels]:
        return own  # Where imgseg has written label maps, the other files are pictures.
    annotations = [job for job in derived if named_as_annotations(job.name)]
    # Another tool's file may be named like an export, as _annotations.coco.json is.
    summaries = ((job, _annotations_in(job.name, max_pixels)) for job in annotations)
    foreign = [job for job, each in summaries if each and not each.from_imgseg]
    return _label_maps_among(jobs + foreign or annotations, max_pixels)


def _is_wanted(path: Path, selection: Selection) -> bool:
    return format_of(path) in selection.formats or (selection.label_maps and _is_annotations(path))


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
    """Choose between the label maps and the annotations in a folder.

    Annotations are taken if they are alone, or if the other files are the pictures that they were
    drawn on. Data sets are taken only if there are no annotations of single pictures.
    """
    summaries = {job.name: _annotations_in(job.name, max_pixels) for job in jobs}
    found = {name: each for name, each in summaries.items() if each}
    single = _without_copies({name: each for name, each in found.items() if not each.is_data_set})
    rasters = [job for job in jobs if not named_as_annotations(job.name)]
    # These are the pictures that the annotations were drawn on. imgseg's own COCO and YOLO files
    # are no evidence of that, since they may name the label maps that they were traced from.
    pictures = {
        Path(name).parent / path
        for name, each in (found.items() if rasters else ())
        if not (each.from_imgseg and (each.is_data_set or not named_as_json(name)))
        for path in each.pictures
        if not each.is_data_set or format_of(PurePath(path)) == "jpg"
    }
    if rasters and not any(Path(job.name) in pictures for job in rasters):
        return rasters
    # A file that cannot be read is taken too, so that it is reported.
    taken = (job for job in jobs if job.error or named_as_annotations(job.name))
    return [job for job in taken if job.name in single or job.name not in found] or [
        job for job in jobs if job.name in found
    ]


def _without_copies(summaries: Mapping[str, "AnnotationSummary"]) -> dict[str, "AnnotationSummary"]:
    """Drop each of imgseg's exports that has the stem of other annotations beside it."""
    stems, kept = set(), {}
    for name, each in sorted(summaries.items(), key=lambda item: item[1].from_imgseg):
        stem = PurePath(name).parent, stem_of(name)
        if not (each.from_imgseg and stem in stems):
            stems.add(stem)
            kept[name] = each
    return kept


def _split_data_set(job: Job, max_pixels: int) -> list[Job]:
    """Split a job on a COCO file or a YOLO data set into one job for each of its pictures."""
    summary = _annotations_in(job.name, max_pixels)
    if not (summary and summary.is_data_set and summary.pictures):
        return [job]
    paths, splits = list(map(_safe_parts, summary.pictures)), summary.splits
    if not all(paths):
        return [replace(job, error="one of its pictures has no usable file name")]
    for text in summary.notices:
        notice(f"{job.name}: {text}")
    alone = len(paths) == 1 and named_as_json(job.name)
    listed = [
        ListedPicture(at, path, "/".join(parts), splits[at] if splits else None, alone)
        for at, (path, parts) in enumerate(zip(summary.pictures, paths, strict=True))
    ]
    if alone:
        return [replace(job, listed=listed[0])]
    # Outputs are named after the pictures. Their folders are kept where the names alone may clash.
    names = [parts[-1] for parts in paths]
    if splits or len(set(names)) < len(names):
        names = [
            "/".join(each for each in parts if not splits or each != "images") for parts in paths
        ]
    return [Job(job.name, name, listed=each) for name, each in zip(names, listed, strict=True)]


def _safe_parts(path: str) -> list[str]:
    """Split a picture's path, without any part such as ".." or "C:" that could leave a folder."""
    parts = [part for part in path.split("/") if part.strip(".") and not part.endswith(":")]
    if os.name == "nt":  # Windows allows no colon in a name.
        parts = [part.replace(":", "_") for part in parts]
    return [] if "\0" in path else parts


def _match_auxiliary(jobs: Sequence[Job], role: str, place: str, selection: Selection) -> None:
    """Find each job's file for a role such as "truth", in the file, folder or pattern `place`.

    The path goes in `job.auxiliary`. If several files match, or a required one is missing, the
    cause goes in `job.error`.
    """
    is_folder = place != STREAM and Path(place).is_dir() and not is_zarr(place)
    if not (place == STREAM or "{stem}" in place or Path(place).exists()):
        raise OptionError(
            f"--{role} {place} does not exist; give a file, a folder or a {{stem}} pattern"
        )
    if role != "image" and (data_set := data_set_in(place)):
        place, is_folder = data_set, False
    folder = _AuxiliaryFolder(place, role, selection.max_pixels) if is_folder else None
    for job in jobs:
        stem = stem_of(job.relative)
        is_own_folder = realpath(Path(place, job.relative)) == realpath(job.name)
        if folder:
            key = PurePath(job.relative).parent / stem
            keys = [key]
            if job.listed:  # `place` may correspond to any folder in the picture's path.
                *parents, name = job.listed.safe_path.split("/")
                keys[:0] = [
                    PurePath(*parents[at:], stem_of(name)) for at in range(len(parents) + 1)
                ]
            # The mask of photo.jpg may be named photo.mask.png. Within one folder, that pair is
            # matched in one direction only, or each file would be the other's ground truth.
            if key.suffix != _MASK_INFIX and role != "image":
                keys.append(key.parent / f"{stem}{_MASK_INFIX}")
            elif key.suffix == _MASK_INFIX and selection.label_maps:
                keys += [key.with_suffix("")] * (role == "image" or not is_own_folder)
            wanted, matches = f"{Path(place, keys[0])}.*", folder.matches(keys, job)
        else:
            wanted = place.replace("{stem}", stem).replace("{folder}", str(Path(job.name).parent))
            matches = [wanted] if wanted == STREAM or Path(wanted).exists() else []
        if len(matches) == 1:
            job.auxiliary[role] = matches[0]
        elif not matches and role in selection.optional:
            continue
        elif job.error is None and (job.name == STREAM or Path(job.name).exists()):
            cause = f"{' and '.join(matches)} match equally" if matches else f"there is no {wanted}"
            if not matches and is_own_folder:
                cause += " other than the input itself"
            job.error = f"cannot find its {role}: {cause}; check --{role}"


def _is_annotations(path: Path) -> bool:
    """Whether a file in a folder may hold annotations."""
    if not named_as_annotations(path):
        return False
    from imgseg.annotations.files import is_annotation_file

    return is_annotation_file(path)


def _annotations_in(path: str, max_pixels: int) -> "AnnotationSummary | None":
    """Summarise the annotations in a file, or return None if it holds none."""
    if not named_as_annotations(path):
        return None
    # Imported late, so that commands which never read annotations do not load their readers.
    from imgseg.annotations.files import summarise_file

    return summarise_file(Path(path), max_pixels)


class _AuxiliaryFolder:
    """An index of a folder of truths, images, masks or markers, by path without extension."""

    def __init__(self, place: str, role: str, max_pixels: int) -> None:
        self._role, self._max_pixels, self._warned = role, max_pixels, False
        self._by_stem: Mapping[PurePath, list[str]] = defaultdict(list)
        self._json_by_folder: Mapping[PurePath, list[str]] = defaultdict(list)
        self._data_sets: dict[PurePath, list[str]] = {}
        for relative, _ in walk(place, ()):
            name, path = PurePath(relative), str(Path(place, relative))
            is_annotations = role != "image" and _is_annotations(Path(path))
            if is_annotations and named_as_json(name):
                self._json_by_folder[name.parent].append(path)
            if is_annotations or format_of(name) in mask_formats():
                self._by_stem[name.parent / stem_of(name)].append(path)

    def matches(self, keys: Sequence[PurePath], job: Job) -> list[str]:
        """Return the files that may go with a job. `keys` are relative paths without extensions.

        The first key that has any files decides. If none has, the result is the COCO files in the
        nearest enclosing folder that holds one.
        """
        own = {realpath(path) for path in (job.name, job.auxiliary.get("image", job.name))}
        for key in keys:
            found = [path for path in self._by_stem.get(key, ()) if realpath(path) not in own]
            found = [path for path in found if PurePath(path).stem == key.name] or found
            if found:
                return found if len(found) == 1 else self._choose(found)
        return next(filter(None, map(self._data_sets_in, keys[-1].parents)), [])

    def _choose(self, paths: list[str]) -> list[str]:
        """Choose among files with one stem, preferring a raster mask to annotations.

        The picture that the annotations were drawn on does not count as a mask.
        """
        summaries = {path: _annotations_in(path, self._max_pixels) for path in paths}
        annotations = list(
            _without_copies({path: each for path, each in summaries.items() if each})
        )
        pictures = {name for each in summaries.values() if each for name in each.pictures}
        masks = [
            path
            for path in paths
            if not named_as_annotations(path) and PurePath(path).name not in pictures
            if not (annotations and format_of(PurePath(path)) == "jpg")
        ]
        if masks and annotations and not self._warned and ".labels." not in masks[0]:
            self._warned = True
            pattern = Path(annotations[0]).with_stem("{stem}")
            notice(
                f"the {self._role} is {masks[0]}; to use the annotations instead, give '{pattern}'"
            )
        return masks or annotations or [path for path in paths if named_as_annotations(path)]

    def _data_sets_in(self, folder: PurePath) -> list[str]:
        if folder not in self._data_sets:
            paths = self._json_by_folder.get(folder, ())
            summaries = {path: _annotations_in(path, self._max_pixels) for path in paths}
            self._data_sets[folder] = [
                path for path, each in summaries.items() if each and each.is_data_set
            ]
        return self._data_sets[folder]
