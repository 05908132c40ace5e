"""`imgseg palette`."""

from functools import partial
from typing import Any

import click

from imgseg.batch.jobs import Job, Row
from imgseg.batch.outputs import Kind
from imgseg.batch.text import printable
from imgseg.cli import options
from imgseg.cli.options import option
from imgseg.cli.printing import Printer
from imgseg.cli.running import Run
from imgseg.compression.palette.defaults import PALETTE_FILE_FORMATS
from imgseg.runtime import defaults
from imgseg.runtime.errors import OutputError

_SWATCH = " " * 8
_SHARED = "shared"


@click.command(cls=options.Command, short_help="List the main colours of images.")
@options.inputs
@option(
    "Palette",
    "-k",
    "--colors",
    "k",
    **options.whole(1, defaults.COLORS),
    default=defaults.K,
    help="How many colours, up to 256.",
)
@option("Palette", "--shared-palette", is_flag=True, help="Choose one palette for all inputs.")
@options.outputs("gpl, pal, act, hex, json or png")
@options.frame
@options.running
def palette(**arguments: Any) -> int:
    """List the main colours of images, with their shares. With -o, -d or --format, save them.

    Example: imgseg palette logo.png -k 5 -o logo.gpl
    """
    from imgseg.batch.palettes import list_colours

    run = Run(arguments)
    saves = bool(arguments["output"] or arguments["directory"] or arguments["file_format"])
    options.refuse_unused({("force", "skip_existing"): (saves, "-o, -d or --format")})
    kinds = [Kind("palette", PALETTE_FILE_FORMATS, ".palette")] * saves
    if arguments["shared_palette"]:
        return _list_shared(run, kinds, arguments["k"])
    run.plan_outputs(kinds)
    task = partial(list_colours, arguments["k"], run.request)
    return run.tabulate(task, partial(_show, run.printer))


def _list_shared(run: Run, kinds: list[Kind], k: int) -> int:
    """The set's output is named as that of one input called "shared" would be."""
    from imgseg.batch.palettes import census_of, list_census
    from imgseg.compression.palette.census import total_census

    inputs, whole = run.jobs, Job(_SHARED, _SHARED)
    run.jobs = [whole]
    run.plan_outputs(kinds, also_read=[job.name for job in inputs])
    run.jobs = inputs if run.jobs else []
    if whole.error:
        raise OutputError(whole.error)
    outcomes = run.successes(partial(census_of, run.request))
    if census := total_census(outcome.extra for outcome in outcomes):
        [row], files, _ = list_census(k, census, whole)
        row = {"input": _SHARED, **row}
        if not run.printer.as_json:
            _show(run.printer, row)
        run.write({target.path: data for target, data in files.items()})
        if run.printer.as_json:
            run.printer.json(row | ({"outputs": [each.path for each in files]} if files else {}))
            run.printer.json({"summary": True, **run.counts()})
    return run.finish()


def _show(printer: Printer, row: Row) -> None:
    printer.line(printable(row["input"]))
    for code, share in zip(row["colors"], row["shares"], strict=True):
        red, green, blue = bytes.fromhex(code[1:])
        printer.line(f"{click.style(_SWATCH, bg=(red, green, blue))} {code} {share:6.1%}")
    for path in row.get("outputs", ()):
        printer.wrote(path)
