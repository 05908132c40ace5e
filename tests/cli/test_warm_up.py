from pathlib import Path

import pytest

from imgseg.cli import exercises

QUICK = "segment ../flat/1.tif -m qtd --export none --no-silhouette"


@pytest.fixture
def few_samples(monkeypatch):
    monkeypatch.setattr(exercises, "SAMPLE_TYPES", ("uint8",))
    monkeypatch.setattr(exercises, "_CHANNELS", (1, 3))


@pytest.mark.parametrize("exercise", exercises.EXERCISES)
def test_each_exercise_runs(cli, few_samples, tmp_path, monkeypatch, exercise):
    exercises.write_samples(tmp_path)
    Path("own").mkdir()
    monkeypatch.chdir("own")
    ran = cli(exercise)
    assert ran.status == 0, ran.err


def test_it_fills_an_empty_cache_and_leaves_nothing_else(cli, few_samples, monkeypatch, tmp_path):
    monkeypatch.setattr(exercises, "EXERCISES", [QUICK])
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    assert cli("warm-up").out.startswith("ready after")
    assert list(tmp_path.rglob("*quadtree._join_cells*.nbc"))
    assert [each.name for each in tmp_path.iterdir()] == ["cache"]


def test_a_failure_is_one_line(cli, few_samples, monkeypatch):
    monkeypatch.setattr(exercises, "EXERCISES", ["segment missing.png"])
    assert cli("warm-up").refused(1, "segment missing.png", "failed")
    monkeypatch.setattr("imgseg.runtime.jit.can_cache", lambda: False)
    assert cli("warm-up").refused(1, "NUMBA_CACHE_DIR")
