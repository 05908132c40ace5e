"""`imgseg export`."""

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

if TYPE_CHECKING:
    from imgseg.batch.sources import Sources

# The others show how a method got its result, which a label map does not tell.
_OFFERED = [name for name, export in EXPORTS.items() if export.needs in (None, "image", "truth")]


@click.command(cls=options.Command, short_help="Turn label maps into overlays, tables or polygons.")
@options.paths("LABELS...")
@option("Input", "--image", metavar="PATH", help="Their pictures: a file, a folder or a pattern.")
@options.bands("Input", "Show only these, by name or by number from 1.")
@export_flags(_OFFERED, ())
@scoring.truth_flags
@scoring.match_flag
@options.frame
@options.running
def export(**arguments: Any) -> int:
    """Make any export from any tool's label maps or annotations. 0 is the background.

    Example: imgseg export masks/ --image photos/ --export overlay --csv cells.csv -d out
    """
    chosen = chosen_exports(arguments, (), lambda need: None if arguments[need] else f"--{need}")
    if not (chosen or arguments["csv"]):
        raise click.UsageError("There is nothing to make: give --export, --csv or both.")
    options.refuse_unused({("bands",): (bool(arguments["image"]), "--image")})
    judging = any(each.needs == "truth" for each in chosen)
    options.refuse_unused({("truth",): (judging, "--export disagreement")})
    sources = sources_of(arguments, label_maps=True)
    run = Run(arguments, Selection(label_maps=True))
    exporter = Exporter.plan(run, arguments, chosen)
    return run.tabulate(partial(_export_one, sources, exporter), gathered=exporter.gatherers)


def _export_one(sources: "Sources", exporter: Exporter, job: Job) -> Product:
    import numpy as np

    from imgseg.batch.exports.subject import Subject
    from imgseg.core.label_map import is_void
    from imgseg.labels.segments import renumbered
    from imgseg.runtime.errors import check_same_size

    study = sources.study(job, "image") if "image" in job.companions else None
    read, truth = sources.label_map_and_truth(job, study)
    read = read.changed(lambda labels: np.where(is_void(labels), 0, labels))
    labels, metadata = read.labels, read.metadata
    if study:
        check_same_size("the label map", labels.shape, "the image", study.image.samples.shape[:2])
        if study.source.metadata.pixel_size or not metadata.pixel_size:
            metadata = study.source.metadata
    height, width = labels.shape
    row = {"width": width, "height": height, "segments": len(renumbered(labels)[1])}
    judged = truth and sources.scoring.against(read, truth, study.image.valid if study else None)
    subject = Subject(job, lambda: labels, metadata, study, read=read, judged=judged or None)
    return exporter.product(row, subject)
