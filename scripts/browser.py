"""Chromium without a network, for the tests and the benchmarks of the report and of `paint`."""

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


def wait_until_idle(page: Page) -> None:
    """Return once the page of `paint` has nothing left to send, to compute or to fetch."""
    page.wait_for_selector("#pane[aria-busy=false]", timeout=240_000)


def on_screen(page: Page, x: float, y: float) -> list[float]:
    """Return where the page of `paint` shows the centre of this pixel of its picture."""
    return page.evaluate(
        """([x, y]) => {
          const { left, top } = easel.pane.getBoundingClientRect(), { corner, zoom } = easel;
          return [left + (x + 0.5 - corner.x) * zoom, top + (y + 0.5 - corner.y) * zoom];
        }""",
        [x, y],
    )


def drag(page: Page, *points: tuple[float, float], button: str = "left") -> None:
    """Drag the mouse through these pixels of the picture. One point makes a click."""
    first, *others = (on_screen(page, *point) for point in points)
    page.mouse.move(*first)
    page.mouse.down(button=button)
    for place in others:
        page.mouse.move(*place)
    page.mouse.up(button=button)
