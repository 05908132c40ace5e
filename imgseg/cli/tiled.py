"""What `segment` and `compare` do under `--tiled`."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import click

from imgseg.batch.encoders import gather_summaries
from imgseg.batch.exports import EXPORTS, SUMMARY, Export
from imgseg.batch.jobs import STREAM, Job, JobResult, Task, perform
from imgseg.batch.outputs import check_shared_outputs, named_target
from imgseg.batch.reading import JobReader
from imgseg.batch.scenes import open_beside
from imgseg.batch.text import encode_csv
from imgseg.batch.tiled.grid import open_tiles
from imgseg.batch.tiled.methods import check_method, check_setting
from imgseg.batch.tiled.quadtree import Blocks, sweep_thresholds
from imgseg.batch.tiled.segmenting import LABEL_FORMATS, TiledOutputs, TiledRun
from imgseg.cli.options import Arguments, refuse_unused
from imgseg.cli.running import Run
from imgseg.cli.segment_options import FEATURE_NAMES, confusion_file, job_reader
from imgseg.io.decoding import ReadOptions
from imgseg.metrics.fidelity import finite_or_none
from imgseg.runtime.errors import InputError, OptionError, UnsuitableOptionError
from imgseg.runtime.notices import notice
from imgseg.segmentation.methods import QTD
from imgseg.segmentation.pipeline import Setting

_WITHOUT_TILES = "a run without --tiled"
_TILED_EXPORTS = ("labels", "overlay", "regions", "geojson")
_NOT_BY_TILES = (
    *("shared_centers", "markers", "exact", "read_as", "class_key"),
    *("numbers", "simplify", "grey"),
)
_FOR_SWEEP = {
    *("inputs", "method", "threshold", "min_block", "max_block", "bands", "mask", "csv", "tiled"),
    *("level", "frame", "include", "max_pixels", "jobs", "scheduler", "as_json", "quiet"),
    "no_silhouette",
}


class _OneFileAtATime(Run):
    """A batch whose files take turns, since the workers are busy with the tiles of each."""

    def each(self, task: Task, jobs: Sequence[Job]) -> Iterator[tuple[Job, JobResult]]:
        return ((job, perform(task, job)) for job in jobs)


def _tiled_run(arguments: Arguments, run: Run, reader: JobReader) -> TiledRun:
    names = reader.class_map.names() if reader.class_map.given else {}
    workers = arguments["jobs"], arguments["scheduler"]
    return TiledRun(*workers, run.printer.progress, reader.scoring, names)


def segment_by_tiles(arguments: Arguments, setting: Setting, chosen: Sequence[Export]) -> int:
    """Run `segment --tiled`, and return the exit status."""
    check_setting(setting)
    refuse_unused({_NOT_BY_TILES: (False, _WITHOUT_TILES)})
    refuse_unused({FEATURE_NAMES: (setting.method.shares_centers, "kmeans")})
    reader = job_reader(arguments)
    lacking = [f"--export {each.name}" for each in chosen if each.name not in _TILED_EXPORTS]
    lacking += ["--scores boundaries"] * ("boundaries" in (reader.scoring.families or ()))
    lacking += ["--ignore with a colour"] * bool(reader.void_colours)
    lacking += ["a range of frames"] * (reader.frames is not None)
    lacking += ["standard output"] * (STREAM in (arguments["output"], arguments["csv"]))
    if lacking:
        raise click.UsageError(f"--tiled does not work with {lacking[0]}.")
    run, labels = _OneFileAtATime(arguments), EXPORTS["labels"].kind
    labels = labels._replace(formats=LABEL_FORMATS, follows_data=False)
    run.plan_outputs([labels if each.name == labels.name else each.kind for each in chosen])
    csv = arguments["csv"] and named_target(arguments["csv"], EXPORTS["regions"].kind).path
    summary = arguments["summary"] and named_target(arguments["summary"], SUMMARY.kind).path
    if csv and run.several:
        raise click.UsageError("--tiled writes --csv for one picture; use --export regions.")
    if csv and csv == summary:
        raise click.UsageError(f"--csv and --summary would both write {csv}.")
    check_shared_outputs([csv] if csv else [], run.jobs, [])
    wanted = TiledOutputs(
        csv=Path(csv) if csv else None, fill=arguments["fill"], summary=bool(summary)
    )
    task = partial(
        _segment_job, _tiled_run(arguments, run, reader), reader, setting, wanted, summary
    )
    gathered = {summary: gather_summaries} if summary else {}
    return run.tabulate(task, gathered=gathered, summarised=confusion_file(arguments))


def _segment_job(
    tiled: TiledRun,
    reader: JobReader,
    setting: Setting,
    outputs: TiledOutputs,
    summary_path: str | None,
    job: Job,
) -> JobResult:
    scene, max_pixels = reader.scene(job), reader.request.max_pixels
    try:
        check_method(setting, scene.raster, max_pixels)
    except OptionError as error:
        raise UnsuitableOptionError(str(error)) from error
    if "truth" in job.auxiliary:
        numbers = ReadOptions(None, max_pixels, numbers=True)
        truth = open_beside(job.source("truth"), "truth", scene.raster, numbers)
        if truth.blank.channels > 1:
            raise InputError("with --tiled, the truth must have one band of label numbers")
        outputs = outputs._replace(truth=truth)
    if scene.window != scene.raster.whole:
        notice(f"the outputs cover only {scene.window}, and count pixels from that corner")
    paths = {name: Path(target.path) for name, target in job.targets.items()}
    row, summary = tiled.segment(scene, setting, outputs._replace(name=job.name, **paths))  # type: ignore[arg-type]
    row["outputs"] = [str(each) for each in (*paths.values(), outputs.csv) if each]
    head = {"input": job.name, "frame": reader.request.frame}
    return JobResult([row], extra={summary_path: (head, summary)})


def compare_by_tiles(arguments: Arguments, settings: Sequence[Setting]) -> int:
    """Run `compare --tiled`, which counts and measures the blocks of every threshold."""
    if any(each.method is not QTD for each in settings):
        raise click.UsageError("compare --tiled takes only -m qtd; for others, pick a --level.")
    refuse_unused({tuple(set(arguments) - _FOR_SWEEP): (False, _WITHOUT_TILES)})
    reader, run = job_reader(arguments), _OneFileAtATime(arguments)
    task = partial(_sweep_job, _tiled_run(arguments, run, reader), reader, settings)
    csv = arguments["csv"] and named_target(arguments["csv"], SUMMARY.kind).path
    check_shared_outputs([csv] if csv else [], run.jobs, [])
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
    with open_tiles(scene, None, tiled.threads, tiled.scheduler, tiled.progress) as tiles:
        results = sweep_thresholds(tiles, scene, thresholds, blocks)
    size = {"width": scene.whole.width, "height": scene.whole.height}
    rows = [
        {"setting": setting.name, **size, "method": setting.method.name, "threshold": threshold}
        | {"segments": count, "psnr": finite_or_none(psnr), "largest_error": largest}
        for setting, (threshold, count, (psnr, largest)) in zip(settings, results, strict=True)
    ]
    return JobResult(rows)
