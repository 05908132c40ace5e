"""The means of a sweep over several images."""

from collections.abc import Sequence

from imgseg.batch.jobs import Row
from imgseg.batch.means import Means
from imgseg.comparison.ranking import Trial, rank
from imgseg.comparison.sweep import Sweep
from imgseg.features.options import named_features


class SweepSummary:
    """Over several images: the mean of each setting, and of each image's best."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._settings = {setting.name: Means() for setting in sweep.settings}
        self._linkages: dict[str, set[str | None]] = {name: set() for name in self._settings}
        self._bests = {setting.method.name: Means() for setting in sweep.settings}

    def add(self, rows: Sequence[Row]) -> None:
        for row in rows:
            if row["setting"] in self._settings:  # Else it was searched for in this image alone.
                self._settings[row["setting"]].add(row)
                self._linkages[row["setting"]].add(row.get("linkage"))
            if row["recommended"]:
                self._bests[row["method"]].add(row)

    def trials(self, counts: Row) -> list[Trial]:
        settings, goal, invocation = self._sweep
        trials = []
        for setting in settings:
            row = _mean_row(setting.method.name, setting.name, self._settings[setting.name])
            values, linkages = setting.values, self._linkages[setting.name]
            if named_features(values) and len(linkages) == 1 and None not in linkages:
                # Whether the features had an effect depends on the linkage that the images got.
                [values["linkage"]] = linkages
            row.update(command=invocation.command(setting, values), **counts)
            trials.append(Trial(setting, row))
        rank(trials, goal)
        return trials

    def own_bests(self, counts: Row) -> list[Row]:
        """For each method. No one command gives these."""
        return [
            _mean_row(method, f"{method} best per image", means) | {"command": None, **counts}
            for method, means in self._bests.items()
        ]

    @property
    def caveats(self) -> list[str]:
        means = (*self._settings.values(), *self._bests.values())
        return sorted({text for each in means for text in each.caveats})


def _mean_row(method: str, name: str, means: Means) -> Row:
    row = {"summary": True, "method": method, "setting": name, **means.row()}
    return row | {"recommended": False, "winner": False}
