"""`imgseg compare`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from imgseg.batch.outputs import check_shared_outputs
from imgseg.batch.text import printable
from imgseg.cli import options, parsing, scoring, tables
from imgseg.cli.options import Arguments, option, was_given
from imgseg.cli.printing import Printer
from imgseg.cli.running import Run
from imgseg.cli.segment import segment
from imgseg.cli.studies import check_scoring, sources_of
from imgseg.comparison.commands import Invocation
from imgseg.comparison.kinds import comparison_targets
from imgseg.comparison.ranking import RANKABLE, Goal
from imgseg.runtime.errors import OptionError
from imgseg.segmentation.methods import METHODS
from imgseg.segmentation.settings import options_of

if TYPE_CHECKING:
    from imgseg.batch.sources import Sources
    from imgseg.comparison.sweep import Sweep
    from imgseg.comparison.sweeps import Findings, Targets

# Of what `segment` takes too, these have no bearing on a result, or are the setting's to give.
_NOT_PASSED_ON = {
    *("inputs", "method", "csv", "jobs", "scheduler", "as_json", "quiet"),
    *(each.name for method in METHODS.values() for each in options_of(method)),
}


@click.command(cls=options.Command, short_help="Sweep thresholds and methods, and recommend one.")
@options.inputs
@option(
    "Method",
    "-m",
    "--method",
    **options.several(METHODS, "NAME"),
    default="qtd",
    help=f"Any of {', '.join(METHODS)}.",
)
@tables.method_flags(sweeping=True)
@tables.feature_flags(sweeping=True)
@scoring.score_flags
@options.no_silhouette
@option(
    "Choice",
    "--rank-by",
    **options.choice(RANKABLE),
    help="A score's JSON key, such as covering or mean_iou.",
    show_default="ari with --truth",
)
@option(
    "Choice",
    "--max-segments",
    **options.whole(1),
    help="Allow no more; finds the very threshold for qtd.",
)
@option(
    "Choice",
    "--min-psnr",
    type=parsing.parser(float),
    metavar="DB",
    help="Allow no less; finds the very threshold for qtd.",
)
@option("Output", "--csv", metavar="FILE", help="Write the rows as CSV.")
@option(
    "Output", "--plot", metavar="FILE", help="Draw the results and the curves: .png, .svg or .pdf."
)
@option(
    "Output",
    "--report",
    metavar="FILE.html",
    help="Write a page to inspect the results, or a folder's gallery.",
)
@options.frame
@options.running
def compare(**arguments: Any) -> int:
    """Try many settings on images, score each, and print the command for the best.

    Example: imgseg compare photo.png -t 8,16,32 --report photo.html
    """
    from imgseg.comparison.sweep import Sweep, plan_sweep

    methods = arguments["method"]
    settings = plan_sweep(methods, tables.method_values(arguments, methods))
    check_scoring(arguments, settings)
    goal = Goal(arguments["rank_by"], arguments["max_segments"], arguments["min_psnr"])
    goal.check(bool(arguments["truth"]), not arguments["no_silhouette"])
    arguments["scores"] = goal.families(arguments["scores"])
    targets, sources, run = comparison_targets(arguments), sources_of(arguments), Run(arguments)
    check_shared_outputs([target.path for target in targets.values()], run.jobs)
    for job in run.jobs:
        if job.error and arguments["truth"]:
            raise OptionError(f"{job.name}: {job.error}")
    sweep = Sweep(settings, goal, _invocation(arguments))
    if len(run.jobs) > 1:
        findings = _compare_several(run, sources, sweep, targets)
    else:
        findings = _compare_single(run, sources, sweep, targets, not arguments["scheduler"])
    if findings:
        _show(run.printer, findings)
        run.write(findings.files)
    return run.finish()


def _invocation(arguments: Arguments) -> Invocation:
    names = [each.name for each in segment.params if each.name not in _NOT_PASSED_ON]
    shared = {name: arguments[name] for name in names if name and was_given(name)}
    return Invocation(arguments["inputs"], shared | {"scores": arguments["scores"]})


def _compare_single(
    run: Run, sources: "Sources", sweep: "Sweep", targets: "Targets", is_local: bool
) -> "Findings | None":
    from imgseg.comparison.sweeps import sweep_file

    with run.printer.progress(len(sweep.settings), "settings") as step:
        task = partial(sweep_file, sources, sweep, targets, step if is_local else None)
        outcomes = list(run.successes(task))
    return outcomes[0].extra if outcomes else None


def _compare_several(
    run: Run, sources: "Sources", sweep: "Sweep", targets: "Targets"
) -> "Findings | None":
    from imgseg.comparison.sweeps import Survey, sweep_one_of_several, title_of_means

    printer, survey = run.printer, Survey(sweep, targets)
    printer.start_table("input", [job.name for job in run.jobs])
    for outcome in run.successes(partial(sweep_one_of_several, sources, sweep, targets)):
        survey.add(outcome)
        best = [row for row in outcome.rows if row["winner"]]
        best = best or [row for row in outcome.rows if row["recommended"]]
        for row in () if printer.as_json else best:
            printer.table_row(row["input"], row | {"recommended": False}, row["setting"])
    if not (done := run.counts()["done"]):
        return None
    findings = survey.findings(run.counts())
    for row in findings.rows if printer.as_json else ():
        printer.json(row)
    if not printer.as_json:
        printer.line(f"\n{title_of_means(done)}:")
    return findings


def _show(printer: Printer, findings: "Findings") -> None:
    from imgseg.comparison.verdict import badge

    if printer.as_json:
        return
    rows, verdict = findings.table, findings.verdict
    printer.start_table("setting", [row["setting"] for row in rows], rows)
    for row in rows:
        mark = badge(row, rows)
        is_bold = mark in ("winner", "recommended")
        remark = f"<- {mark}" if is_bold else mark
        printer.table_row(row["setting"], row | {"recommended": is_bold}, remark)
    lines = ["", *verdict.notes, *verdict.preface]
    for text, command in verdict.choices:
        lines += [text, *verdict.warnings, f"  {printable(command)}"]
    printer.line("\n".join(lines))
