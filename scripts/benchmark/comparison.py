"""The page of `compare --report`: its size, a step of its slider, and the time to write it."""

import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import PIL.Image

import imgseg
from scripts.benchmark.figures import (
    TUNED,
    Figure,
    Files,
    at_most,
    bars,
    listed,
)
from scripts.benchmark.measuring import IMGSEG, race_commands
from scripts.browser import chromium, opened
from scripts.data import mosaic, pngs, rgb

# From the slider's event until the frame that shows its result has been drawn.
_STEP = """async (stop) => {
  const started = performance.now(), slider = document.getElementById("setting");
  slider.value = stop;
  slider.dispatchEvent(new Event("input"));
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - started;
}"""


def measure() -> Iterator[Figure]:
    PIL.Image.fromarray(rgb(mosaic())).save("mosaic.png")
    # The page's own script and style outweigh a very small file.
    small = [path for path in pngs("screens") if path.stat().st_size < 5e4]
    large = [path for path in pngs("screens") if path not in small]
    for name, paths, fallback in (
        ("`kodak`", pngs("kodak"), None),
        ("`photos`", pngs("photos"), None),
        ("Screenshots of 50 kB or more", large, None),
        ("Smaller screenshots", small, at_most(6.5)),
        ("The mosaic", [Path("mosaic.png")], None),
    ):
        ratios = []
        for path in paths:
            imgseg.compare(path, silhouette=False, report="page.html")
            ratios.append(Path("page.html").stat().st_size / path.stat().st_size)
        work = f"{name}: the page's size against the PNG's, at worst"
        shown, files = f"{{:.2f}}× (mean {statistics.mean(ratios):.2f}×)", Files(len(paths), TUNED)
        yield Figure(work, max(ratios), shown, files, *bars(at_most(3), fallback))


def measure_speed() -> Iterator[Figure]:
    PIL.Image.fromarray(rgb(mosaic())[::3, :3000:3]).save("megapixel.png")
    yield _slider_step("megapixel.png")
    for name, path, flags, rounds, fallback in (
        ("1 megapixel, no silhouette", "megapixel.png", ["--no-silhouette"], 3, None),
        ("the mosaic, no silhouette", mosaic(), ["--no-silhouette"], 1, None),
        ("1 megapixel, with the silhouette", "megapixel.png", [], 1, at_most(7.8)),
    ):
        command = (*IMGSEG, "compare", path, "--report", "page.html", *flags, "-t")
        lists = (",".join(map(str, range(step, 101, step))) for step in (10, 1))
        few, many = race_commands(*((*command, each) for each in lists), rounds=rounds)
        shown = f"{{:.2f}}× ({many.seconds:.1f} s against {few.seconds:.1f} s)"
        work, limits = f"Time for 100 thresholds against 10: {name}", bars(at_most(3), fallback)
        yield Figure(work, many.seconds / few.seconds, shown, Files(1, TUNED), *limits)


def _slider_step(path: str) -> Figure:
    imgseg.compare(path, report="page.html")  # With the silhouette, so that all is compiled.
    times = []
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 768}, offline=True)
        opened(page, "page.html")
        for view in ("Mean colours", "Segments", "Outlines", "Error"):
            page.locator("#views").get_by_text(view).click()
            times.append([page.evaluate(_STEP, stop) for stop in (*range(12), *range(12, 130, 9))])
    medians = np.median(times, axis=1)
    work = "A step of the slider at 1 megapixel: the median in each of the four views"
    shown = f"{listed(medians, '.0f')} ms (the slowest step {np.max(times):.0f} ms)"
    return Figure(work, medians.max(), shown, Files(1, TUNED), at_most(100))
