"""Sweeps: which settings to try, running them on an image, and their means over several images.

Every row of a sweep carries the command that reproduces it, which is also built here.
"""

import os
import shlex
import subprocess
from bisect import bisect_left
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np

from imgseg.batch.jobs import STREAM, Job, Row
from imgseg.batch.tables import Means
from imgseg.comparison.palettes import PALETTE
from imgseg.comparison.ranking import Goal, rank, utility
from imgseg.comparison.trials import Trial, traits_of
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OptionError
from imgseg.runtime.notices import notice
from imgseg.runtime.options import Values
from imgseg.segmentation.leaf_errors import SAMPLE_TYPES, score_thresholds
from imgseg.segmentation.methods import METHODS, method_named, methods_taking
from imgseg.segmentation.pipeline import (
    FEATURES,
    Method,
    Pipeline,
    Result,
    Scoring,
    Setting,
    named_features,
    options_of,
)

SWEPT_METHODS = ChainMap({PALETTE.name: PALETTE}, METHODS)
SweptValues = dict[str, Sequence[Any]]  # The values to try, by the name of the option.
_FEW_THRESHOLDS = 4  # Up to this many are scored as quickly one by one as in a single pass.
_MANY_THRESHOLDS = 24  # With more than this many, a notice says that the silhouettes are slow.


def swept_method(name: str) -> Method:
    return SWEPT_METHODS.get(name) or method_named(name)


def compresses(method_names: Sequence[str]) -> bool:
    """Whether these methods compress instead of segmenting. A mix of both kinds is refused."""
    kinds = {traits_of(name).compresses for name in method_names}
    if len(kinds) > 1:
        raise OptionError("palette compresses and the other methods segment; compare it on its own")
    return True in kinds


def plan_sweep(method_names: Sequence[str], given: Values) -> list[Setting]:
    """List the settings to try: for each method, every combination of its options' values.

    `given` maps option names to a value or a list of values. Options that it lacks take the
    method's default list.
    """
    methods = [swept_method(name) for name in dict.fromkeys(method_names)]
    settings = {}
    for method in methods:
        fixed, swept = _split_options(method, methods, given)
        for values in _combinations(method, swept, given):
            setting = Setting(method, {**fixed, **values}, tuple(values))
            if not method.takes_features(setting.values):
                # A list of colour spaces is then meant for the other settings of the sweep.
                own = {name: value for name, value in values.items() if method.takes(name)}
                setting = Setting(method, {**fixed, **own}, tuple(own))
            setting.check()
            settings[setting.name] = setting
    for name in (option.name for option in FEATURES if len(_distinct(given.get(option.name))) > 1):
        if not any(name in setting.named for setting in settings.values()):
            raise OptionError(f"only kmeans and the classic linkages can sweep `{name}`")
    return list(settings.values())


def _split_options(
    method: Method, methods: Sequence[Method], given: Values
) -> tuple[Values, SweptValues]:
    """Separate the options of one of the `methods` into the fixed ones and the swept ones.

    A list goes to the methods that sweep its option by default. It goes to the other methods with
    that option only if there is no such method. So with both qtd and merge, a list of thresholds
    is for qtd, and merge keeps the default threshold for its leaves.
    """
    fixed, swept = dict(Setting.of(method, given).given), dict(method.sweep)
    for option in options_of(method):
        if option.sweepable and (values := _distinct(fixed.pop(option.name, None))):
            if option.choices and len(values) == 1:
                fixed[option.name] = values[0]
            elif option.name in method.sweep or all(option.name not in m.sweep for m in methods):
                swept[option.name] = values
    # Giving one of several alternatives drops the default sweep of the others.
    alternatives = traits_of(method.name).alternatives
    not_given = [name for name in alternatives if given.get(name) is None]
    if len(not_given) < len(alternatives):
        swept = {name: values for name, values in swept.items() if name not in not_given}
    return fixed, swept


def _combinations(method: Method, swept: SweptValues, given: Values) -> Iterator[dict[str, Any]]:
    """Yield every combination of the swept values, as a dictionary of options.

    Options that exclude each other, such as `k` and `cut`, never appear together. The options of
    the method's first stage vary slowest, so that the pipeline can reuse that stage.
    """
    traits = traits_of(method.name)
    alternatives = traits.alternatives
    if traits.combines_alternatives and any(given.get(name) is not None for name in alternatives):
        alternatives = ()
    in_order = [option.name for option in (*FEATURES, *method.all_options)]
    names = [name for name in in_order if name in swept and name not in alternatives]
    turns = [{name: value} for name in alternatives for value in swept.get(name, ())]
    for *values, turn in product(*(swept[name] for name in names), turns or [{}]):
        yield dict(zip(names, values, strict=True)) | turn


def _distinct(values: Any) -> list[Any]:
    """A list without its repeats. A single value becomes a list of one, and None an empty list."""
    if isinstance(values, list | tuple):
        return list(dict.fromkeys(values))
    return [] if values is None else [values]


@dataclass(frozen=True)
class CommandTemplate:
    """The inputs and shared options of a sweep, from which each setting's command is written.

    With no `inputs` the image is in memory. The command is then a Python call, and each value in
    `shared` is the source text of an argument. Otherwise `shared` holds the value of each flag:
    True for a switch, a tuple for a repeated flag, and a list for values separated by commas.
    """

    inputs: Sequence[str] = ()
    shared: Values = field(default_factory=dict)

    def for_job(self, job: Job) -> "CommandTemplate":
        """The template for one input file, which names that file's own truth, mask and markers."""
        shared = {name: value for name, value in self.shared.items() if name != "include"}
        return CommandTemplate([job.name], shared | job.auxiliary)

    def command(self, setting: Setting, values: Values) -> str:
        """Write the shell command or Python call that repeats a setting with these `values`."""
        defaults = {option.name: option.default for option in options_of(setting.method)}
        own = {
            name: value
            for name, value in values.items()
            if name not in self.shared and (name in setting.named or value != defaults[name])
        }
        has_silhouette = self.inputs and not self.shared.get("no_silhouette")
        if not (has_silhouette or setting.method.takes_features(values)):
            # `segment` would refuse feature options that have no effect.
            own = {name: own[name] for name in own if name not in named_features(own)}
        # Likewise, a file such as the markers is passed only to the methods that take it.
        shared = {
            name: value
            for name, value in self.shared.items()
            if name in defaults or not methods_taking(name)
        }
        method = setting.method.name
        verb = "compress" if traits_of(method).compresses else "segment"
        if not self.inputs:
            arguments = ["image"] if verb == "compress" else ["image", repr(method)]
            arguments += [f"{name}={value!r}" for name, value in own.items()]
            arguments += [f"{name}={text}" for name, text in shared.items()]
            return f"imgseg.{verb}({', '.join(arguments)})"
        paths = [f"./{path}" if path[0] == "-" and path != STREAM else path for path in self.inputs]
        words = ["imgseg", verb, *paths, "-m", method, *setting.flags(own), *_flags(shared)]
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _flags(shared: Values) -> Iterator[str]:
    for name, given in shared.items():
        for value in given if isinstance(given, tuple) else [given]:
            if value is None or value is False:
                continue
            yield "--" + name.replace("_", "-")
            if value is not True:
                yield _flag_value(value)


def _flag_value(value: Any) -> str:
    """A value as it is typed on the command line. Bytes are a colour, such as #ff0000."""
    if isinstance(value, list):
        return ",".join(map(_flag_value, value))
    return f"#{value.hex()}" if isinstance(value, bytes) else str(value)


class Sweep(NamedTuple):
    """The settings to try, how to choose among them, and how to write their commands."""

    settings: Sequence[Setting]
    goal: Goal
    template: CommandTemplate

    def for_job(self, job: Job) -> "Sweep":
        return self._replace(template=self.template.for_job(job))

    def run(self, pipeline: Pipeline, observe: Callable[[Result], object]) -> list[Trial]:
        """Try every setting on the pipeline's image, and return each with its scores and rank.

        Label maps are dropped, to save memory. `observe` is called with each full result first.
        """
        trials = []
        for name, group in groupby(self.settings, lambda setting: setting.method.name):
            run_all = self._run_thresholds if traits_of(name).has_leaves else _run_each
            for result in run_all(pipeline, list(group)):
                command = self.template.command(result.setting, result.values)
                result.row.update(setting=result.setting.name, command=command)
                observe(result)
                trials.append(Trial(result.setting, result.row))
                del result  # Free this label map before the next one is made.
        rank(trials, self.goal)
        return trials

    def _run_thresholds(self, pipeline: Pipeline, settings: list[Setting]) -> Iterator[Result]:
        """Run quad-tree settings that differ only in their threshold.

        If the goal has a limit, the threshold that just meets it is added. On 8- and 16-bit images,
        the segment counts and errors of all the thresholds are found in a single pass.
        """
        first = pipeline.apply(settings[0])
        pyramid = first.prepared
        if self.goal.limits:
            found = _search_threshold(self.goal, first)
            tried = {pyramid.in_sample_units(setting.values["threshold"]) for setting in settings}
            if pyramid.in_sample_units(found) not in tried:
                settings = [*settings, first.setting.at(threshold=found)]
        can_skip_silhouettes = pipeline.scoring.silhouette and self.goal.rank_by != "silhouette"
        if can_skip_silhouettes and len(settings) > _MANY_THRESHOLDS:
            notice("the silhouettes take most of this time; `silhouette=False` skips them")

        is_long = len(settings) > _FEW_THRESHOLDS
        if not is_long or first.is_postprocessed or first.image.samples.dtype not in SAMPLE_TYPES:
            return _run_each(pipeline, settings)
        thresholds = [setting.values["threshold"] for setting in settings]
        min_block, max_block = first.values["min_block"], first.values.get("max_block")
        measured = score_thresholds(pyramid, thresholds, min_block, max_block)
        return map(pipeline.run, settings, measured)


def _run_each(pipeline: Pipeline, settings: list[Setting]) -> Iterator[Result]:
    return map(pipeline.run, settings)


def _search_threshold(goal: Goal, example: Result) -> str:
    """Find the quad-tree threshold that just meets the user's limit, as text in sample units.

    It is the highest threshold that keeps `min_psnr`, or else the lowest that keeps within
    `max_segments`. Raising the threshold only joins blocks, so PSNR and the count both fall as it
    rises, and bisection finds the exact answer. `example` is any quad-tree result, and supplies the
    image and the other options.
    """
    unscored = Pipeline(example.image, Scoring(silhouette=False))
    # The leaves change only where the threshold passes the value range of some block.
    steps = np.unique(np.concatenate([[0], *map(np.unique, example.prepared.spreads)]))

    def first_step_where(holds: Callable[[Row], bool]) -> int:
        return bisect_left(
            steps,
            True,
            key=lambda step: holds(unscored.run(example.setting.at(threshold=step)).row),
        )

    if (min_psnr := goal.min_psnr) is not None:
        index = max(first_step_where(lambda row: utility(row, "psnr") < min_psnr) - 1, 0)
    else:
        index = min(first_step_where(goal.is_met_by), len(steps) - 1)
    return _short_number(steps, index)


def _short_number(steps: Array, index: int) -> str:
    """Write, in few digits, a number that is at least `steps[index]` and below the next step."""
    low, high = float(steps[index]), float(steps[index + 1]) if index + 1 < len(steps) else np.inf
    if low.is_integer() and low < 2**53:
        return str(int(low))
    middle = min(low / 2 + high / 2, 2 * low)
    texts = (f"{middle:.{digits}g}" for digits in range(1, 18))
    return next((text for text in texts if low <= float(text) < high), repr(low))


class SweepMeans:
    """Running means over images: of each setting, and of each method's best setting per image."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._by_setting = {setting.name: Means() for setting in sweep.settings}
        self._best_by_method = {setting.method.name: Means() for setting in sweep.settings}
        self._linkages: dict[str, set[str | None]] = {name: set() for name in self._by_setting}

    def add(self, rows: Sequence[Row]) -> None:
        """Add one image's results, one for each setting, after `rank` has marked the best."""
        for row in rows:
            # A threshold that was searched for belongs to one image, and has no mean of its own.
            if row["setting"] in self._by_setting:
                self._by_setting[row["setting"]].add(row)
                self._linkages[row["setting"]].add(row.get("linkage"))
            if row["recommended"]:
                self._best_by_method[row["method"]].add(row)

    def trials(self, counts: Row) -> list[Trial]:
        """Return each setting with its mean scores, ranked.

        `counts` has the numbers of files done, failed and skipped, and is copied into every row.
        """
        settings, goal, template = self._sweep
        trials = []
        for setting in settings:
            row = _mean_row(setting.method.name, setting.name, self._by_setting[setting.name])
            values, linkages = setting.values, self._linkages[setting.name]
            if named_features(values) and len(linkages) == 1 and None not in linkages:
                # The default linkage depends on the image, and only some linkages take features.
                # The command names the one that every image got, so that it can keep the features.
                [values["linkage"]] = linkages
            row.update(command=template.command(setting, values), **counts)
            trials.append(Trial(setting, row))
        rank(trials, goal)
        return trials

    def best_per_image(self, counts: Row) -> list[Row]:
        """Return each method's mean scores when every image gets its own best setting."""
        return [
            _mean_row(method, f"{method} best per image", means) | {"command": None, **counts}
            for method, means in self._best_by_method.items()
        ]

    @property
    def caveats(self) -> list[str]:
        """What a reader should know about the means, such as which images they leave out."""
        all_means = (*self._by_setting.values(), *self._best_by_method.values())
        return sorted({text for means in all_means for text in means.caveats})


def _mean_row(method: str, name: str, means: Means) -> Row:
    row = {"summary": True, "method": method, "setting": name, **means.row()}
    if "bytes_in" in row:
        row["ratio"] = row["bytes_out"] / row["bytes_in"]
    return row | {"recommended": False, "winner": False}
