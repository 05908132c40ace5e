"""The command `imgseg compress`."""

from dataclasses import replace
from functools import partial
from typing import Any

import click

from imgseg.batch.compressing import (
    animated_format,
    check_if_smaller,
    compress_by_codec,
    compress_by_palette,
    count_colours,
    replace_if_smaller,
)
from imgseg.batch.inputs import Selection
from imgseg.batch.jobs import Task, sizes_row
from imgseg.batch.outputs import TRACING, OutputKind
from imgseg.cli import options
from imgseg.cli.options import Arguments, byte_size, flag, flags, option, typed_values
from imgseg.cli.running import Run
from imgseg.compression.palette.histogram import sum_histograms
from imgseg.compression.palette.options import OPTIONS, PaletteOptions
from imgseg.compression.palette.quantise import palette_of_histogram
from imgseg.io.formats import PALETTE_IMAGE_FORMATS, image_formats
from imgseg.io.palettes import read_palette

# These options are listed under other headings of the help. Both methods take `max_bytes`.
_MAX_BYTES, _KEEP_METADATA = OPTIONS["max_bytes"], OPTIONS["keep_metadata"]
_PALETTE_OPTIONS = [each for each in OPTIONS.values() if each not in (_MAX_BYTES, _KEEP_METADATA)]

# These are the jobs that users expect of a compressor, but that other tools do.
_FOR_JPEG = "imgseg does not recompress JPEG; use an encoder such as jpegli or MozJPEG"
_OTHER_FORMATS = {
    "jpg": _FOR_JPEG,
    "avif": "To write AVIF, use an encoder such as avifenc",
    "jxl": "To write JPEG XL, use an encoder such as cjxl",
    "svg": TRACING,
}
_LEFT_OUT = {  # What to say of the files of these formats, which are not taken from a folder.
    "gif": "To compress GIFs too, add --include '*.png,*.gif'",
    "jpg": _FOR_JPEG,
    "webp": "Use cwebp for lossy ones, or --include '*.webp' for animated and lossless ones",
}
_LEFT_OUT |= {
    name: f"To make PNGs of such files too, add --include '*.png,*.{name}'"
    for name in sorted(image_formats() - {"png", *_LEFT_OUT})
}


@click.command(
    cls=options.Command,
    everyday=("-m", "-k", "--quality", "--max-bytes", "--max-error", "--in-place"),
)
@options.inputs
@option(
    "Method",
    "-m",
    "--method",
    **options.choice(["palette", "qtd"]),
    default="palette",
    help="Use palette (fewer colours) or qtd (a bounded error).",
)
@flag("Method", _MAX_BYTES, type=byte_size)
@option(
    "Method",
    "--max-error",
    metavar="E|N%",
    default="0",
    help="For qtd: change no sample by more than this. 0 is lossless.",
)
@flags("Palette", _PALETTE_OPTIONS)
@option("Palette", "--shared-palette", is_flag=True, help="Choose one palette for all inputs.")
@options.outputs("png, gif or webp")
@option("Output", "--in-place", is_flag=True, help="Replace each input if the result is smaller.")
@option(
    "Output",
    "--check",
    is_flag=True,
    help="List the files that --in-place would shrink, and exit with 1 if there are any.",
)
@flag("Output", _KEEP_METADATA)
@options.frame
@options.running
def compress(**arguments: Any) -> int:
    """Shrink images and animations with a palette, or into .qtd files. From a
    folder, -m palette takes only the PNGs, unless --include names others.

    \b
    Examples:
      imgseg compress photo.png --quality 70
      imgseg compress site/ -d small --max-bytes 200KB
      imgseg compress site/ --in-place --include '*.png,*.gif'
      imgseg compress heights.tif -m qtd --max-error 0.05
    """
    by_palette = arguments["method"] == "palette"
    palette_only = [name for name in OPTIONS if name != _MAX_BYTES.name]
    options.refuse_unused(
        {
            (*palette_only, "shared_palette", "in_place", "check"): (by_palette, "-m palette"),
            ("max_error",): (not by_palette, "-m qtd"),
            ("k", "shared_palette"): (
                not arguments["palette"],
                "a run without --palette",
            ),
            ("file_format", "frame"): (not arguments["in_place"], "a run without --in-place"),
            ("output", "directory", "file_format", "frame", "force", "skip_existing"): (
                not arguments["check"],
                "a run without --check",
            ),
        }
    )
    if by_palette and (arguments["output"] or "").lower().endswith(".qtd"):
        raise click.UsageError("A .qtd file needs -m qtd.")
    return _by_palette(arguments) if by_palette else _by_codec(arguments)


def _by_palette(arguments: Arguments) -> int:
    """Compress every input by palette, after a first pass over them if they are to share one."""
    fixed = read_palette(arguments["palette"]) if arguments["palette"] else None
    chosen = replace(PaletteOptions(**typed_values(arguments, OPTIONS.values())), palette=fixed)
    selection = Selection({"png"}, advice=_LEFT_OUT)
    run = Run(arguments, None if arguments["include"] else selection)
    all_jobs = [replace(job) for job in run.jobs]  # A resumed run must get the same palette.
    kind = OutputKind("image", PALETTE_IMAGE_FORMATS, "" if arguments["directory"] else ".min")
    kind = kind._replace(
        format_for=partial(animated_format, run.read_options), advice=_OTHER_FORMATS
    )
    if not arguments["check"]:
        run.plan_outputs([kind])
    if arguments["shared_palette"] and run.jobs:
        results = run.each(partial(count_colours, run.read_options), all_jobs)
        # A file that cannot be read fails again, with a message, when it is compressed.
        if histogram := sum_histograms(each.extra for _, each in results if each.error is None):
            shared = palette_of_histogram(histogram, chosen.k, alpha=True)
            chosen = replace(chosen, palette=shared.colors)
    if arguments["check"]:
        return _check(run, partial(check_if_smaller, chosen, run.read_options))
    task = replace_if_smaller if arguments["in_place"] else compress_by_palette
    return run.tabulate(partial(task, chosen, run.read_options))


def _check(run: Run, task: Task) -> int:
    """List the files that would shrink. The exit status is 1 if there are any."""
    printer, before, after, shrinking = run.printer, 0, 0, 0
    printer.start_table("input", [job.name for job in run.jobs])
    for result in run.successes(task):
        [row] = result.rows
        before, after = before + row["bytes_in"], after + row["bytes_out"]
        shrinks = row["bytes_out"] < row["bytes_in"]
        shrinking += shrinks
        if shrinks and not printer.as_json:
            printer.table_row(row["input"], row)
    if not printer.as_json:
        files = f"{shrinking:,} of {run.done:,} file{'s' * (run.done != 1)} would shrink"
        remedy = f", by {before - after:,} bytes; replace --check with --in-place to do that"
        printer.line(files + remedy * (shrinking > 0))
    elif run.several:
        sizes = sizes_row(before, after) if before else {}
        printer.json({"summary": True, **run.counts(), **sizes})
    return int(shrinking > 0 or run.failed > 0)


def _by_codec(arguments: Arguments) -> int:
    """Compress every input to a .qtd file. The codec is imported only when it is used."""
    from imgseg.compression.qtd.bounds import check_limits

    check_limits(arguments["max_error"], arguments["max_bytes"])
    run = Run(arguments)
    run.plan_outputs([OutputKind("image", ("qtd",), "")])
    return run.tabulate(
        partial(compress_by_codec, arguments["max_error"], arguments["max_bytes"], run.read_options)
    )
