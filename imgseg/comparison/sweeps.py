"""A sweep with its files, over one image or over several. The command and Python both run these."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from imgseg.batch.jobs import Job, Outcome, Product, Row, Target
from imgseg.batch.means import MATCHED_NOTE
from imgseg.batch.sources import Sources
from imgseg.batch.text import encode_csv
from imgseg.comparison.curves import in_order
from imgseg.comparison.silhouettes import silhouette_plot
from imgseg.comparison.summaries import SweepSummary
from imgseg.comparison.sweep import Sweep
from imgseg.comparison.verdict import Verdict, verdict_of
from imgseg.labels.pictures import Thumbnails, outlined
from imgseg.runtime.notices import notice
from imgseg.segmentation.pipeline import Result, Study
from imgseg.segmentation.settings import Setting

Targets = Mapping[str, Target]  # By kind: "csv", "plot" and "report".
_TILE_SIDE = 520


class Findings(NamedTuple):
    rows: list[Row]  # In the order of the settings.
    table: list[Row]  # The same, in the order to show them in.
    verdict: Verdict
    files: dict[str, bytes]  # By path.


def sweep_image(
    study: Study, sweep: Sweep, targets: Targets, name: str | None, step: Callable[[], None] | None
) -> Findings:
    """`name` is that of the image's file, and `step` is called after each setting."""
    plot, report, title = (
        targets.get("plot"),
        targets.get("report"),
        Path(name or "Comparison").name,
    )
    small, page = Thumbnails(study.image, _TILE_SIDE) if plot else None, None
    if report:
        from imgseg.comparison.report.image import ImagePage

        page = ImagePage(study, sweep)
    tiles, silhouettes = [], []

    def observe(setting: Setting, result: Result) -> None:
        silhouettes.append(silhouette_plot(result) if plot or report else None)
        if small:
            found = result.plan.segmentation()
            tiles.append(outlined(small.picture(found.mean_image()), small.labels(found.labels)))
        if page:
            page.add(setting, result, silhouettes[-1])
        if result.row.get("classes_matched"):
            notice(MATCHED_NOTE)
        if step:
            step()

    trials, files = sweep.run(study, observe), {}
    rows, order = [trial.row for trial in trials], in_order(trials)
    shown = [trials[at] for at in order]
    if csv := targets.get("csv"):
        files[csv.path] = encode_csv([{"input": name, **row} for row in rows] if name else rows)
    if plot and small:
        from imgseg.comparison.plots import Sheet, Tile, plot_sweep

        references = [Tile("Original", original := small.picture(study.image.pixels))]
        if study.truth is not None:
            references.append(Tile("Truth", outlined(original, small.labels(study.truth.labels))))
        sheet = Sheet(references, [tiles[at] for at in order], [silhouettes[at] for at in order])
        files[plot.path] = plot_sweep(title, shown, sweep.goal, sheet, plot.file_format)
    if report and page:
        files[report.path] = page.render(title, shown)
    return Findings(rows, [trial.row for trial in shown], verdict_of(shown, sweep.goal), files)


def sweep_file(
    sources: Sources, sweep: Sweep, targets: Targets, step: Callable[[], None] | None, job: Job
) -> Product:
    """The task of a run on one file. Its `extra` is the `Findings`."""
    own = sweep._replace(invocation=sweep.invocation.of(job))
    findings = sweep_image(sources.study(job), own, targets, job.name, step)
    return Product(findings.rows, extra=findings)


def sweep_one_of_several(sources: Sources, sweep: Sweep, targets: Targets, job: Job) -> Product:
    """The task whose outcomes a `Survey` gathers."""
    study, own = sources.study(job), sweep._replace(invocation=sweep.invocation.of(job))
    card: Any = None
    if "report" in targets:
        from imgseg.comparison.report.folder import sweep_for_gallery

        trials, card = sweep_for_gallery(study, own)
    else:
        trials = own.run(study, lambda *_: None)
    return Product([trial.row for trial in trials], extra=card)


class Survey:
    """Sums up a sweep over several images."""

    def __init__(self, sweep: Sweep, targets: Targets) -> None:
        self._goal, self._targets, self._summary = sweep.goal, targets, SweepSummary(sweep)
        self._rows: list[Row] = []
        self._page = None
        if "report" in targets:
            from imgseg.comparison.report.folder import FolderPage

            self._page = FolderPage(sweep.goal)

    def add(self, outcome: Outcome) -> None:
        self._summary.add(outcome.rows)
        self._rows += outcome.rows if "csv" in self._targets else []
        if self._page:
            self._page.add(outcome.extra, outcome.rows)

    def findings(self, counts: Row) -> Findings:
        """The means, once at least one image is done."""
        trials, bests = self._summary.trials(counts), self._summary.own_bests(counts)
        shown, files = [trials[at] for at in in_order(trials)], {}
        rows = [trial.row for trial in trials] + bests
        title = title_of_means(counts["done"])
        for text in self._summary.caveats:
            notice(text)
        if csv := self._targets.get("csv"):
            files[csv.path] = encode_csv(self._rows + rows)
        if plot := self._targets.get("plot"):
            from imgseg.comparison.plots import plot_sweep

            files[plot.path] = plot_sweep(title, shown, self._goal, None, plot.file_format)
        if self._page:
            files[self._targets["report"].path] = self._page.render(title, shown, bests)
        table = [trial.row for trial in shown] + bests
        return Findings(rows, table, verdict_of(shown, self._goal), files)


def title_of_means(count: int) -> str:
    return f"Means over {count:,} image{'s' * (count != 1)}"
