"""The page of `compare --report`: its size, a step of its slider, and the time to write it."""

import statistics
from collections.abc import Iterator
from pathlib import Path

import PIL.Image

import imgseg
from scripts.benchmark.measuring import IMGSEG, Figure, race_commands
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
    sets = {name: pngs(name) for name in ("kodak", "photos")}
    # The page's own script and style outweigh a very small file.
    for name, is_small in (("screens of 50 kB or more", False), ("smaller screens", True)):
        sets[name] = [path for path in pngs("screens") if (path.stat().st_size < 5e4) == is_small]
    for name, paths in (sets | {"the mosaic": [Path("mosaic.png")]}).items():
        ratios = []
        for path in paths:
            imgseg.compare(path, silhouette=False, report="page.html")
            ratios.append(Path("page.html").stat().st_size / path.stat().st_size)
        shown = f"{{:.2f}}× at most, {statistics.mean(ratios):.2f}× on average"
        yield Figure(f"Page of 12 thresholds against the PNG, {name}", max(ratios), shown, None, 3)


def measure_speed() -> Iterator[Figure]:
    PIL.Image.fromarray(rgb(mosaic())[::3, :3000:3]).save("megapixel.png")
    yield from _steps("megapixel.png")
    for name, path, flags, rounds in (
        ("1 megapixel, no silhouette", "megapixel.png", ["--no-silhouette"], 3),
        ("the mosaic, no silhouette", mosaic(), ["--no-silhouette"], 1),
        ("1 megapixel, with the silhouette", "megapixel.png", [], 1),
    ):
        command = (*IMGSEG, "compare", path, "--report", "page.html", *flags, "-t")
        lists = (",".join(map(str, range(step, 101, step))) for step in (10, 1))
        few, many = race_commands(*((*command, each) for each in lists), rounds=rounds)
        shown = f"{{:.2f}}× ({many.seconds:.1f} s against {few.seconds:.1f} s)"
        work = f"`compare --report`, 100 thresholds against 10, {name}"
        yield Figure(work, many.seconds / few.seconds, shown, None, 3)


def _steps(path: str) -> Iterator[Figure]:
    imgseg.compare(path, report="page.html")  # With the silhouette, so that all is compiled.
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 768}, offline=True)
        opened(page, "page.html")
        for view in ("Mean colours", "Segments", "Outlines", "Error"):
            page.locator("#views").get_by_text(view).click()
            times = [page.evaluate(_STEP, stop) for stop in (*range(12), *range(12, 130, 9))]
            shown = f"{{:.0f}} ms (median; at most {max(times):.0f} ms)"
            work = f"A step of the slider, 1 megapixel, {view.lower()}"
            yield Figure(work, statistics.median(times), shown, None, 100)
