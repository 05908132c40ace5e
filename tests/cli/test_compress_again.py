"""`compress --check`, and running `--in-place` over files that are already finished."""

from pathlib import Path

import PIL.Image
import pytest

import imgseg
from imgseg.batch import compressing
from imgseg.compression.palette import files
from tests.helpers import files_under, save


@pytest.fixture
def site(cli, photo):
    """A photo, a mask, an animation, and a palette file that cannot be made smaller."""
    Path("site").mkdir()
    save("site/photo.png", photo)
    save("site/mask.png", photo[..., 0] // 128, compress_level=0)
    second = PIL.Image.fromarray(photo[::-1])
    save("site/clip.png", photo, save_all=True, append_images=[second], duration=50)
    Path("site/done.png").write_bytes(imgseg.compress(photo, 16, effort=10))


def contents():
    return {name: Path(name).read_bytes() for name in files_under(".")}


def forget():
    for record in compressing.finished_folder().iterdir():
        record.unlink()


@pytest.mark.usefixtures("site")
@pytest.mark.parametrize("options", ["", "--quality 50", "--max-bytes 3KB", "-k 20"])
def test_check_foretells_in_place_and_then_passes(cli, options):
    before, ran = contents(), cli(f"compress site --check {options}")
    assert (ran.status, ran.err, contents()) == (1, "", before)
    *foretold, summary = cli(f"compress site --check --json {options}").rows
    assert cli(f"compress site --in-place {options}").status == 0
    after = contents()
    for row in foretold:
        name = row["input"]
        assert (row["bytes_out"], row["outputs"]) == (len(after[name]), [])
        assert (name in ran.out) == (after[name] != before[name])
    saved = summary["bytes_in"] - summary["bytes_out"]
    assert f"3 of 4 files would shrink, by {saved:,} bytes" in ran.out
    forget()  # As on another machine.
    assert cli(f"compress site --check {options}") == (0, b"0 of 4 files would shrink\n", "")


@pytest.mark.usefixtures("site")
def test_check_reads_what_it_could_not_write_and_names_a_missed_limit(cli):
    Path("site/photo.png").chmod(0o444)
    assert cli("compress site/photo.png --check").status == 1
    assert "smallest reachable" in cli("compress site/photo.png --check --max-bytes 50").err
    assert cli("compress site/done.png missing.png --check").status == 1
    for flags in ("-d out", "-o b.png", "--format gif", "-m qtd"):
        assert cli(f"compress site/photo.png --check {flags}").refused(2, "has no effect")


@pytest.mark.usefixtures("site")
@pytest.mark.parametrize("options", ["", "--quality 100"])
def test_a_second_run_decodes_nothing_and_gives_the_same_reasons(cli, monkeypatch, options):
    first = cli(f"compress site --in-place {options}")
    once = contents()
    monkeypatch.delattr(compressing, "_decode")
    second = cli(f"compress site --in-place --json {options}")
    assert (second.status, contents()) == (0, once)
    reasons = {line for line in first.err.splitlines() if "original is kept" in line}
    assert set() < reasons <= set(second.err.splitlines())
    assert ("best reachable" in second.err) == bool(options)
    assert [row["width"] for row in second.rows[:-1]] == [95] * 4


@pytest.mark.usefixtures("site")
def test_other_content_or_options_are_not_skipped(cli, photo):
    path, line = Path("site/photo.png"), "compress site/photo.png --in-place"
    cli(line)
    once = path.read_bytes()
    save(path, photo)
    cli(line)
    assert path.read_bytes() == once
    cli(f"{line} -k 8")
    assert len(path.read_bytes()) < len(once)


@pytest.mark.usefixtures("site")
def test_without_a_record_a_finished_file_is_still_not_quantised(cli, monkeypatch):
    cli("compress site --in-place")
    once = contents()
    for record in compressing.finished_folder().iterdir():
        record.write_bytes(record.read_bytes()[:9])
    monkeypatch.delattr(files, "StillEncoder")
    assert (cli("compress site --in-place").status, contents()) == (0, once)
    monkeypatch.setattr(compressing, "finished_folder", lambda: Path("site/done.png/below"))
    assert (cli("compress site --in-place").status, contents()) == (0, once)
