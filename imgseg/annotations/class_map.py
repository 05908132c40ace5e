"""Class maps, which give each class name its number in a label map.

The user can supply one with `names`. Otherwise one is derived from the classes in the annotation
files, so that a class has the same number in every file of a folder.
"""

import itertools
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from imgseg.annotations.model import (
    DROP,
    KEEP,
    ClassLabel,
    normalise_name,
)
from imgseg.io.files import PathLike, reading
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

IGNORE_CLASS = "__ignore__"  # labelme's name for what is not to be scored.
ClassNames = PathLike | Sequence[str] | Mapping[str, int]

_MARKER_NAMES = {"keep": KEEP, "foreground": KEEP, "drop": DROP, "background": DROP}
_NUMBERED = re.compile(r"(\d+)\s*[\s:,;]\s*(\S.*)")  # A line such as "3 cat" or "3: cat".
_CVAT_COLOUR = re.compile(r":\d+,\d+,\d+:.*")  # The colour after a name in CVAT's labelmap.txt.


def is_background(name: str | None) -> bool:
    """Return whether a class name means the background, as `Background` and `_background_` do."""
    return name is not None and _canonical(name) == "background"


def _canonical(name: str) -> str:
    return name.strip("_").lower()


class ClassMap(NamedTuple):
    """The number that each class name has in label maps."""

    numbers: Mapping[str, int] = {}
    given: bool = False  # A map that the user gave overrides the numbers in annotation files.

    @classmethod
    def from_classes(cls, classes: Iterable[ClassLabel]) -> "ClassMap":
        """Build a class map that keeps the numbers that classes already have.

        The other names take the free numbers from 1, in sorted order, and the background takes 0.
        """
        classes = sorted(
            set(classes), key=lambda category: (category.name or "", category.number or 0)
        )
        numbers = {name: number for name, number in classes if name and number is not None}
        taken = {category.number for category in classes}
        free = (number for number in itertools.count(1) if number not in taken)
        for name, _ in classes:
            if name is not None and name not in numbers and name != IGNORE_CLASS:
                numbers[name] = 0 if is_background(name) else next(free)
        return cls(numbers)

    def number(self, category: ClassLabel) -> int:
        """Return the number of a class, or raise an error if the map does not list its name."""
        name, number = category
        if self.given and name is None and str(number) in self.numbers:
            return self.numbers[str(number)]
        if number is not None and not (self.given and name):
            return number
        if name is not None and name in self.numbers:
            return self.numbers[name]
        if is_background(name):
            return 0
        raise InputError(f"has the class {name!r}, which `names` does not list; add it there")

    def for_markers(self, classes: Collection[ClassLabel]) -> "ClassMap":
        """Return the map to use when the shapes are markers, in which 0 means unmarked.

        Names such as "keep" and "drop" get the numbers that `cutout` expects. Otherwise the
        background class moves from 0 to an unused number.
        """
        names = [category.name or "" for category in classes]
        if not self.given and all(_canonical(name) in _MARKER_NAMES for name in names):
            return ClassMap({name: _MARKER_NAMES[_canonical(name)] for name in names}, given=True)
        backgrounds = [name for name in names if is_background(name) and not self.numbers.get(name)]
        if not backgrounds:
            return self
        spare = max([*self.numbers.values(), *map(self.number, classes)]) + 1
        notice(f"the markers of the background have the number {spare}, since 0 marks nothing")
        return self._replace(numbers={**self.numbers, **dict.fromkeys(backgrounds, spare)})

    def names(self, classes: Iterable[ClassLabel] = ()) -> dict[int, str]:
        """Return a distinct name for each class number.

        Where names share a number, the first is used. Where numbers share a name, each number is
        appended to it.
        """
        names = {number: name for name, number in reversed(list(self.numbers.items()))}
        if not self.given:
            names |= {self.number(category): category.name for category in classes if category.name}
        names = {0: "background"} | names if names and "background" not in names.values() else names
        counts = Counter(names.values())
        return {n: name if counts[name] == 1 else f"{name} ({n})" for n, name in names.items()}


def read_class_map(names: ClassNames) -> ClassMap:
    """Build the class map that the user gave as a dictionary, a list of names or a text file.

    The file has one name on each line, or a number and a name on each line.
    """
    if isinstance(names, Mapping):
        return ClassMap(
            {normalise_name(name): int(number) for name, number in names.items()}, given=True
        )
    if not isinstance(names, str | os.PathLike):
        return _number_in_order(list(map(normalise_name, names)))
    with reading(names) as file:
        try:
            lines = map(normalise_name, file.read().decode("utf-8-sig").splitlines())
        except UnicodeError:
            raise InputError("is not UTF-8 text; save it as that") from None
        entries = [_CVAT_COLOUR.sub("", line) for line in lines if line and line[0] != "#"]
        if not entries:
            raise InputError("lists no class; write one name on each line")
        matches = [match for match in map(_NUMBERED.fullmatch, entries) if match]
        if len(matches) == len(entries):
            return ClassMap({match[2]: int(match[1]) for match in matches}, given=True)
        return _number_in_order(entries)


def _number_in_order(names: list[str]) -> ClassMap:
    """Number a list of names from 1, or from 0 if the first is the background."""
    names = [name for name in names if name != IGNORE_CLASS]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"the class {repeated[0]!r} is listed twice")
    first = 0 if names and is_background(names[0]) else 1
    return ClassMap({name: number for number, name in enumerate(names, first)}, given=True)
