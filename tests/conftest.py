import gc
import io
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import imgseg
from imgseg.cli.main import run
from imgseg.nn.dinov2 import FOLDER_VARIABLE, load_transformer

pytest_plugins = ["pytester", "tests.no_skips"]

# The imgseg command does the same. Numba makes millions of objects when it compiles, and the
# default threshold has the collector search them all again and again.
gc.set_threshold(500_000)

# No test downloads the model. Without a network, each attempt would retry for half a minute.
os.environ["HF_HUB_OFFLINE"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

IMAGES = Path(__file__).parents[1] / "images"


class Ran(NamedTuple):
    status: int
    stdout: bytes
    err: str

    @property
    def out(self):
        return self.stdout.decode()

    @property
    def rows(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def row(self):
        assert self.status == 0, self.err
        [row] = self.rows
        return row

    def refused(self, status, *words):
        """Whether the run ended in one line of error that has these words."""
        assert self.status == status, self
        assert len(self.err.splitlines()) == 1, self.err
        return all(word in self.err for word in words)


@pytest.fixture
def cli(tmp_path, tmp_path_factory, monkeypatch, capfdbinary):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    finished = tmp_path_factory.mktemp("finished")
    monkeypatch.setattr("imgseg.batch.compressing.finished_folder", lambda: finished)

    def invoke(line, *more, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capfdbinary.readouterr()
        status = run([*line.split(), *map(str, more)])
        out, err = capfdbinary.readouterr()
        notes = [line for line in err.decode().splitlines(True) if "compiling for" not in line]
        return Ran(status, out, "".join(notes))

    return invoke


@pytest.fixture(scope="session")
def images():
    return IMAGES


@pytest.fixture(scope="session")
def astronaut():
    return np.asarray(imgseg.read_image(IMAGES / "astronaut.png"))


@pytest.fixture(scope="session")
def photo(astronaut):
    """Small, with odd sides."""
    small = astronaut[20:330:4, 60:440:4].copy()
    small.flags.writeable = False
    return small


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("IMGSEG_DATA", ""))
    if not (folder / "pngsuite").is_dir():
        pytest.skip("set IMGSEG_DATA to the public data sets (see docs/benchmarks.md)")
    return folder.resolve()


@pytest.fixture(scope="session")
def dinov2():
    """DINOv2's weights, from Hugging Face's cache or the user's own folder."""
    try:
        return load_transformer()
    except imgseg.InputError:
        if os.environ.get(FOLDER_VARIABLE):
            raise
        pytest.skip("download DINOv2 first, by running imgseg segment --linkage semantic once")
