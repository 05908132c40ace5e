from pathlib import Path

import pytest

import imgseg
from imgseg.runtime import source_digest as module
from imgseg.runtime.source_digest import source_digest

FILES = {"a.py": b"x = 1", "net/weights.npz": b"\0\1", "net/weights.json": b"{}"}


def package(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.mark.parametrize("changed", [*FILES, "new.py"])
def test_any_source_or_weight_changes_the_digest(tmp_path, changed):
    edited = package(tmp_path / "edited", FILES | {changed: b""})
    assert source_digest(edited) != source_digest(package(tmp_path / "first", FILES))


def test_the_location_and_caches_do_not(tmp_path):
    litter = {"__pycache__/a.pyc": b"1", "__pycache__/kernel.nbi": b"2", ".#a.py": b"3"}
    used = package(tmp_path / "used", FILES | litter)
    assert source_digest(used) == source_digest(package(tmp_path / "first", FILES))


def test_every_kind_of_file_in_the_package_is_covered():
    files = [path for path in Path(imgseg.__file__).parent.rglob("[!.]*") if path.is_file()]
    suffixes = {path.suffix for path in files if "__pycache__" not in path.parts}
    assert suffixes - module._SUFFIXES <= {".typed", ".pyi", ".md", ".txt"}
