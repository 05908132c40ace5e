"""Sweeps: which settings to try, and their rows for one image."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, product
from typing import Any, NamedTuple

from imgseg.comparison.commands import Invocation
from imgseg.comparison.ranking import Goal, Trial, rank
from imgseg.comparison.thresholds import in_one_pass, in_sample_units, threshold_for
from imgseg.features.options import FEATURES
from imgseg.runtime.errors import OptionError
from imgseg.runtime.notices import notice
from imgseg.runtime.options import Values
from imgseg.segmentation.method import Method
from imgseg.segmentation.pipeline import Result, Study
from imgseg.segmentation.quadtree_method import QTD
from imgseg.segmentation.settings import Setting, method_named, options_of

Lists = dict[str, Sequence[Any]]  # The values to try, by option.
_MANY = 24  # Thresholds.


class Sweep(NamedTuple):
    settings: Sequence[Setting]
    goal: Goal
    invocation: Invocation

    def run(self, study: Study, observe: Callable[[Setting, Result], object]) -> list[Trial]:
        """`observe` sees each result while it exists: only the rows are kept."""
        trials = []
        for setting in self._settings_for(study):
            result = study.run(setting)
            command = self.invocation.command(setting, result.plan.values)
            result.row.update(setting=setting.name, command=command)
            observe(setting, result)
            trials.append(Trial(setting, result.row))
            del result
        rank(trials, self.goal)
        return trials

    def _settings_for(self, study: Study) -> Iterator[Setting]:
        """Under a limit, the threshold that just meets it follows the quad-tree's others."""
        for name, group in groupby(self.settings, lambda setting: setting.method.name):
            settings = list(group)
            if name == QTD.name and self.goal.limits:
                found = settings[0].at(threshold=threshold_for(self.goal, study, settings[0]))
                tried = {in_sample_units(setting, study) for setting in settings}
                settings += [found] * (in_sample_units(found, study) not in tried)
            is_long = name == QTD.name and len(settings) > _MANY
            if is_long and study.scoring.silhouette and self.goal.rank_by != "silhouette":
                notice("the silhouettes take most of this time; `silhouette=False` skips them")
            yield from in_one_pass(settings, study) if name == QTD.name else settings


def plan_sweep(methods: Sequence[str], given: Values) -> list[Setting]:
    """Every combination, for each method, of the lists that are given and of its own sweep."""
    chosen = [method_named(name) for name in dict.fromkeys(methods)]
    settings = {}
    for method in chosen:
        fixed, lists = _divided(method, chosen, given)
        for values in _combinations(method, lists):
            setting = Setting(method, {**fixed, **values}, tuple(values))
            if not method.takes_features(setting.values):  # Then a list of spaces is for others.
                values = {key: values[key] for key in values if method.takes(key)}
                setting = Setting(method, {**fixed, **values}, tuple(values))
            setting.check()
            settings[setting.name] = setting
    for name in (option.name for option in FEATURES if len(_listed(given.get(option.name))) > 1):
        if not any(name in setting.named for setting in settings.values()):
            raise OptionError(f"a list for `{name}` needs kmeans or a classic linkage")
    return list(settings.values())


def _divided(method: Method, chosen: Sequence[Method], given: Values) -> tuple[Values, Lists]:
    """The options that stay, and those that are swept.

    A list goes to the methods that sweep that option by default. Only if there is none among them
    does it go to the others that have the option: with qtd, thresholds are not for merge's leaves.
    """
    fixed, lists = dict(Setting.of(method.name, given).given), dict(method.sweep)
    for option in options_of(method):
        if option.sweepable and (values := _listed(fixed.pop(option.name, None))):
            if option.choices and len(values) == 1:
                fixed[option.name] = values[0]
            elif option.name in method.sweep or all(option.name not in m.sweep for m in chosen):
                lists[option.name] = values
    if "cut" in lists and given.get("k") is None:
        del lists["k"]
    return fixed, lists


def _combinations(method: Method, lists: Lists) -> Iterator[dict[str, Any]]:
    """What a first stage depends on changes slowest, so that it is made once."""
    names = [option.name for option in (*FEATURES, *method.all_options) if option.name in lists]
    first = [name for name in names if name not in ("k", "cut")]
    # A tree is cut by count or by height, so those two lists follow each other.
    cuts = [{name: value} for name in ("k", "cut") for value in lists.get(name, ())]
    for *values, cut in product(*(lists[name] for name in first), cuts or [{}]):
        yield dict(zip(first, values, strict=True)) | cut


def _listed(values: Any) -> list[Any]:
    if isinstance(values, list | tuple):
        return list(dict.fromkeys(values))
    return [] if values is None else [values]
