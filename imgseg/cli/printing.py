"""Everything that a command prints: rows as a table or as JSON, notices, errors and progress."""

import json
import logging
import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

import click

from imgseg.batch.jobs import STREAM, Row
from imgseg.batch.tables import Column, cell, columns_of
from imgseg.batch.text import error_line, printable
from imgseg.cli.options import Command
from imgseg.runtime.notices import logger

_WIDEST_NAME = 48  # A longer name shifts its own row, instead of widening the whole column.
_SHORT_FOLDER = 12  # A common folder of up to this many characters stays in every row's name.


class Printer(logging.Handler):
    """Prints results to standard output, or to standard error if a file is written there.

    It is also the handler of the library's logger, whose messages it prints as notices.
    """

    def __init__(self, *, as_json: bool, quiet: bool, stdout_taken: bool = False) -> None:
        super().__init__()
        self.as_json, self._quiet, self._stdout_taken = as_json, quiet, stdout_taken
        self._columns: list[Column] | None = None
        self._heading, self._folder, self._name_width = "", "", 0
        self._bar_shown = False
        self.hidden_columns: Collection[str] = ()  # Tables leave out the columns with these keys.
        command = click.get_current_context().command
        assert isinstance(command, Command)
        self.with_flags = command.with_flags
        logger.setLevel(logging.INFO)
        logger.handlers[:] = [self]

    def emit(self, record: logging.LogRecord) -> None:
        self.notice(self.with_flags(record.getMessage()))

    def notice(self, text: str) -> None:
        if not self._quiet:
            self._clear_bar()
            click.echo(f"imgseg: {printable(text)}", err=True)

    def error(self, text: str) -> None:
        self._clear_bar()
        click.echo(error_line(text), err=True)

    def line(self, text: str = "") -> None:
        self._clear_bar()
        click.echo(text, err=self._stdout_taken)

    def stream(self, data: bytes) -> None:
        """Write a file's content to standard output."""
        self._clear_bar()
        click.echo(data, nl=False)

    def wrote(self, path: str) -> None:
        if path != STREAM and not self.as_json:
            self.line(f"wrote {printable(path)}")

    def json(self, row: Row) -> None:
        self.line(json.dumps(row, allow_nan=False))

    def start_table(self, heading: str, names: Sequence[str], rows: Sequence[Row] = ()) -> None:
        """Begin a table of these names. Its columns are those of `rows`, or of its first row."""
        # A terminal is narrow, so a long folder that all the names share is printed only once.
        pairs = zip(min(names, default=""), max(names, default=""), strict=False)
        prefix = "".join(first for first, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        folder, separator, _ = prefix.rpartition(os.sep)
        is_long = len(names) > 1 and len(folder) > _SHORT_FOLDER and sys.stdout.isatty()
        self._heading, self._columns, self._folder = heading, None, (folder + separator) * is_long
        shown = [name.removeprefix(self._folder) for name in names]
        self._name_width = min(max(map(len, [heading, *shown])), _WIDEST_NAME)
        if rows:
            self._show_headings(rows)

    def table_row(self, name: str, row: Row, remark: str = "") -> None:
        if self._columns is None:
            self._show_headings([row])
        cells = [cell(row, column).rjust(column.width) for column in self._columns or ()]
        name = printable(name.removeprefix(self._folder))
        text = "  ".join([name.ljust(self._name_width), *cells, printable(remark)])
        self.line(click.style(text.rstrip(), bold=row.get("recommended") or None))

    def _show_headings(self, rows: Sequence[Row]) -> None:
        self._columns = [each for each in columns_of(rows) if each.key not in self.hidden_columns]
        if self._folder:
            self.line(f"In {printable(self._folder)}")
        headings = [column.heading.rjust(column.width) for column in self._columns]
        self.line(
            click.style(
                "  ".join([printable(self._heading).ljust(self._name_width), *headings]), dim=True
            )
        )

    @property
    def can_show_progress(self) -> bool:
        """Whether a progress bar is wanted, and none is shown already."""
        return sys.stderr.isatty() and not (self._quiet or self._bar_shown)

    @contextmanager
    def progress(self, total: int, unit: str) -> Iterator[Callable[[], None]]:
        """Show a progress bar if there is a terminal, and yield the function that advances it."""
        if total < 2 or not self.can_show_progress:
            yield lambda: None
            return
        from rich import console, progress

        self._bar_shown = True
        bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[rate]}"),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=4,
        )
        task = bar.add_task("", total=total, rate=unit)

        def advance() -> None:
            bar.update(task, advance=1, rate=f"{unit}, {bar.tasks[0].speed or 0:.1f} a second,")

        try:
            with bar:
                yield advance
        finally:
            self._bar_shown = False

    def _clear_bar(self) -> None:
        if self._bar_shown:
            click.echo("\r\x1b[2K", nl=False, err=True)  # The bar redraws itself on the next line.
