"""`imgseg palette`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from imgseg.cli import options
from imgseg.cli.options import option
from imgseg.cli.printing import Printer
from imgseg.cli.running import Run
from imgseg.io.limits import Request
from imgseg.runtime import defaults
from imgseg.views.text import printable
from imgseg.workflows.jobs import Job, Product, Row
from imgseg.workflows.outputs import Kind

_SWATCH = " " * 8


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
@options.outputs("gpl, hex, json or png")
@options.frame
@options.running
def palette(**given: Any) -> int:
    """List the main colours of images, with their shares. With -o, -d or --format, save them.

    Example: imgseg palette logo.png -k 5 -o logo.gpl
    """
    run = Run(given)
    saves = bool(given["output"] or given["directory"] or given["file_format"])
    options.refuse_unused({("force", "skip_existing"): (saves, "-o, -d or --format")})
    run.plan_outputs([Kind("palette", defaults.PALETTE_FILE_FORMATS, ".palette")] * saves)
    return run.tabulate(partial(_list_one, given["k"], run.request), partial(_show, run.printer))


def _list_one(k: int, request: Request, job: Job) -> Product:
    from imgseg.compression.palette.choose import palette as main_colours
    from imgseg.io.palettes import encode_palette, hex_codes
    from imgseg.io.read import read_stored
    from imgseg.runtime.notices import notice

    image = read_stored(job.source(), request)
    colours, shares = main_colours(image, k)
    if len(colours) < k:
        notice(f"only {len(colours)} of {k} colours: the image has no more")
    name = Path(job.relative).stem
    files = {
        each: encode_palette(colours, shares, name, each.file_format)
        for each in job.targets.values()
    }
    row = {"width": image.width, "height": image.height, "k": k}
    return Product([row | {"colors": hex_codes(colours), "shares": shares.tolist()}], files)


def _show(printer: Printer, row: Row) -> None:
    printer.line(printable(row["input"]))
    for code, share in zip(row["colors"], row["shares"], strict=True):
        red, green, blue = bytes.fromhex(code[1:])
        printer.line(f"{click.style(_SWATCH, bg=(red, green, blue))} {code} {share:6.1%}")
    for path in row.get("outputs", ()):
        printer.wrote(path)
