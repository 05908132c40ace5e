"""The first minute: a first run and a small job against earlier releases, and `warm-up`."""

import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from scripts.benchmark.figures import (
    TUNED,
    Bar,
    Figure,
    Files,
    at_most,
)
from scripts.benchmark.measuring import run
from scripts.data import data_folder, pngs

_ROOT = Path(__file__).parents[2]
_IMGSEG = (sys.executable, "-P", "-m", "imgseg")
# Real files and other options than those of the exercises. `any` holds every kind of raster.
_AFTERWARDS = (
    "segment any --frame 0 --export labels,overlay,mean,regions,geojson,coco,dendrogram -d a",
    "segment any --frame 0 -m qtd -t 20% --export labels,depth,mean -d b",
    "segment any --frame 0 -m kmeans --space lab --spatial 1 --texture 1 --connected -d c",
    "segment any --frame 0 -m kmeans --init kmeans++ --distance mahalanobis -d d",
    "segment any --frame 0 --linkage average --distance cityblock -k 50 --min-area 30 --fill -d e",
    "segment any --frame 0 -k 2000 --export labels -d f",
    "segment any --frame 0 -m objects --csv cells.csv --export yolo --simplify 1 -d g",
    "segment any/photo.png web/photo.png -m kmeans --shared-centers --export none",
    "segment any/photo.png --linkage complete --no-adjacent -t 50% -d h",
    "segment any/photo.png --linkage semantic -d i",
    "cutout any --include *.png,ct*.tif,dem*.tif,sat_3*.tif --keep 40,40 --export labelme -d j",
    "score a --truth e --image any --frame 0 --scores classes,objects,boundaries",
    "export annotations/0.json --export labels,coco -d k",
    "compare any --frame 0 --min-psnr 30 --no-silhouette",
    "compare any/photo.png -m qtd,kmeans,merge --report l.html --plot l.png",
    "palette any --frame 0",
    "compress any --frame 0 -d m",
    "compress web --include *.png,*.gif --max-bytes 300KB -d n",
    "compress web --include *.png,*.gif --min-psnr 32 --format webp -d o",
    "compress web --include *.png,*.gif -k 16 --shared-palette --format gif -d p",
    "compress web --dither-pattern ordered --effort 10 -d q",
    "compress any -m qtd -d r",
    "compress any -m qtd --max-error 1% -d s",
    "decompress r s/photo.qtd --format tif --force",
)
_LAST_RELEASE, _FIRST_RELEASE = "edf2071", "a1facf0"
_FIRST_ROUNDS, _LATER_ROUNDS = 3, 11
# The floor and goal of each run's time against a release's.
_BARS = {
    ("first", "segment", _LAST_RELEASE): (at_most(1.1), at_most(1)),
    ("later", "segment", _LAST_RELEASE): (at_most(1),),
    ("first", "compress", _LAST_RELEASE): (at_most(1.1), at_most(1)),
    ("later", "compress", _LAST_RELEASE): (at_most(1),),
    ("first", "segment", _FIRST_RELEASE): (at_most(0.78), at_most(0.7)),
    ("first", "compress", _FIRST_RELEASE): (at_most(0.74), at_most(0.7)),
    ("later", "compress", _FIRST_RELEASE): (at_most(1.26), at_most(0.75)),
}


def measure() -> Iterator[Figure]:
    _copy_package(None, Path("now"))
    for release in (_LAST_RELEASE, _FIRST_RELEASE):
        _copy_package(release, Path(release))
    pictures = {"segment": _ROOT / "images" / "astronaut.png", "compress": pngs("kodak")[0]}
    times = {command: _start_times(command, path) for command, path in pictures.items()}
    for (kind, command, release), limits in _BARS.items():
        ours, theirs = times[command][kind, "now"], times[command][kind, release]
        ratio = statistics.median(a / b for a, b in zip(ours, theirs, strict=False))
        which = "last" if release == _LAST_RELEASE else "first"
        work = f"A {kind} `{command}`: time against the {which} release"
        shown = f"{{:.2f}}× ({statistics.median(ours):.2f} s)"
        yield Figure(work, ratio, shown, Files(1, TUNED), *limits)


def _start_times(command: str, picture: Path) -> dict[tuple[str, str], list[float]]:
    """Return the seconds of each round, by kind of run and version. The versions take turns.

    Each first run has a new cache, and the later runs use the cache of the first round. The first
    release is slow to compile, so it does that only once.
    """
    times = defaultdict(list)
    for kind, rounds in (("first", _FIRST_ROUNDS), ("later", _LATER_ROUNDS)):
        for number, version in product(range(rounds), ("now", _LAST_RELEASE, _FIRST_RELEASE)):
            wanted = version == "now" or (kind, command, version) in _BARS
            if not wanted or (kind == "first" and version == _FIRST_RELEASE and number):
                continue
            cache = Path(f"cache-{command}-{version}-{number if kind == 'first' else 0}").resolve()
            environment = {"PYTHONPATH": version, "NUMBA_CACHE_DIR": str(cache)}
            cost = run(*_IMGSEG, command, picture, "-d", f"out-{version}", **environment)
            times[kind, version].append(cost.seconds)
    return times


def measure_warm_up() -> Iterator[Figure]:
    cache = Path("cache").resolve()
    first, again = (run(*_IMGSEG, "warm-up", NUMBA_CACHE_DIR=str(cache)) for _ in range(2))
    compiled, no_files = set(cache.rglob("*.nbc")), Files(0, "no data")
    size = sum(file.stat().st_size for file in compiled) / 1e6
    shown = f"{{:.0f}} s ({len(compiled)} kernels, {size:.0f} MB)"
    yield Figure("`warm-up` with an empty cache", first.seconds, shown, no_files)
    yield Figure("`warm-up` with a complete cache", again.seconds, "{:.1f} s", no_files)
    _gather_files()
    folders = ("any", "annotations", "web")
    files = Files(len({path.name for each in folders for path in Path(each).iterdir()}), TUNED)
    for line in _AFTERWARDS:
        run(*_IMGSEG, *line.split(), NUMBA_CACHE_DIR=str(cache))
    late = sorted(file.name.split("-")[0] for file in set(cache.rglob("*.nbc")) - compiled)
    work = f"Kernels that {len(_AFTERWARDS)} varied commands then compile"
    shown = " ".join(["{}", *(f"`{name}`" for name in late)])
    yield Figure(work, len(late), shown, files, Bar(0, 0))


def _copy_package(revision: str | None, folder: Path) -> None:
    """Both are copies, so that they are found and cached alike."""
    if revision is None:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(_ROOT / "imgseg", folder / "imgseg", ignore=ignore)
    else:
        archive = Path(f"{revision}.tar").resolve()
        subprocess.run(["git", "archive", "-o", archive, revision, "imgseg"], cwd=_ROOT, check=True)
        shutil.unpack_archive(archive, folder)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)


def _gather_files() -> None:
    data = data_folder()
    shutil.copytree(data / "rasters", "any")
    shutil.copytree(data / "annotations" / "labelme", "annotations")
    shutil.copy(pngs("photos")[0], "any/photo.png")
    shutil.copy(max(pngs("sprites"), key=lambda path: path.stat().st_size), "any/sprite.png")
    Path("web").mkdir()
    clips = [data / "animations" / name for name in ("apng_ball.png", "video_realshort.gif")]
    for path in (*clips, pngs("screens")[0], "any/photo.png", "any/sprite.png"):
        shutil.copy(path, "web")
