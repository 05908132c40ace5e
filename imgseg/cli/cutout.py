"""The command `imgseg cutout`."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import click

from imgseg.batch.exports import EXPORTS
from imgseg.batch.inputs import Selection
from imgseg.batch.segmenting import cutout_job
from imgseg.cli import options, segment_options
from imgseg.cli.options import option
from imgseg.cli.running import Run
from imgseg.nn.dinov2 import load_transformer
from imgseg.segmentation.cutout.hints import Hints
from imgseg.segmentation.merging.linkages import CLASSIC_LINKAGES, LINKAGES

_DEFAULT_EXPORTS = ("cutout",)
# The other exports are meant for many segments, or need a method or a ground truth.
_OFFERED = [
    name
    for name, export in EXPORTS.items()
    if export.needs in (None, "image") and name not in ("labels", "mean")
]


def _pixels(form: str) -> dict[str, Any]:
    """Settings for an option that takes pixel coordinates in this form, such as X,Y."""

    def parse(text: str) -> list[float]:
        parts = text.split(",")
        numbers = [float(part) for part in parts if re.fullmatch(r" *-?\d+(\.\d*)? *", part)]
        if not len(numbers) == len(parts) == form.count(",") + 1:
            raise click.BadParameter(f"{text!r} is not {form}, in pixels from the top left.")
        return numbers

    return {"type": parse, "metavar": form}


@click.command(
    cls=options.Command,
    everyday=("--box", "--keep", "--drop", "--crop", "--background", "--export"),
)
@options.inputs
@option("Hints", "--box", **_pixels("X0,Y0,X1,Y1"), help="The object lies inside this box.")
@option(
    "Hints",
    "--keep",
    **_pixels("X,Y"),
    multiple=True,
    help="This point is on the object. Repeat for more.",
)
@option(
    "Hints",
    "--drop",
    **_pixels("X,Y"),
    multiple=True,
    help="This point is background. Repeat for more.",
)
@option(
    "Hints",
    "--markers",
    metavar="PATH",
    help="Read scribbles from this file. Pixels that are 1, white or green are kept, and those "
    "that are 2 or red are dropped.",
)
@option(
    "Method",
    "--linkage",
    **options.choice([name for name in LINKAGES if name not in CLASSIC_LINKAGES]),
    default="learned",
    help="Choose learned or semantic. Semantic is slower, but better on a cluttered background.",
)
@segment_options.truth_flags
@segment_options.families_flag
@segment_options.export_flags(_OFFERED, _DEFAULT_EXPORTS)
@options.frame
@options.running
def cutout(**arguments: Any) -> int:
    """Cut one object out of each image, and make the rest transparent. Without a
    box or a point, it takes the subject that stands out.

    Example: imgseg cutout photo.jpg --box 40,20,400,380 --drop 90,300 --crop
    """
    hints = Hints.of(arguments["box"], arguments["keep"], arguments["drop"])
    chosen = segment_options.chosen_exports(arguments, _DEFAULT_EXPORTS, lambda export: None)
    reader = replace(segment_options.job_reader(arguments), sides=True)
    run = Run(arguments, Selection(derived=("cutout", "mask")))
    exporter = segment_options.plan_exports(run, arguments, chosen)
    if arguments["linkage"] == "semantic":
        load_transformer()  # A folder of pictures then downloads it once, or fails once.
    task = partial(cutout_job, hints, arguments["linkage"], exporter, reader)
    return run.tabulate(task, gathered=exporter.gatherers)
