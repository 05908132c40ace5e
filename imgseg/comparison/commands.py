"""The command that gives one row of a sweep again."""

import os
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from imgseg.batch.jobs import STREAM, Job
from imgseg.features.options import named_features
from imgseg.runtime.options import Values
from imgseg.segmentation.settings import Setting, methods_taking, options_of


@dataclass(frozen=True)
class Invocation:
    """All that goes into a command besides the setting."""

    inputs: Sequence[str] = ()  # With none, the image is in memory, and the command is Python.
    # By the name of its flag. True is a switch, a tuple repeats the flag, and a list has commas.
    # For Python, each value is the argument's text.
    shared: Values = field(default_factory=dict)

    def of(self, job: Job) -> "Invocation":
        shared = {name: value for name, value in self.shared.items() if name != "include"}
        return Invocation([job.name], shared | job.companions)

    def command(self, setting: Setting, values: Values) -> str:
        """`values` are the setting's own, once an image has settled those that depend on it."""
        defaults = {option.name: option.default for option in options_of(setting.method)}
        typed = {
            name: value
            for name, value in values.items()
            if name not in self.shared and (name in setting.named or value != defaults[name])
        }
        has_silhouette = self.inputs and not self.shared.get("no_silhouette")
        if not (has_silhouette or setting.method.takes_features(values)):
            typed = {name: typed[name] for name in typed if name not in named_features(typed)}
        shared = {  # A file such as the markers goes only to the methods that take it.
            name: value
            for name, value in self.shared.items()
            if name in defaults or not methods_taking(name)
        }
        if not self.inputs:
            keywords = [f"{name}={value!r}" for name, value in typed.items()]
            keywords += [f"{name}={text}" for name, text in shared.items()]
            return f"imgseg.segment({', '.join(['image', repr(setting.method.name), *keywords])})"
        paths = [f"./{path}" if path[0] == "-" and path != STREAM else path for path in self.inputs]
        words = ["imgseg", "segment", *paths, "-m", setting.method.name, *setting.flags(typed)]
        words += _flags(shared)
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _flags(shared: Values) -> Iterator[str]:
    for name, given in shared.items():
        for value in given if isinstance(given, tuple) else [given]:
            if value is not None and value is not False:
                yield "--" + name.replace("_", "-")
                yield from () if value is True else [_typed(value)]


def _typed(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_typed, value))
    return f"#{value.hex()}" if isinstance(value, bytes) else str(value)
