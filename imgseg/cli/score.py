"""`imgseg score`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from imgseg.batch.inputs import Selection
from imgseg.batch.jobs import Job, Product
from imgseg.cli import options, scoring, tables
from imgseg.cli.options import option
from imgseg.cli.running import Run
from imgseg.cli.studies import FEATURE_NAMES, sources_of
from imgseg.features.options import named_features
from imgseg.runtime.notices import notice

if TYPE_CHECKING:
    from imgseg.batch.sources import Sources
    from imgseg.features.points import Features


@click.command(cls=options.Command, short_help="Score label maps from any tool.")
@options.paths("LABELS...")
@option(
    "Scores",
    "--image",
    metavar="PATH",
    help="Pictures, for the silhouette: a file, a folder or a pattern.",
)
@scoring.score_flags
@scoring.match_flag
@scoring.confusion_flag
@tables.feature_flags()
@options.frame
@options.running
def score(**arguments: Any) -> int:
    """Score label maps from any tool: against masks, by silhouette, or both.

    \b
    Examples:
      imgseg score predicted/ --truth masks/ --scores classes    IoU and Dice
      imgseg score cells/ --truth masks/ --scores objects        F1 of a count
      imgseg score out/ --image photos/                          the silhouette
    """
    from imgseg.features.points import check_features

    if not (arguments["image"] or arguments["truth"]):
        raise click.UsageError("There is nothing to score against: give --truth, --image or both.")
    options.refuse_unused({(*FEATURE_NAMES, "exact"): (bool(arguments["image"]), "--image")})
    by_class = arguments["confusion"] or "classes" in (arguments["scores"] or ())
    options.refuse_unused({("match",): (bool(by_class), "--scores classes")})
    features = named_features(arguments)
    check_features(features)
    sources = sources_of(arguments, label_maps=True)
    run = Run(arguments, Selection(label_maps=True))
    status = run.tabulate(partial(_score_one, sources, features))
    if by_class and any(job.has_own_labels for job in run.jobs) and not arguments["match"]:
        notice("the labels' numbers were scored as classes; if they are clusters, add --match")
    return status


def _score_one(sources: "Sources", features: "Features", job: Job) -> Product:
    import numpy as np

    from imgseg.core.label_map import VOID, signed_labels

    study = sources.study(job, "image") if "image" in job.companions else None
    result, truth = sources.label_map_and_truth(job, study)
    if study:
        scores, valid = study.score(result, features), study.image.valid
    else:
        assert truth is not None
        scores, valid = sources.scoring.scores(result, truth), None
    height, width = result.labels.shape
    of_objects = "object_f1" in scores or sources.read_as == "objects"
    labels = signed_labels(result.view("objects" if of_objects else None))
    # Other tools number regions from 0, so it is a segment unless it is known to be the background.
    uncounted = [VOID, 0] if of_objects or job.has_own_labels else [VOID]
    segments = len(np.setdiff1d(labels if valid is None else labels[valid], uncounted))
    return Product([{"width": width, "height": height, "segments": segments, **scores}])
