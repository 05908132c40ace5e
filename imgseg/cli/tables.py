"""Flags from the tables of methods and exports, and their values back as keyword arguments."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from imgseg.cli import options, parsing
from imgseg.cli.options import Arguments, Decorator, bundle, option, refuse_unused, was_given
from imgseg.features.options import FEATURES
from imgseg.runtime.options import Option
from imgseg.segmentation.method import Method
from imgseg.segmentation.methods import METHODS
from imgseg.segmentation.settings import TIDYING, methods_taking


def flag(section: str, record: Option, *, listed: bool = False, **changes: Any) -> Decorator[Any]:
    """The flag has no default of its own, so that the record's applies."""
    settings: dict[str, Any] = {"help": record.help}
    if record.parse is bool:
        settings["is_flag"] = True
    else:
        parse = parsing.one_of(record.choices) if record.choices else parsing.parser(record.parse)
        settings["type"] = parsing.listed(parse) if listed else parse
        settings["metavar"] = record.metavar.split("|")[0] + ",..." if listed else record.metavar
        settings["show_default"] = _default(record)
        settings |= options.completing(record.choices) if record.choices else {}
    return option(section, *record.flags, record.name, **settings | changes)


def flags(section: str, records: Iterable[Option]) -> Decorator[Any]:
    return bundle(*(flag(section, record) for record in records))


def method_flags(*, sweeping: bool) -> Decorator[Any]:
    """One flag for each option of any method. With `sweeping`, those that can be lists are."""
    return bundle(
        *(_method_flag(records, sweeping) for records in _method_options().values()),
        *(flag("Method", record) for record in TIDYING),
        options.bands("Method", "Use only these, by name or by number from 1."),
        option("Method", "--mask", metavar="PATH", help="Segment only where this mask is not 0."),
    )


def feature_flags(*, sweeping: bool = False) -> Decorator[Any]:
    section = "Features (for kmeans, classic linkages and the silhouette)"
    return bundle(*(flag(section, each, listed=sweeping and each.sweepable) for each in FEATURES))


def typed_values(arguments: Arguments, records: Iterable[Option]) -> dict[str, Any]:
    return {
        each.name: not each.default if each.parse is bool else arguments[each.name]
        for each in records
        if was_given(each.name)
    }


def method_values(arguments: Arguments, methods: Sequence[str]) -> dict[str, Any]:
    """What was typed for these methods. An option that none of them has is an error."""
    for name in _method_options():
        takers = methods_taking(name)
        refuse_unused({(name,): (bool(set(takers) & set(methods)), f"-m {' or '.join(takers)}")})
    records = [each for method in methods for each in METHODS[method].all_options]
    return typed_values(arguments, [*records, *FEATURES, *TIDYING])


def _method_options() -> dict[str, dict[str, Option]]:
    """By the option's name and then the method's. Those that people sweep come first."""
    pairs = [(method.name, each) for method in METHODS.values() for each in method.all_options]
    by_name: dict[str, dict[str, Option]] = {}
    for method, record in sorted(pairs, key=lambda pair: not pair[1].sweepable):
        by_name.setdefault(record.name, {})[method] = record
    return by_name


def _method_flag(records: Mapping[str, Option], sweeping: bool) -> Decorator[Any]:
    record = next(iter(records.values()))
    listed = sweeping and record.sweepable
    defaults = {
        method: _sweep(METHODS[method], each) if listed else _default(each)
        for method, each in records.items()
    }
    shown = ", ".join(f"{method} {text}" for method, text in defaults.items())
    return flag(
        "Method",
        record,
        listed=listed,
        help=f"{', '.join(records)}: {record.help[0].lower()}{record.help[1:]}",
        show_default=shown if len(set(defaults.values())) > 1 else next(iter(defaults.values())),
    )


def _default(record: Option) -> str:
    has_none = record.default is None or record.parse is bool
    return record.shown_default if has_none else str(record.default)


def _sweep(method: Method, record: Option) -> str:
    first, *rest = method.sweep.get(record.name, [_default(record)])
    return f"{first} to {rest[-1]}" if rest else str(first)
