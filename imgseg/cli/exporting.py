"""What the commands that export share: the flags, the plan, and each job's files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from imgseg.batch.exports.table import EXPORTS, Export, export_named
from imgseg.batch.jobs import Product, Row
from imgseg.batch.outputs import named_target
from imgseg.cli import options
from imgseg.cli.options import Arguments, Decorator, option
from imgseg.cli.running import Run
from imgseg.cli.tables import flags, typed_values
from imgseg.runtime.options import Values, values_of

if TYPE_CHECKING:
    from imgseg.batch.exports.subject import Subject


def export_flags(offered: Sequence[str], defaults: Sequence[str]) -> Decorator[Any]:
    others = ", ".join(name for name in offered if name not in defaults)
    records = {each.name: each for name in offered for each in EXPORTS[name].options}
    formats = dict.fromkeys(each for name in offered for each in EXPORTS[name].formats)
    return options.bundle(
        option(
            "Output",
            "--export",
            **options.several([*offered, "none"], "KIND"),
            show_default=",".join(defaults),
            help=f"Also {others}; or none." if defaults else f"{others}.",
        ),
        option("Output", "--csv", metavar="FILE", help="Measure every segment, in one table."),
        flags("Output", records.values()),
        options.outputs(", ".join(formats)),
    )


def chosen_exports(
    arguments: Arguments, defaults: Sequence[str], lacking: Callable[[str], str | None]
) -> list[Export]:
    """`lacking` says what to type for something that an export needs, if this run lacks it."""
    names = arguments["export"] or _implied_by(arguments["output"], defaults)
    if "none" in names and len(names) > 1:
        raise click.UsageError("--export none goes with no other kind.")
    chosen = [EXPORTS[name] for name in names if name != "none"]
    for export in chosen:
        if remedy := export.needs and lacking(export.needs):
            raise click.UsageError(f"--export {export.name} needs {remedy}.")
    for record in {each.name: each for row in EXPORTS.values() for each in row.options}.values():
        takers = [row.name for row in EXPORTS.values() if record in row.options]
        used = bool(set(takers) & set(names))
        options.refuse_unused({(record.name,): (used, f"--export {' or '.join(takers)}")})
    return chosen


def _implied_by(output: str | None, defaults: Sequence[str]) -> Sequence[str]:
    """One file holds one export: the first default, unless its name says otherwise."""
    if output is None:
        return defaults
    return [name] if (name := export_named(output)) else defaults[:1]


@dataclass(frozen=True)
class Exporter:
    """Makes each job's own files, and its parts of those that gather the run."""

    values: Values
    gathered: Mapping[str, str]  # The export of each such file, by its path.

    @classmethod
    def plan(cls, run: Run, arguments: Arguments, chosen: Sequence[Export]) -> "Exporter":
        values = typed_values(arguments, [each for export in chosen for each in export.options])
        for export in chosen:
            export.check(values_of(export.options, values))
        gathered = {}
        if arguments["csv"]:
            gathered[named_target(arguments["csv"], EXPORTS["regions"].kind).path] = "regions"
        if arguments["output"] and run.several and len(chosen) == 1 and chosen[0].gather:
            gathered[named_target(arguments["output"], chosen[0].kind).path] = chosen[0].name
            run.plan_outputs([], one_file=False)
        else:
            run.plan_outputs([export.kind for export in chosen])
        return cls(values, gathered)

    def product(self, row: Row, subject: "Subject") -> Product:
        files, parts = {}, {}
        for name, target in subject.job.targets.items():
            export = EXPORTS[name]
            if export.natural_format and export.natural_format(subject) == "tif":
                target = target.as_tiff()
            keywords = values_of(export.options, self.values)
            files[target] = export.encode(subject, target.file_format, **keywords)
        for path, name in self.gathered.items():
            export = EXPORTS[name]
            assert export.part
            parts[path] = export.part(subject, **values_of(export.options, self.values))
        return Product([row], files, parts)

    @property
    def gatherers(self) -> dict[str, Callable[[list[Any]], bytes]]:
        return {
            path: gather for path, name in self.gathered.items() if (gather := EXPORTS[name].gather)
        }
