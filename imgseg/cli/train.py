"""The command `imgseg train`."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import click

from imgseg.batch.inputs import Selection
from imgseg.batch.jobs import Row
from imgseg.batch.outputs import check_shared_outputs, named_target
from imgseg.batch.text import printable
from imgseg.batch.training import (
    MODEL_FILE,
    check_writable,
    labelled_jobs,
    read_example,
    train_on_files,
)
from imgseg.cli import options, segment_options
from imgseg.cli.options import option
from imgseg.cli.printing import Printer
from imgseg.cli.running import Run
from imgseg.runtime.errors import InputError
from imgseg.runtime.threads import thread_limit, usable_cores
from imgseg.segmentation.trained.model import Model
from imgseg.segmentation.trained.trainer import DEFAULT_STEPS

_INTERRUPTED = 128 + signal.SIGINT


@click.command(cls=options.Command, everyday=("--markers", "--truth", "--read-as", "--names"))
@options.inputs
@option(
    "Labels",
    "--markers",
    metavar="PATH",
    help="Learn from these scribbles: a file, a folder or 'scribbles/{stem}.png'.",
)
@option("Labels", "--truth", metavar="PATH", help="Learn from these masks or annotations instead.")
@option(
    "Labels",
    "--with-background",
    is_flag=True,
    help="Treat 0 in --truth as a class, instead of as unlabelled.",
)
@option(
    "Labels",
    "--ignore",
    type=options.label_value,
    metavar="VALUE",
    multiple=True,
    help="Do not learn from pixels where the truth has this number or #rrggbb colour. "
    "It can be repeated.",
)
@option("Labels", "--mask", metavar="PATH", help="Learn only where this mask is not 0.")
@segment_options.annotation_flags
@options.bands("Training", "Use only these bands, given by name or by number from 1.")
@option(
    "Training",
    "--steps",
    **options.whole(1),
    default=DEFAULT_STEPS,
    help="Train for this many steps.",
)
@option(
    "Training",
    "--seed",
    **options.whole(0),
    default=0,
    help="Seed the random choice of training crops.",
)
@option(
    "Output",
    "-o",
    "--output",
    metavar="FILE.npz",
    required=True,
    help="Write the model to this file.",
)
@options.frame
@options.running
def train(**arguments: Any) -> int:
    """Train a model for segment --model on a few labelled images.

    Ctrl-C stops the training early, and still saves the model.

    Example: imgseg train leaves/ --markers scribbles/ -o leaves.npz
    """
    started, kind = time.perf_counter(), arguments["read_as"] or "classes"
    if bool(arguments["markers"]) == bool(arguments["truth"]):
        raise click.UsageError("Give the labels with either --markers or --truth.")
    if arguments["markers"] and kind == "objects":
        raise click.UsageError("Objects are learned from whole outlines; give them with --truth.")
    has_masks = bool(arguments["truth"]) and kind == "classes"
    options.refuse_unused({("with_background",): (has_masks, "classes from --truth")})
    role = "markers" if arguments["markers"] else "truth"
    output = named_target(arguments["output"], MODEL_FILE).path
    reader = segment_options.job_reader(arguments | {"read_as": kind})
    run = Run(arguments, Selection(optional=(role,)))
    check_shared_outputs([output], run.jobs)
    check_writable(output)
    found, run.jobs = len(run.jobs), labelled_jobs(run.jobs, role, arguments[role])
    results = run.successes(partial(read_example, reader))
    examples = [result.extra for result in results if result.extra]
    if not examples:
        if run.failed:
            return 1
        raise InputError(f"no picture has labels in {arguments[role]}; their names must match")

    printer, steps = run.printer, arguments["steps"]
    with (
        thread_limit(arguments["jobs"] or usable_cores()),
        printer.progress(steps, "steps") as advance,
        _stopping_between_steps(advance) as progress,
    ):
        model = train_on_files(
            examples,
            kind,
            are_masks=has_masks,
            background=arguments["with_background"],
            steps=steps,
            seed=arguments["seed"],
            progress=progress,
        )
    row = _row(model) | {"skipped": found - run.failed - model.training["pictures"]}
    if not printer.as_json:
        _show(printer, model, row)
    run.write({output: model.encode()})
    if printer.as_json:
        printer.json({"outputs": [output], **row, "seconds": time.perf_counter() - started})
    return _INTERRUPTED if row["steps"] < steps else int(run.failed > 0)


@contextmanager
def _stopping_between_steps(advance: Callable[[], None]) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each step, which raises `KeyboardInterrupt` after Ctrl-C.

    Before the first step there is nothing to keep, so Ctrl-C then ends the process as it usually
    does. So does a second Ctrl-C.
    """
    usual, interrupted = signal.getsignal(signal.SIGINT), False

    def note_interruption(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, usual)

    def after_step() -> None:
        signal.signal(signal.SIGINT, usual if interrupted else note_interruption)
        if interrupted:
            raise KeyboardInterrupt
        advance()

    try:
        yield after_step
    finally:
        signal.signal(signal.SIGINT, usual)


def _row(model: Model) -> Row:
    """The keys that --json prints about a model."""
    training = model.training
    pixels = training["labelled_pixels"] if model.classes else ()
    classes = [
        {"number": number, "name": model.names.get(number), "labelled_pixels": count}
        for number, count in zip(model.classes, pixels, strict=True)
    ]
    row = {"kind": model.kind, "classes": classes, "bands": model.bands, "scale": model.scale}
    return row | {key: training[key] for key in ("pictures", "steps", "seed", "held_out")}


def _show(printer: Printer, model: Model, row: Row) -> None:
    """Print what the model learned from, and how it did on the labels that were held out."""
    pictures, scores = row["pictures"], row["held_out"] or {}
    unlabelled = f" ({row['skipped']:,} more had no labels)" * (row["skipped"] > 0)
    printer.line(
        f"learned {model.kind} from {pictures:,} picture{'s' * (pictures != 1)}{unlabelled}, "
        f"in {row['steps']:,} steps at {model.scale:.0%} of full size"
    )
    if "object_f1" in scores:
        printer.line(f"F1 {scores['object_f1']:.3f} on {scores['true_objects']:,} held-out objects")
    if not model.classes:
        return

    def shown(iou: float | None) -> str:
        return "n/a" if iou is None else f"{iou:.3f}"

    lines = [("class", "labelled pixels", "held-out IoU")]
    for each in row["classes"]:
        name = printable(f"{each['number']} {each['name'] or ''}")
        iou = scores.get("iou_by_class", {}).get(str(each["number"]))
        lines.append((name, f"{each['labelled_pixels']:,}", shown(iou)))
    lines.append(("mean", "", shown(scores.get("mean_iou"))))
    width = max(len(name) for name, _, _ in lines)
    for name, pixels, iou in lines:
        printer.line(f"{name:{width}}  {pixels:>15}  {iou:>12}")
