"""The options that `segment` shares with `compare`, `score`, `export` and `cutout`.

The flags for methods and exports are derived from their tables. Beside each group of flags stands
the function that checks it and turns it into the library's objects.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import click

from imgseg.annotations.files import READ_AS
from imgseg.batch.exports import EXPORTS, NUMBERED, SUMMARY, Export, Exporter, export_named
from imgseg.batch.figures import FIGURE_FORMATS, encode_confusion
from imgseg.batch.jobs import Row
from imgseg.batch.outputs import OutputKind, named_target
from imgseg.batch.reading import JobReader
from imgseg.batch.segmenting import count_frames
from imgseg.batch.stacks import STACK_FORMATS, FrameTask
from imgseg.batch.yolo_outputs import ClassLists, find_pictures
from imgseg.cli.options import (
    Arguments,
    Decorator,
    bands,
    bundle,
    choice,
    flag,
    flags,
    label_value,
    option,
    outputs,
    refuse_unused,
    several,
    shown_default,
    typed_values,
    was_given,
    was_typed,
    whole,
)
from imgseg.cli.running import Run, auxiliary_inputs
from imgseg.core.metadata import PixelSize
from imgseg.core.window import Window
from imgseg.io.frames import FrameRange
from imgseg.metrics.families import DEFAULT_FAMILY, FAMILIES
from imgseg.runtime.errors import OptionError
from imgseg.runtime.options import Option, values_of
from imgseg.segmentation.methods import METHODS, methods_taking
from imgseg.segmentation.pipeline import FEATURES, POSTPROCESSING, Method, Scoring, Setting

FEATURE_NAMES = tuple(each.name for each in FEATURES)
_OPTIONAL_FAMILIES = [name for name in FAMILIES if name != DEFAULT_FAMILY]
_CONFUSION = OutputKind("confusion matrix", ("csv", *FIGURE_FORMATS), "")

# Methods and features.


def method_flags(*, sweeping: bool, others: Sequence[Method] = ()) -> Decorator[Any]:
    """Declare a flag for each option of any method. With `sweeping`, some of them take lists.

    `others` are methods outside the table, such as palette, whose sweeps the help also gives.
    """
    return bundle(
        *(_method_flag(records, sweeping, others) for records in _method_options().values()),
        *(flag("Method", record) for record in POSTPROCESSING),
        bands("Method", "Use only these bands, given by name or by number from 1."),
        option(
            "Method",
            "--mask",
            metavar="PATH",
            help="Segment only the pixels where this mask is not 0.",
        ),
    )


def feature_flags(*, sweeping: bool = False) -> Decorator[Any]:
    section = "Features (used by kmeans, the classic linkages and the silhouette score)"
    return bundle(*(flag(section, each, as_list=sweeping and each.sweepable) for each in FEATURES))


def implied_method(arguments: Arguments) -> str | None:
    """Name the method that an option such as --model chooses, unless -m was given."""
    implied = (each.name for each in METHODS.values() if was_typed(each.implied_by))
    return None if was_given("method") else next(implied, None)


def method_values(arguments: Arguments, methods: Sequence[str]) -> dict[str, Any]:
    """Collect the values that the user gave for these methods' options, by option name.

    An option that only other methods take is a usage error.
    """
    for name in _method_options():
        takers = methods_taking(name)
        refuse_unused({(name,): (bool(set(takers) & set(methods)), f"-m {' or '.join(takers)}")})
    records = [each for method in methods for each in METHODS[method].all_options]
    return typed_values(arguments, [*records, *FEATURES, *POSTPROCESSING])


def _method_options() -> dict[str, dict[str, Option]]:
    """Group the methods' options by name, and then by method. Sweepable options come first."""
    pairs = [(method.name, each) for method in METHODS.values() for each in method.all_options]
    by_name: dict[str, dict[str, Option]] = {}
    for method, record in sorted(pairs, key=lambda pair: not pair[1].sweepable):
        by_name.setdefault(record.name, {})[method] = record
    return by_name


def _method_flag(
    records: Mapping[str, Option], sweeping: bool, others: Sequence[Method]
) -> Decorator[Any]:
    """Declare one flag for an option that several methods may have, with each one's default."""
    record = next(iter(records.values()))
    as_list = sweeping and record.sweepable
    defaults = {
        method: _shown_sweep(METHODS[method], each) if as_list else shown_default(each)
        for method, each in records.items()
    }
    defaults |= {
        each.name: _shown_sweep(each, record) for each in others if record.name in each.sweep
    }
    takers = ", ".join(defaults).rsplit(", ", 1)
    shown = ", ".join(f"{text} for {method}" for method, text in defaults.items())
    return flag(
        "Method",
        record,
        as_list=as_list,
        help=f"For {' and '.join(takers)}: {record.help[0].lower()}{record.help[1:]}",
        show_default=shown if len(set(defaults.values())) > 1 else next(iter(defaults.values())),
    )


def _shown_sweep(method: Method, record: Option) -> str:
    """Describe the range of values that `compare` tries for this option, for the help."""
    first, *rest = method.sweep.get(record.name, [shown_default(record)])
    return f"{first} to {rest[-1]}" if rest else str(first)


# The ground truth and the scores.

annotation_flags = bundle(
    option(
        "Annotations",
        "--read-as",
        **choice(READ_AS),
        help="Read the labels as classes, or as separate objects.",
    ),
    option(
        "Annotations",
        "--names",
        metavar="FILE",
        help="Read the class names from this file: one on each line, a table, or a data.yaml.",
    ),
    option(
        "Annotations",
        "--class-key",
        metavar="NAME",
        help="Take each GeoJSON feature's class from this property.",
    ),
)
truth_flags = bundle(
    option(
        "Scores",
        "--truth",
        metavar="PATH",
        help="Score against these masks or annotations: a file, a folder or 'masks/{stem}.png'.",
    ),
    option(
        "Scores",
        "--ignore",
        type=label_value,
        metavar="VALUE",
        multiple=True,
        help="Do not score pixels where the truth has this number or #rrggbb colour. "
        "It can be repeated.",
    ),
    annotation_flags,
)
families_flag = option(
    "Scores",
    "--scores",
    **several(_OPTIONAL_FAMILIES, "KIND"),
    help=f"Add these kinds of score against the truth: {', '.join(_OPTIONAL_FAMILIES)}.",
)
score_flags = bundle(
    truth_flags,
    families_flag,
    option(
        "Scores",
        "--exact",
        is_flag=True,
        help="Compute the silhouette from every pixel instead of a sample, however long it takes.",
    ),
)
confusion_flag = option(
    "Scores",
    "--confusion",
    metavar="FILE",
    help="Save the confusion matrix of the classes as a .csv, .png, .svg or .pdf file.",
)
match_flag = option(
    "Scores",
    "--match",
    is_flag=True,
    help="Treat the labels as clusters, and match them to the true classes before scoring.",
)


def _chosen_families(arguments: Arguments) -> list[str] | None:
    """List the families of scores to compute, or return None to let the kind of result decide."""
    # `export` accepts --ignore without a truth, and then drops those labels from its inputs.
    is_export = click.get_current_context().command.name == "export"
    need_truth = ("scores", "confusion", "match", *["ignore"] * (not is_export))
    refuse_unused({need_truth: (bool(arguments.get("truth")), "--truth")})
    if arguments.get("confusion"):
        return [*(arguments.get("scores") or ()), "classes"]
    return arguments.get("scores")


def check_scoring(arguments: Arguments, settings: Sequence[Setting]) -> None:
    """Refuse feature options and --exact where neither a method nor the silhouette uses them."""
    silhouette = not arguments["no_silhouette"]
    clustered = any(each.method.takes_features(each.values) is not False for each in settings)
    refuse_unused(
        {
            FEATURE_NAMES: (silhouette or clustered, "kmeans, a classic linkage or the silhouette"),
            ("exact",): (silhouette, "the silhouette"),
        }
    )


def job_reader(arguments: Arguments, *, label_maps: bool = False) -> JobReader:
    """Make the reader of the jobs' files. `label_maps` says that the inputs are label maps."""
    ignored, auxiliary = arguments.get("ignore", ()), auxiliary_inputs(arguments)
    scoring = Scoring(
        silhouette=not arguments.get("no_silhouette"),
        exact=arguments.get("exact") or None,
        ignore=[value for value in ignored if isinstance(value, int)],
        families=_chosen_families(arguments),
        match=arguments.get("match", False),
    )
    reads_labels = label_maps or "truth" in auxiliary or "markers" in auxiliary
    refuse_unused({("read_as", "names", "class_key"): (reads_labels, "--truth or --markers")})
    reader = JobReader.for_inputs(
        arguments["inputs"],
        auxiliary,
        scoring,
        frame=None if frames_of(arguments) else arguments["frame"],
        max_pixels=arguments["max_pixels"],
        bands=arguments.get("bands"),
        read_as=arguments.get("read_as"),
        names=arguments.get("names"),
        class_key=arguments.get("class_key"),
        void_colours=[value for value in ignored if isinstance(value, bytes)],
        label_maps=label_maps,
    )
    refuse_unused({("level",): (not frames_of(arguments), "a single --frame")})
    window, size = arguments.get("window"), arguments.get("pixel_size")
    return replace(
        reader,
        window=None if window is None else Window.of(window),
        pixel_size=None if size is None else PixelSize.parse(size),
        frames=frames_of(arguments),
        level=arguments.get("level") or 0,
    )


def confusion_file(arguments: Arguments) -> dict[str, Callable[[Row], bytes]]:
    """Map the path of --confusion, if any, to a function that encodes it from the summary row."""
    if not arguments["confusion"]:
        return {}
    path, file_format, _ = named_target(arguments["confusion"], _CONFUSION)
    return {path: lambda summary: encode_confusion(summary["iou_by_class"].confusion, file_format)}


# Large pictures.

large_picture_flags = bundle(
    option(
        "Run",
        "--level",
        **whole(0),
        help="Read this level of a TIFF's or a Zarr's pyramid, where 0 is the full size.",
    ),
    option(
        "Run",
        "--tiled",
        is_flag=True,
        help="Work one tile at a time, for a picture that is larger than memory.",
    ),
)

# Frames.


def _frame_or_range(text: str) -> int | FrameRange:
    try:
        return int(text) if text.strip().isdecimal() else FrameRange.parse(text)
    except OptionError:
        raise click.BadParameter(
            f"{text!r} is not a number from 0, a range like 3-7, or all."
        ) from None


frames_flag = option(
    "Run",
    "--frame",
    type=_frame_or_range,
    metavar="N|A-B|all",
    help="Use one frame of a stack or an animation, a range of frames, or all. They count from 0.",
)


def frames_of(arguments: Arguments) -> FrameRange | None:
    """The range of frames that --frame gives, or None if it gives one frame or is absent."""
    return frames if isinstance(frames := arguments["frame"], FrameRange) else None


def tabulate_frames(run: Run, reader: JobReader, task: FrameTask, **files: Any) -> int:
    """Run a task on every job, print the table of results, and return the exit status.

    In a local run on stacks, the progress bar counts frames instead of files.
    """
    if reader.frames is None or not run.shows_local_progress:
        return run.tabulate(partial(task, reader), **files)
    total = sum(count_frames(reader, job) for job in run.jobs)
    with run.printer.progress(total, "frames") as step:
        return run.tabulate(partial(task, replace(reader, on_frame=step)), **files)


def _stack_kind(export: Export) -> OutputKind:
    """Restrict an export to the format that can hold many frames."""
    formats = [each for each in export.formats if each in STACK_FORMATS]
    if not formats:
        raise click.UsageError(
            f"--export {export.name} holds a single frame; pick one with --frame N."
        )
    return export.kind._replace(formats=formats)


# Exports.


def export_flags(offered: Sequence[str], defaults: Sequence[str]) -> Decorator[Any]:
    """Declare --export, the options of the offered exports, and those that name the outputs."""
    kinds = ", ".join([*offered, "none"] if defaults else offered)
    records = {each.name: each for name in offered for each in EXPORTS[name].options}
    formats = dict.fromkeys(each for name in offered for each in EXPORTS[name].formats)
    return bundle(
        option(
            "Output",
            "--export",
            **several([*offered, "none"], "KIND"),
            show_default=",".join(defaults),
            help=f"Write any of: {kinds}.",
        ),
        option(
            "Output",
            "--csv",
            metavar="FILE",
            help="Save every segment's measurements in one table.",
        ),
        flags("Output", records.values()),
        outputs(", ".join(formats)),
    )


summary_flags = bundle(
    option(
        "Output",
        "--summary",
        metavar="FILE",
        help="Save each picture's count, and the area of each class, in one table.",
    ),
    option(
        "Output",
        "--pixel-size",
        metavar="LENGTH",
        help="Measure with pixels of this size, such as 0.5um or 0.5x0.8um.",
    ),
)


def chosen_exports(
    arguments: Arguments, defaults: Sequence[str], missing_flag: Callable[[Export], str | None]
) -> list[Export]:
    """List the exports to make, and refuse impossible ones and options that have no effect.

    `missing_flag` gives the flag that an export needs and this run lacks, or else None.
    """
    names = arguments["export"] or _implied_by(arguments["output"], defaults)
    if "none" in names and len(names) > 1:
        raise click.UsageError("--export none cannot be combined with another kind.")
    chosen = [EXPORTS[name] for name in names if name != "none"]
    for export in chosen:
        if remedy := export.needs and missing_flag(export):
            raise click.UsageError(f"--export {export.name} needs {remedy}.")
    for record in {each.name: each for row in EXPORTS.values() for each in row.options}.values():
        takers = [row.name for row in EXPORTS.values() if record in row.options]
        used = bool(set(takers) & set(names))
        refuse_unused({(record.name,): (used, f"--export {' or '.join(takers)}")})
    return chosen


def _implied_by(output: str | None, defaults: Sequence[str]) -> Sequence[str]:
    """Choose the exports when --export is absent.

    With -o there is only one: the kind that the file's name suggests, or else the first default.
    """
    if output is None:
        return defaults
    return [name] if (name := export_named(output)) else defaults[:1]


def plan_exports(
    run: Run, arguments: Arguments, chosen: Sequence[Export], classes: Mapping[int, str] = {}
) -> Exporter:
    """Check the exports' options and name their files. With -o, one file may gather all jobs.

    `classes` names the class numbers, as far as they are known before any job is done.
    """
    values = typed_values(arguments, [each for export in chosen for each in export.options])
    for export in chosen:
        export.check(values_of(export.options, values))
    gathered = {}
    kinds = [
        _stack_kind(each) if frames_of(arguments) else each.kind
        for export in chosen
        for each in (export, *export.companions)
    ]
    if arguments["csv"]:
        gathered[named_target(arguments["csv"], EXPORTS["regions"].kind).path] = "regions"
    if arguments.get("summary"):
        path = named_target(arguments["summary"], SUMMARY.kind).path
        if gathered.setdefault(path, SUMMARY.name) != SUMMARY.name:
            raise click.UsageError(f"--csv and --summary would both write {path}.")
    if arguments["output"] and run.several and len(chosen) == 1 and chosen[0].gather:
        path = named_target(arguments["output"], chosen[0].kind).path
        if gathered.setdefault(path, chosen[0].name) != chosen[0].name:
            raise click.UsageError(f"This run would write {path} twice; choose another name.")
        run.plan_outputs([], one_file=False)
    else:
        if any(export.companions for export in chosen):
            find_pictures(run.jobs, run.label_maps, run.read_options.max_pixels)
        run.plan_outputs(kinds)
    lists = ClassLists(run.jobs, arguments["directory"], arguments["force"], arguments.get("names"))
    if arguments["output"]:
        lists.print_only()
    lists.check(classes)
    run.final_files = lambda extras: lists.files(
        [each for extra in extras for each in extra[NUMBERED]]
    )
    return Exporter(values, gathered)
