"""One run of `paint`: its pictures and their cutouts, the class names, and the paths of files."""

import itertools
import json
import shlex
import threading
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

import numpy as np
import yaml

from imgseg.annotations.class_map import read_class_map
from imgseg.annotations.model import normalise_name
from imgseg.batch.encoders import ExportContext
from imgseg.batch.exports import EXPORTS, Exporter
from imgseg.batch.inputs import Selection, find_jobs
from imgseg.batch.jobs import STREAM, Job
from imgseg.batch.outputs import Destination, OutputKind, assign_targets
from imgseg.batch.training import check_writable
from imgseg.core.image import Image
from imgseg.features.value_range import stretched_pixels
from imgseg.io.colour import white_level
from imgseg.io.files import write_files
from imgseg.io.read import read_image
from imgseg.painting.marks import MAX_NUMBER, MarkEditor, Marks
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, OptionError
from imgseg.runtime.threads import cached
from imgseg.segmentation.cutout.foreground import ObjectFinder
from imgseg.segmentation.cutout.matting import check_background, make_matte
from imgseg.segmentation.pipeline import Pipeline, Scoring

MODES = ("cutout", "classes")
_MARK_FOLDERS = ("hints", "scribbles")  # The folder that holds each mode's marks.
_OPEN_PICTURES = 3  # This many pictures stay decoded, so that going back is quick.
_MAX_NAME_LENGTH = 100


class DecodedPicture:
    """A picture in memory, from which objects are cut by the same calls as in `imgseg cutout`."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self._latest: tuple[Marks, Array] | None = None  # The last marks, and their opacities.
        self._lock = threading.Lock()

    @cached
    def shown(self) -> Array:
        """The picture as 8-bit RGB or RGBA, stretched as in an overlay."""
        return stretched_pixels(self.image)

    @cached
    def _finder(self) -> ObjectFinder:
        return ObjectFinder(self.image)

    def preview_cutout(self, marks: Marks, step: int) -> Array:
        """Preview the object as uint8 opacities, with the picture's sides divided by `step`."""
        return _unless_empty(self._finder.preview(marks.hints(), step))

    def cutout_opacities(self, marks: Marks) -> Array:
        """Return the H×W opacities, out of 255, that the saved file would have."""
        with self._lock:
            if self._latest is None or self._latest[0] is not marks:
                hints = marks.hints()
                mask = _unless_empty(self._finder.mask(hints))
                alpha = make_matte(self.image, mask, hints, crop=False).samples[..., -1]
                scaled = alpha * np.float32(255 / white_level(alpha.dtype))
                self._latest = marks, np.rint(scaled).astype(np.uint8)
            return self._latest[1]

    def save_cutout(self, marks: Marks, job: Job, crop: bool, background: str | None) -> str:
        """Write the job's cutout, and return its path."""
        check_background(background)
        image, hints = self.image, marks.hints()
        labels = _unless_empty(self._finder.mask(hints)).view(np.uint8)
        pipeline = Pipeline(image, Scoring())
        context = ExportContext(job, labels, image.metadata, pipeline, hints=hints)
        exporter = Exporter({"crop": crop, "background": background}, {})
        [(target, content)] = exporter.export({}, context).files.items()
        write_files({job.locate(target.path): content})
        return target.path


def _unless_empty(mask: Array) -> Array:
    if not mask.any():
        raise InputError("nothing stands out yet; drag a box around the object, or click on it")
    return mask


class PaintedPicture:
    """One input picture, with its marks for each mode. It is decoded when it is first needed."""

    def __init__(self, job: Job) -> None:
        self.job = job
        hints, scribbles = (Path(job.targets.pop(name).path) for name in _MARK_FOLDERS)
        self.editors = {
            "cutout": MarkEditor(hints, hints.with_suffix(".json")),
            "classes": MarkEditor(scribbles),
        }
        self._decoded: DecodedPicture | None = None
        self._lock = threading.Lock()

    @property
    def decoded(self) -> DecodedPicture:
        with self._lock:
            self._decoded = self._decoded or DecodedPicture(read_image(self.job.source()))
            return self._decoded

    @property
    def image(self) -> Image:
        return self.decoded.image

    def marks(self, mode: str) -> Marks:
        return self.editors[mode].marks(self.image)

    def release(self) -> None:
        """Free the picture's memory. Its undo history is kept."""
        self._decoded = None
        for editor in self.editors.values():
            editor.release()


class Workspace:
    """The pictures that were given, and the folder in which everything about them is written."""

    def __init__(self, inputs: Sequence[str], folder: str, names_file: str | None = None) -> None:
        self._inputs, self.folder = inputs, Path(folder)
        self.model_path = self.folder / "model.npz"
        self._names_path, self._place_path = self.folder / "names.yaml", self.folder / "place.json"
        check_writable(str(self.model_path))
        self.pictures = [PaintedPicture(job) for job in _plan_jobs(inputs, folder)]
        self.names = self._first_names(names_file)
        self._open: list[PaintedPicture] = []
        self._lock = threading.Lock()

    def open(self, index: int) -> PaintedPicture:
        """Return a picture, and release the least recently used one if too many are open."""
        picture = self.pictures[index]
        with self._lock:
            self._open = [*(each for each in self._open if each is not picture), picture]
            if len(self._open) > _OPEN_PICTURES:
                self._open.pop(0).release()
        return picture

    def rename(self, names: Mapping[int, str]) -> None:
        """Name or add some classes, and write all the names in a file that --names reads."""
        with self._lock:
            joined = self.names | {n: normalise_name(name).strip() for n, name in names.items()}
            _check_names(joined)
            # This is the layout of YOLO's data.yaml, which counts from 0 and can hold any text.
            listed = {"names": {number - 1: name for number, name in joined.items()}}
            write_files({self._names_path: yaml.safe_dump(listed, allow_unicode=True).encode()})
            self.names = dict(sorted(joined.items()))

    def include_classes(self, numbers: Iterable[int]) -> None:
        """Make sure that these classes, which a scribble file has, are listed in the names file."""
        unnamed = {number: f"class {number}" for number in numbers if number not in self.names}
        if unnamed or not self._names_path.exists():
            self.rename(unnamed)

    def remember_place(self, index: int, mode: str) -> None:
        """Record where the user is working, so that the next run opens there."""
        place = {"picture": self.pictures[index].job.relative, "mode": mode}
        write_files({self._place_path: json.dumps(place).encode()})

    def last_place(self) -> tuple[int, str]:
        """Return the picture and the mode that were last worked in, or else the first ones."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            place = json.loads(self._place_path.read_bytes())
            index = [each.job.relative for each in self.pictures].index(place["picture"])
            return index, MODES[MODES.index(place["mode"])]
        return 0, MODES[0]

    def segment_command(self) -> str:
        """Return the command that applies the saved model to all the pictures."""
        options = "--model", self.model_path, "--export", "labels,overlay", "-d", self.folder
        return shlex.join(map(str, ("imgseg", "segment", *self._inputs, *options)))

    def _first_names(self, names_file: str | None) -> dict[int, str]:
        """Return the class names to start with: those of an earlier run, and those in `names_file`.

        The earlier classes keep their numbers, because the saved strokes are painted in them.
        """
        names = {}
        if self._names_path.exists():
            names = {n: name for name, n in read_class_map(self._names_path).numbers.items()}
        given = read_class_map(names_file).numbers if names_file else {}
        # 0 means "not marked" in a scribble file, so a background class takes the next free number.
        for name, number in sorted(given.items(), key=lambda item: item[1] == 0):
            if name not in names.values():
                free = (n for n in itertools.chain([number], itertools.count(1)) if n not in names)
                names[next(filter(None, free))] = name
        _check_names(names)
        return dict(sorted(names.items())) or {1: "class 1", 2: "class 2"}


def _check_names(names: Mapping[int, str]) -> None:
    if not all(1 <= number <= MAX_NUMBER for number in names):
        raise InputError(f"classes that are painted must have numbers from 1 to {MAX_NUMBER}")
    if not all(0 < len(name) <= _MAX_NAME_LENGTH for name in names.values()):
        raise InputError(f"a class needs a name of 1 to {_MAX_NAME_LENGTH} characters")
    if {"Cc", "Cs"} & set(map(unicodedata.category, "".join(names.values()))):
        raise InputError("a class's name holds a control character; remove it")
    if len(set(names.values())) < len(names):
        raise InputError("two classes have the same name; choose another")


def _plan_jobs(inputs: Sequence[str], folder: str) -> list[Job]:
    """Find the pictures and name their files, none of which may replace an input or each other."""
    if STREAM in inputs:
        raise OptionError("paint cannot read standard input; name the pictures or their folder")
    own = {Path(folder, name).resolve() for name in _MARK_FOLDERS}
    jobs = [
        job
        for job in find_jobs(inputs, Selection(derived=("cutout", "mask")), {}, folder)
        if job.name in inputs or own.isdisjoint(Path(job.name).resolve().parents)
    ]
    for job in jobs:
        if job.error or not Path(job.name).exists():
            raise InputError(f"{job.name}: {job.error or 'no such file or directory'}")
    if not jobs:
        raise InputError(f"the pictures lie where {folder} keeps its marks; choose another with -d")
    kinds = [EXPORTS["cutout"].kind, *map(_marks_kind, _MARK_FOLDERS)]
    return assign_targets(jobs, kinds, Destination(folder=folder, force=True))


def _marks_kind(name: str) -> OutputKind:
    """Describe the files of strokes, which mirror the inputs' paths in a folder called `name`.

    This is the layout that --markers FOLDER reads.
    """

    def layout(job: Job, folder: str) -> str:
        return str(Path(folder, name, PurePath(job.relative).with_suffix(".png")))

    return OutputKind(name, ("png",), "", layout=layout)
