"""Chromium without a network, for the tests and the benchmark of the report."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

PROGRAM = shutil.which("chromium") or shutil.which("chromium-browser")
_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=PROGRAM, args=_FLAGS)


def opened(page: Page, path: str) -> None:
    """Returns once the page has unpacked its picture."""
    page.goto(Path(path).resolve().as_uri())
    page.wait_for_selector("[aria-busy=true]", state="detached")
