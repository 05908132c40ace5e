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
from scripts.benchmark.figures import (
    TUNED,
    Bar,
    Figure,
    Files,
    at_least,
    at_most,
)
from scripts.benchmark.looks import Judge
from scripts.benchmark.measuring import IMGSEG, race_commands, run
from scripts.data import data_folder

_MOMENTS = 8
_LOSSY = ("gifsicle", "-O3", "--lossy=80")


def measure() -> Iterator[Figure]:
    drawn = _clips("screen") + _clips("pixel")
    ours = [imgseg.compress(path, loss=0) for path in drawn]
    peer = [min(path.read_bytes(), _output("gifsicle", "-O3", path), key=len) for path in drawn]
    work = "Screens and pixel art, `--loss 0`: bytes against the input or `gifsicle -O3` if smaller"
    yield _sizes(work, ours, peer, 1)
    wrong = sum(_played(a) != _played(b.read_bytes()) for a, b in zip(ours, drawn, strict=True))
    work = "The same: files that are not exact"
    yield Figure(work, wrong, "{}", Files(len(drawn), TUNED), Bar(0, 0))
    for name, kind, most_bytes, score_floor in (
        ("Video", "video", 0.85, at_least(0)),
        ("Screens", "screen", 1, None),
        ("Pixel art", "pixel", 1, None),
    ):
        paths = _clips(kind)
        ours = [imgseg.compress(path) for path in paths]
        peer = [_output(*_LOSSY, path) for path in paths]
        yield _sizes(f"{name}: bytes against `gifsicle -O3 --lossy=80`", ours, peer, most_bytes)
        scores = [_scores(*each) for each in zip(paths, ours, peer, strict=True)]
        our_score, their_score = np.mean(scores, axis=0)
        work, files = "The same: SSIMULACRA2 over gifsicle's", Files(len(paths), TUNED)
        shown = f"{{:+.1f}} ({our_score:.1f} against {their_score:.1f})"
        yield Figure(work, our_score - their_score, shown, files, score_floor)
    paths = _clips("apng")
    ours = [imgseg.compress(path) for path in paths]
    yield _sizes("APNG: bytes against `apngopt`", ours, [_by_apngopt(path) for path in paths], 0.5)
    scores = [_scores(path, file)[0] for path, file in zip(paths, ours, strict=True)]
    work = "The same: the lowest SSIMULACRA2"
    yield Figure(work, np.min(scores), "{:.1f}", Files(len(paths), TUNED), at_least(80))


def measure_speed() -> Iterator[Figure]:
    folder, gifs = data_folder() / "animations", _clips("*.gif")
    whole = (*IMGSEG, "compress", folder, "--include", "*.gif", "--include", "*.png", "-d", "out")
    kinds = ("video", "screen", "pixel", "apng")
    smallest = [min(_clips(kind), key=lambda path: path.stat().st_size) for kind in kinds]
    run(*IMGSEG, "compress", *smallest, "-d", "first")  # This compiles the kernels.
    copies = [shutil.copyfile(path, path.name) for path in gifs]
    ours, peer = race_commands(whole, (*_LOSSY, "--batch", *copies), rounds=1)
    work = "Every clip in one command: time against `gifsicle -O3 --lossy=80` on the GIFs"
    shown, files = f"{{:.2f}}× ({ours.seconds:.1f} s)", Files(len(_clips("")), TUNED)
    yield Figure(work, ours.seconds / peer.seconds, shown, files, at_most(2))
    for name, kind in (("a video", "video"), ("pixel art", "pixel")):
        clip, files = _clips(kind)[0], Files(1, TUNED)
        Path("long.gif").write_bytes(_output("gifsicle", *[clip] * 10))
        commands = [(*IMGSEG, "compress", each, "-o", "out.gif") for each in (clip, "long.gif")]
        short, long = race_commands(*commands, rounds=1)
        work = f"Ten times the frames of {name}: time"
        yield Figure(work, long.seconds / short.seconds, "{:.1f}×", files, at_most(12))
        yield Figure("The same: memory", long.memory / short.memory, "{:.2f}×", files, at_most(1.3))


def _clips(kind: str) -> list[Path]:
    return sorted((data_folder() / "animations").glob(f"{kind}*"))


def _output(*command: str | Path) -> bytes:
    return subprocess.run(command, check=True, capture_output=True).stdout


def _by_apngopt(path: Path) -> bytes:
    shutil.copyfile(path, "in.png")  # It takes an absolute path for an option.
    _output("apngopt", "in.png", "out.png")
    return Path("out.png").read_bytes()


def _sizes(work: str, ours: list[bytes], peer: list[bytes], floor: float) -> Figure:
    each = [len(a) / len(b) for a, b in zip(ours, peer, strict=True)]
    shown = f"{{:.3f}}× (single files {min(each):.2f} to {max(each):.2f})"
    ratio = sum(map(len, ours)) / sum(map(len, peer))
    return Figure(work, ratio, shown, Files(len(ours), TUNED), at_most(floor))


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
