"""Folders: on two cores, on a Dask cluster, and with very many files."""

from collections.abc import Iterator
from pathlib import Path

import PIL.Image

from scripts.benchmark.measuring import IMGSEG, Figure, race_commands, run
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
    work = "`segment`, 300 BSDS photos:"
    yield Figure(
        f"{work} two jobs, speed against one on one core",
        one / two,
        f"{{:.2f}}× ({two:.0f} s)",
        1.7,
    )
    yield Figure(f"{work} two Dask workers, speed against two jobs", two / dask, "{:.2f}×", 0.8)

    PIL.Image.open(next(photos.rglob("*.jpg"))).resize((48, 32)).save("small.png")
    costs = []
    for count in (1, 1, 1000, 10_000):  # The first run compiles, and the second gives start-up.
        Path(f"in{count}").mkdir(exist_ok=True)
        for number in range(count):
            Path(f"in{count}/{number}.png").write_bytes(Path("small.png").read_bytes())
        costs.append(run(*IMGSEG, "segment", "-m", "qtd", f"in{count}", "-d", f"out{count}"))
    _, idle, few, many = costs
    each = [(cost.seconds - idle.seconds) / count for cost, count in ((few, 1000), (many, 10_000))]
    work = "10,000 small files against 1,000:"
    yield Figure(
        f"{work} time a file", each[1] / each[0], f"{{:.2f}}× ({each[1] * 1000:.1f} ms)", None, 1.2
    )
    yield Figure(f"{work} peak memory", many.memory / few.memory, "{:.2f}×", None, 1.2)
