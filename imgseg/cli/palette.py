"""The command `imgseg palette`."""

from functools import partial
from typing import Any

import click

from imgseg.batch.compressing import count_colours, list_colours, main_colours
from imgseg.batch.jobs import Job, Row
from imgseg.batch.outputs import OutputKind
from imgseg.batch.text import printable
from imgseg.cli import options
from imgseg.cli.options import option
from imgseg.cli.printing import Printer
from imgseg.cli.running import Run
from imgseg.compression.palette.histogram import sum_histograms
from imgseg.compression.palette.options import COLORS, MAIN_COLORS, PALETTE_FILE_FORMATS
from imgseg.runtime.errors import OutputError

_SWATCH = " " * 8
_SHARED = "shared"


@click.command(cls=options.Command, everyday=("-k",))
@options.inputs
@option(
    "Palette",
    "-k",
    "--colors",
    "k",
    **options.whole(1, COLORS),
    default=MAIN_COLORS,
    help="Find this many colours, from 1 to 256.",
)
@option("Palette", "--shared-palette", is_flag=True, help="Choose one palette for all inputs.")
@options.outputs("gpl, pal, act, hex, json or png")
@options.frame
@options.running
def palette(**arguments: Any) -> int:
    """List the main colours of each image, and the share of it that each covers.

    To save them as a palette file, give -o, -d or --format.

    Example: imgseg palette logo.png -k 5 -o logo.gpl
    """
    run = Run(arguments)
    saves = bool(arguments["output"] or arguments["directory"] or arguments["file_format"])
    options.refuse_unused({("force", "skip_existing"): (saves, "-o, -d or --format")})
    kinds = [OutputKind("palette", PALETTE_FILE_FORMATS, ".palette")] * saves
    if arguments["shared_palette"]:
        return _list_shared(run, kinds, arguments["k"])
    run.plan_outputs(kinds)
    task = partial(list_colours, arguments["k"], run.read_options)
    return run.tabulate(task, partial(_show, run.printer))


def _list_shared(run: Run, kinds: list[OutputKind], k: int) -> int:
    """List one palette for all the inputs. Its file is named as if for an input called "shared"."""
    inputs, whole = run.jobs, Job(_SHARED, _SHARED)
    run.also_read += [job.name for job in inputs]
    run.jobs = [whole]
    run.plan_outputs(kinds)
    run.jobs = inputs if run.jobs else []  # --skip-existing may have dropped the one job.
    if whole.error:
        raise OutputError(whole.error)
    results = run.successes(partial(count_colours, run.read_options))
    if histogram := sum_histograms(result.extra for result in results):
        row, files = main_colours(k, histogram, whole)
        row = {"input": _SHARED, **row}
        if not run.printer.as_json:
            _show(run.printer, row)
        run.write({target.path: data for target, data in files.items()})
        if run.printer.as_json:
            run.printer.json(row | ({"outputs": [each.path for each in files]} if files else {}))
            run.printer.json({"summary": True, **run.counts()})
    return run.finish()


def _show(printer: Printer, row: Row) -> None:
    """Print an input's colours as swatches, with their hex codes and shares."""
    printer.line(printable(row["input"]))
    for code, share in zip(row["colors"], row["shares"], strict=True):
        red, green, blue = bytes.fromhex(code[1:])
        printer.line(f"{click.style(_SWATCH, bg=(red, green, blue))} {code} {share:6.1%}")
    for path in row.get("outputs", ()):
        printer.wrote(path)
