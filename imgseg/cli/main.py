"""The `imgseg` command, and how errors become one line and an exit status."""

import errno
import logging
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module

import click

import imgseg
from imgseg.batch.text import error_line
from imgseg.runtime.errors import ImgsegError, OptionError

_FAILED, _WRONG_USAGE = 1, 2

# Each command is the function of its name in the module of its name. The summaries are kept here
# so that `imgseg --help` can list the commands without importing any of them.
_SUMMARIES = {
    "segment": "Divide images into segments, and score the result.",
    "cutout": "Cut one object out, from a box or a few clicks.",
    "train": "Teach it your classes or objects, from scribbles or masks.",
    "export": "Turn label maps into overlays, tables or polygons.",
    "score": "Score label maps from any tool.",
    "compare": "Sweep thresholds and methods, and recommend one.",
    "compress": "Shrink images: by palette, or within an error bound.",
    "decompress": "Restore images from .qtd files.",
    "palette": "List the main colours of images.",
    "warm-up": "Compile everything now, once.",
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
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(sorted(_SUMMARIES.items()))


@click.group(
    cls=_CommandGroup,
    commands=_LazyCommands(),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(imgseg.__version__, prog_name="imgseg")
def cli() -> None:
    """Segment and compress images by clustering their pixels.

    \b
    Examples:
      imgseg segment photo.jpg -d out       divide a picture into regions
      imgseg cutout products/ -d out        remove the background of each photo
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
        _complain(f"{error.format_message()} See {command} --help.")
        return _WRONG_USAGE
    except ImgsegError as error:
        _complain(str(error))
        return _WRONG_USAGE if isinstance(error, OptionError) else _FAILED
    except MemoryError:
        _complain("out of memory; close other programs or raise the limit")
    except OSError as error:
        if error.errno != errno.EPIPE:
            _complain(f"{error.filename or 'output'}: {error.strerror or error}")
    except SystemExit as leaving:  # click raises this after shell completion or a broken pipe.
        return _FAILED if leaving.code else 0
    return _FAILED


def _complain(message: str) -> None:
    click.echo(error_line(message), err=True)
