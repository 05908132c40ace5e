"""The `imgseg` command, and how errors become one line and an exit status."""

import errno
import logging
from collections.abc import Iterator, Mapping, Sequence
from pkgutil import resolve_name

import click

import imgseg
from imgseg.cli.printing import complain
from imgseg.runtime.errors import ImgsegError, OptionError

_FAILED, _WRONG_USAGE = 1, 2


class _Commands(Mapping[str, click.Command]):
    """Each is the function of its name in the file of its name, and is loaded when it is wanted."""

    _NAMES = (
        *("segment", "cutout", "export", "score", "compare"),
        *("compress", "decompress", "palette", "warm-up"),
    )

    def __getitem__(self, name: str) -> click.Command:
        if name not in self._NAMES:
            raise KeyError(name)
        command: click.Command = resolve_name(f"imgseg.cli.{name}:{name}".replace("-", "_"))
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(self._NAMES)

    def __len__(self) -> int:
        return len(self._NAMES)


@click.group(
    commands=_Commands(),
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

    By default it is the process's own, in which click expands the wildcards that Windows leaves.
    """
    # Libraries' warnings and log lines are not for users: real trouble raises.
    logging.captureWarnings(True)
    logging.getLogger().addHandler(logging.NullHandler())
    try:
        return int(cli.main(arguments, "imgseg", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return _WRONG_USAGE
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "imgseg"
        complain(f"{error.format_message()} See {command} --help.")
        return _WRONG_USAGE
    except ImgsegError as error:
        complain(str(error))
        return _WRONG_USAGE if isinstance(error, OptionError) else _FAILED
    except MemoryError:
        complain("out of memory; close other programs or raise the limit")
    except OSError as error:
        if error.errno != errno.EPIPE:
            complain(f"{error.filename or 'output'}: {error.strerror or error}")
    except SystemExit as leaving:  # How click ends shell completion, or a pipe with no reader.
        return _FAILED if leaving.code else 0
    return _FAILED
