"""Options that several commands share, so that one idea has one flag everywhere."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from imgseg.cli.parsing import listed, one_of, patterns
from imgseg.runtime import defaults
from imgseg.runtime.errors import ImgsegError

Function = TypeVar("Function", bound=Callable[..., Any])
Decorator = Callable[[Function], Function]
Arguments = dict[str, Any]  # Every option's value, by name.

_EVERYDAY = {  # The flags that -h shows, wherever a command has them.
    *("-m", "-t", "-k", "--truth", "--image", "--export", "--csv", "--plot", "--report"),
    *("--box", "--keep", "--drop", "--crop", "--max-bytes", "--max-error", "--in-place"),
    *("-o", "-d", "--json"),
}


class Option(click.Option):
    """An option that is listed under a heading."""

    def __init__(self, *arguments: Any, section: str, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.section = section

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        # Without click's ranges and brackets, each option fits one line.
        names = ", ".join(sorted(self.opts, key=len))
        shown = self.show_default and self.default
        default = f" [{self.show_default if isinstance(self.show_default, str) else shown}]"
        value = "" if self.is_flag else f" {self.make_metavar(ctx)}"
        return names + value, f"{self.help}{default if self.show_default else ''}"


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["brief"] = "-h" in args and "--help" not in args
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ImgsegError as error:
            error.args = (self.with_flags(str(error)),)
            raise

    def with_flags(self, message: str) -> str:
        """The library names arguments, as in `frame=N`. Show this command's flags instead."""
        flags = {flag for each in self.params for flag in each.opts}

        def as_flag(match: re.Match[str]) -> str:
            name, value = match[1].replace("_", "-"), (match[2] or "").strip("\"'")
            flag = f"-{name}" if len(name) == 1 else f"--{'no-' * (value == 'False')}{name}"
            if flag not in flags:
                return match[0]
            return flag if value in ("", "True", "False") else f"{flag} {value}"

        return re.sub(r"`([a-z_]+)(?:=([^`]+))?`", as_flag, message)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [option for option in self.params if isinstance(option, Option)]
        if options and ctx.meta.get("brief"):
            with formatter.section("Common options"):
                everyday = [each for each in options if _EVERYDAY & set(each.opts)]
                formatter.write_dl([each.get_help_record(ctx) for each in everyday])
            formatter.write_paragraph()
            formatter.write_text(f"{ctx.command_path} --help lists them all.")
            return
        for section in dict.fromkeys(option.section for option in options):
            with formatter.section(section):
                records = [each.get_help_record(ctx) for each in options if each.section == section]
                formatter.write_dl([(names.ljust(21), text) for names, text in records])


def option(section: str, *names: str, **settings: Any) -> Decorator[Any]:
    if settings.get("default") is not None and not settings.get("is_flag"):
        settings.setdefault("show_default", True)
    if settings.get("metavar", "").startswith(("FILE", "PATH", "DIR")):
        settings["shell_complete"] = click.Path().shell_complete
    return click.option(*names, cls=Option, section=section, **settings)


def bundle(*decorators: Decorator[Any]) -> Decorator[Any]:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def was_given(name: str) -> bool:
    source = click.get_current_context().get_parameter_source(name)
    return source not in (None, ParameterSource.DEFAULT)


def refuse_unused(needs: Mapping[tuple[str, ...], tuple[bool, str]]) -> None:
    """For each group of options: whether they have a use in this run, and what they need if not."""
    flags = {each.name: each.opts[0] for each in click.get_current_context().command.params}
    for names, (used, need) in needs.items():
        for name in names:
            if was_given(name) and not used:
                raise click.UsageError(f"{flags[name]} has no effect here: it needs {need}.")


def choice(choices: Collection[str]) -> dict[str, Any]:
    """Settings for an option whose help lists its choices."""
    return {"type": click.Choice(list(choices)), "metavar": "NAME"}


def several(choices: Collection[str], metavar: str) -> dict[str, Any]:
    """Settings for an option that takes a list of choices."""
    return {"type": listed(one_of(choices)), "metavar": f"{metavar},...", **completing(choices)}


def completing(choices: Collection[str]) -> dict[str, Any]:
    """Settings with which the shell completes a choice, or the last of a list of them."""

    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        before, comma, start = typed.rpartition(",")
        return [before + comma + each for each in choices if each.startswith(start)]

    return {"shell_complete": complete}


def whole(low: int, high: int | None = None) -> dict[str, Any]:
    return {"type": click.IntRange(low, high), "metavar": "N"}


def paths(metavar: str) -> Decorator[Any]:
    complete = click.Path().shell_complete
    return click.argument(
        "inputs", nargs=-1, required=True, metavar=metavar, shell_complete=complete
    )


inputs = paths("INPUT...")


def outputs(formats: str) -> Decorator[Any]:
    return bundle(
        option("Output", "-o", "--output", metavar="FILE", help="Write one file; - is stdout."),
        option(
            "Output",
            "-d",
            "--directory",
            metavar="DIR",
            help="Write under DIR.",
            show_default="beside the input",
        ),
        option(
            "Output", "--format", "file_format", metavar="EXT", help=f"Of derived names: {formats}."
        ),
        option(
            "Output", "--force", is_flag=True, help="Replace derived names in an input's folder."
        ),
        option("Output", "--skip-existing", is_flag=True, help="Skip inputs whose outputs exist."),
    )


frame = option("Run", "--frame", **whole(0), help="The frame of an animation or stack, from 0.")

running = bundle(
    option(
        "Run",
        "--include",
        metavar="GLOB,...",
        multiple=True,
        callback=lambda context, parameter, texts: patterns(texts),
        help="Take only these files from folders, as in '*.png,*.gif'.",
    ),
    option(
        "Run", "--max-pixels", **whole(1), default=defaults.MAX_PIXELS, help="Refuse larger images."
    ),
    option("Run", "-j", "--jobs", **whole(1), show_default="all cores", help="Files at a time."),
    option("Run", "--scheduler", metavar="ADDRESS", help="Run on a Dask cluster."),
    option("Run", "--json", "as_json", is_flag=True, help="Print one JSON object a line."),
    option("Run", "-q", "--quiet", is_flag=True, help="No progress bar and no notices."),
)


def bands(section: str, help_text: str) -> Decorator[Any]:
    kind = listed(str, distinct=False)
    return option(section, "--bands", type=kind, metavar="BAND,...", help=help_text)


no_silhouette = option("Scores", "--no-silhouette", is_flag=True, help="Skip the silhouette.")
