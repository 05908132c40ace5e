"""`imgseg compress`."""

from dataclasses import fields, replace
from functools import partial
from typing import Any

import click

from imgseg.batch.inputs import Selection
from imgseg.batch.outputs import Kind
from imgseg.cli import options, parsing
from imgseg.cli.options import Arguments, option
from imgseg.cli.running import Run
from imgseg.compression.palette.defaults import DITHER_PATTERNS
from imgseg.runtime import defaults

_PALETTE_ONLY = (
    "k",
    "dither",
    "dither_pattern",
    "loss",
    "effort",
    "min_psnr",
    "palette",
    "shared_palette",
    "in_place",
    "keep_metadata",
)


@click.command(
    cls=options.Command, short_help="Shrink images: by palette, or within an error bound."
)
@options.inputs
@option(
    "Method",
    "-m",
    "--method",
    **options.choice(["palette", "qtd"]),
    default="palette",
    help="palette (a PNG) or qtd (a bounded error).",
)
@option(
    "Method",
    "--max-bytes",
    type=parsing.byte_size,
    metavar="SIZE",
    help="The best picture that fits, per file, as in 200KB.",
)
@option(
    "Method",
    "--max-error",
    metavar="E|N%",
    default="0",
    help="qtd: no sample changes by more; 0 is lossless.",
)
@option(
    "Palette",
    "-k",
    "--colors",
    "k",
    **options.whole(2, defaults.COLORS),
    default=defaults.COLORS,
    help="Most colours, from 2 to 256.",
)
@option(
    "Palette",
    "--loss",
    type=float,
    metavar="0..100",
    show_default=str(defaults.LOSS),
    help="Trade detail for bytes; 0 is the nearest colour.",
)
@option(
    "Palette",
    "--dither",
    type=float,
    metavar="0..1",
    show_default="to suit the picture",
    help="Hide bands in smooth areas.",
)
@option(
    "Palette",
    "--dither-pattern",
    **options.choice(DITHER_PATTERNS),
    default=DITHER_PATTERNS[0],
    help="diffusion, or ordered for a regular grid.",
)
@option(
    "Palette",
    "--effort",
    **options.whole(1, 10),
    show_default=f"{defaults.EFFORT}, or {defaults.LARGE_EFFORT} if large",
    help="From 1 (quick) to 10 (small).",
)
@option(
    "Palette",
    "--min-psnr",
    type=float,
    metavar="DB",
    help="The smallest file that reaches this PSNR.",
)
@option(
    "Palette",
    "--palette",
    metavar="FILE",
    help="Use these colours: .gpl, .pal, .act, .hex, .json, a picture.",
)
@option("Palette", "--shared-palette", is_flag=True, help="Choose one palette for all inputs.")
@options.outputs("png, gif or webp")
@option("Output", "--in-place", is_flag=True, help="Replace each PNG or animation, if smaller.")
@option(
    "Output", "--keep-metadata", is_flag=True, help="Copy text, EXIF and XMP, as --in-place does."
)
@options.frame
@options.running
def compress(**arguments: Any) -> int:
    """Shrink images and animations by palette, or to .qtd files with a bound on the error.

    Of a folder, -m palette takes the PNGs, unless --include names others.

    \b
    Examples:
      imgseg compress site/ -d small --max-bytes 200KB
      imgseg compress site/ --in-place --include '*.png,*.gif'
      imgseg compress heights.tif -m qtd --max-error 0.05
    """
    by_palette = arguments["method"] == "palette"
    options.refuse_unused(
        {
            _PALETTE_ONLY: (by_palette, "-m palette"),
            ("max_error",): (not by_palette, "-m qtd"),
            ("k", "shared_palette"): (
                not arguments["palette"],
                "a palette to choose, without --palette",
            ),
            ("file_format", "frame"): (not arguments["in_place"], "a new file, without --in-place"),
        }
    )
    if by_palette and (arguments["output"] or "").lower().endswith(".qtd"):
        raise click.UsageError("A .qtd file needs -m qtd.")
    return _by_palette(arguments) if by_palette else _by_quadtree(arguments)


def _by_palette(arguments: Arguments) -> int:
    from imgseg.batch.compressing import animated_format, compress_by_palette
    from imgseg.compression.palette.census import total_census
    from imgseg.compression.palette.choose import palette_of_census
    from imgseg.compression.palette.options import PaletteOptions
    from imgseg.io.palettes import read_palette

    fixed = read_palette(arguments["palette"]) if arguments["palette"] else None
    named = {field.name: arguments[field.name] for field in fields(PaletteOptions)}
    chosen = replace(PaletteOptions(**named), palette=fixed)
    run = Run(arguments, None if arguments["include"] else Selection({"png"}, mentioned="gif"))
    everything = [replace(job) for job in run.jobs]  # A resumed run must get the same palette.
    kind = Kind("image", defaults.PALETTE_IMAGE_FORMATS, "" if arguments["directory"] else ".min")
    kind = kind._replace(format_for=partial(animated_format, run.request))
    run.plan_outputs([kind], also_read=[arguments["palette"]] if arguments["palette"] else [])
    if arguments["shared_palette"] and run.jobs:
        from imgseg.batch.palettes import census_of

        outcomes = run.each(partial(census_of, run.request), everything)
        # A file that cannot be read fails again in its turn, with its own message.
        if census := total_census(each.extra for _, each in outcomes if each.error is None):
            chosen = replace(chosen, palette=palette_of_census(census, chosen.k, alpha=True).colors)
    return run.tabulate(partial(compress_by_palette, chosen, run.request, arguments["in_place"]))


def _by_quadtree(arguments: Arguments) -> int:
    from imgseg.batch.archiving import compress_by_quadtree
    from imgseg.compression.qtd.bounds import check_limits

    check_limits(arguments["max_error"], arguments["max_bytes"])
    run = Run(arguments)
    run.plan_outputs([Kind("image", ("qtd",), "")])
    return run.tabulate(
        partial(compress_by_quadtree, arguments["max_error"], arguments["max_bytes"], run.request)
    )
