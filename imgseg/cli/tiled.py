"""The commands `segment --tiled` and `compare --tiled`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import click
import numpy as np

from imgseg.batch.encoders import gather_summaries
from imgseg.batch.exports import EXPORTS, SUMMARY, Export
from imgseg.batch.jobs import STREAM, Job, JobResult, Task, perform
from imgseg.batch.outputs import OutputKind, check_shared_outputs, named_target
from imgseg.batch.reading import JobReader
from imgseg.batch.scenes import Scene
from imgseg.batch.segmenting import count_row
from imgseg.batch.text import encode_csv
from imgseg.batch.tiled.methods import check_method, check_setting
from imgseg.batch.tiled.quadtree import Blocks, sweep_thresholds
from imgseg.batch.tiled.segmenting import LABEL_FORMATS, TILED_EXPORTS, TiledOutputs, TiledRun
from imgseg.batch.tiled.tables import join_tables
from imgseg.cli.options import Arguments, refuse_unused, typed_values
from imgseg.cli.running import Run
from imgseg.cli.segment_options import FEATURE_NAMES, confusion_file, job_reader
from imgseg.io.files import scratch_folder, write_files
from imgseg.metrics.fidelity import finite_or_none
from imgseg.runtime.errors import OptionError, UnsuitableOptionError, check_extra
from imgseg.runtime.notices import notice
from imgseg.runtime.options import values_of
from imgseg.segmentation.methods import QTD
from imgseg.segmentation.pipeline import Setting

_WITHOUT_TILES = "a run without --tiled"
_NOT_BY_TILES = ("shared_centers", "exact", "grey")
_SWEEP_OPTIONS = {
    *("inputs", "method", "threshold", "min_block", "max_block", "bands", "mask", "csv", "tiled"),
    *("level", "frame", "include", "max_pixels", "jobs", "scheduler", "as_json", "quiet"),
    "no_silhouette",
}


class _OneFileAtATime(Run):
    """A batch whose files take turns, since the workers are busy with the tiles of each."""

    def each(self, task: Task, jobs: Sequence[Job]) -> Iterator[tuple[Job, JobResult]]:
        return ((job, perform(task, job)) for job in jobs)


def _tiled_run(arguments: Arguments, run: Run, reader: JobReader) -> TiledRun:
    return TiledRun(arguments["jobs"], arguments["scheduler"], run.printer.progress, reader.scoring)


def segment_by_tiles(arguments: Arguments, setting: Setting, chosen: Sequence[Export]) -> int:
    """Run `segment --tiled`, and return the exit status."""
    check_extra("--tiled", "tiled")
    reader = job_reader(arguments)
    _check_options(arguments, setting, chosen, reader)
    options = [each for export in chosen for each in export.options]
    values = values_of(options, typed_values(arguments, options))
    for export in chosen:
        export.check(values)
    run = _OneFileAtATime(arguments)
    run.plan_outputs([_tiled_kind(each) for each in chosen])
    csv = arguments["csv"] and named_target(arguments["csv"], EXPORTS["regions"].kind).path
    summary = arguments["summary"] and named_target(arguments["summary"], SUMMARY.kind).path
    if csv and arguments["skip_existing"]:
        raise click.UsageError(f"--skip-existing would leave files out of {csv}.")
    shared = [each for each in (csv, summary, *confusion_file(arguments)) if each]
    check_shared_outputs(shared, run.jobs, run.also_read)
    tiled = _tiled_run(arguments, run, reader)
    tables: list[Path] = []  # These are the pictures' own tables, if they must be joined.

    def task(job: Job) -> JobResult:
        paths = {name: Path(target.path) for name, target in job.targets.items()}
        shown = [str(each) for each in paths.values()] + [csv] * bool(csv and not folder)
        if csv:
            paths["csv"] = folder / f"{len(tables)}.csv" if folder else Path(csv)
        scene = _scene_for(reader, setting, job)
        outputs = TiledOutputs(
            paths, values, job.name, bool(summary), reader.truth_by_windows(job, scene)
        )
        result = tiled.segment(scene, setting, outputs)
        tables.extend([paths["csv"]] if folder else [])
        row, areas = result.row, result.areas
        if setting.method.counts_objects(setting.values) and not arguments["as_json"]:
            row = count_row(row, np.fromiter(areas.elements(), np.int64), scene.metadata)
        head = {"input": job.name, "frame": reader.read_options.frame}
        return JobResult([row | {"outputs": shown}], extra={summary: (head, result.summary)})

    joins_tables = csv and (run.several or csv == STREAM)
    with scratch_folder(Path(csv)) if joins_tables else nullcontext() as folder:
        gathered = {summary: gather_summaries} if summary else {}
        status = run.tabulate(task, gathered=gathered, summarised=confusion_file(arguments))
        if tables and csv == STREAM:
            join_tables(tables, sys.stdout.buffer)
        elif tables:
            write_files({Path(csv): partial(join_tables, tables)})
            run.printer.wrote(csv)
    return status


def _check_options(
    arguments: Arguments, setting: Setting, chosen: Sequence[Export], reader: JobReader
) -> None:
    """Refuse the options that need the whole picture in memory."""
    check_setting(setting)
    refuse_unused({_NOT_BY_TILES: (False, _WITHOUT_TILES)})
    refuse_unused({FEATURE_NAMES: (setting.method.shares_centers, "-m kmeans")})
    refused = [f"--export {each.name}" for each in chosen if each.name not in TILED_EXPORTS]
    refused += ["--scores boundaries"] * ("boundaries" in (reader.scoring.families or ()))
    refused += ["--ignore with a colour"] * bool(reader.void_colours)
    refused += ["a range of frames"] * (reader.frames is not None)
    refused += ["-o -"] * (arguments["output"] == STREAM)
    if refused:
        raise click.UsageError(f"--tiled does not work with {refused[0]}; leave out one of them.")


def _tiled_kind(export: Export) -> OutputKind:
    """Return an export's kind of output. A map of the full size is a TIFF or a Zarr array."""
    if export.name in ("labels", "mask"):
        return export.kind._replace(formats=LABEL_FORMATS, follows_data=False)
    return export.kind


def _scene_for(reader: JobReader, setting: Setting, job: Job) -> Scene:
    scene = reader.scene(job)
    try:
        check_method(setting, scene.raster, reader.read_options.max_pixels)
    except OptionError as error:
        raise UnsuitableOptionError(str(error)) from error
    if scene.window != scene.raster.whole:
        notice(
            f"the outputs cover only {scene.window}, "
            "and their coordinates start at its top left corner"
        )
    return scene


def compare_by_tiles(arguments: Arguments, settings: Sequence[Setting]) -> int:
    """Run `compare --tiled`, which counts and measures the blocks of every threshold."""
    check_extra("--tiled", "tiled")
    if any(each.method is not QTD for each in settings):
        raise click.UsageError(
            "compare --tiled takes only -m qtd; compare other methods on a --level."
        )
    refuse_unused({tuple(set(arguments) - _SWEEP_OPTIONS): (False, _WITHOUT_TILES)})
    reader, run = job_reader(arguments), _OneFileAtATime(arguments)
    task = partial(_sweep_job, _tiled_run(arguments, run, reader), reader, settings)
    csv = arguments["csv"] and named_target(arguments["csv"], SUMMARY.kind).path
    check_shared_outputs([csv] if csv else [], run.jobs, run.also_read)
    rows = []
    for result in run.successes(task):
        rows += result.rows
        if not run.printer.as_json:
            run.printer.start_table(result.rows[0]["input"], [each.name for each in settings])
            for row in result.rows:
                run.printer.table_row(row["setting"], row)
    if csv and rows:
        run.write({csv: encode_csv(rows)})
    return run.finish()


def _sweep_job(
    tiled: TiledRun, reader: JobReader, settings: Sequence[Setting], job: Job
) -> JobResult:
    scene, values = reader.scene(job), settings[0].values
    thresholds = [each.values["threshold"] for each in settings]
    blocks = Blocks(values["min_block"], values.get("max_block"))
    with tiled.open(scene, None) as tiles:
        results = sweep_thresholds(tiles, scene, thresholds, blocks)
    size = {"width": scene.whole.width, "height": scene.whole.height}
    rows = [
        {"setting": setting.name, **size, "method": setting.method.name, "threshold": threshold}
        | {"segments": count, "psnr": finite_or_none(psnr), "largest_error": largest}
        for setting, (threshold, count, (psnr, largest)) in zip(settings, results, strict=True)
    ]
    return JobResult(rows)
