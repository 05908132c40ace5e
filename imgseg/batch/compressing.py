"""The batch jobs of `compress -m palette`, which write a new file, replace one, or check one.

A run in place records which files are finished, so that the next run can skip them undecoded. The
record lies in the user's cache folder, since a mark in the picture itself would add bytes, and
could not be put in a file that is left as it is.
"""

import hashlib
import json
import os
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from imgseg.batch.jobs import STREAM, Job, JobResult, Row, sizes_row
from imgseg.compression.compress import compress_picture
from imgseg.compression.palette.encoder import CompressedFile
from imgseg.compression.palette.files import ONLY_8_BIT_PNGS
from imgseg.compression.palette.options import PaletteOptions
from imgseg.core.animation import Animation
from imgseg.core.image import Image
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import read_bytes, reason_not_to_replace
from imgseg.io.png.chunks import SIGNATURE, read_header
from imgseg.io.read import as_image, read_animation, read_stored, recognise
from imgseg.metrics.fidelity import finite_or_none
from imgseg.runtime.errors import ImgsegError, InputError
from imgseg.runtime.notices import collect_notices, notice
from imgseg.runtime.source_digest import source_digest

_FINISHED = "is already compressed at least this much, so the original is kept"


def compress_by_palette(options: PaletteOptions, request: ReadOptions, job: Job) -> JobResult:
    """Compress one input into a new file."""
    data, target = read_bytes(job.source()), job.targets["image"]
    picture = _decode(data, request, job)
    if isinstance(picture, Image) and _holds_measurements(picture):
        notice('a palette keeps only the look of this data; `method="qtd"` keeps its values')
    result = compress_picture(
        picture, options, target.file_format, data=data, name=job.name, whole=request.frame is None
    )
    return JobResult([_row(picture_row(picture), data, result, options)], {target: result.data})


def replace_if_smaller(options: PaletteOptions, request: ReadOptions, job: Job) -> JobResult:
    """Compress one input in place. A file that is left as it is has no output to write."""
    data, reason = read_bytes(job.source()), reason_not_to_replace(job.locate(job.name))
    shape, result, notices = _try_in_place(data, options, request, job, reason)
    for text in notices:
        notice(text)
    files = {} if result.data == data else {job.targets["image"]: result.data}
    return JobResult([_row(shape, data, result, options)], files)


def check_if_smaller(options: PaletteOptions, request: ReadOptions, job: Job) -> JobResult:
    """Report what compressing one input in place would save, even if the file is read-only."""
    data = read_bytes(job.source())
    shape, result, notices = _try_in_place(data, options, request, job)
    if result.data != data or not options.allows(data):  # The other files need no attention.
        for text in notices:
            notice(text)
    return JobResult([{"outputs": [], **_row(shape, data, result, options)}])


def _try_in_place(
    data: bytes, options: PaletteOptions, request: ReadOptions, job: Job, reason: str | None = None
) -> tuple[Row, CompressedFile, list[str]]:
    """Compress a file's bytes in memory, as a candidate to replace that file.

    Returns the picture's dimensions as result fields, the compressed file, and any notices. The
    file is unchanged if an earlier run recorded that it needs no more compression.

    `reason` says why the file must not be replaced, if the caller knows of one.
    """
    if data.startswith(SIGNATURE) and read_header(data).depth > 8:
        raise InputError(ONLY_8_BIT_PNGS)  # An animation too would lose its depth for good.
    unchanged = CompressedFile.unchanged(data, options.k)
    with suppress(OSError, RuntimeError, ValueError):  # There is no record, or it is cut short.
        shape, notices = json.loads(_record_path(data, options, job).read_bytes())
        return shape, unchanged, notices
    with collect_notices() as notices:
        picture = _decode(data, request, job)
        shape = picture_row(picture)
        if isinstance(picture, Image) and recognise(BytesIO(data)).title == "GIF":
            reason = reason or "a still GIF is better converted to a new PNG"
        if reason:
            return shape, unchanged, [*notices, f"the original is kept, since {reason}"]
        result = compress_picture(picture, options, None, data=data, name=job.name, in_place=True)
    with suppress(OSError, RuntimeError):  # Without a cache folder, the next run is only slower.
        path = _record_path(result.data, options, job)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps([shape, notices if result.data == data else [_FINISHED]]))
    return shape, result, notices


def finished_folder() -> Path:
    """Return the folder that holds a small record for each file that needs no more compression."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "imgseg", "finished")


def _record_path(data: bytes, options: PaletteOptions, job: Job) -> Path:
    """Return the path of the cache entry which says that a file needs no more compression.

    Its name is a hash of the file's bytes and name, the options, and imgseg's own code.
    """
    palette = None if options.palette is None else options.palette.tolist()
    # The file name matters, because *.9.png marks an Android nine-patch image.
    settings = source_digest(), Path(job.name).name, vars(options) | {"palette": palette}
    return finished_folder() / hashlib.sha256(json.dumps(settings).encode() + data).hexdigest()


def _decode(data: bytes, request: ReadOptions, job: Job) -> Image | Animation:
    return read_animation(data, request) or as_image(read_stored(data, request, job.source()))


def _row(shape: Row, original: bytes, result: CompressedFile, options: PaletteOptions) -> Row:
    row = {**shape, "method": "palette", "k": result.k, "psnr": finite_or_none(result.psnr)}
    row |= {"quality": result.quality} if options.reports_quality else {}
    return row | sizes_row(len(original), len(result.data))


def picture_row(picture: Image | Animation) -> Row:
    """Return the result fields that give a picture's size, and an animation's number of frames."""
    frames = {"frames": picture.count} if isinstance(picture, Animation) else {}
    return {"width": picture.width, "height": picture.height, **frames}


def animated_format(request: ReadOptions, job: Job) -> str | None:
    """Return an animated input's own format, which is its output's default, or None for a still."""
    with suppress(ImgsegError):  # The job itself reports this error later.
        if job.name == STREAM or (job.input_format in ("gif", "webp") and Path(job.name).is_file()):
            animation = read_animation(read_bytes(job.source()), request)
            return animation.file_format if animation else None
    return None


def _holds_measurements(image: Image) -> bool:
    """Whether the samples are probably data and not colours: signed, float or georeferenced."""
    return image.pixels.dtype.kind in "fi" or bool(image.metadata.transform)
