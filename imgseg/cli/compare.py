"""`imgseg compare`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from imgseg.cli import options, tables
from imgseg.cli.options import option
from imgseg.cli.printing import Printer
from imgseg.cli.running import Run
from imgseg.cli.studies import check_scoring, sources_of
from imgseg.clustering.table import METHODS
from imgseg.runtime.errors import OptionError
from imgseg.views.kinds import COMPARISON_KINDS
from imgseg.views.text import advice, encode_csv
from imgseg.workflows.jobs import Job, Product, Row, Target
from imgseg.workflows.outputs import named_target
from imgseg.workflows.settings import Setting

if TYPE_CHECKING:
    from imgseg.workflows.sources import Sources


class _Sweep(NamedTuple):
    settings: list[Setting]
    sources: "Sources"
    views: dict[str, Target]  # Those that show this one image's pictures.


@click.command(cls=options.Command, short_help="Sweep thresholds and methods, and recommend one.")
@options.inputs
@option(
    "Method",
    "-m",
    "--method",
    type=options.listed(options.one_of(METHODS)),
    metavar="NAME,...",
    default="qtd",
    help=f"Any of {', '.join(METHODS)}.",
)
@tables.method_flags(sweeping=True)
@tables.feature_flags(sweeping=True)
@options.scores
@options.no_silhouette
@option("Output", "--csv", metavar="FILE", help="Write the rows as CSV.")
@option(
    "Output", "--plot", metavar="FILE", help="Draw the results and the curves: .png, .svg or .pdf."
)
@option(
    "Output",
    "--report",
    metavar="FILE.html",
    help="Write a page for stepping through the settings.",
)
@options.frame
@options.running
def compare(**arguments: Any) -> int:
    """Try many settings on images, score each, and recommend one for each method.

    Example: imgseg compare photo.png -t 8,16,32 --report photo.html
    """
    from imgseg.workflows.comparing import plan_sweep

    methods = arguments["method"]
    settings = plan_sweep(methods, tables.method_values(arguments, methods))
    check_scoring(arguments, settings)
    targets = {
        name: named_target(arguments[name], kind)
        for name, kind in COMPARISON_KINDS.items()
        if arguments[name]
    }
    sources, run = sources_of(arguments), Run(arguments)
    run.plan_shared_outputs([target.path for target in targets.values()])
    for job in run.jobs:
        if job.error and arguments["truth"]:
            raise OptionError(f"{job.name}: {job.error}")
    if len(run.jobs) > 1 and "report" in targets:
        raise OptionError("--report shows one image; name one, or use --plot and --csv")
    if len(run.jobs) > 1:
        files = _compare_several(run, _Sweep(settings, sources, {}), targets)
    else:
        files = _compare_single(run, _Sweep(settings, sources, targets), arguments)
    run.write(files)
    return run.finish()


def _compare_single(run: Run, sweep: _Sweep, arguments: options.Arguments) -> dict[str, bytes]:
    with run.printer.progress(len(sweep.settings), "settings") as step:
        outcomes = list(
            run.successes(partial(_sweep_one, sweep, None if arguments["scheduler"] else step))
        )
    for rows, *_, files in outcomes:
        _show(run.printer, rows)
        if "csv" in sweep.views:
            files[sweep.views["csv"].path] = encode_csv(rows)
        return dict(files)
    return {}


def _compare_several(run: Run, sweep: _Sweep, targets: dict[str, Target]) -> dict[str, bytes]:
    from imgseg.workflows.comparing import SweepSummary, single_settings

    printer, summary, kept = run.printer, SweepSummary(), []
    printer.start_table("input", [job.name for job in run.jobs])
    for rows, *_ in run.successes(partial(_sweep_one, sweep, None)):
        summary.add(rows)
        kept += rows if "csv" in targets else []
        for row in rows:
            if row["recommended"] and not printer.as_json:
                printer.table_row(row["input"], row | {"recommended": False}, row["setting"])
    if not (means := [row | run.counts() for row in summary.rows()]):
        return {}
    title = f"Means over {means[0]['done']:,} images"
    for row in means if printer.as_json else ():
        printer.json(row)
    if not printer.as_json:
        printer.line(f"\n{title}:")
    _show(printer, means)
    for text in summary.caveats:
        printer.notice(text)
    files = {targets["csv"].path: encode_csv(kept + means)} if "csv" in targets else {}
    if plot := targets.get("plot"):
        from imgseg.views.plots import plot_sweep

        files[plot.path] = plot_sweep(title, single_settings(means), [], plot.file_format)
    return files


def _show(printer: Printer, rows: list[Row]) -> None:
    if printer.as_json:
        return
    printer.start_table("setting", [row["setting"] for row in rows], rows)
    for row in rows:
        printer.table_row(row["setting"], row, "<- recommended" * row["recommended"])
    printer.line("\n".join(["", *advice(rows)]))


def _sweep_one(plan: _Sweep, step: Callable[[], None] | None, job: Job) -> Product:
    from imgseg.views.comparison import sweep_and_draw

    study, title = plan.sources.study(job), Path(job.name).name
    rows, files = sweep_and_draw(study, plan.settings, plan.views, title, step)
    return Product(rows, extra=files)
