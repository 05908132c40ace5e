"""A sweep over one image, with its figure and its page."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from imgseg.clustering.quadtree import Threshold
from imgseg.features.selection import Bands
from imgseg.io.files import PathLike, write_files
from imgseg.io.image import ImageLike
from imgseg.io.labels import as_labels
from imgseg.io.read import as_image
from imgseg.runtime.errors import OptionError
from imgseg.scoring.pairs import Ignore, ignored_values
from imgseg.views.kinds import COMPARISON_KINDS
from imgseg.views.previews import Previews
from imgseg.workflows.comparing import plan_sweep, sweep
from imgseg.workflows.jobs import Row, Target
from imgseg.workflows.outputs import named_target
from imgseg.workflows.settings import Setting, check_keywords, methods_taking
from imgseg.workflows.study import Result, Scoring, Study


def compare(
    image: ImageLike,
    thresholds: Iterable[Threshold] | None = None,
    *,
    methods: Iterable[str] = ("qtd",),
    k: Iterable[int | str] | None = None,
    truth: Any = None,
    ignore: Ignore = None,
    silhouette: bool = True,
    linkage: str | None = None,
    exact: bool | None = None,
    bands: Bands | None = None,
    mask: ArrayLike | None = None,
    plot: PathLike | None = None,
    report: PathLike | None = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """One row of scores for each setting, with `recommended` true on one for each method.

    Parameters
    ----------
    image : array, Pillow image or Image
        H×W or H×W×C, of any sample type.
    thresholds : list of float or str, optional
        Sweeps "qtd", or without that the leaves of "merge". By default 12 from 1% to 48%.
    methods : list of str
        As `segment` names them.
    k : list of int or "auto", optional
        Sweeps "kmeans" and "merge".
    truth : array of integers, optional
        Adds the scores of `agreement`, and the best ARI is then recommended.
    ignore : int or list of int, optional
        Do not score the pixels where the truth has such a value.
    silhouette : bool
        False skips that score, which is the slowest.
    linkage : str, optional
        Of "merge".
    exact : bool, optional
        True never samples the silhouette.
    bands, mask
        As for `segment`.
    plot : path, optional
        Draw the results and their curves to this .png, .svg or .pdf file.
    report : path, optional
        Write an offline page for stepping through the settings to this .html file.
    **options
        Any other option of `segment` or of the methods, the same for every setting.

    Returns
    -------
    list of dict
        The objects that `imgseg compare --json` prints.

    Examples
    --------
    >>> [row["segments"] for row in compare(np.array([[0, 9], [0, 0]]), [8, 9])]
    [4, 1]
    """
    check_keywords(options)
    names = _listed(methods) or []
    given = {"threshold": _listed(thresholds), "k": _listed(k), **options}
    for name, value in given.items():
        takers = methods_taking(name)
        if value is not None and takers and not set(takers) & set(names):
            raise OptionError(f"`{name}` is for {' and '.join(takers)}; add one to `methods`")
    settings = plan_sweep(names, given | {"linkage": linkage})
    paths = {"plot": plot, "report": report}
    views = {
        name: named_target(str(path), COMPARISON_KINDS[name])
        for name, path in paths.items()
        if path
    }
    scoring = Scoring(silhouette, exact, ignored_values(ignore))
    truths = None if truth is None else as_labels(truth)
    study = Study(as_image(image), scoring, truths, bands=bands, mask=mask)
    rows, files = sweep_and_draw(study, settings, views, "Comparison")
    write_files({Path(path): data for path, data in files.items()})
    return rows


def sweep_and_draw(
    study: Study,
    settings: Sequence[Setting],
    views: Mapping[str, Target],
    title: str,
    step: Callable[[], None] | None = None,
) -> tuple[list[Row], dict[str, bytes]]:
    """The rows, and by its path the content of the "plot" and the "report" among `views`."""
    plot, report = views.get("plot"), views.get("report")
    previews = None
    if plot or report:
        previews = Previews(study.image, len(settings), figure=bool(plot), page=bool(report))

    def observe(result: Result) -> None:
        if previews:
            previews.add(result.plan.segmentation())
        if step:
            step()

    rows, files = sweep(study, settings, observe), {}
    if previews and plot:
        from imgseg.views.plots import plot_sweep

        files[plot.path] = plot_sweep(title, rows, previews.thumbnails, plot.file_format)
    if previews and report:
        from imgseg.views.report import render_report

        files[report.path] = render_report(title, rows, previews)
    return rows, files


def _listed(values: Any) -> list[Any] | None:
    if values is None:
        return None
    listed = [values] if np.isscalar(values) else list(values)
    if not listed:
        raise OptionError("a list of methods, thresholds or counts cannot be empty")
    return listed
