"""The batch jobs that count colours, for the `palette` command and for `--shared-palette`."""

from pathlib import Path

from imgseg.batch.compressing import picture_row
from imgseg.batch.jobs import Job, JobResult, Row
from imgseg.compression.palette.histogram import (
    WeightedHistogram,
    histogram_of_animation,
    histogram_of_image,
)
from imgseg.compression.palette.quantise import palette_of_histogram
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import read_bytes
from imgseg.io.palettes import encode_palette, hex_codes
from imgseg.io.read import as_image, read_animation, read_stored
from imgseg.runtime.notices import notice


def count_colours(request: ReadOptions, job: Job) -> JobResult:
    """Return one input's colour histogram in `extra`, to be summed for a shared palette."""
    return JobResult([], extra=_histogram(request, job)[1])


def list_colours(k: int, request: ReadOptions, job: Job) -> JobResult:
    """Find the `k` main colours of one input, for its result row and any palette files."""
    size, histogram = _histogram(request, job)
    listed = list_histogram(k, histogram, job)
    [row], files = listed.rows, listed.files
    return JobResult([size | row], files)


def list_histogram(k: int, histogram: WeightedHistogram, job: Job) -> JobResult:
    """Find the `k` main colours of a histogram, and encode the palette files that the job names."""
    colours, shares = palette_of_histogram(histogram, k, alpha=False)
    if len(colours) < k:
        notice(
            f"only {len(colours)} of {k} colours were found, since there are no other main colours"
        )
    name = Path(job.relative).stem
    files = {
        target: encode_palette(colours, shares, name, target.file_format)
        for target in job.targets.values()
    }
    return JobResult([{"k": k, "colors": hex_codes(colours), "shares": shares.tolist()}], files)


def _histogram(request: ReadOptions, job: Job) -> tuple[Row, WeightedHistogram]:
    data = read_bytes(job.source())
    if animation := read_animation(data, request):
        return picture_row(animation), histogram_of_animation(animation)
    image = as_image(read_stored(data, request, job.source()))
    return picture_row(image), histogram_of_image(image)
