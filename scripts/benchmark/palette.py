"""Palette compression against pngquant, default against default."""

import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import oxipng
import PIL.Image

import imgseg
from imgseg.compression.palette.damage import DamageCheck
from scripts.benchmark.figures import (
    SYNTHETIC,
    TUNED,
    Figure,
    Files,
    at_least,
    at_most,
    highest,
    lowest,
)
from scripts.benchmark.looks import Judge
from scripts.benchmark.measuring import IMGSEG, process_pool, race, race_commands
from scripts.benchmark.web_assets import draw_web_assets
from scripts.data import mosaic, pngs

_ICONS = Path("/usr/share/icons")
_BYTES_FLOORS = {"`kodak`": 0.7, "`photos`": 0.7, "Oxygen icons, 256×256": 0.85}
_OTHER_BYTES_FLOOR = 0.88


def measure() -> Iterator[Figure]:
    photos = {f"`{name}`": pngs(name) for name in ("kodak", "photos")}
    drawn = {kind.capitalize(): paths for kind, paths in draw_web_assets(Path.cwd()).items()}
    sets = {
        **photos,
        "`screens`": pngs("screens"),
        **drawn,
        "`sprites`": pngs("sprites"),
        "Adwaita icons, 512×512": icons("Adwaita/512x512")[::3],
        "Oxygen icons, 64×64": icons("oxygen/base/64x64")[::10],
        "Oxygen icons, 256×256": icons("oxygen/base/256x256"),
    }
    after_oxipng, score_gains, psnr_gains = {}, {}, {}
    with process_pool() as pool:
        for name, k in (*product(sets, [256]), *product(photos, [64, 16])):
            contests = list(pool.map(partial(contest, k), sets[name]))
            ours, theirs, optimised, psnr_gain, score, *gains = np.mean(contests, axis=0)
            case = name if k == 256 else f"{name} at {k} colours"
            after_oxipng[case], score_gains[case] = ours / optimised, np.min(gains)
            floor = None
            if k == 256:
                floor = at_most(_BYTES_FLOORS.get(name, _OTHER_BYTES_FLOOR))
                psnr_gains[case] = psnr_gain
            shown = f"{{:.3f}}× ({ours / optimised:.3f}× with oxipng); "
            shown += f"SSIMULACRA2 {score:.1f} ({np.min(gains):+.1f}); PSNR {psnr_gain:+.1f} dB"
            files = Files(len(contests), SYNTHETIC if name in drawn else TUNED)
            yield Figure(f"{case}: bytes against pngquant", ours / theirs, shown, files, floor)
    files = Files(sum(map(len, sets.values())), TUNED)
    for work, (case, value), form, floor in (
        ("bytes against pngquant with oxipng", highest(after_oxipng), "{:.3f}×", at_most(1)),
        ("SSIMULACRA2 over pngquant's", lowest(score_gains), "{:+.2f}", at_least(0)),
        ("PSNR over pngquant's at 256 colours", lowest(psnr_gains), "{:+.2f} dB", at_least(-2)),
    ):
        yield Figure(f"The worst set: {work}", value, f"{form} ({case})", files, floor)


def icons(folder: str) -> list[Path]:
    return [path for path in sorted((_ICONS / folder).rglob("*.png")) if not path.is_symlink()]


def measure_speed() -> Iterator[Figure]:
    Path("kodak").mkdir()
    kodak = [shutil.copy(path, "kodak") for path in pngs("kodak")]
    PIL.Image.open(mosaic()).save("mosaic.png")
    PIL.Image.open(kodak[0]).resize((64, 64)).save("tiny.png")
    [idle] = race_commands((*IMGSEG, "compress", "tiny.png", "-d", "out"))
    for name, paths, floor, goal in (
        ("One Kodak file", kodak[:1], at_most(4.75), at_most(2.8)),
        ("All of `kodak` in one command", kodak, at_most(0.74), at_most(0.5)),
        ("The mosaic as PNG", ["mosaic.png"], at_most(0.75), None),
    ):
        ours, theirs = race_commands(
            (*IMGSEG, "compress", *paths, "-d", "out"), ("pngquant", "-f", *paths)
        )
        work, shown = f"{name}: time against pngquant", f"{{:.2f}}× ({ours.seconds:.1f} s)"
        files = Files(len(paths), TUNED)
        yield Figure(work, ours.seconds / theirs.seconds, shown, files, floor, goal)
    ratio = Path("out/mosaic.png").stat().st_size / Path("mosaic-fs8.png").stat().st_size
    yield Figure("The same: bytes against pngquant", ratio, "{:.3f}×", files)
    memory = (ours.memory - idle.memory) / 12e6
    yield Figure("The same: memory", memory, "{:.1f} bytes a pixel", files, at_most(40))
    yield safety_net_share(pngs("kodak")[0])


def safety_net_share(path: Path) -> Figure:
    pixels = np.asarray(PIL.Image.open(path))
    check, whole = race(
        lambda: DamageCheck(256, 0).compare(pixels, pixels), lambda: imgseg.compress(pixels)
    )
    work = "One Kodak file: the safety net's share of the time of `imgseg.compress`"
    return Figure(work, 100 * check / whole, "{:.1f}%", Files(1, TUNED), at_most(5))


def contest(k: int, path: Path) -> list[float]:
    original = path.read_bytes()
    ours = imgseg.compress(imgseg.read_image(original), k)
    theirs = subprocess.check_output(["pngquant", str(k), "-"], input=original)
    sizes = map(len, (ours, theirs, oxipng.optimize_from_memory(theirs)))
    judge = Judge(original)
    scores = judge.scores(ours)
    gains = scores - judge.scores(theirs)
    return [*sizes, judge.psnr(ours) - judge.psnr(theirs), scores.mean(), *gains]
