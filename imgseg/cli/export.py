"""The command `imgseg export`."""

from functools import partial
from typing import Any

import click

from imgseg.batch.exports import EXPORTS
from imgseg.batch.inputs import Selection
from imgseg.batch.segmenting import export_job
from imgseg.batch.stacks import for_each_frame
from imgseg.cli import options, segment_options
from imgseg.cli.options import option
from imgseg.cli.running import Run
from imgseg.io.formats import named_as_annotations

# A label map does not hold a method's intermediate results, so their exports are not offered.
_OFFERED = [name for name, export in EXPORTS.items() if export.needs != "method"]


@click.command(cls=options.Command, everyday=("--image", "--export", "--csv", "--summary"))
@options.paths("LABELS...")
@option(
    "Input",
    "--image",
    metavar="PATH",
    help="Take the labelled pictures from this file, folder or pattern.",
)
@options.bands("Input", "Show only these bands, given by name or by number from 1.")
@segment_options.export_flags(_OFFERED, ())
@segment_options.summary_flags
@segment_options.truth_flags
@segment_options.match_flag
@segment_options.frames_flag
@options.running
def export(**arguments: Any) -> int:
    """Turn any tool's label maps or annotations into overlays, tables or polygons. Label 0 is
    taken to be the background.

    Example: imgseg export masks/ --image photos/ --export overlay -d out
    """
    chosen = segment_options.chosen_exports(
        arguments, (), lambda export: None if arguments[str(export.needs)] else f"--{export.needs}"
    )
    measures = arguments["csv"] or arguments["summary"]
    if not (chosen or measures):
        raise click.UsageError("There is nothing to make: give --export, --csv or --summary.")
    options.refuse_unused({("bands",): (bool(arguments["image"]), "--image")})
    uses_truth = any(each.needs == "truth" for each in chosen)
    options.refuse_unused({("truth",): (uses_truth, "--export disagreement")})
    reader = segment_options.job_reader(arguments, label_maps=True)
    run = Run(arguments, Selection(label_maps=True))
    # The classes of annotations are known already, and can be checked against earlier outputs.
    are_annotations = bool(run.jobs) and named_as_annotations(run.jobs[0].name)
    classes = reader.class_map.from_one.names() if are_annotations else {}
    exporter = segment_options.plan_exports(run, arguments, chosen, classes)
    only_converts = all(each.holds_shapes for each in chosen) and not measures
    run.holds_gil = (
        are_annotations and only_converts and not (arguments["image"] or arguments["read_as"])
    )
    task = partial(for_each_frame, partial(export_job, exporter))
    return segment_options.tabulate_frames(run, reader, task, gathered=exporter.gatherers)
