"""Measure imgseg against its peers, and print a Markdown table for each section.

docs/benchmarks.md lists the programs and data that this needs. The exit status is 1 if a figure
misses its floor or is NaN, or if a section raises an error. A missed goal is only reported.
"""

import argparse
import os
import pkgutil
import platform
import tempfile
import time
import traceback
from collections.abc import Sequence
from contextlib import chdir
from importlib.metadata import distributions
from pathlib import Path

from scripts.benchmark.figures import HEADER, record
from scripts.data import data_folder

PAGE = Path(__file__).resolve().parents[2] / "docs" / "benchmarks.md"

# Each section's function is imported when it runs, so a missing peer fails only its own sections.
TIMED = {
    "start-up": "start_up:measure",
    "processes": "processes:measure",
    "kernels": "kernels:measure",
    "regions-speed": "regions:measure_speed",
    "objects-speed": "objects:measure_speed",
    "measurements": "kernels:measure_regions",
    "train-speed": "training:measure_speed",
    "cutout-speed": "cutout:measure_speed",
    "painting": "painting:measure",
    "exchange-speed": "exchange:measure_speed",
    "conversions": "exchange:measure_conversions",
    "report-speed": "comparison:measure_speed",
    "palette-speed": "palette:measure_speed",
    "budgets-speed": "budgets:measure_speed",
    "deflate": "deflate:measure",
    "animations-speed": "animations:measure_speed",
    "codec-speed": "codec:measure_speed",
    "tiles-speed": "tiles:measure_speed",
    "tiles-cluster": "tiles:measure_cluster",
    "batches": "batches:measure",
    "scaling": "processes:measure_scaling",
    "warm-up": "start_up:measure_warm_up",
}
UNTIMED = {
    "exchange": "exchange:measure",
    "stacks": "stacks:measure",
    "report": "comparison:measure",
    "codec": "codec:measure",
    "palette": "palette:measure",
    "budgets": "budgets:measure",
    "animations": "animations:measure",
    "regions": "regions:measure",
    "semantic": "regions:measure_semantic",
    "linkages": "regions:measure_linkages",
    "superpixels": "regions:measure_superpixels",
    "cutout": "cutout:measure",
    "cutout-markers": "cutout:measure_markers",
    "objects": "objects:measure",
    "objects-stability": "objects:measure_stability",
    "train-scribbles": "training:measure_scribbles",
    "train-masks": "training:measure_masks",
    "train-objects": "training:measure_objects",
    "tiles-memory": "tiles:measure_memory",
}
SECTIONS = TIMED | UNTIMED
_PACKAGES = (
    "numba numpy pillow imagecodecs scikit-learn scikit-image faiss-cpu pyoxipng rasterio dask "
    "opencv-python-headless torch"
)


def main(arguments: Sequence[str] | None = None) -> int:
    names, recording = _parse(arguments)
    os.environ["IMGSEG_DATA"] = str(data_folder())  # Sections run in other folders.
    found = (each for name in _PACKAGES.split() for each in distributions(name=name))
    versions = ", ".join(f"{each.name} {each.version}" for each in found)
    print(f"Python {platform.python_version()}, {versions}; {os.cpu_count()} cores")
    failures = [failure for name in names for failure in _run_section(name, recording)]
    print("", *(failures or ["Every floor is met."]), sep="\n")
    return int(bool(failures))


def _parse(arguments: Sequence[str] | None) -> tuple[list[str], bool]:
    """Return the sections to run, and whether to record them."""
    parser = argparse.ArgumentParser(prog="python -m scripts.benchmark", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (default: all)")
    add("--record", action="store_true", help="rewrite each finished section's table in the docs")
    add("--skip", action="append", default=[], metavar="SECTION", help="leave out this section")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--timed", action="store_true", help="only the sections that need an idle machine")
    add("--untimed", action="store_true", help="only the sections that time nothing")
    options = parser.parse_intermixed_args(arguments)
    if unknown := {*options.sections, *options.skip} - set(SECTIONS):
        parser.error(f"no section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    kind = TIMED if options.timed else UNTIMED if options.untimed else SECTIONS
    names = [name for name in options.sections or kind if name in kind and name not in options.skip]
    if not names:
        parser.error("these options leave no section to run")
    return names, options.record


def _run_section(name: str, recording: bool) -> list[str]:
    """Print a section's table, and return a line for each failure.

    A section that raises an error is not recorded, so the docs keep its last whole table.
    """
    print(f"\n## {name}\n\n{HEADER}", flush=True)
    started, cpu_before, figures, failures = time.perf_counter(), _cpu_seconds(), [], []
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
            for figure in pkgutil.resolve_name(f"scripts.benchmark.{SECTIONS[name]}")():
                print(figure, flush=True)
                figures.append(figure)
                if figure.failed:
                    failures.append(f"FAILED {name}: {figure.name}: {figure.measured}")
        if recording:
            record(PAGE, name, figures)
    except Exception as error:
        traceback.print_exc()
        failures.append(f"FAILED {name}: it raised {type(error).__name__}")
    seconds, cpu = time.perf_counter() - started, _cpu_seconds() - cpu_before
    print(f"\n{name} took {seconds:.0f} s, and {cpu:.0f} s of CPU time.", flush=True)
    return failures


def _cpu_seconds() -> float:
    """The CPU time of this process and of its finished children."""
    return sum(os.times()[:4])


if __name__ == "__main__":
    raise SystemExit(main())
