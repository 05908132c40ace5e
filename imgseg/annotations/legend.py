"""Numbers for the names of classes: from a names file, or the same for a whole folder."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from imgseg.annotations.sheet import Kind, plain
from imgseg.io.files import PathLike, reading
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

IGNORED = "__ignore__"  # labelme's name for what is not to be scored.
Names = PathLike | Sequence[str] | Mapping[str, int]

_HINTS = {"keep": 1, "foreground": 1, "drop": 2, "background": 2}  # As a cutout takes them.
_NUMBERED = re.compile(r"(\d+)\s*[\s:,;]\s*(\S.*)")
_CVAT_COLOUR = re.compile(r":\d+,\d+,\d+:.*")  # What follows a name in its labelmap.txt.


def is_background(name: str | None) -> bool:
    return name is not None and _word(name) == "background"


def _word(name: str) -> str:
    return name.strip("_").lower()


class Legend(NamedTuple):
    numbers: Mapping[str, int] = {}
    given: bool = False  # Whether the user gave it. Then it overrides a file's own numbers.

    @classmethod
    def of(cls, kinds: Iterable[Kind]) -> "Legend":
        """Names without a number take the free ones from 1, in sorted order."""
        kinds = sorted(set(kinds), key=lambda kind: (kind.name or "", kind.number or 0))
        numbers = {name: number for name, number in kinds if name and number is not None}
        taken = {kind.number for kind in kinds}
        free = (number for number in itertools.count(1) if number not in taken)
        for name, _ in kinds:
            if name is not None and name not in numbers and name != IGNORED:
                numbers[name] = 0 if is_background(name) else next(free)
        return cls(numbers)

    def number(self, kind: Kind) -> int:
        name, number = kind
        if self.given and name is None and str(number) in self.numbers:
            return self.numbers[str(number)]
        if number is not None and not (self.given and name):
            return number
        if name is not None and name in self.numbers:
            return self.numbers[name]
        if is_background(name):
            return 0
        raise InputError(f"has the class {name!r}, which `names` does not list; add it there")

    def for_markers(self, kinds: Collection[Kind]) -> "Legend":
        """In markers 0 marks nothing, so a stroke on the background needs another number."""
        names = [kind.name or "" for kind in kinds]
        if not self.given and all(_word(name) in _HINTS for name in names):
            return Legend({name: _HINTS[_word(name)] for name in names}, given=True)
        unmarking = [name for name in names if is_background(name) and not self.numbers.get(name)]
        if not unmarking:
            return self
        spare = max([*self.numbers.values(), *map(self.number, kinds)]) + 1
        notice(f"the markers of the background have the number {spare}, since 0 marks nothing")
        return self._replace(numbers={**self.numbers, **dict.fromkeys(unmarking, spare)})

    def names(self, kinds: Iterable[Kind] = ()) -> dict[int, str]:
        """By number, and each different. Of names that share a number, the first counts."""
        names = {number: name for name, number in reversed(list(self.numbers.items()))}
        if not self.given:
            names |= {self.number(kind): kind.name for kind in kinds if kind.name}
        names = {0: "background"} | names if names and "background" not in names.values() else names
        counts = Counter(names.values())
        return {n: name if counts[name] == 1 else f"{name} ({n})" for n, name in names.items()}


def given_legend(names: Names) -> Legend:
    if isinstance(names, Mapping):
        return Legend({plain(name): int(number) for name, number in names.items()}, given=True)
    if not isinstance(names, str | os.PathLike):
        return _listed(list(map(plain, names)))
    with reading(names) as file:
        try:
            lines = map(plain, file.read().decode("utf-8-sig").splitlines())
        except UnicodeError:
            raise InputError("is not UTF-8 text; save it as that") from None
        entries = [_CVAT_COLOUR.sub("", line) for line in lines if line and line[0] != "#"]
        if not entries:
            raise InputError("lists no class; write one name on each line")
        matches = [match for match in map(_NUMBERED.fullmatch, entries) if match]
        if len(matches) == len(entries):
            return Legend({match[2]: int(match[1]) for match in matches}, given=True)
        return _listed(entries)


def _listed(names: list[str]) -> Legend:
    """From 1, or from 0 if the first is the background."""
    names = [name for name in names if name != IGNORED]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"the class {twice[0]!r} is listed twice")
    first = 0 if names and is_background(names[0]) else 1
    return Legend({name: number for number, name in enumerate(names, first)}, given=True)
