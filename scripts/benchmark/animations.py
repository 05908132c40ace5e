"""Animations against gifsicle and apngopt. Frames are compared as shown at the same moments."""

import hashlib
import io
import shutil
import subprocess
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ImageSequence

import imgseg
from scripts.benchmark.looks import Judge
from scripts.benchmark.measuring import IMGSEG, Figure, race_commands
from scripts.data import data_folder

_MOMENTS = 8
_LOSSY = ("gifsicle", "-O3", "--lossy=80")


def measure() -> Iterator[Figure]:
    drawn = _clips("screen") + _clips("pixel")
    ours = [imgseg.compress(path, loss=0) for path in drawn]
    peer = [min(path.read_bytes(), _output("gifsicle", "-O3", path), key=len) for path in drawn]
    wrong = sum(_played(a) != _played(b.read_bytes()) for a, b in zip(ours, drawn, strict=True))
    yield Figure("Screens and pixel art at loss 0, files not exact", wrong, "{}", None, 0)
    yield _sizes("Their bytes, against the smaller of the input and gifsicle -O3", ours, peer, 1)
    for kind, bar, least in (("video", 0.85, 0), ("screen", 1, None), ("pixel", 1, None)):
        paths = _clips(kind)
        ours = [imgseg.compress(path) for path in paths]
        peer = [_output(*_LOSSY, path) for path in paths]
        yield _sizes(f"{kind}, bytes against gifsicle -O3 --lossy=80", ours, peer, bar)
        scores = np.array([_scores(*each) for each in zip(paths, ours, peer, strict=True)])
        shown = "{:+.1f} (" + ", ".join(f"{a:.1f} against {b:.1f}" for a, b in scores) + ")"
        yield Figure(f"{kind}, SSIMULACRA2", np.subtract(*scores.T).mean(), shown, least)
    paths = _clips("apng")
    ours = [imgseg.compress(path) for path in paths]
    yield _sizes("APNG, bytes against apngopt", ours, [_by_apngopt(path) for path in paths], 0.5)
    scores = [_scores(path, file)[0] for path, file in zip(paths, ours, strict=True)]
    yield Figure("APNG, lowest SSIMULACRA2", min(scores), "{:.1f}", 80)


def measure_speed() -> Iterator[Figure]:
    folder, gifs = data_folder() / "animations", _clips("*.gif")
    whole = (*IMGSEG, "compress", folder, "--include", "*.gif", "--include", "*.png", "-d", "out")
    subprocess.run(whole, check=True, capture_output=True)  # Compiles.
    copies = [shutil.copyfile(path, path.name) for path in gifs]
    ours, peer = race_commands(whole, (*_LOSSY, "--batch", *copies), rounds=1)
    shown = f"{{:.2f}}× ({ours.seconds:.1f} s)"
    yield Figure(
        "The whole set, time against gifsicle", ours.seconds / peer.seconds, shown, None, 2
    )
    for kind in ("video", "pixel"):
        clip = _clips(kind)[0]
        Path("long.gif").write_bytes(_output("gifsicle", *[clip] * 10))
        commands = [(*IMGSEG, "compress", each, "-o", "out.gif") for each in (clip, "long.gif")]
        short, long = race_commands(*commands, rounds=1)
        work = f"Ten times the frames of {clip.name}"
        yield Figure(f"{work}, time", long.seconds / short.seconds, "{:.1f}×", None, 12)
        yield Figure(f"{work}, memory", long.memory / short.memory, "{:.2f}×", None, 1.3)


def _clips(kind: str) -> list[Path]:
    return sorted((data_folder() / "animations").glob(f"{kind}*"))


def _output(*command: str | Path) -> bytes:
    return subprocess.run(command, check=True, capture_output=True).stdout


def _by_apngopt(path: Path) -> bytes:
    shutil.copyfile(path, "in.png")  # It takes an absolute path for an option.
    _output("apngopt", "in.png", "out.png")
    return Path("out.png").read_bytes()


def _sizes(work: str, ours: list[bytes], peer: list[bytes], bar: float) -> Figure:
    each = ", ".join(f"{len(a) / len(b):.2f}" for a, b in zip(ours, peer, strict=True))
    return Figure(work, sum(map(len, ours)) / sum(map(len, peer)), f"{{:.3f}} ({each})", None, bar)


def _frames(file: bytes) -> Iterator[tuple[PIL.Image.Image, float]]:
    for frame in ImageSequence.Iterator(PIL.Image.open(io.BytesIO(file))):
        yield frame.convert("RGBA"), frame.info["duration"]


def _played(file: bytes) -> list[tuple[bytes, float]]:
    """A digest of each different picture, and for how long it is shown."""
    digests = ((hashlib.sha1(frame.tobytes()).digest(), delay) for frame, delay in _frames(file))
    runs = groupby(digests, lambda each: each[0])
    return [(digest, sum(delay for _, delay in run)) for digest, run in runs]


def _stills(file: bytes, moments: np.ndarray) -> Iterator[bytes]:
    clock = 0.0
    for frame, delay in _frames(file):
        for _ in moments[(clock <= moments) & (moments < clock + delay)]:
            frame.save(still := io.BytesIO(), "png", compress_level=1)
            yield still.getvalue()
        clock += delay


def _scores(path: Path, *files: bytes) -> np.ndarray:
    """Each file's mean SSIMULACRA2 at evenly spaced moments."""
    source = path.read_bytes()
    moments = (np.arange(_MOMENTS) + 0.5) / _MOMENTS * sum(delay for _, delay in _frames(source))
    shown = zip(*(_stills(each, moments) for each in (source, *files)), strict=True)
    return np.mean(
        [list(map(Judge(original).score, others)) for original, *others in shown], axis=0
    )
