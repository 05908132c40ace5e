"""What only a real process shows: signals, pipes, limits and forks."""

import os
import pty
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import imgseg
from imgseg.cli.main import cli as commands
from imgseg.runtime.threads import parallel_map
from tests.helpers import files_under, png_claiming, save

IMGSEG = [sys.executable, "-m", "imgseg"]
QUICK = [*IMGSEG, "segment", "-m", "qtd"]
LIST_MODULES = """
import sys, imgseg.__main__, imgseg.runtime.precompile
from imgseg.cli.main import run
for line in sys.argv[1:]:
    assert run(line.split()) == 0
    print(*sys.modules, file=sys.stderr)
"""


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


@pytest.fixture
def many(cli, astronaut):
    save("in/0.png", astronaut)
    assert cli("segment -m qtd in/0.png -d warm").status == 0
    for number in range(1, 200):
        Path(f"in/{number}.png").hardlink_to("in/0.png")


def test_help_imports_only_what_it_needs():
    """One process shows every help in turn, so each list also has the modules of those before."""
    lines = ["--help", "compress --help", *(f"{name} --help" for name in commands.commands)]
    ran = python("-c", LIST_MODULES, *lines, check=True)
    listing, compress, *_, every = (set(line.split()) for line in ran.stderr.splitlines())
    assert "click" in listing
    assert not listing & {"numpy", "PIL", "imgseg.cli.options"}
    assert not compress & {
        *("imgseg.segmentation.merging", "imgseg.segmentation.cutout"),
        *("imgseg.segmentation.objects", "imgseg.annotations", "imgseg.comparison", "imgseg.nn"),
    }
    assert "imgseg.cli.segment" in every
    assert not every & {
        *("numba", "scipy.ndimage", "scipy.sparse", "scipy.spatial", "skimage.measure"),
        *("matplotlib", "jinja2", "tifffile", "pyproj", "rich", "distributed"),
    }


@pytest.mark.parametrize(
    ("how", "status"),
    [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGKILL, -9)],
)
def test_a_stopped_run_leaves_only_whole_files(many, how, status):
    command = [*QUICK, "in", "-d", "out", "--json"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # Under nohup, the child would inherit the instruction to ignore this signal.
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(how)
        _, complaints = process.communicate()
    assert (process.returncode, complaints) == (status, b"")
    written = list(Path("out").glob("*.png"))
    assert 0 < len(written) < 400
    assert how == signal.SIGKILL or len(files_under("out")) == len(written)
    for path in written:
        PIL.Image.open(path).load()


def test_a_closed_pipe_is_quiet(many):
    command = [*QUICK, "in", "--export", "none"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_write_that_stops_short_fails(cli, images, unbuffered):
    assert cli("segment -m qtd -o whole.png", images / "cat.png").status == 0
    with Path("short.png").open("wb") as file:
        ran = subprocess.run(
            [*QUICK, images / "cat.png", "-o", "-"],
            stdout=file,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
        )
    assert (ran.returncode, ran.stderr) == (1, b"imgseg: error: output: File too large\n")


def test_a_name_that_the_terminal_cannot_encode_is_escaped(cli, photo):
    save("猫.png", photo)
    ran = python(*QUICK[1:], "猫.png", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert (ran.returncode, r"wrote \u732b.labels.png" in ran.stdout) == (0, True)
    assert Path("猫.labels.png").exists()


def test_closed_streams(cli, photo):
    def status(closed, *arguments):
        return python(*QUICK[1:], *arguments, preexec_fn=lambda: os.closerange(*closed))

    save("a.png", photo)
    assert status((0, 3), "a.png", "-o", "b.png").returncode == 0
    assert np.array_equal(imgseg.read_labels("b.png"), imgseg.quadtree(photo))
    for closed, arguments, cause in [((0, 1), "- -d c", "empty"), ((1, 2), "a.png -o -", "closed")]:
        ran = status(closed, *arguments.split())
        assert (ran.returncode, ran.stderr.count("\n"), cause in ran.stderr) == (1, 1, True)


def test_only_a_terminal_gets_a_progress_bar(many):
    command = [*QUICK, "in", "--export", "none", "--no-silhouette", "--include", "1?.png"]
    ours, theirs = pty.openpty()
    subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    )
    os.write(theirs, b"end")
    assert b"left" in os.read(ours, 1 << 16)
    assert subprocess.run(command, capture_output=True).stderr == b""


def test_libpng_says_nothing_about_interlacing(cli, data):
    assert cli("segment -m qtd --export none", data / "pngsuite" / "basi2c08.png").err == ""


@pytest.mark.parametrize(("side", "cause"), [(100_000, "--max-pixels"), (17_000, "out of memory")])
def test_under_a_memory_cap_a_huge_header_is_one_line(cli, side, cause):
    Path("huge.png").write_bytes(png_claiming(side, side, depth=16, colour_type=6))
    cap = (2 * 10**9,) * 2
    ran = python(
        *QUICK[1:], "huge.png", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, cap)
    )
    assert (ran.returncode, ran.stderr.count("\n"), cause in ran.stderr) == (1, 1, True)
    assert files_under(".") == ["huge.png"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forks_get_the_same_answer(astronaut):
    wanted = imgseg.merge(astronaut).labels
    with ThreadPoolExecutor(3) as pool:
        assert all(np.array_equal(each, wanted) for each in pool.map(imgseg.merge, [astronaut] * 3))
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(not np.array_equal(imgseg.merge(astronaut), wanted))
    assert os.waitpid(child, 0)[1] == 0


def test_parallel_map_keeps_order_nests_and_raises():
    assert parallel_map(lambda n: sum(parallel_map(abs, range(n))), range(6)) == [0, 0, 1, 3, 6, 10]
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda n: 1 / n, range(9, -9, -1))
