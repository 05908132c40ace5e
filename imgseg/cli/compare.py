"""The command `imgseg compare`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import click

from imgseg.batch.inputs import Selection
from imgseg.batch.jobs import JobResult, Task
from imgseg.batch.text import printable
from imgseg.cli import options
from imgseg.cli.options import Arguments, flag, option, parser, typed_values, was_given
from imgseg.cli.printing import Printer
from imgseg.cli.running import Run
from imgseg.cli.segment import segment
from imgseg.cli.segment_options import (
    check_scoring,
    feature_flags,
    implied_method,
    job_reader,
    large_picture_flags,
    method_flags,
    method_values,
    score_flags,
)
from imgseg.comparison.compare import PALETTE_INPUTS, Comparison, Findings, output_targets
from imgseg.comparison.palettes import LOSS_OPTION, PALETTE
from imgseg.comparison.ranking import RANKABLE, Goal, badge
from imgseg.comparison.sweep import SWEPT_METHODS, CommandTemplate, Sweep, compresses, plan_sweep
from imgseg.runtime.errors import OptionError
from imgseg.segmentation.methods import METHODS
from imgseg.segmentation.pipeline import Setting, options_of

# These arguments are not copied into the `segment` command of a row. Either they do not affect a
# result, or the row's setting supplies them.
_NOT_PASSED_ON = {
    *("inputs", "method", "csv", "jobs", "scheduler", "as_json", "quiet"),
    *(each.name for method in METHODS.values() for each in options_of(method)),
}
# A sweep of palettes takes only these arguments.
_FOR_PALETTE = {
    *("inputs", "method", "k", "loss", "rank_by", "min_psnr", "csv", "plot", "report"),
    *("frame", "include", "max_pixels", "jobs", "scheduler", "as_json", "quiet"),
}


@click.command(cls=options.Command, everyday=("-m", "-t", "-k", "--truth", "--plot", "--report"))
@options.inputs
@option(
    "Method",
    "-m",
    "--method",
    **options.several(SWEPT_METHODS, "NAME"),
    default="qtd",
    help=f"Try any of {', '.join(METHODS)}; or palette alone, which compresses.",
)
@method_flags(sweeping=True, others=[PALETTE])
@flag(
    "Method",
    LOSS_OPTION,
    as_list=True,
    help="For palette: give up this much detail for a smaller file, from 0 to 100.",
    show_default=",".join(map(str, PALETTE.sweep["loss"])),
)
@feature_flags(sweeping=True)
@score_flags
@options.no_silhouette
@option(
    "Choice",
    "--rank-by",
    **options.choice(RANKABLE),
    help="Rank the settings by this score, such as covering or mean_iou.",
    show_default="ari with --truth",
)
@option(
    "Choice",
    "--max-segments",
    **options.whole(1),
    help="Recommend the best setting that gives at most N segments.",
)
@option(
    "Choice",
    "--min-psnr",
    type=parser(float),
    metavar="DB",
    help="Recommend the fewest segments or bytes that reach this PSNR.",
)
@option("Output", "--csv", metavar="FILE", help="Write the table as a CSV file.")
@option(
    "Output",
    "--plot",
    metavar="FILE",
    help="Plot the results in a .png, .svg or .pdf file.",
)
@option(
    "Output",
    "--report",
    metavar="FILE.html",
    help="Write an offline web page for inspecting the results.",
)
@options.frame
@large_picture_flags
@options.running
def compare(**arguments: Any) -> int:
    """Try many settings, score each one, and print the command for the best.
    To try several values of an option, separate them with commas.

    \b
    Examples:
      imgseg compare photo.png -t 8,16,32 --report photo.html
      imgseg compare photo.png -m palette -k 8,32,256 --plot sizes.png
    """
    by_palette = compresses(arguments["method"])
    settings = _palette_settings(arguments) if by_palette else _segmentation_settings(arguments)
    if arguments["tiled"]:
        from imgseg.cli.tiled import compare_by_tiles  # This imports tifffile, which is slow.

        return compare_by_tiles(arguments, settings)
    goal = Goal(arguments["rank_by"], arguments["max_segments"], arguments["min_psnr"])
    goal.check(bool(arguments["truth"]), not arguments["no_silhouette"], by_palette)
    arguments["scores"] = goal.families(arguments["scores"])
    sweep = Sweep(settings, goal, _command_template(arguments))
    comparison = Comparison(sweep, output_targets(arguments))
    selection = Selection(PALETTE_INPUTS) if by_palette and not arguments["include"] else None
    reader, run = job_reader(arguments), Run(arguments, selection)
    for job in run.jobs:
        if job.error and arguments["truth"]:
            raise OptionError(f"{job.name}: {job.error}")

    printer, several = run.printer, len(run.jobs) > 1
    if several:
        findings = comparison.of_files(run, reader, partial(_run_printing_best, run))
    else:
        with printer.progress(len(settings), "settings") as step:
            on_setting = None if arguments["scheduler"] else step  # A remote worker cannot call it.
            findings = comparison.of_files(run, reader, run.successes, on_setting)
    if findings:
        _print_findings(printer, findings, several)
        run.write(findings.files)
    return run.finish()


def _palette_settings(arguments: Arguments) -> list[Setting]:
    unused = tuple(name for name in arguments if name not in _FOR_PALETTE)
    options.refuse_unused({unused: (False, "a method that segments, and not -m palette")})
    return plan_sweep([PALETTE.name], typed_values(arguments, PALETTE.options))


def _segmentation_settings(arguments: Arguments) -> list[Setting]:
    options.refuse_unused({("loss",): (False, "-m palette")})
    implied = implied_method(arguments)
    methods = [implied] if implied else arguments["method"]
    settings = plan_sweep(methods, method_values(arguments, methods))
    check_scoring(arguments, settings)
    return settings


def _command_template(arguments: Arguments) -> CommandTemplate:
    """The inputs, and the given flags that every row's command must repeat."""
    names = [each.name for each in segment.params if each.name not in _NOT_PASSED_ON]
    shared = {name: arguments[name] for name in names if name and was_given(name)}
    return CommandTemplate(arguments["inputs"], shared | {"scores": arguments["scores"]})


def _run_printing_best(run: Run, task: Task) -> Iterator[JobResult]:
    """Yield each image's results, after printing its best setting, or that of each method."""
    printer = run.printer
    printer.start_table("input", [job.name for job in run.jobs])
    for result in run.successes(task):
        winners = [row for row in result.rows if row["winner"]]
        if not printer.as_json:
            for row in winners or [row for row in result.rows if row["recommended"]]:
                printer.table_row(row["input"], row | {"recommended": False}, row["setting"])
        yield result


def _print_findings(printer: Printer, findings: Findings, are_means: bool) -> None:
    """Print the table of scores and the recommendation.

    `are_means` says that they cover several images. With --json, only such means are printed,
    since each image's own results have been printed already.
    """
    if printer.as_json:
        for row in findings.rows if are_means else ():
            printer.json(row)
        return
    if are_means:
        printer.line(f"\n{findings.title}:")
    rows, verdict = findings.table, findings.verdict
    printer.start_table("setting", [row["setting"] for row in rows], rows)
    for row in rows:
        label = badge(row, rows)
        is_bold = label in ("winner", "recommended")
        remark = f"<- {label}" if is_bold else label
        printer.table_row(row["setting"], row | {"recommended": is_bold}, remark)
    lines = ["", *verdict.notes, *verdict.preface]
    for text, command in verdict.recommendations:
        lines += [text, *verdict.warnings, f"  {printable(command)}"]
    printer.line("\n".join(lines))
