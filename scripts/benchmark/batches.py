"""Folders: on two cores, on a Dask cluster, and with very many files."""

from collections.abc import Iterator
from pathlib import Path

import PIL.Image

from scripts.benchmark.figures import (
    TUNED,
    Figure,
    Files,
    at_least,
    at_most,
)
from scripts.benchmark.measuring import IMGSEG, race_commands, run
from scripts.dask_cluster import local_cluster
from scripts.data import data_folder


def measure() -> Iterator[Figure]:
    photos = data_folder() / "bsds500" / "images"
    segment = (*IMGSEG, "segment", photos, "-d", "out")
    warm_up = (*segment, "--include", "val/1010*")
    with local_cluster(pinned=True) as cluster:
        remote = ("--scheduler", cluster.address)
        race_commands(warm_up, (*warm_up, *remote), rounds=2)
        commands = (
            ("taskset", "-c", "0", *segment, "-j", "1"),
            (*segment, "-j", "2"),
            (*segment, *remote),
        )
        one, two, dask = (cost.seconds for cost in race_commands(*commands, rounds=1))
    files = Files(len(list(photos.rglob("*.jpg"))), TUNED)
    work = "`segment` on the BSDS photos, two jobs: speed against one job on one core"
    yield Figure(work, one / two, f"{{:.2f}}× ({two:.0f} s)", files, at_least(1.3), at_least(1.7))
    work = "The same on two single-core Dask workers: speed against two jobs"
    yield Figure(work, two / dask, "{:.2f}×", files, at_least(0.8))

    PIL.Image.open(next(photos.rglob("*.jpg"))).resize((48, 32)).save("small.png")
    costs = []
    for count in (1, 1, 1000, 10_000):  # The first run compiles, and the second gives start-up.
        Path(f"in{count}").mkdir(exist_ok=True)
        for number in range(count):
            Path(f"in{count}/{number}.png").write_bytes(Path("small.png").read_bytes())
        costs.append(run(*IMGSEG, "segment", "-m", "qtd", f"in{count}", "-d", f"out{count}"))
    _, idle, few, many = costs
    each = [(cost.seconds - idle.seconds) / count for cost, count in ((few, 1000), (many, 10_000))]
    work, files = "10,000 copies of a 48×32 picture against 1,000: time a file", Files(1, TUNED)
    shown = f"{{:.2f}}× ({each[1] * 1000:.1f} ms)"
    yield Figure(work, each[1] / each[0], shown, files, at_most(1.2))
    yield Figure("The same: memory", many.memory / few.memory, "{:.2f}×", files, at_most(1.2))
