"""How quickly the page of `paint` responds, measured in Chromium against the real command."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import PIL.Image
from playwright.sync_api import Page

import imgseg
from scripts.benchmark.figures import (
    TUNED,
    Bar,
    Figure,
    Files,
    at_most,
)
from scripts.benchmark.measuring import IMGSEG, timed
from scripts.browser import chromium, drag, on_screen, wait_until_idle
from scripts.data import mosaic, rgb

_ALLOY = Path(__file__).parents[2] / "images" / "alloy" / "pictures" / "a.png"
_BOX = np.array([200, 150, 3800, 2850])
_CLICKS, _STROKES = 9, 20

# This notes when each gesture ends, and how long afterwards a new result has first been drawn.
_WATCH = """() => {
  let released = null, shown = sheet.layers.result.overview, lastFrame = performance.now();
  Object.assign(window, { delays: [], frameTimes: [] });
  addEventListener("pointerup", () => (released = performance.now()), true);
  const onFrame = () => {
    const now = performance.now(), { overview } = sheet.layers.result;
    if (overview !== shown && !easel.stale.size) {
      shown = overview;
      if (overview) delays.push((now - released) / 1000);
    }
    if (easel.gesture && training.progress !== null) frameTimes.push(now - lastFrame);
    lastFrame = now;
    requestAnimationFrame(onFrame);
  };
  onFrame();
}"""


def measure() -> Iterator[Figure]:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        yield _click_figure(page)
        yield from _training_figures(page)


@contextmanager
def _painting(page: Page, picture: Path, folder: str) -> Iterator[None]:
    command = [*IMGSEG, "paint", picture, "-d", folder, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            page.goto(process.stdout.readline().split()[-1])
            wait_until_idle(page)
            yield
        finally:
            page.goto("about:blank")
            process.terminate()


def _click_figure(page: Page) -> Figure:
    """Time clicks inside a box, taking turns with `cutout` on a copy of one megapixel."""
    large = PIL.Image.fromarray(rgb(mosaic()))
    scale = (1e6 / (large.width * large.height)) ** 0.5
    small = np.asarray(large.resize([round(side * scale) for side in large.size]))
    clicks = np.random.default_rng(0).uniform(_BOX[:2], _BOX[2:], (_CLICKS, 2))
    imgseg.cutout(small, _BOX * scale)
    theirs = []
    with _painting(page, mosaic(), "cut"):
        drag(page, _BOX[:2].tolist(), _BOX[2:].tolist())
        wait_until_idle(page)
        page.evaluate(_WATCH)
        for count, click in enumerate(clicks.tolist(), 1):
            drag(page, click)
            page.wait_for_function("(count) => delays.length >= count", arg=count)
            keep = clicks[:count] * scale
            theirs.append(timed(lambda keep=keep: imgseg.cutout(small, _BOX * scale, keep)))
        ours, peer = np.median(page.evaluate("delays")), np.median(theirs)
    work = "From a click to the cutout on the mosaic, less 100 ms, against `cutout` at 1 megapixel"
    shown = f"{{:.2f}}× ({1000 * ours:.0f} ms and {1000 * peer:.0f} ms)"
    return Figure(work, (ours - 0.1) / peer, shown, Files(1, TUNED), at_most(1.5))


def _training_figures(page: Page) -> Iterator[Figure]:
    picture, random = _ALLOY, np.random.default_rng(0)
    height, width = imgseg.read_image(picture).shape[:2]
    with _painting(page, picture, "classes"):
        page.keyboard.press("c")
        wait_until_idle(page)
        page.evaluate(_WATCH)
        for number in (1, 2):
            page.keyboard.press(str(number))
            drag(page, (0.1 * width, number * height / 3), (0.9 * width, number * height / 3))
        page.wait_for_function("() => delays.length", timeout=120_000)
        first = page.evaluate("delays[0]")
        [scribbles] = Path("classes/scribbles").iterdir()
        first_marks = imgseg.read_markers(scribbles)

        page.keyboard.press("a")
        page.wait_for_selector("#class-3")
        starts = random.uniform(0.1, 0.7, (_STROKES, 2)) * (width, height)
        for x, y in starts.tolist():
            page.mouse.move(*on_screen(page, x, y))
            page.mouse.down()
            page.mouse.move(*on_screen(page, x + 0.2 * width, y), steps=15)
            page.mouse.up()
        page.wait_for_function("() => server.unsent === 0")
        frame, marks = np.median(page.evaluate("frameTimes")), imgseg.read_markers(scribbles)
    lines = (marks[int(y + 0.5), int(x + 1) : int(x + 0.2 * width)] for x, y in starts)
    dropped = sum((line != 3).any() for line in lines)
    whole = timed(lambda: imgseg.train(picture, first_marks))
    work = "From the strokes of two classes to a first prediction, against a default `train`"
    shown, files = f"{{:.3f}}× ({first:.1f} s and {whole:.0f} s)", Files(1, TUNED)
    yield Figure(work, first / whole, shown, files, at_most(0.1))
    work = "Brushing while the model trains: the median frame"
    yield Figure(work, frame, "{:.1f} ms", files, at_most(30))
    work = f"The same: strokes dropped or broken, of {_STROKES}"
    yield Figure(work, dropped, "{}", files, Bar(0, 0))
