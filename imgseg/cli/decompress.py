"""The command `imgseg decompress`."""

from functools import partial
from typing import Any

import click

from imgseg.batch.compressing import decompress_job
from imgseg.batch.inputs import Selection
from imgseg.batch.outputs import OutputKind
from imgseg.cli import options
from imgseg.cli.running import Run
from imgseg.io.formats import LOSSLESS_FORMATS


@click.command(cls=options.Command)
@options.paths("FILE.qtd...")
@options.outputs("png, tif or npy")
@options.frame
@options.running
def decompress(**arguments: Any) -> int:
    """Restore images from .qtd files, or from folders of them.

    The output is a PNG, or a TIFF if PNG cannot hold the data. A stack is restored whole, unless
    --frame picks one of its pictures.

    Example: imgseg decompress scan.qtd -o scan.tif
    """
    run = Run(arguments, Selection({"qtd"}))
    run.plan_outputs([OutputKind("image", LOSSLESS_FORMATS, ".restored", follows_data=True)])
    return run.tabulate(partial(decompress_job, run.read_options))
