"""Measure imgseg against its peers, and print Markdown tables.

Needs the extra `bench`, IMGSEG_DATA, and for `palette` pngquant and the Oxygen icons.
Leave the machine otherwise idle. The exit status is 1 if a bar is missed.
"""

import argparse
import os
import platform
import tempfile
from contextlib import chdir
from importlib.metadata import version

from scripts.benchmark import (
    animations,
    batches,
    budgets,
    codec,
    comparison,
    cutout,
    deflate,
    exchange,
    kernels,
    objects,
    painting,
    palette,
    processes,
    regions,
    stacks,
    start_up,
    tiles,
    training,
)
from scripts.data import data_folder

SECTIONS = {
    "kernels": kernels.measure,
    "processes": processes.measure,
    "start-up": start_up.measure,
    "warm-up": start_up.measure_warm_up,
    "regions": regions.measure,
    "regions-speed": regions.measure_speed,
    "semantic": regions.measure_semantic,
    "superpixels": regions.measure_superpixels,
    "linkages": regions.measure_linkages,
    "objects": objects.measure,
    "objects-stability": objects.measure_stability,
    "objects-speed": objects.measure_speed,
    "train-scribbles": training.measure_scribbles,
    "train-masks": training.measure_masks,
    "train-objects": training.measure_objects,
    "train-speed": training.measure_speed,
    "cutout": cutout.measure,
    "cutout-markers": cutout.measure_markers,
    "cutout-speed": cutout.measure_speed,
    "painting": painting.measure,
    "palette": palette.measure,
    "palette-speed": palette.measure_speed,
    "deflate": deflate.measure,
    "budgets": budgets.measure,
    "budgets-speed": budgets.measure_speed,
    "animations": animations.measure,
    "animations-speed": animations.measure_speed,
    "measurements": kernels.measure_regions,
    "exchange": exchange.measure,
    "exchange-speed": exchange.measure_speed,
    "conversions": exchange.measure_conversions,
    "report": comparison.measure,
    "report-speed": comparison.measure_speed,
    "codec": codec.measure,
    "codec-speed": codec.measure_speed,
    "batches": batches.measure,
    "stacks": stacks.measure,
    "tiles-memory": tiles.measure_memory,
    "tiles-speed": tiles.measure_speed,
    "tiles-cluster": tiles.measure_cluster,
    "scaling": processes.measure_scaling,
}
_PACKAGES = (
    "numba numpy pillow imagecodecs scikit-learn scikit-image faiss-cpu pyoxipng rasterio dask"
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    names = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"no section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    os.environ["IMGSEG_DATA"] = str(data_folder())
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES.split())
    print(f"Python {platform.python_version()}, {versions}; {os.cpu_count()} cores")
    missed = False
    for name in names:
        print(f"\n## {name}\n\n| Work | Measured | Bar |\n|---|---|---|", flush=True)
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            for figure in SECTIONS[name]():
                print(figure, flush=True)
                missed |= figure.missed
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
