"""Sweeps over thresholds and counts, and the setting to recommend."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, Unpack

import numpy as np

from imgseg.clustering.quadtree import Threshold
from imgseg.features.points import Features
from imgseg.io.image import ImageLike
from imgseg.io.labels import as_labels
from imgseg.io.read import as_image
from imgseg.runtime.defaults import K_SWEEP, THRESHOLD_SWEEP
from imgseg.runtime.errors import OptionError
from imgseg.workflows.jobs import Row
from imgseg.workflows.means import Means
from imgseg.workflows.study import Options, Result, Setting, Study

_BEST = "best per image"
_LOSSLESS_BONUS = 10  # dB above the best finite PSNR, at which an exact picture counts.


def compare(
    image: ImageLike,
    thresholds: Iterable[Threshold] | None = None,
    *,
    methods: Iterable[str] = ("qtd",),
    k: Iterable[int | str] | None = None,
    truth: Any = None,
    ignore: int | None = None,
    silhouette: bool = True,
    linkage: str | None = None,
    **features: Unpack[Features],
) -> list[dict[str, Any]]:
    """One row of scores for each setting, with `recommended` true on one for each method.

    `thresholds` sweeps "qtd", and `k` sweeps "kmeans" and "merge". The rows are the objects that
    `imgseg compare --json` prints.

    >>> [row["segments"] for row in compare(np.array([[0, 9], [0, 0]]), [8, 9])]
    [4, 1]
    """
    options = Options(linkage=linkage, features=features, silhouette=silhouette, ignore=ignore)
    settings = plan_sweep(_listed(methods) or [], _listed(thresholds), _listed(k), options)
    truths = None if truth is None else as_labels(truth)
    return sweep(Study(as_image(image), options, truths), settings)


def plan_sweep(
    methods: Sequence[str],
    thresholds: Sequence[Threshold] | None,
    ks: Sequence[int | str] | None,
    options: Options,
) -> list[Setting]:
    if ks is not None and set(methods) == {"qtd"}:
        raise OptionError("k sweeps kmeans and merge; add one of them to the methods")
    if thresholds is not None and set(methods) == {"kmeans"}:
        raise OptionError("thresholds sweep qtd; add it to the methods")
    settings = []
    for method in methods:
        if method == "qtd":
            settings += [Setting(method, each) for each in thresholds or THRESHOLD_SWEEP]
        elif method == "kmeans":
            settings += [Setting(method, None, k) for k in ks or K_SWEEP]
        else:  # Without qtd beside it, thresholds can only be meant for the leaves.
            leaves = [None] if "qtd" in methods or not thresholds else thresholds
            settings += [Setting(method, each, k) for each in leaves for k in ks or ["auto"]]
    for setting in settings:
        options.check(setting)
    return list(dict.fromkeys(settings))


def sweep(
    study: Study, settings: Sequence[Setting], observe: Callable[[Result], object] | None = None
) -> list[Row]:
    """`observe` sees each result while it exists: only the rows are kept."""
    rows = []
    for setting in settings:
        result = study.run(setting)
        result.row["setting"] = _name(setting)
        if observe:
            observe(result)
        rows.append(result.row)
        del result
    _recommend(rows)
    return rows


class SweepSummary:
    """Over several images: the mean of each setting, and of each image's best."""

    def __init__(self) -> None:
        self._means: dict[tuple[str, str], Means] = {}

    def add(self, rows: list[Row]) -> None:
        named = [(row, row["setting"]) for row in rows]
        named += [(row, f"{row['method']} {_BEST}") for row in rows if row["recommended"]]
        for row, name in named:
            self._means.setdefault((row["method"], name), Means()).add(row)

    def rows(self) -> list[Row]:
        rows = [
            {
                "summary": True,
                "method": method,
                "setting": name,
                **means.row(),
                "recommended": False,
            }
            for (method, name), means in self._means.items()
        ]
        _recommend(single_settings(rows))
        return rows

    @property
    def caveats(self) -> list[str]:
        return sorted({text for means in self._means.values() for text in means.caveats})


def single_settings(means: list[Row]) -> list[Row]:
    """A summary's rows, less those that take each image's best."""
    return [row for row in means if not row["setting"].endswith(_BEST)]


def _finite_psnr(rows: Sequence[Row]) -> list[float]:
    """PSNR, with a finite stand-in where the picture is exact."""
    finite = [row["psnr"] for row in rows if row["psnr"] is not None]
    exact = max(finite, default=0) + _LOSSLESS_BONUS
    return [exact if row["psnr"] is None else row["psnr"] for row in rows]


def _recommend(rows: list[Row]) -> None:
    for method, group in groupby(rows, lambda row: row["method"]):
        rivals = sorted(group, key=lambda row: row["segments"])  # Ties go to the simplest.
        if "ari" in rivals[0]:
            best, reason = max(rivals, key=lambda row: row["ari"]), "best ARI against the truth"
        elif method == "kmeans" and (
            rated := [r for r in rivals if r.get("silhouette") is not None]
        ):
            best, reason = max(rated, key=lambda row: row["silhouette"]), "best silhouette"
        else:
            best = rivals[_knee([row["segments"] for row in rivals], _finite_psnr(rivals))]
            reason = "the knee of PSNR against segments, past which more segments gain little"
        for row in rivals:
            row["recommended"] = row is best
        best["reason"] = reason if len(rivals) > 1 else "the only setting tried"


def _knee(xs: Sequence[float], ys: Sequence[float]) -> int:
    """The point highest above a chord from the first. Of three or more, it is never an end.

    PSNR soars as a picture nears exact, so the chord is the flattest one, which ends before that.
    """
    x, y = (np.subtract(values, values[0]) for values in (xs, ys))
    if len(x) < 3 or not x.any():
        return 0
    end = np.flatnonzero(x)[np.argmin(y[x > 0] / x[x > 0])]
    return 1 + int(np.argmax((y * x[end] - x * y[end])[1 : max(end, 2)]))


def _name(setting: Setting) -> str:
    """The setting as it is typed after -m."""
    flags = {"-t": setting.threshold, "-k": setting.k}
    typed = [f"{flag} {value}" for flag, value in flags.items() if value is not None]
    return " ".join([setting.method, *typed])


def _listed(values: Any) -> list[Any] | None:
    if values is None:
        return None
    listed = [values] if np.isscalar(values) else list(values)
    if not listed:
        raise OptionError("a list of methods, thresholds or counts cannot be empty")
    return listed
