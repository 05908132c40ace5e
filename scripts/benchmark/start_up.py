"""The first minute: a first run and a small job against the first release's, and `warm-up`."""

import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from itertools import count, repeat
from pathlib import Path

from scripts.benchmark.measuring import Figure, run
from scripts.data import data_folder, pngs

_ROOT = Path(__file__).parents[2]
_RELEASE = "a1facf0"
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


def measure() -> Iterator[Figure]:
    for name, revision in (("release", _RELEASE), ("now", None)):
        _copy_package(revision, Path(name))
    segment = ("segment", _ROOT / "images" / "astronaut.png", "-d", "out")
    compress = ("compress", pngs("kodak")[0], "-d", "out")
    cold, warm = (f"cold-{number}" for number in count()), repeat("warm")
    _against_release(compress, warm, rounds=1)
    for work, arguments, caches, rounds, bar in (
        ("A first `segment`", segment, cold, 7, 0.7),
        ("A first `compress`", compress, cold, 7, 0.7),
        ("A later `compress`, one Kodak file", compress, warm, 21, 0.75),
    ):
        ratio, seconds = _against_release(arguments, caches, rounds)
        shown = f"{{:.2f}}× ({seconds:.2f} s)"
        yield Figure(f"{work}, time against {_RELEASE}", ratio, shown, None, bar)


def measure_warm_up() -> Iterator[Figure]:
    cache = Path("cache").resolve()
    seconds = run(*_IMGSEG, "warm-up", NUMBA_CACHE_DIR=str(cache)).seconds
    compiled = set(cache.rglob("*.nbc"))
    size = sum(file.stat().st_size for file in compiled) / 1e6
    yield Figure("`warm-up`", seconds, f"{{:.0f}} s, {len(compiled)} kernels, {size:.0f} MB")
    _gather_files()
    for line in _AFTERWARDS:
        run(*_IMGSEG, *line.split(), NUMBA_CACHE_DIR=str(cache))
    late = sorted(file.name.split("-")[0] for file in set(cache.rglob("*.nbc")) - compiled)
    work = f"Kernels that {len(_AFTERWARDS)} commands then compile"
    yield Figure(work, len(late), " ".join(["{}", *late]), None, 0)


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


def _against_release(
    arguments: tuple[str | Path, ...], caches: Iterator[str], rounds: int
) -> tuple[float, float]:
    """The medians of the ratio of each round's two times, and of the present code's time."""
    times = [
        [
            run(*_IMGSEG, *arguments, PYTHONPATH=name, NUMBA_CACHE_DIR=next(caches)).seconds
            for name in ("now", "release")
        ]
        for _ in range(rounds)
    ]
    ratios, seconds = zip(*((now / release, now) for now, release in times), strict=True)
    return statistics.median(ratios), statistics.median(seconds)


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
