"""Options that several commands share, so that one idea has one flag everywhere."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from imgseg.runtime import defaults

Function = TypeVar("Function", bound=Callable[..., Any])
Decorator = Callable[[Function], Function]
Given = dict[str, Any]  # Every option's value, by name.

FEATURES = ("space", "spatial", "texture", "normalize", "distance")
_UNITS = {"": 1, "k": 1000, "m": 1000**2, "g": 1000**3, "ki": 1024, "mi": 1024**2, "gi": 1024**3}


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
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [option for option in self.params if isinstance(option, Option)]
        for section in dict.fromkeys(option.section for option in options):
            with formatter.section(section):
                records = [each.get_help_record(ctx) for each in options if each.section == section]
                formatter.write_dl([(names.ljust(21), text) for names, text in records])


def option(section: str, *names: str, **settings: Any) -> Decorator[Any]:
    if settings.get("default") is not None and not settings.get("is_flag"):
        settings.setdefault("show_default", True)
    return click.option(*names, cls=Option, section=section, **settings)


def bundle(*decorators: Decorator[Any]) -> Decorator[Any]:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def count(text: str) -> int | str:
    if text != "auto" and not (text.isdecimal() and int(text) > 0):
        raise click.BadParameter(f"{text!r} is not a whole number from 1, or auto.")
    return text if text == "auto" else int(text)


def byte_size(text: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([kmg]i?)?b?", text.strip().lower())
    if not match:
        raise click.BadParameter(f"{text!r} is not a size such as 200KB, 1.5MB or 4096.")
    return round(float(match[1]) * _UNITS[match[2] or ""])


def label_value(text: str) -> int | bytes:
    """A number, or the red, green and blue of a colour."""
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return bytes.fromhex(text[1:])
    if not re.fullmatch(r"-?\d+", text):
        raise click.BadParameter(f"{text!r} is not a whole number, or a colour such as #ffffff.")
    return int(text)


def listed(item: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def comma_list(text: str) -> list[Any]:
        parts = [part.strip() for part in text.split(",")]
        if not all(parts):
            raise click.BadParameter(f"{text!r} has an empty item; write a list like a,b,c.")
        return list(dict.fromkeys(map(item, parts)))

    return comma_list


def one_of(choices: Collection[str]) -> Callable[[str], str]:
    def choice(text: str) -> str:
        if text not in choices:
            raise click.BadParameter(f"{text!r} is not one of {', '.join(choices)}.")
        return text

    return choice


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


def whole(low: int, high: int | None = None) -> dict[str, Any]:
    return {"type": click.IntRange(low, high), "metavar": "N"}


inputs = click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")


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
        metavar="GLOB",
        multiple=True,
        help="Take only these files from folders.",
    ),
    option(
        "Run", "--max-pixels", **whole(1), default=defaults.MAX_PIXELS, help="Refuse larger images."
    ),
    option("Run", "-j", "--jobs", **whole(1), show_default="all cores", help="Files at a time."),
    option("Run", "--scheduler", metavar="ADDRESS", help="Run on a Dask cluster."),
    option("Run", "--json", "as_json", is_flag=True, help="Print one JSON object a line."),
    option("Run", "-q", "--quiet", is_flag=True, help="No progress bar and no notices."),
)

_METHOD = "Method"
methods = bundle(
    option(
        _METHOD,
        "--linkage",
        **choice(defaults.LINKAGES),
        show_default="learned",
        help="merge: learned, ward, single, complete, average, weighted.",
    ),
    option(
        _METHOD,
        "--cut",
        type=float,
        metavar="HEIGHT",
        help="merge: cut here; higher gives fewer regions.",
    ),
    option(
        _METHOD,
        "--no-adjacent",
        is_flag=True,
        help="merge: join any two clusters, not only neighbours.",
    ),
    option(
        _METHOD,
        "--min-block",
        **whole(1),
        default=1,
        help="qtd, merge: smallest block side, a power of two.",
    ),
    option(
        _METHOD, "--max-block", **whole(1), help="qtd, merge: largest block side, a power of two."
    ),
    option(
        _METHOD,
        "--init",
        **choice(defaults.INITS),
        default="split",
        help="kmeans: split, kmeans++ or random.",
    ),
    option(_METHOD, "--restarts", **whole(1), default=1, help="kmeans: keep the best of N runs."),
    option(_METHOD, "--seed", **whole(0), default=0, help="kmeans: seed of the random starts."),
)

_FEATURE = "Features (for kmeans, classic linkages and the silhouette)"
features = bundle(
    option(
        _FEATURE, "--space", **choice(defaults.SPACES), default="rgb", help="rgb, lab or oklab."
    ),
    option(_FEATURE, "--spatial", type=float, metavar="W", default=0, help="Weight of position."),
    option(
        _FEATURE, "--texture", type=float, metavar="W", default=0, help="Weight of local contrast."
    ),
    option(
        _FEATURE,
        "--normalize",
        **choice(defaults.NORMALIZATIONS),
        default="none",
        help="none, minmax or zscore.",
    ),
    option(
        _FEATURE,
        "--distance",
        metavar="NAME",
        default="euclidean",
        help="Also cityblock, chebyshev, minkowski:P, mahalanobis, correlation.",
    ),
)

scores = bundle(
    option(
        "Scores",
        "--truth",
        metavar="PATH",
        help="Masks: a file, a folder, or 'masks/{stem}_mask.png'.",
    ),
    option(
        "Scores",
        "--ignore",
        type=label_value,
        metavar="VALUE",
        help="Leave out pixels where the truth is VALUE or #rrggbb.",
    ),
    option(
        "Scores",
        "--exact",
        is_flag=True,
        help="Never sample the silhouette, however long it takes.",
    ),
)
no_silhouette = option("Scores", "--no-silhouette", is_flag=True, help="Skip the silhouette.")
