"""`imgseg compare`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from imgseg.cli import options
from imgseg.cli.options import option
from imgseg.cli.printing import Printer
from imgseg.cli.running import Run
from imgseg.io.files import write_files
from imgseg.io.limits import Request
from imgseg.runtime import defaults
from imgseg.runtime.errors import OptionError
from imgseg.views.text import advice, encode_csv
from imgseg.workflows.jobs import STREAM, Job, Product, Row, Target
from imgseg.workflows.outputs import Kind, check_not_read, named_target

if TYPE_CHECKING:
    from imgseg.workflows.study import Options, Result, Setting

_KINDS = (
    Kind("csv", ("csv",), ""),
    Kind("plot", defaults.FIGURE_FORMATS, ""),
    Kind("report", ("html", "htm"), ""),
)


class _Sweep(NamedTuple):
    settings: list["Setting"]
    chosen: "Options"
    request: Request
    views: dict[str, Target]  # Those that show this one image's pictures.


@click.command(cls=options.Command, short_help="Sweep thresholds and methods, and recommend one.")
@options.inputs
@option(
    "Method",
    "-m",
    "--method",
    type=options.listed(options.one_of(defaults.METHODS)),
    metavar="NAME,...",
    default="qtd",
    help="Any of qtd, kmeans, merge.",
)
@option(
    "Method",
    "-t",
    "--threshold",
    type=options.listed(str),
    metavar="T,...",
    show_default="12 from 1% to 48%",
    help="qtd: thresholds, as in 8,16 or 2%,4%.",
)
@option(
    "Method",
    "-k",
    type=options.listed(options.count),
    metavar="N,...",
    show_default="kmeans 2 to 16, merge auto",
    help="kmeans, merge: counts.",
)
@options.methods
@options.features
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
def compare(**given: Any) -> int:
    """Try many settings on images, score each, and recommend one for each method.

    Example: imgseg compare photo.png -t 8,16,32 --report photo.html
    """
    from imgseg.cli.studies import study_options
    from imgseg.workflows.comparing import plan_sweep

    chosen = study_options(given, given["method"])
    settings = plan_sweep(given["method"], given["threshold"], given["k"], chosen)
    targets = {
        kind.name: named_target(given[kind.name], kind) for kind in _KINDS if given[kind.name]
    }
    run = Run(given)
    check_not_read((target.path for target in targets.values()), run.jobs)
    for job in run.jobs:
        if job.error and given["truth"]:
            raise OptionError(f"{job.name}: {job.error}")
    if len(run.jobs) > 1 and "report" in targets:
        raise OptionError("--report shows one image; name one, or use --plot and --csv")
    if len(run.jobs) > 1:
        files = _compare_several(run, _Sweep(settings, chosen, run.request, {}), targets)
    else:
        files = _compare_single(run, _Sweep(settings, chosen, run.request, targets), given)
    write_files({Path(path): data for path, data in files.items() if path != STREAM})
    for path, data in files.items():
        click.echo(data, nl=False) if path == STREAM else run.printer.wrote(path)
    return run.finish()


def _compare_single(run: Run, sweep: _Sweep, given: options.Given) -> dict[str, bytes]:
    with run.printer.progress(len(sweep.settings), "settings") as step:
        outcomes = list(
            run.successes(partial(_sweep_one, sweep, None if given["scheduler"] else step))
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
    from imgseg.cli.studies import open_study
    from imgseg.views.previews import Previews
    from imgseg.workflows.comparing import sweep

    study = open_study(job, plan.chosen, plan.request)
    plot, report = plan.views.get("plot"), plan.views.get("report")
    previews = None
    if plot or report:
        previews = Previews(study.image, len(plan.settings), figure=bool(plot), page=bool(report))

    def observe(result: "Result") -> None:
        if previews:
            previews.add(result.segmentation())
        if step:
            step()

    rows, files = sweep(study, plan.settings, observe), {}
    if previews and plot:
        from imgseg.views.plots import plot_sweep

        files[plot.path] = plot_sweep(
            Path(job.name).name, rows, previews.thumbnails, plot.file_format
        )
    if previews and report:
        from imgseg.views.report import render_report

        files[report.path] = render_report(Path(job.name).name, rows, previews)
    return Product(rows, extra=files)
