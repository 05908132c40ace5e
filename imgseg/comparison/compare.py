"""Run a comparison on an image or on files, and produce its CSV, figure and report.

`compare` is the public function. It and the command both build a `Comparison` and run that.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imgseg.batch.figures import FIGURE_FORMATS
from imgseg.batch.inputs import Selection
from imgseg.batch.jobs import Job, JobResult, Row, Target, Task
from imgseg.batch.outputs import OutputKind, check_shared_outputs, named_target
from imgseg.batch.reading import JobReader
from imgseg.batch.runner import Batch
from imgseg.batch.tables import MATCHED_NOTE
from imgseg.batch.text import encode_csv
from imgseg.comparison.charts import silhouette_plot
from imgseg.comparison.palettes import PALETTE, Compressor
from imgseg.comparison.ranking import Goal, Verdict, verdict_of
from imgseg.comparison.report.folder import FolderPage, sweep_with_card
from imgseg.comparison.report.image import ImagePage
from imgseg.comparison.sweep import (
    SWEPT_METHODS,
    CommandTemplate,
    Sweep,
    SweepMeans,
    compresses,
    plan_sweep,
    swept_method,
)
from imgseg.comparison.trials import count_valid, display_order, table_rows
from imgseg.core.image import ImageLike
from imgseg.core.label_map import as_labels
from imgseg.features.selection import Bands
from imgseg.io.decoding import MAX_PIXELS
from imgseg.io.files import PathLike, write_files
from imgseg.io.read import as_image
from imgseg.metrics.contingency import Ignore, ignored_values
from imgseg.metrics.families import FAMILIES
from imgseg.runtime.errors import InputError, OptionError, check_choice
from imgseg.runtime.notices import notice
from imgseg.runtime.options import Values
from imgseg.segmentation.methods import check_keywords
from imgseg.segmentation.pipeline import Pipeline, Result, Scoring, Setting, options_of
from imgseg.segmentation.quadtree import Threshold

PALETTE_INPUTS = ("png",)  # As in `compress`, these are the files that are taken from a folder.
_OUTPUTS = (
    OutputKind("csv", ("csv",), ""),
    OutputKind("plot", FIGURE_FORMATS, "", advice={"html": "For a web page, give `report`"}),
    OutputKind(
        "report",
        ("html", "htm"),
        "",
        advice=dict.fromkeys(FIGURE_FORMATS, "For a figure, give `plot`"),
    ),
)


def compare(
    image: ImageLike | PathLike | Sequence[PathLike],
    thresholds: Iterable[Threshold] | None = None,
    *,
    methods: Iterable[str] = ("qtd",),
    k: Iterable[int | str] | None = None,
    truth: Any = None,
    ignore: Ignore = None,
    silhouette: bool = True,
    linkage: str | Iterable[str] | None = None,
    exact: bool | None = None,
    bands: Bands | None = None,
    mask: Any = None,
    scores: Iterable[str] | None = None,
    rank_by: str | None = None,
    max_segments: int | None = None,
    min_psnr: float | None = None,
    csv: PathLike | None = None,
    plot: PathLike | None = None,
    report: PathLike | None = None,
    read_as: str | None = None,
    names: PathLike | None = None,
    class_key: str | None = None,
    frame: int | None = None,
    max_pixels: int = MAX_PIXELS,
    **options: Any,
) -> list[dict[str, Any]]:
    """Segment or compress an image with many settings, and recommend one for each method.

    Parameters
    ----------
    image : array, Pillow image, Image, path or list of paths
        An image is H×W or H×W×C, of any sample type. A path may name a folder.
    thresholds : list of float or str, optional
        The thresholds to try for "qtd", by default 12 from 1% to 48%. If "qtd" is not among the
        methods, they are tried for the quad-tree leaves that "merge" starts from.
    methods : list of str
        The methods to try, under the names that `segment` takes. Or else "palette" alone, which
        tries the settings of `compress`, and takes only the PNG files of a folder.
    k : list of int or "auto", optional
        The numbers of segments to try for "kmeans" and "merge", or of colours for "palette".
    truth : array of integers or path, optional
        A ground truth. It adds the scores of `agreement`, and the best ARI is then recommended. If
        `image` is a path, so is this: a file, a folder, or a pattern such as "masks/{stem}.png".
    ignore : int or list of int, optional
        Do not score the pixels where the truth has one of these values.
    silhouette : bool
        False skips the silhouette, which is the slowest score.
    linkage : str or list of str, optional
        The linkages to try for "merge".
    exact : bool, optional
        True computes the silhouette from every pixel, and never from a sample.
    bands, mask
        As for `segment`. If `image` is a path, so is `mask`.
    scores : list of {"classes", "objects", "boundaries"}, optional
        Further families of scores to compute against the ground truth.
    rank_by : str, optional
        The key of the score by which to rank the settings, such as "covering".
    max_segments : int, optional
        Recommend the best setting that gives at most this many segments. For "qtd", the lowest
        threshold that does so is searched for and added.
    min_psnr : float, optional
        Recommend the best setting with at least this PSNR, in dB. For "qtd", the highest threshold
        that reaches it is searched for and added.
    csv, plot, report : path, optional
        Where to write the rows (.csv), a figure (.png, .svg or .pdf), and an offline page (.html).
    read_as, names, class_key, frame, max_pixels
        As for `read_labels` and `read_image`, if `image` is a path.
    **options
        Any other option of `segment` or of the methods. Those that the command sweeps, such as
        `cut`, `space`, `diameter` and `sensitivity`, may be lists. So may `loss`, which is for
        "palette".

    Returns
    -------
    list of dict
        One row for each setting, as `imgseg compare --json` prints them. `recommended` is true for
        the best setting of each method, and `winner` for the best of all, if the settings are
        comparable. For an image in memory, `command` is a call of `imgseg.segment` or
        `imgseg.compress`. With several files, rows of means follow, and a file that fails gives
        one row with an `error`.

    Examples
    --------
    >>> [row["segments"] for row in compare(np.array([[0, 9], [0, 0]]), [8, 9])]
    [4, 1]
    >>> rows = compare(np.array([[0, 9], [0, 0]]), max_segments=1)
    >>> [row["command"] for row in rows if row["winner"]]
    ["imgseg.segment(image, 'qtd', threshold='9')"]
    """
    check_keywords({name: value for name, value in options.items() if not PALETTE.takes(name)})
    method_names = [swept_method(name).name for name in _as_list(methods) or ()]
    given = {"threshold": thresholds, "k": k, "linkage": linkage, **options}
    if by_palette := compresses(method_names):
        given_too = {"truth": truth, "ignore": ignore, "exact": exact, "bands": bands, "mask": mask}
        given_too |= {"scores": scores, "max_segments": max_segments, "read_as": read_as}
        for name, value in (given | given_too | {"names": names, "class_key": class_key}).items():
            if value is not None and not PALETTE.takes(name):
                raise OptionError(f"`{name}` has no effect on palette, which sweeps `k` and `loss`")
    settings = _settings(method_names, given)
    goal = Goal(rank_by, max_segments, min_psnr)
    goal.check(truth is not None, silhouette, by_palette)
    scores, bands = _as_list(scores), _as_list(bands)
    for name in scores or ():
        check_choice("`scores`", name, FAMILIES)
        if truth is None:
            raise OptionError("`scores` needs a ground truth; add `truth`")
    scoring = Scoring(silhouette, exact, ignored_values(ignore), goal.families(scores))
    targets = output_targets({"csv": csv, "plot": plot, "report": report})

    paths = _as_paths(image)
    auxiliary = {"truth": truth, "mask": mask, "markers": options.get("markers")}
    auxiliary = {role: value for role, value in auxiliary.items() if value is not None}
    for role, value in auxiliary.items():
        if len(_as_paths(value)) != (1 if paths else 0):
            raise OptionError(f"`image` and `{role}` must both be paths, or both be arrays")
    reading: Values = {"read_as": read_as, "names": names, "class_key": class_key, "frame": frame}

    if paths:
        auxiliary = {role: _as_paths(value)[0] for role, value in auxiliary.items()}
        flags = {
            **auxiliary,
            **reading,
            "bands": bands,
            "ignore": tuple(scoring.ignore) if truth else (),
            "scores": scoring.families,
            "exact": silhouette and exact,
            "no_silhouette": not (silhouette or by_palette),
            "max_pixels": None if max_pixels == MAX_PIXELS else max_pixels,
        }
        comparison = Comparison(Sweep(settings, goal, CommandTemplate(paths, flags)), targets)
        selection = Selection(PALETTE_INPUTS if by_palette else (), max_pixels=max_pixels)
        batch = Batch(paths, selection, auxiliary)
        batch.also_read += [os.fspath(names)] if isinstance(names, str | os.PathLike) else []
        reader = JobReader.for_inputs(
            paths, auxiliary, scoring, bands=bands, max_pixels=max_pixels, **reading
        )
        rows, files = _compare_files(comparison, batch, reader)
    else:
        if unused := [name for name, value in reading.items() if value is not None]:
            raise OptionError(f"`{unused[0]}` has no effect here: it needs a path for `image`")
        truths = None if truth is None else as_labels(truth)
        if by_palette:
            pipeline: Pipeline = Compressor(as_image(image))
        else:
            pipeline = Pipeline(as_image(image), scoring, truths, bands=bands, mask=mask)
        # A row's command refers to the mask and the markers as variables of those names.
        arguments = {role: role for role in auxiliary if role != "truth"}
        arguments |= {"bands": repr(bands)} if bands else {}
        comparison = Comparison(Sweep(settings, goal, CommandTemplate((), arguments)), targets)
        findings = comparison.of_image(pipeline)
        rows, files = findings.rows, findings.files
    write_files({Path(path): data for path, data in files.items()})
    return rows


def _settings(names: Sequence[str], given: Values) -> list[Setting]:
    """List the settings that the arguments of `compare` ask for, refusing any unused argument."""
    for option, value in given.items():
        takers = [method.name for method in SWEPT_METHODS.values() if method.takes(option)]
        # The released interface accepts `linkage` without "merge", and ignores it.
        if value is not None and takers and not set(takers) & set(names) and option != "linkage":
            raise OptionError(f"`{option}` is for {' or '.join(takers)}; add that to `methods`")
    options = [option for method in SWEPT_METHODS.values() for option in options_of(method)]
    sweepable = {option.name for option in options if option.sweepable}
    values = {
        option: _as_list(value) if option in sweepable else _as_python(value)
        for option, value in given.items()
    }
    return plan_sweep(names, values)


def _compare_files(
    comparison: "Comparison", batch: Batch, reader: JobReader
) -> tuple[list[Row], dict[str, bytes]]:
    """Run a comparison for `compare`, which returns rows where the command would print them."""
    rows: list[Row] = []
    several = len(batch.jobs) > 1

    def run_jobs(task: Task) -> Iterator[JobResult]:
        for job, result in batch.run(task):
            rows.extend(result.rows)
            for text in result.notices:
                notice(f"{job.name}: {text}" if several else text)
            if result.error is None:
                yield result
            elif several:
                notice(f"{job.name}: {result.error}")

    findings = comparison.of_files(batch, reader, run_jobs)
    if findings is None:
        raise InputError(f"{rows[0]['input']}: {rows[0]['error']}")
    return rows + (findings.rows if several else []), findings.files


def _as_paths(value: Any) -> list[str]:
    """A path or a list of paths as strings. Anything else, such as an array, gives no paths."""
    values = value if isinstance(value, list | tuple) else [value]
    are_paths = all(isinstance(each, str | os.PathLike) for each in values)
    return [os.fspath(each) for each in values] if are_paths else []


def _as_list(values: Any) -> list[Any] | None:
    if values is None:
        return None
    listed = [values] if np.isscalar(values) else list(values)
    if not listed:
        raise OptionError("a list of methods, thresholds or other values cannot be empty")
    return [_as_python(value) for value in listed]


def _as_python(value: Any) -> Any:
    """Convert a NumPy scalar to a Python number, so that it prints as one in a command."""
    return value.item() if isinstance(value, np.generic) else value


def output_targets(paths: Values) -> dict[str, Target]:
    """Check the paths that are given for "csv", "plot" and "report", and find their formats."""
    given = [kind for kind in _OUTPUTS if paths[kind.name]]
    return {kind.name: named_target(str(paths[kind.name]), kind) for kind in given}


class Findings(NamedTuple):
    """The outcome of a comparison. For several images, the rows hold the means over them."""

    title: str
    rows: list[Row]  # These are in the order in which the settings were given.
    table: list[Row]  # These are the same rows as a table shows them, in display order.
    verdict: Verdict
    files: dict[str, bytes]  # The contents of the CSV, figure and report, by path.


class Comparison(NamedTuple):
    """The settings to try, and the "csv", "plot" and "report" files to make of their results."""

    sweep: Sweep
    targets: Mapping[str, Target]

    def of_image(
        self,
        pipeline: Pipeline,
        path: str | None = None,
        on_setting: Callable[[], None] | None = None,
    ) -> Findings:
        """Compare the settings on one image, which was read from `path` or is in memory.

        `on_setting` is called after each setting, to show progress.
        """
        plot, report = self.targets.get("plot"), self.targets.get("report")
        sheet, page = None, ImagePage(pipeline, self.sweep) if report else None
        if plot:
            from imgseg.comparison.plots import ContactSheet, plot_sweep

            sheet = ContactSheet(pipeline)
        views = [view for view in (sheet, page) if view]

        def observe(result: Result) -> None:
            silhouettes = silhouette_plot(result) if views else None
            for view in views:
                view.add(result, silhouettes)
            if result.row.get("classes_matched"):
                notice(MATCHED_NOTE)
            if on_setting:
                on_setting()

        trials = self.sweep.run(pipeline, observe)
        rows, shown = [trial.row for trial in trials], display_order(trials)
        title, goal, files = Path(path or "Comparison").name, self.sweep.goal, {}
        if csv := self.targets.get("csv"):
            files[csv.path] = encode_csv([{"input": path, **row} for row in rows] if path else rows)
        if plot:
            files[plot.path] = plot_sweep(title, shown, goal, sheet, plot.file_format)
        if report and page:
            files[report.path] = page.render(title, shown)
        table = table_rows([trial.row for trial in shown], count_valid(pipeline.image))
        return Findings(title, rows, table, verdict_of(shown, goal), files)

    def of_files(
        self,
        batch: Batch,
        reader: JobReader,
        run_jobs: Callable[[Task], Iterable[JobResult]],
        on_setting: Callable[[], None] | None = None,
    ) -> Findings | None:
        """Compare the settings on the files of a batch. Return None if every file fails.

        `run_jobs` runs a task with `batch.run`, reports the failures, and yields the other results.
        `on_setting` is passed to `of_image` if there is only one job.
        """
        paths = [target.path for target in self.targets.values()]
        check_shared_outputs(paths, batch.jobs, batch.also_read)
        if len(batch.jobs) > 1:
            task = partial(self._one_of_several, reader, len(batch.jobs))
            return self._summarise(run_jobs(task), batch)
        results = list(run_jobs(partial(self._only_file, reader, on_setting)))
        return results[0].extra if results else None

    def _pipeline(self, reader: JobReader, job: Job) -> Pipeline:
        if compresses([setting.method.name for setting in self.sweep.settings]):
            return Compressor.for_job(reader.read_options, job)
        return reader.pipeline(job)

    def _only_file(
        self, reader: JobReader, on_setting: Callable[[], None] | None, job: Job
    ) -> JobResult:
        """The task of a run on a single file. The result's `extra` holds the `Findings`."""
        own = self._replace(sweep=self.sweep.for_job(job))
        findings = own.of_image(self._pipeline(reader, job), job.name, on_setting)
        return JobResult(findings.rows, extra=findings)

    def _one_of_several(self, reader: JobReader, images: int, job: Job) -> JobResult:
        """Try every setting on one of `images` files, and return a row for each setting.

        The result's `extra` holds the number of valid pixels, and the image's `GalleryCard` if a
        report is wanted.
        """
        sweep, pipeline = self.sweep.for_job(job), self._pipeline(reader, job)
        if "report" in self.targets:
            trials, card = sweep_with_card(sweep, pipeline, images)
        else:
            trials, card = sweep.run(pipeline, lambda result: None), None
        return JobResult([trial.row for trial in trials], extra=(count_valid(pipeline.image), card))

    def _summarise(self, results: Iterable[JobResult], batch: Batch) -> Findings | None:
        """Average the results of several images, and rank the settings by their means."""
        csv, plot, report = (self.targets.get(name) for name in ("csv", "plot", "report"))
        goal, means = self.sweep.goal, SweepMeans(self.sweep)
        page, image_rows, all_pixels = FolderPage(goal), [], 0
        for result in results:
            valid_pixels, card = result.extra
            all_pixels += valid_pixels
            means.add(result.rows)
            if csv:
                image_rows += result.rows
            if report:
                page.add(card, result.rows)
        if not batch.done:
            return None

        counts, mean_pixels = batch.counts(), all_pixels / batch.done
        trials, best_per_image = means.trials(counts), means.best_per_image(counts)
        rows, shown = [trial.row for trial in trials] + best_per_image, display_order(trials)
        title, files = f"Means over {batch.done:,} image{'s' * (batch.done != 1)}", {}
        for text in means.caveats:
            notice(text)
        if csv:
            files[csv.path] = encode_csv(image_rows + rows)
        if plot:
            from imgseg.comparison.plots import plot_sweep

            files[plot.path] = plot_sweep(title, shown, goal, None, plot.file_format)
        if report:
            files[report.path] = page.render(title, shown, best_per_image, mean_pixels)
        table = table_rows([trial.row for trial in shown] + best_per_image, mean_pixels)
        return Findings(title, rows, table, verdict_of(shown, goal), files)
