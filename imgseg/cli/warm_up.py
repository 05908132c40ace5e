"""The command `imgseg warm-up`, which compiles every kernel ahead of its first use.

It writes tiny sample files, and runs commands on them that between them call every kernel with
every type that it may get. A new kernel, or a new type for one, needs a command that reaches it.
"""

import json
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import PIL.Image

from imgseg.cli import options
from imgseg.cli.printing import Printer
from imgseg.core.image import Image
from imgseg.io.write import write_image
from imgseg.nn.dinov2 import compile_kernels
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import ImgsegError, OutputError
from imgseg.runtime.notices import COMPILING
from imgseg.runtime.precompile import start_python
from imgseg.runtime.source_digest import source_digest
from imgseg.runtime.threads import parallel_map, thread_limit, usable_cores

SAMPLE_TYPES = ("uint8", "int8", "uint16", "int16", "float32", "float64")
_CHANNELS = (1, 2, 3, 4, 5)  # Images with more channels use the same compiled code as five.
_SIDE = 48

# These run in parallel, so the slowest come first, and neighbours share few kernels.
COMMANDS: tuple[str, ...] = (
    "segment {samples}/any --export labels,mean,regions --json -d {out}",
    "compress {samples}/any -m qtd --max-error 1% -d {out}",
    "compress {samples}/flat {samples}/any -m qtd -d {out}",
    "compress {samples}/web --max-bytes 1500 -d {out}",
    "compress {samples}/web/photo.png -m qtd --max-error 8 -d {out}",
    "segment {samples}/any -m qtd --export none --no-silhouette",
    "compress {samples}/web {samples}/clips --include *.png --format gif -d {out}",
    "compress {samples}/clips --include *.png -d {out}",
    "compare {samples}/any --no-silhouette",
    "compress {samples}/web {samples}/flat --include *.png --dither-pattern ordered"
    " --effort 9 -d {out}",
    "segment {samples}/any -m kmeans -k 3 --min-area 4 --export labels -d {out}",
    "cutout {samples}/pictures --box 8,8,40,40 --keep 24,24 -d {out}",
    "segment {samples}/pictures -m objects --export overlay,geojson --simplify 1 -d {out}",
    "segment {samples}/web/photo.png --linkage average --export dendrogram -d {out}"
    " --truth {samples}/truth.json",
    "train {samples}/web/photo.png --truth {samples}/truth.json --steps 2 -o {out}/model.npz",
)
if find_spec("dask") and find_spec("zarr"):  # These come with the extra `tiled`.
    COMMANDS += (
        "segment {samples}/any -m kmeans -k 3 --connected --tiled --export regions -d {out}",
    )


@click.command("warm-up", cls=options.Command)
def warm_up() -> int:
    """Compile every method in advance, so that no later command has to wait for that.

    It uses all cores and takes a few minutes. Run it as the user who will run imgseg, and on the
    same kind of processor.

    Example: imgseg warm-up
    """
    from imgseg.runtime.compiler import can_cache, shared_cache_folder

    started, printer = time.perf_counter(), Printer(as_json=False, quiet=False)
    if not can_cache():
        raise OutputError("no folder can hold the compiled code; set NUMBA_CACHE_DIR to one")
    if (cache := shared_cache_folder()) is None:
        _compile_all(printer, processes=1)
    elif not _is_complete(cache):
        _compile_all(printer, usable_cores())
        _manifest(cache).write_text("\n".join(_listing(cache)))
    printer.line(f"ready after {time.perf_counter() - started:.0f} s")
    return 0


def _manifest(cache: Path) -> Path:
    """Return the path of the list of cache files that a finished warm-up leaves behind.

    Its name depends on imgseg's code and on the processor.
    """
    from imgseg.runtime.kernel_cache import platform_digest

    return cache / f"warm-up-{source_digest()}-{platform_digest()}.txt"


def _listing(cache: Path) -> set[str]:
    return {f"{file.name} {file.stat().st_size}" for file in cache.glob("*.nbc")}


def _is_complete(cache: Path) -> bool:
    with suppress(OSError):
        expected = set(_manifest(cache).read_text().splitlines())
        return bool(expected) and expected <= _listing(cache)
    return False


def _compile_all(printer: Printer, processes: int) -> None:
    """Run every warm-up command. If any had to compile, run all again to check the cache."""
    compile_kernels()  # These are compiled directly, since a command would download the model.
    with TemporaryDirectory(prefix="imgseg-") as folder, thread_limit(processes):
        write_samples(Path(folder))
        for _ in range(2):
            with printer.progress(len(COMMANDS), "steps") as step:
                if not any(parallel_map(partial(_compiles, Path(folder), step), COMMANDS)):
                    return
    raise OutputError("the compiled code is not being kept; make room on the disk")


def _compiles(samples: Path, step: Callable[[], None], command: str) -> bool:
    """Run one command, and say whether it had to compile."""
    with TemporaryDirectory(dir=samples) as out:
        arguments = arguments_of(command, samples, Path(out))
        child = start_python(["-m", "imgseg", *arguments, "--jobs", "1"], stderr=subprocess.PIPE)
        said = child.communicate()[1].decode(errors="replace")
    if child.returncode:
        cause = [line for line in said.splitlines() if "error" in line.lower()] or ["it was killed"]
        typed = " ".join(arguments)
        raise ImgsegError(f"imgseg {typed} failed: {cause[-1].removeprefix('imgseg: error: ')}")
    step()
    return COMPILING in said


def arguments_of(command: str, samples: Path, out: Path) -> list[str]:
    """Split a warm-up command into words, and fill in its {samples} and {out} folders."""
    return [word.format(samples=samples, out=out) for word in command.split()]


def write_samples(folder: Path) -> None:
    """Write the tiny images and annotations that the warm-up commands read."""
    for name in ("any", "pictures", "flat", "web", "clips"):
        (folder / name).mkdir()
    for sample_type, channels, plain in product(SAMPLE_TYPES, _CHANNELS, (True, False)):
        name, image = f"{sample_type}-{channels}-{plain}.tif", _sample(sample_type, channels, plain)
        write_image(folder / "any" / name, image)
        if image.bands <= 3:
            write_image(folder / "pictures" / name, image)
    for channels in _CHANNELS:
        write_image(folder / "flat" / f"{channels}.tif", _scene(channels, noise=0))
    for name, channels in (("photo", 3), ("sprite", 4)):
        frames = [PIL.Image.fromarray(np.roll(_scene(channels, 8), at, 0)) for at in (0, 9)]
        frames[0].save(folder / "web" / f"{name}.png")
        frames[0].save(folder / "clips" / f"{name}-clip.png", save_all=True, append_images=frames)
        PIL.Image.fromarray(_scene(channels, 0)).save(folder / "flat" / f"flat-{name}.png")
    shapes = [
        {"label": "a", "shape_type": kind, "points": [[2, 2], [30, 4], [9, 40]]}
        for kind in ("polygon", "linestrip")
    ]
    truth = {"shapes": shapes, "imageWidth": _SIDE, "imageHeight": _SIDE}
    (folder / "truth.json").write_text(json.dumps(truth))


def _sample(sample_type: str, channels: int, plain: bool) -> Image:
    """Make a sample image.

    Unless it is `plain`, it has a nodata pixel, alpha if its channels allow, and fractional values.
    """
    pixels = _scene(channels, noise=8)
    if plain:
        return Image(pixels.astype(sample_type))
    pixels = (pixels + np.random.default_rng(0).random(pixels.shape)).astype(sample_type)
    pixels[0, 0] = 0
    return Image(pixels, alpha=channels in (2, 4), nodata=0)


def _scene(channels: int, noise: int) -> Array:
    """Draw a bright disc on a dark background, in levels that every sample type can hold."""
    y, x = np.mgrid[:_SIDE, :_SIDE] - _SIDE // 2
    levels = np.where(np.hypot(y, x) < _SIDE // 4, 100, 20)[..., np.newaxis] + np.arange(channels)
    grain = np.random.default_rng(0).integers(0, 2 * noise + 1, levels.shape)
    return np.asarray(levels + grain, np.uint8)
