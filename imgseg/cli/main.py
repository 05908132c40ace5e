"""The `imgseg` command, and how errors become one line and an exit status."""

import errno
import logging
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import PurePath

import click

import imgseg
from imgseg.batch.text import error_line
from imgseg.runtime.errors import ImgsegError, OptionError

_FAILED, _WRONG_USAGE = 1, 2

# Each command is the function of its name in the module of its name. The summaries are kept here
# so that `imgseg --help` can list the commands without importing any of them.
_SUMMARIES = {
    "segment": "Divide images into regions, blocks, colours or objects.",
    "cutout": "Cut an object out of its background.",
    "train": "Learn your own classes or objects from scribbles or masks.",
    "paint": "Click and scribble in a browser, to cut out or to train.",
    "export": "Turn label maps into overlays, tables or polygons.",
    "score": "Score label maps that any tool has made.",
    "compare": "Try several thresholds or methods, and recommend one.",
    "compress": "Make image files smaller, with a palette or a bounded error.",
    "decompress": "Restore images from .qtd files.",
    "palette": "List the main colours of images.",
    "warm-up": "Compile every method in advance, so that no later run waits.",
}
# Users ask for these jobs, which other tools do, as a command or as a flag.
_OUT_OF_SCOPE = {
    "resize": "imgseg does not resize pictures. Use a tool such as ImageMagick or libvips.",
    "trace": "imgseg does not trace pictures to SVG. Use a tool such as VTracer or Potrace.",
    "track": "imgseg does not track objects across frames. Use a tool such as TrackMate.",
}


class _LazyCommands(Mapping[str, click.Command]):
    """The commands by name. A command's module is imported only when the command is looked up."""

    def __getitem__(self, name: str) -> click.Command:
        summary, identifier = _SUMMARIES[name], name.replace("-", "_")
        command: click.Command = getattr(import_module(f"imgseg.cli.{identifier}"), identifier)
        command.short_help = summary
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(_SUMMARIES)

    def __len__(self) -> int:
        return len(_SUMMARIES)


class _CommandGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args[:1] == ["help"]:
            args = [*(name for name in args[1:2] if name != "help"), "--help"]
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in _SUMMARIES and not ctx.resilient_parsing:
            if name in _OUT_OF_SCOPE:
                ctx.fail(_OUT_OF_SCOPE[name])
            if (suffix := PurePath(name).suffix) or os.path.lexists(name):
                command = "decompress" if suffix.lower() == ".qtd" else "segment"
                ctx.fail(f"A command must come first, as in `imgseg {command} {shlex.join(args)}`.")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(sorted(_SUMMARIES.items()))


@click.group(
    cls=_CommandGroup,
    commands=_LazyCommands(),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(imgseg.__version__, "-V", "--version", prog_name="imgseg")
def cli() -> None:
    """Segment and compress images. For a command's options: imgseg help COMMAND

    \b
      imgseg segment photo.jpg -d out       divide a picture into regions
      imgseg compare photo.jpg              choose a quad-tree threshold
      imgseg compress site/ -d small        shrink a folder of PNGs
    """


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status.

    The default is the process's own command line, in which click expands wildcards on Windows.
    """
    # Other libraries' warnings and log lines are hidden, since real failures raise exceptions.
    logging.captureWarnings(True)
    logging.getLogger().addHandler(logging.NullHandler())
    try:
        return int(cli.main(arguments, "imgseg", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return _WRONG_USAGE
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "imgseg"
        asked = error.option_name.lstrip("-") if isinstance(error, click.NoSuchOption) else ""
        _print_error(f"{_OUT_OF_SCOPE.get(asked, error.format_message())} See {command} --help.")
        return _WRONG_USAGE
    except ImgsegError as error:
        _print_error(str(error))
        return _WRONG_USAGE if isinstance(error, OptionError) else _FAILED
    except MemoryError:
        _print_error("out of memory; close other programs, or use a smaller image")
    except OSError as error:
        if error.errno != errno.EPIPE:
            _print_error(f"{error.filename or 'output'}: {error.strerror or error}")
    except SystemExit as stop:  # click raises this after shell completion or a broken pipe.
        return _FAILED if stop.code else 0
    return _FAILED


def _print_error(message: str) -> None:
    click.echo(error_line(message), err=True)
