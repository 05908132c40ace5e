"""`imgseg score`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from imgseg.cli import options, tables
from imgseg.cli.options import option
from imgseg.cli.running import Run
from imgseg.cli.studies import FEATURE_NAMES, sources_of
from imgseg.features.options import named_features
from imgseg.workflows.inputs import Selection
from imgseg.workflows.jobs import Job, Product

if TYPE_CHECKING:
    from imgseg.features.points import Features
    from imgseg.workflows.sources import Sources


@click.command(cls=options.Command, short_help="Score label maps from any tool.")
@click.argument("inputs", nargs=-1, required=True, metavar="LABELS...")
@option(
    "Scores",
    "--image",
    metavar="PATH",
    help="Pictures, for the silhouette: a file, a folder or a pattern.",
)
@options.scores
@tables.feature_flags()
@options.frame
@options.running
def score(**arguments: Any) -> int:
    """Score label maps from any tool: against masks, by silhouette, or both.

    Example: imgseg score out/ --truth masks/ --image photos/
    """
    from imgseg.features.points import check_features

    if not (arguments["image"] or arguments["truth"]):
        raise click.UsageError("There is nothing to score against: give --truth, --image or both.")
    options.refuse_unused(
        {(*FEATURE_NAMES, "exact", "frame"): (bool(arguments["image"]), "--image")}
    )
    features = named_features(arguments)
    check_features(features)
    sources = sources_of(arguments)
    run = Run(arguments, Selection(label_maps=True))
    return run.tabulate(partial(_score_one, sources, features))


def _score_one(sources: "Sources", features: "Features", job: Job) -> Product:
    import numpy as np

    from imgseg.scoring.agreement import agreement_where

    (labels, _), valid = sources.label_map(job), None
    if "image" in job.companions:
        study = sources.study(job, "image")
        scores, valid = study.score(labels, features), study.image.valid
    else:
        truths = sources.truths(job)
        assert truths is not None
        scores = agreement_where(labels, truths, None, sources.scoring.ignore)._asdict()
    height, width = labels.shape
    segments = len(np.unique(labels if valid is None else labels[valid]))
    return Product([{"width": width, "height": height, "segments": segments, **scores}])
