import os
import subprocess
import sys

import pytest

from imgseg.cli import warm_up

QUICK = "segment {samples}/flat/1.tif -m qtd --export none --no-silhouette"
# Prints how many commands a warm-up with one command had to run.
SHORT_WARM_UP = f"""
from imgseg.cli import main, warm_up
from imgseg.nn import dinov2 as transformer
from imgseg.runtime import precompile
warm_up.COMMANDS, warm_up.SAMPLE_TYPES = [{QUICK!r}], ()
transformer.compile_kernels = lambda: None
main.run(["warm-up"])
print(len(precompile._children))
"""


@pytest.fixture
def few_samples(monkeypatch):
    monkeypatch.setattr(warm_up, "SAMPLE_TYPES", ("uint8",))
    monkeypatch.setattr(warm_up, "_CHANNELS", (1, 3))


@pytest.mark.parametrize("command", warm_up.COMMANDS)
def test_each_command_runs(cli, few_samples, tmp_path, command):
    warm_up.write_samples(tmp_path)
    ran = cli("", *warm_up.arguments_of(command, tmp_path, tmp_path / "out"))
    assert ran.status == 0, ran.err


def test_it_fills_a_relative_cache_folder_and_then_has_nothing_to_do(tmp_path):
    def commands_run():
        environment = os.environ | {"NUMBA_CACHE_DIR": "cache"}
        command = [sys.executable, "-c", SHORT_WARM_UP]
        ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert ran.stdout.startswith("ready after"), ran.stderr
        return int(ran.stdout.split()[-1])

    assert [commands_run(), commands_run()] == [2, 0]
    assert [each.name for each in tmp_path.iterdir()] == ["cache"]
    [compiled] = tmp_path.rglob("*quadtree._reduce_cells*.nbc")
    assert warm_up._is_complete(compiled.parent)
    compiled.unlink()
    assert not warm_up._is_complete(compiled.parent)


def test_a_failure_is_one_line(cli, few_samples, monkeypatch):
    monkeypatch.setattr(warm_up, "COMMANDS", ["segment missing.png"])
    monkeypatch.setattr("imgseg.runtime.compiler.shared_cache_folder", lambda: None)
    assert cli("warm-up").refused(1, "segment missing.png", "failed")
    monkeypatch.setattr("imgseg.runtime.compiler.can_cache", lambda: False)
    assert cli("warm-up").refused(1, "NUMBA_CACHE_DIR")
