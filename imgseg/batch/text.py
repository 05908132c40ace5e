"""Text for terminals and spreadsheets, in which users' own text is escaped so that it stays text.

This imports only the standard library, since even `imgseg --help` loads it.
"""

import csv
import io
import json
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any


def printable(text: str) -> str:
    """Escape control characters and undecodable bytes, which a terminal might act on."""
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs") else letter
        for letter in text
    )


def either(words: Sequence[str]) -> str:
    """List alternatives for a message, as in "png, gif or webp"."""
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def error_line(message: str) -> str:
    """Format an error as the single line that the command prints."""
    return f"imgseg: error: {printable(' '.join(message.splitlines()))}"


def encode_csv(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Encode rows as CSV, with a column for every key that any of them has."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(keys)
    writer.writerows([csv_cell(row.get(key)) for key in keys] for row in rows)
    return file.getvalue().encode()


def csv_cell(value: Any) -> Any:
    """Convert a value for a CSV cell, spelling booleans and dictionaries as JSON does."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    # The apostrophe stops a spreadsheet from running the text as a formula.
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
