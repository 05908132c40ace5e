"""The command `imgseg score`."""

from functools import partial
from typing import Any

import click

from imgseg.batch.inputs import Selection
from imgseg.batch.segmenting import score_job
from imgseg.batch.stacks import for_each_frame
from imgseg.cli import options, segment_options
from imgseg.cli.options import option
from imgseg.cli.running import Run
from imgseg.features.points import check_features
from imgseg.runtime.notices import notice
from imgseg.segmentation.pipeline import named_features


@click.command(cls=options.Command, everyday=("--image", "--truth", "--scores", "--ignore"))
@options.paths("LABELS...")
@option(
    "Scores",
    "--image",
    metavar="PATH",
    help="Compute the silhouette on these pictures: a file, a folder or a pattern.",
)
@segment_options.score_flags
@segment_options.match_flag
@segment_options.confusion_flag
@segment_options.feature_flags()
@segment_options.frames_flag
@options.running
def score(**arguments: Any) -> int:
    """Score any tool's label maps against true masks, or by their silhouette.

    \b
    Examples:
      imgseg score predicted/ --truth masks/ --scores classes   IoU and Dice
      imgseg score cells/ --truth masks/ --scores objects       object F1
      imgseg score out/ --image photos/                         the silhouette
    """
    if not (arguments["image"] or arguments["truth"]):
        raise click.UsageError("There is nothing to score against: give --truth, --image or both.")
    options.refuse_unused(
        {(*segment_options.FEATURE_NAMES, "exact"): (bool(arguments["image"]), "--image")}
    )
    by_class = arguments["confusion"] or "classes" in (arguments["scores"] or ())
    options.refuse_unused({("match",): (bool(by_class), "--scores classes")})
    features = named_features(arguments)
    check_features(features)
    reader = segment_options.job_reader(arguments, label_maps=True)
    run = Run(arguments, Selection(label_maps=True))
    confusion = segment_options.confusion_file(arguments)
    status = segment_options.tabulate_frames(
        run, reader, partial(for_each_frame, partial(score_job, features)), summarised=confusion
    )
    if by_class and any(job.has_own_labels for job in run.jobs) and not arguments["match"]:
        notice("the labels' numbers were scored as classes; if they are clusters, add --match")
    return status
