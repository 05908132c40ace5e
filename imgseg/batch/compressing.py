"""The tasks of `compress`, `decompress` and `palette`, each of which does one job.

`compress --in-place` records which files need no more compression, so that the next run can skip
them without decoding them. The records are kept in the user's cache folder, since a mark in the
picture itself would add bytes, and could not be put in a file that is left as it is.

The .qtd codec is imported only by the tasks that use it, so that palette compression starts sooner.
"""

import hashlib
import json
import os
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from imgseg.batch.jobs import STREAM, Job, JobResult, Row, Target, sizes_row
from imgseg.compression.compress import compress_picture
from imgseg.compression.palette.encoder import CompressedFile
from imgseg.compression.palette.files import ONLY_8_BIT_PNGS
from imgseg.compression.palette.histogram import (
    WeightedHistogram,
    histogram_of_animation,
    histogram_of_image,
)
from imgseg.compression.palette.options import PaletteOptions
from imgseg.compression.palette.quantise import palette_of_histogram
from imgseg.core.animation import Animation
from imgseg.core.image import Image
from imgseg.core.stack import Stack
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import read_bytes, reading, reason_not_to_replace
from imgseg.io.palettes import encode_palette, hex_codes
from imgseg.io.png.chunks import SIGNATURE, read_header
from imgseg.io.read import as_image, read_animation, read_stored, recognise
from imgseg.io.write import encode_image, natural_format
from imgseg.metrics.fidelity import finite_or_none
from imgseg.runtime.errors import ImgsegError, InputError
from imgseg.runtime.notices import collect_notices, notice
from imgseg.runtime.source_digest import source_digest

_FINISHED = "is already compressed at least this much, so the original is kept"


def _dimensions(picture: Image | Animation | Stack) -> Row:
    """Return the result fields that give a picture's size, and its frame count if it has frames."""
    if isinstance(picture, Stack):
        return _dimensions(picture.frames[0]) | {"frames": len(picture.frames)}
    frames = {"frames": picture.count} if isinstance(picture, Animation) else {}
    return {"width": picture.width, "height": picture.height, **frames}


def _decode(data: bytes, read_options: ReadOptions, job: Job) -> Image | Animation:
    return read_animation(data, read_options) or as_image(
        read_stored(data, read_options, job.source())
    )


# Compression by palette.


def compress_by_palette(options: PaletteOptions, read_options: ReadOptions, job: Job) -> JobResult:
    """Compress one input into a new file."""
    data, target = read_bytes(job.source()), job.targets["image"]
    picture = _decode(data, read_options, job)
    if isinstance(picture, Image) and _holds_measurements(picture):
        notice('a palette keeps only the look of this data; `method="qtd"` keeps its values')
    result = compress_picture(
        picture,
        options,
        target.file_format,
        data=data,
        name=job.name,
        whole=read_options.frame is None,
    )
    return JobResult([_row(_dimensions(picture), data, result, options)], {target: result.data})


def replace_if_smaller(options: PaletteOptions, read_options: ReadOptions, job: Job) -> JobResult:
    """Compress one input in place. A file that is left as it is has no output to write."""
    data, reason = read_bytes(job.source()), reason_not_to_replace(job.locate(job.name))
    size, result, notices = _try_in_place(data, options, read_options, job, reason)
    for text in notices:
        notice(text)
    files = {} if result.data == data else {job.targets["image"]: result.data}
    return JobResult([_row(size, data, result, options)], files)


def check_if_smaller(options: PaletteOptions, read_options: ReadOptions, job: Job) -> JobResult:
    """Report what compressing one input in place would save, even if the file is read-only."""
    data = read_bytes(job.source())
    size, result, notices = _try_in_place(data, options, read_options, job)
    if result.data != data or not options.allows(data):  # Other files pass the check quietly.
        for text in notices:
            notice(text)
    return JobResult([{"outputs": [], **_row(size, data, result, options)}])


def _try_in_place(
    data: bytes,
    options: PaletteOptions,
    read_options: ReadOptions,
    job: Job,
    reason: str | None = None,
) -> tuple[Row, CompressedFile, list[str]]:
    """Compress a file's bytes in memory, as a candidate to replace that file.

    Returns the picture's dimensions as result fields, the compressed file, and any notices. The
    file is unchanged if an earlier run recorded that it needs no more compression.

    `reason` says why the file must not be replaced, if the caller knows of one.
    """
    if data.startswith(SIGNATURE) and read_header(data).depth > 8:
        raise InputError(ONLY_8_BIT_PNGS)  # This also protects a 16-bit APNG from losing bits.
    unchanged = CompressedFile.unchanged(data, options.k)
    with suppress(OSError, RuntimeError, ValueError):  # There may be no valid record.
        size, notices = json.loads(_record_path(data, options, job).read_bytes())
        return size, unchanged, notices
    with collect_notices() as notices:
        picture = _decode(data, read_options, job)
        size = _dimensions(picture)
        if isinstance(picture, Image) and recognise(BytesIO(data)).title == "GIF":
            reason = reason or "a still GIF is better converted to a new PNG"
        if reason:
            return size, unchanged, [*notices, f"the original is kept, since {reason}"]
        result = compress_picture(picture, options, None, data=data, name=job.name, in_place=True)
    with suppress(OSError, RuntimeError):  # Without a cache folder, the next run is only slower.
        path = _record_path(result.data, options, job)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps([size, notices if result.data == data else [_FINISHED]]))
    return size, result, notices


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


def _row(size: Row, original: bytes, result: CompressedFile, options: PaletteOptions) -> Row:
    row = {**size, "method": "palette", "k": result.k, "psnr": finite_or_none(result.psnr)}
    row |= {"quality": result.quality} if options.reports_quality else {}
    return row | sizes_row(len(original), len(result.data))


def animated_format(read_options: ReadOptions, job: Job) -> str | None:
    """Return an animated input's own format, which is its output's default, or None for a still."""
    with suppress(ImgsegError):  # The job itself reports this error later.
        if job.name == STREAM or (job.input_format in ("gif", "webp") and Path(job.name).is_file()):
            animation = read_animation(read_bytes(job.source()), read_options)
            return animation.file_format if animation else None
    return None


def _holds_measurements(image: Image) -> bool:
    """Whether the samples are probably data and not colours: signed, float or georeferenced."""
    return image.pixels.dtype.kind in "fi" or bool(image.metadata.transform)


# The .qtd codec.


def compress_by_codec(
    max_error: float | str, max_bytes: int | None, read_options: ReadOptions, job: Job
) -> JobResult:
    """Compress one image file to .qtd, and report its size and its error."""
    from imgseg.compression.qtd.files import compress_to_qtd

    result = compress_to_qtd(job.source(), read_options, max_error, max_bytes)
    row = _dimensions(result.original) | {
        "method": "qtd",
        "max_error": result.max_error,
        "psnr": finite_or_none(result.psnr),
        "largest_error": result.largest_error,
    }
    row |= sizes_row(result.original_bytes, len(result.data))
    return JobResult([row], {job.targets["image"]: result.data})


def decompress_job(read_options: ReadOptions, job: Job) -> JobResult:
    """Decode one .qtd file. The default output is PNG, or TIFF if a PNG cannot hold the image."""
    from imgseg.compression.qtd.codec import decode_whole

    target = job.targets["image"]
    with reading(job.source()) as file:
        picture = decode_whole(file, read_options)
        compressed_bytes = file.seek(0, os.SEEK_END)
    if isinstance(picture, Stack) or natural_format(picture) == "tif":
        target = target.as_tiff()
    data = encode_image(picture, target.file_format)
    return JobResult(
        [_dimensions(picture) | sizes_row(compressed_bytes, len(data))], {target: data}
    )


# The main colours of pictures.


def count_colours(read_options: ReadOptions, job: Job) -> JobResult:
    """Return one input's colour histogram in `extra`, to be summed for a shared palette."""
    return JobResult([], extra=_histogram(read_options, job)[1])


def list_colours(k: int, read_options: ReadOptions, job: Job) -> JobResult:
    """Find the `k` main colours of one input, for its result row and any palette files."""
    size, histogram = _histogram(read_options, job)
    row, files = main_colours(k, histogram, job)
    return JobResult([size | row], files)


def main_colours(k: int, histogram: WeightedHistogram, job: Job) -> tuple[Row, dict[Target, bytes]]:
    """Find the `k` main colours of a histogram, and encode the palette files that the job names."""
    colours, shares = palette_of_histogram(histogram, k, alpha=False)
    if len(colours) < k:
        notice(f"only {len(colours)} of {k} colours are listed, since no other is a main colour")
    name = Path(job.relative).stem
    files = {
        target: encode_palette(colours, shares, name, target.file_format)
        for target in job.targets.values()
    }
    return {"k": k, "colors": hex_codes(colours), "shares": shares.tolist()}, files


def _histogram(read_options: ReadOptions, job: Job) -> tuple[Row, WeightedHistogram]:
    picture = _decode(read_bytes(job.source()), read_options, job)
    if isinstance(picture, Animation):
        return _dimensions(picture), histogram_of_animation(picture)
    return _dimensions(picture), histogram_of_image(picture)
