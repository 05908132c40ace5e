"""How options are declared, parsed and shown in the help, and the options of every command.

A flag is declared either directly, with `option`, or from a library's `Option` record, with `flag`.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from imgseg.io.decoding import MAX_PIXELS
from imgseg.runtime.errors import ImgsegError, OptionError
from imgseg.runtime.options import Option, byte_count, usual_name

Function = TypeVar("Function", bound=Callable[..., Any])
Decorator = Callable[[Function], Function]
Arguments = dict[str, Any]  # Every option's value, by name.

_EVERYDAY = ("-o", "-d", "--json")  # -h shows these flags, wherever a command has them.


class SectionOption(click.Option):
    """An option that is listed under a heading."""

    def __init__(self, *arguments: Any, section: str, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.section = section

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        # click's own record would add each number's range, which only makes the help longer.
        names = ", ".join(sorted(self.opts, key=len))
        default = self.show_default if isinstance(self.show_default, str) else self.default
        value = "" if self.is_flag else f" {self.make_metavar(ctx)}"
        label = "" if ctx.meta.get("brief") else "default: "
        return names + value, f"{self.help}" + f" [{label}{default}]" * bool(self.show_default)


class Command(click.Command):
    """A command whose errors name flags instead of the library's arguments.

    --help lists all its options, but -h lists only the `everyday` flags, to fit on one screen.
    """

    def __init__(self, *arguments: Any, everyday: Collection[str] = (), **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self._everyday = {*_EVERYDAY, *everyday}

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["brief"] = "-h" in args and "--help" not in args
        ctx.meta["typed"] = {word.partition("=")[0] for word in args}
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ImgsegError as error:
            error.args = (self.with_flags(str(error)),)
            raise

    def with_flags(self, message: str) -> str:
        """Replace the arguments in a message, such as `frame=N`, by this command's flags."""
        flags = {flag for each in self.params for flag in each.opts}

        def as_flag(match: re.Match[str]) -> str:
            name, value = match[1].replace("_", "-"), (match[2] or "").strip("\"'")
            flag = f"-{name}" if len(name) == 1 else f"--{'no-' * (value == 'False')}{name}"
            if flag not in flags:
                return match[0]
            return flag if value in ("", "True", "False") else f"{flag} {value}"

        return re.sub(r"`([a-z_]+)(?:=([^`]+))?`", as_flag, message)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [option for option in self.params if isinstance(option, SectionOption)]
        if options and ctx.meta.get("brief"):
            with formatter.section(
                "Common options, with defaults in brackets (--help lists them all)"
            ):
                everyday = [each for each in options if self._everyday & set(each.opts)]
                formatter.write_dl([each.get_help_record(ctx) for each in everyday])
            return
        for section in dict.fromkeys(option.section for option in options):
            with formatter.section(section):
                records = [each.get_help_record(ctx) for each in options if each.section == section]
                formatter.write_dl([(names.ljust(21), text) for names, text in records])


def option(section: str, *names: str, **settings: Any) -> Decorator[Any]:
    """Declare a flag under a heading of the help. `settings` are those of `click.option`."""
    if settings.get("default") is not None and not settings.get("is_flag"):
        settings.setdefault("show_default", True)
    if settings.get("metavar", "").startswith(("FILE", "PATH", "DIR")):
        settings["shell_complete"] = click.Path().shell_complete
    return click.option(*names, cls=SectionOption, section=section, **settings)


def bundle(*decorators: Decorator[Any]) -> Decorator[Any]:
    """Combine several options into one decorator, which lists them in this order."""

    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def was_given(name: str) -> bool:
    """Whether the user gave this option, as opposed to leaving it at its default."""
    source = click.get_current_context().get_parameter_source(name)
    return source not in (None, ParameterSource.DEFAULT)


def was_typed(flag: str | None) -> bool:
    """Whether the user typed this very flag, and not another spelling of the same option."""
    return flag in click.get_current_context().meta["typed"]


def refuse_unused(needs: Mapping[tuple[str, ...], tuple[bool, str]]) -> None:
    """Raise a usage error for an option that was given but would have no effect.

    `needs` maps a group of option names to whether they are used, and to what they need if not.
    """
    flags = {each.name: each.opts[0] for each in click.get_current_context().command.params}
    for names, (used, need) in needs.items():
        for name in names:
            if was_given(name) and not used:
                raise click.UsageError(f"{flags[name]} has no effect here: it needs {need}.")


# Parsers, which turn the text after a flag into its value.


def parser(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Wrap a parsing function so that its `ValueError` becomes a usage error of the flag."""

    def value(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            kind = {int: "a whole number", float: "a number"}.get(parse)  # type: ignore[call-overload]
            raise click.BadParameter(f"{text!r} is not {kind}." if kind else str(error)) from None

    return value


def byte_size(text: str) -> int:
    try:
        return byte_count(text) or 0
    except OptionError:
        raise click.BadParameter(f"{text!r} is not a size such as 200KB, 1.5MB or 4096.") from None


def label_value(text: str) -> int | bytes:
    """Parse a label: a whole number, or a colour such as #ff0000, which gives three bytes."""
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return bytes.fromhex(text[1:])
    if not re.fullmatch(r"-?\d+", text):
        raise click.BadParameter(f"{text!r} is not a whole number, or a colour such as #ffffff.")
    return int(text)


def listed(item: Callable[[str], Any], distinct: bool = True) -> Callable[[str], list[Any]]:
    """Make a parser for a list with commas. With `distinct`, repeated items are dropped."""

    def comma_list(text: str) -> list[Any]:
        parts = [part.strip() for part in text.split(",")]
        if not all(parts):
            raise click.BadParameter(f"{text!r} has an empty item; write a list like a,b,c.")
        return list(dict.fromkeys(map(item, parts)) if distinct else map(item, parts))

    return comma_list


def one_of(choices: Collection[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if usual_name(text) not in choices:
            raise click.BadParameter(f"{text!r} is not one of {', '.join(choices)}.")
        return usual_name(text)

    return parse


def _split_patterns(texts: Iterable[str]) -> tuple[str, ...]:
    """Split lists of globs at commas that follow an extension, since names may contain commas."""
    lists = (re.sub(r"(\.[a-zA-Z]\w*), *", "\\1\0", text) for text in texts)
    return tuple(pattern for each in lists for pattern in each.split("\0"))


# Settings for `option`.


def choice(choices: Collection[str]) -> dict[str, Any]:
    """Settings for an option whose help lists its choices."""
    return {"type": one_of(choices), "metavar": "NAME", **_completion(choices)}


def several(choices: Collection[str], metavar: str) -> dict[str, Any]:
    """Settings for an option that takes a list of choices."""
    return {"type": listed(one_of(choices)), "metavar": f"{metavar},...", **_completion(choices)}


def _completion(choices: Collection[str]) -> dict[str, Any]:
    """Settings that let the shell complete a choice, or the last one in a list of them."""

    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        before, comma, start = typed.rpartition(",")
        return [before + comma + each for each in choices if each.startswith(start)]

    return {"shell_complete": complete}


def whole(low: int, high: int | None = None) -> dict[str, Any]:
    """Settings for an option that takes a whole number in this range."""
    return {"type": click.IntRange(low, high), "metavar": "N"}


# Flags from `Option` records.


def flag(section: str, record: Option, *, as_list: bool = False, **changes: Any) -> Decorator[Any]:
    """Declare the command-line flag for a library `Option`, under the help's heading `section`.

    With `as_list`, the flag takes a list of values. The flag has no default of its own, so that the
    record's applies. `changes` override the settings that are derived from the record.
    """
    settings: dict[str, Any] = {"help": record.help}
    if record.parse is bool:
        settings["is_flag"] = True
    else:
        parse = one_of(record.choices) if record.choices else parser(record.parse)
        settings["type"] = listed(parse) if as_list else parse
        settings["metavar"] = record.metavar.split("|")[0] + ",..." if as_list else record.metavar
        settings["show_default"] = shown_default(record)
        settings |= _completion(record.choices) if record.choices else {}
    return option(section, *record.flags, record.name, **settings | changes)


def flags(section: str, records: Iterable[Option]) -> Decorator[Any]:
    return bundle(*(flag(section, record) for record in records))


def typed_values(arguments: Arguments, records: Iterable[Option]) -> dict[str, Any]:
    """Collect the values that the user gave for the options in `records`, by option name."""
    return {
        each.name: not each.default if each.parse is bool else arguments[each.name]
        for each in records
        if was_given(each.name)
    }


def shown_default(record: Option) -> str:
    """The text that the help shows as an option's default, which may be empty."""
    is_implicit = record.default is None or record.parse is bool
    return record.shown_default if is_implicit else str(record.default)


# The arguments and options that many commands share.


def paths(metavar: str) -> Decorator[Any]:
    complete = click.Path().shell_complete
    return click.argument(
        "inputs", nargs=-1, required=True, metavar=metavar, shell_complete=complete
    )


inputs = paths("INPUT...")


def outputs(formats: str) -> Decorator[Any]:
    """The options that say where outputs go. `formats` lists their extensions, for the help."""
    return bundle(
        option(
            "Output",
            "-o",
            "--output",
            metavar="FILE",
            help="Write one file, or stdout if FILE is -.",
        ),
        option(
            "Output",
            "-d",
            "--directory",
            metavar="DIR",
            help="Write outputs in this folder.",
            show_default="beside the input",
        ),
        option(
            "Output",
            "--format",
            "file_format",
            metavar="EXT",
            help=f"Use this format when -o is not given: {formats}.",
        ),
        option(
            "Output",
            "--force",
            is_flag=True,
            help="Overwrite existing outputs that lie in the same folder as an input.",
        ),
        option(
            "Output",
            "--skip-existing",
            is_flag=True,
            help="Skip an input if its outputs already exist.",
        ),
    )


frame = option(
    "Run", "--frame", **whole(0), help="Use this frame of an animation or a stack, counting from 0."
)

running = bundle(
    option(
        "Run",
        "--include",
        metavar="GLOB,...",
        multiple=True,
        callback=lambda context, parameter, texts: _split_patterns(texts),
        help="From folders, take only the files that match a pattern, as in '*.png,*.gif'.",
    ),
    option(
        "Run",
        "--max-pixels",
        **whole(1),
        default=MAX_PIXELS,
        help="Refuse an image of more than N pixels.",
    ),
    option(
        "Run",
        "-j",
        "--jobs",
        **whole(1),
        show_default="one for each core",
        help="Work on N files at a time.",
    ),
    option(
        "Run",
        "--scheduler",
        metavar="ADDRESS",
        help="Run on the Dask cluster whose scheduler has this address.",
    ),
    option("Run", "--json", "as_json", is_flag=True, help="Print each result as one line of JSON."),
    option("Run", "-q", "--quiet", is_flag=True, help="Hide the progress bar and the notices."),
)


def bands(section: str, help_text: str) -> Decorator[Any]:
    kind = listed(str, distinct=False)
    return option(section, "--bands", type=kind, metavar="BAND,...", help=help_text)


no_silhouette = option(
    "Scores", "--no-silhouette", is_flag=True, help="Do not compute the silhouette score."
)
