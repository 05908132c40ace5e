import signal
import socket
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import imgseg
from imgseg.batch import workers as batch_workers
from imgseg.cli.printing import Printer
from scripts.dask_cluster import local_cluster
from tests.helpers import files_under, save


@pytest.fixture(scope="module")
def cluster():
    with local_cluster() as running:
        yield running


def fill_folder(picture, count):
    for number in range(count):
        save(f"in/{number % 3}/{number}.png", np.roll(picture, number, axis=1))


@pytest.fixture
def folder(cli, photo):
    """More files than are submitted ahead, so that a run can be stopped midway."""
    fill_folder(photo[:48, :48], 30)


def contents(name):
    return {path: Path(name, path).read_bytes() for path in files_under(name)}


@pytest.mark.parametrize(
    "command",
    [
        "segment --export labels,mean",
        "segment -m kmeans --shared-centers",
        "segment -m kmeans --frame all --window 2,2,40,40",
        "compress --shared-palette -k 20",
        "compress -m qtd",
    ],
)
def test_outputs_equal_a_local_run(cli, cluster, photo, command):
    fill_folder(photo, 6)
    Path("in/bad.png").write_text("broken")
    local = cli(f"{command} in -d local --json")
    remote = cli(f"{command} in -d remote --json --scheduler {cluster.address}")
    assert (remote.status, remote.err) == (1, local.err)
    assert [row.get("psnr") for row in remote.rows] == [row.get("psnr") for row in local.rows]
    assert contents("remote") == contents("local") != {}


def test_a_model_is_trained_and_applied_as_in_a_local_run(cli, cluster, images):
    pictures, scribbles = images / "alloy" / "pictures", images / "alloy" / "scribbles"
    for name, flags in (("local", ""), ("remote", f"--scheduler {cluster.address}")):
        cli(f"train -o {name}/m.npz --steps 2 {flags}", pictures, "--markers", scribbles)
        cli(f"segment --model {name}/m.npz --export labels,confidence -d {name} {flags}", pictures)
    assert contents("remote") == contents("local")
    assert len(contents("local")) == 7


def test_another_version_is_refused(cli, cluster, folder, monkeypatch):
    monkeypatch.setattr(imgseg, "__version__", "0.0.1")
    assert cli(f"segment in --scheduler {cluster.address}").refused(2, "0.0.1", "same version")


def test_other_code_under_the_same_version_is_refused(cli, cluster, folder, monkeypatch):
    theirs = f"{imgseg.__version__}+{batch_workers.source_digest()}"
    monkeypatch.setattr(batch_workers, "source_digest", lambda: "edited")
    line = f"segment in --scheduler {cluster.address}"
    assert cli(line).refused(2, theirs, f"{imgseg.__version__}+edited")
    monkeypatch.setattr(batch_workers, "_check_workers", lambda *_: None)  # As if they joined late.
    late = cli(line)
    assert (late.status, late.err.count(theirs)) == (1, 30)


def test_a_killed_worker_loses_nothing(cli, cluster, folder):
    def kill_midway():
        deadline = time.monotonic() + 120
        while len(list(Path("remote").rglob("*.png"))) < 6 and time.monotonic() < deadline:
            time.sleep(0.005)
        cluster.workers[0].kill()
        written.append(len(list(Path("remote").rglob("*.png"))))

    cli("segment in -d local")
    written, killer = [], threading.Thread(target=kill_midway)
    killer.start()
    ran = cli(f"segment in -d remote --scheduler {cluster.address}")
    killer.join()
    assert (ran.status, written[0] < 60) == (0, True)
    finished = {
        path: data for path, data in contents("remote").items() if not path.endswith(".tmp")
    }
    assert finished == contents("local")


def test_no_scheduler_and_no_dask_are_one_line_each(cli, folder, monkeypatch):
    monkeypatch.setattr(batch_workers, "_TIMEOUT", 0.3)
    with socket.socket() as ours:  # Bound but not listening, so that nothing else can answer.
        ours.bind(("127.0.0.1", 0))
        line = f"segment in --scheduler tcp://127.0.0.1:{ours.getsockname()[1]}"
        assert cli(line).refused(2, "no Dask scheduler")
        monkeypatch.setattr("imgseg.runtime.errors.find_spec", lambda name: None)
        assert cli(line).refused(2, "--scheduler", "imgseg[dask]")


@pytest.mark.parametrize(
    ("victims", "cause"),
    [("workers", "lost all its workers"), ("scheduler", "scheduler stopped answering")],
)
def test_a_cluster_that_dies_ends_in_one_line(cli, folder, monkeypatch, victims, cause):
    monkeypatch.setattr(batch_workers, "_RESTART_TIMEOUT", 0.5)
    monkeypatch.setattr(batch_workers, "_TIMEOUT", 3)
    with local_cluster(size=1) as doomed:

        def kill_and_print(printer, row):
            monkeypatch.setattr(Printer, "json", print_row)
            while len(files_under("out")) < 12:
                time.sleep(0.01)
            for process in doomed.workers if victims == "workers" else [doomed.scheduler]:
                # Frozen first, so that it dies while a result that is ready is being fetched.
                process.send_signal(signal.SIGSTOP)
                threading.Timer(0.3, process.kill).start()
            print_row(printer, row)

        print_row = Printer.json
        monkeypatch.setattr(Printer, "json", kill_and_print)
        ran = cli(f"segment in -m qtd -d out --json --scheduler {doomed.address}")
    *notices, error = ran.err.splitlines()
    assert ran.status == 1
    assert f"{cause}, with {len(ran.rows)} of 30 files done" in error
    assert ["waiting up to" in line for line in notices] == [True] * (victims == "workers")
