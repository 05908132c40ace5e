import errno
import os
from pathlib import Path

import pytest

from imgseg import OutputError
from imgseg.io import files
from imgseg.io.files import write_files


def test_a_full_disk_leaves_every_old_file_and_nothing_else(tmp_path, monkeypatch):
    (tmp_path / "b").write_bytes(b"old")

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files.os, "fsync", full)
    with pytest.raises(OutputError, match="b: no space left"):
        write_files({tmp_path / "a": b"new", tmp_path / "b": b"new"})
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("b", b"old")]


def test_a_folder_that_cannot_be_made_is_one_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="cannot write"):
        write_files({tmp_path / "file" / "a": b"new"})


def test_links_and_permissions_survive(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(b"old")
    real.chmod(0o640)
    link.symlink_to(real)
    write_files({link: b"new"})
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (
        True,
        b"new",
        0o640,
    )


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_files({Path(tmp_path / "pipe"): b"new"})
    assert os.read(reader, 9) == b"new"
    os.close(reader)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_survives(tmp_path):
    (path := tmp_path / "a").write_bytes(b"old")
    os.chown(path, 1234, 5678)
    write_files({path: b"new"})
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_a_file_that_is_unsafe_to_replace_gives_the_reason(tmp_path, monkeypatch):
    (path := tmp_path / "a").touch()
    assert files.reason_not_to_replace(path) is None
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert "another user" in files.reason_not_to_replace(path)
    path.chmod(0o444)
    assert "read-only" in files.reason_not_to_replace(path)
    os.link(path, tmp_path / "b")
    assert "hard link" in files.reason_not_to_replace(path)
