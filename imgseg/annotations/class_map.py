"""Class maps, which give each class name its number, and the files in which users list them.

A class is identified by its name. One map serves a whole run: either the user supplies it with
`names`, or it is joined from the classes in the run's annotation files. 0 is the background.
"""

import csv
import itertools
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, BinaryIO

from imgseg.annotations.model import DROP, KEEP, ClassLabel, normalise_name
from imgseg.core.label_map import VOID
from imgseg.io.files import PathLike, reading
from imgseg.io.formats import YAML_EXTENSIONS
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

if TYPE_CHECKING:
    from yaml import Node

IGNORE_CLASS = "__ignore__"  # labelme's name for what is not to be scored.
ClassNames = PathLike | Sequence[str] | Mapping[str, int]
_Listed = tuple[int, int, str]  # A class in a list: its line number, class number and name.

_MARKER_NAMES = {"keep": KEEP, "foreground": KEEP, "drop": DROP, "background": DROP}
_NO_CLASS = {"background", "bg", "unlabeled", "unlabelled", "void", "none", "nodata", "no data"}
_NUMBERED = re.compile(r"(\d+)\s*[\s:,;]\s*(\S.*)")  # A line such as "3 cat" or "3: cat".
_CVAT_COLOUR = re.compile(r":\d+,\d+,\d+:.*")  # The colour after a name in CVAT's labelmap.txt.
_NUMBER_HEADING = re.compile(r"(class|label|category)?[ _]?(id|index|number|value|code)", re.I)
_NAME_HEADING = re.compile(r"(class|label|category)?[ _]?name|class|label|category", re.I)


def is_background(name: str | None) -> bool:
    """Return whether a class name means the background, as `Background` and `_background_` do."""
    return name is not None and _canonical(name) == "background"


def means_no_class(name: str) -> bool:
    """Return whether a name that a list gives the number 0, such as "void", is not a real class."""
    return _canonical(name) in _NO_CLASS


def _canonical(name: str) -> str:
    return name.strip("_").lower()


@dataclass(frozen=True)
class ClassMap:
    """The number that each class name has in label maps and in exports."""

    numbers: Mapping[str, int] = field(default_factory=dict)
    given: bool = False  # A map that the user gave overrides the numbers in annotation files.
    # The numbers that two files give to different classes, each with a sentence that says so.
    conflicts: Mapping[int, str] = field(default_factory=dict)

    @classmethod
    def from_files(cls, files: Mapping[str, Collection[ClassLabel]]) -> "ClassMap":
        """Join the classes of several files by name.

        A class keeps the number that the first file to list it gives, if that is still free. The
        other names take the free numbers from 1, in sorted order, and the background takes 0.
        """
        numbers: dict[str, int] = {}
        claims: dict[int, tuple[str, str]] = {}  # The first name and file that have each number.
        taken, conflicts = set[int](), {}
        for path, classes in files.items():
            for number, name in sorted((n, name) for name, n in classes if name and n is not None):
                first_name, first_path = claims.setdefault(number, (name, path))
                if first_name != name:
                    conflicts[number] = f"{first_name!r} in {first_path} but {name!r} in {path}"
                if name not in numbers and number not in taken:
                    numbers[name] = number
                    taken.add(number)
        listed = {category for classes in files.values() for category in classes}
        taken |= {number for name, number in listed if number is not None and not name}
        free = (number for number in itertools.count(1) if number not in taken)
        for name in sorted({name for name, _ in listed if name is not None} - {IGNORE_CLASS}):
            if name not in numbers:
                numbers[name] = 0 if is_background(name) else next(free)
        return cls(numbers, conflicts=conflicts)

    def including(self, classes: Collection[ClassLabel]) -> "ClassMap":
        """Return a map that also numbers any new `classes`. A user's own map is left unchanged."""
        known = self.numbers
        if self.given or all(name in known or name in (None, IGNORE_CLASS) for name, _ in classes):
            return self
        # The known classes come first, so that they keep their numbers.
        files = {"known": [ClassLabel(*each) for each in known.items()], "new": classes}
        return replace(self, numbers=ClassMap.from_files(files).numbers)

    def number(self, category: ClassLabel) -> int:
        """Return a class's number in label maps. labelme's `__ignore__` gets the void label."""
        name, number = category
        if name is None:
            assert number is not None
            if number in self.conflicts:
                raise InputError(
                    f"has the class {number} without a name, but that number is "
                    f"{self.conflicts[number]}; give `names` to fix the numbering"
                )
            return self.numbers.get(str(number), number)
        if name == IGNORE_CLASS:
            return VOID
        if name in self.numbers:
            return self.numbers[name]
        if is_background(name):
            return 0
        raise InputError(f"has the class {name!r}, which `names` does not list; add it there")

    def identify(self, category: ClassLabel) -> tuple[int, str]:
        """Return the number and the name of a class. One without a name is called by its number."""
        number = self.number(category)
        return number, category.name or self._names.get(number, str(number))

    def names(self) -> Mapping[int, str]:
        """Return the name of each class number. Where names share one, the first is used."""
        return self._names

    @cached_property
    def _names(self) -> Mapping[int, str]:
        names = {number: name for name, number in reversed(list(self.numbers.items()))}
        return {0: "background"} | names if names and "background" not in self.numbers else names

    @cached_property
    def from_one(self) -> "ClassMap":
        """This map, with every number raised by 1 if it gives a real class the background's 0."""
        if all(number or means_no_class(name) for name, number in self.numbers.items()):
            return self
        return replace(self, numbers={name: number + 1 for name, number in self.numbers.items()})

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
        return replace(self, numbers={**self.numbers, **dict.fromkeys(backgrounds, spare)})


def read_class_map(names: ClassNames) -> ClassMap:
    """Build the class map that the user gave as a dictionary, a list of names or a file.

    The file is YOLO's `data.yaml`, a table with a header, or a list with one class on each line.
    """
    if isinstance(names, Mapping):
        numbers = {normalise_name(name): int(number) for name, number in names.items()}
    elif not isinstance(names, str | os.PathLike):
        numbers = _distinct(_in_order(list(enumerate(map(normalise_name, names), 1))), "item")
    else:
        with reading(names) as file:
            text = read_text(file)
            if PurePath(names).suffix.lower() in YAML_EXTENSIONS or re.search("(?m)^names:", text):
                numbers = yaml_classes(parse_yaml(text))
            else:
                numbers = _distinct(_parse_list(text))
    return ClassMap(numbers, given=True)


def read_text(file: BinaryIO) -> str:
    """Return the content of a text file."""
    try:
        return file.read().decode("utf-8-sig")
    except UnicodeError:
        raise InputError("is not UTF-8 text; save it as UTF-8") from None


def parse_yaml(text: str) -> dict[str, "Node"]:
    """Return the top-level entries of a YAML file as nodes, from which no object is constructed.

    A node has its line, and its text as typed, so that a class called `no` or `007` keeps its name.
    """
    import yaml

    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise InputError(
            f"is not valid YAML{place} ({problem or 'unreadable'}); correct it"
        ) from None
    entries = root.value if isinstance(root, yaml.MappingNode) else ()
    return {key.value: value for key, value in entries if isinstance(key, yaml.ScalarNode)}


def yaml_classes(entries: Mapping[str, "Node"]) -> dict[str, int]:
    """Return the classes of a `data.yaml`. Each has its index plus 1, as YOLO has no background."""
    node = entries.get("names")
    if node is None or isinstance(node.value, str) or not node.value:
        raise InputError("lists no classes; YOLO's YAML has them as a list under 'names:'")
    listed = []
    for position, item in enumerate(node.value):
        index, name = (item[0].value, item[1]) if isinstance(item, tuple) else (str(position), item)
        line = name.start_mark.line + 1
        if not (str(index).isdecimal() and isinstance(name.value, str) and name.value):
            raise InputError(f"line {line} is not a class; write it as in '0: cat'")
        listed.append((line, int(index) + 1, normalise_name(name.value)))
    return _distinct(listed)


def listed_lines(text: str) -> list[tuple[int, str]]:
    """Return the line number, from 1, and the text of each line that is not blank."""
    lines = enumerate(map(normalise_name, text.splitlines()), 1)
    return [(at, line) for at, line in lines if line.strip(",;")]


def _parse_list(text: str) -> list[_Listed]:
    """Parse a text file of classes into (line number, class number, name) triples.

    The file is a table with a header, or each line gives a number and a name, or only a name.
    """
    lines = [(at, _CVAT_COLOUR.sub("", line)) for at, line in listed_lines(text) if line[0] != "#"]
    if not lines:
        raise InputError("lists no class; write one name on each line")
    if table := _parse_table(lines):
        return table
    numbered = [
        (at, int(match[1]), _unquoted(match[2]))
        for at, line in lines
        if (match := _NUMBERED.fullmatch(line))
    ]
    if len(numbered) == len(lines):
        return numbered
    # Names such as "20 km/h" may begin with a number, but a title above a numbered list is no name.
    if len({name for _, _, name in numbered}) > len(lines) / 2:
        at, line = next((at, line) for at, line in lines if not _NUMBERED.fullmatch(line))
        raise InputError(
            f"line {at} ({line[:40]!r}) has no number, but other lines do; "
            "add one or remove the line"
        )
    return _in_order([(at, _unquoted(line)) for at, line in lines])


def _unquoted(text: str) -> str:
    """Remove the quotes and the empty cells that a spreadsheet may put around a name."""
    text = text.rstrip(",; \t")
    return text[1:-1].replace('""', '"').strip() if text[:1] == text[-1:] == '"' else text


def _parse_table(lines: Sequence[tuple[int, str]]) -> list[_Listed]:
    """Parse a table whose header names its columns, or return [] if the lines are not a table.

    The header may come after a few lines of title.
    """
    for first, delimiter in itertools.product(range(min(len(lines), 5)), ",;\t"):
        headings = _cells(lines[first][1], delimiter)
        names = [at for at, each in enumerate(headings) if _NAME_HEADING.fullmatch(each)]
        if names and len(headings) > 1:
            break
    else:
        return []
    name = max(names, key=lambda at: "name" in headings[at].lower())
    numbers = [at for at, each in enumerate(headings) if _NUMBER_HEADING.fullmatch(each)]
    rows = [(at, _cells(line, delimiter) + [""] * len(headings)) for at, line in lines[first + 1 :]]
    if not rows:
        raise InputError("lists no class below its header; write one on each line")
    # Without a heading such as "id", a first column of whole numbers holds the class numbers.
    if not numbers and name and all(cells[0].isdecimal() for _, cells in rows):
        numbers = [0]
    for at, cells in rows:
        if not cells[name] or (numbers and not re.fullmatch(r"\d+(\.0*)?", cells[numbers[0]])):
            raise InputError(
                f"line {at} lacks a class name or a whole class number; correct or remove it"
            )
    if not numbers:
        return _in_order([(at, cells[name]) for at, cells in rows])
    return [(at, int(cells[numbers[0]].partition(".")[0]), cells[name]) for at, cells in rows]


def _cells(line: str, delimiter: str) -> list[str]:
    [row] = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in row]


def _in_order(names: Sequence[tuple[int, str]]) -> list[_Listed]:
    """Number (line, name) pairs in order, from 1, or from 0 if the first is the background."""
    names = [(at, name) for at, name in names if name != IGNORE_CLASS]
    first = 0 if names and is_background(names[0][1]) else 1
    return [(at, number, name) for number, (at, name) in enumerate(names, first)]


def _distinct(listed: Iterable[_Listed], unit: str = "line") -> dict[str, int]:
    """Return each name's number, or raise an error at the first repeated name or number."""
    numbers: dict[str, int] = {}
    uses = Counter[int]()
    for at, number, name in listed:
        uses[number] += 1
        if name in numbers:
            raise InputError(
                f"the class {name!r} is listed twice, again on {unit} {at}; rename one, or if "
                "names begin with a number, write each as in '1: 20 km/h'"
            )
        if uses[number] > 1:
            raise InputError(f"{unit} {at} repeats the number of another class; give each its own")
        numbers[name] = number
    return numbers
