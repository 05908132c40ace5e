"""`imgseg segment`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from imgseg.cli import options
from imgseg.cli.options import option
from imgseg.cli.running import Run
from imgseg.io.limits import Request
from imgseg.runtime import defaults
from imgseg.workflows.jobs import Job, Product
from imgseg.workflows.outputs import Kind

if TYPE_CHECKING:
    from imgseg.workflows.study import Options, Setting

_KINDS = {
    kind.name: kind
    for kind in (
        Kind("labels", defaults.LOSSLESS_FORMATS, ".labels", follows_data=True),
        Kind("overlay", ("png", "tif", "jpg"), ".overlay"),
        Kind("mean", defaults.LOSSLESS_FORMATS, ".mean", follows_data=True),
        Kind("depth", defaults.LOSSLESS_FORMATS, ".depth"),
        Kind("regions", ("csv",), ".regions"),
        Kind("dendrogram", defaults.FIGURE_FORMATS, ".dendrogram"),
    )
}


@click.command(cls=options.Command, short_help="Divide images into segments, and score the result.")
@options.inputs
@option(
    "Method",
    "-m",
    "--method",
    **options.choice(defaults.METHODS),
    default="merge",
    help="merge: objects; qtd: blocks; kmeans: colours.",
)
@option(
    "Method",
    "-t",
    "--threshold",
    metavar="T",
    show_default=f"qtd {defaults.QTD_THRESHOLD}, merge {defaults.LEAF_THRESHOLD}",
    help="Block range, like 16 or 5%.",
)
@option(
    "Method",
    "-k",
    type=options.count,
    metavar="N|auto",
    show_default=f"merge auto, kmeans {defaults.K}",
    help="Number of segments.",
)
@options.methods
@options.features
@options.scores
@options.no_silhouette
@option(
    "Output",
    "--export",
    type=options.listed(options.one_of([*_KINDS, "none"])),
    metavar="KIND,...",
    show_default="labels,overlay",
    help="Also mean, depth, regions, dendrogram; or none.",
)
@options.outputs("png, tif, npy, jpg, svg, pdf")
@options.frame
@options.running
def segment(**given: Any) -> int:
    """Divide images, or folders of them, into segments, and score the result.

    Example: imgseg segment photos/ --truth masks/ -d out
    """
    from imgseg.cli.studies import study_options
    from imgseg.workflows.study import Setting

    setting = Setting(given["method"], given["threshold"], given["k"])
    chosen = study_options(given, [setting.method])
    chosen.check(setting)
    names = given["export"] or (["labels"] if given["output"] else ["labels", "overlay"])
    if "none" in names and len(names) > 1:
        raise click.UsageError("--export none goes with no other kind.")
    options.refuse_unused({("export",): _export_need(names, setting.method)})
    run = Run(given)
    run.plan_outputs([_KINDS[name] for name in names if name != "none"])
    return run.tabulate(partial(_segment_one, setting, chosen, run.request))


def _export_need(names: list[str], method: str) -> tuple[bool, str]:
    if "dendrogram" in names and method != "merge":
        return False, "-m merge for a dendrogram"
    return "depth" not in names or method != "kmeans", "-m qtd or merge for depth"


def _segment_one(setting: "Setting", chosen: "Options", request: Request, job: Job) -> Product:
    from imgseg.cli.studies import open_study
    from imgseg.views.exports import export

    study = open_study(job, chosen, request)
    result = study.run(setting)
    files = (export(kind, target, study, setting, result) for kind, target in job.targets.items())
    return Product([result.row], dict(files))
