"""The command `imgseg segment`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from imgseg.batch.exports import EXPORTS, Export
from imgseg.batch.segmenting import segment_job, with_shared_centers
from imgseg.batch.text import either
from imgseg.cli import options, segment_options
from imgseg.cli.options import Arguments, option
from imgseg.cli.running import Run
from imgseg.io.formats import named_as_json
from imgseg.runtime.notices import notice
from imgseg.segmentation.methods import METHODS, QTD
from imgseg.segmentation.pipeline import Method, Setting

_DEFAULT_EXPORTS = ("labels", "overlay")
_CHOICES = [f"{method.name} ({method.finds})" for method in METHODS.values()]
_WITH_CENTERS = " or ".join(name for name, method in METHODS.items() if method.shares_centers)


@click.command(cls=options.Command, everyday=("-m", "-t", "-k", "--truth", "--export", "--csv"))
@options.inputs
@option(
    "Method",
    "-m",
    "--method",
    **options.choice(METHODS),
    default="merge",
    help=f"Use {either(_CHOICES)}.",
)
@segment_options.method_flags(sweeping=False)
@option(
    "Method",
    "--window",
    metavar="X0,Y0,X1,Y1",
    help="Segment only this rectangle of the picture.",
)
@option(
    "Method",
    "--shared-centers",
    is_flag=True,
    help=f"For {_WITH_CENTERS}: fit all inputs together, so that they share their classes.",
)
@segment_options.feature_flags()
@segment_options.score_flags
@segment_options.confusion_flag
@options.no_silhouette
@segment_options.export_flags(list(EXPORTS), _DEFAULT_EXPORTS)
@segment_options.summary_flags
@segment_options.frames_flag
@segment_options.large_picture_flags
@options.running
def segment(**arguments: Any) -> int:
    """Divide images, or folders of them, into segments, and score the result.

    Example: imgseg segment photos/ --truth masks/ -d out
    """
    arguments["method"] = segment_options.implied_method(arguments) or arguments["method"]
    method = METHODS[arguments["method"]]
    setting = Setting.of(method, segment_options.method_values(arguments, [method.name]))
    options.refuse_unused({("shared_centers",): (method.shares_centers, f"-m {_WITH_CENTERS}")})
    segment_options.check_scoring(arguments, [setting])
    setting.check()
    chosen = segment_options.chosen_exports(
        arguments, _DEFAULT_EXPORTS, partial(_missing_flag, arguments)
    )
    if arguments["tiled"]:
        from imgseg.cli.tiled import segment_by_tiles  # This imports tifffile, which is slow.

        return segment_by_tiles(arguments, setting, chosen)
    reader, run = segment_options.job_reader(arguments), Run(arguments)
    needs_image = (each.needs in ("image", "truth") or each.companions for each in chosen)
    needs_all = (each.companions or each.name == "cutout" for each in chosen)
    reader = replace(reader, shows_outside=any(needs_image), needs_outside=any(needs_all))
    if not (arguments["as_json"] or _shows_silhouette(setting)):
        reader = replace(reader, scoring=replace(reader.scoring, silhouette=False))
    if method is not QTD and not options.was_given("threshold"):
        # For merge, the threshold only sets the size of the blocks that it starts from.
        run.printer.hidden_columns = ["threshold"]
    confusion = segment_options.confusion_file(arguments)
    # Planning drops the jobs that are skipped, but a resumed run must fit the same centres.
    all_jobs = [replace(job) for job in run.jobs]
    exporter = segment_options.plan_exports(run, arguments, chosen)
    if arguments["shared_centers"] and run.jobs:
        setting = with_shared_centers(setting, reader, run, all_jobs)
    if run.several:
        _notice_inconsistent_classes(arguments, method)
    as_count = method.counts_objects(setting.values) and not arguments["as_json"]
    task = partial(segment_job, setting, exporter, as_count=as_count)
    return segment_options.tabulate_frames(
        run, reader, task, gathered=exporter.gatherers, summarised=confusion
    )


def _shows_silhouette(setting: Setting) -> bool:
    """Whether the table has a silhouette. With --json, every method's results have one.

    That score says little about the methods that go by more than colour, so they get it only if
    the user gives one of its options.
    """
    asked = any(map(options.was_given, ("exact", *segment_options.FEATURE_NAMES)))
    return asked or setting.method is QTD or bool(setting.method.takes_features(setting.values))


def _notice_inconsistent_classes(arguments: Arguments, method: Method) -> None:
    """Warn if a run on several pictures would not find the same classes in them all."""
    markers = arguments["markers"]
    # A JSON file may hold the scribbles of many pictures, and its reader checks their names.
    if markers and Path(markers).is_file() and not named_as_json(markers):
        notice(
            f"the scribbles of {markers} are laid at the same places on every picture; to learn "
            "from one picture and segment others, use imgseg train, and then --model"
        )
    if arguments["summary"] and method.shares_centers and not arguments["shared_centers"]:
        notice("each picture gets its own classes; add --shared-centers to compare the rows")


def _missing_flag(arguments: Arguments, export: Export) -> str | None:
    """Name the flag that an export needs and this run lacks, or return None if there is none."""
    if export.needs == "truth" and not arguments["truth"]:
        return "--truth"
    methods = [name for name, method in METHODS.items() if export.name in method.exports]
    if export.needs == "method" and arguments["method"] not in methods:
        return f"-m {' or '.join(methods)}"
    return None
