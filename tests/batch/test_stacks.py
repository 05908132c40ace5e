"""`--frame all` gives what a run on each frame would, in one file of each kind."""

import threading
import tracemalloc
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile

import imgseg
from imgseg.core.stack import Axis
from imgseg.io.frames import FrameRange
from imgseg.runtime.threads import parallel_imap
from tests.helpers import files_under, read_table, save

SPACINGS = {"spacing": 2.0, "unit": "um", "finterval": 30.0}
AXES = (Axis("T", 2, 30, "s"), Axis("Z", 3, 2, "µm"))


@pytest.fixture
def frames(cli, random):
    """Two time points of three slices with two channels. Only the last has over 255 blocks."""
    frames = np.zeros((6, 24, 32, 2), np.uint16)
    for number in range(5):
        frames[number, :, : 4 * number + 4] = 1000 * number + 1000
    frames[5] = random.integers(0, 60000, frames[5].shape)
    planes = np.moveaxis(frames, -1, 1).reshape(2, 3, 2, 24, 32)
    metadata = {"axes": "TZCYX", **SPACINGS}
    tifffile.imwrite("s.tif", planes, imagej=True, resolution=(2, 2), metadata=metadata)
    return frames


def test_the_stack_has_each_frames_result_and_the_sources_axes(cli, frames):
    line = "segment s.tif -m qtd --json --export labels,overlay,mean,regions"
    *rows, summary = cli(f"{line} --frame all --csv t.csv --summary s.csv").rows
    assert [row["frame"] for row in rows] == list(range(6))
    assert (summary["summary"], summary["done"]) == (True, 1)
    with tifffile.TiffFile("s.labels.tif") as tiff:
        assert (tiff.series[0].axes, tiff.series[0].dtype) == ("TZYX", np.uint16)
        assert SPACINGS.items() <= tiff.imagej_metadata.items()
        assert tiff.pages[0].resolution == (2, 2)
    regions = read_table("s.regions.csv")
    assert [{"input": "s.tif"} | row for row in regions] == read_table("t.csv")
    for number in (0, 4, 5):
        alone = cli(f"{line} --frame {number} -d one --format tif").row
        assert alone["psnr"] == rows[number]["psnr"]
        for kind in ("labels", "overlay", "mean"):
            stack = imgseg.read_stack(f"s.{kind}.tif")
            assert stack.axes == AXES
            assert np.array_equal(stack.frames[number], imgseg.read_image(f"one/s.{kind}.tif"))
        expected = [{"frame": str(number)} | row for row in read_table("one/s.regions.csv")]
        assert [row for row in regions if row["frame"] == str(number)] == expected
    counts = [(row["frame"], row["count"]) for row in read_table("s.csv")]
    assert counts == [(str(row["frame"]), str(row["segments"])) for row in rows]
    imgseg.write_labels("p.tif", list(imgseg.segment_frames("s.tif", "qtd")), image="s.tif")
    assert Path("p.tif").read_bytes() == Path("s.labels.tif").read_bytes()


def test_kmeans_has_the_same_classes_in_all_frames(cli, frames):
    centers = imgseg.shared_centers(frames[1:5], 3)
    expected = [centers.predict(each).labels for each in frames[1:5]]
    assert len({each.max() for each in expected}) > 1
    line = "segment s.tif -m kmeans -k 3 --frame 1-4 --no-silhouette --normalize none"
    for flag in ("", "--shared-centers"):
        assert cli(f"{line} {flag} -d out").status == 0
        assert np.array_equal(tifffile.imread("out/s.labels.tif"), expected)
    assert np.array_equal(list(imgseg.segment_frames(frames, "kmeans", k=3, frame="1-4")), expected)


@pytest.mark.usefixtures("frames")
def test_score_and_export_take_label_stacks(cli):
    cli("segment s.tif -m qtd --frame all --csv made.csv --export labels")
    assert cli("export s.labels.tif --csv t.csv").refused(1, "--frame all")
    line = "export s.labels.tif --image s.tif --frame all --csv t.csv --export overlay"
    assert cli(line).status == 0
    assert [row | {"input": "s.tif"} for row in read_table("t.csv")] == read_table("made.csv")
    assert imgseg.read_stack("s.overlay.tif").axes == AXES
    *rows, _ = cli("score s.labels.tif --truth s.labels.tif --frame 4-5 --json").rows
    assert [(row["frame"], row["ari"]) for row in rows] == [(4, 1), (5, 1)]
    imgseg.write_labels("still.png", imgseg.read_labels("s.labels.tif", frame=1))
    *rows, _ = cli("score s.labels.tif --truth still.png --frame all --json").rows
    assert [row["frame"] for row in rows if row["ari"] == 1] == [1]
    tifffile.imwrite("short.tif", np.ones((2, 24, 32), np.uint8))
    assert cli("score s.labels.tif --truth short.tif --frame all").refused(1, "6 frames", "has 2")


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.qtd", "a.ome.tif", "still.png"])
def test_other_kinds_of_file(cli, name):
    frames = np.array([np.tri(16, k=k, dtype=np.uint8) * 200 for k in range(-3, 3)])
    if name == "a.qtd":
        imgseg.write_image(name, imgseg.Stack(frames, [("Z", 6, 0.5, "µm")]))
    elif name == "a.ome.tif":
        tifffile.imwrite(name, frames.reshape(3, 2, 16, 16), metadata={"axes": "ZTYX"})
    else:
        frames = frames[:1] if name == "still.png" else frames
        others = [PIL.Image.fromarray(each) for each in frames[1:]]
        save(name, frames[0], save_all=bool(others), append_images=others)
    assert cli(f"segment {name} -m kmeans -k 2 --frame all -o out.tif").status == 0
    written = imgseg.read_stack("out.tif")
    assert np.array_equal([each.pixels for each in written.frames], frames // 200 + 1)
    if name in ("a.qtd", "a.ome.tif"):
        assert written.axes == imgseg.read_stack(name).axes


def test_frames_with_and_without_missing_pixels_share_a_stack(cli):
    frames = np.tile(np.tri(8, dtype=np.float32), (3, 1, 1))
    frames[1, :2] = np.nan
    frames[2] = 0
    tifffile.imwrite("a.tif", frames, photometric="minisblack")
    ran = cli(
        "segment a.tif -m qtd --frame all --window 0,0,8,6 --export overlay,mean --summary s.csv"
    )
    assert "a.tif: frame 2: the image is one flat colour" in ran.err
    assert [row["area"] for row in read_table("s.csv")] == ["48", "32", "48"]
    assert [each.valid.sum() for each in imgseg.read_stack("a.mean.tif").frames] == [48, 32, 48]
    assert len(imgseg.read_stack("a.overlay.tif").frames) == 3


@pytest.mark.parametrize(
    ("text", "lengths"),
    [("all", {"T": 2, "Z": 3}), ("3-5", {"T": 1, "Z": 3}), ("4-5", {"Z": 2}), ("2-3", {"Q": 2})],
)
def test_the_axes_of_a_range(text, lengths):
    assert {axis.name: axis.length for axis in FrameRange.parse(text).axes(AXES)} == lengths


@pytest.mark.usefixtures("frames")
def test_refusals_leave_no_file(cli):
    line = "segment s.tif -m qtd --frame"
    assert cli(f"{line} 4-6").refused(1, "no frame 6")
    assert cli(f"{line} 4-2").refused(2, "range")
    assert cli(f"{line} all --export geojson").refused(2, "single frame")
    assert cli(f"{line} all -o a.png").refused(2, ".tif")
    markers = np.ones((6, 24, 32), np.uint8) * np.eye(24, 32, dtype=np.uint8)
    markers[3] = 0
    tifffile.imwrite("m.tif", markers)
    assert cli("segment s.tif --markers m.tif --frame all").refused(1, "frame 3", "marks nothing")
    with tifffile.TiffWriter("pages.tif") as tiff:
        tiff.write(np.eye(8, dtype=np.uint8))
        tiff.write(np.eye(9, dtype=np.uint8))
    assert cli("segment pages.tif -m qtd --frame all").refused(1, "differ in size")
    assert files_under(".") == ["m.tif", "pages.tif", "s.tif"]


def test_memory_does_not_grow_with_the_frames(cli):
    frame, peaks = np.tri(512, dtype=np.float64), []
    for count in (2, 8, 40):  # The first run loads the modules.
        tifffile.imwrite("a.tif", np.broadcast_to(frame, (count, 512, 512)), compression="zlib")
        tracemalloc.start()
        line = "segment a.tif -m qtd --frame all --no-silhouette --export mean -d out"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("imgseg.batch.workers.usable_cores", lambda: 2)
            assert cli(line).status == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 8 * frame.nbytes  # Holding the 32 further frames would take 32.


def test_frames_run_in_parallel_and_are_taken_only_a_little_ahead():
    pair, items = threading.Barrier(2, timeout=30), iter(range(10))

    def meet(item):
        pair.wait()  # This raises unless another item is running too.
        return item

    with imgseg.thread_limit(2):
        results = parallel_imap(meet, items)
        assert (next(results), next(items)) == (0, 3)
        next(items)
        assert list(results) == [1, 2, 5, 6, 7, 8, 9]


@pytest.mark.usefixtures("frames")
def test_a_stack_goes_through_standard_input_and_output(cli):
    ran = cli("segment - -m qtd --frame 3-5 -o -", stdin=Path("s.tif").read_bytes())
    assert imgseg.read_stack(ran.stdout).axes[-1] == AXES[1]
