"""`imgseg.compare`: all that the command does, for an image in memory or for files."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imgseg.comparison.commands import Invocation
from imgseg.comparison.kinds import comparison_targets
from imgseg.comparison.ranking import Goal
from imgseg.comparison.sweep import Sweep, plan_sweep
from imgseg.comparison.sweep_paths import sweep_paths
from imgseg.comparison.sweeps import sweep_image
from imgseg.core.image import ImageLike
from imgseg.features.selection import Bands
from imgseg.io.files import PathLike, write_files
from imgseg.io.labels import as_labels
from imgseg.io.read import as_image
from imgseg.metrics.pairs import Ignore, ignored_values
from imgseg.metrics.table import FAMILIES
from imgseg.runtime.defaults import MAX_PIXELS
from imgseg.runtime.errors import OptionError, check_choice
from imgseg.runtime.options import Values
from imgseg.segmentation.methods import METHODS
from imgseg.segmentation.pipeline import Scoring, Study
from imgseg.segmentation.quadtree import Threshold
from imgseg.segmentation.settings import Setting, check_keywords, methods_taking, options_of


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
    """One row of scores for each setting, with `recommended` true on one for each method.

    Parameters
    ----------
    image : array, Pillow image, Image, path or list of paths
        H×W or H×W×C, of any sample type. Paths may be folders.
    thresholds : list of float or str, optional
        Sweeps "qtd", or without that the leaves of "merge". By default 12 from 1% to 48%.
    methods : list of str
        As `segment` names them.
    k : list of int or "auto", optional
        Sweeps "kmeans" and "merge".
    truth : array of integers or path, optional
        Adds the scores of `agreement`, and the best ARI is then recommended. If `image` is a
        path, so is this: a file, a folder, or a pattern such as "masks/{stem}.png".
    ignore : int or list of int, optional
        Do not score the pixels where the truth has such a value.
    silhouette : bool
        False skips that score, which is the slowest.
    linkage : str or list of str, optional
        Sweeps "merge".
    exact : bool, optional
        True never samples the silhouette.
    bands, mask
        As for `segment`. If `image` is a path, so is `mask`.
    scores : list of {"classes", "objects", "boundaries"}, optional
        More scores against the truth.
    rank_by : str, optional
        The key of the score that decides, such as "covering".
    max_segments : int, optional
        Recommend no setting with more. For "qtd", adds the lowest threshold that meets this.
    min_psnr : float, optional
        Recommend no setting with less. For "qtd", adds the highest threshold that meets this.
    csv, plot, report : path, optional
        Write the rows to a .csv, a figure to a .png, .svg or .pdf, or an offline page to an .html.
    read_as, names, class_key, frame, max_pixels
        As for `read_labels` and `read_image`, if `image` is a path.
    **options
        Any other option of `segment` or of the methods. `cut`, `space` and `diameter` may be lists.

    Returns
    -------
    list of dict
        The objects that `imgseg compare --json` prints. `winner` is true on the best of all, if the
        settings compare. For an image in memory, `command` is a call of `imgseg.segment`.

    Examples
    --------
    >>> [row["segments"] for row in compare(np.array([[0, 9], [0, 0]]), [8, 9])]
    [4, 1]
    >>> rows = compare(np.array([[0, 9], [0, 0]]), max_segments=1)
    >>> [row["command"] for row in rows if row["winner"]]
    ["imgseg.segment(image, 'qtd', threshold='9')"]
    """
    check_keywords(options)
    settings = _settings(methods, {"threshold": thresholds, "k": k, "linkage": linkage, **options})
    goal = Goal(rank_by, max_segments, min_psnr)
    goal.check(truth is not None, silhouette)
    for name in (scores := _listed(scores)) or ():
        check_choice("`scores`", name, FAMILIES)
        if truth is None:
            raise OptionError("`scores` are against masks; add `truth`")
    scoring = Scoring(silhouette, exact, ignored_values(ignore), goal.families(scores))
    targets, bands = (
        comparison_targets({"csv": csv, "plot": plot, "report": report}),
        _listed(bands),
    )
    companions = {"truth": truth, "mask": mask, "markers": options.get("markers")}
    companions = {role: each for role, each in companions.items() if each is not None}
    paths = _paths(image)
    if unlike := [role for role, each in companions.items() if len(_paths(each)) != bool(paths)]:
        raise OptionError(f"`image` and `{unlike[0]}` must both be paths, or both be arrays")
    reading = {"read_as": read_as, "names": names, "class_key": class_key, "frame": frame}
    if paths:
        flags = {
            **{role: _paths(each)[0] for role, each in companions.items()},
            **reading,
            "bands": bands,
            "ignore": tuple(scoring.ignore) if truth else (),
            "scores": scoring.families,
            "exact": silhouette and exact,
            "no_silhouette": not silhouette,
            "max_pixels": None if max_pixels == MAX_PIXELS else max_pixels,
        }
        rows, files = sweep_paths(Sweep(settings, goal, Invocation(paths, flags)), scoring, targets)
    else:
        if unused := [name for name, value in reading.items() if value is not None]:
            raise OptionError(f"`{unused[0]}` has no effect here: it needs a path for `image`")
        truths = None if truth is None else as_labels(truth)
        study = Study(as_image(image), scoring, truths, bands=bands, mask=mask)
        texts = {role: role for role in companions if role != "truth"}
        sweep = Sweep(
            settings, goal, Invocation((), texts | ({"bands": repr(bands)} if bands else {}))
        )
        rows, *_, files = sweep_image(study, sweep, targets, None, None)
    write_files({Path(path): data for path, data in files.items()})
    return rows


def _settings(methods: Iterable[str], given: Values) -> list[Setting]:
    names = _listed(methods) or []
    for name, value in given.items():
        takers = methods_taking(name)
        # The first release let `linkage` pass without "merge".
        if value is not None and takers and not set(takers) & set(names) and name != "linkage":
            raise OptionError(f"`{name}` is for {' and '.join(takers)}; add one to `methods`")
    lists = {each.name for row in METHODS.values() for each in options_of(row) if each.sweepable}
    return plan_sweep(
        names, {key: _listed(v) if key in lists else _plain(v) for key, v in given.items()}
    )


def _paths(value: Any) -> list[str]:
    """The paths that it is, if any."""
    values = value if isinstance(value, list | tuple) else [value]
    are_paths = all(isinstance(each, str | os.PathLike) for each in values)
    return [os.fspath(each) for each in values] if are_paths else []


def _listed(values: Any) -> list[Any] | None:
    if values is None:
        return None
    listed = [values] if np.isscalar(values) else list(values)
    if not listed:
        raise OptionError("a list of methods, thresholds or other values cannot be empty")
    return [_plain(value) for value in listed]


def _plain(value: Any) -> Any:
    """NumPy's numbers as Python's, which a command can spell."""
    return value.item() if isinstance(value, np.generic) else value
