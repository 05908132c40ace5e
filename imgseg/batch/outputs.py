"""Names each job's outputs, and checks before any work is done that no data will be lost.

An output may replace neither a file that the run reads nor another of its outputs. A name that
imgseg derives replaces an existing file in an input's folder only with --force.
"""

import os
import tempfile
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath
from typing import NamedTuple

from imgseg.batch.jobs import STREAM, Job, Target
from imgseg.batch.text import either
from imgseg.io.formats import format_of, stem_of
from imgseg.io.rasters import is_zarr
from imgseg.runtime.errors import OptionError

TRACING = "To trace a picture into vector shapes, use a tool such as VTracer or Potrace"


class OutputKind(NamedTuple):
    """A kind of output file, such as an overlay, and the rules for naming it."""

    name: str
    formats: Sequence[str]  # The first is the default.
    infix: str  # This goes between the stem and the extension, as ".overlay" does.
    follows_data: bool = False  # Whether it is a TIFF if the input is, or if PNG cannot hold it.
    # This gives another default format for some inputs, and None for the rest.
    format_for: Callable[[Job], str | None] = lambda job: None
    # If set, this gives a job's path under the output folder, or None if it has no such output.
    layout: Callable[[Job, str], str | None] | None = None
    # For unsupported formats that users are likely to ask for, this says what to do instead.
    advice: Mapping[str, str] = {}

    def refusal(self, file_format: str, choices: str) -> str:
        """Say that this kind has no such format, and what the user can do about it."""
        advice = f". {self.advice[file_format]}" if file_format in self.advice else ""
        return f"cannot save the {self.name} as .{file_format}; use {choices}{advice}"


@dataclass(frozen=True)
class Destination:
    """Where the user wants the outputs: in one file, under a folder, or beside the inputs."""

    file: str | None = None
    folder: str | None = None
    file_format: str | None = None
    force: bool = False
    skip_existing: bool = False
    in_place: bool = False
    from_label_maps: bool = False  # If so, the overlay of a.labels.png is named a.overlay.png.

    def __post_init__(self) -> None:
        places = {"-o": self.file is not None, "-d": self.folder is not None}
        given = [flag for flag, used in (places | {"--in-place": self.in_place}).items() if used]
        if len(given) > 1:
            raise OptionError(f"give only one of {given[0]} and {given[1]}")
        if self.skip_existing and self.in_place:
            raise OptionError("--skip-existing would skip every file under --in-place; drop one")
        if self.file not in (None, STREAM) and _names_a_folder(self.file):
            raise OptionError(f"-o takes a file, and {self.file} is a folder; use -d {self.file}")


def _names_a_folder(path: str) -> bool:
    return (path.endswith(("/", os.sep)) or Path(path).is_dir()) and not is_zarr(path)


def explain_stray_output(inputs: Sequence[str], jobs: list[Job]) -> None:
    """Suggest -o or -d in the error for a missing last input, which may be meant as the output.

    Many tools take their output as a last argument, as in `convert in.png out.png`. The other jobs
    are still done, as after any missing input, so the message says where their outputs go.
    """
    last = inputs[-1]
    if len(jobs) < 2 or jobs[-1].name != last or last == STREAM or os.path.lexists(last):
        return
    first, flag = jobs[0], "-o" if PurePath(last).suffix else "-d"
    if first.targets and (flag == "-d" or len(jobs) == 2):
        cause = f"no such file or directory; to write the output there, use {flag} {last}"
        if first.error is None and os.path.lexists(first.name):
            cause += f". Without {flag}, {first.title} is written to {next(_paths(first))}"
        jobs[-1].error = cause


def assign_targets(
    jobs: list[Job],
    kinds: Sequence[OutputKind],
    destination: Destination,
    also_read: Iterable[str] = (),
) -> list[Job]:
    """Name the outputs of every job, and return the jobs that are not to be skipped.

    `also_read` lists further files that the run reads, which no output may replace.
    """
    _check_formats(kinds, destination)
    if destination.file is not None and (len(jobs) != 1 or len(kinds) != 1):
        raise OptionError(
            f"-o writes one file, and this run makes {len(jobs) * len(kinds)}; use -d"
        )
    for job in jobs:
        if job.relative:
            targets = ((kind.name, _target(job, kind, destination)) for kind in kinds)
            job.targets = {name: target for name, target in targets if target}
    _check_distinct(jobs)
    if not destination.in_place:
        _check_not_read((path for job in jobs for path in _paths(job)), jobs, also_read)
    if destination.skip_existing:
        jobs = [job for job in jobs if not _is_done(job)]
    elif not (destination.force or destination.in_place or destination.file):
        _protect_input_folders(jobs)
    return jobs


def _check_not_read(outputs: Iterable[str], jobs: list[Job], also_read: Iterable[str] = ()) -> None:
    sources = [path for job in jobs for path in (job.name, *job.auxiliary.values())]
    read = {_file_id(path) for path in {*sources, *also_read}} - {None}
    for path in outputs:
        if _file_id(path) in read:
            raise OptionError(f"{path} is read by this run and would be replaced; write elsewhere")


def check_shared_outputs(
    outputs: Collection[str], jobs: list[Job], also_read: Iterable[str] = ()
) -> None:
    """Raise if a file that covers the whole run would replace an input or another output."""
    if not outputs:
        return
    _check_not_read(outputs, jobs, also_read)
    taken = {os.path.realpath(path) for job in jobs for path in _paths(job) if path != STREAM}
    for path in (path for path in outputs if path != STREAM):
        if os.path.realpath(path) in taken:
            raise OptionError(f"this run would write {path} twice; choose another name")
        taken.add(os.path.realpath(path))


def named_target(
    path: str, kind: OutputKind, fallback: str | None = None, or_else: str = ""
) -> Target:
    """Make a target of a path that the user gave, in the format of its extension or `fallback`.

    `or_else` adds a second remedy to the error for a path without an extension.
    """
    extension = "" if path == STREAM else format_of(PurePath(path))
    is_device = path == STREAM or (Path(path).exists() and not Path(path).is_file())
    file_format = extension or fallback or (kind.formats[0] if is_device else "")
    allowed = either([f".{each}" for each in kind.formats])
    if not file_format:
        raise OptionError(f"{path} has no extension; use {allowed}{or_else}")
    if fallback not in (None, file_format):
        raise OptionError(f"{path} disagrees with --format; use .{fallback}, or drop --format")
    if file_format not in kind.formats:
        raise OptionError(f"{path}: {kind.refusal(file_format, allowed)}")
    return Target(path, file_format)


def _check_formats(kinds: Sequence[OutputKind], destination: Destination) -> None:
    wanted = destination.file_format
    if not kinds and (destination.file or destination.folder or wanted):
        raise OptionError("nothing is exported, so -o, -d and --format have no effect")
    # A kind that lacks the format keeps its default. JPEG is refused unless it suits every kind,
    # since the user might otherwise expect labels in it.
    unsuited = [kind for kind in kinds if wanted and wanted not in kind.formats]
    if wanted and unsuited and (len(unsuited) == len(kinds) or wanted == "jpg"):
        raise OptionError(unsuited[0].refusal(wanted, f"--format {either(unsuited[0].formats)}"))


def _target(job: Job, kind: OutputKind, destination: Destination) -> Target | None:
    if kind.layout:
        if destination.folder is None:
            raise OptionError(f"{kind.name} writes a whole folder; name it with -d")
        laid_out = kind.layout(job, destination.folder)
        return Target(laid_out, format_of(PurePath(laid_out))) if laid_out else None
    if not destination.in_place and (default := kind.format_for(job)):
        kind = kind._replace(formats=list(dict.fromkeys([default, *kind.formats])))
    if destination.file is not None:
        or_else = ", or give a folder with -d"
        return named_target(destination.file, kind, destination.file_format, or_else)
    if job.name == STREAM and destination.folder is None:
        raise OptionError("the output of standard input needs a place; give -o or -d")
    if destination.in_place:
        return Target(job.name, kind.formats[0])
    chosen = destination.file_format if destination.file_format in kind.formats else None
    natural = "tif" if kind.follows_data and job.input_format == "tif" else kind.formats[0]
    file_format = chosen or natural
    if destination.folder is not None:
        place = Path(destination.folder, job.relative)
    else:  # The pictures of a data set have their outputs beside its file, under their own names.
        place = Path(job.name) if job.title == job.name else Path(job.name).parent / job.relative
    stem = stem_of(place) if destination.from_label_maps else place.stem
    path = place.parent / f"{stem}{kind.infix}.{file_format}"
    return Target(str(path), file_format, kind.follows_data and not chosen and natural == "png")


def _paths(job: Job) -> Iterator[str]:
    """Yield every path that the job might write."""
    for target in job.targets.values():
        yield target.path
        if target.may_be_tiff:
            yield target.as_tiff().path


def _check_distinct(jobs: list[Job]) -> None:
    """Raise if two jobs would write one file, even through a link or a change of letter case."""
    writers: dict[str, Job] = {}
    spellings: dict[str, str] = {}
    ignores_case = cache(_ignores_case)
    for job in jobs:
        for path in _paths(job):
            real = os.path.realpath(path)
            alike = spellings.setdefault(unicodedata.normalize("NFC", real).casefold(), real)
            same = alike if alike != real and ignores_case(Path(real).parent) else real
            if (other := writers.setdefault(same, job)) is not job:
                raise OptionError(
                    f"{other.title} and {job.title} would both write {path}; rename one"
                )


def _ignores_case(folder: Path) -> bool:
    """Test with a temporary file whether the folder ignores case, since that varies by disk."""
    existing = next(each for each in (folder, *folder.parents) if each.is_dir())
    try:
        with tempfile.NamedTemporaryFile(prefix=".imgseg-", suffix=".tmp", dir=existing) as probe:
            return (existing / Path(probe.name).name.upper()).exists()
    except OSError:  # Then the outputs cannot be written either, and each will say so.
        return False


def _is_done(job: Job) -> bool:
    return bool(job.targets) and all(
        Path(target.path).is_file() or Path(target.as_tiff().path).is_file() or is_zarr(target.path)
        for target in job.targets.values()
    )


def _protect_input_folders(jobs: list[Job]) -> None:
    """Fail the jobs whose outputs would replace a file in a folder that holds inputs."""
    folders = {Path(name).parent.resolve() for name in {job.name for job in jobs} - {STREAM}}
    for job in jobs:
        for path in map(Path, _paths(job)):
            if job.error is None and path.exists() and path.parent.resolve() in folders:
                job.error = f"{path} exists; replace it with --force, or write elsewhere with -d"


def _file_id(path: str) -> tuple[int, int] | None:
    """Identify a file by its device and inode, which are the same under all its names."""
    if path == STREAM or not (Path(path).is_file() or is_zarr(path)):
        return None
    status = Path(path).stat()
    return status.st_dev, status.st_ino
