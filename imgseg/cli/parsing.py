"""From the text that follows a flag to its value."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

import click

from imgseg.runtime.errors import OptionError
from imgseg.runtime.options import byte_count


def parser(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """`parse`, with its ValueError as the message for the flag."""

    def value(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            kind = {int: "a whole number", float: "a number"}.get(parse)  # type: ignore[call-overload]
            raise click.BadParameter(f"{text!r} is not {kind}." if kind else str(error)) from None

    return value


def byte_size(text: str) -> int:
    try:
        return byte_count(text) or 0
    except OptionError:
        raise click.BadParameter(f"{text!r} is not a size such as 200KB, 1.5MB or 4096.") from None


def label_value(text: str) -> int | bytes:
    """A number, or the red, green and blue of a colour."""
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return bytes.fromhex(text[1:])
    if not re.fullmatch(r"-?\d+", text):
        raise click.BadParameter(f"{text!r} is not a whole number, or a colour such as #ffffff.")
    return int(text)


def listed(item: Callable[[str], Any], distinct: bool = True) -> Callable[[str], list[Any]]:
    def comma_list(text: str) -> list[Any]:
        parts = [part.strip() for part in text.split(",")]
        if not all(parts):
            raise click.BadParameter(f"{text!r} has an empty item; write a list like a,b,c.")
        return list(dict.fromkeys(map(item, parts)) if distinct else map(item, parts))

    return comma_list


def one_of(choices: Collection[str]) -> Callable[[str], str]:
    def choice(text: str) -> str:
        if text not in choices:
            raise click.BadParameter(f"{text!r} is not one of {', '.join(choices)}.")
        return text

    return choice


def patterns(texts: Iterable[str]) -> tuple[str, ...]:
    """Only a comma after an extension parts two, since a file's name may have one of its own."""
    lists = (re.sub(r"(\.[a-zA-Z]\w*), *", "\\1\0", text) for text in texts)
    return tuple(pattern for each in lists for pattern in each.split("\0"))
