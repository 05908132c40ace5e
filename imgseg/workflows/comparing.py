"""Sweeps over thresholds and counts, and the setting to recommend."""

from collections.abc import Callable, Sequence
from itertools import groupby, product

import numpy as np

from imgseg.runtime.options import Values
from imgseg.workflows.jobs import Row
from imgseg.workflows.means import Means
from imgseg.workflows.settings import Setting, method_named, options_of
from imgseg.workflows.study import Result, Study

_BEST = "best per image"
_LOSSLESS_BONUS = 10  # dB above the best finite PSNR, at which an exact picture counts.


def plan_sweep(methods: Sequence[str], given: Values) -> list[Setting]:
    """Every combination, for each method, of the lists that are given and of its own sweep.

    A list goes to the methods that sweep that option by default. Only if there is none among them
    does it go to the others that have the option: with qtd, thresholds are not for merge's leaves.
    """
    chosen = [method_named(name) for name in dict.fromkeys(methods)]
    settings = []
    for method in chosen:
        fixed, lists = Setting.of(method.name, given).given, dict(method.sweep)
        for option in options_of(method):
            if option.sweepable and (values := fixed.get(option.name)) is not None:
                rivals = any(option.name in other.sweep for other in chosen)
                is_ours = option.name in method.sweep or not rivals
                listed = values if isinstance(values, list | tuple) else [values]
                lists[option.name] = list(dict.fromkeys(listed)) if is_ours else [None]
        names = [option.name for option in options_of(method) if option.name in lists]
        for values in product(*(lists[name] for name in names)):
            settings.append(Setting(method, {**fixed, **dict(zip(names, values, strict=True))}))
    for setting in settings:
        setting.check()
    return settings


def sweep(
    study: Study, settings: Sequence[Setting], observe: Callable[[Result], object] | None = None
) -> list[Row]:
    """`observe` sees each result while it exists: only the rows are kept."""
    rows = []
    for setting in settings:
        result = study.run(setting)
        result.row["setting"] = setting.name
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
