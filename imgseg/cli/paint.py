"""The command `imgseg paint`."""

import threading
import webbrowser
from typing import Any

import click

from imgseg.batch.text import printable
from imgseg.cli import options
from imgseg.cli.options import option
from imgseg.cli.printing import Printer
from imgseg.painting.workspace import Workspace
from imgseg.runtime.errors import check_extra


@click.command(cls=options.Command, everyday=("--names", "--port", "--no-browser"))
@options.inputs
@option(
    "Options",
    "-d",
    "--directory",
    metavar="DIR",
    default="painted",
    help="Keep the strokes, the cutouts and the model in this folder.",
)
@option("Options", "--names", metavar="FILE", help="Start with the class names in this file.")
@option(
    "Options",
    "--port",
    **options.whole(1, 65535),
    show_default="any free one",
    help="Listen on this port.",
)
@option(
    "Options", "--no-browser", is_flag=True, help="Print the address without opening a browser."
)
def paint(**arguments: Any) -> int:
    """Click and scribble on pictures in your browser, to cut objects out or to
    train a model for your own classes. Every stroke is saved at once.

    Example: imgseg paint photos/
    """
    check_extra("paint", "paint")
    from imgseg.painting.server import PaintServer

    printer = Printer(as_json=False, quiet=False)
    workspace = Workspace(arguments["inputs"], arguments["directory"], arguments["names"])
    server = PaintServer(workspace, arguments["port"] or 0)
    printer.line(f"Paint at {server.url}")
    printer.line(f"Your work is kept in {printable(arguments['directory'])}. Press Ctrl-C to stop.")
    if not arguments["no_browser"]:
        # Some browsers do not return until they are closed, and they need the server meanwhile.
        threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
    server.serve()
    return 0
