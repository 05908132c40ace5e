"""`imgseg score`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from imgseg.cli import options
from imgseg.cli.options import option
from imgseg.cli.running import Run
from imgseg.io.formats import IMAGE_FORMATS
from imgseg.io.limits import Request
from imgseg.runtime.errors import InputError
from imgseg.workflows.inputs import Selection
from imgseg.workflows.jobs import Job, Product

if TYPE_CHECKING:
    from imgseg.workflows.study import Options


@click.command(cls=options.Command, short_help="Score label maps from any tool.")
@click.argument("inputs", nargs=-1, required=True, metavar="LABELS...")
@option(
    "Scores",
    "--image",
    metavar="PATH",
    help="Pictures, for the silhouette: a file, a folder or a pattern.",
)
@options.scores
@options.features
@options.frame
@options.running
def score(**given: Any) -> int:
    """Score label maps from any tool: against masks, by silhouette, or both.

    Example: imgseg score out/ --truth masks/ --image photos/
    """
    from imgseg.cli.studies import named_features
    from imgseg.features.points import check_features
    from imgseg.workflows.study import Options

    if not (given["image"] or given["truth"]):
        raise click.UsageError("There is nothing to score against: give --truth, --image or both.")
    options.refuse_unused(
        {
            (*options.FEATURES, "exact", "frame"): (bool(given["image"]), "--image"),
            ("ignore",): (bool(given["truth"]), "--truth"),
        }
    )
    features = named_features(given)
    check_features(features)
    chosen = Options(features=features, exact=given["exact"] or None, ignore=given["ignore"])
    run = Run(given, Selection(IMAGE_FORMATS | {"mat"}, label_maps=True))
    return run.tabulate(partial(_score_one, chosen, run.request))


def _score_one(chosen: "Options", request: Request, job: Job) -> Product:
    import numpy as np

    from imgseg.cli.studies import open_study, truths_of
    from imgseg.io.labels import read_labels
    from imgseg.scoring.agreement import agreement_where

    labels = read_labels(job.source(), max_pixels=request.max_pixels)
    if labels.ndim == 3 and len(labels) > 1:
        raise InputError(f"holds {len(labels)} segmentations; pass it as --truth instead")
    height, width = labels.shape[-2:]
    labels = labels.reshape(height, width)
    valid = None
    if "image" in job.companions:
        study = open_study(job, chosen, request, "image")
        scores, valid = study.score(labels), study.image.valid
    else:
        truths = truths_of(job, chosen, request)
        assert truths is not None
        scores = agreement_where(labels, truths, None, chosen.ignored_label)._asdict()
    segments = len(np.unique(labels if valid is None else labels[valid]))
    return Product([{"width": width, "height": height, "segments": segments, **scores}])
