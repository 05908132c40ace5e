"""A sweep over files and folders, run from Python as the command runs it."""

from functools import partial

from imgseg.annotations.recognition import READ_AS
from imgseg.batch.inputs import Selection, find_jobs
from imgseg.batch.jobs import Job, Row, perform
from imgseg.batch.legends import legend_of_run
from imgseg.batch.outputs import check_shared_outputs
from imgseg.batch.runner import local_workers, run_batch
from imgseg.batch.sources import Sources
from imgseg.comparison.commands import Invocation
from imgseg.comparison.sweep import Sweep
from imgseg.comparison.sweeps import Survey, Targets, sweep_file, sweep_one_of_several
from imgseg.io.limits import Request
from imgseg.runtime.defaults import MAX_PIXELS
from imgseg.runtime.errors import InputError, check_choice
from imgseg.runtime.notices import notice
from imgseg.segmentation.pipeline import Scoring


def sweep_paths(
    sweep: Sweep, scoring: Scoring, targets: Targets
) -> tuple[list[Row], dict[str, bytes]]:
    """The rows, and the files by path. One of several that fails gives a row with `error`."""
    jobs, sources = _jobs_and_sources(sweep.invocation, scoring)
    check_shared_outputs([target.path for target in targets.values()], jobs)
    if len(jobs) == 1:
        outcome = perform(partial(sweep_file, sources, sweep, targets, None), jobs[0])
        if outcome.error is not None:
            raise InputError(f"{jobs[0].name}: {outcome.error}")
        for text in outcome.notices:
            notice(text)
        return outcome.rows, outcome.extra.files
    survey, rows, done = Survey(sweep, targets), [], 0
    with local_workers(None, len(jobs)) as workers:
        task = partial(sweep_one_of_several, sources, sweep, targets)
        for job, outcome in run_batch(task, jobs, workers):
            rows += outcome.rows
            for text in outcome.notices if outcome.error is None else [outcome.error]:
                notice(f"{job.name}: {text}")
            if outcome.error is None:
                survey.add(outcome)
                done += 1
    if not done:
        raise InputError(f"{rows[0]['input']}: {rows[0]['error']}")
    means, *_, files = survey.findings({"done": done, "failed": len(jobs) - done, "skipped": 0})
    return rows + means, files


def _jobs_and_sources(invocation: Invocation, scoring: Scoring) -> tuple[list[Job], Sources]:
    paths, flags = invocation.inputs, invocation.shared
    if flags["read_as"] is not None:
        check_choice("`read_as`", flags["read_as"], READ_AS)
    most = flags["max_pixels"] or MAX_PIXELS
    places = {role: flags[role] for role in ("truth", "mask", "markers") if role in flags}
    jobs = find_jobs(paths, Selection(max_pixels=most), places, None)
    drawn = [place for role, place in places.items() if role != "mask"]
    legend = legend_of_run(flags["names"], drawn, paths, most, flags["class_key"])
    return jobs, Sources(
        Request(flags["frame"], most),
        scoring,
        legend=legend,
        one_input=[job.name for job in jobs] == [paths[0]],
        **{name: flags[name] for name in ("bands", "read_as", "class_key")},
    )
