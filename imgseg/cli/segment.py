"""`imgseg segment`."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from imgseg.batch.exports.table import EXPORTS
from imgseg.batch.jobs import Job, Product
from imgseg.cli import options, scoring, tables
from imgseg.cli.exporting import Exporter, chosen_exports, export_flags
from imgseg.cli.options import Arguments, option
from imgseg.cli.running import Run
from imgseg.cli.studies import check_scoring, sources_of
from imgseg.segmentation.methods import METHODS
from imgseg.segmentation.settings import Setting, methods_taking

if TYPE_CHECKING:
    from imgseg.batch.sources import Sources

_DEFAULT_EXPORTS = ("labels", "overlay")


@click.command(cls=options.Command, short_help="Divide images into segments, and score the result.")
@options.inputs
@option(
    "Method",
    "-m",
    "--method",
    **options.choice(METHODS),
    default="merge",
    help="; ".join(f"{method.name}: {method.finds}" for method in METHODS.values()) + ".",
)
@tables.method_flags(sweeping=False)
@option("Method", "--shared-centers", is_flag=True, help="kmeans: the same classes in all inputs.")
@tables.feature_flags()
@scoring.score_flags
@scoring.confusion_flag
@options.no_silhouette
@export_flags(list(EXPORTS), _DEFAULT_EXPORTS)
@options.frame
@options.running
def segment(**arguments: Any) -> int:
    """Divide images, or folders of them, into segments, and score the result.

    Example: imgseg segment photos/ --truth masks/ -d out
    """
    method = arguments["method"]
    setting = Setting.of(method, tables.method_values(arguments, [method]))
    options.refuse_unused({("shared_centers",): (method == "kmeans", "-m kmeans")})
    check_scoring(arguments, [setting])
    setting.check()
    chosen = chosen_exports(arguments, _DEFAULT_EXPORTS, partial(_lacking, arguments))
    sources, run = sources_of(arguments), Run(arguments)
    everything = [replace(job) for job in run.jobs]  # A resumed run must get the same centres.
    exporter = Exporter.plan(run, arguments, chosen)
    if arguments["shared_centers"] and run.jobs:
        from imgseg.batch.sharing import with_shared_centers

        setting = with_shared_centers(setting, sources, everything, run.each)
    return run.tabulate(
        partial(_segment_one, setting, sources, exporter), gathered=exporter.gatherers
    )


def _lacking(arguments: Arguments, need: str) -> str | None:
    if need in ("image", "truth"):
        return None if need == "image" or arguments["truth"] else "--truth"
    takers = methods_taking(need)
    return None if arguments["method"] in takers else f"-m {' or '.join(takers)}"


def _segment_one(setting: Setting, sources: "Sources", exporter: Exporter, job: Job) -> Product:
    from imgseg.batch.exports.subject import Subject

    study = sources.study(job)
    if not sources.scoring.silhouette:
        study.refuse_unused_features(setting)
    result = study.run(setting)
    return exporter.product(result.row, Subject.found(job, study, result))
