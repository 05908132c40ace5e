"""`imgseg cutout`."""

import re
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from imgseg.batch.exports.table import EXPORTS
from imgseg.batch.inputs import Selection
from imgseg.batch.jobs import Job, Product
from imgseg.cli import options, scoring
from imgseg.cli.exporting import Exporter, chosen_exports, export_flags
from imgseg.cli.options import option
from imgseg.cli.running import Run
from imgseg.cli.studies import sources_of
from imgseg.segmentation.merging.linkages import CLASSIC_LINKAGES, LINKAGES

if TYPE_CHECKING:
    from imgseg.batch.sources import Sources
    from imgseg.segmentation.cutout.hints import Hints

_DEFAULT_EXPORTS = ("cutout",)
# The others are for many segments, or show how a method got its result.
_OFFERED = [
    name
    for name, export in EXPORTS.items()
    if export.needs in (None, "image") and name not in ("labels", "mean")
]


def _pixels(form: str) -> dict[str, Any]:
    """Settings for an option that takes the numbers of this form, such as X,Y."""

    def parse(text: str) -> list[float]:
        parts = text.split(",")
        numbers = [float(part) for part in parts if re.fullmatch(r" *-?\d+(\.\d*)? *", part)]
        if not len(numbers) == len(parts) == form.count(",") + 1:
            raise click.BadParameter(f"{text!r} is not {form}, in pixels from the top left.")
        return numbers

    return {"type": parse, "metavar": form}


@click.command(cls=options.Command, short_help="Cut one object out, from a box or a few clicks.")
@options.inputs
@option("Hints", "--box", **_pixels("X0,Y0,X1,Y1"), help="The object lies in it.")
@option("Hints", "--keep", **_pixels("X,Y"), multiple=True, help="On the object; repeatable.")
@option("Hints", "--drop", **_pixels("X,Y"), multiple=True, help="Off the object; repeatable.")
@option(
    "Hints",
    "--markers",
    metavar="PATH",
    help="Scribbles: 1, white or green keeps; 2 or red drops.",
)
@option(
    "Method",
    "--linkage",
    **options.choice([name for name in LINKAGES if name not in CLASSIC_LINKAGES]),
    default="learned",
    help="semantic is better in clutter, and slower.",
)
@scoring.truth_flags
@scoring.families_flag
@export_flags(_OFFERED, _DEFAULT_EXPORTS)
@options.frame
@options.running
def cutout(**arguments: Any) -> int:
    """Cut one object out of each image, as a transparent picture. With no hint, it is the subject
    that stands clear of the frame.

    Example: imgseg cutout photo.jpg --box 40,20,400,380 --drop 90,300 --crop
    """
    from imgseg.segmentation.cutout.hints import Hints

    hints = Hints.of(arguments["box"], arguments["keep"], arguments["drop"])
    chosen = chosen_exports(arguments, _DEFAULT_EXPORTS, lambda need: None)
    sources = replace(sources_of(arguments), sides=True)
    run = Run(arguments, Selection(derived=("cutout", "mask")))
    exporter = Exporter.plan(run, arguments, chosen)
    task = partial(_cut_one, hints, arguments["linkage"], sources, exporter)
    return run.tabulate(task, gathered=exporter.gatherers)


def _cut_one(
    hints: "Hints", linkage: str, sources: "Sources", exporter: Exporter, job: Job
) -> Product:
    from imgseg.batch.cutting import cut_out
    from imgseg.batch.exports.cutouts import HintedSubject

    study = sources.study(job)
    hints = hints.on(study.image, study.markers)
    labels, row = cut_out(study, hints, linkage)
    subject = HintedSubject(job, lambda: labels, study.source.metadata, study, hints=hints)
    return exporter.product(row, subject)
