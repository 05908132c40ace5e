import shutil
from pathlib import Path

import numpy as np
import pytest

import imgseg
from imgseg.batch.jobs import Job
from imgseg.batch.runner import run_batch
from imgseg.batch.workers import Workers
from tests.helpers import files_under, save

QUICK = "segment -m qtd --no-silhouette --export labels"


@pytest.fixture
def tree(cli, photo):
    for name in ("in/a.png", "in/sub/a.JPG", "in/sub/b.tif"):
        save(name, photo)
    for junk in ("in/Thumbs.db", "in/.DS_Store", "in/._a.png", "in/notes.txt"):
        Path(junk).write_text("junk")


def inputs(ran):
    return [row["input"] for row in ran.rows if "input" in row]


def test_outputs_mirror_the_folder_and_never_become_inputs(cli, tree):
    for place in ("-d in/out", "-d in/out", "", "--force"):
        ran = cli(f"{QUICK} in --json {place}")
        assert (ran.status, inputs(ran)) == (0, ["in/a.png", "in/sub/a.JPG", "in/sub/b.tif"])
    assert files_under("in/out") == ["a.labels.png", "sub/a.labels.png", "sub/b.labels.tif"]
    assert inputs(cli(f"{QUICK} in -d x --json --include *.jpg")) == ["in/sub/a.JPG"]


def test_a_derived_name_beside_its_input_needs_force(cli, tree):
    Path("in/a.labels.png").write_text("mine")
    for place in ("", "-d in"):
        assert cli(f"{QUICK} in/a.png {place}").refused(1, "--force")
    assert Path("in/a.labels.png").read_text() == "mine"
    assert cli(f"{QUICK} in/a.png --force").status == 0


def test_a_file_that_is_read_is_safe_under_any_name(cli, tree):
    Path("link.png").symlink_to("in/a.png")
    assert cli(f"{QUICK} in/a.png -o link.png").refused(2, "read by this run")
    assert cli(f"{QUICK} in/sub/a.JPG --truth in/a.png -o in/a.png").refused(2, "read by this run")


def test_two_inputs_for_one_output_stop_the_run(cli, tree):
    assert cli(f"{QUICK} in/a.png in/sub/a.JPG -d out").refused(2, "in/a.png", "in/sub/a.JPG")
    assert not Path("out").exists()


def test_one_bad_file_never_stops_the_rest(cli, tree):
    Path("in/b.png").write_text("broken")
    ran = cli(f"{QUICK} in -d out --json")
    assert ran.refused(1, "in/b.png")
    assert ["error" in row for row in ran.rows] == [False, True, False, False, False]
    assert {"summary": True, "done": 3, "failed": 1}.items() <= ran.rows[-1].items()
    assert "3 done, 1 failed" in cli(f"{QUICK} in -d out").out


def test_resuming_and_job_counts_give_the_same_files(cli, tree):
    cli("segment in -d one -j 1")
    cli("segment in -d two -j 2")
    Path("two/sub/a.overlay.png").unlink()
    assert inputs(cli("segment in -d two --skip-existing --json")) == ["in/sub/a.JPG"]
    for name in files_under("one"):
        assert Path("one", name).read_bytes() == Path("two", name).read_bytes()


def test_truths_by_folder_and_by_pattern_are_not_inputs(cli, images):
    shutil.copytree(images / "scenes", "in")
    shutil.copytree(images / "masks", "in/masks")
    by_folder = cli("segment in --truth in/masks -d out --json").rows
    for path in list(Path("in/masks").iterdir()):
        path.rename(f"in/{path.stem}_mask.png")
    by_pattern = cli("segment in --truth in/{stem}_mask.png -d out --json").rows
    scored = cli("score out --truth {folder}/../in/{stem}_mask.png --image in --json").rows
    assert len(by_folder) == 3
    for key in ("ari", "silhouette"):
        assert (
            [row[key] for row in by_folder]
            == [row[key] for row in by_pattern]
            == [row[key] for row in scored]
        )
    Path("in/flat_mask.png").unlink()
    assert cli("segment in --truth in/{stem}_mask.png -d out").refused(1, "in/flat_mask.png")


def test_few_jobs_are_in_flight_however_long_the_list():
    submitted = []

    def submit(task, job):
        submitted.append(job)
        return lambda: job.name

    jobs = [Job(str(number), "") for number in range(500)]
    for number, (_, outcome) in enumerate(run_batch(None, jobs, Workers(submit, 2))):
        assert outcome == str(number)
        assert len(submitted) - number <= 20
    assert number == 499


def test_a_users_own_file_with_a_derived_name_is_not_left_out_without_a_notice(cli, photo):
    for name in ("a.png", "a.min.png", "b.depth.png"):
        save(f"in/{name}", photo)
    ran = cli("palette in --json")
    assert "left out 1 file " in ran.err
    assert "--include '*.depth.png'" in ran.err
    assert cli("palette in --json --include *.depth.png").rows[0]["input"] == "in/b.depth.png"


def test_a_mean_says_what_it_leaves_out(cli, photo):
    save("in/a.png", photo)
    save("in/flat.png", photo * 0)
    for command in ("segment in -m qtd --export none", "compare in -t 8,16"):
        assert "the mean PSNR leaves out" in cli(command).err


def test_only_a_terminal_gets_a_long_folder_once(cli, photo, monkeypatch):
    for name in "ab":
        save(f"a-long-folder-name/{name}.png", photo)
    command = "segment a-long-folder-name -m qtd --export none"
    assert cli(command).out.count("a-long-folder-name") == 2
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    shown = cli(command).out
    assert shown.count("a-long-folder-name") == 1
    assert "\nb.png " in shown


def test_names_that_differ_in_case_clash_only_on_a_disk_that_ignores_it(cli, monkeypatch):
    for name in ("in/A.png", "in/a.jpg"):
        save(name, np.eye(8, dtype=np.uint8))
    with monkeypatch.context() as patch:
        exists = Path.exists
        patch.setattr(Path, "exists", lambda path: exists(path.with_name(path.name.lower())))
        assert cli("segment in -m qtd -d out").refused(2, "A.png", "a.jpg", "both write")
    assert files_under(".") == ["in/A.png", "in/a.jpg"]
    assert cli("segment in -m qtd -d out").status == 0


def test_a_users_own_mask_is_an_input_except_to_a_run_that_writes_masks(cli):
    for name in ("in/a.png", "in/a.mask.png"):
        save(name, np.eye(8, dtype=np.uint8) * 200)
    for line, taken in (
        ("compress", 2),
        ("segment -m qtd", 2),
        ("segment -m qtd --export mask", 1),
    ):
        assert cli(f"{line} in -d out --json").rows[-1]["done"] == taken


def test_gifs_are_mentioned_with_the_list_that_takes_them(cli, photo):
    for name in ("a.png", "b.gif", "b.min.gif", "c.jpg"):
        save(f"in/{name}", photo)
    ran = cli("compress in -d out --json")
    assert inputs(ran) == ["in/a.png"]
    assert "left out 1 GIF file in in. To compress GIFs too, add --include '*.png,*.gif'" in ran.err
    for include in ("--include *.png,*.gif", "--include *.png --include *.gif"):
        ran = cli(f"compress in -d out --json {include}")
        assert inputs(ran) == ["in/a.png", "in/b.gif"]
        assert "GIF" not in ran.err
    assert "left out" not in cli("compress in -d out --include *.png").err


def test_no_picture_is_left_out_of_compression_in_silence(cli, photo):
    for name in ("a.cutout.png", "b.cutout.tif", "c.bmp"):
        save(f"in/{name}", photo)
    told = cli("compress in -d out").err
    assert "left out 1 TIFF file in in" in told and "--include '*.png,*.tif'" in told
    assert "left out 1 BMP file in in" in told


def test_an_exported_mask_is_matched_with_its_picture(cli):
    mask = np.tri(8, dtype=np.uint8) * 255
    for name in ("in/a.png", "masks/a.mask.png", "both/a.png", "both/a.mask.png"):
        save(name, mask)
    for line, taken in (
        ("segment in -m kmeans -k 2 --export none --truth masks", "in/a.png"),
        ("segment both -m kmeans -k 2 --export none --truth both", "both/a.png"),
        ("score masks --truth in", "masks/a.mask.png"),
        ("score both --truth both", "both/a.png"),
        ("export both --image both --export overlay -d out", "both/a.mask.png"),
    ):
        ran = cli(f"{line} --json")
        assert (ran.status, inputs(ran), ran.rows[0].get("ari", 1)) == (0, [taken], 1), line


@pytest.mark.parametrize(
    ("line", "extra"),
    [
        ("cutout in --linkage semantic", "semantic"),
        ("segment in -m qtd --tiled", "tiled"),
        ("compare in --tiled", "tiled"),
    ],
)
def test_a_missing_extra_stops_a_folder_at_once(cli, tree, monkeypatch, line, extra):
    monkeypatch.setattr("imgseg.runtime.errors.find_spec", lambda name: None)
    assert cli(line).refused(2, f"pip install 'imgseg[{extra}]'")


def test_a_comma_within_a_name_does_not_split_a_pattern(cli, photo):
    for name in ("Rome, May.png", "May.png", "1.5,2.png", "2.png"):
        save(f"in/{name}", photo)
    ran = cli("palette in --json --include", "Rome, M*.png, 1.5,2.png")
    assert inputs(ran) == ["in/1.5,2.png", "in/Rome, May.png"]


def test_python_takes_the_files_of_a_folder_that_the_command_takes(cli, photo):
    for name in ("a.png", "a.mask.png", "a.overlay.png"):
        save(f"in/{name}", photo)
    rows = imgseg.compare("in", [16], silhouette=False)
    taken = inputs(cli("compare in -t 16 --no-silhouette --json"))
    assert (
        [row["input"] for row in rows if "input" in row] == taken == ["in/a.mask.png", "in/a.png"]
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--csv t.csv --confusion ./t.csv", "twice"),
        ("--confusion in/a.labels.png", "twice"),
        ("--confusion in/a.png", "read by this run"),
        ("--confusion t.csv --skip-existing", "with imgseg score"),
        ("--csv t.csv --skip-existing", "with imgseg export"),
    ],
)
def test_a_file_of_the_whole_run_is_complete_and_replaces_nothing(cli, tree, flags, words):
    before = files_under(".")
    assert cli(f"{QUICK} in/a.png --truth in/sub/b.tif {flags}").refused(2, words)
    assert files_under(".") == before


def test_a_summary_has_the_largest_error_of_all(cli):
    for name, level in (("a.png", 20), ("b.png", 100)):
        save(f"in/{name}", np.array([[0, level]], np.uint8))
    *rows, summary = cli("segment in -m qtd -t 255 --export none --json").rows
    assert [row["largest_error"] for row in (*rows, summary)] == [10, 50, 50]
    assert cli("compare in -t 255 --json").rows[2]["largest_error"] == 50
